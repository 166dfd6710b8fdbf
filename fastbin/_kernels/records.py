"""The structures and codes that Python and the kernels share. Addresses travel as 64-bit integers."""

import numpy as np

LANES = 32  # Elements in a vector, and so rows in a strip. LLVM splits it into the CPU's registers.

BILINEAR, BICUBIC, LANCZOS, NEAREST, OPENCV_LINEAR = range(5)
ORDER_12_1, ORDER_12_2, ORDER_13_0 = range(3)
# How levels become values. The middle two are arithmetic, used only where it gives the table exactly.
LOOK_UP, SHIFT, SCALE, COPY = range(4)
# What a file's content is. Both decoders give the same pixels for the plain kinds.
UNUSUAL, PLAIN_JPEG, PLAIN_PNG = range(3)
TERMS = 6


def _integers(names: str) -> list[tuple]:
    return [(name, np.int64) for name in names.split()]


VALUES = np.dtype(
    [
        ("terms", np.float32, (3, TERMS, LANES)),
        ("table", np.uint32, (3, 256)),  # bit patterns, whatever the dtype
        *_integers("form item_bytes interleaved"),
    ]
)

# A window of the resized image, set on a canvas.
PLACEMENT = np.dtype(
    [
        *_integers("values filter pass_order resized_width resized_height"),
        *_integers("first_column first_row columns rows flip"),
        *_integers("left top width height fill_0 fill_1 fill_2 zero_fill"),
    ]
)

# Three interleaved channels in rows of at least LANES bytes. `out` is an address, or the index of a TARGET.
SAMPLE = np.dtype(_integers("pixels stride width height swap placement out"))

# Where a tensor goes: its place among the `slots` of the named file.
TARGET = np.dtype(_integers("name slot slots"))

# `stop` is the address of a flag that ends the call early; `written` then says how far it came.
WRITING = np.dtype(_integers("folder targets header header_bytes mapped reserve scratch buffer stop written"))

# `start` is the content's offset in the read buffer, or -1 if it was not read.
FILE = np.dtype(_integers("name error size mtime ctime start kind width height"))
SUBFOLDER_BYTES = len("ff/")  # What a partial file's name has in front of its final name.

WRITE_BYTES = 128 << 10  # Three of these stay in a 512 KB L2 cache between the kernel's stores and the copy.
WHOLE_TENSOR_BYTES = 3 * WRITE_BYTES
WORK_ROOM = 512  # The head of the scratch memory, where the resize keeps its state.
