"""Allocates results in host memory, and reuses the memory of large ones.

The operating system zeroes each new page, which takes as long as a kernel takes to fill it. The C library reuses small
allocations by itself, but not large ones. So when a large result is freed, its memory is kept for the next.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from detectpp.core.array_types import Array, Shape

_MIN_REUSED_BYTES, _MAX_REUSED_BYTES = 2**24, 2**28

_spare: deque[Array] = deque(maxlen=1)


def empty(shape: Shape, dtype: DTypeLike) -> Array:
    """Return an uninitialised array, like `np.empty`. A large one may reuse the memory of an earlier result."""
    fresh = np.empty(shape, dtype)  # which costs no pages until it is written
    size = fresh.nbytes
    if not _MIN_REUSED_BYTES <= size <= _MAX_REUSED_BYTES:
        return fresh
    memory = None
    with suppress(IndexError):
        memory = _spare.pop()
    if memory is None or not size <= len(memory) <= 2 * size:
        memory = fresh.reshape(-1).view(np.uint8)
    result = np.frombuffer(memory.data[:size], dtype)  # every view of the result has this as its base
    weakref.finalize(result, _spare.append, memory)
    return result.reshape(shape)
