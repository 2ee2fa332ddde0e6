"""Finds the OpenCL device for a CUDA array's card, and allocates results on that card."""

import math
from collections.abc import Sequence
from functools import cache
from threading import Lock

import numpy as np
from numpy.typing import DTypeLike

from detectpp.core.array_types import Shape, Tensor
from detectpp.core.cuda import driver
from detectpp.core.cuda.array import CudaArray
from detectpp.core.timing import stage
from detectpp.devices.base import Device
from detectpp.devices.cuda import sharing
from detectpp.devices.cuda.runtime import SharingRuntime
from detectpp.devices.drivers import discovery
from detectpp.devices.opencl.device import OpenCL
from detectpp.errors import DeviceError, InputError

_OPEN_LOCK = Lock()


def device_of(arrays: Sequence[Tensor], choice: str | int | Device) -> OpenCL:
    """Return the OpenCL device for the card that holds the arrays.

    Raises `InputError` if they are not all CUDA arrays on one card, or if `choice` names another device.
    """
    for array in arrays:
        if type(array) is not CudaArray:
            raise InputError("CUDA arrays and `pyopencl.array` arrays cannot be mixed; pass one kind")
        if array.ordinal != arrays[0].ordinal:
            raise InputError(f"the arrays are on cards {arrays[0].ordinal} and {array.ordinal}; move them to one")
    device = _device(arrays[0].ordinal)
    if choice != "auto" and not discovery.is_named_by(choice, device.runtime.device):
        raise InputError(
            f"the arrays are on {device.name}, but `device` names another; leave it out, or copy them to the host"
        )
    return device


def empty_like(array: CudaArray, shape: Shape, dtype: DTypeLike) -> CudaArray:
    """Return an uninitialised array for a result, in shared memory on the same card as `array`."""
    runtime, dtype = _device(array.ordinal).runtime, np.dtype(dtype)
    assert isinstance(runtime, SharingRuntime)
    memory = runtime.shared_pool.take_for_result(math.prod(shape) * dtype.itemsize)
    return CudaArray(memory.allocation.address, shape, dtype, array.ordinal, array.stream, type(array.like), memory)


def _device(ordinal: int) -> OpenCL:
    """Return the device for a card. The lock stops two threads from both opening it."""
    with _OPEN_LOCK:
        return _open(ordinal)


@cache
def _open(ordinal: int) -> OpenCL:
    """Open the OpenCL device for a card. The two are matched by UUID, because OpenCL may number cards differently."""
    with stage("start the device"):
        card = driver.card(ordinal)
        matches = (device for device in discovery.listed() if sharing.uuid_of(device.handle) == card.uuid())
        listed = next(matches, None)
        if listed is None:
            raise DeviceError(
                f"no OpenCL driver lists CUDA card {ordinal}; install NVIDIA's, and in a container also put the line "
                "libnvidia-opencl.so.1 in /etc/OpenCL/vendors/nvidia.icd"
            )
        if not sharing.is_offered_by(listed.handle):
            raise driver.cannot_share(f"{listed.driver} lacks {sharing.EXTENSION}")
        if isinstance(listed.opened, DeviceError):
            raise listed.opened
        return OpenCL(SharingRuntime(listed.opened.runtime.context, listed.handle, card))
