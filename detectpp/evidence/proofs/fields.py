"""Checks that each field holds what the binding says: padding, a count, class ids, keypoints and so on."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Extra
from detectpp.decoding import slots
from detectpp.decoding.reading import Reading
from detectpp.devices.decode_plan import View
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.sample import FEW_ROWS, Sample, correlations, median, subsample
from detectpp.models.spec import Field

_ROUNDING = 1e-3


def check_padding(reading: Reading, sample: Sample) -> Finding | None:
    """Check that padding channels are constant, and that the last class is not really padding too."""
    binding, part = reading.binding, sample.parts[0]
    for fields, axes in zip(binding.field_groups, part.tensor_axes, strict=True):
        spare = slots.spare_channels(fields, axes, part.priors_per_cell, binding.spec, binding.widths)
        if spare and axes is not binding.object_masks:
            padding = sample.fields(part._replace(priors_per_cell=1), axes.view.skip(axes.channels - spare), spare)
            if axes.view.block == 1 and np.ptp(subsample(padding)):  # the rest of a channel block may hold anything
                problem = f"the last {spare} of {axes.channels} channels vary, so they are not padding"
                return Finding(problem, "check `classes`")
            last_class = sample.fields(part, part.views.scores.skip(binding.widths.classes - 1))
            has_unusual_classes = Field.CLASS in fields and binding.widths.classes != binding.spec.usual_classes
            if has_unusual_classes and (last_class == padding[0, 0]).all():
                return Finding("the last class would be padding", "give `classes`")
    return None


def check_ones(reading: Reading, sample: Sample) -> Finding | None:
    """Check that a column that should be all ones is so."""
    if view := sample.parts[0].fields.get(Field.ONES):
        ones = sample.spread_fields(lambda part: part.fields[Field.ONES])
        if (np.abs(ones - 1) > max(sample.step(view), _ROUNDING)).any():
            return Finding("the column that should be all ones is not")
    return None


def check_best(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the column before the classes holds their maximum, or is all ones."""
    if not (view := sample.parts[0].fields.get(Field.BEST)):
        return None
    column = sample.spread_fields(lambda part: part.fields[Field.BEST])[:, 0]
    best = sample.spread_fields(lambda part: part.views.scores, reading.binding.widths.classes).max(1, initial=0)
    if any((np.abs(column - expected) <= max(sample.step(view), _ROUNDING)).all() for expected in (best, 1)):
        return None
    return Finding("the column before the classes is neither the best of them nor all ones")


def check_masks(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the values of per-object masks are probabilities."""
    if view := sample.parts[0].fields.get(Field.MASK):
        tensor = reading.binding.frame.tensors[view.tensor]
        if tensor.dtype.kind == "f" and (np.abs(subsample(tensor.reshape(-1)) - 0.5) > 0.5 + _ROUNDING).any():
            return Finding("the masks would not be probabilities")
    return None


def check_count(reading: Reading, sample: Sample) -> Finding | None:
    """Check that a list's count is a whole number between 0 and the number of rows."""
    part = sample.parts[0]
    if part.views.filled_rows:
        count = float(sample.fields(part, part.views.filled_rows)[0, 0])
        if not (count.is_integer() and 0 <= count <= part.rows):
            return Finding(f"the count would be {count:g}, of {part.rows} rows")
    return None


def class_ids(sample: Sample) -> Array:
    """Return the class ids of a list's rows that have a score. If none has, return those of all rows with a box."""
    if not sample.parts[0].views.class_ids:
        return np.empty(0)
    ids, scores = (
        np.concatenate([sample.fields(part, part.fields[field])[:, 0] for part in sample.parts])
        for field in (Field.CLASS_ID, Field.SCORE)
    )
    is_scored = sample.filled & (scores != 0)
    return np.asarray(ids[is_scored if is_scored.any() else sample.filled])


def check_class_ids(reading: Reading, sample: Sample) -> Finding | None:
    """Check that class ids are whole numbers, to within a quantisation step. An unused row may have -1."""
    if view := sample.parts[0].views.class_ids:
        ids, tolerance = class_ids(sample), max(sample.step(view) % 1, _ROUNDING)
        is_tiny_score = (ids != 0) & (np.abs(ids) <= _ROUNDING)
        if ((np.abs(ids - np.rint(ids)) > tolerance) | (ids < -1 - tolerance) | is_tiny_score).any():
            return Finding("the class ids would not be whole numbers")
        if reading.binding.export.first_class and (np.rint(ids) == 0).any():
            return Finding("a class id is 0, but this list's classes count from 1", "give `model` decoded")
    return None


def check_class_columns(reading: Reading, sample: Sample) -> Finding | None:
    """Check that no class column really holds class ids, the maximum of the others, or keypoint coordinates."""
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
    """Return the indices of a view's fields that correlate with the boxes' x, and are followed by a matching y."""
    part = sample.parts[0]
    axes = next(axes for axes in part.tensor_axes if axes.view.tensor == view.tensor)

    def measure() -> Array:
        columns, boxes = sample.fields(part, axes.view, axes.channels)[sample.sampled_rows[0]], sample.sampled_boxes
        boxes = boxes[: len(columns)]
        follows = np.minimum(correlations(columns[:, :-1], boxes[:, 0]), correlations(columns[:, 1:], boxes[:, 1]))
        return np.flatnonzero(follows > 0.8)

    channels = sample.cached(("keypoints", part.views.box_first), part, axes.view, measure) - view.channel
    return [channel for channel in channels.tolist() if 0 <= channel < count]


def check_keypoints(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the columns that follow the boxes are those where the reading expects keypoints."""
    binding, keypoints, view = reading.binding, reading.spec.keypoints, sample.parts[0].views.extras
    if keypoints and not keypoints.by_axis and view and binding.export.decoded and sample.has_many_rows:
        _, count, size, _ = binding.widths
        columns = keypoint_columns(sample, view, count * size)
        if columns and (columns[0] or any(column % size for column in columns)):
            return Finding("the keypoints do not follow the boxes", "check `keypoints`")
    return None


def are_off(values: Array) -> bool:
    """Return True if these fields look like class scores: mostly very negative logits, or probabilities near 0."""
    highest_median = median(values).max()
    return bool(highest_median < -4 or (highest_median < 0.005 and values.min() > -0.03 and values.max() < 1.03))


def check_extras(reading: Reading, sample: Sample) -> Finding | None:
    """Check that keypoints, angles or mask coefficients do not look like class scores."""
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
        if sample.has_many_rows and are_off(sample.sampled_boxes[:, 4:]):
            return Finding("the bins would look like class scores")
        if median(np.ptp(sample.sampled_boxes.reshape(-1, bins), axis=1)) < 1.5:
            return Finding("the bins would be flat, and point to no distance")
    return None


def check_background_column(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the background's column exists, and is not the only class."""
    column, classes = reading.spec.score.background, reading.binding.widths.classes
    if column is not None and not reading.binding.has_single_score and (column >= classes or classes == 1):
        return Finding(f"there are {classes} classes, with the background", "check `background`, or set it to -1")
    return None


def check_prototypes(reading: Reading, sample: Sample) -> Finding | None:
    """Check that a segmentation model's frame includes the mask prototypes."""
    if reading.spec.masks and not reading.binding.prototypes:
        return Finding("the mask prototypes are missing", "add their tensor", Fault.MISSING_TENSOR)
    return None
