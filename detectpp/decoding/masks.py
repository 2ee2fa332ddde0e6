"""Makes instance masks at the picture's size, by choosing the pixels to compute and the map cells that each blends.

An object's map is either a weighted sum of the prototypes, or a map that the model gave for that object alone.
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
    """One image's detections after NMS, with that image's part of the tensor of masks or prototypes."""

    detections: Detections
    input_boxes: Array  # in input pixels, not clipped to the photo
    rows: Array  # each detection's row in the tensors
    coefficients: Array | None
    maps: Tensor


def with_masks(reading: Reading, objects: Objects, device: devices.DeviceChoice) -> Detections:
    """Return the detections with their masks. If the framework drops objects with empty masks, so does this."""
    detections, mask_spec = objects.detections, reading.spec.masks
    if not len(detections):
        return replace(detections, masks=np.zeros((0, *(detections.canvas or (0, 0))), bool))
    if not mask_spec:
        return _with_object_masks(reading, objects, device)
    masks, has_pixels = _from_prototypes(reading, objects, _space_of(detections), device)
    detections.masks = masks
    if not mask_spec.drop_empty or has_pixels.all():
        return detections
    if detections.image_size and detections.input_size:  # the framework tests the mask in the padded input
        empty = np.flatnonzero(~has_pixels)
        assert objects.coefficients is not None
        boxes = objects.input_boxes[empty]
        in_input = Objects(
            replace(detections[empty], xyxy=boxes), boxes, empty, objects.coefficients[empty], objects.maps
        )
        has_pixels[empty] = _from_prototypes(
            reading, in_input, Space(detections.input_size, detections.input_size), device
        )[1]
    return detections[has_pixels]


def prototype_grid(reading: Reading, input_size: Size) -> Size:
    """Return the `(height, width)` of the prototypes, in cells."""
    tensor, mask_spec, (height, width) = reading.binding.prototypes, reading.spec.masks, input_size
    assert tensor and mask_spec
    return (
        (tensor.height, tensor.width) if "h" in tensor.axes else (height // mask_spec.stride, width // mask_spec.stride)
    )


def spans_a_box(grid: Size, canvas: Size | None) -> bool:
    """Return True if an object's own mask of this size covers only its box, and not the whole picture."""
    return max(grid) <= _LARGEST_BOX_MASK and grid != canvas


def _space_of(detections: Detections) -> Space:
    """Return the picture that the detections' masks are made in."""
    assert detections.canvas
    if not (detections.image_size and detections.input_size):
        return Space(detections.canvas, detections.canvas)
    return Space(detections.image_size, detections.input_size, detections.resize or "stretch", detections.resized_size)


def _from_prototypes(
    reading: Reading, objects: Objects, space: Space, device: devices.DeviceChoice
) -> tuple[Array, Array]:
    """Return the objects' masks, and for each whether it has any pixel.

    A pixel, or a cell, belongs to a box when `x1 <= x < x2` and `y1 <= y < y2`.
    """
    tensor, mask_spec, (height, width) = reading.binding.prototypes, reading.spec.masks, space.input_size
    assert tensor and mask_spec and objects.coefficients is not None
    grid = prototype_grid(reading, space.input_size)
    cell, boxes = np.array([width / grid[1], height / grid[0]] * 2), objects.detections.xyxy
    if mask_spec.crop_first:  # resizing then spreads a mask by up to a cell
        boxes = geometry.place(*space).to_image(objects.input_boxes + cell * [-1, -1, 2, 2])
    view, crops = tensor.view, _crops(boxes, space)
    steps, quant = (view.field_step, view.cell_step), reading.quant[view.tensor]
    plan = Masks(len(crops), tensor.channels, *grid, *steps, *quant, mask_spec.crop_first)
    inputs = [objects.maps, objects.coefficients, (objects.input_boxes / cell).astype(np.float32)]
    return _run_plan(plan, inputs, crops, taps_of_picture(space, grid), space.canvas, device)


