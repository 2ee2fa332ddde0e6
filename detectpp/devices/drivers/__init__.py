"""Finds, checks and installs OpenCL drivers."""

import detectpp.devices.opencl  # noqa: F401  (it must be the first to import pyopencl)
