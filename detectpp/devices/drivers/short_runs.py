"""Lets a command skip starting NVIDIA's driver, which takes longer than the work of most commands.

OpenCL starts every driver when it first lists the devices, and it lists them only once. So a process that hides the
GPUs cannot use them later. They are hidden only if an earlier command left a marker file to say that a CPU device
works.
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
    """Return `discovery.first_working(choice)`, with NVIDIA's GPUs hidden if possible, and update the marker file.

    `choice` must be `auto` or `cpu`, and the process must not ask for another device later.
    """
    marker, device = _marker_file(), None
    has_marker = os.access(marker, os.F_OK)
    if has_marker:
        with host.variables({"CUDA_VISIBLE_DEVICES": ""}):
            discovery.listed()
    try:
        device = discovery.first_working(choice)
        return device
    finally:
        cpu_works = device is not None and discovery.Listed(device.runtime.device).kind == "cpu"
        with suppress(OSError):
            if has_marker and not cpu_works:
                marker.unlink()
            elif cpu_works and not has_marker and discovery.lists_a_gpu():
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()


def _marker_file() -> Path:
    """Return the marker file's path. It includes the host name, because machines may share a home folder."""
    return user_cache_path("detectpp", appauthor=False) / f"cpu-works-on-{platform.node()}"
