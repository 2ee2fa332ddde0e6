"""Choosing a device. Nothing here starts a driver until one is asked for."""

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


_NAMES = (str, int)
_is_short_run = False


def expect_short_run() -> None:
    """Say that this process is one command on one device, so that `auto` and `cpu` need not wake a GPU's driver."""
    global _is_short_run
    _is_short_run = True


def select(choice: DeviceChoice = None, arrays: Iterable[Tensor] = ()) -> Device:
    """The device to work on: the one that holds any of `arrays`, or else the one chosen."""
    resident = []
    for array in arrays:
        if type(array) is not ndarray and array is not None and on_device(array):
            resident.append(array)
    if resident:
        return _holders(any(map(on_cuda, resident)))(resident, "auto" if choice is None else choice)
    if choice is None:
        choice = os.environ.get("DETECTPP_DEVICE") or "auto"
    return _open(str(choice).lower()) if isinstance(choice, _NAMES) else choice


@cache
def _holders(is_cuda: bool) -> Callable[[Sequence[Tensor], str | int | Device], Device]:
    """The function that finds the device of one kind of array."""
    if is_cuda:
        from detectpp.devices.cuda import cards

        return cards.holder_of
    from detectpp.devices.drivers import discovery

    return discovery.holder_of


@cache
def _open(choice: str) -> Device:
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
    from detectpp.devices.drivers import discovery

    if _is_short_run and choice in ("auto", "cpu"):
        from detectpp.devices.drivers import short_runs

        return short_runs.first_working(choice)
    device = discovery.first_working(choice)
    if choice != "auto" or discovery.Listed(device.runtime.device).kind != "cpu" or not discovery.lists_a_gpu():
        return device
    from detectpp.devices.auto import Auto

    return Auto(device, lambda: _open("gpu"))
