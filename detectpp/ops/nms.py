"""Non-maximum suppression."""

import math
from typing import NamedTuple

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Tensor
from detectpp.devices import DeviceChoice
from detectpp.devices.selection import Listing, Method, Suppression
from detectpp.errors import InputError
from detectpp.ops.execute import detect, limit, place, remembered

METHODS = tuple(method.name.lower() for method in Method)
TWO_PASS_METHODS = ("weighted", "merge")
"""These change the boxes after hard NMS, so each has a function of its own."""
ALL_METHODS = (*METHODS, *TWO_PASS_METHODS)
MEASURES = ("iou", "ios")
"""The intersection over the union, or over the smaller box."""


class Kept(NamedTuple):
    keep: Tensor
    scores: Tensor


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
    """Choose among `(M, 4)` boxes: the int32 indices kept, best first, and their final scores.

    A score must be above `score_threshold`. Two boxes clash when their IoU is above `iou_threshold`, or with
    `inclusive` equal to it; with `class_aware`, only within a class. Among equal scores the lower index wins.
    NaN scores and boxes that are not finite are dropped. With `angles`, in radians, the boxes are cx, cy,
    w and h, and are compared by ProbIoU.

    With an `overlap_measure` of ios, the intersection over the smaller box takes the place of IoU.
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
    closeness = iou_threshold, overlap_measure, pixel_offset, inclusive, beta
    rule = _rule(method, *closeness, score_threshold, sigma, max_output, class_aware, angles is not None)
    threshold = rule.score_threshold
    if rule.method in (Method.LINEAR, Method.GAUSSIAN) and not threshold >= 0 and (arrays.to_host(scores) < 0).any():
        raise InputError(f"a score is below 0, which {method} NMS would raise; expected probabilities")
    inputs = [boxes, scores, classes, angles]
    kept = detect(_listing(count, threshold), rule, inputs, device).candidates
    return Kept(place(inputs, kept["index"].view(np.int32)), place(inputs, kept["score"]))


_listing = remembered(Listing)  # the same plan again lets a device repeat its commands


@remembered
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
    if method in TWO_PASS_METHODS:
        raise InputError(f"{method} NMS changes the boxes, which this does not return; call {method}_nms")
    return Suppression(
        method=method_named(checks.choice("method", method, METHODS), oriented),
        iou_threshold=checks.fraction("iou_threshold", iou_threshold),
        score_threshold=math.nan if score_threshold is None else checks.number("score_threshold", score_threshold),
        class_aware=bool(class_aware),
        max_detections=limit("max_output", max_output),
        inclusive=bool(inclusive),
        pixel_offset=checks.whole("pixel_offset", pixel_offset, 0, 1),
        beta=checks.positive("beta", beta),
        sigma=checks.positive("sigma", sigma),
        oriented=oriented,
        over_smaller=is_over_smaller(overlap_measure, oriented),
    )


def method_named(name: str, oriented: bool) -> Method:
    """Weighted and merging NMS start as hard NMS."""
    if oriented and name in ("diou", *TWO_PASS_METHODS):
        raise InputError(f"{name} NMS is for upright boxes, and these are oriented; use fast or hard")
    return Method.HARD if name in TWO_PASS_METHODS else Method[name.upper()]


def is_over_smaller(measure: str, oriented: bool) -> bool:
    if checks.choice("overlap_measure", measure, MEASURES) == "ios" and oriented:
        raise InputError("`overlap_measure` ios is for upright boxes, and these are oriented; leave it out")
    return measure == "ios"
