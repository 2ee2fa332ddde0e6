"""Runs the OpenCL kernels on CUDA arrays, such as torch's and CuPy's, without copying them to the host.

OpenCL cannot read the memory that those libraries allocate, but both APIs can use memory that was allocated for
sharing. So each input is copied to shared memory on the same card. Each result is written to shared memory, and the
caller's library gets an array that points to it.

The CUDA driver is called only to allocate, copy and wait. This package is imported only when a CUDA array is used.
"""
