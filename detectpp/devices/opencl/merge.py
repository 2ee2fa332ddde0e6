"""Launches `nms_merge.cl` and `join_tiles.cl`."""

import numpy as np

from detectpp.devices.opencl.nms import KEY, macros_for
from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import Blend, Join, Merge
from detectpp.devices.selection import Method

_INPUTS = ("boxes", "scores", "classes", "keep")
_FAN = 16
_NODE = np.dtype(f"V{8 * 4 * _FAN}")  # eight 32-bit values for each lane


def merge(runtime: Runtime, plan: Merge, *buffers: Buffer) -> None:
    """Enqueue merging NMS: each kept box grows to enclose the boxes that it suppressed."""
    arrays = dict(zip((*_INPUTS, "groups", "merged"), buffers, strict=True))
    _second_pass(runtime, plan, arrays, "merge_boxes", plan.kept)


def blend(runtime: Runtime, plan: Blend, *buffers: Buffer) -> None:
    """Enqueue weighted NMS: each kept box becomes the mean of the boxes that it suppressed, and itself."""
    arrays = dict(zip((*_INPUTS, "rows", "blended"), buffers, strict=True))
    arrays["groups"] = runtime.empty(plan.count, np.int32)
    _second_pass(runtime, plan, arrays, "merge_means", plan.kept * plan.columns)


def _second_pass(runtime: Runtime, plan: Merge, arrays: dict[str, Buffer], last: str, last_items: int) -> None:
    """Find each kept box's members, and run the `last` kernel on them."""
    nodes = _count_nodes(plan.kept)
    arguments = vars(plan) | arrays | {"nodes": runtime.empty(nodes, _NODE), "root": nodes - 1}
    arguments["keys"] = runtime.empty(2 * plan.kept, KEY)
    arguments["is_kept"] = runtime.empty(plan.count, np.int32, zeroed=plan.count)
    arguments["members"] = runtime.empty(plan.kept, np.int32)
    arguments["next_member"] = runtime.empty(plan.count, np.int32)
    macros = macros_for(Method.HARD, over_smaller=plan.over_smaller)
    runtime.launch("nms_merge", "merge_tree", arguments, groups=1, macros=macros)
    for kernel, items in (("merge_start", plan.kept), ("merge_groups", plan.count), (last, last_items)):
        runtime.launch("nms_merge", kernel, arguments, items=items, macros=macros)


def _count_nodes(lanes: int) -> int:
    """Return how many nodes a tree has, on all its levels, if its leaves have that many lanes."""
    nodes = -(-lanes // _FAN)
    return nodes + _count_nodes(nodes) if nodes > 1 else 1


def join(runtime: Runtime, plan: Join, *buffers: Buffer) -> None:
    """Join the boxes that several tiles have of one object, in rounds until no two groups unite."""
    names = ("boxes", "classes", "tiles", "windows", "by_tile", "groups", "joined", "whole_views")
    room = 2 * plan.count + 1
    arguments = vars(plan) | dict(zip(names, buffers, strict=True))
    arguments |= {name: runtime.empty(plan.count, np.int32) for name in ("next_member", "partners", "choices")}
    arguments["likenesses"] = runtime.empty(plan.count, np.float32)
    arguments["lists"] = runtime.empty(room, np.int32, zeroed=room)
    arguments["unions"] = unions = runtime.empty(1, np.int32, zeroed=1)

    def launch(*kernels: str) -> None:
        for kernel in kernels:
            runtime.launch("join_tiles", kernel, arguments, items=plan.count, macros=macros_for(Method.HARD))

    launch("join_link")
    before, after = -1, 0
    while after > before:
        launch("join_pair", "join_choose", "join_unite")
        before, after = after, int(np.frombuffer(runtime.read(unions, 1), np.int32)[0])
    launch("join_boxes")
