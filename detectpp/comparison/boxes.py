"""Two sets of detections of one image, matched box by box."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detectpp.comparison.closest import closest_pairs
from detectpp.core.array_types import Array
from detectpp.detections import VISIBLE
from detectpp.errors import InputError
from detectpp.io.detections import rle
from detectpp.io.detections.records import Record

KINDS = ("same", "drifted", "relabelled", "missing", "extra")


@dataclass(frozen=True)
class Tolerances:
    match_iou: float = 0.5
    """Boxes that overlap less are different objects."""
    min_iou: float = 0.9
    score_drift: float = 0.05
    keypoint_drift: float = 0.05
    """As a share of the object's size, which is the square root of its box's area."""
    ignore_below: float = 0
    """A box without a partner counts only from this score up, since one near a threshold comes and goes."""


class Match(NamedTuple):
    """A row of A, a row of B, or both. Missing means from B."""

    kind: str
    a: int | None
    b: int | None
    iou: float | None = None
    score_drift: float | None = None
    keypoint_drift: float | None = None


def match_boxes(record_a: Record, record_b: Record, within: Tolerances) -> list[Match]:
    """Pairs within a class come first, the closest first. What is left may then pair across classes.

    Masks count if the records hold them encoded.
    """
    a, b, by_label = record_a.found, record_b.found, not (record_a.has_ids and record_b.has_ids)
    masks_a, masks_b = record_a.mask_codes, record_b.mask_codes
    free_a, free_b, matches = set(range(len(a))), set(range(len(b))), []
    for differ, iou, row, column in closest_pairs(a, b, within.match_iou, by_label):
        drift = float(b.scores[column] - a.scores[row])
        free_a.remove(row)
        free_b.remove(column)
        if masks_a and masks_b and masks_a[row]["size"] == masks_b[column]["size"]:
            iou = min(iou, rle.iou(masks_a[row], masks_b[column]))
        is_close, moved = iou >= within.min_iou and abs(drift) <= within.score_drift, None
        if a.keypoints is not None and b.keypoints is not None:
            moved, visibility_drift = _keypoint_drifts(a.keypoints[row], b.keypoints[column], a.xyxy[row])
            is_close &= moved <= within.keypoint_drift and visibility_drift <= within.score_drift
        kind = "relabelled" if differ else "same" if is_close else "drifted"
        matches.append(Match(kind, row, column, iou, drift, moved))
    matches += [Match("missing", row, None) for row in sorted(free_a) if not a.scores[row] < within.ignore_below]
    return matches + [Match("extra", None, row) for row in sorted(free_b) if not b.scores[row] < within.ignore_below]


def _keypoint_drifts(a: Array, b: Array, box: Array) -> tuple[float, float]:
    """How far a point that either side sees has moved, and the largest change in one that only one side sees."""
    if a.shape != b.shape:
        raise InputError(f"A has {len(a)} keypoints for each object, and B has {len(b)}; compare like models")
    seen_a, seen_b = a[:, 2] >= VISIBLE, b[:, 2] >= VISIBLE
    size = max(float(np.sqrt(abs((box[2:] - box[:2]).prod()))), 1)
    moves = np.nan_to_num(np.hypot(*(a - b)[seen_a | seen_b, :2].T) / size, nan=1, posinf=1)
    return float(moves.max(initial=0)), float(np.abs(a - b)[seen_a != seen_b, 2].max(initial=0))
