"""An OpenCL runtime that also takes arrays in its card's CUDA memory."""

from typing import Any

import numpy as np
import pyopencl as cl

from detectpp.core.array_types import Tensor, too_wide
from detectpp.core.cuda.array import BFLOAT16, CudaArray
from detectpp.core.cuda.driver import Card, Copy
from detectpp.core.timing import stage
from detectpp.devices.cuda.blocks import Allocation, SharedPool
from detectpp.devices.cuda.sharing import Ownership
from detectpp.devices.opencl.runtime import Buffer, Runtime

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


class SharingRuntime(Runtime):
    """An operation's CUDA inputs are noted one by one, and copied together, with one wait, before its first kernel.

    Then the queue acquires the shared memory that the operation uses. It releases it before CUDA next touches it.
    """

    def __init__(self, context: cl.Context, device: cl.Device, card: Card) -> None:
        super().__init__(context, device)
        self.card, self.blocks = card, SharedPool(card, context)
        self._copies: list[Copy] = []
        self._streams: set[int] = set()
        self._repacks: list[tuple[CudaArray, Buffer, Buffer]] = []
        self._borrowed: list[Allocation] = []
        self._in_place_at: set[int] = set()
        self._ownership = Ownership(self.queue)
        self._imported: set[int] = set()  # the handles of the whole buffers that the operation's blocks lie in
        self._must_acquire = False

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        borrowed = self._borrowed
        self._copies, self._streams, self._repacks, self._borrowed, self._in_place_at = [], set(), [], [], set()
        self._imported, self._must_acquire = set(), False
        try:
            self._is_busy |= self._ownership.release()
        finally:
            super().__exit__(kind, error, trace)
        if error is None:  # or else a copy may still be under way
            for block in borrowed:
                self.blocks.give_back(block)

    def input(self, array: Tensor) -> Buffer:
        if type(array) is not CudaArray:
            return super().input(array)
        address, size = array.extent()
        block = self._own_block(array, address)
        if not block:
            block = self._borrow(size)
            self._copies.append(Copy(block.address, address, size, array.stream))
        stored = Buffer(block.buffer, array.dtype)
        if not array.strided:
            return stored
        self._repacks.append((array, stored, packed := self.empty(array.size, array.dtype)))
        return packed

    def output(self, array: Tensor) -> Buffer:
        if type(array) is not CudaArray:
            return super().output(array)
        return Buffer((self._own_block(array, array.address) or self._borrow(array.nbytes)).buffer, array.dtype)

    def deliver(self, buffer: Buffer, array: Tensor) -> None:
        if type(array) is not CudaArray:
            return super().deliver(buffer, array)
        for block in self._borrowed:
            if block.buffer is buffer.memory:
                self._hand_to_cuda()
                self.card.copy([Copy(array.address, block.address, array.nbytes, array.stream)])

    def _own_block(self, array: CudaArray, address: int) -> Allocation | None:
        """A result lies in shared memory already. An operation uses it there only once, as `out` may be an input."""
        block = self.blocks.lent.get(address)
        if not block or address in self._in_place_at:
            return None
        self._in_place_at.add(address)
        self._streams.add(array.stream)
        return self._use(block)

    def _borrow(self, size: int) -> Allocation:
        self._borrowed.append(self.blocks.take(size))
        return self._use(self._borrowed[-1])

    def _use(self, block: Allocation) -> Allocation:
        self._imported.add(block.slab.buffer.int_ptr)
        self._must_acquire = True
        return block

    def _hand_to_cuda(self) -> None:
        """Release the shared memory, and wait until CUDA may use it."""
        if self._ownership.release():
            self.queue.finish()
            self._is_busy, self._must_acquire = False, True

    def prepare_inputs(self) -> None:
        if not self._must_acquire:
            return
        copies, streams, repacks = self._copies, self._streams, self._repacks
        self._copies, self._streams, self._repacks = [], set(), []
        self._hand_to_cuda()
        if copies or streams:
            with stage("copy on the card"):
                self.card.copy(copies, streams)
        self._ownership.acquire(self._imported)
        self._must_acquire = False
        for repack in repacks:
            self._repack(*repack)

    def _repack(self, array: CudaArray, stored: Buffer, packed: Buffer) -> None:
        assert array.strided
        dtype, shape, steps, first = array.strided
        axes = np.array([array.strided.reach()[0], *np.column_stack([shape, steps]).flat], np.int64)
        narrows = array.dtype.kind == "i" and not np.can_cast(dtype, array.dtype)
        lost = self.empty(1, np.int32, zeroed=1) if narrows else None
        arguments = {"x": stored, "y": packed, "axes": self.table(axes.tobytes()), "lost": lost}
        counts = {"rank": len(shape), "first": first, "count": array.size}
        self.launch("repack", "repack", arguments | counts, items=array.size, macros=_macros(dtype, array.dtype))
        if lost and self.read(lost, 1)[0]:
            raise too_wide(array.name)


def _macros(stored: np.dtype[Any], wanted: np.dtype[Any]) -> str:
    """See `repack.cl`."""
    if stored == wanted:
        return f"-Dstored_t={_INTEGERS[stored.itemsize]} -Dwanted_t={_INTEGERS[stored.itemsize]}"
    target = "-Dwanted_t=float" if wanted.kind == "f" else "-Dwanted_t=int -DCHECKED"
    if stored == BFLOAT16:
        return f"{target} -Dstored_t=ushort -DFROM_BFLOAT"
    if stored.kind == "f":
        return f"{target} -Dstored_t={'half -DFROM_HALF' if stored.itemsize == 2 else 'double -DFROM_DOUBLE'}"
    return f"{target} -Dstored_t={'u' * (stored.kind == 'u')}{_INTEGERS[stored.itemsize]}"
