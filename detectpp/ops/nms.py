"""Non-maximum suppression."""

import logging
import math
from typing import NamedTuple

import numpy as np

from detectpp import arrays, checks, devices
from detectpp.arrays import Tensor
from detectpp.devices.plans import CANDIDATE, NO_LIMIT, Method, Suppression
from detectpp.errors import InputError
from detectpp.ops.execute import beside

log = logging.getLogger("detectpp")

METHODS = ("hard", "diou", "none")


class Kept(NamedTuple):
    keep: Tensor
    scores: Tensor


def nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    *,
    method: str = "hard",
    iou_threshold: float = 0.5,
    score_threshold: float | None = None,
    sigma: float = 0.5,
    beta: float = 0.6,
    max_output: int = -1,
    pixel_offset: int = 0,
    inclusive: bool = False,
    class_aware: bool = False,
    device: devices.DeviceChoice = None,
) -> Kept:
    """Choose among `(M, 4)` boxes: the int32 indices kept, best first, and their scores.

    A score must be above `score_threshold`. A box is suppressed when its IoU with a better one is above
    `iou_threshold`, or with `inclusive` equal to it; with `class_aware`, only by one of its own class.
    Among equal scores the lower index wins. NaN scores and boxes that are not finite are dropped.
    """
    boxes, scores = arrays.reals("the box array", boxes), arrays.reals("the score array", scores)
    arrays.check_axes("the box array", boxes, "boxes", 4)
    arrays.check_axes("the score array", scores, len(boxes))
    if not class_aware:
        classes = None
    elif classes is None:
        raise InputError("`class_aware` needs each box's class; pass them as the third array")
    else:
        classes = arrays.integers("the class array", classes)
        arrays.check_axes("the class array", classes, len(boxes))
    limit = checks.whole("max_output", max_output, -1, NO_LIMIT)
    rule = Suppression(
        method=Method[checks.choice("method", method, METHODS).upper()],
        iou_threshold=checks.fraction("iou_threshold", iou_threshold),
        score_threshold=math.nan
        if score_threshold is None
        else checks.number("score_threshold", score_threshold),
        class_aware=bool(class_aware),
        limit=NO_LIMIT if limit < 0 else limit,
        inclusive=bool(inclusive),
        pixel_offset=checks.whole("pixel_offset", pixel_offset, 0, 1),
        beta=checks.positive("beta", beta),
        sigma=checks.positive("sigma", sigma),
    )
    inputs = [boxes, scores, classes]
    chosen, kept = devices.select(device, inputs), np.empty(0, CANDIDATE)
    if len(boxes):
        (kept,), dropped = chosen.nms(rule, *inputs)
        warn_of_dropped(dropped)
    return Kept(beside(inputs, kept["index"].astype(np.int32)), beside(inputs, kept["score"]))


def warn_of_dropped(count: int) -> None:
    if count:
        log.warning(
            "dropped %d candidate%s with a NaN score or a box that is not finite", count, "s" * (count > 1)
        )
