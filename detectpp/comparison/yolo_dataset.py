"""Reading a data set of YOLO labels: a folder of them, or the `data.yaml` that names its splits."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detectpp.core import checks
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.errors import InputError, about
from detectpp.io.detections.records import Record
from detectpp.io.media.names import Index, Name, of_photo_file, shortened
from detectpp.io.media.pairing import Pairer
from detectpp.io.media.photos import photo_at, photos_in, photos_under
from detectpp.models.labels import parsing

_SPLITS = ("val", "test", "train")
_MOST_FRACTION = 2
_BODY_SHARE = 0.53
"""Of a box, that Ultralytics takes for the area of an object with keypoints."""

Image = tuple[Path | None, Path]
"""A photo, if there is one, and where its labels would be."""


def as_coco(path: Path, records: Sequence[Record], names: tuple[str, ...]) -> dict[str, Any]:
    """Return the data set in COCO's form. Of several splits, take the one that has most of the records' images."""
    named = {record.name: record.found.image_size for record in records if record.name}
    counts = [record.found.keypoints.shape[1] for record in records if record.found.keypoints is not None]
    points = counts[0] if counts else 0
    if path.is_dir():
        images = _of_folder(path)
        names = names or next((record.names for record in records if record.names), ())
    else:
        text = path.read_text("utf-8-sig")
        names, keys = parsing.from_yaml(text), parsing.yaml_document(text)
        points, *_ = checks.several("kpt_shape", keys.get("kpt_shape", [0]), checks.index) or [0]
        splits = [found for split in _SPLITS if (found := _of_split(path, keys, split))]
        if not splits:
            raise InputError("names no folder or list of photos that exists; check its path and val")
        images = max(splits, key=lambda split: len(_stems_of(named, split)))
    stems = _stems_of(named, images)
    sizes = {stems.get(name, own.path_stem): named[name] for name, own in zip(named, shortened([*named]), strict=True)}
    if not any(photo for photo, _ in images.values()) and sizes.keys() & images.keys():  # a background has no file
        images |= {stem: (None, path / f"{stem}.txt") for stem in sizes if stem not in images}

    entries = []
    annotations: list[dict[str, Any]] = []
    numbered = Counter(int(stem) for stem in images if stem.isdecimal())
    for stem, (photo, labels) in images.items():
        size = photo_at(str(photo)).size if photo else sizes.get(stem)
        if not size and stem in sizes:
            raise InputError(f"the size of {stem} is not known; put the photos in images/, or decode with them")
        image_id = int(stem) if stem.isdecimal() and numbered[int(stem)] == 1 else stem  # as COCO results have it
        height, width = size or (1, 1)
        entries.append({"id": image_id, "file_name": f"{stem}.jpg", "height": height, "width": width})
        if labels.exists():
            with about(labels.name):
                annotations += [row | {"image_id": image_id} for row in _objects(labels, (height, width), points)]
    classes = sorted({*range(len(names)), *(row["category_id"] for row in annotations)})
    categories = [{"id": at, "name": names[at] if at < len(names) and names[at] else str(at)} for at in classes]
    return {"images": entries, "annotations": annotations, "categories": categories}


def _stems_of(records: Collection[Name], images: dict[str, Image]) -> dict[Name, str]:
    """Return the image of each record that names one."""
    stems = list(images)
    known = (Name(tuple(folders), stem) for *folders, stem in (each.split("/") for each in stems))
    pairer = Pairer(Index(known), records, are_sources=True)
    return {name: stems[place] for name in records if (place := pairer.try_to_find([name])) is not None}


def _by_stem(images: Sequence[Image]) -> dict[str, Image]:
    """Return the images by the stems of their label files, with folders where several have one stem."""
    found: dict[str, Image] = {}
    for name, image in zip(shortened([of_photo_file(str(labels)) for _, labels in images]), images, strict=True):
        if found.setdefault(name.path_stem, image) != image:
            raise InputError(f"several photos are named {name.path_stem}; keep one")
    return found


def _swapped(path: Path, old: str, new: str) -> Path:
    """Return the path with its last folder of one name given another, as Ultralytics pairs photos and labels."""
    parts = list(path.absolute().parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def _of_folder(folder: Path) -> dict[str, Image]:
    folder = _swapped(folder, "images", "labels") if not any(folder.rglob("*.txt")) else folder
    texts = sorted(folder.glob("*.txt")) or sorted(folder.rglob("*.txt"))
    files = [file for file in texts if file.name != "classes.txt" and file.name[0] != "."]
    if not files:
        raise InputError("holds no .txt file; expected a folder of YOLO labels, such as labels/val")
    beside = _swapped(folder, "labels", "images")
    top = beside if beside.is_dir() else folder
    photos = {folder / photo.relative_to(top).with_suffix(".txt"): photo for photo in photos_under(top)}
    return _by_stem([(photos.get(file), file) for file in dict.fromkeys([*files, *photos])])


def _of_split(file: Path, keys: dict[str, Any], split: str) -> dict[str, Image]:
    """A split is folders of photos, or files that list them. Roboflow writes ../ before paths that are beside it."""
    named, photos = keys.get(split) or [], list[Path]()
    roots = file.parent / str(keys.get("path", "")), file.parent
    for name in map(str, named if isinstance(named, list) else [named]):
        places = (root / each for root in roots for each in (name, name.removeprefix("../")))
        place = next((each for each in places if each.exists()), None)
        if place and place.is_dir():
            folders = [place, *(each for each in sorted(place.rglob("*")) if each.is_dir())]
            photos += [photo for folder in folders for photo in photos_in(folder)]
        elif place:
            photos += [
                place.parent / line.strip() for line in place.read_text("utf-8-sig").splitlines() if line.strip()
            ]
    return _by_stem([(photo, _swapped(photo, "images", "labels").with_suffix(".txt")) for photo in photos])


def _objects(file: Path, size: Size, points: int) -> Iterator[dict[str, Any]]:
    """A line has a class, and a box with any keypoints, or a polygon. A score after a box is passed over."""
    for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        with about(f"line {number}"):
            class_id, *words = line.split()
            try:
                category, values = checks.index("a class", class_id), np.array(words, float)
            except ValueError:
                raise InputError("is not a YOLO label; expected a class's number, and then fractions") from None
            yield {"category_id": category, **_shape(values, np.array(size[::-1]), points)}


def _shape(values: Array, sides: Array, points: int) -> dict[str, Any]:
    has_points = points > 0 and len(values) - 4 in (2 * points, 3 * points)
    is_polygon = not has_points and len(values) >= 6 and len(values) % 2 == 0
    if len(values) < 4 or not (np.abs(values if is_polygon else values[:4]) <= _MOST_FRACTION).all():
        raise InputError("expected at least four numbers after the class, in fractions of the photo")
    if is_polygon:
        corners = values.reshape(-1, 2) * sides
        (x, y), low, high = corners.T, corners.min(0), corners.max(0)
        area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        return {
            "bbox": [*low.tolist(), *(high - low).tolist()],
            "segmentation": [corners.ravel().tolist()],
            "area": area,
        }
    centre, size = values[:4].reshape(2, 2) * sides
    row: dict[str, Any] = {"bbox": [*(centre - size / 2).tolist(), *size.tolist()]}
    if has_points:
        own = values[4:].reshape(points, -1)
        visibility = own[:, 2] if own.shape[1] == 3 else 2 * (own >= 0).all(1)
        keypoints = np.column_stack([own[:, :2] * sides, visibility])
        row |= {"keypoints": keypoints.ravel().tolist(), "area": _BODY_SHARE * math.prod(size)}
    return row
