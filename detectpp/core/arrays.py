"""Checks arrays and converts them to the form that kernels read: row-major order, and a supported dtype.

An array stays where it is, on the host or on a device. A `name` argument is the array's name in error messages.
"""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from detectpp.core.array_types import Array, Shape, Tensor, int32_overflow_error
from detectpp.errors import InputError

MAX_ELEMENTS = 2**31 - 2**25
"""The size limit of an array, because kernels index with int32. The margin lets a loop's index step past the end."""

_FLOATS = (np.dtype(np.float32), np.dtype(np.float16))
_QUANTISED = (np.dtype(np.int16), np.dtype(np.uint16), np.dtype(np.int8), np.dtype(np.uint8))
_INT = (np.dtype(np.int32),)
_STORED = (*_FLOATS, *_QUANTISED, *_INT)
_DLPACK_CUDA = (2, 13)  # DLPack's device types for CUDA memory and CUDA managed memory


def on_device(array: object) -> bool:
    """Return True for a `pyopencl.array.Array` or a `CudaArray`."""
    return is_device_type(type(array))  # type: ignore[arg-type]


@cache
def is_device_type(kind: type) -> bool:
    """Return True if arrays of this type are in device memory."""
    module = sys.modules.get("pyopencl.array")  # if it was never imported, no such array can exist
    return (module is not None and issubclass(kind, module.Array)) or is_cuda_type(kind)


def on_cuda(array: object) -> bool:
    """Return True for a `CudaArray`. `as_tensor` wraps every library's CUDA arrays in that class."""
    return is_cuda_type(type(array))  # type: ignore[arg-type]


@cache
def is_cuda_type(kind: type) -> bool:
    """Return True if the type is `CudaArray`, without importing its module."""
    return kind.__module__ == "detectpp.core.cuda.array"


def to_host(array: Tensor) -> Array:
    """Return the array as a NumPy array, copying it from its device if necessary."""
    if type(array) is not np.ndarray:
        array = as_tensor("an array", array)
    host: Array = array.get() if on_device(array) else array
    return host


def check_size(name: str, shape: Shape, most: int = MAX_ELEMENTS) -> None:
    """Raise `InputError` if an array of this shape has more than `most` values."""
    if math.prod(shape) > most:
        raise InputError(f"{name} of shape {shape} is past the limit of {most:,} values; split the work")


def as_tensor(name: str, value: Any) -> Tensor:
    """Return any library's array as a NumPy array, a `pyopencl.array.Array` or a `CudaArray`, sharing its memory."""
    if type(value) is np.ndarray or on_device(value):
        return value
    try:
        if _is_in_cuda_memory(value):
            return _cuda_libraries().wrap(value)
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        if not hasattr(value, "__array__") and isinstance(getattr(value, "data", None), np.ndarray):  # OpenVINO
            return value.data
        return np.asarray(value.detach() if hasattr(value, "detach") else value)  # `detach` drops torch's gradient
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputError(f"{name} is not one array of numbers: {error}") from error


def _is_in_cuda_memory(value: Any) -> bool:
    if hasattr(value, "is_cuda"):  # torch has this, and it is faster than the array protocols
        return bool(value.is_cuda)
    if hasattr(value, "__dlpack_device__"):
        with suppress(BufferError, TypeError):  # NumPy may still convert an array that DLPack cannot describe
            return value.__dlpack_device__()[0] in _DLPACK_CUDA
        return False
    return hasattr(value, "__cuda_array_interface__")


@cache
def _cuda_libraries() -> Any:
    """Import the CUDA support, which only CUDA arrays need."""
    from detectpp.core.cuda import libraries

    return libraries


def _is_ready(value: Tensor, dtypes: Sequence[np.dtype[Any]]) -> bool:
    """Return True if kernels can read `value` as it is, and it has one of these dtypes."""
    if type(value) is np.ndarray:
        flags = value.flags
        return flags.c_contiguous and flags.aligned and value.dtype in dtypes and value.size <= MAX_ELEMENTS
    return on_device(value) and value.flags.c_contiguous and value.dtype in dtypes and value.size <= MAX_ELEMENTS


