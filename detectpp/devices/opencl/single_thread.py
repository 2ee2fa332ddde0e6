"""Small jobs on PoCL's single-threaded device, which runs a kernel in the caller's own thread.

Waking the threads of the usual device, and waiting for them, takes longer than such a job does.
"""

from collections.abc import Sequence
from functools import cached_property
from math import inf

import pyopencl as cl
from numpy import ndarray

from detectpp.core.array_types import Tensor
from detectpp.devices import plans
from detectpp.devices.decode_plan import DecodePlan
from detectpp.devices.opencl.candidates import scanned_bytes
from detectpp.devices.opencl.device import OpenCL
from detectpp.devices.opencl.runtime import Runtime
from detectpp.devices.selection import KeptBoxes, Listing, Source, Suppression

_MOST_WORK = 12 * 2**20
"""Work is counted in the bytes that one core could scan in the same time. This much takes about 0.1 ms."""
_WORK_PER_BYTE: dict[type, int] = {plans.Region: 8, plans.PriorBox: 2, plans.PriorGrid: 2, plans.Masks: 3}
_USUAL_WORK_PER_BYTE = 12
_WORK_PER_BIN = 300


class WithSingleThread(OpenCL):
    """PoCL's threaded device, which passes small jobs to the single-threaded one."""

    def __init__(self, runtime: Runtime, twin: cl.Device) -> None:
        super().__init__(runtime)
        self._twin = twin

    @cached_property
    def _single(self) -> OpenCL:
        return OpenCL(Runtime(cl.Context([self._twin]), self._twin))

    def run(self, plan: plans.Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        is_small = _work(plan, _host_bytes((*inputs, *outputs)), len(outputs)) <= _MOST_WORK
        OpenCL.run(self._single if is_small else self, plan, inputs, outputs)

    def detect(self, source: Source, rule: Suppression, inputs: Sequence[Tensor]) -> KeptBoxes:
        work = _host_bytes(inputs)
        if type(source) is Listing:  # NMS of one image takes one core in any case
            work = 0 if work < inf else inf
        elif type(source) is not DecodePlan:
            work *= _USUAL_WORK_PER_BYTE
        elif _MOST_WORK < work < inf and source.batch == 1:
            work = scanned_bytes(source, tuple([array.dtype for array in inputs]))
        return OpenCL.detect(self._single if work <= _MOST_WORK else self, source, rule, inputs)


def _work(plan: plans.Plan, size: float, outputs: int) -> float:
    """Estimate the work of a plan whose arrays have `size` bytes."""
    if type(plan) is plans.Pool and plan.pack == outputs == 1:
        return size * (2 if plan.global_pool else 2 + plan.kernel_width)
    if isinstance(plan, plans.RoiPool):
        return size / 2 + plan.num_bins * _WORK_PER_BIN * (1 if type(plan) is plans.PsRoiAverage else 4)
    return size * _WORK_PER_BYTE.get(type(plan), _USUAL_WORK_PER_BYTE)


def _host_bytes(arrays: Sequence[Tensor]) -> float:
    """Return the total size of the arrays, or infinity if one is on the threaded device and must stay there."""
    total = 0
    for array in arrays:
        if type(array) is ndarray:
            total += array.nbytes
        elif array is not None:
            return inf
    return total
