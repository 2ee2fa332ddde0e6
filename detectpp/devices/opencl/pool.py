"""Launches `pool.cl` and `maxpool.cl`."""

from typing import Any

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import Pool


def pool(runtime: Runtime, plan: Pool, x: Buffer, y: Buffer, indices: Buffer | None = None) -> None:
    planes, span = plan.batch * -(-plan.channels // plan.pack) * plan.pack, runtime.tuning.span
    arguments = {**vars(plan), "x": x, "y": y, "indices": indices, "planes": planes}
    if plan.global_pool:
        arguments["cells"] = plan.height * plan.width
        runtime.launch("pool", "pool_global_average" if plan.average else "pool_global_max", arguments, groups=planes)
    elif plan.average or indices or plan.pack > 1 or not _fast_max(runtime, plan, arguments):
        arguments["span"] = span
        runtime.launch("pool", "pool_windows", arguments, groups=planes * -(-plan.out_height * plan.out_width // span))


def _fast_max(runtime: Runtime, plan: Pool, arguments: dict[str, Any]) -> bool:
    """Launch a kernel of `maxpool.cl`, if one suits the plan."""
    rows, is_cpu = arguments["planes"] * plan.out_height, runtime.tuning.lanes > 1
    last_top, last_left = (plan.out_height - 1) * plan.stride_y, (plan.out_width - 1) * plan.stride_x
    all_touch = plan.pad_top < plan.kernel_height and last_top < plan.pad_top + plan.height
    all_touch &= plan.pad_left < plan.kernel_width and last_left < plan.pad_left + plan.width
    if not is_cpu and all_touch and max(plan.kernel_height, plan.kernel_width) <= 3:
        items = arguments["planes"] * -(-plan.out_height // 4) * plan.out_width
        runtime.launch("maxpool", "max_pool_small", arguments, items=items)
        return True
    pitch = max(plan.pad_left + plan.width, last_left + plan.kernel_width + is_cpu)
    if not is_cpu:  # then neighbouring work-items, even in different rows, read different banks of local memory
        pitch += (-(-plan.out_width // 4) - pitch) % 32
    band = min(max(runtime.tuning.span // (2 if is_cpu else 1) // pitch, 1), rows)
    if 4 * band * pitch > runtime.local_bytes or (
        is_cpu and (min(plan.width, plan.out_width) < 8 or plan.stride_x > 2)
    ):
        return False
    arguments |= {"band": band, "pitch": pitch, "tile": runtime.local(band * pitch)}
    runtime.launch("maxpool", "max_pool_bands", arguments, groups=-(-rows // band))
    return True
