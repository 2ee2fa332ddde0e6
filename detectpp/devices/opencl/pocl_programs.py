"""Keeps the programs that PoCL has built, so that a later run loads them without its compiler.

PoCL's own cache is slow to consult, because it runs the preprocessor first. It also trusts its files, and a damaged one
fails a launch or ends the process. So a process leaves a marker while it loads a kernel. After such a failure, or if it
finds that marker, a later process builds everything again, in a way that avoids PoCL's old files.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pyopencl as cl

from detectpp.devices.opencl import pocl
from detectpp.errors import DeviceError

_DIGEST_BYTES = 16


def build(context: cl.Context, device: cl.Device, source: str, options: list[str]) -> cl.Program:
    """Return a built program, from its stored binary if that is there and intact."""
    identity = repr((source, options, device.name, device.version, device.platform.version))
    file = _folder() / _digest(identity.encode()).hex()
    with suppress(OSError, cl.Error), loading():
        stored = file.read_bytes()
        checksum, binary = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if checksum == _digest(binary):
            program = cl.Program(context, [device], [binary])
            program.build(options, [device])
            return program

    # A macro that was never used before keeps PoCL away from whatever its cache holds.
    program, unique = cl.Program(context, source), os.urandom(8).hex()
    program.build([*options, f"-DFRESH_{unique}"], [device])
    with suppress(OSError):
        binary = program.binaries[program.devices.index(device)]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_name(unique).write_bytes(_digest(binary) + binary)
        file.with_name(unique).replace(file)
    return program


@contextmanager
def loading() -> Iterator[None]:
    """Mark this process as loading a kernel until the block ends. Only a crash leaves the marker behind."""
    _forget_programs_after_a_crash()
    marker = _markers() / str(os.getpid())
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    try:
        yield
    except DeviceError:
        with suppress(OSError):
            _forget_programs()
        raise
    finally:
        with suppress(OSError):
            marker.unlink()


@cache
def _forget_programs_after_a_crash() -> None:
    with suppress(OSError):
        for marker in _markers().iterdir():
            if not Path("/proc", marker.name).exists() or marker.name == str(os.getpid()):
                _forget_programs()
                marker.unlink()


def _forget_programs() -> None:
    for file in filter(Path.is_file, _folder().iterdir()):
        file.unlink(missing_ok=True)


def _folder() -> Path:
    return pocl.cache_folder() / "detectpp"


def _markers() -> Path:
    return _folder() / "loading"


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()
