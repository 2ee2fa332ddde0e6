"""Selects the device that runs the kernels. No driver is started until a device is requested."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeAlias

from numpy import ndarray

from detectpp.core.array_types import Tensor
from detectpp.core.arrays import on_cuda, on_device
from detectpp.core.timing import stage
from detectpp.devices.base import Device
from detectpp.devices.reference import Reference
from detectpp.errors import DeviceError, InputError

log = logging.getLogger("detectpp")

DeviceChoice: TypeAlias = str | int | Device | None
"""`auto`, `gpu`, `cpu`, `numpy`, an index or part of a name. None means `$DETECTPP_DEVICE`, or `auto`."""


_NAME_TYPES = (str, int)
_is_short_run = False


def expect_short_run() -> None:
    """Declare that this process runs one command on one device, so `auto` and `cpu` need not start a GPU's driver."""
    global _is_short_run
    _is_short_run = True


def select(choice: DeviceChoice = None, arrays: Iterable[Tensor] = ()) -> Device:
    """Return the device to run on: the one that holds any of `arrays`, or else the one that `choice` names."""
    device_arrays = []
    for array in arrays:
        if type(array) is not ndarray and array is not None and on_device(array):
            device_arrays.append(array)
    if device_arrays:
        find_device = _device_finder(any(map(on_cuda, device_arrays)))
        return find_device(device_arrays, "auto" if choice is None else choice)
    if choice is None:
        choice = os.environ.get("DETECTPP_DEVICE") or "auto"
    return _open(str(choice).lower()) if isinstance(choice, _NAME_TYPES) else choice


@cache
def _device_finder(is_cuda: bool) -> Callable[[Sequence[Tensor], str | int | Device], Device]:
    """Import and return the function that finds the device of CUDA arrays, or of `pyopencl.array` arrays."""
    if is_cuda:
        from detectpp.devices.cuda import cards

        return cards.device_of
    from detectpp.devices.drivers import discovery

    return discovery.device_of


@cache
def _open(choice: str) -> Device:
    """Return the device with this name. If `auto` finds no working OpenCL device, warn and use NumPy."""
    if choice == "numpy":
        return Reference()
    if not choice.strip():
        raise InputError("`device` is empty; expected auto, gpu, cpu, numpy, an index or part of a name")
    try:
        with stage("start the device"):
            return _start(choice)
    except DeviceError as error:
        if choice != "auto":
            raise
        log.warning("using numpy, because %s", error)
        return Reference()


def _start(choice: str) -> Device:
    """Start an OpenCL device. For `auto` on a machine with a CPU device and a GPU, return an `Auto` that uses both."""
    from detectpp.devices.drivers import discovery

    if _is_short_run and choice in ("auto", "cpu"):
        from detectpp.devices.drivers import short_runs

        return short_runs.first_working(choice)
    device = discovery.first_working(choice)
    if choice != "auto" or discovery.Listed(device.runtime.device).kind != "cpu" or not discovery.lists_a_gpu():
        return device
    from detectpp.devices.auto import Auto

    return Auto(device, lambda: _open("gpu"))
