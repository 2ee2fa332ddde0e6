"""What is particular to PoCL: its devices, its threads and its cache folder."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pyopencl as cl

from detectpp.devices import opencl

PLATFORM = "Portable Computing Language"

_THREAD_COUNTS = ("POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT", "POCL_MAX_COMPUTE_UNITS")


def is_pocl_cpu(device: cl.Device) -> bool:
    """Return True if the device is one of PoCL's CPU devices."""
    return device.platform.name == PLATFORM and bool(device.type & cl.device_type.CPU)


def links_elf(device: cl.Device) -> bool:
    """Return True if the device makes an ELF library of each kernel with `ld`, as PoCL's CPU devices do on Linux."""
    return sys.platform == "linux" and is_pocl_cpu(device)


def settings() -> dict[str, str]:
    """Return the variables to set while PoCL first lists its devices. A variable that the user has set stands."""
    if sys.platform != "linux":  # other systems' builds may have other devices, which POCL_DEVICES would hide
        return {}
    values = {}
    if not opencl.IS_SHARED:  # the single-threaded device comes first in the list, which would change another's choice
        values["POCL_DEVICES"] = "pthread basic"
    if _has_every_core():  # or Linux leaves the threads that it wakes on one core for their first milliseconds
        values["POCL_AFFINITY"] = "1"
    return {name: value for name, value in values.items() if name not in os.environ}


def _has_every_core() -> bool:
    """Return True if the process may use all cores. PoCL pins its threads to the first ones, whichever it was given."""
    is_limited = any(name in os.environ for name in _THREAD_COUNTS)
    return sys.platform == "linux" and not is_limited and len(os.sched_getaffinity(0)) == os.cpu_count()


def twin_in(devices: Sequence[cl.Device]) -> cl.Device | None:
    """Return a platform's single-threaded device, if it has a threaded one too."""
    cpus = [device for device in devices if is_pocl_cpu(device)]
    return next((each for each in cpus if len(cpus) > 1 and each.name.startswith(("basic", "cpu-minimal"))), None)


def cache_folder() -> Path:
    """Return the folder in which PoCL keeps built kernels."""
    home = os.environ.get("XDG_CACHE_HOME") or Path(os.environ.get("HOME", "/tmp"), ".cache")
    return Path(os.environ.get("POCL_CACHE_DIR") or Path(home, "pocl/kcache"))
