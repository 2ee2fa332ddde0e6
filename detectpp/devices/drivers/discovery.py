"""Finding OpenCL devices, proving that one works, and saying how to mend one that does not."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import cast

import pyopencl as cl

from detectpp.core.array_types import Tensor
from detectpp.core.timing import stage
from detectpp.devices.base import Device
from detectpp.devices.drivers import installed, loader, probe
from detectpp.devices.opencl import host, pocl
from detectpp.devices.opencl.device import OpenCL
from detectpp.devices.opencl.runtime import Runtime
from detectpp.devices.opencl.single_thread import WithSingleThread
from detectpp.errors import DeviceError, InputError

log = logging.getLogger("detectpp")

_EMBEDDED_VERSION = "PoCL 3.0-rc2"
# The drivers that the tests have been run on, all on Linux x86-64: each platform's name, and its driver's version.
_TESTED = {pocl.PLATFORM: r"3\.0-rc2|7\.1", "NVIDIA CUDA": r"580\..*", "Oclgrind": r"Oclgrind 21\.10"}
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

    @cached_property
    def installed(self) -> bool:
        """Whether this is the driver that `devices --install` put in place."""
        return installed.is_loaded() and self.handle.platform.int_ptr == installed.platform_address()

    @property
    def driver(self) -> str:
        platform = "PoCL" if self.handle.platform.name == pocl.PLATFORM else self.handle.platform.name
        origin = " (installed)" if self.installed else " (embedded)" if self.embedded else ""
        return f"{platform} {self.handle.driver_version}{origin}"

    @property
    def identity(self) -> str:
        """What a verdict is about. It changes with the driver, its version or the device."""
        device, platform = self.handle, self.handle.platform
        return " | ".join([platform.name, platform.version, device.driver_version, self.name, device.version])

    @property
    def trusted(self) -> bool:
        """Whether the device may be used without a check against the reference."""
        if os.environ.get("DETECTPP_TRUST_DRIVER") == "1":
            return True
        name = self.handle.platform.name
        if name not in _TESTED or (name == pocl.PLATFORM and self.kind != "cpu"):
            return False
        is_tested_system = sys.platform == "linux" and os.uname().machine == "x86_64"
        return is_tested_system and bool(re.fullmatch(_TESTED[name], self.handle.driver_version))

    @cached_property
    def opened(self) -> OpenCL | DeviceError:
        """The device, if it works and its results can be relied on, or why not.

        An untested driver runs no kernel in this process until it has passed its check in another.
        """
        if self.trusted or self._lacks_linker():
            return self.started
        from detectpp.devices.drivers import verdicts  # only here, so that tested drivers start sooner

        verdict = verdicts.recall(self.identity)
        if verdict is None:
            with stage("check the driver"):
                verdict = verdicts.check_once(self.identity, self.driver)
            if verdict.fault:
                log.info("%s failed its check, and is not used", self.driver)
        return self._unfit(f"failed its check ({verdict.fault})") if verdict.fault else self.started

    @cached_property
    def started(self) -> OpenCL | DeviceError:
        """The device, once it has run a kernel, or why it cannot."""
        if self._lacks_linker():  # asked beforehand, because PoCL ends the process at a launch that it cannot link
            return DeviceError(
                f"{self.driver} needs the linker ld on the PATH; install binutils, or {installed.advice()}"
            )
        try:
            return self.start()
        except DeviceError as error:
            if "unknown target CPU" in error.log:
                return DeviceError(f"{self.driver} is too old to build for this CPU; {installed.advice()}", error.log)
            return self._unfit(f"does not work: {error}", error.log)

    def start(self) -> OpenCL:
        """Open the device and probe it. Raises `DeviceError` if that fails."""
        try:
            with host.preserved():
                runtime = Runtime(cl.Context([self.handle]), self.handle)
        except cl.Error as error:
            raise DeviceError(str(error).splitlines()[0]) from error
        probe.run(runtime)
        twin = pocl.twin_in(_platforms().get(self.handle.platform, []))
        return (
            WithSingleThread(runtime, twin) if twin and twin != self.handle and self.kind == "cpu" else OpenCL(runtime)
        )

    def _lacks_linker(self) -> bool:
        if not pocl.links_elf(self.handle) or shutil.which("ld"):
            return False
        return not (self.installed and any(Path(installed.library() or "").parent.glob("../bin/*-ld")))

    def _unfit(self, fault: str, build_log: str = "") -> DeviceError:
        if self.handle.profile != "FULL_PROFILE":
            fault += "; it has only OpenCL's embedded profile, and the full profile is needed"
        return DeviceError(f"{self.driver} {fault}; update it, or {installed.advice()}", build_log)


@cache
def _platforms() -> dict[cl.Platform, list[cl.Device]]:
    return loader.list_devices()


@cache
def listed() -> tuple[Listed, ...]:
    """Every OpenCL device, by index: GPUs first, the embedded driver last."""
    devices = [
        Listed(device) for devices in _platforms().values() for device in devices if device != pocl.twin_in(devices)
    ]
    return tuple(sorted(devices, key=lambda device: (_KINDS.index(device.kind), device.embedded)))


def lists_a_gpu() -> bool:
    return bool(_matching("gpu"))


def why_none(kind: str) -> str:
    """Why no device of this kind is listed, and the fix."""
    if kind == "gpu":
        return "no OpenCL GPU is listed; install its vendor's OpenCL driver, or choose another `device`"
    return why_unlisted() or f"no OpenCL driver lists a CPU; {installed.advice()}"


def why_unlisted() -> str | None:
    """Why a PoCL that is present lists no device, if that can be told."""
    if any(platform.name == pocl.PLATFORM and not devices for platform, devices in _platforms().items()):
        return "PoCL lists no device, as when it cannot write its cache; set POCL_CACHE_DIR to a writable folder"
    if installed.is_displaced():
        return "the installed driver would clash with another copy that was loaded first; update or remove that copy"
    try:
        with host.preserved():
            address = installed.platform_address()
    except OSError as error:
        return f"the installed driver cannot be loaded ({error}); {installed.advice()}"
    if address and address not in [platform.int_ptr for platform in _platforms()]:
        return (
            "the OpenCL loader does not list the installed driver, as when pyopencl was used before detectpp; "
            f"use detectpp first, or if there is no other PoCL, set OCL_ICD_FILENAMES to {installed.library()}"
        )
    return None


def _matching(choice: str) -> list[Listed]:
    if choice == "auto":
        return _matching("cpu") + _matching("gpu")  # host arrays are read faster than they are sent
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
    if not failures:
        raise DeviceError(why_none(choice))
    # If the installed driver is missing from the list, being told to install it would not help.
    unlisted = why_unlisted() if choice in ("auto", "cpu") and installed.library() else None
    raise DeviceError(unlisted or str(failures[0]), failures[0].log)


def holder_of(arrays: Sequence[Tensor], choice: str | int | Device) -> OpenCL:
    """The device in whose context the `pyopencl.array` arrays lie, unless another was asked for."""
    context = arrays[0].context
    if len(arrays) > 1 and any(array.context is not context and array.context != context for array in arrays):
        raise InputError("the device arrays belong to different OpenCL contexts; make them in one")
    return _holder(context, arrays[0].queue, cast(Hashable, choice))


@lru_cache(maxsize=8)
def _holder(context: cl.Context, queue: cl.CommandQueue | None, choice: str | int | Device) -> OpenCL:
    handle = context.devices[0] if queue is None else queue.device
    if isinstance(choice, OpenCL) and choice.runtime.context == context:
        return choice
    if isinstance(choice, OpenCL) or not is_named_by(choice, handle):
        raise InputError(
            f"the arrays are on {handle.name.strip()}, but `device` names another; "
            "leave it out, or fetch them with .get()"
        )
    return _adopt(context, handle)


def is_named_by(choice: str | int | Device, handle: cl.Device) -> bool:
    """Whether the choice allows that device."""
    if not isinstance(choice, str | int):
        return isinstance(choice, OpenCL) and choice.runtime.device == handle
    wanted = str(choice).lower()
    return wanted == "auto" or (wanted != "numpy" and Listed(handle) in _matching(wanted))


@lru_cache(maxsize=8)
def _adopt(context: cl.Context, handle: cl.Device) -> OpenCL:
    device = Listed(handle)
    if not device.trusted and isinstance(device.opened, DeviceError):
        raise device.opened
    return OpenCL(Runtime(context, handle))
