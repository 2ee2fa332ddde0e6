"""Lists the OpenCL devices, opens one that works, and explains how to fix one that does not."""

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
# The drivers that the tests have been run on, all on Linux x86-64: platform name to a pattern for the version.
_TESTED = {pocl.PLATFORM: r"3\.0-rc2|7\.1", "NVIDIA CUDA": r"580\..*", "Oclgrind": r"Oclgrind 21\.10"}
_KINDS = ("gpu", "cpu", "other")


@dataclass(frozen=True)
class Listed:
    """A device that an OpenCL driver lists. It may still fail to work."""

    handle: cl.Device

    @property
    def name(self) -> str:
        return self.handle.name.strip()

    @property
    def kind(self) -> str:
        """Return `gpu`, `cpu` or `other`."""
        if self.handle.type & cl.device_type.GPU:
            return "gpu"
        return "cpu" if self.handle.type & cl.device_type.CPU else "other"

    @property
    def embedded(self) -> bool:
        """Return True for the PoCL that pip installs with detectpp."""
        return _EMBEDDED_VERSION in self.handle.platform.version

    @cached_property
    def installed(self) -> bool:
        """Return True for the driver that `devices --install` installed."""
        return installed.is_loaded() and self.handle.platform.int_ptr == installed.platform_address()

    @property
    def driver(self) -> str:
        """Return the driver's name and version, for messages."""
        platform = "PoCL" if self.handle.platform.name == pocl.PLATFORM else self.handle.platform.name
        name = f"{platform} {self.handle.driver_version}"
        if self.installed:
            return f"{name} (installed)"
        return f"{name} (embedded)" if self.embedded else name

    @property
    def identity(self) -> str:
        """Return the key under which a verdict is cached. It changes with the driver, its version or the device."""
        device, platform = self.handle, self.handle.platform
        return " | ".join([platform.name, platform.version, device.driver_version, self.name, device.version])

    @property
    def trusted(self) -> bool:
        """Return True if the device may be used without a check against the reference."""
        if os.environ.get("DETECTPP_TRUST_DRIVER") == "1":
            return True
        name = self.handle.platform.name
        if name not in _TESTED or (name == pocl.PLATFORM and self.kind != "cpu"):
            return False
        is_tested_system = sys.platform == "linux" and os.uname().machine == "x86_64"
        return is_tested_system and bool(re.fullmatch(_TESTED[name], self.handle.driver_version))

    @cached_property
    def opened(self) -> OpenCL | DeviceError:
        """Return the device if it works and is trusted or has passed its check. Otherwise return the error.

        An untested driver runs no kernel in this process until it has passed its check in a separate process.
        """
        if self.trusted or self._lacks_linker():
            return self.started
        from detectpp.devices.drivers import verdicts  # imported late, so that tested drivers start sooner

        verdict = verdicts.load_cached(self.identity)
        if verdict is None:
            with stage("check the driver"):
                verdict = verdicts.check_once(self.identity, self.driver)
            if verdict.fault:
                log.info("%s failed its check, and is not used", self.driver)
        return self._unusable_error(f"failed its check ({verdict.fault})") if verdict.fault else self.started

    @cached_property
    def started(self) -> OpenCL | DeviceError:
        """Return the device if it passes the probe, or else the error. It is not checked against the reference."""
        if self._lacks_linker():  # tested first, because PoCL ends the process if it cannot link a kernel
            return DeviceError(
                f"{self.driver} needs the linker ld on the PATH; install binutils, or {installed.advice()}"
            )
        try:
            return self.start()
        except DeviceError as error:
            if "unknown target CPU" in error.log:
                return DeviceError(f"{self.driver} is too old to build for this CPU; {installed.advice()}", error.log)
            return self._unusable_error(f"does not work: {error}", error.log)

    def start(self) -> OpenCL:
        """Open the device and probe it. Raises `DeviceError` if that fails."""
        try:
            with host.preserved():
                runtime = Runtime(cl.Context([self.handle]), self.handle)
        except cl.Error as error:
            raise DeviceError(str(error).splitlines()[0]) from error
        probe.run(runtime)
        single_thread_device = pocl.twin_in(_platforms().get(self.handle.platform, []))
        if single_thread_device and single_thread_device != self.handle and self.kind == "cpu":
            return WithSingleThread(runtime, single_thread_device)
        return OpenCL(runtime)

    def _lacks_linker(self) -> bool:
        """Return True if the driver needs the linker `ld`, and it is not on the PATH or in the driver's folder."""
        if not pocl.links_elf(self.handle) or shutil.which("ld"):
            return False
        return not (self.installed and any(Path(installed.library() or "").parent.glob("../bin/*-ld")))

    def _unusable_error(self, fault: str, build_log: str = "") -> DeviceError:
        """Return the error for a driver that has this fault, with the fix."""
        if self.handle.profile != "FULL_PROFILE":
            fault += "; it has only OpenCL's embedded profile, and the full profile is needed"
        return DeviceError(f"{self.driver} {fault}; update it, or {installed.advice()}", build_log)


