"""What `auto` does with arrays in host memory, on a machine that has both a CPU device and a GPU.

A CPU reads an array in less time than sending it takes. So only work that is heavy for its bytes earns the trip.
`docs/devices.md` has the measurements behind the limits.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

from detectpp.core.array_types import Tensor
from detectpp.devices import plans
from detectpp.devices.base import Device
from detectpp.devices.selection import KeptBoxes, Listing, Method, Source, Suppression
from detectpp.errors import DeviceError

_LEAST_READS, _LEAST_READS_PER_BYTE = 2**25, 8  # by the samples of `roi_align`
_LEAST_BOXES = {Method.HARD: 20_000, Method.DIOU: 3_000, Method.FAST: 5_000}


class Auto:
    """The GPU is not started until some work is worth it."""

    def __init__(self, cpu: Device, open_gpu: Callable[[], Device]) -> None:
        self.name, self._cpu, self._open_gpu = cpu.name, cpu, open_gpu

    @cached_property
    def _gpu(self) -> Device:
        try:
            return self._open_gpu()
        except DeviceError:
            return self._cpu

    def run(self, plan: plans.Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        reads = plan.num_bins * 4 * plan.sampling_ratio**2 if type(plan) is plans.RoiAlign else 0
        arrays = (*inputs, *outputs)
        is_heavy = reads >= _LEAST_READS and reads >= _LEAST_READS_PER_BYTE * sum(array.nbytes for array in arrays)
        (self._gpu if is_heavy else self._cpu).run(plan, inputs, outputs)

    def detect(self, source: Source, rule: Suppression, inputs: Sequence[Tensor]) -> KeptBoxes:
        is_heavy = type(source) is Listing and rule.method in _LEAST_BOXES and source.count >= _LEAST_BOXES[rule.method]
        return (self._gpu if is_heavy and not rule.oriented else self._cpu).detect(source, rule, inputs)
