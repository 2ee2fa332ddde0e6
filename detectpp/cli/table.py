"""Detections as a table for people."""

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
    def encode(self, frame: Sequence[Record]) -> bytes:
        return "".join(map(self._one, frame)).encode(errors="backslashreplace")

    def _one(self, record: Record) -> str:
        found = record.found
        space = "input pixels" if not found.image_size else "photo pixels"
        size = f" ({size_text(found.canvas)})" if found.canvas else ""
        title = f"image {record.image}" + (f", {record.source}" if record.source not in (None, STANDARD) else "")
        title += f": {len(found) or 'no'} detection{'s' * (len(found) != 1)}" + (f" in {space}{size}" if size else "")
        columns, values = [">x1", ">y1", ">x2", ">y2"], found.xyxy
        if found.obb is not None:
            columns = [">cx", ">cy", ">w", ">h", ">degrees"]
            values = np.hstack([found.obb[:, :4], np.degrees(found.obb[:, 4:])])
        counts = _counts(record)
        rows = [
            (label, class_id, f"{score:.3f}", *(f"{value:.1f}" for value in row), *more)
            for label, class_id, score, row, *more in zip(
                found.labels, found.class_ids, found.scores, values, *counts.values(), strict=True
            )
        ]
        styles = [style_of(colour_of(class_id)) for class_id in found.class_ids.tolist()]
        return console.table(["label", ">class", ">score", *columns, *counts], rows, self.is_terminal, title, styles)


def _counts(record: Record) -> dict[str, list[str]]:
    """Columns that sum up what is too long to print: how many keypoints are visible, and each mask's area."""
    found = record.found
    columns = {}
    if found.keypoints is not None:
        columns[">keypoints"] = [f"{(points[:, 2] >= VISIBLE).sum()} of {len(points)}" for points in found.keypoints]
    if record.has_masks:
        columns[">mask pixels"] = [str(np.count_nonzero(mask)) for mask in record.masks()]
    return columns
