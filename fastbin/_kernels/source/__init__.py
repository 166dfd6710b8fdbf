"""The kernels' source. Only the compiler's process imports it, and with it numba."""
