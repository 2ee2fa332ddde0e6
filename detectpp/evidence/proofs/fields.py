"""Proofs that each field is what a binding takes it for."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Extra
from detectpp.decoding import slots
from detectpp.decoding.reading import Reading
from detectpp.devices.decode_plan import View
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.sample import FEW_ROWS, Sample, correlations, evenly, median
from detectpp.models.spec import Field

_ROUNDING = 1e-3


def check_padding(reading: Reading, sample: Sample) -> Finding | None:
    binding, part = reading.binding, sample.parts[0]
    for fields, block in zip(binding.layout, part.blocks, strict=True):
        spare = slots.spare_channels(fields, block, part.priors_per_cell, binding.spec, binding.widths)
        if spare and block is not binding.object_masks:
            padding = sample.fields(part._replace(priors_per_cell=1), block.view.skip(block.channels - spare), spare)
            if block.view.block == 1 and np.ptp(evenly(padding)):  # what is left of a block may hold anything
                found = f"the last {spare} of {block.channels} channels vary, so they are not padding"
                return Finding(found, "check `classes`")
            last_class = sample.fields(part, part.views.scores.skip(binding.widths.classes - 1))
            is_open = Field.CLASS in fields and binding.widths.classes != binding.spec.usual_classes
            if is_open and (last_class == padding[0, 0]).all():
                return Finding("the last class would be padding", "give `classes`")
    return None


def check_ones(reading: Reading, sample: Sample) -> Finding | None:
    if view := sample.parts[0].fields.get(Field.ONES):
        ones = sample.spread_fields(lambda part: part.fields[Field.ONES])
        if (np.abs(ones - 1) > max(sample.step(view), _ROUNDING)).any():
            return Finding("the column that should be all ones is not")
    return None


def check_best(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the column before the classes is the best of them, or all ones."""
    if not (view := sample.parts[0].fields.get(Field.BEST)):
        return None
    column = sample.spread_fields(lambda part: part.fields[Field.BEST])[:, 0]
    best = sample.spread_fields(lambda part: part.views.scores, reading.binding.widths.classes).max(1, initial=0)
    if any((np.abs(column - each) <= max(sample.step(view), _ROUNDING)).all() for each in (best, 1)):
        return None
    return Finding("the column before the classes is neither the best of them nor all ones")


def check_masks(reading: Reading, sample: Sample) -> Finding | None:
    if view := sample.parts[0].fields.get(Field.MASK):
        tensor = reading.binding.frame.tensors[view.tensor]
        if tensor.dtype.kind == "f" and (np.abs(evenly(tensor.reshape(-1)) - 0.5) > 0.5 + _ROUNDING).any():
            return Finding("the masks would not be probabilities")
    return None


def check_count(reading: Reading, sample: Sample) -> Finding | None:
    part = sample.parts[0]
    if part.views.filled_rows:
        count = float(sample.fields(part, part.views.filled_rows)[0, 0])
        if not (count.is_integer() and 0 <= count <= part.rows):
            return Finding(f"the count would be {count:g}, of {part.rows} rows")
    return None


def class_ids(sample: Sample) -> Array:
    """Return the class ids of a list's rows that have a score, or else of all that have a box."""
    part = sample.parts[0]
    if not part.views.class_ids:
        return np.empty(0)
    ids, scores = (
        np.concatenate([sample.fields(each, each.fields[field])[:, 0] for each in sample.parts])
        for field in (Field.CLASS_ID, Field.SCORE)
    )
    is_scored = sample.filled & (scores != 0)
    return np.asarray(ids[is_scored if is_scored.any() else sample.filled])