def _with_object_masks(reading: Reading, objects: Objects, device: devices.DeviceChoice) -> Detections:
    """Return the detections with masks, for a model that gives a separate map for each object."""
    tensor, detections, are_logits = (
        reading.binding.object_masks,
        objects.detections,
        reading.binding.has(Field.MASK_LOGITS),
    )
    assert tensor
    grid = tensor.height, tensor.width
    covers_boxes = not are_logits and spans_a_box(grid, detections.canvas)
    if not detections.canvas and covers_boxes:
        raise InputError("masks need a picture to lie in; give `image_size` or `input_size`")
    detections = detections if detections.canvas else replace(detections, input_size=grid)
    space = _space_of(detections)
    if covers_boxes:
        boxes = objects.input_boxes
        if detections.image_size:
            photo_space = Space(
                detections.image_size,
                detections.input_size or (1, 1),
                detections.resize or "stretch",
                detections.resized_size,
            )
            boxes = geometry.place(*photo_space).to_image(boxes)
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
        crops = _crops(np.tile([0, 0, *space.canvas[::-1]], (len(detections), 1)), space)
        taps = taps_of_picture(space, grid)
    crops[:, 5] = objects.rows * tensor.cells
    plan = Masks(len(crops), 1, *grid, 0, 1, *reading.quant[tensor.tensor_index], level=0 if are_logits else 0.5)
    inputs = [objects.maps, np.ones((len(crops), 1), np.float32), np.zeros((len(crops), 4), np.float32)]
    return replace(detections, masks=_run_plan(plan, inputs, crops, taps, space.canvas, device)[0])


def _crops(boxes: Array, space: Space) -> Array:
    """Return the `crops` argument of `masks.cl`: for each box, its pixels that were inside the network's input."""
    if space.canvas[0] * space.canvas[1] > geometry.MAX_PIXELS:
        raise InputError(f"masks of {size_text(space.canvas)} are past the limit of {geometry.MAX_PIXELS:,} pixels")
    low, high = _seen_part(space)
    crops = np.zeros((len(boxes), 8), np.int32)
    crops[:, :4] = np.minimum(np.maximum(np.ceil(boxes), low), high)
    np.maximum(crops[:, :2], crops[:, 2:4], out=crops[:, 2:4])
    return crops


def _seen_part(space: Space) -> tuple[list[int], list[int]]:
    """Return the lower and upper limits of a box's corners: the part of the picture that was inside the input."""
    height, width = space.canvas
    if space.resize not in ("crop", "none"):
        return [0] * 4, [width, height] * 2
    corners = geometry.place(*space).to_image(np.array([(0, 0), space.input_size[::-1]]))
    low, high = np.rint(corners).clip(0, (width, height)).astype(int).tolist()
    return low * 2, high * 2


def _run_plan(
    plan: Masks, inputs: list[Tensor], crops: Array, taps: list[Array], canvas: Size, device: devices.DeviceChoice
) -> tuple[Array, Array]:
    """Run the plan. Return the `(N, height, width)` masks, and for each whether it has any pixel."""
    masks, has_pixels = np.zeros((len(crops), *canvas), bool), np.zeros(len(crops), bool)
    areas = (crops[:, 2] - crops[:, 0]).astype(int) * (crops[:, 3] - crops[:, 1])
    if not (total := int(areas.sum())):
        return masks, has_pixels
    check_size("the masks' boxes", (total,))
    crops[:, 4] = areas.cumsum() - areas
    cover_canvas = total == masks.size
    pixels = masks.reshape(-1) if cover_canvas else np.empty(total, bool)
    devices.select(device, inputs[:1]).run(plan, [*inputs, crops, *taps], [pixels.view(np.uint8)])
    for index, (left, top, right, bottom, start) in enumerate(crops[:, :5].tolist()):
        crop = pixels[start : start + (right - left) * (bottom - top)]
        has_pixels[index] = (
            crop.size and crop[crop.argmax()]
        )  # argmax stops at the first True, so it is faster than any()
        if not cover_canvas:
            masks[index, top:bottom, left:right] = crop.reshape(bottom - top, right - left)
    return masks, has_pixels
