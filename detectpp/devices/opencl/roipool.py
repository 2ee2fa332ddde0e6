"""Launches `roipool.cl`."""

import numpy as np

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import PsRoiAverage, PsRoiBilinear


def psroi_average(runtime: Runtime, plan: PsRoiAverage, x: Buffer, rois: Buffer, y: Buffer) -> None:
    lines, bins = plan.num_rois * (plan.out_height + plan.out_width), plan.out_height * plan.out_width
    arguments = vars(plan) | {"rois": rois, "edges": runtime.empty(2 * lines, np.int32), "x": x, "y": y}
    runtime.launch("roipool", "roi_edges", arguments, items=lines)
    if runtime.tuning.lanes > 1 and plan.width >= 8:
        runtime.launch("roipool", "psroi_average_blocks", arguments, items=-(-plan.depth // 8) * bins)
    else:
        runtime.launch("roipool", "psroi_average", arguments, items=plan.num_rois * plan.depth * bins)


def psroi_bilinear(runtime: Runtime, plan: PsRoiBilinear, x: Buffer, rois: Buffer, y: Buffer) -> None:
    outputs = plan.num_rois * plan.depth * plan.out_height * plan.out_width
    runtime.launch("roipool", "psroi_bilinear", vars(plan) | {"x": x, "rois": rois, "y": y}, items=outputs)
