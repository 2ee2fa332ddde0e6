"""A pool of memory that CUDA and OpenCL share. Allocating such memory takes far longer than a typical call."""

import weakref
from collections import Counter, defaultdict, deque
from threading import Lock
from typing import Any, NamedTuple

import pyopencl as cl

from detectpp.core.cuda.driver import Card, CardFullError
from detectpp.devices.cuda import sharing

_MIN_BYTES = 2**12
_MOST_IDLE_BYTES = 2**30
"""If more than this is unused, the pool frees its unused memory before it grows."""


class _Slab:
    """One piece of memory from CUDA, which is split into allocations. It is freed when none of them is left."""

    def __init__(self, card: Card, context: cl.Context, size: int) -> None:
        self.address, descriptor = card.allocate(size)
        weakref.finalize(self, card.free, self.address, size).atexit = False
        self.buffer = sharing.imported(context, descriptor, size)


class Allocation(NamedTuple):
    """A part of a slab that holds one array."""

    address: int  # for CUDA
    buffer: Any  # for OpenCL
    size: int
    slab: _Slab


class ResultMemory:
    """The owner of a result's allocation. When the caller's array is freed, the allocation goes back to the pool."""

    __slots__ = ("_released", "allocation")

    def __init__(self, allocation: Allocation, released: deque[Allocation]) -> None:
        self.allocation, self._released = allocation, released

    def __del__(self) -> None:
        self._released.append(self.allocation)  # takes no lock, because this thread may already hold the pool's


class SharedPool:
    """A thread-safe pool of shared memory on one card."""

    def __init__(self, card: Card, context: cl.Context) -> None:
        self._card, self._context, self._page_size = card, context, card.page_size()
        self._idle: defaultdict[int, list[Allocation]] = defaultdict(list)  # by size
        self._released: deque[Allocation] = deque()  # freed results, which the caller's streams may still be using
        self._created: Counter[int] = Counter()  # the number of allocations of each size since the last `_clear`
        self._lock = Lock()
        self.results: dict[int, Allocation] = {}  # the allocations that hold results, by address

    def take(self, size: int) -> Allocation:
        """Return an unused allocation of at least `size` bytes."""
        size = self._rounded(size)
        with self._lock:
            if not self._idle[size]:
                self._reclaim()
            if not self._idle[size]:
                self._grow(size)
            return self._idle[size].pop()

    def give_back(self, allocation: Allocation) -> None:
        """Put an allocation back in the pool. All work that uses it must have finished."""
        with self._lock:
            self._idle[allocation.size].append(allocation)

    def take_for_result(self, size: int) -> ResultMemory:
        """Return memory for a result. It comes back to the pool by itself, after the returned object is freed."""
        allocation = self.take(size)
        self.results[allocation.address] = allocation
        return ResultMemory(allocation, self._released)

    def _rounded(self, size: int) -> int:
        """Round a size up to a size class, so that allocations can be reused.

        The classes are powers of two up to a page. Above that, there are up to four for each doubling.
        """
        power = max(1 << (size - 1).bit_length(), _MIN_BYTES)
        step = power if power <= self._page_size else max(power // 8, self._page_size)
        return max(-(-size // step), 1) * step

    def _reclaim(self) -> None:
        """Make the memory of freed results available again.

        It is not known which streams read a result. So this waits for all of them, as CUDA does when it frees memory.
        """
        if count := len(self._released):
            self._card.wait_for_all()
            for _ in range(count):
                allocation = self._released.popleft()
                del self.results[allocation.address]
                self._idle[allocation.size].append(allocation)

    def _grow(self, size: int) -> None:
        """Add at least one allocation of this size.

        Each slab keeps a file descriptor open. So slabs become larger for a caller that keeps many results.
        """
        if sum(idle_size * len(idle) for idle_size, idle in self._idle.items()) > _MOST_IDLE_BYTES:
            self._clear()
        try:
            self._add_slab(size, min(self._created[size] // 8 * size, _MOST_IDLE_BYTES // size * size))
        except CardFullError:
            self._clear()
            self._add_slab(size, size)

    def _add_slab(self, size: int, total: int) -> None:
        """Allocate a slab of at least `total` bytes, and split it into allocations of `size` bytes."""
        total = -(-max(total, size) // self._page_size) * self._page_size
        slab = _Slab(self._card, self._context, total)
        for start in range(0, total, size):
            buffer = slab.buffer if size == total else slab.buffer.get_sub_region(start, size)
            self._idle[size].append(Allocation(slab.address + start, buffer, size, slab))
        self._created[size] += total // size

    def _clear(self) -> None:
        """Drop all unused allocations, which frees each slab that has none in use."""
        self._idle.clear()
        self._created.clear()
