"""OpenCL C 1.2 sources, installed as `detectpp.kernels`."""
