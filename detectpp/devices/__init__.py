"""Choosing a device. Nothing here starts a driver until one is asked for."""

import logging
import os
from collections.abc import Iterable
from functools import cache
from typing import TypeAlias

from detectpp.arrays import Tensor, on_device
from detectpp.devices.base import Device
from detectpp.devices.reference import Reference
from detectpp.errors import DeviceError, InputError
from detectpp.timing import stage

log = logging.getLogger("detectpp")

DeviceChoice: TypeAlias = str | int | Device | None
"""`auto`, `gpu`, `cpu`, `numpy`, an index or part of a name. None means `$DETECTPP_DEVICE`, or `auto`."""


def select(choice: DeviceChoice = None, arrays: Iterable[Tensor] = ()) -> Device:
    """The device to work on: the one that holds any of `arrays`, or else the one chosen."""
    resident = [array for array in arrays if on_device(array)]
    if resident:
        from detectpp.devices.opencl.discovery import holder_of

        return holder_of(resident, "auto" if choice is None else choice)
    if choice is None:
        choice = os.environ.get("DETECTPP_DEVICE") or "auto"
    return _open(str(choice).lower()) if isinstance(choice, str | int) else choice


@cache
def _open(choice: str) -> Device:
    if choice == "numpy":
        return Reference()
    if not choice.strip():
        raise InputError("`device` is empty; expected auto, gpu, cpu, numpy, an index or part of a name")
    try:
        with stage("start the device"):
            from detectpp.devices.opencl.discovery import first_working

            return first_working(choice)
    except DeviceError as error:
        if choice != "auto":
            raise
        log.warning("using numpy, because %s", error)
        return Reference()
