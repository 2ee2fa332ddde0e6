"""Builds the formulas that place the photo in the input, as `geometry.place` does, and map boxes back to the photo."""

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
    keypoint_count,
    photo_sides,
)
from detectpp.codegen.functions import Body, Function
from detectpp.core import geometry
from detectpp.core.vocabulary import Extra
from detectpp.decoding.reading import Reading

PHOTO = [variable(side, INT) for side in SIDES]
_ORIGIN = [PLACEMENT.member(name, INT) for name in ("left", "top")]


def resize_of(reading: Reading) -> str:
    """Return the resize rule, or "stretch" if it is unknown. `photo_check` then allows only photos where all agree."""
    return reading.resize or "stretch"


def _is_centred(reading: Reading) -> bool:
    return resize_of(reading) in ("letterbox", *geometry.CENTRED)


def pads(reading: Reading) -> list[Expr]:
    """Return the padding to the left of the photo and above it, in input pixels."""
    return [PLACEMENT.member(f"pad_{axis}") if _is_centred(reading) else expr(0) for axis in AXES]


def place(reading: Reading) -> Function:
    """Return the generated function that computes the `placement` record for a photo's size."""
    body, resize, canvas = Body(), resize_of(reading), input_sides(reading)
    resized = [body.let(f"resized_{side}", value) for side, value in zip(SIDES, _resized(reading, body), strict=True)]
    placement = body.new("placement")
    if reading.input_size:
        _set_pixel_rectangle(reading, body, resized)
    for axis in (0, 1):
        body.set(photo_sides()[axis], PHOTO[axis])
    for axis in (0, 1):
        body.set(gains()[axis], resized[axis] / PHOTO[axis])
    if _is_centred(reading):
        has_whole_padding = resize == "letterbox" and reading.input_size
        for axis in (0, 1):
            body.set(pads(reading)[axis], _ORIGIN[axis] if has_whole_padding else (canvas[axis] - resized[axis]) / 2)
    if reading.input_size and reading.binding.mask_tensor:
        for side, length in zip(SIDES, resized, strict=True):
            body.set(placement.member(f"covered_{side}"), maths("floor", length + 1e-6))
    doc = "Return how to put a photo of this size into the network's input."
    if resize == "letterbox":
        doc += " Halves round to the even side."
    return body.function("place", doc, placement, is_scalar=True, is_precise=True, is_public=True)


