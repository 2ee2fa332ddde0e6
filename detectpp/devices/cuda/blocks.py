"""A pool of memory that CUDA and OpenCL both see. Making such memory takes far longer than a call does."""

import weakref
from collections import Counter, defaultdict, deque
from threading import Lock
from typing import Any, NamedTuple

import pyopencl as cl

from detectpp.core.cuda.driver import Card, CardFullError
from detectpp.devices.cuda import sharing

_LEAST_BYTES = 2**12
_MOST_IDLE_BYTES = 2**30
"""With more than this unused, the pool empties itself before it grows."""


class _Slab:
    """One allocation, which is freed with the last of its blocks."""

    def __init__(self, card: Card, context: cl.Context, size: int) -> None:
        self.address, descriptor = card.allocate(size)
        weakref.finalize(self, card.free, self.address, size).atexit = False
        self.buffer = sharing.imported(context, descriptor, size)


class Allocation(NamedTuple):
    address: int  # for CUDA
    buffer: Any  # for OpenCL
    size: int
    slab: _Slab


class Loan:
    """A block that holds a result. It goes back to the pool when the caller's array is dropped."""

    __slots__ = ("_returned", "block")

    def __init__(self, block: Allocation, returned: deque[Allocation]) -> None:
        self.block, self._returned = block, returned

    def __del__(self) -> None:
        self._returned.append(self.block)  # without the pool's lock, which this thread may hold


class SharedPool:
    def __init__(self, card: Card, context: cl.Context) -> None:
        self._card, self._context, self._page = card, context, card.page_size()
        self._idle: defaultdict[int, list[Allocation]] = defaultdict(list)  # by size
        self._returned: deque[Allocation] = deque()  # by the caller, whose streams may still be using them
        self._made: Counter[int] = Counter()  # by size, since the pool was last emptied
        self._lock = Lock()
        self.lent: dict[int, Allocation] = {}  # by address

    def take(self, size: int) -> Allocation:
        """A block of at least that many bytes, which nothing is using."""
        size = self._rounded(size)
        with self._lock:
            if not self._idle[size]:
                self._reclaim()
            if not self._idle[size]:
                self._grow(size)
            return self._idle[size].pop()

    def give_back(self, block: Allocation) -> None:
        """For a block whose work has ended."""
        with self._lock:
            self._idle[block.size].append(block)

    def lend(self, size: int) -> Loan:
        block = self.take(size)
        self.lent[block.address] = block
        return Loan(block, self._returned)

    def _rounded(self, size: int) -> int:
        """Few sizes, so that blocks fit again: powers of two up to a page, and then four sizes to each doubling."""
        power = max(1 << (size - 1).bit_length(), _LEAST_BYTES)
        step = power if power <= self._page else max(power // 8, self._page)
        return max(-(-size // step), 1) * step

    def _reclaim(self) -> None:
        """Which streams read a result is not known, so all are waited for, as when CUDA itself frees memory."""
        if count := len(self._returned):
            self._card.wait_for_all()
            for _ in range(count):
                block = self._returned.popleft()
                del self.lent[block.address]
                self._idle[block.size].append(block)

    def _grow(self, size: int) -> None:
        """Each slab holds a file descriptor open, so slabs get larger for a caller who keeps many results."""
        if sum(each * len(blocks) for each, blocks in self._idle.items()) > _MOST_IDLE_BYTES:
            self._empty()
        try:
            self._add_slab(size, min(self._made[size] // 8 * size, _MOST_IDLE_BYTES // size * size))
        except CardFullError:
            self._empty()
            self._add_slab(size, size)

    def _add_slab(self, size: int, total: int) -> None:
        total = -(-max(total, size) // self._page) * self._page
        slab = _Slab(self._card, self._context, total)
        for start in range(0, total, size):
            buffer = slab.buffer if size == total else slab.buffer.get_sub_region(start, size)
            self._idle[size].append(Allocation(slab.address + start, buffer, size, slab))
        self._made[size] += total // size

    def _empty(self) -> None:
        self._idle.clear()
        self._made.clear()
