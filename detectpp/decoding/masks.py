"""Instance masks at the picture's size: which pixels to make, and which cells of a map each one blends.

The map is a mix of prototypes, or one that the model gave for that object alone.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detectpp import devices
from detectpp.core import geometry
from detectpp.core.array_types import Array, Tensor
from detectpp.core.arrays import check_size
from detectpp.core.geometry import Size, size_text
from detectpp.decoding.reading import Reading
from detectpp.decoding.taps import Space, taps_of_boxes, taps_of_picture
from detectpp.detections import Detections
from detectpp.devices.plans import Masks
from detectpp.errors import InputError
from detectpp.models.spec import Field

_LARGEST_BOX_MASK = 64
"""Detectors give 14, 28 or 56 cells across a box. A larger map has been pasted into a picture already."""


class Objects(NamedTuple):
    """One image's survivors, and the part of the frame's tensor that holds their maps or the prototypes."""

    found: Detections
    input_boxes: Array
    rows: Array
    coefficients: Array | None
    maps: Tensor


def with_masks(reading: Reading, objects: Objects, device: devices.DeviceChoice) -> Detections:
    """Return the detections with their masks, and without those that the framework drops for having none."""
    found, rule = objects.found, reading.spec.masks
    if not len(found):
        return replace(found, masks=np.zeros((0, *(found.canvas or (0, 0))), bool))
    if not rule:
        return _with_own_masks(reading, objects, device)
    masks, has_pixels = _from_prototypes(reading, objects, _space_of(found), device)
    found.masks = masks
    if not rule.drop_empty or has_pixels.all():
        return found
    if found.image_size and found.input_size:  # it is the mask in the input that counts, with the padding
        at = np.flatnonzero(~has_pixels)
        assert objects.coefficients is not None
        boxes = objects.input_boxes[at]
        again = Objects(replace(found[at], xyxy=boxes), boxes, at, objects.coefficients[at], objects.maps)
        has_pixels[at] = _from_prototypes(reading, again, Space(found.input_size, found.input_size), device)[1]
    return found[has_pixels]


def prototype_grid(reading: Reading, input_size: Size) -> Size:
    block, rule, (height, width) = reading.binding.prototypes, reading.spec.masks, input_size
    assert block and rule
    return (block.height, block.width) if "h" in block.axes else (height // rule.stride, width // rule.stride)


def spans_a_box(grid: Size, canvas: Size | None) -> bool:
    """Return whether an object's own map of probabilities covers only its box, and not the whole picture."""
    return max(grid) <= _LARGEST_BOX_MASK and grid != canvas


def _space_of(found: Detections) -> Space:
    assert found.canvas
    if not (found.image_size and found.input_size):
        return Space(found.canvas, found.canvas)
    return Space(found.image_size, found.input_size, found.resize or "stretch", found.resized_size)


def _from_prototypes(
    reading: Reading, objects: Objects, space: Space, device: devices.DeviceChoice
) -> tuple[Array, Array]:
    """A pixel, or a cell, belongs to a box when `x1 <= x < x2` and `y1 <= y < y2`."""
    block, rule, (height, width) = reading.binding.prototypes, reading.spec.masks, space.input_size
    assert block and rule and objects.coefficients is not None
    grid = prototype_grid(reading, space.input_size)
    cell, boxes = np.array([width / grid[1], height / grid[0]] * 2), objects.found.xyxy
    if rule.crop_first:  # resizing then spreads a mask by up to a cell
        boxes = geometry.place(*space).to_image(objects.input_boxes + cell * [-1, -1, 2, 2])
    view, crops = block.view, _crops(boxes, space)
    steps, quant = (view.field_step, view.cell_step), reading.quant[view.tensor]
    plan = Masks(len(crops), block.channels, *grid, *steps, *quant, rule.crop_first)
    inputs = [objects.maps, objects.coefficients, (objects.input_boxes / cell).astype(np.float32)]
    return _cut(plan, inputs, crops, taps_of_picture(space, grid), space.canvas, device)


