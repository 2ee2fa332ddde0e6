"""Runs a reading on a device, and maps the boxes that NMS keeps to the photo."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from detectpp import ops
from detectpp.core import geometry
from detectpp.core.array_types import Array, Tensor
from detectpp.core.geometry import Size
from detectpp.core.timing import stage
from detectpp.decoding import masks
from detectpp.decoding.frame import of_one_image
from detectpp.decoding.reading import Reading, plan_for
from detectpp.detections import Detections
from detectpp.devices import DeviceChoice
from detectpp.devices.decode_plan import DecodePlan
from detectpp.devices.selection import CANDIDATE, KeptBoxes
from detectpp.errors import InputError
from detectpp.ops.execute import detect
from detectpp.ops.nms import TWO_PASS_METHODS


def decode(
    reading: Reading,
    tensors: Sequence[Tensor],
    image_sizes: Sequence[Size | None],
    device: DeviceChoice,
) -> list[Detections]:
    """Decode a frame's tensors, and return a `Detections` for each image of the batch."""
    batch = len(image_sizes)
    is_one_size = batch == 1 or len(set(image_sizes)) == 1
    if batch and not is_one_size and reading.needs_photo:
        return _decode_separately(reading, tensors, image_sizes, device)
    plan = plan_for(reading, image_sizes[0] if batch and reading.needs_photo else None, batch)
    survivors = detect(plan, reading.suppression, tensors, device)
    if survivors.extras is None and plan.extras.are_gathered:
        survivors = survivors._replace(extras=np.empty((0, plan.extras.fields), np.float32))
    if reading.nms in TWO_PASS_METHODS:
        survivors = _two_pass_nms(reading, survivors, device)
    kept, extras, image_slices = survivors.candidates, survivors.extras, survivors.images
    if len(kept) and not (reading.pyramid.input_size and reading.binding.resize):
        _check_can_be_mapped(reading, image_sizes)

    with stage("map to the picture"):
        if is_one_size:  # mapping the whole batch at once is faster
            together = _detections(reading, plan, kept, extras, image_sizes[0])
            results = [together] if batch == 1 else [together[rows] for rows in image_slices]
        else:
            results = [
                _detections(reading, plan, kept[rows], None if extras is None else extras[rows], size)
                for rows, size in zip(image_slices, image_sizes, strict=True)
            ]
        if mask_tensor := reading.binding.mask_tensor:
            results = _with_masks(reading, plan, results, survivors, tensors[mask_tensor.tensor_index], device)
    return results


def _decode_separately(
    reading: Reading, tensors: Sequence[Tensor], image_sizes: Sequence[Size | None], device: DeviceChoice
) -> list[Detections]:
    """Decode a batch one image at a time, because each photo size needs its own plan."""
    batch = len(image_sizes)
    return [
        decode(reading, of_one_image(tensors, batch, image), [size], device)[0]
        for image, size in enumerate(image_sizes)
    ]


