"""Reading and making DLPack's capsules."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from detectpp.core.array_types import Shape

CUDA = 2
"""DLPack's number for a card's own memory."""

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """`DLTensor`, with which a capsule's contents begin."""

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
    address: int
    shape: Shape
    steps: Shape | None  # in values. None for row-major order
    type_name: str


def read(capsule: object) -> Contents:
    """The capsule is not used up, so it keeps the memory for as long as it lives."""
    tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    name = "bool" if tensor.code == _BOOL else f"{_KINDS.get(tensor.code, 'unknown')}{tensor.bits}"
    return Contents(
        tensor.data + tensor.byte_offset,
        tuple(tensor.shape[: tensor.ndim]),
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        name if tensor.lanes == 1 else f"{name}x{tensor.lanes}",
    )


def make(address: int, shape: Shape, dtype: np.dtype[Any], ordinal: int, owner: object) -> object:
    """A capsule for row-major memory on a card, which keeps `owner` alive.

    A capsule needs a deleter in C, and NumPy has one. So NumPy makes the capsule, as if the address were the host's,
    and the device is corrected afterwards. Nothing reads the values meanwhile.
    """
    interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": dtype.str}
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id = CUDA, ordinal
    return capsule
