"""Launches `nms.cl`, and before it on a GPU `nms_gpu_prefilter.cl`."""

from functools import lru_cache
from struct import Struct
from typing import Any

import numpy as np

from detectpp.devices.opencl import sources
from detectpp.devices.opencl.runtime import Buffer, Recordings, Runtime
from detectpp.devices.selection import CANDIDATE, NO_LIMIT, KeptBoxes, Method, Suppression

KEY, _FLOAT, _INT = map(np.dtype, ("V16", "f4", "i4"))
_TALLY = Struct("4i4xi8x")  # found, dropped, kept, start, cut
_ROUNDS, _TEAM = 4, 8  # of the prefilter


class Workspace:
    """Memory for each image's candidates, sort keys, tallies and survivors; see `nms_candidates.cl`."""

    def __init__(self, runtime: Runtime, images: int, capacity: int) -> None:
        self.images, self.capacity, slots = images, capacity, images * capacity
        self.candidates = runtime.empty(slots, CANDIDATE)
        self.keys, self.room = runtime.empty(2 * slots, KEY), runtime.empty(7 * slots, _FLOAT)
        self.tallies = runtime.empty(images + 1 + slots, CANDIDATE, zeroed=images + 1, readable=True)
        self.next_tallies = runtime.empty(images + 1 + slots, CANDIDATE, readable=True)
        self.recordings: Recordings = {}  # of the work that used this room


def suppress(runtime: Runtime, rule: Suppression, workspace: Workspace) -> None:
    """Enqueue NMS of the workspace's candidates."""
    slots, packed, macros = workspace.images * workspace.capacity, *_built(runtime, rule)
    arguments: dict[str, Any] = {**vars(workspace), "rule": packed, "given": packed, "lists": None, "rounds": 0}
    arguments["shapes"] = runtime.empty(8 * slots, _FLOAT) if rule.oriented and runtime.tuning.group == 1 else None
    if (
        1 < runtime.tuning.group < workspace.capacity // 8
        and rule.method <= Method.FAST
        and rule.pre_nms_top_k == NO_LIMIT
    ):
        _prefilter(runtime, rule, workspace, arguments, macros)
    runtime.launch("nms", "nms", arguments, groups=workspace.images, macros=macros)


def survivors(runtime: Runtime, workspace: Workspace, likely_kept: int) -> tuple[KeptBoxes, int]:
    """Return the kept boxes, and the most candidates that an image had.

    If that is more than the workspace's capacity, the boxes are not valid, and the work must be done again.
    """
    images = workspace.images
    likely_count = images + 1 + min(likely_kept, images * workspace.capacity)
    data, parts, most, all_dropped, total = runtime.read(workspace.tallies, likely_count), [], 0, 0, 0
    for image in range(images):
        found, dropped, kept, start, cut = _TALLY.unpack_from(data, image * _TALLY.size)
        parts.append(slice(start, start + kept))
        all_dropped, total = all_dropped + dropped, total + kept
        if found + cut > most:
            most = found + cut
    if likely_count < images + 1 + total:
        data = runtime.read(workspace.tallies, images + 1 + total)
    return KeptBoxes(np.frombuffer(data, CANDIDATE, total, (images + 1) * _TALLY.size), parts, all_dropped), most


def macros_for(method: Method, oriented: bool = False, over_smaller: bool = False) -> str:
    """Return the compiler options that build the NMS kernels for one method."""
    return f"-DMETHOD={method:d} -DORIENTED={oriented:d} -DOVER_SMALLER={over_smaller:d}"


@lru_cache(maxsize=64)
def _built(runtime: Runtime, rule: Suppression) -> tuple[Buffer, str]:
    """Return the rule as a struct on the device, and its compiler options."""
    packed = runtime.table(sources.pack("nms", "Rule", rule._asdict()))
    return packed, macros_for(rule.method, rule.oriented, rule.over_smaller)


def _prefilter(
    runtime: Runtime, rule: Suppression, workspace: Workspace, arguments: dict[str, Any], macros: str
) -> None:
    """Enqueue the rounds that decide most boxes on a whole GPU, and add their buffers to `arguments`."""
    slots, rounds = workspace.images * workspace.capacity, 1 if rule.method == Method.FAST else _ROUNDS
    by_levels = rule.oriented or rule.over_smaller
    arguments["levels"] = runtime.empty(workspace.images, _INT, zeroed=workspace.images) if by_levels else None
    room = (2 + rounds + 2) * slots
    arguments |= {"lists": runtime.empty(room, _INT, zeroed=room), "rounds": rounds}
    runtime.launch("nms_gpu_prefilter", "prefilter_link", arguments, items=slots, macros=macros)
    for number in range(rounds):
        arguments["number"] = number
        runtime.launch("nms_gpu_prefilter", "prefilter_round", arguments, items=_TEAM * slots, macros=macros)
