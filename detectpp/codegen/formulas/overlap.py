"""What NMS does with a box that comes after a better one."""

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
    """The loop that a template runs, and the formulas for it. Each is of `best` and `box`.

    - `none`: the boxes are only sorted.
    - `greedy`: a kept box drops those for which `is_duplicate` holds, after it has done any `absorb`.
    - `fast`: any better box drops them, even one that was itself dropped.
    - `soft`: a kept box gives each other one its `lowered_score`.
    """

    loop: str
    is_duplicate: Expr | None = None
    absorb: Expr | None = None  # changes the box `kept`
    lowered_score: Expr | None = None
    is_mean: bool = False  # `absorb` needs the `weight` of all the boxes so far


def nms_of(reading: Reading, read_box: Function) -> Nms:
    method = reading.nms
    if method == "none":
        return Nms("none")
    overlap = _prob_iou() if reading.spec.angle else _iou(reading)
    are_rivals = [BEST.member("class_id", INT).equals(BOX.member("class_id", INT))] * _has_rival_classes(reading)
    if method in ("linear", "gaussian"):
        body, sigma = Body(), constant("SIGMA", reading.suppression.sigma)
        overlap = body.let("overlap", where(are_rivals[0], overlap, 0) if are_rivals else overlap)
        share = (
            where(overlap > IOU_THRESHOLD, 1 - overlap, 1)
            if method == "linear"
            else maths("exp", -square(overlap) / sigma)
        )
        doc = "Return a box's score, lowered for its overlap with a better box."
        return Nms("soft", lowered_score=body.function("lowered_score", doc, BOX.member("score") * share)())
    if method == "diou":
        overlap -= maths("pow", _distance(reading), constant("BETA", reading.suppression.beta))
    doc = "Return whether a box shows the same object as a better one."
    is_duplicate = Body().function("is_duplicate", doc, all_of(*are_rivals, overlap > IOU_THRESHOLD))()
    absorb = _weighted(read_box) if method == "weighted" else _merged() if method == "merge" else None
    return Nms("fast" if method == "fast" else "greedy", is_duplicate, absorb, is_mean=method == "weighted")


def _has_rival_classes(reading: Reading) -> bool:
    rule = reading.scoring
    return reading.suppression.class_aware and (
        reading.binding.names_classes or rule.classes - (rule.background >= 0) > 1
    )


def _units(reading: Reading) -> list[Expr]:
    """Return the length in input pixels of what NMS counts as 1, in x and y."""
    if reading.nms_space == "input":
        return [expr(1)] * 2
    return gains() if reading.nms_space == "photo" else [gains()[at] * photo_sides()[at] for at in (0, 1)]


def pixel_offsets(reading: Reading) -> list[Expr]:
    """Return what is added to a width and a height, where corners count whole pixels."""
    return [reading.spec.selection.pixel_offset * unit for unit in _units(reading)]


def _iou(reading: Reading) -> Expr:
    body, a, b, offsets = Body(), corners_of(BEST), corners_of(BOX), pixel_offsets(reading)
    lengths = [smaller(a[at + 2], b[at + 2]) - larger(a[at], b[at]) + offsets[at] for at in (0, 1)]
    width, height = (body.let(side, larger(length, 0)) for side, length in zip(SIDES, lengths, strict=True))
    shared = body.let("shared", width * height)
    area = Body().function("area_of", "", (b[2] - b[0] + offsets[0]) * (b[3] - b[1] + offsets[1]))
    if reading.suppression.over_smaller:
        whole, doc = smaller(area(box=BEST), area()), "Return the intersection of two boxes over the smaller one."
    else:
        whole, doc = area(box=BEST) + area() - shared, "Return the intersection of two boxes over their union."
    return body.function("overlap_of", doc, shared / larger(whole, 1e-30))()


def _distance(reading: Reading) -> Expr:
    body, a, b, units = Body(), corners_of(BEST), corners_of(BOX), _units(reading)
    apart = [body.let(f"apart_{AXES[at]}", (a[at] + a[at + 2] - b[at] - b[at + 2]) / 2 / units[at]) for at in (0, 1)]
    spans = [(larger(a[at + 2], b[at + 2]) - smaller(a[at], b[at])) / units[at] for at in (0, 1)]
    width, height = (body.let(side, span) for side, span in zip(SIDES, spans, strict=True))
    diagonal = body.let("diagonal", square(width) + square(height))
    doc = "Return the squared distance between two centres, over the squared diagonal of the box around both."
    return body.function("distance_of", doc, (square(apart[0]) + square(apart[1])) / larger(diagonal, 1e-30))()


def set_spread(body: Body, box: Expr) -> None:
    """Describe an oriented box as a Gaussian, for `_prob_iou`."""
    along, across = (body.let(f"{side}_variance", square(box.member(side)) / 12) for side in SIDES)
    cos, sin = (body.let(f"{name}_angle", maths(name, box.member("angle"))) for name in ("cos", "sin"))
    body.set(box.member("variance_x"), along * square(cos) + across * square(sin))
    body.set(box.member("variance_y"), across * square(cos) + along * square(sin))
    body.set(box.member("covariance"), (along - across) * cos * sin)


def _prob_iou() -> Expr:
    body, names = Body(), ("variance_x", "variance_y", "covariance")
    own_x, own_y, own_covariance = (BOX.member(name) for name in names)
    size = Body().function("spread_of", "", maths("sqrt", own_x * own_y - square(own_covariance)))
    dx, dy = (body.let(f"d{axis}", BEST.member(f"c{axis}") - BOX.member(f"c{axis}")) for axis in AXES)
    x, y, covariance = (body.let(name, BEST.member(name) + BOX.member(name)) for name in names)
    own, joint = body.let("own", size(box=BEST) * size()), body.let("joint", x * y - square(covariance))
    apart = body.let("apart", (x * square(dy) + y * square(dx) - 2 * covariance * dx * dy) / (4 * joint))
    likeness = body.let("likeness", maths("exp", -apart) * maths("sqrt", 4 * own / joint))
    overlap = where(all_of(own > 0, joint > 0), 1 - maths("sqrt", larger(1 - likeness, 0)), 0)
    return body.function("overlap_of", "Return the ProbIoU of two oriented boxes.", overlap)()


_KEPT = variable("kept", "box")


def _merged() -> Expr:
    body = Body()
    for at, (kept, other) in enumerate(zip(corners_of(_KEPT), corners_of(BOX), strict=True)):
        body.set(kept, smaller(kept, other) if at < 2 else larger(kept, other))
    return body.function("absorb", "Grow a kept box to hold a duplicate.")()


def _weighted(read_box: Function) -> Expr:
    """Blend the corners, and each array that `read_box` fills."""
    body = Body()
    share = body.let("share", BOX.member("score") / variable("weight", REAL))
    for kept, other in zip(corners_of(_KEPT), corners_of(BOX), strict=True):
        body.set(kept, kept + (other - kept) * share)
    for loop in (each for each in read_box.statements if each.kind == "for" and each.value):
        assert loop.value
        with body.loop("k", loop.value) as k:
            for name in _arrays_set_in(loop):
                kept, other = (box.member(name, "real[]")[k] for box in (_KEPT, BOX))
                body.set(kept, kept + (other - kept) * share)
    return body.function("absorb", "Add a duplicate to a kept box, which is the mean of its own, weighted by score.")()


def _arrays_set_in(loop: Statement) -> list[str]:
    return [each.target.args[0].value for each in loop.body if each.kind == "set" and each.target]
