"""Defines `Encoder`, and the encoders for JSON, JSON Lines, `.npy` and CSV.

`outputs/formats.py` has the table that gives each encoder its name and its file suffixes.
"""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from detectpp.errors import InputError
from detectpp.io.detections.json_text import dumps, numbers
from detectpp.io.detections.records import Record, to_json, to_rows
from detectpp.io.files import Ending
from detectpp.io.tensors import npy


class Encoder:
    """The base class of output formats. One instance writes one output, so it may keep state between frames.

    A file is `opening`, then the result of `encode` for each frame, then `ending`. In a format with a file for each
    image, `encode` gets one record and must return the whole file, so leave `opening` and `ending` empty.
    """

    opening = b""
    ending: Ending = b""
    """It is read again after each frame, so that the file is also valid if the run fails there."""
    is_terminal = False
    """Set to True before the first frame if the output is a terminal."""

    def encode(self, frame: Sequence[Record]) -> bytes:
        """Return the bytes for one frame, which has a record for each image.

        Raise InputError if the format cannot hold the data.
        """
        raise NotImplementedError


class JsonLines(Encoder):
    """Encodes each image as one line of JSON."""

    def encode(self, frame: Sequence[Record]) -> bytes:
        return b"".join(dumps(to_json(record)) + b"\n" for record in frame)


class Json(Encoder):
    """Encodes the whole run as one JSON array. A subclass overrides `members` to change what the array holds."""

    opening = b"["
    ending: Ending = b"\n]\n"
    _is_empty = True

    def members(self, record: Record) -> list[dict[str, Any]]:
        """Return the items that one image adds to the array."""
        return [to_json(record)]

    def encode(self, frame: Sequence[Record]) -> bytes:
        text = b"".join(b",\n" + dumps(member) for record in frame for member in self.members(record))
        if self._is_empty and text:
            text, self._is_empty = text.removeprefix(b","), False
        return text


class Npy(Encoder):
    """Encodes each frame as an `(N, 7)` array: image, class, score, x1, y1, x2, y2."""

    def encode(self, frame: Sequence[Record]) -> bytes:
        for record in frame:
            extras = {
                "keypoints": record.found.keypoints,
                "angles": record.found.obb,
                "masks": record.has_masks or None,
            }
            if lost := [name for name, values in extras.items() if values is not None]:
                raise InputError(
                    f"npy holds upright boxes, and would lose the {' and '.join(lost)}; "
                    "write json or jsonl, or give `boxes_only`"
                )
        return b"".join(npy.encode(to_rows(frame)))


class Csv(Encoder):
    """Encodes each detection as a CSV row. Oriented boxes, keypoints and masks go in further columns.

    A stored record without detections does not show which of those its run has. So the header waits for the first
    detection, and until then it is the file's `ending`.
    """

    _columns: list[str] | None = None

    def encode(self, frame: Sequence[Record]) -> bytes:
        lines: list[Sequence[object]] = []
        for record in frame:
            columns = _csv_columns(record)
            if not len(record.found):
                self.ending = b"" if self._columns else self._text([columns])
                continue
            if not self._columns:
                self._columns, self.ending = columns, b""
                lines.append(columns)
            if columns != self._columns:
                raise InputError(f"image {record.image} has other columns than the first; use `format` jsonl")
            lines += _csv_rows(record)
        return self._text(lines)

    def _text(self, lines: Sequence[Sequence[object]]) -> bytes:
        csv.writer(written := io.StringIO()).writerows(lines)
        text = written.getvalue()
        if self.is_terminal:  # a terminal would obey any escape codes in a label
            text = re.sub(r"[\0-\t\v-\x1f\x7f-\x9f]", "", text)
        return text.encode(errors="backslashreplace")


def _csv_columns(record: Record) -> list[str]:
    detections = record.found
    columns = ["image", "source", "class_id", "label", "score", "x1", "y1", "x2", "y2"]
    if detections.obb is not None:
        columns += ["cx", "cy", "w", "h", "radians"]
    if detections.keypoints is not None:
        columns += [f"k{index}_{axis}" for index in range(detections.keypoints.shape[1]) for axis in "xyv"]
    if record.has_masks:
        columns.append("mask")
    return columns


def _csv_rows(record: Record) -> Iterator[list[object]]:
    detections = record.found
    arrays = (detections.scores, detections.xyxy, detections.obb, detections.keypoints)
    values = numbers(np.hstack([array.reshape(len(detections), -1) for array in arrays if array is not None]))
    for row, code in zip(values, record.codes(), strict=False):
        row.append(json.dumps(code))
    source = _escape_formula(record.source or "")
    for class_id, label, row in zip(detections.class_ids.tolist(), detections.labels, values, strict=True):
        yield [record.image, source, class_id, _escape_formula(label), *row]


@lru_cache(maxsize=1024)
def _escape_formula(text: str) -> str:
    """Return the text, with a quote in front if a spreadsheet would read it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
