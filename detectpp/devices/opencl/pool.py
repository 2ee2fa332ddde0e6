"""Launches `pool.cl`, or one of the faster kernels for common cases."""

from functools import lru_cache
from typing import Any, NamedTuple

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import Pool

_COMMON_WINDOWS = {(2, 2), (3, 2), (3, 1), (5, 1), (9, 1), (13, 1)}
"""The sides and strides of the windows that detectors use. Each one costs a build."""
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
    macros = f"-DAVERAGE={plan.average:d} -DINDICES={indices is not None:d} {_window_macros(runtime, plan)}"
    arguments = {**arguments, "x": x, "y": y, "indices": indices}
    runtime.launch(file, name, arguments, groups=groups, items=items, macros=macros)


def _window_macros(runtime: Runtime, plan: Pool) -> str:
    """Return the compiler options that build a CPU's kernel for one common window, or else for any."""
    side, stride = plan.kernel_width, plan.stride_x
    is_common = side == plan.kernel_height and (side, stride) in _COMMON_WINDOWS and not plan.global_pool
    return f"-DSIDE={side} -DSTRIDE={stride}" if is_common and runtime.tuning.lanes > 1 else "-DSIDE=0 -DSTRIDE=0"


@lru_cache(maxsize=64)
def _choose(runtime: Runtime, plan: Pool, has_indices: bool) -> _Launch:
    """Return the launch of the fastest kernel that can do this pooling."""
    planes, span = plan.batch * -(-plan.channels // plan.pack) * plan.pack, runtime.tuning.span
    arguments = {**vars(plan), "planes": planes, "cells": plan.height * plan.width, "span": span}
    for faster in (_of_planes,) if plan.global_pool else (_of_same_size, _of_small_windows, _of_bands):
        can_do = plan.pack == 1 and (not has_indices or faster is _of_small_windows)
        if can_do and (launch := faster(runtime, plan, arguments)):
            return launch
    if plan.global_pool:
        return _Launch("pool", "pool_global_average" if plan.average else "pool_global_max", arguments, groups=planes)
    runs, span = plan.out_height * -(-plan.out_width // runtime.tuning.lanes), span // runtime.tuning.lanes
    return _Launch("pool", "pool_windows", arguments | {"span": span}, groups=planes * -(-runs // span))


def _of_planes(runtime: Runtime, _: Pool, arguments: dict[str, Any]) -> _Launch | None:
    """Return the launch of a fast kernel for global pooling, or None if the planes are too large for it."""
    cells, planes, span = arguments["cells"], arguments["planes"], runtime.tuning.span
    if runtime.tuning.lanes > 1:
        each = max(4 * span // cells, 1)
        name, most, items = "pool_planes", _MOST_SUMMED, -(-planes // each)
    else:
        each = 8 if cells <= 512 else 32
        name, most, items = "pool_planes_shared", _MOST_FOR_A_TEAM, planes * each
    return _Launch("pool_planes", name, arguments | {"each": each}, items=items) if cells <= most else None


def _of_same_size(runtime: Runtime, plan: Pool, arguments: dict[str, Any]) -> _Launch | None:
    """Return the launch of a CPU's kernel for a stride of 1 that keeps the size, or None if it does not apply."""
    cells, planes, lanes = arguments["cells"], arguments["planes"], runtime.tuning.lanes
    floats = 3 * (cells + lanes) + (plan.kernel_height - 1) * plan.width
    is_same = (plan.stride_y, plan.stride_x, plan.out_height, plan.out_width) == (1, 1, plan.height, plan.width)
    if not (is_same and plan.kernel_width <= lanes <= cells and lanes > 1 and 4 * floats <= runtime.local_bytes):
        return None
    each = max(4 * runtime.tuning.span // cells, min(planes // (4 * runtime.compute_units), 8), 1)
    arguments = arguments | {"each": each, "tile": runtime.local(floats)}
    return _Launch("pool_same", "pool_same", arguments, items=-(-planes // each))


def _of_small_windows(runtime: Runtime, plan: Pool, arguments: dict[str, Any]) -> _Launch | None:
    """Return the launch of a GPU's kernel for small windows that all touch the map, or None if it does not apply."""
    last_top, last_left = (plan.out_height - 1) * plan.stride_y, (plan.out_width - 1) * plan.stride_x
    all_touch = plan.pad_top < plan.kernel_height and last_top < plan.pad_top + plan.height
    all_touch &= plan.pad_left < plan.kernel_width and last_left < plan.pad_left + plan.width
    if runtime.tuning.lanes > 1 or not all_touch or max(plan.kernel_height, plan.kernel_width) > 3:
        return None
    items = arguments["planes"] * -(-plan.out_height // 4) * plan.out_width
    return _Launch("pool_small", "pool_small", arguments, items=items)


def _of_bands(runtime: Runtime, plan: Pool, arguments: dict[str, Any]) -> _Launch | None:
    """Return the launch of a fast kernel for any window, or None if a row does not fit in local memory."""
    rows, is_cpu = arguments["planes"] * plan.out_height, runtime.tuning.lanes > 1
    last_left = (plan.out_width - 1) * plan.stride_x
    pitch = max(plan.pad_left + plan.width, last_left + plan.kernel_width)
    if not is_cpu:  # then neighbouring work-items, even in different rows, read different banks of local memory
        pitch += (-(-plan.out_width // 4) - pitch) % 32
    band = min(max(runtime.tuning.span // (2 if is_cpu else 1) // pitch, 1), rows)
    floats = (band + 1) * pitch + 3 * runtime.tuning.lanes + band
    if 4 * floats > runtime.local_bytes:
        return None
    arguments = arguments | {"band": band, "pitch": pitch, "tile": runtime.local(floats)}
    return _Launch("pool_bands", "pool_band" if is_cpu else "pool_band_shared", arguments, groups=-(-rows // band))
