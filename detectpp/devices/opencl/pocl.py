"""What is particular to PoCL: its threads, and built programs that are kept beside its own cache.

That cache is slow to consult, because it runs the preprocessor first, and it trusts its files: a damaged one ends
the process. So each program's binary is kept here with a checksum, and PoCL's files for it are checked before use.
"""

import hashlib
import os
import re
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyopencl as cl

from detectpp.devices import opencl

PLATFORM = "Portable Computing Language"

_THREAD_COUNTS = ("POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT", "POCL_MAX_COMPUTE_UNITS")
_DIGEST = 16


def is_pocl_cpu(device: cl.Device) -> bool:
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
    """PoCL ties its threads to the machine's first cores, whichever the process was given."""
    is_limited = any(name in os.environ for name in _THREAD_COUNTS)
    return sys.platform == "linux" and not is_limited and len(os.sched_getaffinity(0)) == os.cpu_count()


def twin_in(devices: Sequence[cl.Device]) -> cl.Device | None:
    """The single-threaded device, among a platform's, if there is a threaded one too."""
    cpus = [device for device in devices if is_pocl_cpu(device)]
    return next((each for each in cpus if len(cpus) > 1 and each.name.startswith(("basic", "cpu-minimal"))), None)


def build(context: cl.Context, device: cl.Device, source: str, options: list[str]) -> cl.Program:
    cache = cache_folder()
    identity = repr((source, options, device.name, device.version, device.platform.version))
    file = cache / "detectpp" / _digest(identity.encode()).hex()
    with suppress(OSError, cl.Error):
        stored = file.read_bytes()
        if stored[:_DIGEST] == _digest(binary := stored[_DIGEST:]):
            _remove_damaged(cache, binary)
            program = cl.Program(context, [device], [binary])
            program.build(options, [device])
            return program

    # A macro that was never used before keeps PoCL away from whatever its cache holds.
    program, fresh = cl.Program(context, source), os.urandom(8).hex()
    program.build([*options, f"-DFRESH_{fresh}"], [device])
    with suppress(OSError):
        binary = program.binaries[program.devices.index(device)]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_name(fresh).write_bytes(_digest(binary) + binary)
        file.with_name(fresh).replace(file)
    return program


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST).digest()


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path(os.environ.get("HOME", "/tmp"), ".cache")
    return Path(os.environ.get("POCL_CACHE_DIR") or Path(home, "pocl/kcache"))


def _remove_damaged(cache: Path, binary: bytes) -> None:
    """PoCL makes a missing file again. The binary names its folder, and holds most of its files."""
    folder = re.search(rb"[A-P]{2}/[A-P]{37}", binary[:100])
    for file in (cache / folder[0].decode()).rglob("*.[bs][co]") if folder else ():
        data = file.read_bytes()
        if not (_is_whole_library(data) or (data and struct.pack("<I", len(data)) + data in binary)):
            file.unlink(missing_ok=True)


def _is_whole_library(data: bytes) -> bool:
    """The linker puts an ELF file's table of sections last."""
    if len(data) < 64 or not data.startswith(b"\x7fELF"):
        return False
    table, entry_size, entries = struct.unpack_from("<Q10xHH", data, 40)
    return bool(table + entry_size * entries == len(data))
