"""Launches the kernels that fill a pile: `candidates.cl`, `detection_output.cl`, `proposal.cl`, `listing.cl`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from detectpp.arrays import Array
from detectpp.devices.opencl import sources
from detectpp.devices.opencl.nms import Pile
from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.search import DetectionOutput, Head, Listing, Proposal, Search, View

_TYPES = [np.dtype(name) for name in ("float32", "float16", "int8", "uint8", "int16", "uint16")]


class _Launch(NamedTuple):
    """What stays the same for one head from frame to frame."""

    tables: dict[str, Buffer]
    tensors: dict[str, int | None]
    items: int

    def arguments(self, tensors: Sequence[Buffer]) -> dict[str, Buffer | None]:
        return self.tables | {role: None if at is None else tensors[at] for role, at in self.tensors.items()}


def find(runtime: Runtime, search: Search, pile: Pile, *tensors: Buffer) -> None:
    for launch in _launches(runtime, search, tuple(tensor.dtype for tensor in tensors)):
        runtime.launch("candidates", "find_candidates", launch.arguments(tensors) | vars(pile), items=launch.items)


def gather(runtime: Runtime, search: Search, pile: Pile, tensors: Sequence[Buffer], count: int) -> Array:
    """The extra fields of the pile's `count` survivors."""
    gathered = runtime.empty(count * search.extras.count, np.float32)
    for launch in _launches(runtime, search, tuple(tensor.dtype for tensor in tensors)):
        arguments = launch.arguments(tensors) | vars(pile) | {"gathered": gathered}
        runtime.launch("candidates", "gather_extras", arguments, groups=search.batch)
    return runtime.read(gathered, count * search.extras.count).reshape(count, search.extras.count)


@lru_cache(maxsize=64)
def _launches(runtime: Runtime, search: Search, dtypes: tuple[np.dtype[Any], ...]) -> list[_Launch]:
    def stored(view: View) -> dict[str, Any]:
        return view._asdict() | search.quant[view.tensor]._asdict() | {"type": _TYPES.index(dtypes[view.tensor])}

    launches, first_row = [], 0
    for head in search.heads:
        gate, gate_fields, gate_hopeless = _gate(search, head)
        views = {role: getattr(head, role) for role in ("boxes", "scores", "objectness", "class_ids", "extras")}
        views["gate"] = gate
        values = vars(search) | vars(search.extras) | vars(head)
        values |= {role: stored(view or gate) for role, view in views.items()}
        values |= {
            "num_anchors": len(head.anchors),
            "first_row": first_row,
            "hopeless": _hopeless(search, head.logits, head.softmax),
            "gate_fields": gate_fields,
            "gate_hopeless": gate_hopeless,
            "gate_picks": _first_pick(search, head, gate, gate_fields),
        }
        tables = {
            "head": runtime.table(sources.pack("candidates", "Head", values)),
            "anchors": runtime.table(head.anchors),
        }
        tensors = {role: view and view.tensor for role, view in views.items()} | {"priors": -1}
        launches.append(
            _Launch(tables, tensors, _items(runtime, search.batch * len(head.anchors), head.height * head.width))
        )
        first_row += head.rows
    return launches


def _items(runtime: Runtime, blocks: int, count: int) -> int:
    """As many as `my_stretch` needs."""
    return blocks * -(-count // (runtime.tuning.runs * runtime.tuning.lanes))


def _gate(search: Search, head: Head) -> tuple[View, int, float]:
    """The fields that show whether a row is hopeless, their count, and the stored value that one must exceed."""
    if head.objectness:
        view, count = head.objectness, 1
    elif head.logits and head.softmax:
        return head.scores, 1, math.nan  # no logit alone says anything, and nothing is at or below NaN
    else:
        view = head.scores.skip(search.background == 0)
        count = head.num_classes - (search.background in (0, head.num_classes - 1))
    scale, zero_point = search.quant[view.tensor]
    return view, count, min(max(_hopeless(search, head.logits, False) / scale + zero_point, -3e38), 3e38)


def _first_pick(search: Search, head: Head, gate: View, fields: int) -> int:
    """The class of the gate's first field, if its largest field is the row's one candidate; or else -1."""
    is_every_class = fields == head.num_classes - (search.background >= 0) and gate != head.objectness
    return int(search.background == 0) if is_every_class and not search.multi_label and not head.softmax else -1


def _hopeless(search: Search, logits: bool, softmax: bool) -> float:
    """A value whose probability is safely below the score threshold."""
    probability = search.score_threshold * 0.999
    if not logits:
        return probability
    return math.log(probability / (1 if softmax else 1 - probability)) if probability > 0 else -math.inf


def detection_output(runtime: Runtime, plan: DetectionOutput, pile: Pile, *inputs: Buffer) -> None:
    arguments = vars(plan) | vars(pile) | dict(zip(("loc", "conf", "priors", "variances"), inputs, strict=True))
    items = _items(runtime, plan.batch, plan.num_priors * plan.num_classes)
    runtime.launch("detection_output", "detection_output", arguments, items=items)


def proposal(runtime: Runtime, plan: Proposal, pile: Pile, scores: Buffer, deltas: Buffer) -> None:
    arguments = vars(plan) | vars(pile) | {"scores": scores, "deltas": deltas}
    arguments |= {"anchors": runtime.table(plan.anchors), "num_anchors": len(plan.anchors)}
    runtime.launch(
        "proposal",
        "proposal",
        arguments,
        items=_items(runtime, plan.batch * len(plan.anchors), plan.height * plan.width),
    )


def listing(runtime: Runtime, plan: Listing, pile: Pile, *inputs: Buffer | None) -> None:
    arguments = vars(plan) | vars(pile) | dict(zip(("boxes", "scores", "classes", "angles"), inputs, strict=True))
    runtime.launch("listing", "pile_listing", arguments, items=_items(runtime, 1, plan.count))
