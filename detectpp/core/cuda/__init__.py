"""Arrays in CUDA memory, from torch, CuPy and other libraries. Nothing here needs OpenCL."""
