"""Launches the kernels that find candidates: `decode.cl`, `detection_output.cl`, `proposal.cl`, `nms_listing.cl`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from detectpp.core.vocabulary import Activation, Storage
from detectpp.devices.decode_plan import DecodePlan, Head, ScoreRule, View
from detectpp.devices.opencl import sources
from detectpp.devices.opencl.nms import Workspace
from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.selection import DetectionOutput, Listing, Proposal

_CACHE_LINE = 64


class _Launch(NamedTuple):
    """What stays the same for one head from frame to frame."""

    constants: dict[str, Buffer | None]
    tensors: dict[str, int]  # each argument's place in the frame
    items: int

    def arguments(self, tensors: Sequence[Buffer], workspace: Workspace) -> dict[str, Any]:
        arguments = self.constants | vars(workspace)
        for name, at in self.tensors.items():
            arguments[name] = tensors[at]
        return arguments


class _Gate(NamedTuple):
    """The fields that are scanned to reject a row before anything is decoded, and the bounds that reject."""

    view: View
    fields: int
    reject_bound: float  # in stored units: a row with no gate field above it cannot pass
    argmax_first_class: int  # the class of the first field, if the largest field is the row's one candidate; or -1
    objectness_bound: float  # a probability
    class_bound: float  # a class field; under a softmax, less the row's largest
    rival: int = 0  # if not 0, the number of a field whose value is added to `reject_bound`


def find(runtime: Runtime, plan: DecodePlan, workspace: Workspace, *tensors: Buffer) -> None:
    """Enqueue the kernels that threshold and decode each head, and then any top-k."""
    for launch in _launches(runtime, plan, tuple([tensor.dtype for tensor in tensors])):
        runtime.launch("decode", "find_candidates", launch.arguments(tensors, workspace), items=launch.items)
    if plan.top_k:
        count, by_class, ends = plan.top_k
        table = runtime.table(np.array(ends or [0], np.uint32).tobytes())
        arguments = vars(workspace) | {"count": count, "by_class": by_class, "level_ends": table, "levels": len(ends)}
        runtime.launch("decode_top_k", "keep_best", arguments, groups=workspace.images)


def gather(runtime: Runtime, job: tuple[DecodePlan, Workspace], gathered: Buffer, *tensors: Buffer) -> None:
    """Enqueue the kernels that read the keypoints or mask coefficients of the boxes that NMS kept."""
    plan, workspace = job
    for launch in _launches(runtime, plan, tuple([tensor.dtype for tensor in tensors])):
        arguments = launch.arguments(tensors, workspace) | {"gathered": gathered}
        runtime.launch("decode_extras", "gather_extras", arguments, groups=plan.batch)


@lru_cache(maxsize=64)
def _launches(runtime: Runtime, plan: DecodePlan, dtypes: tuple[np.dtype[Any], ...]) -> list[_Launch]:
    """Return the launch of each head, with its constants uploaded."""

    def stored(view: View) -> dict[str, Any]:
        return {**view._asdict(), **plan.quant[view.tensor]._asdict(), "storage": Storage(dtypes[view.tensor].name)}

    launches, first_row = [], 0
    for head in plan.heads:
        gate, views = _gate(plan, head), head.views._asdict()
        struct = {
            "views": {name: stored(view or gate.view) for name, view in views.items()},  # a null one is never read
            "gate": gate._asdict() | {"view": stored(gate.view)},
            "first_row": first_row,
            "only_count": len(plan.only),
            **{name: getattr(plan, name) for name in ("batch", "coding", "extras", "scoring", "bounds")},
            **{name: getattr(head, name) for name in ("height", "width", "priors_per_cell", "source")},
            **{name: getattr(head, name) for name in ("centre", "step_x", "step_y")},
        }
        constants: dict[str, Buffer | None] = dict.fromkeys(views)
        constants["head"] = runtime.table(sources.pack("decode", "Head", struct))
        constants["priors"] = runtime.table(head.priors.tobytes())
        constants["only"] = runtime.table(plan.only) if plan.only else None
        tensors = {name: view.tensor for name, view in views.items() if view} | {"gate": gate.view.tensor}
        items = _items(runtime, plan.batch * head.priors_per_cell, head.height * head.width)
        launches.append(_Launch(constants, tensors, items))
        first_row += head.rows
    return launches


def _items(runtime: Runtime, blocks: int, count: int) -> int:
    """Return the number of work-items that `my_stretch` needs for `blocks` times `count` things."""
    return blocks * -(-count // (runtime.tuning.runs * runtime.tuning.lanes))


def _gate(plan: DecodePlan, head: Head) -> _Gate:
    """Return the fields to scan for a head, and the bounds below which a row cannot pass.

    Each factor of a score is at most 1. So each alone, raised to its power, must exceed the threshold.
    """
    rule, views = plan.scoring, head.views
    objectness_bound, least_class = (
        0.999 * rule.threshold ** (1 / power) if power else -math.inf
        for power in (rule.objectness_power, rule.class_power)
    )
    class_bound, first_class, rival = _before_activation(least_class, rule.activation), -1, 0
    if views.objectness:
        activation = Activation.NONE if rule.activation == Activation.NONE else Activation.SIGMOID
        view, fields, bound = views.objectness, 1, _before_activation(objectness_bound, activation)
    else:
        view, bound = views.scores.skip(rule.background == 0), class_bound
        fields = rule.classes - (rule.background in (0, rule.classes - 1))
        if rule.activation != Activation.SOFTMAX:
            first_class = int(rule.background == 0) if _largest_wins(rule, fields) else -1
        elif 0 < fields < rule.classes:  # a class has at most the sigmoid of its lead over the background
            bound, rival = _before_activation(least_class, Activation.SIGMOID), fields if rule.background else -1
        else:  # no logit alone says anything, and nothing is at or below NaN
            return _Gate(views.scores, 1, math.nan, -1, objectness_bound, class_bound)
    scale, zero_point = plan.quant[view.tensor]
    stored_bound = min(max(bound / scale + (0 if rival else zero_point), -3e38), 3e38)
    return _Gate(view, fields, stored_bound, first_class, objectness_bound, class_bound, rival)


@lru_cache(maxsize=64)
def scanned_bytes(plan: DecodePlan, dtypes: tuple[np.dtype[Any], ...]) -> int:
    """Return the bytes that scanning the gates reads from memory, which comes a cache line at a time."""
    total = 0
    for head in plan.heads:
        view, fields, *_ = _gate(plan, head)
        size = dtypes[view.tensor].itemsize
        total += plan.batch * head.rows * max(fields * size, min(view.cell_step * size, _CACHE_LINE))
    return total


def _largest_wins(rule: ScoreRule, gate_fields: int) -> bool:
    """Return True if a row's only candidate is its largest gate field."""
    return gate_fields == rule.classes - (rule.background >= 0) and not rule.multi_label and not rule.peaks


