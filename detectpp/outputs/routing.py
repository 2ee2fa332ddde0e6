"""Chooses the format of each output, from its name and from `--format`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectpp.core import checks
from detectpp.errors import InputError
from detectpp.io.files import STANDARD, is_stream
from detectpp.outputs.formats import FORMATS, formats_for_folder, formats_for_suffix, known_suffixes


class Target(NamedTuple):
    """One output: where it goes, and the name of its format."""

    path: str
    format: str


def targets(paths: Sequence[str], format: str | None) -> list[Target]:
    """Return each output with its format.

    `format` goes to the outputs whose names allow it. If none does, it goes to the only output that is not a
    picture, or else to stdout.
    """
    chosen = format and checks.choice("format", format, FORMATS)
    outputs = []
    for path in paths:
        allowed = _allowed_formats(path, chosen)
        outputs.append(Target(path, chosen if chosen and chosen in allowed else allowed[0]))
    if chosen and all(output.format != chosen for output in outputs):
        not_pictures = [index for index, output in enumerate(outputs) if not FORMATS[output.format].is_picture]
        if len(not_pictures) == 1:
            outputs[not_pictures[0]] = Target(paths[not_pictures[0]], chosen)
        else:
            outputs.append(Target(STANDARD, chosen))
    return outputs


def is_folder(path: str) -> bool:
    """Return True if the path ends in a slash, or is an existing folder."""
    return path != STANDARD and (path.endswith(("/", os.sep)) or os.path.isdir(path))


def _allowed_formats(path: str, chosen: str | None) -> tuple[str, ...]:
    """Return the formats that an output can take, with its default first."""
    if is_folder(path):
        return formats_for_folder()
    if by_suffix := formats_for_suffix(Path(path).suffix.lower()):
        return by_suffix
    if chosen:
        return (chosen,)
    if not is_stream(path):
        suffixes = ", ".join(known_suffixes())
        raise InputError(f"{path}: its name says no format; end it in {suffixes} or /, or give `format`")
    is_terminal = path in (STANDARD, "/dev/stdout") and sys.stdout.isatty()
    return ("table" if is_terminal else "jsonl",)
