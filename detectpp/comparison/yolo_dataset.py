"""Reads a data set of YOLO labels: a folder of them, or the `data.yaml` that names its splits."""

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
"""Ultralytics takes this share of the box's area as the area of an object with keypoints."""

Image = tuple[Path | None, Path]
"""The path of a photo, if there is one, and the path of its label file, which may not exist."""


def as_coco(path: Path, records: Sequence[Record], names: tuple[str, ...]) -> dict[str, Any]:
    """Return the data set in COCO's form. Of several splits, take the one that has most of the records' images."""
    record_sizes = {record.name: record.found.image_size for record in records if record.name}
    if path.is_dir():
        images = _images_of_folder(path)
        names = names or next((record.names for record in records if record.names), ())
        keypoints = (record.found.keypoints for record in records)
        keypoint_count = next((points.shape[1] for points in keypoints if points is not None), 0)
    else:
        images, names, keypoint_count = _read_data_yaml(path, record_sizes)
    sizes = _sizes_by_stem(record_sizes, images)
    has_photos = any(photo for photo, _ in images.values())
    if not has_photos and sizes.keys() & images.keys():  # an image without objects has no label file
        images |= {stem: (None, path / f"{stem}.txt") for stem in sizes if stem not in images}
    entries, annotations = _read_images(images, sizes, keypoint_count)
    return {"images": entries, "annotations": annotations, "categories": _categories(names, annotations)}


def _read_data_yaml(path: Path, record_names: Collection[Name]) -> tuple[dict[str, Image], tuple[str, ...], int]:
    """Return the images of the split that has most of the records, the class names, and the number of keypoints."""
    text = path.read_text("utf-8-sig")
    names, keys = parsing.from_yaml(text), parsing.yaml_document(text)
    keypoint_count, *_ = checks.several("kpt_shape", keys.get("kpt_shape", [0]), checks.index) or [0]
    splits = [images for split in _SPLITS if (images := _images_of_split(path, keys, split))]
    if not splits:
        raise InputError("names no folder or list of photos that exists; check its path and val")
    return max(splits, key=lambda images: len(_stems_of(record_names, images))), names, keypoint_count


def _sizes_by_stem(record_sizes: dict[Name, Size | None], images: dict[str, Image]) -> dict[str, Size | None]:
    """Return the records' photo sizes by their images' stems. A record without an image keeps its own stem."""
    stems, short_names = _stems_of(record_sizes, images), shortened(list(record_sizes))
    return {
        stems.get(name, short_name.path_stem): size
        for (name, size), short_name in zip(record_sizes.items(), short_names, strict=True)
    }


