"""Encodes detections as a table for people to read."""

from collections.abc import Sequence

import numpy as np

from detectpp.cli import console
from detectpp.core.geometry import size_text
from detectpp.detections import VISIBLE
from detectpp.drawing.colours import colour_of, style_of
from detectpp.io.detections.formats import Encoder
from detectpp.io.detections.records import Record
from detectpp.io.files import STANDARD


class Table(Encoder):
    """Encodes each image as a title line and a table of its detections."""

    def encode(self, frame: Sequence[Record]) -> bytes:
        return "".join(map(self._image_table, frame)).encode(errors="backslashreplace")

    def _image_table(self, record: Record) -> str:
        detections = record.found
        columns, values = [">x1", ">y1", ">x2", ">y2"], detections.xyxy
        if detections.obb is not None:
            columns = [">cx", ">cy", ">w", ">h", ">degrees"]
            values = np.hstack([detections.obb[:, :4], np.degrees(detections.obb[:, 4:])])
        counts = _summary_columns(record)
        rows = [
            (label, class_id, f"{score:.3f}", *(f"{value:.1f}" for value in row), *more)
            for label, class_id, score, row, *more in zip(
                detections.labels, detections.class_ids, detections.scores, values, *counts.values(), strict=True
            )
        ]
        styles = [style_of(colour_of(class_id)) for class_id in detections.class_ids.tolist()]
        return console.table(
            ["label", ">class", ">score", *columns, *counts], rows, self.is_terminal, _title(record), styles
        )


def _title(record: Record) -> str:
    """Return the line above an image's table: its number, its source, and which pixels the boxes are in."""
    detections = record.found
    title = f"image {record.image}"
    if record.source not in (None, STANDARD):
        title += f", {record.source}"
    title += ": 1 detection" if len(detections) == 1 else f": {len(detections) or 'no'} detections"
    if detections.canvas:
        title += f" in {'photo' if detections.image_size else 'input'} pixels ({size_text(detections.canvas)})"
    return title


def _summary_columns(record: Record) -> dict[str, list[str]]:
    """Return columns that summarise long data: the number of visible keypoints, and the area of each mask."""
    detections = record.found
    columns = {}
    if detections.keypoints is not None:
        columns[">keypoints"] = [
            f"{(points[:, 2] >= VISIBLE).sum()} of {len(points)}" for points in detections.keypoints
        ]
    if record.has_masks:
        columns[">mask pixels"] = [str(np.count_nonzero(mask)) for mask in record.masks()]
    return columns