def _before_activation(probability: float, activation: Activation) -> float:
    """Return the value that the activation turns into this probability. For a softmax it is a lower bound."""
    if activation == Activation.NONE or probability < 0:
        return probability
    odds = probability if activation == Activation.SOFTMAX else probability / (1 - probability)
    return math.log(odds) if odds > 0 else -math.inf


def detection_output(runtime: Runtime, plan: DetectionOutput, workspace: Workspace, *inputs: Buffer) -> None:
    """Enqueue the kernel that finds the candidates of SSD's DetectionOutput."""
    arguments = vars(plan) | vars(workspace) | dict(zip(("loc", "conf", "priors", "variances"), inputs, strict=True))
    items = _items(runtime, plan.batch, plan.num_priors * plan.num_classes)
    runtime.launch("detection_output", "detection_output", arguments, items=items)


def proposal(runtime: Runtime, plan: Proposal, workspace: Workspace, scores: Buffer, deltas: Buffer) -> None:
    """Enqueue the kernel that finds Faster R-CNN's region proposals."""
    arguments = vars(plan) | vars(workspace) | {"scores": scores, "deltas": deltas}
    arguments |= {"anchors": runtime.table(plan.anchors), "num_anchors": len(plan.anchors)}
    runtime.launch(
        "proposal",
        "proposal",
        arguments,
        items=_items(runtime, plan.batch * len(plan.anchors), plan.height * plan.width),
    )


def listing(runtime: Runtime, plan: Listing, workspace: Workspace, *inputs: Buffer | None) -> None:
    """Enqueue the kernel that makes candidates of plain boxes and scores."""
    arguments = vars(plan) | vars(workspace) | dict(zip(("boxes", "scores", "classes", "angles"), inputs, strict=True))
    runtime.launch("nms_listing", "list_candidates", arguments, items=_items(runtime, 1, plan.count))
