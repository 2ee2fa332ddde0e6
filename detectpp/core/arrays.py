"""Arrays as the devices take them: on the host or a device, in row-major order and a type that kernels read."""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from detectpp.core.array_types import Array, Shape, Tensor, too_wide
from detectpp.errors import InputError

MAX_ELEMENTS = 2**31 - 2**25
"""Kernels index with int32. The margin is for loops that step past the end before they stop."""

_FLOATS, _QUANTISED, _INT = (tuple(map(np.dtype, codes)) for codes in ("fe", "hHbB", "i"))
_DLPACK_CUDA = (2, 13)  # kinds of memory: a card's own, and managed


def on_device(array: object) -> bool:
    return is_device_type(type(array))  # type: ignore[arg-type]


@cache
def is_device_type(kind: type) -> bool:
    module = sys.modules.get("pyopencl.array")  # nobody holds such an array without importing it
    return (module is not None and issubclass(kind, module.Array)) or is_cuda_type(kind)


def on_cuda(array: object) -> bool:
    """Whether it is a `CudaArray`, which is what `adopted` makes of any library's array in CUDA memory."""
    return is_cuda_type(type(array))  # type: ignore[arg-type]


@cache
def is_cuda_type(kind: type) -> bool:
    return kind.__module__ == "detectpp.core.cuda.array"


def to_host(array: Tensor) -> Array:
    if type(array) is not np.ndarray:
        array = adopted("an array", array)
    host: Array = array.get() if on_device(array) else array
    return host


def check_size(name: str, shape: Shape, most: int = MAX_ELEMENTS) -> None:
    if math.prod(shape) > most:
        raise InputError(f"{name} of shape {shape} is past the limit of {most:,} values; split the work")


def adopted(name: str, value: Any) -> Tensor:
    """Any library's array as one that devices know, on the same memory."""
    if type(value) is np.ndarray or on_device(value):
        return value
    try:
        if _is_in_cuda_memory(value):
            return _cuda_libraries().adopt(value)
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        if not hasattr(value, "__array__") and isinstance(getattr(value, "data", None), np.ndarray):  # OpenVINO's
            return value.data
        return np.asarray(value.detach() if hasattr(value, "detach") else value)  # torch, with or without a gradient
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputError(f"{name} is not one array of numbers: {error}") from error


def _is_in_cuda_memory(value: Any) -> bool:
    if hasattr(value, "is_cuda"):  # torch's, and faster than the protocols
        return bool(value.is_cuda)
    if hasattr(value, "__dlpack_device__"):
        with suppress(BufferError, TypeError):  # NumPy may yet convert what DLPack cannot describe
            return value.__dlpack_device__()[0] in _DLPACK_CUDA
        return False
    return hasattr(value, "__cuda_array_interface__")


@cache
def _cuda_libraries() -> Any:
    from detectpp.core.cuda import libraries

    return libraries


def _ready(name: str, value: Tensor, kinds: str, expected: str, dtypes: Sequence[np.dtype[Any]]) -> Tensor:
    """`value` in one of `dtypes`: its own if that is among them, or else the first."""
    is_array = type(value) is np.ndarray and value.flags.aligned
    if (
        (is_array or on_device(value))
        and value.dtype in dtypes
        and value.flags.c_contiguous
        and value.size <= MAX_ELEMENTS
    ):
        return value
    value = adopted(name, value)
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
    native = value.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):
        return np.require(value, native if native in dtypes else dtypes[0], ["C", "A", "E"])


def activations(name: str, value: Tensor) -> Tensor:
    """A network's output, as float32 or float16. Integers are refused, because they lack their scale."""
    return _ready(name, value, "f", "floats (dequantise integers first)", _FLOATS)


def stored(name: str, value: Tensor) -> Tensor:
    """A network's output as float32 or float16, quantised to 8 or 16 bits, or as int32 for class ids and counts."""
    if not isinstance(value, np.ndarray):
        value = adopted(name, value)
    if value.dtype.kind == "f":
        return _ready(name, value, "f", "", _FLOATS)
    if value.dtype.kind == "b" and not on_device(value):  # as masks may be
        value = value.view(np.uint8)
    if value.dtype.kind in "iu" and value.dtype.itemsize <= 2:
        return _ready(name, value, "iu", "", _QUANTISED)
    if value.dtype.kind in "iu":
        return integers(name, value)
    return _ready(name, value, "f", "floats or integers", _FLOATS)


def alike(*tensors: Tensor) -> list[Tensor]:
    """Activations in one type, for a kernel that reads them all."""
    mixed = len({tensor.dtype for tensor in tensors}) > 1
    return [reals("a tensor beside a float32 one", tensor) if mixed else tensor for tensor in tensors]


def reals(name: str, value: Tensor) -> Tensor:
    """Coordinates or scores, as float32."""
    return _ready(name, value, "fiu", "real numbers", _FLOATS[:1])


def integers(name: str, value: Tensor) -> Tensor:
    value = adopted(name, value)
    ready = _ready(name, value, "iu", "integers", _INT)
    if ready is not value and not on_cuda(ready) and (ready != value).any():  # a card checks as it converts
        raise too_wide(name)
    return ready


def rows_of(name: str, value: Tensor, columns: int) -> Tensor:
    """A table of coordinates, as float32. An empty list is one without rows."""
    table = reals(name, value)
    if table.shape[1:] == (columns,):
        return table
    table = table.reshape(0, columns) if table.shape == (0,) else table
    check_axes(name, table.shape, "rows", columns)
    return table


def trimmed(shape: Shape, axes: int) -> Shape:
    """The shape without leading axes of 1, as long as it has more than `axes`."""
    while len(shape) > axes and shape[0] == 1:
        shape = shape[1:]
    return shape


def batched(array: Array) -> Array:
    """A stored map with four axes, if it only lacks its batch axis or has spare ones before it."""
    return array[None] if array.ndim == 3 else array.reshape(trimmed(array.shape, 4))


def check_axes(name: str, shape: Shape, *axes: str | int) -> None:
    """Require one axis for each of `axes`, of that length where it is a number. A later named one may not be empty."""
    is_wrong = len(shape) != len(axes)
    for at, (axis, length) in enumerate(zip(axes, shape, strict=False)):
        is_wrong |= length == 0 < at if isinstance(axis, str) else length != axis
    if is_wrong:
        raise InputError(f"{name} has shape {shape}; expected ({', '.join(map(str, axes))})")
