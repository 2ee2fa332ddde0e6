"""Expands `*` and `?` in arguments, because the shells of Windows leave that to each program."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from detectpp.io.files import natural_order


def expand(arguments: Iterable[str]) -> list[str]:
    """Return the arguments with each pattern replaced by its matches. One that matches nothing stays, as in sh."""
    return [word for argument in arguments for word in _matches(argument) or [argument]]


def _matches(pattern: str) -> list[str]:
    """Return the matching paths, with frame2 before frame10 in the names of folders as well as files."""
    if "*" not in pattern and "?" not in pattern:
        return []
    # No file's name can hold those two on Windows. But it can hold brackets, so they stand for themselves.
    paths = glob.glob(pattern.replace("[", "[[]"))  # noqa: PTH207, since Path.glob takes no absolute pattern
    names = natural_order({Path(part) for path in paths for part in Path(path).parts})
    places = {name: place for place, name in enumerate(names)}
    paths.sort(key=lambda path: [places[Path(part)] for part in Path(path).parts])
    return [f".{os.sep}{path}" if path.startswith("-") else path for path in paths]  # or it would look like an option