def check_class_ids(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the ids are whole, to within a quantised step. An unused row's may be -1."""
    if view := sample.parts[0].views.class_ids:
        ids, slack = class_ids(sample), max(sample.step(view) % 1, _ROUNDING)
        is_faint_score = (ids != 0) & (np.abs(ids) <= _ROUNDING)
        if ((np.abs(ids - np.rint(ids)) > slack) | (ids < -1 - slack) | is_faint_score).any():
            return Finding("the class ids would not be whole numbers")
        if reading.binding.export.first_class and (np.rint(ids) == 0).any():
            return Finding("a class id is 0, but this list's classes count from 1", "give `model` decoded")
    return None


def check_class_columns(reading: Reading, sample: Sample) -> Finding | None:
    """Check that no class's column holds ids, the best of the other columns, or a keypoint's place."""
    binding, part = reading.binding, sample.parts[0]
    if binding.widths.classes < 2 or not sample.has_many_rows:
        return None
    classes = sample.spread_fields(lambda part: part.views.scores, binding.widths.classes)
    first, last = classes[:, 0], classes[:, -1]
    if np.isin(last, (0, 1)).all() and np.ptp(last) and (first % 1).any():
        return Finding("the last class would hold only 0 and 1, as class ids do")
    if sample.is_smooth and len(set(first.tolist())) > FEW_ROWS and (first == classes[:, 1:].max(1)).all():
        return Finding("the first class would be the best of the others")
    if binding.export.decoded and keypoint_columns(sample, part.views.scores, binding.widths.classes):
        return Finding("some classes follow the boxes, as keypoints do")
    return None


def keypoint_columns(sample: Sample, view: View, count: int) -> list[int]:
    """Return those of a view's fields that follow the boxes' x, with a next field that follows their y."""
    part = sample.parts[0]
    block = next(block for block in part.blocks if block.view.tensor == view.tensor)

    def measure() -> Array:
        columns, boxes = sample.fields(part, block.view, block.channels)[sample.spread[0]], sample.spread_boxes
        boxes = boxes[: len(columns)]
        follows = np.minimum(correlations(columns[:, :-1], boxes[:, 0]), correlations(columns[:, 1:], boxes[:, 1]))
        return np.flatnonzero(follows > 0.8)

    channels = sample.once(("keypoints", part.views.box_first), part, block.view, measure) - view.channel
    return [channel for channel in channels.tolist() if 0 <= channel < count]


def check_keypoints(reading: Reading, sample: Sample) -> Finding | None:
    binding, view = reading.binding, sample.parts[0].views.extras
    if (
        binding.spec.keypoints
        and not binding.spec.keypoints.by_axis
        and view
        and binding.export.decoded
        and sample.has_many_rows
    ):
        _, count, size, _ = binding.widths
        columns = keypoint_columns(sample, view, count * size)
        if columns and (columns[0] or any(column % size for column in columns)):
            return Finding("the keypoints do not follow the boxes", "check `keypoints`")
    return None


def are_off(values: Array) -> bool:
    """Return True if these fields are nearly always off, as the scores of classes are."""
    usual = median(values).max()
    return bool(usual < -4 or (usual < 0.005 and values.min() > -0.03 and values.max() < 1.03))


def check_extras(reading: Reading, sample: Sample) -> Finding | None:
    spec, views = reading.spec, sample.parts[0].views
    if views.extras and views.extras.tensor == views.scores.tensor and sample.is_smooth:
        count = slots.width_of(Field(spec.extra), spec, reading.binding.widths)
        extras = sample.spread_fields(lambda part: part.views.extras, count)
        if are_off(extras) and extras.any():
            name = {Extra.COEFFICIENTS: "mask coefficients", Extra.ANGLE: "angles"}.get(spec.extra, "keypoints")
            return Finding(f"the {name} would look like class scores")
    return None


def check_bins(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the bins of a distance are logits with a peak. They usually span more than 4."""
    bins = reading.binding.widths.bins
    if bins > 1 and not sample.is_random and sample.filled.any():
        if sample.has_many_rows and are_off(sample.spread_boxes[:, 4:]):
            return Finding("the bins would look like class scores")
        if median(np.ptp(sample.spread_boxes.reshape(-1, bins), axis=1)) < 1.5:
            return Finding("the bins would be flat, and point to no distance")
    return None


def check_background_column(reading: Reading, sample: Sample) -> Finding | None:
    column, classes = reading.spec.score.background, reading.binding.widths.classes
    if column is not None and not reading.binding.names_classes and (column >= classes or classes == 1):
        return Finding(f"there are {classes} classes, with the background", "check `background`, or set it to -1")
    return None


def check_prototypes(reading: Reading, sample: Sample) -> Finding | None:
    if reading.spec.masks and not reading.binding.prototypes:
        return Finding("the mask prototypes are missing", "add their tensor", Fault.MISSING_TENSOR)
    return None
