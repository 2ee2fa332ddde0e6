"""The NumPy reference device. It defines each operator, and runs where no OpenCL driver works.

The kernels are tested against it. Each operator returns its outputs in any shape that has the values in the right
order.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.timing import stage
from detectpp.devices import plans, selection
from detectpp.devices.decode_plan import DecodePlan
from detectpp.devices.reference import candidates, join, layers, masks, nms, pool, priors, region, roipool

_OPERATORS: dict[type, Callable[..., Any]] = {
    plans.Region: region.region,
    plans.YoloDecode: region.yolo_decode,
    plans.PriorBox: priors.priorbox,
    plans.PriorGrid: priors.priorgrid,
    plans.Pool: pool.pool,
    plans.PsRoiAverage: roipool.psroi_average,
    plans.PsRoiBilinear: roipool.psroi_bilinear,
    plans.RoiMax: roipool.roi_max,
    plans.RoiAlign: roipool.roi_align,
    plans.Masks: masks.masks,
    plans.Blend: nms.blend,
    plans.Merge: nms.merge,
    plans.Join: join.join,
    DecodePlan: candidates.find_candidates,
    selection.DetectionOutput: layers.detection_output,
    selection.Proposal: layers.proposal,
    selection.Listing: layers.listing,
}


class Reference:
    """The device that runs plans with NumPy. Its warnings are off, because NaN and infinity are valid inputs."""

    name = "numpy"

    def run(self, plan: plans.Plan, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Run the plan's operator on `inputs`, and write the results into `outputs`."""
        operator = _OPERATORS[type(plan)]
        with stage(operator.__name__), np.errstate(all="ignore"):
            results = operator(plan, *(x.astype(np.float32) if x.dtype == np.float16 else x for x in inputs))
            for output, result in zip(outputs, results if isinstance(results, tuple) else [results], strict=False):
                output[...] = result.reshape(output.shape)

    def detect(
        self, source: selection.Source, rule: selection.Suppression, inputs: Sequence[Array]
    ) -> selection.KeptBoxes:
        """Find the candidates of each image, and return those that NMS keeps."""
        with np.errstate(all="ignore"):
            with stage("find_candidates"):
                per_image = [_OPERATORS[type(source)](source, image, *inputs) for image in range(source.batch)]
            with stage("nms"):
                kept = [nms.suppress(rule, boxes) for boxes, _ in per_image]
            extras = None
            if isinstance(source, DecodePlan) and source.extras.are_gathered:
                extras = np.vstack(
                    [candidates.gather_extras(source, image, inputs, boxes) for image, boxes in enumerate(kept)]
                )
        parts = [slice(*ends) for ends in pairwise(accumulate(map(len, kept), initial=0))]
        return selection.KeptBoxes(np.concatenate(kept), parts, sum(dropped for _, dropped in per_image), extras)
