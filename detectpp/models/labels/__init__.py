"""Class names: the built-in lists beside this file, and those that users give."""

import os
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from detectpp.core import checks
from detectpp.errors import InputError, about
from detectpp.models.labels import parsing

BUILT_IN = ("coco", "coco-darknet", "coco-90", "coco-91", "dota", "face", "palm", "person", "voc")
_YAML_SUFFIXES = (".yaml", ".yml")
_FILE_SUFFIXES = (*_YAML_SUFFIXES, ".txt", ".names", ".labels")


class Labels(NamedTuple):
    names: tuple[str, ...]
    """By class id. A class without a name has an empty one."""
    built_in: bool = False
    file: Path | None = None


def read_labels(key: str, source: Any, folder: str | os.PathLike[str] | None = None) -> Labels:
    """From a list of names, a mapping of class ids to names, a built-in list's name, a file, or `a,b,c`.

    A relative path is looked for in `folder`, or else in the working folder. `key` names the setting in errors.
    """
    if isinstance(source, Labels):
        return source
    if isinstance(source, str) and source == "coco-90":  # COCO's ids less one, with no background
        return Labels(read_labels(key, "coco-91").names[1:], built_in=True)
    if isinstance(source, str) and source in BUILT_IN:
        return _built_in(source)
    if isinstance(source, str | os.PathLike):
        path = Path(folder or "", source)
        if os.path.exists(path):  # Path.exists raises if a list is too long to be a file's name
            return _read_file(path)
        if isinstance(source, str) and "," in source and path.suffix.lower() not in _FILE_SUFFIXES:
            with about(f"`{key}`"):
                return Labels(parsing.from_commas(source))
        raise InputError(
            f"{path}: is neither a file, nor names with commas between them, nor a built-in list; "
            + checks.nearest(str(source), BUILT_IN)
        )
    if isinstance(source, Mapping):
        with about(f"`{key}`"):
            return Labels(parsing.from_numbered(source.items()))
    if not isinstance(source, list | tuple) or not source or not all(isinstance(name, str) for name in source):
        checks.refuse(key, source, "a list of names, a file, or the name of a built-in list")
    return Labels(tuple(source))


@cache
def _built_in(name: str) -> Labels:
    return Labels(tuple((files(__name__) / f"{name}.txt").read_text("utf-8").splitlines()), built_in=True)


def _read_file(path: Path) -> Labels:
    parse = parsing.from_yaml if path.suffix.lower() in _YAML_SUFFIXES else parsing.from_lines
    with about(path):
        return Labels(parse(path.read_text("utf-8-sig")), file=path)
