"""Matches two sets of detections of one image, and classifies each difference."""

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
    """The limits within which two detections count as the same."""

    match_iou: float = 0.5
    """Boxes that overlap less are different objects."""
    min_iou: float = 0.9
    score_drift: float = 0.05
    keypoint_drift: float = 0.05
    """As a share of the object's size, which is the square root of its box's area."""
    ignore_below: float = 0
    """An unmatched box below this score is ignored, since a small drift can move it across the score threshold."""


class Match(NamedTuple):
    """A row of A, a row of B, or both. A "missing" row is only in A, and an "extra" row is only in B."""

    kind: str
    a: int | None
    b: int | None
    iou: float | None = None
    score_drift: float | None = None
    keypoint_drift: float | None = None


def match_boxes(record_a: Record, record_b: Record, within: Tolerances) -> list[Match]:
    """Return the matched pairs, and then the missing and the extra boxes.

    Boxes of one class are paired first, starting with the closest. The rest may then pair across classes. Masks are
    compared if the records hold them encoded.
    """
    a, b, by_label = record_a.found, record_b.found, not (record_a.has_ids and record_b.has_ids)
    masks_a, masks_b = record_a.mask_codes, record_b.mask_codes
    free_a, free_b, matches = set(range(len(a))), set(range(len(b))), []
    for classes_differ, iou, row_a, row_b in closest_pairs(a, b, within.match_iou, by_label):
        drift = float(b.scores[row_b] - a.scores[row_a])
        free_a.remove(row_a)
        free_b.remove(row_b)
        if masks_a and masks_b and masks_a[row_a]["size"] == masks_b[row_b]["size"]:
            iou = min(iou, rle.iou(masks_a[row_a], masks_b[row_b]))
        is_close, keypoint_drift = iou >= within.min_iou and abs(drift) <= within.score_drift, None
        if a.keypoints is not None and b.keypoints is not None:
            keypoint_drift, visibility_drift = _keypoint_drifts(a.keypoints[row_a], b.keypoints[row_b], a.xyxy[row_a])
            is_close &= keypoint_drift <= within.keypoint_drift and visibility_drift <= within.score_drift
        kind = "same" if is_close else "drifted"
        matches.append(Match("relabelled" if classes_differ else kind, row_a, row_b, iou, drift, keypoint_drift))
    matches += [Match("missing", row, None) for row in sorted(free_a) if not a.scores[row] < within.ignore_below]
    return matches + [Match("extra", None, row) for row in sorted(free_b) if not b.scores[row] < within.ignore_below]


def _keypoint_drifts(a: Array, b: Array, box: Array) -> tuple[float, float]:
    """Return the largest move of a keypoint, and the largest change in visibility.

    The move is a share of the box's size, among the points that are visible in A or B. The change in visibility is
    among the points that are visible in only one of them.
    """
    if a.shape != b.shape:
        raise InputError(f"A has {len(a)} keypoints for each object, and B has {len(b)}; compare like models")
    visible_a, visible_b = a[:, 2] >= VISIBLE, b[:, 2] >= VISIBLE
    size = max(float(np.sqrt(abs((box[2:] - box[:2]).prod()))), 1)
    moves = np.nan_to_num(np.hypot(*(a - b)[visible_a | visible_b, :2].T) / size, nan=1, posinf=1)
    return float(moves.max(initial=0)), float(np.abs(a - b)[visible_a != visible_b, 2].max(initial=0))
