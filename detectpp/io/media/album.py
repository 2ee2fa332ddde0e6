"""The photos of a data set, from folders, lists and COCO annotation files."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from detectpp.core import checks
from detectpp.core.geometry import size_text
from detectpp.errors import InputError, about
from detectpp.io.files import natural_order
from detectpp.io.media import names
from detectpp.io.media.names import Index
from detectpp.io.media.photos import Photo, photo_at, photos_under


class PhotoSet:
    """A photo has a place in `index`. If there are annotations, they say which photos there are."""

    def __init__(self, sources: Sequence[str] = (), listed: Sequence[str] = ()) -> None:
        self.sources = sources
        self.listed = list(listed)  # the paths that were given in the order of the frames
        self.by_id: dict[int | str, Photo] = {}
        self.categories: dict[int, str] = {}
        found: list[Path] = []
        for source in sources:
            with about(source):
                if Path(source).is_dir():
                    found += photos_under(Path(source))
                elif source.lower().endswith(".txt"):
                    self.listed += _read_list(source)
                else:
                    self.add_annotations(source)
        paths = {names.of_photo_file(path): path for path in [*map(str, natural_order(found)), *self.listed]}
        self.files = list(paths.values())
        self._file_index = Index(paths)
        self._file_places = {name: at for at, name in enumerate(paths)}

    def add_annotations(self, path: str) -> Any:
        """Take in the images and categories of a COCO file, and give back all that it holds."""
        text = Path(path).read_text("utf-8-sig")
        try:
            annotations = json.loads(text)
        except ValueError:
            annotations = None
        return self.add_dataset(annotations)

    def add_dataset(self, annotations: Any) -> Any:
        try:
            for image in annotations["images"]:
                size = checks.size("a size", (image["height"], image["width"]))
                if isinstance(image["id"], list | dict) or not isinstance(image["file_name"], str):
                    raise TypeError
                self.by_id[image["id"]] = Photo(size, coco_id=image["id"], file_name=image["file_name"])
            self.categories |= {int(one["id"]): str(one["name"]) for one in annotations.get("categories", ())}
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                "is not a COCO annotation file; expected JSON whose images have id, file_name, width and height"
            ) from error
        return annotations

    @cached_property
    def _entries(self) -> list[Photo]:
        return list(self.by_id.values())

    @cached_property
    def index(self) -> Index:
        if self.by_id:
            return Index(names.of_photo_text(entry.file_name or "") for entry in self._entries)
        return self._file_index

    def photo(self, place: int) -> Photo:
        """Return the photo at a place of the index: its file, its entry in the annotations, or both."""
        if not self.by_id:
            return self._file(place)
        entry = self._entries[place]._replace(name=self.index.names[place])
        files = self._file_index.matches(names.of_photo_text(entry.file_name or ""))
        if len(files) > 1:
            raise InputError(f"several photos in {self.sources_text} are named {entry.stem}; keep one")
        return self._joined(entry, self._file(files[0])) if files else entry

    def _file(self, place: int) -> Photo:
        return photo_at(self.files[place])._replace(name=self._file_index.names[place])

    def _joined(self, entry: Photo, file: Photo) -> Photo:
        if file.size != entry.size:
            sizes = f"{size_text(file.size)}, but its annotation says {size_text(entry.size)}"
            raise InputError(f"{file.path} is {sizes}; mend one of them")
        return entry._replace(path=file.path)

    def __len__(self) -> int:
        """Return how many turns there are: one for each line of the lists, or else for each photo."""
        return len(self.listed or self.index.names)

    def place_of_turn(self, number: int) -> int | None:
        """Return the place in the index of the photo that has this turn. A listed file may have no annotation."""
        if not self.listed:
            return number
        name = names.of_photo_file(self.listed[number])
        return self.index.only(name) if self.by_id else self._file_places[name]

    def in_turn(self, number: int) -> Photo:
        """Return a photo by order: the lists', or else the annotations', or else the natural one of the folders."""
        place = self.place_of_turn(number)
        return photo_at(self.listed[number]) if place is None else self.photo(place)

    def with_id(self, image_id: int | str) -> Photo:
        if image_id not in self.by_id:
            raise InputError(
                f"no annotated image has the id {image_id!r}; save the detections as jsonl, or decode with "
                "COCO annotations as `images`"
            )
        return self.by_id[image_id]

    def name_of(self, image_id: int | str) -> str | None:
        """Return the file name of the photo with this `image_id`. Without annotations, 7 may be `0007.jpg`."""
        return self.with_id(image_id).file_name if self.by_id else self._names_by_id.get(image_id)

    @cached_property
    def _names_by_id(self) -> dict[int | str, str]:
        by_stem: dict[Any, str] = {name.path_stem: str(name) for name in self.index.names}
        return {int(stem): name for stem, name in by_stem.items() if stem.isdecimal()} | by_stem

    @property
    def sources_text(self) -> str:
        return " and ".join(self.sources)


def _read_list(path: str) -> list[str]:
    """Read a file that has a photo's path on each line."""
    if not (paths := list(filter(None, map(str.strip, Path(path).read_text("utf-8-sig").splitlines())))):
        raise InputError("is empty; expected the path of a photo on each line")
    return paths
