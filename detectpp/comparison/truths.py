"""Reads the ground truth for `eval` as a COCO data set, from COCO annotations, YOLO labels or saved detections."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detectpp.comparison import yolo_dataset
from detectpp.comparison.images import pair_images
from detectpp.detections import VISIBLE
from detectpp.errors import InputError, about
from detectpp.io.detections.coco import Categories
from detectpp.io.detections.records import Record, read_frames
from detectpp.io.media.album import PhotoSet
from detectpp.io.media.pairing import Pairer
from detectpp.io.media.photos import Photo

Placed = Iterator[tuple[Record, Photo]]


class Annotations(NamedTuple):
    """The ground truth: a COCO data set, and the index of its images."""

    dataset: dict[str, Any]
    album: PhotoSet
    detections: Sequence[Record] = ()  # the records, if the truth is saved detections
    counts_classes: bool = True  # the categories are class ids, and not COCO's own

    def photo_for(self, photo: Photo) -> Photo | None:
        """Return the photo, or None if the truth is a saved record whose boxes are not in a photo's pixels."""
        is_in_photo_pixels = not self.detections or self.detections[int(photo.coco_id or 0)].found.image_size
        return photo if is_in_photo_pixels else None

    def check_space(self, record: Record, photo: Photo) -> None:
        """Raise `InputError` if the record is in the photo's pixels and the truth is not."""
        if not self.photo_for(photo) and record.found.image_size:
            raise InputError("is in the photos' pixels, and the truth is not; decode the truth with its photos too")

    def scorable(self, results: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the results whose classes are annotated.

        If the truth is saved detections, boxes without area are dropped too, since they do not even overlap themselves.
        """
        annotated = [row for row in results if row["category_id"] in self.album.categories]
        return list(filter(_has_area, annotated)) if self.detections else annotated

    def placed(self, records: Sequence[Record]) -> Placed:
        """Return an iterator over each record with its annotated image."""
        if not self.detections:
            return self._by_name(records)
        pairing = pair_images(self.detections, records)
        if pairing.only_in_b:
            record = pairing.only_in_b[0]
            raise InputError(f"has {record.source or f'image {record.image}'}, which the truth lacks")
        image_ids = {id(truth): index for index, truth in enumerate(self.detections)}
        return (
            (record, self.album.by_id[image_ids[id(truth)]])
            for truth, record in pairing.pairs
            if id(truth) in image_ids
        )

    def _by_name(self, records: Sequence[Record]) -> Placed:
        """Yield each record with the image that has its `image_id`, or else its name, or else its number."""
        pairer = Pairer(self.album.index, filter(None, (record.name for record in records)), are_sources=True)
        for record in records:
            if record.coco_id is not None or not record.name:
                yield record, self.album.with_id(record.image if record.coco_id is None else record.coco_id)
            elif (index := pairer.find([record.name])) is not None:
                yield record, self.album.photo(index)
            else:
                raise InputError(
                    f"no annotated image is named {record.name.stem}; records pair by the name of their photo or source"
                )

    def category_of(self, by_name: Categories) -> Callable[[int, str, Record], int]:
        """Return the function from a detection's class id, label and record to its category."""
        if not self.counts_classes:
            return by_name.of
        ids = {name: category for category, name in reversed(self.album.categories.items())}
        has_names = any(name != str(category) for name, category in ids.items())

        def category(class_id: int, label: str, record: Record) -> int:
            if not has_names or label == str(class_id) or self.album.categories.get(class_id) == label:
                return class_id
            if label in ids:
                return ids[label]
            if len(record.names) == len(ids) and ids.keys().isdisjoint(record.names):  # the same classes, renamed
                return class_id
            if ids.keys().isdisjoint(record.names) and not self.detections:
                raise InputError(f"the truth has no class {label!r}; give `labels` in its spelling")
            return -1

        return category


def read_truth(path: str, records: Sequence[Record], names: tuple[str, ...]) -> Annotations:
    """Read the truth. YOLO labels may need the `records` for their images' sizes, and `names` for their classes."""
    photos = PhotoSet()
    if os.path.isdir(path) or Path(path).suffix.lower() in (".yaml", ".yml"):
        with about(path):
            dataset = yolo_dataset.as_coco(Path(path), records, names)
        return Annotations(photos.add_dataset(dataset), photos)
    if _holds_detections(path):
        detections = [record for frame in read_frames(path) for record in frame]
        with about(path):
            return Annotations(photos.add_dataset(_dataset_of_detections(detections)), photos, detections)
    with about(path):
        dataset = photos.add_annotations(path)
        if not photos.categories:
            raise InputError("has no categories; expected COCO annotations with images, categories and annotations")
    return Annotations(dataset, photos, counts_classes=False)


def _holds_detections(path: str) -> bool:
    """Return True if the file holds detections. COCO annotations are one JSON object without a `detections` key."""
    if Path(path).suffix.lower() != ".json":
        return Path(path).suffix.lower() in (".jsonl", ".npy") or path == "-"
    with suppress(OSError, ValueError, TypeError), open(path, encoding="utf-8-sig") as file:
        first = file.readline(2**16).strip()
        return first.startswith("[") or "detections" in json.loads(first)
    return False


def _has_area(row: dict[str, Any]) -> bool:
    return bool(min(row["bbox"][2:]) > 0)


def _dataset_of_detections(records: Sequence[Record]) -> dict[str, Any]:
    """Return saved detections as a COCO data set, with an image for each record."""
    from detectpp.comparison.accuracy import results_of

    if any(record.has_category_ids for record in records):
        raise InputError("holds COCO results, which leave out images; as the truth, save the detections as jsonl")
    images, annotations = [], []
    names: dict[int, str] = {}
    for number, record in enumerate(records):
        height, width = record.found.canvas or (1, 1)
        images.append({"id": number, "file_name": record.source or str(number), "height": height, "width": width})
        names |= dict(zip(record.found.class_ids.tolist(), record.found.labels, strict=True))
        for row in results_of(record, number, record.found.class_ids.tolist()):
            if points := row.get("keypoints"):
                points[2::3] = np.where(np.array(points[2::3]) >= VISIBLE, 2, 0).tolist()
            if _has_area(row):
                annotations.append(row)
    categories = [{"id": class_id, "name": name} for class_id, name in names.items()]
    return {"images": images, "annotations": annotations, "categories": categories}
