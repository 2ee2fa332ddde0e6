"""Launches `roipool.cl`."""

import numpy as np

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import BinRule, PsRoiAverage, PsRoiBilinear, RoiAlign, RoiMax, RoiPool


def _outputs(plan: RoiPool) -> int:
    return plan.num_rois * plan.depth * plan.out_height * plan.out_width


def _edges(runtime: Runtime, plan: RoiPool, rule: BinRule, rois: Buffer) -> Buffer:
    lines = plan.num_rois * (plan.out_height + plan.out_width)
    edges = runtime.empty(2 * lines, np.int32)
    runtime.launch("roipool", "roi_edges", vars(plan) | {"rois": rois, "edges": edges, "rule": rule}, items=lines)
    return edges


def psroi_average(runtime: Runtime, plan: PsRoiAverage, x: Buffer, rois: Buffer, y: Buffer) -> None:
    arguments = vars(plan) | {"x": x, "rois": rois, "edges": _edges(runtime, plan, plan.rule, rois), "y": y}
    if runtime.tuning.lanes > 1 and plan.width >= 8:
        blocks = -(-plan.depth // 8) * plan.out_height * plan.out_width
        runtime.launch("roipool", "psroi_average_blocks", arguments, items=blocks)
    else:
        runtime.launch("roipool", "psroi_average", arguments, items=_outputs(plan))


def psroi_bilinear(runtime: Runtime, plan: PsRoiBilinear, x: Buffer, rois: Buffer, y: Buffer) -> None:
    runtime.launch("roipool", "psroi_bilinear", vars(plan) | {"x": x, "rois": rois, "y": y}, items=_outputs(plan))


def roi_max(runtime: Runtime, plan: RoiMax, x: Buffer, rois: Buffer, y: Buffer) -> None:
    arguments = vars(plan) | {"x": x, "rois": rois, "edges": _edges(runtime, plan, BinRule.FAST_RCNN, rois), "y": y}
    runtime.launch("roipool", "roi_max", arguments, items=_outputs(plan))


def roi_align(runtime: Runtime, plan: RoiAlign, x: Buffer, rois: Buffer, y: Buffer) -> None:
    runtime.launch("roipool", "roi_align", vars(plan) | {"x": x, "rois": rois, "y": y}, items=_outputs(plan))
