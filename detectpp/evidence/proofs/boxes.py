"""Checks the units, the form and the positions of boxes."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.geometry import size_text
from detectpp.core.vocabulary import BoxForm, Function, Unit
from detectpp.decoding.reading import Reading
from detectpp.devices.reference.maths import sigmoid
from detectpp.evidence import facts, grids
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.sample import FEW_ROWS, Sample, median, quantile, subsample
from detectpp.models.spec import Arrangement, Field, Values

_MOSTLY_IN_ORDER = 0.7
"""At least this fraction of the boxes must have a size that is not negative."""
_MIN_PIXELS = 1.25
"""Coordinates whose `_magnitude` is no larger cannot be pixels."""
MAX_FRACTION = 2.0
"""Box coordinates whose `_magnitude` is larger cannot be fractions of the input."""
MAX_KEYPOINT_FRACTION = 2 * MAX_FRACTION
"""The same limit for keypoints."""


def _magnitude(coordinates: Array) -> float:
    """Return the 90th percentile of the absolute values that are not 0, or 0 if there are none."""
    non_zero = np.abs(coordinates[coordinates != 0])
    return float(quantile(non_zero, 0.9)) if non_zero.size else 0


def can_be_fractions(coordinates: Array, limit: float = MAX_FRACTION) -> bool:
    """Return True if the coordinates are small enough to be fractions of the input, and not pixels."""
    return _magnitude(coordinates) <= limit


def check_units(reading: Reading, sample: Sample) -> Finding | None:
    """Check that decoded boxes are small enough for fractions, or large enough for pixels, as the reading says."""
    if not reading.binding.export.decoded:
        return None
    boxes = sample.sampled_boxes
    if reading.normalized and not can_be_fractions(boxes):
        return Finding(f"the boxes reach {_magnitude(boxes):.0f}, so they are pixels", "", Fault.PIXELS_AS_FRACTIONS)
    if not reading.normalized and 0 < (magnitude := _magnitude(boxes)) <= _MIN_PIXELS:
        return Finding(f"the boxes reach {magnitude:.2f}, so they are fractions", "", Fault.FRACTIONS_AS_PIXELS)
    return None


def _share_in_order(boxes: Array) -> float:
    """Return the fraction of boxes with x1 <= x2 and y1 <= y2."""
    return float(np.mean((boxes[:, 2:] >= boxes[:, :2]).all(1))) if len(boxes) else 1


def check_form(reading: Reading, sample: Sample) -> Finding | None:
    """Check that corners are in order, or that sizes are positive and do not look like x2 and y2."""
    boxes = sample.sampled_boxes
    if not reading.box_form or not len(boxes):
        return None
    is_fallback = reading.box_form != facts.box_forms(reading)[0]
    if is_fallback and reading.binding.is_list and not sample.has_many_rows:
        # Other frames of the same export could pass as the usual form, and would then be read differently.
        return Finding("a few boxes do not show their form")
    if reading.box_form != "cxcywh":
        if _share_in_order(boxes) >= _MOSTLY_IN_ORDER:
            return None
        fix = "if they are centres and sizes, give `box_form` cxcywh" if reading.binding.is_list else ""
        return Finding("as corners, the boxes would be inside out", fix)
    if np.mean((boxes[:, 2:] < 0).any(1)) > 1 - _MOSTLY_IN_ORDER:
        return Finding("many boxes would have a negative size")
    xs = boxes[:, 0]
    are_varied = len(set(xs.tolist())) > FEW_ROWS and 2 * quantile(xs, 0.1) < quantile(xs, 0.9)
    if are_varied and _share_in_order(boxes) > 0.95:
        return Finding("the boxes look like corners, not centres and sizes")
    return None


def check_inside_input(reading: Reading, sample: Sample) -> Finding | None:
    """Check that no object lies far outside the input, and that few are much larger than it."""
    size, objects = reading.input_size, sample.objects(reading)
    if not size or not len(objects.boxes):
        return None
    if not reading.binding.export.decoded:
        shortest, longest = median(objects.sizes.min(1)), median(objects.sizes.max(1))
        if not longest <= 8 * max(size):
            return Finding(f"objects would be {longest:.3g} pixels across")
        return Finding("objects would have a negative size") if shortest < 0 and sample.is_smooth else None
    if not sample.is_random and (np.abs(objects.centres / size[::-1] - 0.5) > 0.75).any():
        farthest = f"{objects.boxes[:, 2].max():.0f}, {objects.boxes[:, 3].max():.0f}"
        problem = f"boxes lie far outside the {size_text(size)} input, up to {farthest}"
        return Finding(problem, "check `input_size`", Fault.OUTSIDE_INPUT)
    return None


def check_saturation(reading: Reading, sample: Sample) -> Finding | None:
    """Check that few boxes share the largest x or y, as they would if quantising had cut off larger values.

    Normally under 10% of the boxes are in a grid's last row or column, so over 20% means saturation.
    """
    if not facts.has_decoded_grids(reading.binding) or not sample.has_many_rows:
        return None
    for coordinates in sample.sampled_boxes[:, :2].T:
        if (share := np.mean(coordinates == coordinates.max())) > 0.2 and len(set(coordinates.tolist())) > FEW_ROWS:
            problem = f"the boxes are saturated: {share:.0%} of them stop at {coordinates.max():.4g}"
            return Finding(problem, "calibrate again, with a range that holds the whole input", Fault.SATURATED)
    return None


def check_offsets(reading: Reading, sample: Sample) -> Finding | None:
    """Check that most centre offsets stay in their cells, or have both signs for SSD priors.

    Measured on real networks, the median offset is at most 0.7 of a cell.
    """
    coder = reading.spec.box
    are_unbounded = coder.form == BoxForm.CXCYWH and coder.centre.function == Function.IDENTITY
    if not are_unbounded or reading.binding.export.decoded or not sample.is_smooth:
        return None
    offsets = sample.sampled_boxes[:, :2]
    is_quantised = sample.step(sample.parts[0].views.box_first) != 0
    if coder.centre.unit == Unit.PRIOR and is_quantised and np.ptp(np.sign(offsets)) < 2:
        return Finding("the offsets from the priors would all have one sign, as with a wrong zero point")
    if coder.centre.unit == Unit.STRIDE and np.abs(median(offsets) * coder.centre.gain + coder.centre.bias).max() > 1:
        return Finding("most centres would lie outside their cells")
    return None


def check_anchor_centres(reading: Reading, sample: Sample) -> Finding | None:
    """Check that all anchors have about the same median centre within their cells.

    Measured on real networks, those medians are between 0.41 and 0.59.
    """
    part = sample.parts[0]
    if not facts.has_sigmoid_centre(reading) or not sample.is_smooth:
        return None
    medians = median(subsample(sample.fields(part, part.views.box_first, 2).reshape(part.cells, -1)))
    difference = np.ptp(sigmoid(medians) if reading.values == Values.LOGITS else medians)
    return Finding("an anchor's centres would stay at the edge of their cells") if difference > 0.4 else None


def check_angles(reading: Reading, sample: Sample) -> Finding | None:
    """Check that decoded angles are small enough to be radians."""
    if reading.spec.angle and reading.binding.export.decoded and sample.filled.any():
        angles = sample.spread_fields(lambda part: part.views.extras)
        return Finding("the angles are not radians") if np.mean(np.abs(angles) > 2 * np.pi) > 0.1 else None
    return None


def check_rois(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the corners of the ROIs are in order, and that all ROIs belong to one image."""
    part = sample.parts[0]
    if part.views.rois and _share_in_order(sample.fields(part, part.views.rois, 4)) < _MOSTLY_IN_ORDER:
        return Finding("the ROIs would be inside out")
    if part.views.rois and (view := part.fields.get(Field.IMAGE)) and np.ptp(sample.fields(part, view)):
        return Finding("the ROIs belong to several images", "decode each image's as a frame of its own")
    return None


def check_distances(reading: Reading, sample: Sample) -> Finding | None:
    """Check that few raw distances to the sides of a box are negative."""
    binding, coder = reading.binding, reading.spec.box
    is_plain = coder.form == BoxForm.SIDES and binding.widths.bins == 1 and coder.size.function == Function.IDENTITY
    is_plain &= not coder.per_class  # such distances are trained only on that class's objects
    if is_plain and not binding.export.decoded and sample.is_smooth and np.mean(sample.sampled_boxes < -0.25) > 0.1:
        return Finding("many distances would be negative")
    return None


def check_not_decoded(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the y of raw offsets or queries does not grow with the row index, as that of decoded rows does."""
    binding = reading.binding
    are_queries = facts.are_queries(binding) and reading.spec.selection.nms == "none"
    are_offsets = binding.export.arrangement == Arrangement.ROWS and bool(binding.pyramids)
    if (are_queries or are_offsets) and grids.moves_with_rows(sample):
        return Finding(f"the boxes follow a grid, so they are {'not queries' if are_queries else 'decoded already'}")
    return None
