"""Measures how far a detector's outputs B are from the expected outputs A, on the rows that hold objects.

Nearly all rows are background. Their boxes are noise and their scores next to 0, so an error over the whole tensor
says little about the objects.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detectpp.comparison.boxes import Tolerances
from detectpp.core import overlap
from detectpp.core.array_types import Array
from detectpp.decoding.frame import Frame
from detectpp.decoding.reading import Reading
from detectpp.diagnosis import verdict
from detectpp.evidence.sample import CONFIDENT, FrameValues, Sample
from detectpp.models.candidates import CandidateModels
from detectpp.models.spec import MASK_FIELDS

_HIGH_SCORE = 0.5
"""An object above this score counts as lost if B has no confident row of its class that overlaps it."""
_MOST_EXTRAS_ERROR = 0.25
_EXTRA_ROWS_MARGIN = 10
"""B may have twice as many objects as A plus this many, since scores near the threshold can cross it."""


class RowDifference(NamedTuple):
    """The differences between A and B on the rows that hold objects in A."""

    tensors: frozenset[int]  # the indices in the frame of the tensors that were compared
    rows: int
    score_drift: float  # these four are medians over the rows
    iou: float
    keypoint_drift: float  # as a share of the box's size
    extras_error: float  # of visibilities, mask coefficients or angles, as a share of their size
    lost_rows: int
    extra_rows: int  # rows that are objects only in B
    refusal: str | None  # why `decode` would refuse B

    def faults(self, within: Tolerances) -> list[str]:
        """Return a message for each difference that is outside the tolerances."""
        passes = {
            f"the scores of objects have moved by {self.score_drift:.2f}": self.score_drift <= within.score_drift,
            f"the boxes of objects overlap A's by an IoU of only {self.iou:.2f}": self.iou >= within.min_iou,
            f"the keypoints have moved by {self.keypoint_drift:.0%}": self.keypoint_drift <= within.keypoint_drift,
            f"the objects' other fields are off by {self.extras_error:.0%}": self.extras_error <= _MOST_EXTRAS_ERROR,
            f"the objects of {self.lost_rows} rows are lost": not self.lost_rows,
            f"{self.extra_rows} rows are objects only in B": self.extra_rows <= self.rows + _EXTRA_ROWS_MARGIN,
            str(self.refusal): not self.refusal,
        }
        return [fault for fault, is_fine in passes.items() if not is_fine]


@np.errstate(all="ignore")
def row_difference(a: Frame, b: Sequence[Array], models: CandidateModels) -> RowDifference | None:
    """Compare dequantised tensors of equal shapes under A's reading. Return None if A has no reading or no object."""
    verdict_a = verdict.examine(a, models)
    chosen = verdict_a.chosen
    if not chosen or verdict_a.refusal or chosen.binding.frame.shapes != a.shapes:
        return None
    reading, binding_a = chosen.reading, chosen.binding
    binding_b = replace(binding_a, frame=a._replace(tensors=list(b)))
    tables, extra_rows = [], 0
    for image in range(binding_b.batch):
        sample_a = Sample(binding_a, reading.quant, FrameValues(binding_a.frame, image))
        sample_b = Sample(binding_b, reading.quant, FrameValues(binding_b.frame, image))
        objects_a = np.count_nonzero(sample_a.best_scores(reading.values) > CONFIDENT)
        objects_b = np.count_nonzero(sample_b.best_scores(reading.values) > CONFIDENT)
        extra_rows += max(int(objects_b - objects_a), 0)
        if objects_a:
            tables.append(_measure_objects(reading, sample_a, sample_b))
    if not tables:
        return None
    table = np.vstack(tables)
    views = (view for part in binding_b.parts for field, view in part.fields.items() if field not in MASK_FIELDS)
    refusal = verdict.examine(binding_b.frame, CandidateModels.only(reading.spec), reading).refusal
    score_drift, iou, keypoint_drift, extras_error = np.median(table[:, :4], axis=0).tolist()
    medians = score_drift, iou, keypoint_drift, extras_error
    compared, lost = frozenset(view.tensor for view in views), int(table[:, 4].sum())
    return RowDifference(compared, len(table), *medians, lost, extra_rows, refusal and refusal.found)


def _measure_objects(reading: Reading, sample_a: Sample, sample_b: Sample) -> Array:
    """Return, for each of A's objects, the four measures of `RowDifference` and whether it is lost."""
    objects = sample_a.objects(reading)
    rows = _best_rows(sample_a, reading, len(objects.scores))
    best_of_b = _best_rows(sample_b, reading, 4 * len(objects.scores))
    candidates = sample_b.decoded(reading, best_of_b)
    ious, is_same_class = (
        overlap.iou(objects.boxes[:, None], candidates.boxes),
        objects.class_ids[:, None] == candidates.class_ids,
    )
    is_found = ((ious > 0.5) & is_same_class & (candidates.scores > CONFIDENT)).any(1)
    similarity = ious + is_same_class / 2 - np.abs(objects.scores[:, None] - candidates.scores)
    paired = rows if reading.needs_nms else best_of_b[similarity.argmax(1)]  # the rows of lists and queries can move
    partners = sample_b.decoded(reading, paired)
    drifts = np.abs(np.where(partners.class_ids == objects.class_ids, partners.scores, 0) - objects.scores)

    moves, before, after = np.zeros(len(rows)), _extras(sample_a, reading, rows), _extras(sample_b, reading, paired)
    if size := reading.binding.widths.keypoint_size:
        before, after = (decoded.keypoints.reshape(len(rows), -1, size) for decoded in (objects, partners))
        moves = np.median(np.abs(after - before)[..., :2].max(2), axis=1) / objects.sizes.max(1)
        before, after = before[..., 2:].reshape(len(rows), -1), after[..., 2:].reshape(len(rows), -1)
    errors = np.linalg.norm(after - before, axis=1) / np.maximum(np.linalg.norm(before, axis=1), 1)
    is_lost = (objects.scores > _HIGH_SCORE) & ~is_found
    return np.column_stack([drifts, overlap.iou(objects.boxes, partners.boxes), moves, errors, is_lost])


def _best_rows(sample: Sample, reading: Reading, count: int) -> Array:
    """Return the `count` rows with the highest scores, and at least one."""
    return np.argsort(-sample.best_scores(reading.values), kind="stable")[: max(count, 1)]


def _extras(sample: Sample, reading: Reading, rows: Array) -> Array:
    """Return these rows' keypoint, mask coefficient or angle fields, without decoding them."""
    count = reading.plan.extras.fields
    per_part = [sample.fields(part, part.views.extras, count) for part in sample.parts if part.views.extras]
    return np.concatenate(per_part)[rows] if per_part else np.zeros((len(rows), 0))
