"""Where the arithmetic runs: NumPy, or CUDA kernels through CuPy."""
