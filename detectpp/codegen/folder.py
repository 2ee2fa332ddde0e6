"""Writes generated files into a folder, without overwriting files that the user has edited."""

import hashlib
import json
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from detectpp.errors import InputError, about
from detectpp.io.files import STANDARD, Guard, Output

_RECORD = ".detectpp-codegen"
"""This file holds a digest of each generated file, so that a later run can detect edits."""


def write_folder(folder: str, files: Mapping[str, bytes], guard: Guard) -> None:
    """Write the files. Replace or remove those of an earlier run, unless they were edited."""
    if folder == STANDARD or Path(folder).is_file():
        raise InputError(f"{folder}: is not a folder; name one for the generated files with -o")
    earlier = _earlier_digests(Path(folder, _RECORD))
    for name, content in files.items():
        unedited_digests = (earlier.get(name), _digest(content))
        guard.check_kept(str(Path(folder, name)), partial(_has_digest, unedited_digests))
    digests = {name: _digest(content) for name, content in files.items()}
    for name, content in {**files, _RECORD: json.dumps(digests, indent=1).encode()}.items():
        with about(folder):
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        with Output(str(Path(folder, name)), guard) as output:
            output.write(content)
    for path in [*Path(folder).iterdir(), *Path(folder, "test").glob("*")]:
        name = path.relative_to(folder).as_posix()
        with about(path):
            if name in earlier and name not in files and _digest(path.read_bytes()) == earlier[name]:
                guard.claim(str(path))
                path.unlink()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _has_digest(digests: Container[str | None], content: bytes) -> bool:
    return _digest(content) in digests


def _earlier_digests(record: Path) -> dict[str, str]:
    """Return the digests that an earlier run recorded, or none if the record cannot be read."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(record.read_bytes()))
    return {}
