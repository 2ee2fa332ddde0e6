"""What happens to a box between its decoding and NMS."""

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
    """Yield the functions to apply in turn. Each changes the box, or returns whether to keep it."""
    reading, corners, class_id = fields.reading, corners_of(BOX), BOX.member("class_id", INT)
    selection = reading.spec.selection
    numbers = [BOX.member(name) for name in ("cx", "cy", *SIDES, "angle")] if reading.spec.angle else corners
    conditions = [
        is_finite(total([*numbers, BOX.member("score")])),
        *([class_id >= 0] if fields.has("class_ids") else []),
    ]
    yield Body().function("is_sound", "Return whether a box is free of NaN and infinity.", all_of(*conditions))
    if selection.only:
        wanted = any_of(*map(class_id.equals, classes.chosen_ids(reading.binding, reading.names)))
        yield Body().function("is_wanted", "Return whether a box has one of the chosen classes.", wanted)
    if (inside := clipped(reading, corners)) != corners:
        body = Body()
        for at in (2, 3, 0, 1):  # a shift moves the far corner by where the near one was
            body.set(corners[at], inside[at])
        yield body.function("clip_before_nms", "Move a box into the picture, as the model's framework does before NMS.")
    if selection.min_size is not None and not reading.spec.angle:
        least = constant("MIN_SIZE", selection.min_size)
        is_large = all_of(*(corners[at + 2] - corners[at] >= least for at in (0, 1)))
        yield Body().function("is_large_enough", "Return whether both sides of a box reach the least size.", is_large)


def clipped(reading: Reading, corners: Sequence[Expr]) -> Sequence[Expr]:
    """Return the corners as NMS sees them."""
    rule = reading.spec.selection.clip_before_nms
    if rule == "none" or reading.spec.angle or not (reading.input_size or reading.needs_photo):
        return corners
    low, high = [expr(0)] * 2, input_sides(reading)
    if rule in ("photo", "last-pixel"):
        low = pads(reading)
        high = [low[at] + (photo_sides()[at] - int(rule == "last-pixel")) * gains()[at] for at in (0, 1)]
    if rule == "shift":
        corners = [*corners[:2], *(corners[at + 2] + larger(-corners[at], 0) for at in (0, 1))]
    return [clamp(corner, low[at % 2], high[at % 2]) for at, corner in enumerate(corners)]


def top_k(fields: Fields) -> tuple[Expr | None, Expr | None]:
    """Return how many of the best boxes go on to NMS, and any group of a `box` within which they are counted."""
    if not (rule := fields.reading.top_k()):
        return None, None
    most, row, per_row = (
        constant("TOP_K", rule.most, "boxes go on to NMS"),
        BOX.member("row", INT),
        fields.reading.scoring.classes,
    )
    if not (rule.by_class or rule.level_ends):
        return most, None
    level = total([where(row >= end // per_row, 1, 0) for end in rule.level_ends])
    group = BOX.member("class_id", INT) if rule.by_class else level
    return most, Body().function("group_of", "Return the group within which the best boxes are counted.", group)()
