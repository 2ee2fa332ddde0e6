"""Proofs of what the boxes measure, of their form, and that they lie where objects can."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.geometry import size_text
from detectpp.core.vocabulary import BoxForm, Function, Unit
from detectpp.decoding.reading import Reading
from detectpp.devices.reference.maths import sigmoid
from detectpp.evidence import facts, grids
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.sample import FEW_ROWS, Sample, evenly, median, quantile
from detectpp.models.spec import Arrangement, Field, Values

_MOSTLY_IN_ORDER = 0.7


def reach_of(coordinates: Array) -> float:
    """Return the size that nine in ten of some coordinates stay below, leaving aside zeros."""
    telling = np.abs(coordinates[coordinates != 0])
    return float(quantile(telling, 0.9)) if telling.size else 0


LEAST_PIXELS, MOST_FRACTION = 1.25, 2.0
"""Boxes that reach no further than the first are not in pixels, and those that pass the second are no fractions."""


def check_units(reading: Reading, sample: Sample) -> Finding | None:
    if not reading.binding.export.decoded:
        return None
    reach = reach_of(sample.spread_boxes)
    if reading.normalized and reach > MOST_FRACTION:
        return Finding(f"the boxes reach {reach:.0f}, so they are pixels", "", Fault.PIXELS_AS_FRACTIONS)
    if not reading.normalized and 0 < reach <= LEAST_PIXELS:
        return Finding(f"the boxes reach {reach:.2f}, so they are fractions", "", Fault.FRACTIONS_AS_PIXELS)
    return None


def _share_in_order(boxes: Array) -> float:
    return float(np.mean((boxes[:, 2:] >= boxes[:, :2]).all(1))) if len(boxes) else 1


def check_form(reading: Reading, sample: Sample) -> Finding | None:
    """Check that corners are in order, or that sizes are positive and do not always exceed their centres."""
    boxes = sample.spread_boxes
    if not reading.box_form or not len(boxes):
        return None
    is_fallback = reading.box_form != facts.box_forms(reading)[0]
    if (
        is_fallback and reading.binding.is_list and not sample.has_many_rows
    ):  # other frames would pass for the usual form
        return Finding("a few boxes do not show their form")
    if reading.box_form != "cxcywh":
        is_sound = _share_in_order(boxes) >= _MOSTLY_IN_ORDER
        fix = "if they are centres and sizes, give `box_form` cxcywh" if reading.binding.is_list else ""
        return None if is_sound else Finding("as corners, the boxes would be inside out", fix)
    if np.mean((boxes[:, 2:] < 0).any(1)) > 1 - _MOSTLY_IN_ORDER:
        return Finding("many boxes would have a negative size")
    are_spread = len(set(boxes[:, 0].tolist())) > FEW_ROWS and 2 * quantile(boxes[:, 0], 0.1) < quantile(
        boxes[:, 0], 0.9
    )
    if are_spread and _share_in_order(boxes) > 0.95:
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
        reach = f"{objects.boxes[:, 2].max():.0f}, {objects.boxes[:, 3].max():.0f}"
        found = f"boxes lie far outside the {size_text(size)} input, up to {reach}"
        return Finding(found, "check `input_size`", Fault.OUTSIDE_INPUT)
    return None


def check_saturation(reading: Reading, sample: Sample) -> Finding | None:
    """Check that a grid's boxes do not pile up at their greatest x or y. Its last row or column has under a tenth."""
    if not facts.has_decoded_grids(reading.binding) or not sample.has_many_rows:
        return None
    for places in sample.spread_boxes[:, :2].T:
        if (share := np.mean(places == places.max())) > 0.2 and len(set(places.tolist())) > FEW_ROWS:
            found = f"the boxes are saturated: {share:.0%} of them stop at {places.max():.4g}"
            return Finding(found, "calibrate again, with a range that holds the whole input", Fault.SATURATED)
    return None


def check_offsets(reading: Reading, sample: Sample) -> Finding | None:
    """Check that most offsets stay in their cells (networks: up to 0.7), or go both ways from sized priors."""
    coder = reading.spec.box
    are_free = coder.form == BoxForm.CXCYWH and coder.centre.function == Function.IDENTITY
    if not are_free or reading.binding.export.decoded or not sample.is_smooth:
        return None
    offsets = sample.spread_boxes[:, :2]
    if (
        coder.centre.unit == Unit.PRIOR
        and sample.step(sample.parts[0].views.box_first)
        and np.ptp(np.sign(offsets)) < 2
    ):
        return Finding("the offsets from the priors would all have one sign, as with a wrong zero point")
    if coder.centre.unit == Unit.STRIDE and np.abs(median(offsets) * coder.centre.gain + coder.centre.bias).max() > 1:
        return Finding("most centres would lie outside their cells")
    return None


def check_anchor_centres(reading: Reading, sample: Sample) -> Finding | None:
    """Check that each anchor's centres are usually near the middle of their cells. Networks: 0.41 to 0.59."""
    part = sample.parts[0]
    if not facts.has_sigmoid_centre(reading) or not sample.is_smooth:
        return None
    usual = median(evenly(sample.fields(part, part.views.box_first, 2).reshape(part.cells, -1)))
    spread = np.ptp(sigmoid(usual) if reading.values == Values.LOGITS else usual)
    return Finding("an anchor's centres would stay at the edge of their cells") if spread > 0.4 else None


def check_angles(reading: Reading, sample: Sample) -> Finding | None:
    if reading.spec.angle and reading.binding.export.decoded and sample.filled.any():
        angles = sample.spread_fields(lambda part: part.views.extras)
        return Finding("the angles are not radians") if np.mean(np.abs(angles) > 2 * np.pi) > 0.1 else None
    return None


def check_rois(reading: Reading, sample: Sample) -> Finding | None:
    part = sample.parts[0]
    if part.views.rois and _share_in_order(sample.fields(part, part.views.rois, 4)) < _MOSTLY_IN_ORDER:
        return Finding("the ROIs would be inside out")
    if part.views.rois and (view := part.fields.get(Field.IMAGE)) and np.ptp(sample.fields(part, view)):
        return Finding("the ROIs belong to several images", "decode each image's as a frame of its own")
    return None


def check_distances(reading: Reading, sample: Sample) -> Finding | None:
    binding, coder = reading.binding, reading.spec.box
    is_plain = coder.form == BoxForm.SIDES and binding.widths.bins == 1 and coder.size.function == Function.IDENTITY
    is_plain &= not coder.per_class  # where only the cells of a class's objects are trained
    if is_plain and not binding.export.decoded and sample.is_smooth and np.mean(sample.spread_boxes < -0.25) > 0.1:
        return Finding("many distances would be negative")
    return None


def check_not_decoded(reading: Reading, sample: Sample) -> Finding | None:
    """Check that offsets and queries do not move down the picture with their rows, as decoded boxes do."""
    binding = reading.binding
    are_queries = facts.are_queries(binding) and reading.spec.selection.nms == "none"
    are_offsets = binding.export.arrangement == Arrangement.ROWS and bool(binding.pyramids)
    if (are_queries or are_offsets) and grids.moves_with_rows(sample):
        return Finding(f"the boxes follow a grid, so they are {'not queries' if are_queries else 'decoded already'}")
    return None
