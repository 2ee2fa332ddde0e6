"""Room for results beside `pyopencl.array` inputs. A GPU's driver takes longer to allocate than a small kernel runs."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, cast

import pyopencl as cl
from numpy.typing import DTypeLike
from pyopencl.tools import ImmediateAllocator, MemoryPool

from detectpp.core.array_types import Array, Shape, Tensor

_MOST_IDLE_BYTES = 2**30


def empty_like(array: Tensor, shape: Shape, dtype: DTypeLike) -> Tensor:
    """Return an empty array beside this one, from its own allocator or else from a pool."""
    if array.allocator is not None or array.queue is None or 0 in shape:
        return type(array)(array.queue or array.context, shape, dtype, allocator=array.allocator)
    kind: type = type(array)
    pool, members = _pattern(kind, array.queue, shape, cast(Hashable, dtype))
    result: Tensor = object.__new__(kind)
    result.__dict__ = {**members, "base_data": pool.allocate(members["nbytes"]), "events": []}
    if pool.managed_bytes - pool.active_bytes > max(_MOST_IDLE_BYTES, 2 * members["nbytes"]):
        pool.free_held()
    return result


def fill(array: Tensor, values: Array) -> None:
    """Copy values into a contiguous array, and wait for that. It is several times faster than the array's own `set`."""
    cl.enqueue_copy(array.queue, array.base_data, values, dst_offset=array.offset, wait_for=array.events)


@lru_cache(maxsize=64)
def _pattern(kind: type, queue: cl.CommandQueue, shape: Shape, dtype: Hashable) -> tuple[MemoryPool, dict[str, Any]]:
    """Return the pool, and the members of an array to copy: its constructor takes longer than a small kernel runs."""
    pool = _pool(queue)
    return pool, vars(kind(queue, shape, dtype, data=pool.allocate(1)))


@lru_cache(maxsize=8)
def _pool(queue: cl.CommandQueue) -> MemoryPool:
    """Return the queue's memory pool.

    An operation waits for its result's queue, and so for whatever last used the memory.
    """
    return MemoryPool(ImmediateAllocator(queue))
