"""Detections as bytes, a frame at a time: JSON, JSON Lines, `.npy` and CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from detectpp.errors import InputError
from detectpp.io.detections.json_text import dumps, numbers
from detectpp.io.detections.records import Record, to_json, to_rows
from detectpp.io.files import Ending
from detectpp.io.tensors import npy


class Encoder:
    """A file is `opening`, then the bytes of each frame, then `ending`. Data that a format cannot hold is refused."""

    opening = b""
    ending: Ending = b""
    is_terminal = False

    def encode(self, frame: Sequence[Record]) -> bytes:
        raise NotImplementedError


class JsonLines(Encoder):
    def encode(self, frame: Sequence[Record]) -> bytes:
        return b"".join(dumps(to_json(record)) + b"\n" for record in frame)


class Json(Encoder):
    opening = b"["
    ending: Ending = b"\n]\n"
    _is_empty = True

    def members(self, record: Record) -> list[dict[str, Any]]:
        return [to_json(record)]

    def encode(self, frame: Sequence[Record]) -> bytes:
        text = b"".join(b",\n" + dumps(member) for record in frame for member in self.members(record))
        if self._is_empty and text:
            text, self._is_empty = text.removeprefix(b","), False
        return text


class Npy(Encoder):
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
    """Upright boxes, with oriented ones, keypoints and masks in further columns.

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
    found = record.found
    columns = ["image", "source", "class_id", "label", "score", "x1", "y1", "x2", "y2"]
    if found.obb is not None:
        columns += ["cx", "cy", "w", "h", "radians"]
    if found.keypoints is not None:
        columns += [f"k{at}_{axis}" for at in range(found.keypoints.shape[1]) for axis in "xyv"]
    if record.has_masks:
        columns.append("mask")
    return columns


def _csv_rows(record: Record) -> Iterator[list[object]]:
    found = record.found
    arrays = (found.scores, found.xyxy, found.obb, found.keypoints)
    values = numbers(np.hstack([array.reshape(len(found), -1) for array in arrays if array is not None]))
    source, codes = _inert(record.source or ""), record.codes()
    for at, (class_id, label) in enumerate(zip(found.class_ids.tolist(), found.labels, strict=True)):
        yield [record.image, source, class_id, _inert(label), *values[at], *map(json.dumps, codes[at : at + 1])]


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
