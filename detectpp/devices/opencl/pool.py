"""Launches `pool.cl` and `pool_fast.cl`."""

from functools import lru_cache
from typing import Any, NamedTuple

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import Pool

_MOST_SUMMED = 2**16
"""The cells of a plane that may be summed in a few running totals, without a loss to rounding."""
_MOST_FOR_A_TEAM = 2048
"""On a GPU, a plane with more cells keeps a whole group busy."""


class _Launch(NamedTuple):
    file: str
    name: str
    arguments: dict[str, Any]
    groups: int = 0
    items: int = 0


def pool(runtime: Runtime, plan: Pool, x: Buffer, y: Buffer, indices: Buffer | None = None) -> None:
    """Enqueue max, average or global pooling."""
    file, name, arguments, groups, items = _choose(runtime, plan, indices is not None)
    macros = f"-DAVERAGE={plan.average:d} -DINDICES={indices is not None:d}" if file == "pool_fast" else ""
    arguments = {**arguments, "x": x, "y": y, "indices": indices}
    runtime.launch(file, name, arguments, groups=groups, items=items, macros=macros)


@lru_cache(maxsize=64)
def _choose(runtime: Runtime, plan: Pool, has_indices: bool) -> _Launch:
    """Return the launch of the fastest kernel that can do this pooling."""
    planes, span = plan.batch * -(-plan.channels // plan.pack) * plan.pack, runtime.tuning.span
    arguments = {**vars(plan), "planes": planes, "cells": plan.height * plan.width, "span": span}
    faster = _of_planes if plan.global_pool else _of_windows
    launch = faster(runtime, plan, arguments) if plan.pack == 1 else None
    if launch and (not has_indices or launch.name == "pool_small"):
        return launch
    if plan.global_pool:
        return _Launch("pool", "pool_global_average" if plan.average else "pool_global_max", arguments, groups=planes)
    return _Launch("pool", "pool_windows", arguments, groups=planes * -(-plan.out_height * plan.out_width // span))


def _of_planes(runtime: Runtime, _: Pool, arguments: dict[str, Any]) -> _Launch | None:
    """Return the launch of a fast kernel for global pooling, or None if the planes are too large for it."""
    cells, planes, span = arguments["cells"], arguments["planes"], runtime.tuning.span
    if runtime.tuning.lanes > 1:
        each = max(4 * span // cells, 1)
        name, most, items = "pool_planes", _MOST_SUMMED, -(-planes // each)
    else:
        each = 8 if cells <= 512 else 32
        name, most, items = "pool_planes_shared", _MOST_FOR_A_TEAM, planes * each
    return _Launch("pool_fast", name, arguments | {"each": each}, items=items) if cells <= most else None


def _of_windows(runtime: Runtime, plan: Pool, arguments: dict[str, Any]) -> _Launch | None:
    """Return the launch of a fast kernel for windows, or None if a row does not fit in local memory."""
    rows, is_cpu = arguments["planes"] * plan.out_height, runtime.tuning.lanes > 1
    last_top, last_left = (plan.out_height - 1) * plan.stride_y, (plan.out_width - 1) * plan.stride_x
    all_touch = plan.pad_top < plan.kernel_height and last_top < plan.pad_top + plan.height
    all_touch &= plan.pad_left < plan.kernel_width and last_left < plan.pad_left + plan.width
    if not is_cpu and all_touch and max(plan.kernel_height, plan.kernel_width) <= 3:
        items = arguments["planes"] * -(-plan.out_height // 4) * plan.out_width
        return _Launch("pool_fast", "pool_small", arguments, items=items)
    pitch = max(plan.pad_left + plan.width, last_left + plan.kernel_width)
    if not is_cpu:  # then neighbouring work-items, even in different rows, read different banks of local memory
        pitch += (-(-plan.out_width // 4) - pitch) % 32
    band = min(max(runtime.tuning.span // (2 if is_cpu else 1) // pitch, 1), rows)
    floats = (band + 1) * pitch + 3 * runtime.tuning.lanes + band
    if 4 * floats > runtime.local_bytes:
        return None
    arguments = arguments | {"band": band, "pitch": pitch, "tile": runtime.local(floats)}
    return _Launch("pool_fast", "pool_band" if is_cpu else "pool_band_shared", arguments, groups=-(-rows // band))
