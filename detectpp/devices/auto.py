"""Chooses between the CPU and the GPU for each call, when the device is `auto` and the arrays are in host memory.

A CPU can read an array faster than the array can be sent to a GPU. So a call goes to the GPU only if it does much work
for each byte. `docs/devices.md` has the measurements behind the limits.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

from detectpp.core.array_types import Tensor
from detectpp.devices import plans
from detectpp.devices.base import Device
from detectpp.devices.selection import KeptBoxes, Listing, Method, Source, Suppression
from detectpp.errors import DeviceError

# The least work that goes to the GPU: the cells that `roi_align` reads, and the boxes of NMS.
_MIN_READS = 2**25
_MIN_READS_PER_BYTE = 8
_MIN_BOXES = {Method.HARD: 20_000, Method.DIOU: 3_000, Method.FAST: 5_000}


class Auto:
    """A device that sends heavy calls to the GPU, and all others to the CPU. It starts the GPU on first use."""

    def __init__(self, cpu: Device, open_gpu: Callable[[], Device]) -> None:
        self.name, self._cpu, self._open_gpu = cpu.name, cpu, open_gpu

    @cached_property
    def _gpu(self) -> Device:
        """Return the GPU, or the CPU if the GPU cannot be started."""
        try:
            return self._open_gpu()
        except DeviceError:
            return self._cpu

    def run(self, plan: plans.Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Run a plan. Only a large `roi_align` goes to the GPU."""
        reads = plan.num_bins * 4 * plan.sampling_ratio**2 if type(plan) is plans.RoiAlign else 0
        arrays = (*inputs, *outputs)
        is_heavy = reads >= _MIN_READS and reads >= _MIN_READS_PER_BYTE * sum(array.nbytes for array in arrays)
        device = self._gpu if is_heavy else self._cpu
        device.run(plan, inputs, outputs)

    def detect(self, source: Source, rule: Suppression, inputs: Sequence[Tensor]) -> KeptBoxes:
        """Find candidates and run NMS. Only a long list of upright boxes goes to the GPU."""
        is_heavy = type(source) is Listing and rule.method in _MIN_BOXES and source.count >= _MIN_BOXES[rule.method]
        device = self._gpu if is_heavy and not rule.oriented else self._cpu
        return device.detect(source, rule, inputs)
