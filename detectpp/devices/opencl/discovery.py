"""Finding OpenCL devices, proving that one works, and saying how to mend one that does not."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from threading import Lock

import numpy as np
import pyopencl as cl

from detectpp.arrays import Tensor
from detectpp.devices.base import Device
from detectpp.devices.opencl import pocl
from detectpp.devices.opencl.device import OpenCL
from detectpp.devices.opencl.runtime import Runtime
from detectpp.errors import DeviceError, InputError

_EMBEDDED_VERSION = "PoCL 3.0-rc2"
_GET_POCL = "install conda-forge's pocl-cpu and set OCL_ICD_VENDORS to its etc/OpenCL/vendors"
_PROBING = Lock()
_KINDS = ("gpu", "cpu", "other")


@dataclass(frozen=True)
class Listed:
    """A device that a driver lists. It may still not work."""

    handle: cl.Device

    @property
    def name(self) -> str:
        return self.handle.name.strip()

    @property
    def kind(self) -> str:
        if self.handle.type & cl.device_type.GPU:
            return "gpu"
        return "cpu" if self.handle.type & cl.device_type.CPU else "other"

    @property
    def embedded(self) -> bool:
        return _EMBEDDED_VERSION in self.handle.platform.version

    @property
    def driver(self) -> str:
        platform = "PoCL" if self.handle.platform.name == pocl.PLATFORM else self.handle.platform.name
        return f"{platform} {self.handle.driver_version}{' (embedded)' if self.embedded else ''}"

    @cached_property
    def opened(self) -> OpenCL | DeviceError:
        """The device, once it has run a kernel, or why it cannot."""
        # Asked beforehand, because PoCL ends the process at the first launch that it cannot link.
        if pocl.is_pocl_cpu(self.handle) and not shutil.which("ld"):
            return DeviceError(f"{self.driver} needs the linker ld on the PATH; install binutils")
        try:
            runtime = Runtime(cl.Context([self.handle]), self.handle)
            _probe(runtime)
        except (cl.Error, DeviceError) as error:
            reason, log = str(error).splitlines()[0], getattr(error, "log", "")
            if "unknown target CPU" in log:
                return DeviceError(f"{self.driver} is too old to build for this CPU; {_GET_POCL}", log)
            return DeviceError(f"{self.driver} does not work: {reason}; update it, or {_GET_POCL}", log)
        return OpenCL(runtime)


@contextmanager
def _compiler_silenced() -> Iterator[None]:
    """A failing compiler writes straight to stderr, beside the log that says the same."""
    with ExitStack() as stack:
        with suppress(OSError):  # stderr may be closed
            stack.callback(os.close, saved := os.dup(2))
            stack.callback(os.dup2, saved, 2)
            stack.callback(os.close, nowhere := os.open(os.devnull, os.O_WRONLY))
            os.dup2(nowhere, 2)
        yield


def _probe(runtime: Runtime) -> None:
    with _PROBING, _compiler_silenced(), runtime:
        y = runtime.empty(1, np.int32, zeroed=1)
        runtime.launch("probe", "probe", {"y": y, "value": 1}, items=1)
        if runtime.read(y, 1)[0] != 1:
            raise DeviceError("a test kernel did not run")


@cache
def _platforms() -> dict[cl.Platform, list[cl.Device]]:
    found: dict[cl.Platform, list[cl.Device]] = {}
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # how the loader says that there are none
        return found
    for platform in platforms:
        try:
            found[platform] = list(platform.get_devices())
        except cl.Error:
            found[platform] = []
    return found


@cache
def listed() -> tuple[Listed, ...]:
    """Every OpenCL device, in the order that `auto` tries them: GPUs first, the embedded driver last."""
    devices = [Listed(device) for devices in _platforms().values() for device in devices]
    return tuple(sorted(devices, key=lambda device: (_KINDS.index(device.kind), device.embedded)))


def why_none(kind: str) -> str:
    """Why no device of this kind is listed, and the cure."""
    if kind == "gpu":
        return "no OpenCL GPU is listed; install its vendor's OpenCL driver, or choose another `device`"
    if any(platform.name == pocl.PLATFORM and not devices for platform, devices in _platforms().items()):
        return "PoCL lists no device, as when it cannot write its cache; set POCL_CACHE_DIR to a writable folder"
    return f"no OpenCL driver lists a CPU; {_GET_POCL}"


def _matching(choice: str) -> list[Listed]:
    if choice == "auto":
        return [device for device in listed() if device.kind != "other"]
    if choice in ("gpu", "cpu"):
        return [device for device in listed() if device.kind == choice]
    if choice.isdecimal() and int(choice) < len(listed()):
        return [listed()[int(choice)]]
    # A short number is an index that is too large, not a digit of some name.
    is_index = choice.isdecimal() and len(choice) < 3
    named = [d for d in listed() if not is_index and choice in f"{d.name} {d.driver}".lower()]
    if not named:
        known = "".join(f"{index} ({device.name}), " for index, device in enumerate(listed()))
        raise InputError(f"`device` {choice!r} matches no device; expected {known}auto, gpu, cpu or numpy")
    return named


def first_working(choice: str) -> OpenCL:
    failures = []
    for device in _matching(choice):
        if isinstance(device.opened, OpenCL):
            return device.opened
        failures.append(device.opened)
    raise DeviceError(str(failures[0]), failures[0].log) if failures else DeviceError(why_none(choice))


def holder_of(arrays: Sequence[Tensor], choice: str | int | Device) -> OpenCL:
    """The device in whose context the `pyopencl.array` arrays lie, unless another was asked for."""
    context = arrays[0].context
    if len(arrays) > 1 and any(array.context is not context and array.context != context for array in arrays):
        raise InputError("the device arrays belong to different OpenCL contexts; make them in one")
    handle = context.devices[0] if arrays[0].queue is None else _device_of(arrays[0].queue)
    if isinstance(choice, OpenCL) and choice.runtime.context == context:
        return choice
    wanted = str(choice).lower() if isinstance(choice, str | int) else None
    if wanted != "auto" and (wanted in (None, "numpy") or Listed(handle) not in _matching(wanted or "")):
        raise InputError(
            f"the arrays are on {handle.name.strip()}, but `device` names another; "
            "leave it out, or fetch them with .get()"
        )
    return _adopt(context, handle)


@lru_cache(maxsize=8)
def _device_of(queue: cl.CommandQueue) -> cl.Device:
    return queue.device


@lru_cache(maxsize=8)
def _adopt(context: cl.Context, handle: cl.Device) -> OpenCL:
    return OpenCL(Runtime(context, handle))
