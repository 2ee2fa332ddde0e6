"""Writes a file for each image: annotated pictures or labels. Neither may replace a user's own files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from detectpp.errors import InputError, about
from detectpp.io.detections.formats import Encoder
from detectpp.io.detections.records import Record
from detectpp.io.files import Guard, Output, report_kept
from detectpp.io.media import names
from detectpp.outputs.pictures import is_our_picture

if TYPE_CHECKING:
    from detectpp.io.detections.data_yaml import DataYaml


class FileForEachImage:
    """Writes each image to its own file, named by a pattern with `{stem}` or `{image}` in it."""

    def __init__(self, pattern: str, encoder: Encoder, guard: Guard) -> None:
        self._pattern, self._encoder, self._guard = pattern, encoder, guard
        self._folder = Path(re.split(r"\{stem}|\{image}", pattern)[0] + "_").parent
        self._prepared: list[tuple[str, bytes]] = []
        self._owners: dict[str, str | None] = {}  # the photo of each file
        self._written = 0
        guard.active_outputs.add(self)

    def prepare(self, frame: Sequence[Record]) -> None:
        """Name and encode the file of each record. Write nothing yet."""
        self._prepared = [(self._name_for(record), self._encoder.encode([record])) for record in frame]

    def commit(self) -> None:
        """Write the files that were prepared."""
        self._write(self._prepared)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error and self._written:
            note = f"wrote {self._written} {'file' if self._written == 1 else 'files'} in {self._folder}"
            report_kept(error, note)

    def _write(self, files: Sequence[tuple[str, bytes]]) -> None:
        for name, data in files:
            if not os.path.isdir(os.path.split(name)[0]):
                with about(name):
                    Path(name).parent.mkdir(parents=True, exist_ok=True)
            with Output(name, self._guard) as output:
                output.write(data)
            self._written += 1

    def _name_for(self, record: Record) -> str:
        """Return a name after the photo, or else the dump. If an earlier image took it, add the image's number."""
        stem, photo = _stem_for(record)
        pattern = self._pattern.replace("{image}", str(record.image))
        name = pattern.replace("{stem}", stem)
        if name in self._owners or self._guard.is_taken(name):
            self._check_can_share(name, photo)
            name = pattern.replace("{stem}", f"{stem}-{record.image}")
        self._owners[name] = photo
        return name

    def _check_can_share(self, name: str, photo: str | None) -> None:
        """Raise InputError if two photos must not get the same stem. Pictures always may, so this does nothing."""


class PictureFiles(FileForEachImage):
    """Writes annotated pictures. They take their photos' names, so another folder of photos would be at risk."""

    def prepare(self, frame: Sequence[Record]) -> None:
        super().prepare(frame)
        for name, _ in self._prepared:
            self._guard.check_kept(name, is_our_picture)


class LabelFiles(FileForEachImage):
    """Writes YOLO labels, and with a `description` their `data.yaml`.

    Where labels exist already, the new ones wait until the run ends, so that a refusal comes before any is written.
    A `live` run cannot wait.
    """

    def __init__(
        self, pattern: str, encoder: Encoder, guard: Guard, live: bool, description: "DataYaml | None"
    ) -> None:
        super().__init__(pattern, encoder, guard)
        self._description = description
        has_labels = not guard.may_overwrite and any(self._folder.rglob(f"*{Path(pattern).suffix}"))
        self._must_wait = not live and bool(has_labels or (description and description.exists))
        self._waiting: list[tuple[str, bytes]] = []
        self._is_refused = False

    def prepare(self, frame: Sequence[Record]) -> None:
        super().prepare(frame)
        self._is_refused = True
        if self._description:
            self._description.prepare(frame)
        for name, data in self._prepared:
            check_labels_kept(name, data, self._guard)
        self._is_refused = False

    def commit(self) -> None:
        if self._must_wait:
            self._waiting += self._prepared
        else:
            self._write(self._prepared)
        if self._description:
            self._description.commit()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        """After a failure too, keep the labels that were finished."""
        try:
            self._write([] if self._is_refused else self._waiting)
            if self._description and self._written:
                self._description.write()
        except InputError as failure:
            if not error:
                error = failure
                raise
        finally:
            super().__exit__(kind, error, trace)

    def _check_can_share(self, name: str, photo: str | None) -> None:
        if (owner := self._owners.get(name)) and photo and owner != photo:
            raise InputError(
                f"{owner} and {photo} would both have their labels in {name}; rename one, or give `images`"
            )


def check_labels_kept(path: str, labels: bytes, guard: Guard) -> None:
    """Raise InputError if the file exists and holds other labels. Line endings and spaces are ignored."""
    guard.check_kept(path, lambda old: old.removeprefix(b"\xef\xbb\xbf").split() == labels.split())


def _stem_for(record: Record) -> tuple[str, str | None]:
    """Return the stem for an image's file, and the name of its photo if that is known.

    The stem includes any folders that are needed to make it unique.
    """
    photo = record.photo and record.photo.name
    name = photo or record.name
    owner = str(name) if name and name.photo_suffix else None
    if name and not (photo or record.photo_name or name.dump_suffix):  # another program's path
        name = names.Name((), name.stem)
    if not (name and name.stem.strip(".-")):
        return str(record.image), owner
    return re.sub(r"[\0-\x1f\x7f-\x9f\\\ud800-\udfff]", "_", name.path_stem), owner
