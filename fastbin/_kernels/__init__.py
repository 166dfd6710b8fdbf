"""Machine code for everything that is done per pixel or per file. `source/` is what numba compiles.

Addresses and records stay inside this package: the rest of fastbin uses the classes that pack them.

- Resizing computes only the window that survives the crop. On x86-64, OpenCV's linear resize is fused, and its area
  resize has a kernel of its own. Its other resamplers, those on ARM, warps and the float stage call OpenCV. Steps that
  do not fit one pass, such as a crop before a resize, take a further pass.
- `simd.py` gives numba a vector type in plain LLVM IR, which becomes SSE2, AVX2, AVX-512 or NEON.
  `loader.compile_kernels("--assembly")` shows the result.
- Normalising and quantising follow the uint8 geometry, so they are a table of 256 entries per channel, built with the
  reference's operations. Arithmetic takes its place only after reproducing all of them on this CPU. Bit 8 of a
  quantised entry marks it as clipped, so the pass that writes a tensor also counts those.
- Each row is digested while it is still in the cache.
- Importing numba takes longer than a small job, so subprocesses compile the entry points side by side, and the object
  files are cached with a checksum, keyed by their source and the CPU. The kernels use only raw pointers and the C
  library. The build fails if one needs more, or if a pixel kernel makes a system call.
- The file kernels take many files per call. Per image, Python only calls the decoder and looks up a cached placement.
  While images come from the disk and not the page cache, each worker asks for its next files ahead. Giving a file its
  final name takes a lock of the whole file system, which bounds what many cores can do for very small tensors.
"""
