"""Machine code for everything that is done per pixel or per file. `source/` is what numba compiles."""
