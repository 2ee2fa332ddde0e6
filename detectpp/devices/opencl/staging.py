"""Pinned host memory, and large uploads through it to a device with its own memory.

A driver copies ordinary memory through a pinned buffer of its own, on one core. Doing that here, on several cores
and a piece at a time, overlaps the copying with the transfer.
"""

import os
from typing import Any

import numpy as np
import pyopencl as cl

from detectpp.core.array_types import Array

_BYTES, _PIECE = 2**26, 2**21
_THREADS = min(os.cpu_count() or 1, 8)


def pinned_bytes(queue: cl.CommandQueue, size: int) -> Array:
    """Return an array of bytes in pinned host memory. It keeps its buffer alive."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
    mapped: Any = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.WRITE, 0, (size,), np.dtype(np.uint8))
    return np.asarray(mapped[0])


class Staging:
    """A buffer of pinned host memory, and the threads that fill it."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._queue, self._threads, self._pinned = queue, ThreadPoolExecutor(_THREADS), pinned_bytes(queue, _BYTES)

    def upload(self, target: Any, array: Array) -> None:
        """Copy a host array to a device buffer, and wait for that."""
        data = array.reshape(-1).view(np.uint8)
        for offset in range(0, len(data), _BYTES):
            self._send(target, offset, data[offset : offset + _BYTES])

    def _send(self, target: Any, offset: int, data: Array) -> None:
        def pin(start: int) -> Any:
            piece = self._pinned[start : min(start + _PIECE, len(data))]
            piece[:] = data[start : start + _PIECE]
            return piece

        starts = range(0, len(data), _PIECE)
        pieces = self._threads.map(pin, starts)
        sent = [
            cl.enqueue_copy(self._queue, target, piece, dst_offset=offset + start, is_blocking=False)
            for start, piece in zip(starts, pieces, strict=True)
        ]
        sent[-1].wait()
