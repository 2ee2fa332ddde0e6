"""Measures whether neighbouring rows that detect one object predict the same box.

With the right box formula and anchors, they do. High agreement cannot happen by chance, so it helps to identify a
model. Low agreement proves nothing, because the picture can cause it too.
"""

from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.overlap import iou
from detectpp.decoding.reading import Reading
from detectpp.evidence.sample import Rows, Sample, median

LEAST_PARTNERS = 4
"""Agreement is measured only if at least this many rows have a partner (see `partners`)."""
_NEIGHBOURHOOD = 1.6
"""Priors are neighbours if their points are within this many cells of the coarser one's grid."""


class Agreement(NamedTuple):
    """The mean IoU between the boxes of neighbouring rows."""

    iou: float
    rows: int  # the number of rows that were measured


def prior_numbers(rows: Rows) -> Array:
    """Return an id for each row's prior. Priors with the same stride and size get the same id."""
    shapes = np.column_stack([rows.priors["stride"], rows.priors["size"].round(2)])
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(shape.tobytes(), len(numbers)) for shape in shapes], int)


def neighbours(reading: Reading, rows: Rows) -> Array:
    """Return a `(rows, rows)` boolean matrix of the pairs with the same class and adjacent priors."""
    points, strides = rows.priors["point"], rows.priors["stride"].max(1)
    if reading.spec.priors.table:  # a table of priors has no strides
        strides = rows.priors["size"].max(1) / 4
    distances = np.maximum(*(np.abs(axis[:, None] - axis) for axis in points.T))
    are_near = distances <= _NEIGHBOURHOOD * np.maximum(strides[:, None], strides)
    return np.asarray(are_near & (rows.class_ids[:, None] == rows.class_ids) & ~np.eye(len(points), dtype=bool))


def partners(reading: Reading, rows: Rows) -> Array:
    """Return the pairs of neighbours that can test the box formula.

    In a model with anchors, the two rows must have different anchors. An error in the size of a shared anchor would
    change both boxes equally.
    """
    pairs = neighbours(reading, rows)
    if not reading.spec.has_anchors:
        return pairs
    numbers = prior_numbers(rows)
    return np.asarray(pairs & (numbers[:, None] != numbers))


def measure(boxes: Array, scores: Array, pairs: Array) -> Agreement | None:
    """Return the mean of each row's best IoU with a partner, weighted by score. Return None if too few have one."""
    has_partner = pairs.any(1)
    if (count := int(np.count_nonzero(has_partner))) < LEAST_PARTNERS:
        return None
    best = (iou(boxes[:, None], boxes) * pairs).max(1)
    return Agreement(float(np.average(best[has_partner], weights=scores[has_partner])), count)


def applies_to(reading: Reading) -> bool:
    """Return True if agreement can be measured, which needs raw rows on grids.

    Models that detect heatmap peaks are excluded, because the neighbours of a peak are not trained to agree with it.
    """
    binding = reading.binding
    return not (binding.export.decoded or reading.scoring.peaks or binding.parts[0].views.rois)


def of_boxes(reading: Reading, sample: Sample) -> Agreement | None:
    """Return the agreement between the boxes of neighbouring rows, or None if it cannot be measured."""
    if not applies_to(reading) or sample.is_blank:
        return None
    rows = sample.active_rows(reading)
    return measure(rows.boxes, rows.scores, partners(reading, rows))


def pull(reading: Reading, sample: Sample) -> float | None:
    """Return how strongly the offsets of neighbouring cells point to one centre, or None if too few cells are active.

    The result is the part of the distance between two cells that their offsets cancel. It is near 1 if both cells
    predict the same centre: models without anchors give 0.5 to 1.2. It is near 0 if the values are not offsets, and a
    multiple or a fraction of 1 if the offsets have another unit.
    """
    if not applies_to(reading) or sample.is_blank:
        return None
    rows = sample.active_rows(reading)
    rows = rows.where(rows.scores > rows.scores.max(initial=0) / 2)  # weaker rows stay near their own cells
    points, strides = rows.priors["point"], rows.priors["stride"].max(1)
    are_partners = neighbours(reading, rows) & (strides[:, None] == strides) & (points[:, None] != points).any(2)
    first, second = np.nonzero(np.triu(are_partners))
    if len(first) < LEAST_PARTNERS - 1:
        return None
    cell_steps, centre_steps = points[second] - points[first], rows.centres[second] - rows.centres[first]
    return 1 - float(median((centre_steps * cell_steps).sum(1) / (cell_steps**2).sum(1)))
