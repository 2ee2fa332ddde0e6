"""Type aliases for arrays and shapes, and an error that both host and CUDA arrays raise."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from detectpp.errors import InputError

Tensor: TypeAlias = Any
"""A NumPy array, a `pyopencl.array.Array` or a CUDA array. An input may be anything that `as_tensor` accepts."""
Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


def int32_overflow_error(name: str) -> InputError:
    """Return the error for an integer array whose values do not fit in int32."""
    return InputError(f"{name} has values that need more than 32 bits; number them from 0")