def _convert(name: str, value: Tensor, kinds: str, expected: str, dtypes: Sequence[np.dtype[Any]]) -> Tensor:
    """Return `value` as a contiguous array. Keep its dtype if that is in `dtypes`, or else convert to `dtypes[0]`.

    `kinds` lists the accepted values of `dtype.kind`, and `expected` describes them for the error message. A
    `pyopencl.array.Array` is never converted, so it must already have the right form.
    """
    if _is_ready(value, dtypes):
        return value
    value = as_tensor(name, value)
    check_size(name, value.shape)
    if value.dtype.kind not in kinds and value.size:
        raise InputError(f"{name} holds {value.dtype} values; expected {expected}")
    if on_cuda(value):
        return value.read_as(name, value.dtype if value.dtype in dtypes else dtypes[0])
    if on_device(value):
        raise InputError(
            f"{name} is a device array of {value.dtype} with strides {value.strides}; "
            f"expected a contiguous one of {' or '.join(map(str, dtypes))}"
        )
    native_dtype = value.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):
        return np.require(value, native_dtype if native_dtype in dtypes else dtypes[0], ["C", "A", "E"])


def activations(name: str, value: Tensor) -> Tensor:
    """Return a network's output as float32 or float16. Integers are rejected, because their scale is not known."""
    return _convert(name, value, "f", "floats (dequantise integers first)", _FLOATS)


def stored(name: str, value: Tensor) -> Tensor:
    """Return a network's output in a dtype that the decoding kernels read.

    Floats become float32 or float16. Integers of 8 or 16 bits are quantised values, and keep their type. Wider integers
    are class ids or counts, and become int32.
    """
    if _is_ready(value, _STORED):
        return value
    value = as_tensor(name, value)
    if value.dtype.kind == "f":
        return _convert(name, value, "f", "", _FLOATS)
    if value.dtype.kind == "b" and not on_device(value):  # instance masks may be boolean
        value = value.view(np.uint8)
    if value.dtype.kind in "iu" and value.dtype.itemsize <= 2:
        return _convert(name, value, "iu", "", _QUANTISED)
    if value.dtype.kind in "iu":
        return integers(name, value)
    return _convert(name, value, "f", "floats or integers", _FLOATS)


def alike(*tensors: Tensor) -> list[Tensor]:
    """Return the tensors in one dtype, for a kernel that reads them all. Mixed dtypes become float32."""
    if len({tensor.dtype for tensor in tensors}) <= 1:
        return list(tensors)
    return [reals("a tensor beside a float32 one", tensor) for tensor in tensors]


def reals(name: str, value: Tensor) -> Tensor:
    """Return coordinates or scores as float32."""
    return _convert(name, value, "fiu", "real numbers", _FLOATS[:1])


def integers(name: str, value: Tensor) -> Tensor:
    """Return an integer array as int32. Raise `InputError` if a value does not fit."""
    value = as_tensor(name, value)
    converted = _convert(name, value, "iu", "integers", _INT)
    # A CUDA array is converted later, when it is read, and is checked then.
    if converted is not value and not on_cuda(converted) and (converted != value).any():
        raise int32_overflow_error(name)
    return converted


def rows_of(name: str, value: Tensor, columns: int) -> Tensor:
    """Return a table of coordinates as float32, with shape `(rows, columns)`. An empty list gives 0 rows."""
    table = reals(name, value)
    if table.shape[1:] == (columns,):
        return table
    if table.shape == (0,):
        table = table.reshape(0, columns)
    check_axes(name, table.shape, "rows", columns)
    return table


def trimmed(shape: Shape, axes: int) -> Shape:
    """Return the shape with leading axes of length 1 removed, keeping at least `axes` axes."""
    while len(shape) > axes and shape[0] == 1:
        shape = shape[1:]
    return shape


def batched(array: Array) -> Array:
    """Return a feature map with four axes: add a missing batch axis, or remove extra leading axes of length 1."""
    return array[None] if array.ndim == 3 else array.reshape(trimmed(array.shape, 4))


def check_axes(name: str, shape: Shape, *axes: str | int) -> None:
    """Raise `InputError` unless `shape` has one axis for each of `axes`.

    A number is the length that the axis must have. A string names an axis of any length, but only the first axis may
    then have length 0.
    """
    is_wrong = len(shape) != len(axes)
    for position, (axis, length) in enumerate(zip(axes, shape, strict=False)):
        if isinstance(axis, str):
            is_wrong |= length == 0 and position > 0
        else:
            is_wrong |= length != axis
    if is_wrong:
        raise InputError(f"{name} has shape {shape}; expected ({', '.join(map(str, axes))})")
