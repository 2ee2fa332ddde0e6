"""Converts another library's CUDA array to a `CudaArray`, and a result back to that library's array type."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from detectpp.core.array_types import Shape, Tensor
from detectpp.core.cuda import dlpack, driver
from detectpp.core.cuda.array import BFLOAT16, CudaArray, Strides
from detectpp.core.cuda.driver import DEFAULT_STREAM

_FLOAT32 = np.dtype(np.float32)
_DTYPES = {dtype.name: dtype for dtype in map(np.dtype, "?bBhHiIqQefd")} | {"bfloat16": BFLOAT16}


@cache
def _library_of(kind: type) -> str:
    """Return the name of the package that defines an array type. For a subclass, it is the base class's package."""
    return next(base for base in kind.__mro__[-2::-1] if _is_array(base)).__module__.partition(".")[0]


def _is_array(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")


def wrap(value: Any) -> CudaArray:
    """Return a `CudaArray` on the same memory as another library's array.

    Raises `TypeError` for values that kernels cannot read. Errors from the array's own library pass through.
    """
    library = _library_of(type(value)) if _is_array(type(value)) else ""  # type: ignore[arg-type]
    if library == "torch":
        return _from_torch(value)
    if library != "cupy" and hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    return _from_interface(value)


def _from_torch(tensor: Any) -> CudaArray:
    """Wrap a tensor through torch's API, which is faster than the array protocols.

    It also works for a tensor that requires a gradient, and for one on any card.
    """
    ordinal, type_name = tensor.get_device(), str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.resolve_neg() if tensor.is_neg() else tensor
    stream = sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream
    steps = None if tensor.is_contiguous() else tensor.stride()
    return _make_array(tensor, tensor.data_ptr(), tuple(tensor.shape), steps, type_name, ordinal, stream)


def _from_dlpack(value: Any) -> CudaArray:
    """Wrap an array through the DLPack protocol."""
    capsule = value.__dlpack__(stream=DEFAULT_STREAM)  # the producer makes this stream wait for its own
    array = _make_array(value, *dlpack.read(capsule), int(value.__dlpack_device__()[1]), DEFAULT_STREAM)
    array.owner = capsule
    return array


def _from_interface(value: Any) -> CudaArray:
    """Wrap an array through the `__cuda_array_interface__` protocol."""
    interface = value.__cuda_array_interface__
    dtype, address, strides = np.dtype(interface["typestr"]), interface["data"][0], interface.get("strides")
    if interface.get("mask") is not None or not dtype.isnative or any(s % dtype.itemsize for s in strides or ()):
        raise TypeError("it is masked, byte-swapped or a field of records")
    steps = strides and tuple(stride // dtype.itemsize for stride in strides)
    ordinal = driver.ordinal_at(address) if address else getattr(getattr(value, "device", None), "id", 0)
    type_name = str(getattr(value, "dtype", dtype)) if dtype.kind == "V" else _name_of(dtype)
    return _make_array(value, address, tuple(interface["shape"]), steps, type_name, ordinal, interface.get("stream"))


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # cached, because NumPy computes it slowly


def _make_array(
    value: Any, address: int, shape: Shape, steps: Shape | None, type_name: str, ordinal: int, stream: int | None
) -> CudaArray:
    """Return the `CudaArray` for `value`. `steps` are its strides in values, or None for row-major order."""
    if type_name not in _DTYPES:
        raise TypeError(f"its values are {type_name}")
    dtype = _DTYPES[type_name]
    array = CudaArray(address, shape, dtype, ordinal, stream or DEFAULT_STREAM, value)
    if steps and 0 not in shape:
        axes = [(length, step) for length, step in zip(shape, steps, strict=True) if length > 1]
        contiguous_steps = [length * step for length, step in axes[1:]] + [1]
        if axes and [step for _, step in axes] != contiguous_steps:
            array.strided = Strides(dtype, tuple(length for length, _ in axes), tuple(step for _, step in axes))
    return array.read_as(array.name, _FLOAT32) if dtype is BFLOAT16 else array


def is_writable(array: CudaArray) -> bool:
    """Return True if a result can be copied into the array."""
    if array.strided:
        return False
    if hasattr(array.like, "is_cuda"):  # torch has no read-only tensors
        return True
    _, is_read_only = getattr(array.like, "__cuda_array_interface__", {"data": (0, False)})["data"]
    return not is_read_only


def to_callers_type(result: CudaArray) -> Tensor:
    """Return the result as the type of array that the caller passed in, on the same memory."""
    return _converter_for(result.like)(result)


@cache
def _converter_for(kind: type) -> Callable[[CudaArray], Tensor]:
    """Return a function that converts a result to this array type. An unknown library gets the `CudaArray`."""
    library = _library_of(kind) if _is_array(kind) else ""
    if library == "torch":
        return lambda result: sys.modules["torch"].from_dlpack(result.__dlpack__())
    if library == "numba":
        return lambda result: import_module("numba.cuda").as_cuda_array(result, sync=False)
    module = sys.modules.get("jax.numpy" if library in ("jax", "jaxlib") else library)
    return getattr(module, "from_dlpack", lambda result: result)
