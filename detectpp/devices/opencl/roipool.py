"""Launches `roipool.cl`."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import BinRule, InvalidRoiError, PsRoiAverage, PsRoiBilinear, RoiAlign, RoiMax, RoiPool

_MODES = {PsRoiAverage: "PSROI_AVERAGE", PsRoiBilinear: "PSROI_BILINEAR", RoiMax: "ROI_MAX", RoiAlign: "ROI_ALIGN"}
_UNUSED = {"rule": BinRule.FAST_RCNN, "bins_y": 1, "bins_x": 1, "aligned": False, "sampling_ratio": 0}
_INT = np.dtype(np.int32)
_CPU_PACK = 16
_STRIPS = 2  # as in roipool_packs.cl


class _Tiling(NamedTuple):
    """How a CPU shares out the work; `roipool.cl` and `roipool_packs.cl` explain the words."""

    tiled: int
    tile_cells: int
    shares: int
    groups: int


def pool(runtime: Runtime, plan: RoiPool, x: Buffer, rois: Buffer, y: Buffer) -> None:
    """Enqueue an ROI operator. Raise `InvalidRoiError` if the plan asks for a check and an ROI fails it."""
    arguments = {**_UNUSED, **vars(plan), "x": x, "rois": rois, "invalid": None, "votes": y}
    arguments["y"] = runtime.empty(plan.num_bins, np.float32) if plan.vote else y
    is_cpu, tiling = runtime.tuning.lanes > 1, _tiling(runtime, plan)
    pack = _CPU_PACK if is_cpu else 1 if type(plan) is RoiMax else 4  # several large maps would crowd a GPU's cache
    macros = f"-DMODE={_MODES[type(plan)]} -DTILED={tiling.tiled if is_cpu else 0} -DPACK={pack}"
    if plan.must_check_rois:
        arguments["invalid"] = invalid = runtime.empty(1, _INT)
        runtime.launch("roipool", "roi_check", arguments, groups=1, macros=macros)
    if not is_cpu:  # whose kernel does nothing after a failed check, so that the host need wait only once
        items = plan.num_bins // plan.depth * -(-plan.depth // pack)
        runtime.launch("roipool", "roi_bins", arguments, items=items, macros=macros)
    if plan.must_check_rois:
        runtime.require_zero(invalid, partial(InvalidRoiError, "an ROI names no image, or lies too far from the map"))
    if is_cpu:
        arguments["order"], arguments["parts"] = runtime.empty(plan.num_rois, _INT), runtime.empty(2 * plan.batch, _INT)
        arguments["lines"] = runtime.empty(6 * plan.num_rois * (plan.out_height + plan.out_width), _INT)
        arguments |= {"tile": runtime.local(pack * tiling.tile_cells), "shares": tiling.shares}
        runtime.launch("roipool", "roi_list", arguments, groups=plan.batch, macros=macros)
        runtime.launch("roipool", "roi_pool", arguments, groups=tiling.groups, macros=macros)
    if plan.vote:
        runtime.launch("roipool", "roi_vote", arguments, items=plan.num_rois * plan.depth, macros=macros)


@lru_cache(maxsize=64)
def _tiling(runtime: Runtime, plan: RoiPool) -> _Tiling:
    """Return how a CPU should divide this operator between its groups."""
    cells, bins = plan.height * plan.width, plan.out_height * plan.out_width
    tasks = bins if isinstance(plan, PsRoiAverage) else 1
    outputs = -(-plan.num_rois // plan.batch) * bins // tasks  # of one depth of an image, in one task
    blocks = plan.batch * -(-plan.depth // _CPU_PACK) * tasks
    shares = max(min(4 * runtime.compute_units // blocks, outputs // 4, plan.num_rois), 1)
    most_cells = runtime.local_bytes // (4 * _CPU_PACK)
    if outputs * 16 > cells * shares and cells <= most_cells and type(plan) is not PsRoiBilinear:
        return _Tiling(1, cells, shares, blocks * shares)
    if type(plan) is RoiMax and plan.width <= most_cells:
        return _Tiling(_STRIPS, plan.width, shares, blocks * shares)
    return _Tiling(0, 1, shares, blocks * shares)
