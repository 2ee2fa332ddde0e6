"""Builds the formulas of NMS: the overlap of two boxes, and what happens to the one with the lower score."""

from typing import NamedTuple

from detectpp.codegen.expressions import (
    INT,
    REAL,
    Expr,
    all_of,
    constant,
    expr,
    larger,
    maths,
    smaller,
    variable,
    where,
)
from detectpp.codegen.formulas.common import AXES, BOX, SETTINGS, SIDES, corners_of, gains, photo_sides, square
from detectpp.codegen.functions import Body, Function, Statement
from detectpp.decoding.reading import Reading

BEST = variable("best", "box")
IOU_THRESHOLD = SETTINGS.member("iou_threshold")


class Nms(NamedTuple):
    """The NMS loop that a template runs, and its formulas. They compare `box` with `best`, which has a higher score.

    - `none`: the boxes are only sorted.
    - `greedy`: a kept box suppresses those for which `is_duplicate` is true. With `absorb`, it merges them first.
    - `fast`: any better box suppresses its duplicates, even if it was suppressed itself.
    - `soft`: a kept box replaces the score of each remaining box with `lowered_score`.
    """

    loop: str
    is_duplicate: Expr | None = None
    absorb: Expr | None = None  # changes the box `kept`
    lowered_score: Expr | None = None
    is_mean: bool = False  # `absorb` needs the `weight` of all the boxes so far


def nms_of(reading: Reading, read_box: Function) -> Nms:
    """Return the loop and the formulas for the reading's NMS method."""
    method = reading.nms
    if method == "none":
        return Nms("none")
    overlap = _prob_iou() if reading.spec.angle else _iou(reading)
    same_class = None
    if _separates_classes(reading):
        same_class = BEST.member("class_id", INT).equals(BOX.member("class_id", INT))
    if method in ("linear", "gaussian"):
        return _soft_nms(reading, where(same_class, overlap, 0) if same_class else overlap)
    if method == "diou":
        overlap -= maths("pow", _distance(reading), constant("BETA", reading.suppression.beta))
    condition = all_of(same_class, overlap > IOU_THRESHOLD) if same_class else overlap > IOU_THRESHOLD
    doc = "Return whether a box shows the same object as a better one."
    is_duplicate = Body().function("is_duplicate", doc, condition)()
    if method == "weighted":
        return Nms("greedy", is_duplicate, _weighted(read_box), is_mean=True)
    if method == "merge":
        return Nms("greedy", is_duplicate, _merged())
    return Nms("fast" if method == "fast" else "greedy", is_duplicate)


def _soft_nms(reading: Reading, overlap: Expr) -> Nms:
    """Return linear or Gaussian Soft-NMS."""
    body = Body()
    overlap = body.let("overlap", overlap)
    if reading.nms == "linear":
        decay = where(overlap > IOU_THRESHOLD, 1 - overlap, 1)
    else:
        decay = maths("exp", -square(overlap) / constant("SIGMA", reading.suppression.sigma))
    doc = "Return a box's score, lowered for its overlap with a better box."
    return Nms("soft", lowered_score=body.function("lowered_score", doc, BOX.member("score") * decay)())


def _separates_classes(reading: Reading) -> bool:
    """Return True if NMS runs within each class, and there can be more than one class."""
    rule = reading.scoring
    object_classes = rule.classes - 1 if rule.background >= 0 else rule.classes
    return reading.suppression.class_aware and (reading.binding.has_single_score or object_classes > 1)


def _units(reading: Reading) -> list[Expr]:
    """Return the unit of length that NMS works in, in input pixels, for x and y."""
    if reading.nms_space == "input":
        return [expr(1)] * 2
    return gains() if reading.nms_space == "photo" else [gains()[axis] * photo_sides()[axis] for axis in (0, 1)]


def pixel_offsets(reading: Reading) -> list[Expr]:
    """Return what is added to a width and a height, for models that compute a size as `x2 - x1 + 1`."""
    return [reading.spec.selection.pixel_offset * unit for unit in _units(reading)]


def _iou(reading: Reading) -> Expr:
    """Return the IoU of `best` and `box`, or their intersection over the smaller area."""
    body, a, b, offsets = Body(), corners_of(BEST), corners_of(BOX), pixel_offsets(reading)
    lengths = [smaller(a[axis + 2], b[axis + 2]) - larger(a[axis], b[axis]) + offsets[axis] for axis in (0, 1)]
    width, height = (body.let(side, larger(length, 0)) for side, length in zip(SIDES, lengths, strict=True))
    intersection = body.let("shared", width * height)
    area = Body().function("area_of", "", (b[2] - b[0] + offsets[0]) * (b[3] - b[1] + offsets[1]))
    if reading.suppression.over_smaller:
        divisor, doc = smaller(area(box=BEST), area()), "Return the intersection of two boxes over the smaller one."
    else:
        divisor, doc = area(box=BEST) + area() - intersection, "Return the intersection of two boxes over their union."
    return body.function("overlap_of", doc, intersection / larger(divisor, 1e-30))()


