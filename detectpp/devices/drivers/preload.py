"""Loads the libraries of the CPU drivers on another core, while a command imports its modules.

Each library holds a compiler, and takes as long to load as many modules do.
"""

import ctypes
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from threading import Thread

import pyopencl as cl

from detectpp.devices.drivers import installed

_EXTENSION_MODULES = ("hashlib", "json", "orjson", "unicodedata")
"""A process loads one library at a time. So these are imported first, or a command would wait for the thread."""


def start() -> None:
    """Start to load the installed driver and the embedded one. No driver runs, and any failure is reported later."""
    if sys.platform != "linux":
        return
    for name in _EXTENSION_MODULES:
        import_module(name)
    libraries = [*Path(cl.__file__).parent.glob(".libs/libpocl*.so")]
    if (library := installed.library()) and not installed.is_displaced():
        libraries.insert(0, Path(library))
    libc = ctypes.CDLL(None)
    other_cores = os.sched_getaffinity(0) - {libc.sched_getcpu()}
    open_library = libc.dlopen  # which, unlike `ctypes.CDLL`, lets other threads run

    def load() -> None:
        with suppress(OSError):  # there is no other core
            os.sched_setaffinity(0, other_cores)
            for library in libraries:
                open_library(bytes(library), os.RTLD_NOW)

    Thread(target=load).start()
