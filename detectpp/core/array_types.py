"""Names for the kinds of array."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from detectpp.errors import InputError

Tensor: TypeAlias = Any
"""A NumPy array, a `pyopencl.array.Array` or a CUDA array. An input may be anything that `adopted` takes."""
Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


def too_wide(name: str) -> InputError:
    return InputError(f"{name} has values that need more than 32 bits; number them from 0")
