"""The OpenCL device that is a CUDA array's own card, and room for results there."""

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

_OPENING = Lock()


def holder_of(arrays: Sequence[Tensor], choice: str | int | Device) -> OpenCL:
    """The card that holds the arrays, unless another device was asked for."""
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
    """Room for a result, on the array's card."""
    runtime, dtype = _device(array.ordinal).runtime, np.dtype(dtype)
    assert isinstance(runtime, SharingRuntime)
    loan = runtime.blocks.lend(math.prod(shape) * dtype.itemsize)
    return CudaArray(loan.block.address, shape, dtype, array.ordinal, array.stream, type(array.like), loan)


def _device(ordinal: int) -> OpenCL:
    with _OPENING:
        return _open(ordinal)


@cache
def _open(ordinal: int) -> OpenCL:
    """CUDA and OpenCL may number the cards differently, so they are matched by UUID."""
    with stage("start the device"):
        card = driver.card(ordinal)
        listed = next((one for one in discovery.listed() if sharing.uuid_of(one.handle) == card.uuid()), None)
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