def _set_pixel_rectangle(reading: Reading, body: Body, resized: Sequence[Expr]) -> None:
    """Set the photo's size and position in whole input pixels, which the caller needs to fill the input."""
    resize, canvas = resize_of(reading), input_sides(reading)
    sizes = [PLACEMENT.member(f"resized_{side}", INT) for side in SIDES]
    for axis, length in enumerate(resized):
        rounded = length if resize in ("letterbox", "letterbox-darknet") else maths("rint", length)
        limit = constant("LONGEST_SIDE", 2**24) if resize == "crop" else canvas[axis]
        body.set(sizes[axis], length if length.is_whole else to_int(rounded, 1, limit))
    for axis, size in enumerate(sizes):
        margin = -((size - canvas[axis]) // 2) if resize == "crop" else (canvas[axis] - size) // 2
        body.set(_ORIGIN[axis], margin if _is_centred(reading) else 0)


def _resized(reading: Reading, body: Body) -> Sequence[Expr]:
    """Return the photo's width and height in the input's pixels."""
    resize, canvas, given_size = resize_of(reading), input_sides(reading), reading.spec.resized_size
    if given_size:
        return [
            constant(f"RESIZED_{side.upper()}", length) for side, length in zip(SIDES, given_size[::-1], strict=True)
        ]
    if resize in ("stretch", "none"):
        return canvas if resize == "stretch" else PHOTO
    ratios = [canvas[axis] / PHOTO[axis] for axis in (0, 1)]
    ratio = body.let("ratio", larger(*ratios) if resize == "crop" else smaller(*ratios))
    scaled = [side * ratio for side in PHOTO]
    if resize == "crop":
        return scaled
    if resize == "letterbox":
        return [larger(maths("rint", side), 1) for side in scaled]
    if resize in ("letterbox-darknet", "letterbox-insightface"):  # these multiply exactly, and then round down
        is_wide = body.let("is_wide", ratios[0] <= ratios[1])
        scaled_width = maths("floor", _product(PHOTO[0], canvas[1]) / PHOTO[1])
        scaled_height = maths("floor", _product(PHOTO[1], canvas[0]) / PHOTO[0])
        height = body.let("whole_height", larger(where(is_wide, scaled_height, canvas[1]), 1))
        if resize == "letterbox-insightface":
            return [PHOTO[0] * height / PHOTO[1], height]
        return [larger(where(is_wide, canvas[0], scaled_width), 1), height]
    fitted = [smaller(side, limit) for side, limit in zip(scaled, canvas, strict=True)]
    if resize != "pad":
        return fitted
    is_unscaled = body.let("is_only_padded", _is_only_padded(reading))
    return [where(is_unscaled, PHOTO[axis], fitted[axis]) for axis in (0, 1)]


def _product(a: Expr, b: Expr) -> Expr:
    """Multiply integers as real numbers, which cannot overflow."""
    return Expr("to_real", "real", (a,)) * b


def _is_only_padded(reading: Reading) -> Expr:
    """Return the condition that the photo is just short of the input's size, so that it is padded but not scaled."""
    gaps = [limit - side for side, limit in zip(PHOTO, input_sides(reading), strict=True)]
    return all_of(*(test for gap in gaps for test in (gap >= 0, gap < geometry.WHOLE_CELLS)))


def photo_check(reading: Reading, only_size: geometry.Size | None) -> tuple[Function, str | None]:
    """Return the generated function that tests whether a photo size is supported, and a text for any restriction."""
    (width, height), canvas = PHOTO, input_sides(reading)
    conditions, restriction = [width > 0, height > 0], None
    if not reading.resize and reading.binding.is_list and not reading.normalized:
        only_size = only_size or reading.input_size
    if only_size:
        conditions = [width.equals(only_size[1]), height.equals(only_size[0])]
        restriction = f"it must be {geometry.size_text(only_size)}"
    elif not reading.resize:
        conditions.append(_product(width, canvas[1]).equals(_product(height, canvas[0])))
        restriction = "it must have the input's shape, or else generate the decoder with --resize"
    elif reading.resize == "pad" and not reading.spec.resized_size:
        has_same_shape = maths("abs", canvas[0] / width - canvas[1] / height) <= 1e-5 * canvas[1] / height
        conditions.append(any_of(has_same_shape, _is_only_padded(reading)))
        restriction = (
            f"it must have the input's shape, or be less than {geometry.WHOLE_CELLS} pixels short of its sides"
        )
        restriction += "; or else generate the decoder with --resize letterbox-top-left"
    doc = "Return whether boxes can be placed on a photo of this size."
    return Body().function("can_place", doc, all_of(*conditions), is_scalar=True, is_precise=True), restriction


def on_photo(reading: Reading, value: Expr, axis: int) -> Expr:
    """Map a coordinate from input pixels to photo pixels."""
    return (value - pads(reading)[axis]) / gains()[axis]


def move_to_photo(reading: Reading) -> Function:
    """Return the generated function that maps `box` and its keypoints from the input to the photo."""
    body, extras, sides = Body(), reading.plan.extras, photo_sides()
    if extras.kind == Extra.ANGLE:
        _move_oriented(reading, body)
    else:
        for index, corner in enumerate(corners_of(BOX)):
            if reading.binding.mask_tensor:
                body.set(BOX.member(f"input_{CORNERS[index]}"), corner)
            moved = on_photo(reading, corner, index % 2)
            body.set(corner, clamp(moved, 0, sides[index % 2]) if reading.clip else moved)
    if extras.kind == Extra.KEYPOINTS:
        is_clipped = reading.clip and (not reading.spec.keypoints or reading.spec.keypoints.clip)
        with body.loop("k", keypoint_count(reading)) as k:
            for axis, name in enumerate(AXES):
                point = BOX.member(f"keypoint_{name}", "real[]")[k]
                moved = on_photo(reading, point, axis)
                body.set(point, clamp(moved, 0, sides[axis]) if is_clipped else moved)
    return body.function("move_to_photo", "Move a box from the input's pixels to the photo's.")


def _move_oriented(reading: Reading, body: Body) -> None:
    """Map an oriented box to the photo, and set its corners to those of the upright box around it."""
    centre, size = [BOX.member(f"c{name}") for name in AXES], [BOX.member(side) for side in SIDES]
    for axis in (0, 1):
        body.set(centre[axis], on_photo(reading, centre[axis], axis))
        body.set(size[axis], size[axis] / gains()[axis])
    cos_sin = [maths(name, BOX.member("angle")) for name in ("cos", "sin")]
    for axis, name in enumerate(AXES):
        extent = maths("abs", size[0] * cos_sin[axis]) + maths("abs", size[1] * cos_sin[1 - axis])
        half_extent = body.let(f"reach_{name}", extent / 2)
        body.set(corners_of(BOX)[axis], centre[axis] - half_extent)
        body.set(corners_of(BOX)[axis + 2], centre[axis] + half_extent)
