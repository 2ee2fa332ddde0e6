"""The `Device` that moves arrays to an OpenCL runtime and calls the launchers."""

from collections.abc import Callable, Sequence

from detectpp.arrays import Tensor
from detectpp.devices import plans
from detectpp.devices.opencl import candidates, nms, pool, priors, region, roipool
from detectpp.devices.opencl.runtime import Runtime

_LAUNCHERS: dict[type, Callable[..., None]] = {
    plans.Region: region.region,
    plans.YoloDecode: region.yolo_decode,
    plans.PriorBox: priors.priorbox,
    plans.PriorGrid: priors.priorgrid,
    plans.Pool: pool.pool,
    plans.PsRoiAverage: roipool.psroi_average,
    plans.PsRoiBilinear: roipool.psroi_bilinear,
}


class OpenCL:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.name = runtime.name
        self._capacity = 0  # of the pile that the last frame needed; the next will be much like it

    def run(self, plan: plans.Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        runtime = self.runtime
        with runtime.working():
            results = [runtime.output(array) for array in outputs]
            _LAUNCHERS[type(plan)](runtime, plan, *map(runtime.input, inputs), *results)
            for buffer, array in zip(results, outputs, strict=True):
                runtime.deliver(buffer, array)

    def nms(
        self, rule: plans.Suppression, boxes: Tensor, scores: Tensor, classes: Tensor | None
    ) -> plans.Survivors:
        runtime = self.runtime
        with runtime.working():
            pile = nms.new_pile(runtime, 1, len(scores))
            arrays = [None if array is None else runtime.input(array) for array in (boxes, scores, classes)]
            nms.load(runtime, rule, pile, *arrays)
            return nms.survivors(runtime, *nms.suppress(runtime, rule, pile))

    def detect(
        self, search: plans.Search, rule: plans.Suppression, tensors: Sequence[Tensor]
    ) -> plans.Survivors:
        runtime = self.runtime
        with runtime.working():
            buffers = [runtime.input(tensor) for tensor in tensors]
            while True:  # twice at most: an overflow says how much room is needed
                pile = nms.new_pile(runtime, search.batch, max(self._capacity, 1024))
                candidates.find(runtime, search, buffers, pile)
                tallies, packed = nms.suppress(runtime, rule, pile)
                needed = int(tallies["found"].max())
                self._capacity = needed + needed // 2
                if needed <= pile.capacity:
                    return nms.survivors(runtime, tallies, packed)
