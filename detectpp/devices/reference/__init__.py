"""The NumPy reference: it states each operator, judges the kernels, and serves where no driver works.

Each function returns its outputs, in any shape that has their values in the right order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detectpp.arrays import Array
from detectpp.devices import plans
from detectpp.devices.reference import candidates, nms, pool, priors, region, roipool
from detectpp.timing import stage

_OPERATORS: dict[type, Callable[..., Any]] = {
    plans.Region: region.region,
    plans.YoloDecode: region.yolo_decode,
    plans.PriorBox: priors.priorbox,
    plans.PriorGrid: priors.priorgrid,
    plans.Pool: pool.pool,
    plans.PsRoiAverage: roipool.psroi_average,
    plans.PsRoiBilinear: roipool.psroi_bilinear,
}


class Reference:
    """NaN and infinity are real inputs, so NumPy's warnings about them are off."""

    name = "numpy"

    def run(self, plan: plans.Plan, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        operator = _OPERATORS[type(plan)]
        with stage(operator.__name__), np.errstate(all="ignore"):
            results = operator(plan, *(array.astype(np.float32, copy=False) for array in inputs))
            for output, result in zip(
                outputs, results if isinstance(results, tuple) else [results], strict=False
            ):
                output[...] = result.reshape(output.shape)

    def nms(
        self, rule: plans.Suppression, boxes: Array, scores: Array, classes: Array | None
    ) -> plans.Survivors:
        with stage("nms"), np.errstate(all="ignore"):
            pile, dropped = nms.load(rule, boxes, scores, classes)
            return plans.Survivors([nms.suppress(rule, pile)], dropped)

    def detect(
        self, search: plans.Search, rule: plans.Suppression, tensors: Sequence[Array]
    ) -> plans.Survivors:
        with np.errstate(all="ignore"):
            with stage("find_candidates"):
                found = [candidates.find(search, tensors, image) for image in range(search.batch)]
            with stage("nms"):
                images = [nms.suppress(rule, pile) for pile, _ in found]
        return plans.Survivors(images, sum(dropped for _, dropped in found))
