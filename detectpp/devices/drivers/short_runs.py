"""Sparing a command the start of NVIDIA's driver, which takes longer than most commands' work.

OpenCL starts every driver when it first lists devices, and lists them only once. So the cards are hidden only where an
earlier command has left a note that a CPU device works.
"""

import os
import platform
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from detectpp.devices.drivers import discovery
from detectpp.devices.opencl import host
from detectpp.devices.opencl.device import OpenCL


def first_working(choice: str) -> OpenCL:
    """As `discovery.first_working`, for `auto` or `cpu`, in a process that will ask for no other device."""
    note, device = _note(), None
    is_noted = os.access(note, os.F_OK)
    if is_noted:
        with host.variables({"CUDA_VISIBLE_DEVICES": ""}):
            discovery.listed()
    try:
        device = discovery.first_working(choice)
        return device
    finally:
        cpu_works = device is not None and discovery.Listed(device.runtime.device).kind == "cpu"
        with suppress(OSError):
            if is_noted and not cpu_works:
                note.unlink()
            elif cpu_works and not is_noted and discovery.lists_a_gpu():
                note.parent.mkdir(parents=True, exist_ok=True)
                note.touch()


def _note() -> Path:
    """Machines may share a home."""
    return user_cache_path("detectpp", appauthor=False) / f"cpu-works-on-{platform.node()}"