def _distance(reading: Reading) -> Expr:
    """Return DIoU's normalised distance between the centres of `best` and `box`."""
    body, a, b, units = Body(), corners_of(BEST), corners_of(BOX), _units(reading)
    gaps = [
        body.let(f"apart_{AXES[axis]}", (a[axis] + a[axis + 2] - b[axis] - b[axis + 2]) / 2 / units[axis])
        for axis in (0, 1)
    ]
    spans = [(larger(a[axis + 2], b[axis + 2]) - smaller(a[axis], b[axis])) / units[axis] for axis in (0, 1)]
    width, height = (body.let(side, span) for side, span in zip(SIDES, spans, strict=True))
    diagonal = body.let("diagonal", square(width) + square(height))
    doc = "Return the squared distance between two centres, over the squared diagonal of the box around both."
    return body.function("distance_of", doc, (square(gaps[0]) + square(gaps[1])) / larger(diagonal, 1e-30))()


def set_spread(body: Body, box: Expr) -> None:
    """Store the covariance of an oriented box's Gaussian in its record, for `_prob_iou`."""
    along, across = (body.let(f"{side}_variance", square(box.member(side)) / 12) for side in SIDES)
    cos, sin = (body.let(f"{name}_angle", maths(name, box.member("angle"))) for name in ("cos", "sin"))
    body.set(box.member("variance_x"), along * square(cos) + across * square(sin))
    body.set(box.member("variance_y"), across * square(cos) + along * square(sin))
    body.set(box.member("covariance"), (along - across) * cos * sin)


def _prob_iou() -> Expr:
    """Return the ProbIoU of the oriented boxes `best` and `box`."""
    body, names = Body(), ("variance_x", "variance_y", "covariance")
    box_x, box_y, box_covariance = (BOX.member(name) for name in names)
    size = Body().function("spread_of", "", maths("sqrt", box_x * box_y - square(box_covariance)))
    dx, dy = (body.let(f"d{axis}", BEST.member(f"c{axis}") - BOX.member(f"c{axis}")) for axis in AXES)
    x, y, covariance = (body.let(name, BEST.member(name) + BOX.member(name)) for name in names)
    spreads, joint = body.let("own", size(box=BEST) * size()), body.let("joint", x * y - square(covariance))
    distance = body.let("apart", (x * square(dy) + y * square(dx) - 2 * covariance * dx * dy) / (4 * joint))
    similarity = body.let("likeness", maths("exp", -distance) * maths("sqrt", 4 * spreads / joint))
    overlap = where(all_of(spreads > 0, joint > 0), 1 - maths("sqrt", larger(1 - similarity, 0)), 0)
    return body.function("overlap_of", "Return the ProbIoU of two oriented boxes.", overlap)()


_KEPT = variable("kept", "box")


def _merged() -> Expr:
    """Return the call that grows `kept` to enclose `box`."""
    body = Body()
    for index, (kept, duplicate) in enumerate(zip(corners_of(_KEPT), corners_of(BOX), strict=True)):
        body.set(kept, smaller(kept, duplicate) if index < 2 else larger(kept, duplicate))
    return body.function("absorb", "Grow a kept box to hold a duplicate.")()


def _weighted(read_box: Function) -> Expr:
    """Return the call that adds `box` to the weighted mean in `kept`: its corners, and each array of `read_box`."""
    body = Body()
    share = body.let("share", BOX.member("score") / variable("weight", REAL))
    for kept, duplicate in zip(corners_of(_KEPT), corners_of(BOX), strict=True):
        body.set(kept, kept + (duplicate - kept) * share)
    for loop in (statement for statement in read_box.statements if statement.kind == "for" and statement.value):
        assert loop.value
        with body.loop("k", loop.value) as k:
            for name in _arrays_set_in(loop):
                kept, duplicate = (box.member(name, "real[]")[k] for box in (_KEPT, BOX))
                body.set(kept, kept + (duplicate - kept) * share)
    return body.function("absorb", "Add a duplicate to a kept box, which is the mean of its own, weighted by score.")()


def _arrays_set_in(loop: Statement) -> list[str]:
    """Return the names of the array members that a loop fills."""
    return [statement.target.args[0].value for statement in loop.body if statement.kind == "set" and statement.target]
