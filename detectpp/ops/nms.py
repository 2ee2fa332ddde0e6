"""The non-maximum suppression (NMS) operator, and the checks of its parameters."""

import math
from typing import NamedTuple

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Tensor
from detectpp.devices import DeviceChoice
from detectpp.devices.selection import Listing, Method, Suppression
from detectpp.errors import InputError
from detectpp.ops.execute import cached_plan, checked_limit, deliver, detect

METHODS = tuple(method.name.lower() for method in Method)
TWO_PASS_METHODS = ("weighted", "merge")
"""These methods run hard NMS and then change the boxes. They are `weighted_nms` and `merge_nms`."""
ALL_METHODS = (*METHODS, *TWO_PASS_METHODS)
MEASURES = ("iou", "ios")
"""The overlap measures: intersection over union, and intersection over the area of the smaller box."""


class Kept(NamedTuple):
    """The result of `nms`: K boxes, by descending score."""

    keep: Tensor  # (K,) int32 indices of the kept input boxes
    scores: Tensor  # (K,) their final scores, which soft NMS may have lowered


def nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    *,
    angles: Tensor | None = None,
    method: str = "hard",
    iou_threshold: float = 0.5,
    overlap_measure: str = "iou",
    score_threshold: float | None = None,
    sigma: float = 0.5,
    beta: float = 0.6,
    max_output: int = -1,
    pixel_offset: int = 0,
    inclusive: bool = False,
    class_aware: bool = False,
    device: DeviceChoice = None,
) -> Kept:
    """Run non-maximum suppression, and return the indices of the kept boxes and their final scores, as a `Kept`.

    `boxes` is `(M, 4)`, as x1, y1, x2, y2 in any unit, and `scores` is `(M,)`. The results are sorted by descending
    score, and among equal scores the lower index comes first. `max_output` limits their number; -1 means no limit. A
    box is dropped if its score is NaN or a coordinate is not finite. If `score_threshold` is given, a box needs a final
    score > `score_threshold`.

    `method` says what the best remaining box does to the others:

    - `hard` suppresses those with IoU > `iou_threshold`, or IoU >= `iou_threshold` if `inclusive` is True.
    - `diou` does the same with IoU − (d²/c²)^`beta`. d is the distance between the centres, and c is the diagonal of
      the box around both.
    - `fast` is like `hard`, but a suppressed box still suppresses others.
    - `linear` is soft NMS. It multiplies the scores that `hard` would suppress by 1 − IoU.
    - `gaussian` is soft NMS. It multiplies every score by exp(−IoU²/`sigma`).
    - `none` does nothing, so the boxes are only filtered and sorted.

    If `class_aware` is True, only boxes of the same class affect each other; otherwise the `(M,)` `classes` are
    ignored. `overlap_measure="ios"` replaces IoU with the intersection over the area of the smaller box.
    `pixel_offset=1` adds 1 to widths and heights. With `(M,)` `angles` in radians, the boxes are oriented: they are cx,
    cy, w, h, and are compared by ProbIoU.
    """
    boxes, scores = arrays.rows_of("the box array", boxes, 4), arrays.reals("the score array", scores)
    count = boxes.shape[0]
    if scores.shape != (count,):
        arrays.check_axes("the score array", scores.shape, count)
    if not class_aware:
        classes = None
    elif classes is None:
        raise InputError("`class_aware` needs each box's class; pass them as the third array")
    else:
        classes = arrays.integers("the class array", classes)
        arrays.check_axes("the class array", classes.shape, count)
    if angles is not None:
        angles = arrays.reals("`angles`", angles)
        arrays.check_axes("`angles`", angles.shape, count)
    overlap_options = iou_threshold, overlap_measure, pixel_offset, inclusive, beta
    rule = _rule(method, *overlap_options, score_threshold, sigma, max_output, class_aware, angles is not None)
    threshold = rule.score_threshold
    is_soft = rule.method in (Method.LINEAR, Method.GAUSSIAN)
    if is_soft and not threshold >= 0 and (arrays.to_host(scores) < 0).any():  # the threshold is NaN if there is none
        raise InputError(f"a score is below 0, which {method} NMS would raise; expected probabilities")
    inputs = [boxes, scores, classes, angles]
    kept = detect(_listing(count, threshold), rule, inputs, device).candidates
    return Kept(deliver(inputs, kept["index"].view(np.int32)), deliver(inputs, kept["score"]))


_listing = cached_plan(Listing)


@cached_plan
def _rule(
    method: str,
    iou_threshold: float,
    overlap_measure: str,
    pixel_offset: int,
    inclusive: bool,
    beta: float,
    score_threshold: float | None,
    sigma: float,
    max_output: int,
    class_aware: bool,
    oriented: bool,
) -> Suppression:
    """Check the parameters of `nms`, and return them as a `Suppression`."""
    if method in TWO_PASS_METHODS:
        raise InputError(f"{method} NMS changes the boxes, which this does not return; call {method}_nms")
    return Suppression(
        method=method_named(checks.choice("method", method, METHODS), oriented),
        iou_threshold=checks.fraction("iou_threshold", iou_threshold),
        score_threshold=math.nan if score_threshold is None else checks.number("score_threshold", score_threshold),
        class_aware=bool(class_aware),
        max_detections=checked_limit("max_output", max_output),
        inclusive=bool(inclusive),
        pixel_offset=checks.whole("pixel_offset", pixel_offset, 0, 1),
        beta=checks.positive("beta", beta),
        sigma=checks.positive("sigma", sigma),
        oriented=oriented,
        over_smaller=is_over_smaller(overlap_measure, oriented),
    )


def method_named(name: str, oriented: bool) -> Method:
    """Return the `Method` that a device runs for this name. For `weighted` and `merge`, that is hard NMS.

    Raises `InputError` if the boxes are oriented and the method does not support that.
    """
    if oriented and name in ("diou", *TWO_PASS_METHODS):
        raise InputError(f"{name} NMS is for upright boxes, and these are oriented; use fast or hard")
    return Method.HARD if name in TWO_PASS_METHODS else Method[name.upper()]


def is_over_smaller(measure: str, oriented: bool) -> bool:
    """Return True if the overlap measure is `ios`. Raise `InputError` if it is unknown, or `ios` for oriented boxes."""
    if checks.choice("overlap_measure", measure, MEASURES) == "ios" and oriented:
        raise InputError("`overlap_measure` ios is for upright boxes, and these are oriented; leave it out")
    return measure == "ios"