def _with_own_masks(reading: Reading, objects: Objects, device: devices.DeviceChoice) -> Detections:
    block, found, are_logits = reading.binding.object_masks, objects.found, reading.binding.has(Field.MASK_LOGITS)
    assert block
    grid = block.height, block.width
    is_of_boxes = not are_logits and spans_a_box(grid, found.canvas)
    if not found.canvas and is_of_boxes:
        raise InputError("masks need a picture to lie in; give `image_size` or `input_size`")
    found = found if found.canvas else replace(found, input_size=grid)
    space = _space_of(found)
    if is_of_boxes:
        boxes = objects.input_boxes  # which are not clipped
        if found.image_size:
            own = Space(found.image_size, found.input_size or (1, 1), found.resize or "stretch", found.resized_size)
            boxes = geometry.place(*own).to_image(boxes)
        crops = _crops(boxes - 0.5, space)
        crops[:, 6:], taps = taps_of_boxes(boxes, crops[:, :4], grid)
    else:
        if not are_logits and grid == space.canvas:
            space = Space(grid, grid)
        elif not are_logits and grid != space.input_size:
            raise InputError(
                f"the masks are {size_text(grid)}, and neither the photo nor the input is; "
                "check `image_size`, `input_size` and `resize`"
            )
        crops = _crops(np.tile([0, 0, *space.canvas[::-1]], (len(found), 1)), space)
        taps = taps_of_picture(space, grid)
    crops[:, 5] = objects.rows * block.cells
    plan = Masks(len(crops), 1, *grid, 0, 1, *reading.quant[block.view.tensor], level=0 if are_logits else 0.5)
    inputs = [objects.maps, np.ones((len(crops), 1), np.float32), np.zeros((len(crops), 4), np.float32)]
    return replace(found, masks=_cut(plan, inputs, crops, taps, space.canvas, device)[0])


def _crops(boxes: Array, space: Space) -> Array:
    """Return the rows of `crops` in `masks.cl`, for the pixels of these boxes that the network saw."""
    if space.canvas[0] * space.canvas[1] > geometry.MAX_PIXELS:
        raise InputError(f"masks of {size_text(space.canvas)} are past the limit of {geometry.MAX_PIXELS:,} pixels")
    low, high = _seen_part(space)
    crops = np.zeros((len(boxes), 8), np.int32)
    crops[:, :4] = np.minimum(np.maximum(np.ceil(boxes), low), high)
    np.maximum(crops[:, :2], crops[:, 2:4], out=crops[:, 2:4])
    return crops


def _seen_part(space: Space) -> tuple[list[int], list[int]]:
    """Return the least and the greatest corners of a box, in the part of the picture that lay in the input."""
    height, width = space.canvas
    if space.resize not in ("crop", "none"):
        return [0] * 4, [width, height] * 2
    corners = geometry.place(*space).to_image(np.array([(0, 0), space.input_size[::-1]]))
    low, high = np.rint(corners).clip(0, (width, height)).astype(int).tolist()
    return low * 2, high * 2


def _cut(
    plan: Masks, inputs: list[Tensor], crops: Array, taps: list[Array], canvas: Size, device: devices.DeviceChoice
) -> tuple[Array, Array]:
    """Run the plan. Return `(N, height, width)` masks, and which of them have any pixel."""
    masks, has_pixels = np.zeros((len(crops), *canvas), bool), np.zeros(len(crops), bool)
    areas = (crops[:, 2] - crops[:, 0]).astype(int) * (crops[:, 3] - crops[:, 1])
    if not (total := int(areas.sum())):
        return masks, has_pixels
    check_size("the masks' boxes", (total,))
    crops[:, 4] = areas.cumsum() - areas
    are_whole = total == masks.size
    pixels = masks.reshape(-1) if are_whole else np.empty(total, bool)
    devices.select(device, inputs[:1]).run(plan, [*inputs, crops, *taps], [pixels.view(np.uint8)])
    for at, (left, top, right, bottom, start) in enumerate(crops[:, :5].tolist()):
        own = pixels[start : start + (right - left) * (bottom - top)]
        has_pixels[at] = own.size and own[own.argmax()]  # which stops at the first
        if not are_whole:
            masks[at, top:bottom, left:right] = own.reshape(bottom - top, right - left)
    return masks, has_pixels
