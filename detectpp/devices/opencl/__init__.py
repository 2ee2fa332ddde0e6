"""The OpenCL device: a small runtime, and a launcher for each kernel file."""

import os
import sys
from importlib import import_module

from detectpp.devices.opencl import host

IS_SHARED = "pyopencl" in sys.modules
"""Whether the program uses pyopencl for its own ends too."""

# pyopencl reads PYOPENCL_NO_CACHE as it is imported. Its SQLite cache of launch stubs fails in a read-only home and
# locks between processes, and making the stubs anew is faster. Drivers keep their own caches of binaries.
# The import also sets PYOPENCL_HOME, which is needed only while `loader.py` lists the drivers.
with host.variables({"PYOPENCL_NO_CACHE": os.environ.get("PYOPENCL_NO_CACHE", "1"), "PYOPENCL_HOME": None}):
    import_module("pyopencl")
