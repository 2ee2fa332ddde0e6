"""Reads and creates arrays in CUDA memory, for torch, CuPy and other libraries. This package does not use OpenCL."""
