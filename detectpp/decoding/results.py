"""Running a reading on a device, and mapping what survives to the photo."""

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
    """A `Detections` for each image of the batch."""
    batch = len(image_sizes)
    are_alike = batch == 1 or len(set(image_sizes)) == 1
    if batch and not are_alike and reading.needs_photo:
        images = [[tensor.reshape(batch, -1)[image] for tensor in tensors] for image in range(batch)]
        return [decode(reading, one, [size], device)[0] for one, size in zip(images, image_sizes, strict=True)]
    plan = plan_for(reading, image_sizes[0] if batch and reading.needs_photo else None, batch)
    survivors = detect(plan, reading.suppression, tensors, device)
    if survivors.extras is None and plan.extras.are_gathered:
        survivors = survivors._replace(extras=np.empty((0, plan.extras.fields), np.float32))
    if reading.nms in TWO_PASS_METHODS:
        survivors = _blended(reading, survivors, device)
    kept, extras, parts = survivors.candidates, survivors.extras, survivors.images
    if len(kept) and not (reading.pyramid.input_size and reading.binding.resize):
        _check_can_be_placed(reading, image_sizes)

    with stage("map to the picture"):
        if batch and are_alike:  # then all at once is faster
            together = _detections(reading, plan, kept, extras, image_sizes[0])
            results = [together] if batch == 1 else [together[part] for part in parts]
        else:
            results = [
                _detections(reading, plan, kept[part], None if extras is None else extras[part], size)
                for part, size in zip(parts, image_sizes, strict=True)
            ]
        if block := reading.binding.mask_block:
            for image, (found, part) in enumerate(zip(results, parts, strict=True)):
                rows, maps = kept[part]["index"] // plan.scoring.classes, tensors[block.view.tensor]
                own = None if extras is None else extras[part]
                objects = masks.Objects(found, _in_input(plan, kept[part]), rows, own, _of_image(maps, image, batch))
                results[image] = masks.with_masks(reading, objects, device)
    return results


def _of_image(tensor: Tensor, image: int, batch: int) -> Tensor:
    return tensor.reshape(batch, tensor.size // batch)[image]


def _check_can_be_placed(reading: Reading, image_sizes: Sequence[Size | None]) -> None:
    """The input's size, and how the photo was resized, are asked for only if the boxes depend on them."""
    size, resize, photos = reading.input_size, reading.resize, list(filter(None, image_sizes))
    if reading.needs_no_size and (all(image_sizes) or not reading.in_fractions):
        return
    if not size and not resize and photos and not reading.in_fractions and reading.binding.is_list:
        raise InputError(
            "a list does not show whose pixels it is in; give `resize` none if they are the photo's, "
            "or else `input_size` and `resize`"
        )
    if not size and (reading.in_fractions or photos):
        raise InputError(unknown_size(reading) + (" and `resize`" if photos and not resize else ""))
    if not size:
        return
    is_pixel_list = reading.binding.is_list and not reading.normalized  # which may be in the photo's pixels already
    if any(photo != size if is_pixel_list else photo[0] * size[1] != photo[1] * size[0] for photo in photos):
        examples = "letterbox or stretch" + (", or none if they are in the photo's pixels" if is_pixel_list else "")
        raise InputError(f"these boxes do not show how the photo was resized; give `resize`, such as {examples}")


def unknown_size(reading: Reading) -> str:
    """Return the message that asks for the input's size."""
    if reading.binding.is_list:
        return "a list does not show the size of the network's input; give `input_size`"
    if reading.binding.export.decoded and reading.spec.priors.levels:
        return f"the input's size does not follow from {reading.binding.rows} rows; give `input_size`"
    return "the input's size is not known; give `input_size`"


def nothing(reading: Reading, image_size: Size | None) -> Detections:
    extras = np.empty((0, reading.plan.extras.fields), np.float32)
    found = _detections(reading, reading.plan, np.empty(0, CANDIDATE), extras, image_size)
    return replace(found, masks=np.zeros((0, *(found.canvas or (0, 0))), bool)) if reading.binding.mask_block else found


def _blended(reading: Reading, candidates: KeptBoxes, device: DeviceChoice) -> KeptBoxes:
    selection, rows, extras, parts, count = reading.spec.selection, [], [], [], 0
    for part in candidates.images:
        own = candidates.candidates[part]
        values = None if candidates.extras is None else candidates.extras[part]
        blended = (ops.merge_nms if reading.nms == "merge" else partial(ops.weighted_nms, values=values))(
            own["box"],
            own["score"],
            None if selection.agnostic else own["class_id"],
            overlap_measure=selection.overlap_measure,
            iou_threshold=selection.iou_threshold,
            max_output=-1 if selection.max_detections is None else selection.max_detections,
            pixel_offset=selection.pixel_offset,
            device=device,
        )
        rows.append(own[blended.keep])
        rows[-1]["box"] = blended.boxes
        if values is not None:
            extras.append(blended.values if isinstance(blended, ops.Blended) else values[blended.keep])
        parts.append(slice(count, count := count + len(blended.keep)))
    if not parts:
        return candidates
    return KeptBoxes(np.concatenate(rows), parts, 0, None if candidates.extras is None else np.concatenate(extras))


def _in_input(plan: DecodePlan, kept: Array) -> Array:
    """The candidates' boxes, back from the space in which NMS measured them."""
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
    spec, input_size = reading.binding.spec, reading.pyramid.input_size
    xyxy, keypoints, obb = _in_input(plan, kept), None, None
    if spec.angle:
        obb = np.column_stack([xyxy, kept["angle"]])
        xyxy = geometry.enclosing_boxes(obb)
    elif spec.keypoints and extras is not None:
        keypoints = extras.reshape(len(kept), reading.binding.widths.keypoints, plan.extras.point_size)
    scores, class_ids = kept["score"].copy(), kept["class_id"].copy()
    labels = list(map(reading.labels.__getitem__, class_ids.tolist()))
    found = Detections(
        xyxy, scores, class_ids, labels, keypoints, obb, None, None, input_size, reading.resize, spec.resized_size
    )
    if image_size and len(kept):
        found = found.on_photo(image_size, input_size or (1, 1), reading.resize or "stretch")
    elif image_size:
        found.image_size = image_size
    if reading.clip and len(kept):
        found.clip(keypoints=not spec.keypoints or spec.keypoints.clip)
    return found
