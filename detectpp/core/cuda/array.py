"""Defines `CudaArray`, which represents any library's CUDA array inside detectpp."""

import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from detectpp.core.array_types import Array, Shape, int32_overflow_error
from detectpp.core.cuda import dlpack, driver
from detectpp.core.cuda.driver import Copy

BFLOAT16 = np.dtype("V2")
"""A placeholder dtype, because NumPy has no bfloat16."""


class Strides(NamedTuple):
    """The storage of an array that kernels cannot read directly, because of its strides or its dtype."""

    dtype: np.dtype[Any]
    shape: Shape  # without axes of 1
    steps: Shape  # the strides, in values and not bytes
    first: int = 0  # the row-major index at which the array starts, if it is a slice

    def reach(self) -> tuple[int, int]:
        """Return how many values are stored before index 0, and how many from the lowest address to the highest."""
        ends = [(length - 1) * step for length, step in zip(self.shape, self.steps, strict=True)]
        return -sum(min(end, 0) for end in ends), 1 + sum(map(abs, ends))


@dataclass(eq=False, slots=True)
class CudaArray:
    """An array in CUDA memory, whose values are presented in row-major order.

    If `strided` is set, the values are stored in another order or dtype, and are repacked when they are read.
    """

    address: int
    shape: Shape
    dtype: np.dtype[Any]
    ordinal: int  # CUDA's number for the card
    stream: int  # the CUDA stream that produces the values
    like: Any  # the caller's array; for a result, the type of array to return
    owner: object = None  # another object that must stay alive to keep the memory valid
    strided: Strides | None = None
    name: str = "an array"

    flags: ClassVar = SimpleNamespace(c_contiguous=True)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def read_as(self, name: str, dtype: np.dtype[Any]) -> Self:
        """Return an array on the same memory that is converted to `dtype` when read. `name` is for errors."""
        if dtype == self.dtype:
            return self
        return replace(self, dtype=dtype, strided=self.strided or Strides(self.dtype, (self.size,), (1,)), name=name)

    def reshape(self, *shape: int) -> Self:
        """Return an array with this shape, on the same memory. One length may be -1."""
        rest = math.prod(length for length in shape if length != -1)
        return replace(self, shape=tuple(self.size // rest if length == -1 else length for length in shape))

    def __getitem__(self, key: int | slice) -> Self:
        """Return one row, or consecutive rows, without a copy."""
        rows, row_shape = range(len(self))[key], self.shape[1:]
        if isinstance(rows, int):
            start, shape = rows, row_shape
        else:
            start, shape = rows.start, (len(rows), *row_shape)
        skipped = start * math.prod(row_shape)
        if not self.strided:
            return replace(self, shape=shape, address=self.address + skipped * self.dtype.itemsize)
        # Slice the outer axis of the storage too, so that less has to be copied.
        dtype, (_, *inner_shape), steps, first = self.strided
        inner_size = math.prod(inner_shape)
        outer_start, first = divmod(first + skipped, inner_size)
        outer_length = -(-(first + math.prod(shape)) // inner_size)
        strided = Strides(dtype, (outer_length, *inner_shape), steps, first)
        address = self.address + outer_start * steps[0] * dtype.itemsize
        return replace(self, shape=shape, address=address, strided=strided)

    def extent(self) -> tuple[int, int]:
        """Return the start address and the size in bytes of the memory that holds the stored values."""
        if not self.strided:
            return self.address, self.nbytes
        before, count = self.strided.reach()
        return self.address - before * self.strided.dtype.itemsize, count * self.strided.dtype.itemsize

    def get(self) -> Array:
        """Return a copy on the host."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        address, size = self.extent()
        raw = np.empty(size, np.uint8)
        driver.card(self.ordinal).copy([Copy(raw.ctypes.data, address, size, self.stream)])
        if not self.strided:
            return raw.view(self.dtype).reshape(self.shape)
        dtype, shape, steps, first = self.strided
        stored: Array = np.ndarray(shape, dtype, raw, self.address - address, [s * dtype.itemsize for s in steps])
        stored = stored.ravel()[first : first + self.size].reshape(self.shape)
        if dtype == BFLOAT16:
            return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        with np.errstate(over="ignore"):
            values = stored.astype(self.dtype, copy=False)
        if self.dtype.kind == "i" and (values != stored).any():
            raise int32_overflow_error(self.name)
        return values

    def __setitem__(self, key: object, values: Array) -> None:
        """Copy a host array of the same shape over the whole array. The key is ignored: write `array[...] = values`."""
        values = np.ascontiguousarray(values, self.dtype)
        driver.card(self.ordinal).copy([Copy(self.address, values.ctypes.data, self.nbytes, self.stream)])

    # Other libraries receive a result through these protocols. It is complete, so there is no stream to wait for.

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address if self.size else 0, False)
        return {"version": 3, "data": data, "shape": self.shape, "typestr": self.dtype.str, "stream": None}

    def __dlpack__(self, **preferences: object) -> object:
        return dlpack.make(self.address, self.shape, self.dtype, self.ordinal, self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.ordinal