def _with_masks(
    reading: Reading,
    plan: DecodePlan,
    results: list[Detections],
    survivors: KeptBoxes,
    maps: Tensor,
    device: DeviceChoice,
) -> list[Detections]:
    """Return each image's detections with instance masks. `maps` is the frame's tensor of prototypes or masks."""
    batch, with_masks = len(results), []
    for image, (detections, image_slice) in enumerate(zip(results, survivors.images, strict=True)):
        kept = survivors.candidates[image_slice]
        rows = kept["index"] // plan.scoring.classes
        coefficients = None if survivors.extras is None else survivors.extras[image_slice]
        image_maps = maps.reshape(batch, maps.size // batch)[image]
        objects = masks.Objects(detections, _input_boxes(plan, kept), rows, coefficients, image_maps)
        with_masks.append(masks.with_masks(reading, objects, device))
    return with_masks


def _check_can_be_mapped(reading: Reading, image_sizes: Sequence[Size | None]) -> None:
    """Raise InputError if the boxes depend on the input size or the resize method, and that is unknown."""
    if reading.needs_no_size and (all(image_sizes) or not reading.in_fractions):
        return
    size, photos = reading.input_size, list(filter(None, image_sizes))
    if not size:
        _check_needs_no_input_size(reading, has_photos=bool(photos))
        return
    examples = "letterbox or stretch"
    if reading.binding.is_list and not reading.normalized:  # such a list may already be in the photo's pixels
        needs_resize = any(photo != size for photo in photos)
        examples += ", or none if they are in the photo's pixels"
    else:  # all methods agree if the photo has the input's aspect ratio
        needs_resize = any(photo[0] * size[1] != photo[1] * size[0] for photo in photos)
    if needs_resize:
        raise InputError(f"these boxes do not show how the photo was resized; give `resize`, such as {examples}")


def _check_needs_no_input_size(reading: Reading, has_photos: bool) -> None:
    """Raise InputError if the boxes need the input size: they are fractions of it, or must be mapped to a photo."""
    lacks_resize = has_photos and not reading.resize
    if lacks_resize and not reading.in_fractions and reading.binding.is_list:
        raise InputError(
            "a list does not show whose pixels it is in; give `resize` none if they are the photo's, "
            "or else `input_size` and `resize`"
        )
    if reading.in_fractions or has_photos:
        raise InputError(unknown_size(reading) + (" and `resize`" if lacks_resize else ""))


def unknown_size(reading: Reading) -> str:
    """Return the message that asks for the input's size."""
    if reading.binding.is_list:
        return "a list does not show the size of the network's input; give `input_size`"
    if reading.binding.export.decoded and reading.spec.priors.levels:
        return f"the input's size does not follow from {reading.binding.rows} rows; give `input_size`"
    return "the input's size is not known; give `input_size`"


def nothing(reading: Reading, image_size: Size | None) -> Detections:
    """Return an empty `Detections` with the same fields and sizes as the reading's other results."""
    extras = np.empty((0, reading.plan.extras.fields), np.float32)
    detections = _detections(reading, reading.plan, np.empty(0, CANDIDATE), extras, image_size)
    return (
        replace(detections, masks=np.zeros((0, *(detections.canvas or (0, 0))), bool))
        if reading.binding.mask_tensor
        else detections
    )


def _two_pass_nms(reading: Reading, candidates: KeptBoxes, device: DeviceChoice) -> KeptBoxes:
    """Run merging or weighted NMS on each image's candidates."""
    selection, rows, extras, image_slices, count = reading.spec.selection, [], [], [], 0
    for image_slice in candidates.images:
        image_candidates = candidates.candidates[image_slice]
        values = None if candidates.extras is None else candidates.extras[image_slice]
        nms = ops.merge_nms if reading.nms == "merge" else partial(ops.weighted_nms, values=values)
        blended = nms(
            image_candidates["box"],
            image_candidates["score"],
            None if selection.agnostic else image_candidates["class_id"],
            overlap_measure=selection.overlap_measure,
            iou_threshold=selection.iou_threshold,
            max_output=-1 if selection.max_detections is None else selection.max_detections,
            pixel_offset=selection.pixel_offset,
            device=device,
        )
        rows.append(image_candidates[blended.keep])
        rows[-1]["box"] = blended.boxes
        if values is not None:
            extras.append(blended.values if isinstance(blended, ops.Blended) else values[blended.keep])
        image_slices.append(slice(count, count + len(blended.keep)))
        count += len(blended.keep)
    if not image_slices:
        return candidates
    return KeptBoxes(
        np.concatenate(rows), image_slices, 0, None if candidates.extras is None else np.concatenate(extras)
    )


def _input_boxes(plan: DecodePlan, kept: Array) -> Array:
    """Return a copy of the kept boxes in input pixels, undoing any scaling that was applied for NMS."""
    scale_x, scale_y = plan.bounds.scale_x, plan.bounds.scale_y
    if scale_x == scale_y == 1:
        return kept["box"].copy()
    return np.asarray(kept["box"] / np.array([scale_x, scale_y] * 2, np.float32))


def _detections(
    reading: Reading,
    plan: DecodePlan,
    kept: Array,
    extras: Array | None,
    image_size: Size | None,
) -> Detections:
    """Return the kept candidates as `Detections`: labelled, mapped to the photo and clipped."""
    spec, input_size = reading.binding.spec, reading.pyramid.input_size
    xyxy, keypoints, obb = _input_boxes(plan, kept), None, None
    if spec.angle:
        obb = np.column_stack([xyxy, kept["angle"]])
        xyxy = geometry.enclosing_boxes(obb)
    elif spec.keypoints and extras is not None:
        keypoints = extras.reshape(len(kept), reading.binding.widths.keypoints, plan.extras.point_size)
    scores, class_ids = kept["score"].copy(), kept["class_id"].copy()
    labels = list(map(reading.labels.__getitem__, class_ids.tolist()))
    detections = Detections(
        xyxy, scores, class_ids, labels, keypoints, obb, None, None, input_size, reading.resize, spec.resized_size
    )
    if image_size and len(kept):
        detections = detections.on_photo(image_size, input_size or (1, 1), reading.resize or "stretch")
    elif image_size:
        detections.image_size = image_size
    if reading.clip and len(kept):
        detections.clip(keypoints=not spec.keypoints or spec.keypoints.clip)
    return detections