def _read_images(
    images: dict[str, Image], sizes: dict[str, Size | None], keypoint_count: int
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return COCO's lists of images and of annotations. `sizes` is used for the images that have no photo."""
    entries = []
    annotations: list[dict[str, Any]] = []
    numbered = Counter(int(stem) for stem in images if stem.isdecimal())
    for stem, (photo, labels) in images.items():
        size = photo_at(str(photo)).size if photo else sizes.get(stem)
        if not size and stem in sizes:
            raise InputError(f"the size of {stem} is not known; put the photos in images/, or decode with them")
        image_id = int(stem) if stem.isdecimal() and numbered[int(stem)] == 1 else stem  # as in COCO results
        height, width = size or (1, 1)
        entries.append({"id": image_id, "file_name": f"{stem}.jpg", "height": height, "width": width})
        if labels.exists():
            with about(labels.name):
                objects = _read_labels(labels, (height, width), keypoint_count)
                annotations += [row | {"image_id": image_id} for row in objects]
    return entries, annotations


def _categories(names: Sequence[str], annotations: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a category for each named or annotated class. A class without a name is named by its number."""
    names_by_id = dict(enumerate(names))
    class_ids = sorted({*names_by_id, *(row["category_id"] for row in annotations)})
    return [{"id": class_id, "name": names_by_id.get(class_id) or str(class_id)} for class_id in class_ids]


def _stems_of(records: Collection[Name], images: dict[str, Image]) -> dict[Name, str]:
    """Return, for each record name that matches an image, that image's stem."""
    stems = list(images)
    image_names = (Name(tuple(folders), stem) for *folders, stem in (path.split("/") for path in stems))
    pairer = Pairer(Index(image_names), records, are_sources=True)
    return {name: stems[index] for name in records if (index := pairer.try_to_find([name])) is not None}


def _by_stem(images: Sequence[Image]) -> dict[str, Image]:
    """Return the images by the stems of their label files, with folders where several have one stem."""
    by_stem: dict[str, Image] = {}
    for name, image in zip(shortened([of_photo_file(str(labels)) for _, labels in images]), images, strict=True):
        if by_stem.setdefault(name.path_stem, image) != image:
            raise InputError(f"several photos are named {name.path_stem}; keep one")
    return by_stem


def _with_folder_renamed(path: Path, old: str, new: str) -> Path:
    """Return the path with its last folder named `old` renamed, as Ultralytics does to find labels."""
    parts = list(path.absolute().parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def _images_of_folder(folder: Path) -> dict[str, Image]:
    """Return the images of a folder of labels. Their photos are in the matching `images` folder, or in this one."""
    if not any(folder.rglob("*.txt")):
        folder = _with_folder_renamed(folder, "images", "labels")
    texts = sorted(folder.glob("*.txt")) or sorted(folder.rglob("*.txt"))
    files = [file for file in texts if file.name != "classes.txt" and file.name[0] != "."]
    if not files:
        raise InputError("holds no .txt file; expected a folder of YOLO labels, such as labels/val")
    images_folder = _with_folder_renamed(folder, "labels", "images")
    photo_root = images_folder if images_folder.is_dir() else folder
    photos = {folder / photo.relative_to(photo_root).with_suffix(".txt"): photo for photo in photos_under(photo_root)}
    return _by_stem([(photos.get(file), file) for file in dict.fromkeys([*files, *photos])])


def _images_of_split(file: Path, keys: dict[str, Any], split: str) -> dict[str, Image]:
    """Return the images of one split of `data.yaml`, which names folders of photos or files that list them."""
    entries, photos = keys.get(split) or [], list[Path]()
    roots = file.parent / str(keys.get("path", "")), file.parent
    for name in map(str, entries if isinstance(entries, list) else [entries]):
        # Roboflow writes ../ before paths that are really beside the file.
        paths = (root / spelling for root in roots for spelling in (name, name.removeprefix("../")))
        if existing := next(filter(Path.exists, paths), None):
            photos += _listed_photos(existing)
    return _by_stem([(photo, _with_folder_renamed(photo, "images", "labels").with_suffix(".txt")) for photo in photos])


def _listed_photos(path: Path) -> list[Path]:
    """Return the photos in a folder and its subfolders, or those that a text file lists."""
    if path.is_dir():
        folders = [path, *filter(Path.is_dir, sorted(path.rglob("*")))]
        return [photo for folder in folders for photo in photos_in(folder)]
    return [path.parent / line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _read_labels(file: Path, size: Size, keypoint_count: int) -> Iterator[dict[str, Any]]:
    """Yield an annotation for each line of a label file.

    A line has a class, and then a polygon or a box with optional keypoints. A score after a box is ignored.
    """
    for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        with about(f"line {number}"):
            class_id, *words = line.split()
            try:
                category, values = checks.index("a class", class_id), np.array(words, float)
            except ValueError:
                raise InputError("is not a YOLO label; expected a class's number, and then fractions") from None
            yield {"category_id": category, **_geometry(values, np.array(size[::-1]), keypoint_count)}


def _geometry(values: Array, sides: Array, keypoint_count: int) -> dict[str, Any]:
    """Return the COCO keys for one label's numbers, which are fractions of the photo's `sides`."""
    has_points = keypoint_count > 0 and len(values) - 4 in (2 * keypoint_count, 3 * keypoint_count)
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
        points = values[4:].reshape(keypoint_count, -1)
        visibility = points[:, 2] if points.shape[1] == 3 else 2 * (points >= 0).all(1)
        keypoints = np.column_stack([points[:, :2] * sides, visibility])
        row |= {"keypoints": keypoints.ravel().tolist(), "area": _BODY_SHARE * math.prod(size)}
    return row
