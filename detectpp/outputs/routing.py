"""Which format each output gets, from its name and from `--format`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectpp.core import checks
from detectpp.errors import InputError
from detectpp.io.files import STANDARD, is_stream

FORMATS = ("table", "jsonl", "json", "npy", "csv", "coco", "coco-dataset", "yolo", "png", "jpg")
PICTURES = ("png", "jpg")
ONE_IMAGE_EACH = (*PICTURES, "yolo")
"""The formats in which a file holds a single image. A folder takes any of them."""
SUFFIXES = {
    ".jsonl": ("jsonl",),
    ".ndjson": ("jsonl",),
    ".json": ("json", "coco", "coco-dataset", "jsonl"),
    ".npy": ("npy",),
    ".csv": ("csv",),
    ".txt": ("yolo", "table"),
    ".png": ("png",),
    ".jpg": ("jpg",),
    ".jpeg": ("jpg",),
}
"""The formats that a file with each suffix can take, its default first."""


class Target(NamedTuple):
    path: str
    format: str


def targets(paths: Sequence[str], format: str | None) -> list[Target]:
    """Each output with its format.

    `format` goes to the outputs whose names allow it. If none does, it goes to the only output that is not a
    picture, or else to stdout.
    """
    chosen = format and checks.choice("format", format, FORMATS)
    outputs = [(path, _allowed(path, chosen)) for path in paths]
    if chosen and not any(chosen in allowed for _, allowed in outputs):
        data = [at for at, (_, allowed) in enumerate(outputs) if allowed[0] not in PICTURES]
        if len(data) == 1:
            outputs[data[0]] = outputs[data[0]][0], (chosen,)
        else:
            outputs.append((STANDARD, (chosen,)))
    return [Target(path, chosen if chosen and chosen in allowed else allowed[0]) for path, allowed in outputs]


def is_folder(path: str) -> bool:
    return path != STANDARD and (path.endswith(("/", os.sep)) or os.path.isdir(path))


def _allowed(path: str, chosen: str | None) -> tuple[str, ...]:
    """The formats that an output can take, its default first."""
    suffix = Path(path).suffix.lower()
    if is_folder(path):
        return ONE_IMAGE_EACH
    if suffix in SUFFIXES:
        return SUFFIXES[suffix]
    if not chosen and not is_stream(path):
        raise InputError(f"{path}: its name says no format; end it in {', '.join(SUFFIXES)} or /, or give `format`")
    return (chosen or ("table" if path in (STANDARD, "/dev/stdout") and sys.stdout.isatty() else "jsonl"),)
