"""Launches `region.cl`."""

import numpy as np

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import Region, YoloDecode


def region(runtime: Runtime, plan: Region, x: Buffer, y: Buffer) -> None:
    """Enqueue the YOLO region layer's activations."""
    cells, channels = plan.height * plan.width, plan.num_anchors * plan.entries
    span, lanes = runtime.tuning.span, runtime.tuning.lanes
    arguments = vars(plan) | {"x": x, "y": y, "cells": cells, "span": span}
    if plan.softmax or plan.channels_last:
        channel_step, cell_step = (1, channels) if plan.channels_last else (cells, 1)
        arguments |= {"channel_step": channel_step, "cell_step": cell_step}
        runs = plan.batch * plan.num_anchors * -(-cells // (lanes * runtime.tuning.runs))
        runtime.launch("region", "region_cells", arguments, items=runs)
    elif lanes == 1:
        count = plan.batch * channels * cells
        runtime.launch("region", "region_fours", arguments | {"count": count}, items=-(-count // 4))
    else:
        spans = -(-plan.entries * cells // span)
        runtime.launch("region", "region_planes", arguments, groups=plan.batch * plan.num_anchors * spans)


def yolo_decode(runtime: Runtime, plan: YoloDecode, x: Buffer, y: Buffer) -> None:
    """Enqueue the region layer, and then the kernel that makes a row for each box."""
    layer = plan.region
    rows = layer.batch * layer.height * layer.width * layer.num_anchors
    t = runtime.empty(rows * layer.entries, np.float32)
    region(runtime, layer, x, t)
    arguments = {"t": t, "y": y, "anchors": runtime.table(plan.anchors), "scale_xy": plan.scale_xy}
    runtime.launch("region", "yolo_decode", vars(layer) | arguments, items=rows)
