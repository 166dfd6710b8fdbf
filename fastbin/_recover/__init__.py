"""Works out a recipe from images and the tensors that an unknown script made of them.

1. The bytes give the dtype, row length and layout.
2. Four images of different sizes are aligned with their tensors, which gives the size rule, crops and pads.
3. Each resampler is tried on a 64x64 patch. With the right one, the values are linear in the pixels.
4. Each channel's 256 values give the mean, std and form. Well-known constants are preferred, then short ones.
5. The recipe is tested on held-out pairs of varied sizes, and on pairs that distinguish it from other candidates. A
   pair that fails is added to the search, which runs again.
"""
