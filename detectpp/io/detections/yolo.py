"""Writes YOLO label text, as Ultralytics reads it: a line for each object, in fractions of the picture.

Ultralytics drops a whole image for one value outside 0 to 1, so shapes are kept within the picture.
"""

from collections.abc import Sequence

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.detections import VISIBLE
from detectpp.errors import InputError
from detectpp.io.detections.formats import Encoder
from detectpp.io.detections.records import Record


class Yolo(Encoder):
    """Encodes each object as a line: its class, its shape, any keypoints, and its score if `with_scores` is set."""

    def __init__(self, with_scores: bool) -> None:
        self._with_scores = with_scores

    def encode(self, frame: Sequence[Record]) -> bytes:
        return "".join(line for record in frame for line in self._lines(record)).encode()

    def _lines(self, record: Record) -> list[str]:
        detections = record.found
        if not detections.canvas:
            raise InputError("YOLO text is in fractions of the picture, whose size is not known; give `image_size`")
        if record.has_category_ids and not record.names and len(detections):
            raise InputError(
                "COCO category ids need not count from 0, as YOLO's classes do; "
                "give the annotation file as `images`, or give `labels`, such as coco"
            )
        sides = np.array(detections.canvas[::-1])
        rows = _shapes(record, sides)
        keypoints = None if detections.keypoints is None else _keypoints(detections.keypoints / [*sides, 1])
        for values in (keypoints, detections.scores if self._with_scores else None):
            if values is not None:
                rows = [row + more.ravel().tolist() for row, more in zip(rows, values, strict=True)]
        return [
            ("%d" + " %.6f" * len(row) + "\n") % (class_id, *row)
            for class_id, row in zip(detections.class_ids.tolist(), rows, strict=True)
        ]


def _shapes(record: Record, sides: Array) -> list[list[float]]:
    """Return each object's shape: its mask's polygon, or its oriented box's corners, or else its centre and size."""
    detections = record.found
    if record.has_masks:
        if detections.keypoints is not None or detections.obb is not None:
            raise InputError("YOLO text cannot hold masks with keypoints or angles; use `format` json, or `boxes_only`")
        outlines = [_polygon(mask, box, sides) for mask, box in zip(record.masks(), detections.xyxy, strict=True)]
    elif detections.obb is not None:
        outlines = [_clip_if_needed(corners) for corners in geometry.oriented_corners(detections.obb) / sides]
    else:
        low, high = np.sort(detections.xyxy.reshape(-1, 2, 2).clip(0, sides), 1).swapaxes(0, 1)
        return list(np.concatenate([(low + high) / 2 / sides, (high - low) / sides], 1).tolist())
    return [outline.ravel().tolist() for outline in outlines]


def _keypoints(points: Array) -> Array:
    """Return each point with COCO's visibility 2. One that is not visible or outside the picture becomes 0, 0, 0."""
    places = points[..., :2]
    is_seen = (points[..., 2] >= VISIBLE) & ((places >= 0) & (places <= 1)).all(-1)
    return np.where(is_seen[..., None], np.dstack([places, np.full(is_seen.shape, 2)]), 0)


def _clip_if_needed(corners: Array) -> Array:
    """Return an oriented box's corners, clipped only if Ultralytics would reject them.

    It accepts corners outside the picture, unless their bounding box is larger than the picture or centred outside it.
    """
    low, high = corners.min(0), corners.max(0)
    is_accepted = ((high - low <= 1) & (low + high >= 0) & (low + high <= 2)).all()
    return corners if is_accepted else corners.clip(0, 1)


def _polygon(mask: Array, box: Array, sides: Array) -> Array:
    """Return a mask's polygon in fractions of the picture.

    An empty mask gets its box's four corners, because Ultralytics rejects a file that mixes boxes with polygons.
    """
    from detectpp.io.detections.polygons import outline

    points = outline(mask)
    if len(points):
        return np.asarray(points / mask.shape[::-1])
    return np.asarray(box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2) / sides).clip(0, 1)
