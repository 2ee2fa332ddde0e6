"""Builds the steps between decoding a box and NMS: validity, class and size filters, clipping and top-k."""

from collections.abc import Iterator, Sequence

from detectpp.codegen.expressions import (
    INT,
    Expr,
    all_of,
    any_of,
    clamp,
    constant,
    expr,
    is_finite,
    larger,
    total,
    where,
)
from detectpp.codegen.formulas.common import BOX, SIDES, corners_of, gains, input_sides, photo_sides
from detectpp.codegen.formulas.fields import Fields
from detectpp.codegen.formulas.placement import pads
from detectpp.codegen.functions import Body, Function
from detectpp.decoding import classes
from detectpp.decoding.reading import Reading


def steps(fields: Fields) -> Iterator[Function]:
    """Yield the functions to apply to a box, in order. Each changes the box, or returns whether to keep it."""
    reading, corners, class_id = fields.reading, corners_of(BOX), BOX.member("class_id", INT)
    selection = reading.spec.selection
    numbers = [BOX.member(name) for name in ("cx", "cy", *SIDES, "angle")] if reading.spec.angle else corners
    conditions = [is_finite(total([*numbers, BOX.member("score")]))]
    if fields.has("class_ids"):
        conditions.append(class_id >= 0)
    yield Body().function("is_valid", "Return whether a box is free of NaN and infinity.", all_of(*conditions))
    if selection.only:
        wanted = any_of(*map(class_id.equals, classes.chosen_ids(reading.binding, reading.names)))
        yield Body().function("is_wanted", "Return whether a box has one of the chosen classes.", wanted)
    if (inside := clipped(reading, corners)) != corners:
        body = Body()
        for index in (2, 3, 0, 1):  # x2 and y2 first, because the rule "shift" reads the old x1 and y1
            body.set(corners[index], inside[index])
        yield body.function("clip_before_nms", "Move a box into the picture, as the model's framework does before NMS.")
    if selection.min_size is not None and not reading.spec.angle:
        min_size = constant("MIN_SIZE", selection.min_size)
        is_large = all_of(*(corners[axis + 2] - corners[axis] >= min_size for axis in (0, 1)))
        yield Body().function("is_large_enough", "Return whether both sides of a box reach the least size.", is_large)


def clipped(reading: Reading, corners: Sequence[Expr]) -> Sequence[Expr]:
    """Return the corners after the model's `clip_before_nms` rule."""
    rule = reading.spec.selection.clip_before_nms
    if rule == "none" or reading.spec.angle or not (reading.input_size or reading.needs_photo):
        return corners
    low, high = [expr(0)] * 2, input_sides(reading)
    if rule in ("photo", "last-pixel"):
        low = pads(reading)
        high = [low[axis] + (photo_sides()[axis] - int(rule == "last-pixel")) * gains()[axis] for axis in (0, 1)]
    if rule == "shift":
        corners = [*corners[:2], *(corners[axis + 2] + larger(-corners[axis], 0) for axis in (0, 1))]
    return [clamp(corner, low[index % 2], high[index % 2]) for index, corner in enumerate(corners)]


def top_k(fields: Fields) -> tuple[Expr | None, Expr | None]:
    """Return k for the top-k before NMS, and the group of a `box` if k applies to each class or level separately."""
    rule = fields.reading.top_k()
    if not rule:
        return None, None
    k = constant("TOP_K", rule.most, "boxes go on to NMS")
    if rule.by_class:
        group = BOX.member("class_id", INT)
    elif rule.level_ends:
        row, classes_per_row = BOX.member("row", INT), fields.reading.scoring.classes
        group = total([where(row >= end // classes_per_row, 1, 0) for end in rule.level_ends])
    else:
        return k, None
    return k, Body().function("group_of", "Return the group within which the best boxes are counted.", group)()
