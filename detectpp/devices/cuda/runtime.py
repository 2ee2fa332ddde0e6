"""Extends the OpenCL runtime to accept arrays in CUDA memory."""

from typing import Any

import numpy as np
import pyopencl as cl

from detectpp.core.array_types import Tensor, int32_overflow_error
from detectpp.core.cuda.array import BFLOAT16, CudaArray
from detectpp.core.cuda.driver import Card, Copy
from detectpp.core.timing import stage
from detectpp.devices.cuda.memory_pool import Allocation, SharedPool
from detectpp.devices.cuda.sharing import Ownership
from detectpp.devices.opencl.runtime import Buffer, Memory, Runtime

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


class SharingRuntime(Runtime):
    """An OpenCL runtime whose inputs and outputs may be CUDA arrays on the same card.

    An operation (one `with` body) goes through these steps:

    - `input` records a copy of each CUDA input to shared memory.
    - Before the first kernel, `prepare_inputs` makes all those copies and waits once. The OpenCL queue then acquires
      the shared memory that the operation uses.
    - The queue releases that memory before CUDA uses it again.
    """

    def __init__(self, context: cl.Context, device: cl.Device, card: Card) -> None:
        super().__init__(context, device)
        self.card, self.shared_pool = card, SharedPool(card, context)
        self._copies: list[Copy] = []
        self._streams: set[int] = set()
        self._repacks: list[tuple[CudaArray, Buffer, Buffer]] = []
        self._temporaries: list[Allocation] = []
        self._used_in_place: set[int] = set()
        self._ownership = Ownership(self.queue)
        self._slab_handles: set[int] = set()  # the OpenCL handles of the slabs that the operation uses
        self._must_acquire = False

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        temporaries = self._temporaries
        self._copies, self._streams, self._repacks = [], set(), []
        self._temporaries, self._used_in_place, self._slab_handles = [], set(), set()
        self._must_acquire = False
        try:
            self._is_busy |= self._ownership.release()
        finally:
            super().__exit__(kind, error, trace)
        if error is None:  # after an error, a copy may still be running
            for allocation in temporaries:
                self.shared_pool.give_back(allocation)

    def input(self, array: Tensor | None) -> Memory | None:
        """Return memory for kernels to read the array from. For a CUDA array, `prepare_inputs` fills it later."""
        if type(array) is not CudaArray:
            return super().input(array)
        address, size = array.extent()
        allocation = self._use_in_place(array, address)
        if not allocation:
            allocation = self._take_temporary(size)
            self._copies.append(Copy(allocation.address, address, size, array.stream))
        if not array.strided:
            return allocation.buffer
        packed = self.empty(array.size, array.dtype)
        self._repacks.append((array, Buffer(allocation.buffer, array.dtype), packed))
        return packed.memory

    def output(self, array: Tensor) -> Memory:
        """Return memory for kernels to write the array's values to."""
        if type(array) is not CudaArray:
            return super().output(array)
        allocation = self._use_in_place(array, array.address) or self._take_temporary(array.nbytes)
        return allocation.buffer

    def deliver(self, memory: Memory, array: Tensor) -> None:
        """Copy output memory to its array, unless the kernels wrote to the array directly."""
        if type(array) is not CudaArray:
            return super().deliver(memory, array)
        for allocation in self._temporaries:
            if allocation.buffer is memory:
                self._release_to_cuda()
                self.card.copy([Copy(array.address, allocation.address, array.nbytes, array.stream)])

    def _use_in_place(self, array: CudaArray, address: int) -> Allocation | None:
        """Return the array's allocation if it is a result, and so already in shared memory. Otherwise return None.

        An operation uses an allocation in place only once, because `out` may also be an input.
        """
        allocation = self.shared_pool.results.get(address)
        if not allocation or address in self._used_in_place:
            return None
        self._used_in_place.add(address)
        self._streams.add(array.stream)
        return self._use(allocation)

    def _take_temporary(self, size: int) -> Allocation:
        """Return an allocation that goes back to the pool at the end of the operation."""
        self._temporaries.append(self.shared_pool.take(size))
        return self._use(self._temporaries[-1])

    def _use(self, allocation: Allocation) -> Allocation:
        """Record that the queue must acquire this allocation's slab, and return the allocation."""
        self._slab_handles.add(allocation.slab.buffer.int_ptr)
        self._must_acquire = True
        return allocation

    def _release_to_cuda(self) -> None:
        """Release the shared memory, and wait until CUDA may use it."""
        if self._ownership.release():
            self.queue.finish()
            self._is_busy, self._must_acquire = False, True

    def prepare_inputs(self) -> None:
        """Make the recorded copies, acquire the shared memory, and repack the inputs that need it."""
        if not self._must_acquire:
            return
        copies, streams, repacks = self._copies, self._streams, self._repacks
        self._copies, self._streams, self._repacks = [], set(), []
        self._release_to_cuda()
        if copies or streams:
            with stage("copy on the card"):
                self.card.copy(copies, streams)
        self._ownership.acquire(self._slab_handles)
        self._must_acquire = False
        for repack in repacks:
            self._repack(*repack)

    def _repack(self, array: CudaArray, stored: Buffer, packed: Buffer) -> None:
        """Convert an input from its stored strides and dtype to a contiguous buffer that kernels can read."""
        assert array.strided
        dtype, shape, steps, first = array.strided
        axes = np.array([array.strided.reach()[0], *np.column_stack([shape, steps]).flat], np.int64)
        may_overflow = array.dtype.kind == "i" and not np.can_cast(dtype, array.dtype)
        overflow_flag = self.empty(1, np.int32, zeroed=1) if may_overflow else None
        arguments = {"x": stored, "y": packed, "axes": self.table(axes.tobytes()), "lost": overflow_flag}
        counts = {"rank": len(shape), "first": first, "count": array.size}
        self.launch("repack", "repack", arguments | counts, items=array.size, macros=_repack_macros(dtype, array.dtype))
        if overflow_flag and any(self.read(overflow_flag, 1)):
            raise int32_overflow_error(array.name)


def _repack_macros(stored: np.dtype[Any], wanted: np.dtype[Any]) -> str:
    """Return the compiler options with which `repack.cl` converts one dtype to another."""
    if stored == wanted:
        return f"-Dstored_t={_INTEGERS[stored.itemsize]} -Dwanted_t={_INTEGERS[stored.itemsize]}"
    target = "-Dwanted_t=float" if wanted.kind == "f" else "-Dwanted_t=int -DCHECKED"
    if stored == BFLOAT16:
        return f"{target} -Dstored_t=ushort -DFROM_BFLOAT"
    if stored.kind == "f" and stored.itemsize == 2:
        return f"{target} -Dstored_t=half -DFROM_HALF"
    if stored.kind == "f":
        return f"{target} -Dstored_t=double -DFROM_DOUBLE"
    sign_prefix = "u" if stored.kind == "u" else ""
    return f"{target} -Dstored_t={sign_prefix}{_INTEGERS[stored.itemsize]}"
