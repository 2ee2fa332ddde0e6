"""Where the photo lies in the input, as `geometry.place` has it, and the way back for a box."""

from collections.abc import Sequence

from detectpp.codegen.expressions import (
    INT,
    Expr,
    all_of,
    any_of,
    clamp,
    constant,
    expr,
    larger,
    maths,
    smaller,
    to_int,
    variable,
    where,
)
from detectpp.codegen.formulas.common import (
    AXES,
    BOX,
    CORNERS,
    PLACEMENT,
    SIDES,
    corners_of,
    gains,
    input_sides,
    photo_sides,
)
from detectpp.codegen.functions import Body, Function
from detectpp.core import geometry
from detectpp.core.vocabulary import Extra
from detectpp.decoding.reading import Reading

PHOTO = [variable(side, INT) for side in SIDES]


def resize_of(reading: Reading) -> str:
    """Return the rule. If it is not known, only the photos are accepted for which every rule gives the same."""
    return reading.resize or "stretch"


def _is_centred(reading: Reading) -> bool:
    return resize_of(reading) in ("letterbox", *geometry.CENTRED)


def pads(reading: Reading) -> list[Expr]:
    return [PLACEMENT.member(f"pad_{axis}") if _is_centred(reading) else expr(0) for axis in AXES]


def place(reading: Reading) -> Function:
    body, resize, canvas = Body(), resize_of(reading), input_sides(reading)
    resized = [body.let(f"resized_{side}", value) for side, value in zip(SIDES, _resized(reading, body), strict=True)]
    placement = body.new("placement")
    wholes = [placement.member(f"resized_{side}", INT) for side in SIDES]
    for at in (0, 1) if reading.input_size else ():
        rounded = resized[at] if resize in ("letterbox", "letterbox-darknet") else maths("rint", resized[at])
        most = constant("LONGEST_SIDE", 2**24) if resize == "crop" else canvas[at]
        body.set(wholes[at], resized[at] if resized[at].is_whole else to_int(rounded, 1, most))
    for at in (0, 1) if reading.input_size else ():
        before = -((wholes[at] - canvas[at]) // 2) if resize == "crop" else (canvas[at] - wholes[at]) // 2
        body.set(placement.member(("left", "top")[at], INT), before if _is_centred(reading) else 0)
    for at in (0, 1):
        body.set(photo_sides()[at], PHOTO[at])
    for at in (0, 1):
        body.set(gains()[at], resized[at] / PHOTO[at])
    for at in (0, 1) if _is_centred(reading) else ():
        half_gap = (canvas[at] - resized[at]) / 2
        body.set(
            pads(reading)[at],
            placement.member(("left", "top")[at], INT) if resize == "letterbox" and reading.input_size else half_gap,
        )
    for at in (0, 1) if reading.input_size and reading.binding.mask_block else ():
        body.set(placement.member(f"covered_{SIDES[at]}"), maths("floor", resized[at] + 1e-6))
    doc = "Return how to put a photo of this size into the network's input."
    doc += " Halves round to the even side." * (resize == "letterbox")
    return body.function("place", doc, placement, is_scalar=True, is_precise=True, is_public=True)


def _resized(reading: Reading, body: Body) -> Sequence[Expr]:
    """Return the photo's width and height in the input's pixels."""
    resize, canvas, given = resize_of(reading), input_sides(reading), reading.spec.resized_size
    if given:
        return [constant(f"RESIZED_{side.upper()}", length) for side, length in zip(SIDES, given[::-1], strict=True)]
    if resize in ("stretch", "none"):
        return canvas if resize == "stretch" else PHOTO
    ratios = [canvas[at] / PHOTO[at] for at in (0, 1)]
    ratio = body.let("ratio", larger(*ratios) if resize == "crop" else smaller(*ratios))
    scaled = [side * ratio for side in PHOTO]
    if resize == "crop":
        return scaled
    if resize == "letterbox":
        return [larger(maths("rint", side), 1) for side in scaled]
    if resize in ("letterbox-darknet", "letterbox-insightface"):  # which round down, after an exact product
        is_wide = body.let("is_wide", ratios[0] <= ratios[1])
        across = maths("floor", _product(PHOTO[0], canvas[1]) / PHOTO[1])
        down = maths("floor", _product(PHOTO[1], canvas[0]) / PHOTO[0])
        height = body.let("whole_height", larger(where(is_wide, down, canvas[1]), 1))
        if resize == "letterbox-insightface":
            return [PHOTO[0] * height / PHOTO[1], height]
        return [larger(where(is_wide, canvas[0], across), 1), height]
    fitted = [smaller(side, limit) for side, limit in zip(scaled, canvas, strict=True)]
    if resize != "pad":
        return fitted
    is_unscaled = body.let("is_only_padded", _is_only_padded(reading))
    return [where(is_unscaled, PHOTO[at], fitted[at]) for at in (0, 1)]


def _product(a: Expr, b: Expr) -> Expr:
    """Multiply integers as real numbers, which cannot overflow."""
    return Expr("to_real", "real", (a,)) * b


def _is_only_padded(reading: Reading) -> Expr:
    gaps = [limit - side for side, limit in zip(PHOTO, input_sides(reading), strict=True)]
    return all_of(*(test for gap in gaps for test in (gap >= 0, gap < geometry.WHOLE_CELLS)))


def photo_check(reading: Reading, only_size: geometry.Size | None) -> tuple[Function, str | None]:
    """Return the function that says whether boxes can be placed on a photo, and in words any limit on photos."""
    (width, height), canvas = PHOTO, input_sides(reading)
    conditions, demand = [width > 0, height > 0], None
    if not reading.resize and reading.binding.is_list and not reading.normalized:
        only_size = only_size or reading.input_size
    if only_size:
        conditions = [width.equals(only_size[1]), height.equals(only_size[0])]
        demand = f"it must be {geometry.size_text(only_size)}"
    elif not reading.resize:
        conditions.append(_product(width, canvas[1]).equals(_product(height, canvas[0])))
        demand = "it must have the input's shape, or else generate the decoder with --resize"
    elif reading.resize == "pad" and not reading.spec.resized_size:
        is_alike = maths("abs", canvas[0] / width - canvas[1] / height) <= 1e-5 * canvas[1] / height
        conditions.append(any_of(is_alike, _is_only_padded(reading)))
        demand = f"it must have the input's shape, or be less than {geometry.WHOLE_CELLS} pixels short of its sides"
        demand += "; or else generate the decoder with --resize letterbox-top-left"
    doc = "Return whether boxes can be placed on a photo of this size."
    return Body().function("can_place", doc, all_of(*conditions), is_scalar=True, is_precise=True), demand


def on_photo(reading: Reading, value: Expr, axis: int) -> Expr:
    return (value - pads(reading)[axis]) / gains()[axis]


def move_to_photo(reading: Reading) -> Function:
    body, extras, sides = Body(), reading.plan.extras, photo_sides()
    if extras.kind == Extra.ANGLE:
        _move_oriented(reading, body)
    for at, corner in enumerate(() if extras.kind == Extra.ANGLE else corners_of(BOX)):
        if reading.binding.mask_block:
            body.set(BOX.member(f"input_{CORNERS[at]}"), corner)
        moved = on_photo(reading, corner, at % 2)
        body.set(corner, clamp(moved, 0, sides[at % 2]) if reading.clip else moved)
    if extras.kind == Extra.KEYPOINTS:
        is_clipped = reading.clip and (not reading.spec.keypoints or reading.spec.keypoints.clip)
        with body.loop("k", constant("KEYPOINTS", extras.fields // extras.point_size, is_public=True)) as k:
            for at, axis in enumerate(AXES):
                moved = on_photo(reading, point := BOX.member(f"keypoint_{axis}", "real[]")[k], at)
                body.set(point, clamp(moved, 0, sides[at]) if is_clipped else moved)
    return body.function("move_to_photo", "Move a box from the input's pixels to the photo's.")


def _move_oriented(reading: Reading, body: Body) -> None:
    centre, size = [BOX.member(f"c{axis}") for axis in AXES], [BOX.member(side) for side in SIDES]
    for at in (0, 1):
        body.set(centre[at], on_photo(reading, centre[at], at))
        body.set(size[at], size[at] / gains()[at])
    turns = [maths(name, BOX.member("angle")) for name in ("cos", "sin")]
    for at, axis in enumerate(AXES):
        reach = body.let(
            f"reach_{axis}", (maths("abs", size[0] * turns[at]) + maths("abs", size[1] * turns[1 - at])) / 2
        )
        body.set(corners_of(BOX)[at], centre[at] - reach)
        body.set(corners_of(BOX)[at + 2], centre[at] + reach)
