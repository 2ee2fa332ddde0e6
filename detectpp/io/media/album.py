"""Collects the photos of a data set from folders, lists and COCO annotation files."""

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
    """The photos that `--images` and `--image` name. Each has a position in `index`.

    If there are annotations, they decide which photos belong to the set.
    """

    def __init__(self, sources: Sequence[str] = (), listed: Sequence[str] = ()) -> None:
        self.sources = sources
        self.listed = list(listed)  # the paths that were given in the order of the frames
        self.by_id: dict[int | str, Photo] = {}
        self.categories: dict[int, str] = {}
        folder_photos: list[Path] = []
        for source in sources:
            with about(source):
                if Path(source).is_dir():
                    folder_photos += photos_under(Path(source))
                elif source.lower().endswith(".txt"):
                    self.listed += _read_list(source)
                else:
                    self.add_annotations(source)
        paths = {names.of_photo_file(path): path for path in [*map(str, natural_order(folder_photos)), *self.listed]}
        self.files = list(paths.values())
        self._file_index = Index(paths)
        self._file_positions = {name: index for index, name in enumerate(paths)}

    def add_annotations(self, path: str) -> Any:
        """Add the images and categories of a COCO file, and return the whole parsed file."""
        text = Path(path).read_text("utf-8-sig")
        try:
            annotations = json.loads(text)
        except ValueError:
            annotations = None
        return self.add_dataset(annotations)

    def add_dataset(self, annotations: Any) -> Any:
        """Add the images and categories of parsed COCO annotations, and return the annotations."""
        try:
            for image in annotations["images"]:
                size = checks.size("a size", (image["height"], image["width"]))
                if isinstance(image["id"], list | dict) or not isinstance(image["file_name"], str):
                    raise TypeError
                self.by_id[image["id"]] = Photo(size, coco_id=image["id"], file_name=image["file_name"])
            self.categories |= {
                int(category["id"]): str(category["name"]) for category in annotations.get("categories", ())
            }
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
        """Return the index of names: those of the annotations if there are any, or else those of the files."""
        if self.by_id:
            return Index(names.of_photo_text(entry.file_name or "") for entry in self._entries)
        return self._file_index

    def photo(self, position: int) -> Photo:
        """Return the photo at a position in the index: its file, its entry in the annotations, or both."""
        if not self.by_id:
            return self._file(position)
        entry = self._entries[position]._replace(name=self.index.names[position])
        files = self._file_index.matches(names.of_photo_text(entry.file_name or ""))
        if len(files) > 1:
            raise InputError(f"several photos in {self.sources_text} are named {entry.stem}; keep one")
        return self._with_file(entry, self._file(files[0])) if files else entry

    def _file(self, position: int) -> Photo:
        return photo_at(self.files[position])._replace(name=self._file_index.names[position])

    def _with_file(self, entry: Photo, file: Photo) -> Photo:
        if file.size != entry.size:
            sizes = f"{size_text(file.size)}, but its annotation says {size_text(entry.size)}"
            raise InputError(f"{file.path} is {sizes}; correct one of them")
        return entry._replace(path=file.path)

    def __len__(self) -> int:
        """Return the number of photos to pair by order: one for each line of the lists, or else all in the index."""
        return len(self.listed or self.index.names)

    def position_in_index(self, number: int) -> int | None:
        """Return the index position of photo `number` in order, or None for a listed file without an annotation."""
        if not self.listed:
            return number
        name = names.of_photo_file(self.listed[number])
        return self.index.only(name) if self.by_id else self._file_positions[name]

    def in_order(self, number: int) -> Photo:
        """Return photo `number`, in the order of the lists, or else of the annotations, or else of the file names."""
        position = self.position_in_index(number)
        return photo_at(self.listed[number]) if position is None else self.photo(position)

    def with_id(self, image_id: int | str) -> Photo:
        """Return the annotated photo with this `image_id`. Raise InputError if there is none."""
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
        """Return the folders and files of `--images`, for messages."""
        return " and ".join(self.sources)


def _read_list(path: str) -> list[str]:
    """Read a file that has a photo's path on each line."""
    if not (paths := list(filter(None, map(str.strip, Path(path).read_text("utf-8-sig").splitlines())))):
        raise InputError("is empty; expected the path of a photo on each line")
    return paths
