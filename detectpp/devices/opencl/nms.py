"""Launches `nms.cl`, and before it on a GPU `thin.cl`."""

from functools import lru_cache
from typing import Any

import numpy as np

from detectpp.devices.opencl import sources
from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.search import CANDIDATE, NO_LIMIT, Method, Suppression, Survivors

_KEY, _FLOAT, _INT, _BYTE = map(np.dtype, ("V16", "f4", "i4", "u1"))
_THINNING_ROUNDS = 5


class Pile:
    """Room for each image's candidates, and for the tallies with the survivors after them; see `pile.cl`."""

    def __init__(self, runtime: Runtime, images: int, capacity: int) -> None:
        self.images, self.capacity = images, capacity
        self.pile = runtime.empty(images * capacity, CANDIDATE)
        self.tallies = runtime.empty(images + 1 + images * capacity, CANDIDATE, zeroed=images + 1)


def suppress(runtime: Runtime, rule: Suppression, pile: Pile, likely_kept: int) -> tuple[Survivors, int]:
    """The survivors, and the most candidates that an image had. If the pile had no room for those, it is no answer."""
    slots, packed, macros = pile.images * pile.capacity, *_built(runtime, rule)
    arguments: dict[str, Any] = {**vars(pile), "rule": packed, "given": packed, "states": None}
    is_plain = rule.method <= Method.DIOU and not rule.oriented and rule.depth == NO_LIMIT
    if is_plain and 1 < runtime.tuning.group < pile.capacity // 8:
        _thin(runtime, arguments, macros, slots)
    arguments["keys"], arguments["shelves"] = runtime.empty(2 * slots, _KEY), runtime.empty(7 * slots, _FLOAT)
    runtime.launch("nms", "nms", arguments, groups=pile.images, macros=macros)

    first = pile.images + 1
    fetched = runtime.read(pile.tallies, first + min(likely_kept, slots))
    found, dropped, kept, starts = fetched[:first].view(_INT).reshape(first, -1).T[:4].tolist()
    if len(fetched) < first + kept[-1]:
        fetched = runtime.read(pile.tallies, first + kept[-1])
    parts = [slice(start, start + count) for start, count in zip(starts[:-1], kept, strict=False)]
    return Survivors(fetched[first : first + kept[-1]], parts, sum(dropped)), max(found)


@lru_cache(maxsize=64)
def _built(runtime: Runtime, rule: Suppression) -> tuple[Buffer, str]:
    return runtime.table(
        sources.pack("nms", "Rule", rule._asdict())
    ), f"-DMETHOD={rule.method:d} -DORIENTED={rule.oriented:d}"


def _thin(runtime: Runtime, arguments: dict[str, Any], macros: str, slots: int) -> None:
    """Leaves each candidate's state among the `arguments`."""
    arguments["lists"] = runtime.empty(2 * slots, _INT, zeroed=slots)
    arguments["states"], arguments["new_states"] = runtime.empty(slots, _BYTE), runtime.empty(slots, _BYTE)
    runtime.launch("thin", "thin_link", arguments, items=slots, macros=macros)
    for left in reversed(range(_THINNING_ROUNDS + 1)):
        arguments["is_last"] = not left
        runtime.launch("thin", "thin_round", arguments, items=slots, macros=macros)
        arguments["states"], arguments["new_states"] = arguments["new_states"], arguments["states"]
