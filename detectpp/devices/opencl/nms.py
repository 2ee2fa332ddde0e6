"""Launches `nms.cl`, and before it on a GPU `nms_gpu_prefilter.cl`."""

from functools import lru_cache
from struct import Struct
from typing import Any, Self

import numpy as np

from detectpp.devices.opencl import sources
from detectpp.devices.opencl.runtime import Buffer, Recordings, Runtime
from detectpp.devices.selection import CANDIDATE, NO_LIMIT, KeptBoxes, Method, Suppression

KEY, _FLOAT, _INT = map(np.dtype, ("V16", "f4", "i4"))
_TALLY = Struct("4i4xi8x")  # found, dropped, kept, start, cut
_ROUNDS, _TEAM = 4, 8  # of thinning


class Pile:
    """Memory for each image's candidates, sort keys, tallies and survivors; see `nms_candidates.cl`."""

    def __init__(self, runtime: Runtime, images: int, capacity: int) -> None:
        self.images, self.capacity, slots = images, capacity, images * capacity
        self.pile = runtime.empty(slots, CANDIDATE)
        self.keys, self.room = runtime.empty(2 * slots, KEY), runtime.empty(7 * slots, _FLOAT)
        self.tallies = runtime.empty(images + 1 + slots, CANDIDATE, zeroed=images + 1)
        self.next_tallies = runtime.empty(images + 1 + slots, CANDIDATE)
        self.recordings: Recordings = {}  # of the work that used this room

    def emptied(self) -> Self:
        """The pile, ready for another call once `suppress` has run."""
        self.tallies, self.next_tallies = self.next_tallies, self.tallies
        return self


def suppress(runtime: Runtime, rule: Suppression, pile: Pile) -> None:
    slots, packed, macros = pile.images * pile.capacity, *_built(runtime, rule)
    arguments: dict[str, Any] = {**vars(pile), "rule": packed, "given": packed, "lists": None, "rounds": 0}
    arguments["shapes"] = runtime.empty(8 * slots, _FLOAT) if rule.oriented and runtime.tuning.group == 1 else None
    if 1 < runtime.tuning.group < pile.capacity // 8 and rule.method <= Method.FAST and rule.pre_nms_top_k == NO_LIMIT:
        _thin(runtime, rule, pile, arguments, macros)
    runtime.launch("nms", "nms", arguments, groups=pile.images, macros=macros)


def survivors(runtime: Runtime, pile: Pile, likely_kept: int) -> tuple[KeptBoxes, int]:
    """Return the survivors, and the most candidates that an image had. If the pile lacked room, they are no answer."""
    first = pile.images + 1
    fetched = runtime.read(pile.tallies, first + min(likely_kept, pile.images * pile.capacity))
    data, parts, most, all_dropped, total = fetched[:first].tobytes(), [], 0, 0, 0
    for image in range(pile.images):
        found, dropped, kept, start, cut = _TALLY.unpack_from(data, image * _TALLY.size)
        parts.append(slice(start, start + kept))
        most, all_dropped, total = max(most, found + cut), all_dropped + dropped, total + kept
    if len(fetched) < first + total:
        fetched = runtime.read(pile.tallies, first + total)
    return KeptBoxes(fetched[first : first + total], parts, all_dropped), most


def macros_for(method: Method, oriented: bool = False, over_smaller: bool = False) -> str:
    return f"-DMETHOD={method:d} -DORIENTED={oriented:d} -DOVER_SMALLER={over_smaller:d}"


@lru_cache(maxsize=64)
def _built(runtime: Runtime, rule: Suppression) -> tuple[Buffer, str]:
    packed = runtime.table(sources.pack("nms", "Rule", rule._asdict()))
    return packed, macros_for(rule.method, rule.oriented, rule.over_smaller)


def _thin(runtime: Runtime, rule: Suppression, pile: Pile, arguments: dict[str, Any], macros: str) -> None:
    slots, rounds = pile.images * pile.capacity, 1 if rule.method == Method.FAST else _ROUNDS
    by_levels = rule.oriented or rule.over_smaller
    arguments["levels"] = runtime.empty(pile.images, _INT, zeroed=pile.images) if by_levels else None
    room = (2 + rounds + 2) * slots
    arguments |= {"lists": runtime.empty(room, _INT, zeroed=room), "rounds": rounds}
    runtime.launch("nms_gpu_prefilter", "thin_link", arguments, items=slots, macros=macros)
    for number in range(rounds):
        arguments["number"] = number
        runtime.launch("nms_gpu_prefilter", "thin_round", arguments, items=_TEAM * slots, macros=macros)
