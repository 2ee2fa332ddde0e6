"""Measures how neighbouring rows that fire on one object agree. Under the right formula they give nearly one box.

A high figure cannot come by chance, so it helps to identify a model. A low one may be the picture's doing.
"""

from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.decoding.reading import Reading
from detectpp.evidence.sample import Rows, Sample, median

LEAST_PARTNERS = 4
"""Fewer rows with a neighbour that fires too measure nothing."""
_NEIGHBOURHOOD = 1.6
"""Priors are neighbours if their points are within this many cells of the coarser one's grid."""


class Agreement(NamedTuple):
    iou: float
    rows: int  # that it was measured on


def overlaps(boxes: Array) -> Array:
    """Return the IoU of each box with each."""
    corners = np.maximum(boxes[:, None, :2], boxes[:, :2]), np.minimum(boxes[:, None, 2:], boxes[:, 2:])
    shared, areas = (corners[1] - corners[0]).clip(0).prod(2), (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)
    return np.asarray(np.fmax(shared / (areas[:, None] + areas - shared + 1e-12), 0))  # which makes NaN 0


def prior_numbers(rows: Rows) -> Array:
    """Return a number for each row's prior. Priors of one stride and size are one prior, moved."""
    shapes = np.column_stack([rows.priors["stride"], rows.priors["size"].round(2)])
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(shape.tobytes(), len(numbers)) for shape in shapes], int)


def neighbours(reading: Reading, rows: Rows) -> Array:
    """Return which pairs of rows have one class, and priors that lie side by side."""
    points, strides = rows.priors["point"], rows.priors["stride"].max(1)
    if reading.spec.priors.table:  # which has no strides
        strides = rows.priors["size"].max(1) / 4
    apart = np.maximum(*(np.abs(axis[:, None] - axis) for axis in points.T))
    are_near = apart <= _NEIGHBOURHOOD * np.maximum(strides[:, None], strides)
    return np.asarray(are_near & (rows.class_ids[:, None] == rows.class_ids) & ~np.eye(len(points), dtype=bool))


def partners(reading: Reading, rows: Rows) -> Array:
    """Return the neighbours that test a formula. Two rows with one anchor say nothing of its size."""
    pairs = neighbours(reading, rows)
    if not reading.spec.has_anchors:
        return pairs
    numbers = prior_numbers(rows)
    return np.asarray(pairs & (numbers[:, None] != numbers))


def measure(boxes: Array, scores: Array, pairs: Array) -> Agreement | None:
    """Return each row's best IoU with a partner, averaged by score, or None if too few have one."""
    has_partner = pairs.any(1)
    if (count := int(np.count_nonzero(has_partner))) < LEAST_PARTNERS:
        return None
    best = (overlaps(boxes) * pairs).max(1)
    return Agreement(float(np.average(best[has_partner], weights=scores[has_partner])), count)


def applies_to(reading: Reading) -> bool:
    """Return True for raw rows on grids. The neighbours of a peak are not trained to agree."""
    binding = reading.binding
    return not (binding.export.decoded or reading.scoring.peaks or binding.parts[0].views.rois)


def of_boxes(reading: Reading, sample: Sample) -> Agreement | None:
    if not applies_to(reading) or sample.is_blank:
        return None
    rows = sample.firing(reading)
    return measure(rows.boxes, rows.scores, partners(reading, rows))


def pull(reading: Reading, sample: Sample) -> float | None:
    """Return the share of the step from cell to cell that offsets make up for, or None if too few cells fire.

    It is near 1 where neighbours point to one centre: 0.5 to 1.2 without anchors. It is near 0 for a map of anything
    else, and a multiple or a fraction of 1 if the offsets have another unit.
    """
    if not applies_to(reading) or sample.is_blank:
        return None
    rows = sample.firing(reading)
    rows = rows.where(rows.scores > rows.scores.max(initial=0) / 2)  # weaker rows stay near their own cells
    points, strides = rows.priors["point"], rows.priors["stride"].max(1)
    are_partners = neighbours(reading, rows) & (strides[:, None] == strides) & (points[:, None] != points).any(2)
    first, second = np.nonzero(np.triu(are_partners))
    if len(first) < LEAST_PARTNERS - 1:
        return None
    steps, moves = points[second] - points[first], rows.centres[second] - rows.centres[first]
    return 1 - float(median((moves * steps).sum(1) / (steps**2).sum(1)))
