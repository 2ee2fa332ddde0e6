"""How far a detector's outputs are from those that they should equal, on the rows that hold objects.

Nearly all rows are background. Their boxes are noise and their scores next to 0, so an error over the whole tensor
says little of the objects.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detectpp.comparison.boxes import Tolerances
from detectpp.core.array_types import Array
from detectpp.decoding.frame import Frame
from detectpp.decoding.reading import Reading
from detectpp.diagnosis import verdict
from detectpp.evidence import agreement
from detectpp.evidence.sample import CONFIDENT, FrameValues, Rows, Sample
from detectpp.models.candidates import CandidateModels
from detectpp.models.spec import MASK_FIELDS

_SURE = 0.5
"""An object with this score is lost if B has no row of its class on it that is still an object."""
_MOST_EXTRAS_ERROR = 0.25
_SPARE_ROWS = 10
"""By which B may have more than twice A's objects, since scores near the threshold cross it."""


class RowDifference(NamedTuple):
    tensors: frozenset[int]  # those that were judged, by their places in the frame
    rows: int
    score_drift: float  # these four are medians over the rows
    iou: float
    keypoint_drift: float  # as a share of the box's size
    extras_error: float  # of visibilities, mask coefficients or angles, as a share of their size
    lost_rows: int
    extra_rows: int  # that are objects only in B
    refusal: str | None  # why `decode` would refuse B

    def faults(self, within: Tolerances) -> list[str]:
        passes = {
            f"the scores of objects have moved by {self.score_drift:.2f}": self.score_drift <= within.score_drift,
            f"the boxes of objects overlap A's by an IoU of only {self.iou:.2f}": self.iou >= within.min_iou,
            f"the keypoints have moved by {self.keypoint_drift:.0%}": self.keypoint_drift <= within.keypoint_drift,
            f"the objects' other fields are off by {self.extras_error:.0%}": self.extras_error <= _MOST_EXTRAS_ERROR,
            f"the objects of {self.lost_rows} rows are lost": not self.lost_rows,
            f"{self.extra_rows} rows are objects only in B": self.extra_rows <= self.rows + _SPARE_ROWS,
            str(self.refusal): not self.refusal,
        }
        return [fault for fault, is_fine in passes.items() if not is_fine]


@np.errstate(all="ignore")
def row_difference(a: Frame, b: Sequence[Array], models: CandidateModels) -> RowDifference | None:
    """Compare real values of the same shapes, as A's model reads them. Return None if A shows no model or object."""
    found = verdict.examine(a, models)
    if not (chosen := found.chosen) or found.refusal or chosen.binding.frame.shapes != a.shapes:
        return None
    reading, other = chosen.reading, replace(chosen.binding, frame=a._replace(tensors=list(b)))
    tables, extra_rows = [], 0
    for image in range(other.batch):
        ours, theirs = (Sample(each, reading.quant, FrameValues(each.frame, image)) for each in (chosen.binding, other))
        counts = [np.count_nonzero(each.best_scores(reading.values) > CONFIDENT) for each in (theirs, ours)]
        extra_rows += max(int(counts[0] - counts[1]), 0)
        tables += [_of_image(reading, ours, theirs)] if counts[1] else []
    if not tables:
        return None
    table = np.vstack(tables)
    views = (view for part in other.parts for field, view in part.fields.items() if field not in MASK_FIELDS)
    refusal = verdict.examine(other.frame, CandidateModels.only(reading.spec), reading).refusal
    score_drift, iou, keypoint_drift, extras_error = np.median(table[:, :4], axis=0).tolist()
    medians = score_drift, iou, keypoint_drift, extras_error
    judged, lost = frozenset(view.tensor for view in views), int(table[:, 4].sum())
    return RowDifference(judged, len(table), *medians, lost, extra_rows, refusal and refusal.found)


def _of_image(reading: Reading, ours: Sample, theirs: Sample) -> Array:
    """Return, for each of A's objects, the four measures of `RowDifference` and whether it is lost."""
    objects = ours.objects(reading)
    rows, near = (_best_rows(each, reading, times * len(objects.scores)) for each, times in ((ours, 1), (theirs, 4)))
    candidates = theirs.decoded(reading, near)
    ious, is_same_class = _overlaps(objects, candidates), objects.class_ids[:, None] == candidates.class_ids
    is_found = ((ious > 0.5) & is_same_class & (candidates.scores > CONFIDENT)).any(1)
    likeness = ious + is_same_class / 2 - np.abs(objects.scores[:, None] - candidates.scores)
    paired = rows if reading.needs_nms else near[likeness.argmax(1)]  # lists and queries have an order of their own
    partners = theirs.decoded(reading, paired)
    drifts = np.abs(np.where(partners.class_ids == objects.class_ids, partners.scores, 0) - objects.scores)

    moves, before, after = np.zeros(len(rows)), _extras(ours, reading, rows), _extras(theirs, reading, paired)
    if size := reading.binding.widths.keypoint_size:
        before, after = (each.keypoints.reshape(len(rows), -1, size) for each in (objects, partners))
        moves = np.median(np.abs(after - before)[..., :2].max(2), axis=1) / objects.sizes.max(1)
        before, after = before[..., 2:].reshape(len(rows), -1), after[..., 2:].reshape(len(rows), -1)
    errors = np.linalg.norm(after - before, axis=1) / np.maximum(np.linalg.norm(before, axis=1), 1)
    is_lost = (objects.scores > _SURE) & ~is_found
    return np.column_stack([drifts, np.diagonal(_overlaps(objects, partners)), moves, errors, is_lost])


def _best_rows(sample: Sample, reading: Reading, count: int) -> Array:
    return np.argsort(-sample.best_scores(reading.values), kind="stable")[: max(count, 1)]


def _extras(sample: Sample, reading: Reading, rows: Array) -> Array:
    count = reading.plan.extras.fields
    own = [sample.fields(part, part.views.extras, count) for part in sample.parts if part.views.extras]
    return np.concatenate(own)[rows] if own else np.zeros((len(rows), 0))


def _overlaps(ours: Rows, theirs: Rows) -> Array:
    count = len(ours.boxes)
    return np.nan_to_num(agreement.overlaps(np.vstack([ours.boxes, theirs.boxes]))[:count, count:])