@cache
def _platforms() -> dict[cl.Platform, list[cl.Device]]:
    return loader.list_devices()


@cache
def listed() -> tuple[Listed, ...]:
    """Return every OpenCL device. A `device` index refers to this order: GPUs, CPUs, and then others.

    Within each kind, the embedded driver comes last.
    """
    devices = [
        Listed(device) for devices in _platforms().values() for device in devices if device != pocl.twin_in(devices)
    ]
    return tuple(sorted(devices, key=lambda device: (_KINDS.index(device.kind), device.embedded)))


def lists_a_gpu() -> bool:
    """Return True if any driver lists a GPU."""
    return bool(_matching("gpu"))


def why_none(kind: str) -> str:
    """Return a message that says why no device of this kind is listed, and how to fix that."""
    if kind == "gpu":
        return "no OpenCL GPU is listed; install its vendor's OpenCL driver, or choose another `device`"
    return why_unlisted() or f"no OpenCL driver lists a CPU; {installed.advice()}"


def why_unlisted() -> str | None:
    """Return a message that says why PoCL or the installed driver lists no device, or None if no cause is found."""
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
    """Return the devices that `choice` allows, in order of preference. Raise `InputError` if a name matches none."""
    if choice == "auto":
        return _matching("cpu") + _matching("gpu")  # a CPU reads host arrays faster than they are sent to a GPU
    if choice in ("gpu", "cpu"):
        return [device for device in listed() if device.kind == choice]
    if choice.isdecimal() and int(choice) < len(listed()):
        return [listed()[int(choice)]]
    # A short number is an index that is too large, not a digit of some name.
    is_index = choice.isdecimal() and len(choice) < 3
    named = [device for device in listed() if choice in f"{device.name} {device.driver}".lower()]
    if is_index or not named:
        device_list = "".join(f"{index} ({device.name}), " for index, device in enumerate(listed()))
        raise InputError(f"`device` {choice!r} matches no device; expected {device_list}auto, gpu, cpu or numpy")
    return named


def first_working(choice: str) -> OpenCL:
    """Return the first working device that `choice` allows. Raise `DeviceError` if there is none."""
    failures = []
    for device in _matching(choice):
        if isinstance(device.opened, OpenCL):
            return device.opened
        failures.append(device.opened)
    if not failures:
        raise DeviceError(why_none(choice))
    # If a driver is installed but not listed, say why. Advice to install it would not help.
    reason = why_unlisted() if choice in ("auto", "cpu") and installed.library() else None
    raise DeviceError(reason or str(failures[0]), failures[0].log)


def device_of(arrays: Sequence[Tensor], choice: str | int | Device) -> OpenCL:
    """Return a device that works in the context of these `pyopencl.array` arrays.

    Raises `InputError` if they are in different contexts, or if `choice` names another device.
    """
    context = arrays[0].context
    if len(arrays) > 1 and any(array.context is not context and array.context != context for array in arrays):
        raise InputError("the device arrays belong to different OpenCL contexts; make them in one")
    return _device_of_context(context, arrays[0].queue, cast(Hashable, choice))


@lru_cache(maxsize=8)
def _device_of_context(context: cl.Context, queue: cl.CommandQueue | None, choice: str | int | Device) -> OpenCL:
    handle = context.devices[0] if queue is None else queue.device
    if isinstance(choice, OpenCL) and choice.runtime.context == context:
        return choice
    if isinstance(choice, OpenCL) or not is_named_by(choice, handle):
        raise InputError(
            f"the arrays are on {handle.name.strip()}, but `device` names another; "
            "leave it out, or fetch them with .get()"
        )
    return _open_in_context(context, handle)


def is_named_by(choice: str | int | Device, handle: cl.Device) -> bool:
    """Return True if `choice` allows this device."""
    if not isinstance(choice, str | int):
        return isinstance(choice, OpenCL) and choice.runtime.device == handle
    wanted = str(choice).lower()
    return wanted == "auto" or (wanted != "numpy" and Listed(handle) in _matching(wanted))


@lru_cache(maxsize=8)
def _open_in_context(context: cl.Context, handle: cl.Device) -> OpenCL:
    """Return a device that uses the caller's context. Raise `DeviceError` if an untested driver fails its check."""
    device = Listed(handle)
    if not device.trusted and isinstance(device.opened, DeviceError):
        raise device.opened
    return OpenCL(Runtime(context, handle))
