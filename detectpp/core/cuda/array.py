"""An array in CUDA memory, as the rest of detectpp sees it."""

import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from detectpp.core.array_types import Array, Shape, too_wide
from detectpp.core.cuda import dlpack, driver
from detectpp.core.cuda.driver import Copy

BFLOAT16 = np.dtype("V2")
"""NumPy has no such type, so this stands for it."""


class Strides(NamedTuple):
    """How values are stored, where kernels cannot read them as they are."""

    dtype: np.dtype[Any]
    shape: Shape  # without axes of 1
    steps: Shape  # in values
    first: int = 0  # how many values, in row-major order, come before the array's own

    def reach(self) -> tuple[int, int]:
        """How many stored values lie before the one at index 0, and how many from the lowest to the highest."""
        ends = [(length - 1) * step for length, step in zip(self.shape, self.steps, strict=True)]
        return -sum(min(end, 0) for end in ends), 1 + sum(map(abs, ends))


@dataclass(eq=False, slots=True)
class CudaArray:
    """Values in row-major order. With `strided`, they are stored otherwise, and are repacked when they are read."""

    address: int
    shape: Shape
    dtype: np.dtype[Any]
    ordinal: int  # of the card
    stream: int  # on which the values are being made
    like: Any  # the caller's array, or its type for a result
    owner: object = None  # what else must live, for the memory to last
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
        if dtype == self.dtype:
            return self
        return replace(self, dtype=dtype, strided=self.strided or Strides(self.dtype, (self.size,), (1,)), name=name)

    def reshape(self, *shape: int) -> Self:
        rest = math.prod(length for length in shape if length != -1)
        return replace(self, shape=tuple(self.size // rest if length == -1 else length for length in shape))

    def __getitem__(self, which: int | slice) -> Self:
        """One row, or a run of rows, without a copy."""
        rows, inner = range(len(self))[which], self.shape[1:]
        start, shape = (rows, inner) if isinstance(rows, int) else (rows.start, (len(rows), *inner))
        skipped = start * math.prod(inner)
        if not self.strided:
            return replace(self, shape=shape, address=self.address + skipped * self.dtype.itemsize)
        dtype, (_, *others), steps, first = self.strided  # its outer axis is cut too, so that less is copied
        outer, first = divmod(first + skipped, each := math.prod(others))
        strided = Strides(dtype, (-(-(first + math.prod(shape)) // each), *others), steps, first)
        return replace(self, shape=shape, address=self.address + outer * steps[0] * dtype.itemsize, strided=strided)

    def extent(self) -> tuple[int, int]:
        """The lowest address of the stored values, and the bytes from there to their end."""
        if not self.strided:
            return self.address, self.nbytes
        before, count = self.strided.reach()
        return self.address - before * self.strided.dtype.itemsize, count * self.strided.dtype.itemsize

    def get(self) -> Array:
        """A copy on the host."""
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
            raise too_wide(self.name)
        return values

    def __setitem__(self, everything: object, values: Array) -> None:
        """`array[...] = values`, from a host array of the same shape."""
        values = np.ascontiguousarray(values, self.dtype)
        driver.card(self.ordinal).copy([Copy(self.address, values.ctypes.data, self.nbytes, self.stream)])

    # A result is handed to other libraries by the protocols below. It is complete, so they have no stream to wait for.

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address if self.size else 0, False)
        return {"version": 3, "data": data, "shape": self.shape, "typestr": self.dtype.str, "stream": None}

    def __dlpack__(self, **preferences: object) -> object:
        return dlpack.make(self.address, self.shape, self.dtype, self.ordinal, self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.ordinal
