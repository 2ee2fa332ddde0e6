"""Reads and creates DLPack capsules."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from detectpp.core.array_types import Shape

CUDA = 2
"""DLPack's device type for CUDA memory."""

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor` struct, which is at the start of a capsule's contents."""

    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Contents(NamedTuple):
    """The array that a capsule describes."""

    address: int
    shape: Shape
    steps: Shape | None  # the strides in values, or None for row-major order
    type_name: str


def read(capsule: object) -> Contents:
    """Return the array that a capsule describes. The capsule is not consumed, so it still owns the memory."""
    tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    name = "bool" if tensor.code == _BOOL else f"{_KINDS.get(tensor.code, 'unknown')}{tensor.bits}"
    return Contents(
        tensor.data + tensor.byte_offset,
        tuple(tensor.shape[: tensor.ndim]),
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        name if tensor.lanes == 1 else f"{name}x{tensor.lanes}",
    )


def make(address: int, shape: Shape, dtype: np.dtype[Any], ordinal: int, owner: object) -> object:
    """Return a capsule for a row-major array in CUDA memory. The capsule keeps `owner` alive.

    A capsule needs a deleter written in C, and NumPy has one. So NumPy creates the capsule as if the address were in
    host memory, and the device fields are corrected afterwards. Nothing reads the values in between.
    """
    interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": dtype.str}
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id = CUDA, ordinal
    return capsule
