"""Launches `nms.cl`."""

from typing import NamedTuple

import numpy as np

from detectpp.arrays import Array
from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import CANDIDATE, Suppression, Survivors

TALLY = np.dtype([("found", "i4"), ("dropped", "i4"), ("kept", "i4"), ("start", "i4")])
_KEY = np.dtype("V16")


class Pile(NamedTuple):
    """Room for each image's candidates; see `pile.cl`."""

    pile: Buffer
    tallies: Buffer
    images: int
    capacity: int


def new_pile(runtime: Runtime, images: int, capacity: int) -> Pile:
    return Pile(
        runtime.empty(images * capacity, CANDIDATE), runtime.zeros(images + 1, TALLY), images, capacity
    )


def load(runtime: Runtime, rule: Suppression, pile: Pile, *arrays: Buffer | None) -> None:
    """Fill one image's pile from arrays of boxes, scores and classes."""
    arguments = dict(zip(("boxes", "scores", "classes"), arrays, strict=True))
    runtime.launch("nms", "nms_load", vars(rule) | pile._asdict() | arguments, items=pile.capacity)


def suppress(runtime: Runtime, rule: Suppression, pile: Pile) -> tuple[Array, Buffer]:
    """The tallies, on the host, and the packed survivors, still on the device."""
    slots = pile.images * pile.capacity
    teams = max(2 * runtime.device.max_compute_units // pile.images, 1) if rule.class_aware else 1
    packed = runtime.empty(slots, CANDIDATE)
    arguments = vars(rule) | pile._asdict()
    arguments |= {
        "keys": runtime.empty(slots, _KEY),
        "spare": runtime.empty(slots, _KEY),
        "kept": runtime.empty(4 * slots, np.float32),
        "survivors": packed,
        "teams": min(teams, 32),
    }
    runtime.launch("nms", "nms_order", arguments, groups=pile.images)
    runtime.launch("nms", "nms_suppress", arguments, groups=pile.images * arguments["teams"])
    runtime.launch("nms", "nms_collect", arguments, groups=pile.images)
    return runtime.read(pile.tallies, pile.images + 1), packed


def survivors(runtime: Runtime, tallies: Array, packed: Buffer) -> Survivors:
    rows = runtime.read(packed, int(tallies["kept"][-1]))
    images = [rows[start : start + kept] for _, _, kept, start in tallies[:-1].tolist()]
    return Survivors(images, int(tallies["dropped"].sum()))
