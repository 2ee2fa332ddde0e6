"""Class names: the built-in lists beside this file, and label files."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from detectpp import checks
from detectpp.errors import InputError, about

BUILT_IN = ("coco", "coco-darknet", "coco-91", "dota", "person", "voc")


class Labels(NamedTuple):
    names: tuple[str, ...]
    built_in: bool = False
    file: Path | None = None


def read_labels(key: str, source: Any) -> Labels:
    """From a list of names, the name of a built-in list, or a file with a name on each line."""
    if isinstance(source, str) and source in BUILT_IN:
        return Labels(_lines((files(__name__) / f"{source}.txt").read_text("utf-8")), built_in=True)
    if isinstance(source, str | os.PathLike):
        with about(source):
            if not Path(source).exists():
                raise InputError(f"is neither a file nor a built-in list; {checks.nearest(str(source), BUILT_IN)}")
            return Labels(_lines(Path(source).read_text("utf-8-sig")), file=Path(source))
    if not isinstance(source, list | tuple) or not source or not all(isinstance(name, str) for name in source):
        checks.refuse(key, source, "a list of names, a file, or the name of a built-in list")
    return Labels(tuple(source))


def _lines(text: str) -> tuple[str, ...]:
    names = tuple(line.strip() for line in text.rstrip().split("\n"))
    if "\0" in text:
        raise InputError("is not UTF-8 text; check the file, or save it as UTF-8")
    if not any(names):
        raise InputError("is empty; expected a class name on each line")
    return names
