"""Room for large results on the host.

The system clears each fresh page, which takes as long as a kernel does to fill it. The C library reuses small blocks
by itself, but not these. So the memory of the last large result that was dropped is kept for the next.
"""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from detectpp.core.array_types import Array, Shape

_LEAST_BYTES, _MOST_BYTES = 2**24, 2**28

_spare: deque[Array] = deque(maxlen=1)


def empty(shape: Shape, dtype: DTypeLike) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not _LEAST_BYTES <= size <= _MOST_BYTES:
        return np.empty(shape, dtype)
    memory = None
    with suppress(IndexError):
        memory = _spare.pop()
    if memory is None or not size <= len(memory) <= 2 * size:
        memory = np.empty(size, np.uint8)
    lent = np.frombuffer(memory.data[:size], dtype)  # every view of the result has this as its base
    weakref.finalize(lent, _spare.append, memory)
    return lent.reshape(shape)
