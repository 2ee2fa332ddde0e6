"""The `Device` that moves arrays to an OpenCL runtime and calls the launchers."""

from collections.abc import Callable, Sequence
from typing import Any

from detectpp.arrays import Tensor
from detectpp.devices import plans, search
from detectpp.devices.opencl import candidates, masks, nms, pool, priors, region, roipool
from detectpp.devices.opencl.runtime import Runtime

_LAUNCHERS: dict[type, Callable[..., None]] = {
    plans.Region: region.region,
    plans.YoloDecode: region.yolo_decode,
    plans.PriorBox: priors.priorbox,
    plans.PriorGrid: priors.priorgrid,
    plans.Pool: pool.pool,
    plans.PsRoiAverage: roipool.pool,
    plans.PsRoiBilinear: roipool.pool,
    plans.RoiMax: roipool.pool,
    plans.RoiAlign: roipool.pool,
    plans.Masks: masks.masks,
    search.Search: candidates.find,
    search.DetectionOutput: candidates.detection_output,
    search.Proposal: candidates.proposal,
    search.Listing: candidates.listing,
}


class OpenCL:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.name = runtime.name
        self._last_found = self._last_kept = 0  # the next call will be much like the last

    def run(self, plan: plans.Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        runtime = self.runtime
        with runtime:
            results = [runtime.output(array) for array in outputs]
            _LAUNCHERS[type(plan)](runtime, plan, *map(runtime.input, inputs), *results)
            for buffer, array in zip(results, outputs, strict=True):
                runtime.deliver(buffer, array)

    def detect(self, source: search.Source, rule: search.Suppression, inputs: Sequence[Tensor]) -> search.Survivors:
        runtime = self.runtime
        with runtime:
            buffers: list[Any] = [None if array is None else runtime.input(array) for array in inputs]
            capacity = max(min(self._last_found * 3 // 2, 2**22 // source.batch), 1024)
            if isinstance(source, search.Listing):
                capacity = source.count
            while True:  # twice at most: an overflow says how much room is needed
                pile = nms.Pile(runtime, source.batch, capacity)
                _LAUNCHERS[type(source)](runtime, source, pile, *buffers)
                found, capacity = nms.suppress(runtime, rule, pile, self._last_kept * 5 // 4 + 64)
                if capacity <= pile.capacity:
                    break
            self._last_found, self._last_kept = capacity, len(found.candidates)
            if isinstance(source, search.Search) and source.extras.count and not source.extras.oriented:
                return found._replace(extras=candidates.gather(runtime, source, pile, buffers, len(found.candidates)))
            return found
