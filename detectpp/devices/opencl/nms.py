"""Launches `nms.cl`."""

from functools import lru_cache

import numpy as np

from detectpp.arrays import Array
from detectpp.devices.opencl import sources
from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.search import CANDIDATE, Suppression, Survivors

TALLY = np.dtype([("found", "i4"), ("dropped", "i4"), ("kept", "i4"), ("start", "i4")])
_KEY = np.dtype("V16")


class Pile:
    """Room for each image's candidates, and for those that survive; see `pile.cl`."""

    def __init__(self, runtime: Runtime, images: int, capacity: int) -> None:
        self.images, self.capacity = images, capacity
        self.pile = runtime.empty(images * capacity, CANDIDATE)
        self.survivors = runtime.empty(images * capacity, CANDIDATE)
        self.tallies = runtime.zeros(images + 1, TALLY)


def suppress(runtime: Runtime, rule: Suppression, pile: Pile) -> Array:
    """Fill the pile's survivors, and fetch its tallies."""
    slots = pile.images * pile.capacity
    teams = min(max(2 * runtime.compute_units // pile.images, 1), 32) if rule.class_aware else 1
    arguments = vars(pile) | {
        "rule": _packed(runtime, rule),
        "keys": runtime.empty(slots, _KEY),
        "spare": runtime.empty(slots, _KEY),
        "shelves": runtime.empty(6 * slots, np.float32),
        "teams": teams,
    }
    macros = f"-DMETHOD={rule.method.name} -DORIENTED={rule.oriented:d}"
    runtime.launch("nms", "nms_order", arguments, groups=pile.images, macros=macros)
    runtime.launch("nms", "nms_suppress", arguments, groups=pile.images * teams, macros=macros)
    runtime.launch("nms", "nms_collect", arguments, groups=pile.images, macros=macros)
    return runtime.read(pile.tallies, pile.images + 1)


@lru_cache(maxsize=64)
def _packed(runtime: Runtime, rule: Suppression) -> Buffer:
    return runtime.table(sources.pack("nms", "Rule", vars(rule)))


def survivors(runtime: Runtime, pile: Pile, tallies: Array) -> Survivors:
    *images, (_, _, total, _) = tallies.tolist()
    parts = [slice(start, start + kept) for _, _, kept, start in images]
    return Survivors(runtime.read(pile.survivors, total), parts, sum(dropped for _, dropped, _, _ in images))
