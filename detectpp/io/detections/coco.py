"""Writes COCO results as pycocotools reads them, and assigns the ids of their images and categories."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from detectpp.errors import InputError
from detectpp.io.detections.formats import Json
from detectpp.io.detections.json_text import numbers
from detectpp.io.detections.records import Record, to_json

log = logging.getLogger("detectpp")


class ImageIds:
    """Gives each image its `image_id`, and never gives two different images the same one.

    `stems` are those of all the photos that may come.
    """

    def __init__(self, stems: Iterable[str]) -> None:
        self._numbered = Counter(int(stem) for stem in set(stems) if stem.isdecimal())
        self._owners: dict[int | str, str | None] = {}
        self._counted = 0  # the ids below this went to images without a photo, and a long stream need not store them

    def of(self, record: Record) -> int | str:
        """Return the record's `image_id`. Raise InputError if a different image already has it."""
        image_id, photo = self._choose(record), record.photo
        owner = photo and (photo.path or photo.stem)
        is_counted = isinstance(image_id, int) and 0 <= image_id < self._counted
        if is_counted or (image_id in self._owners and (not owner or self._owners[image_id] != owner)):
            which = f"{self._owners[image_id]} and {owner}" if owner and not is_counted else "two images"
            raise InputError(f"{which} would both have image_id {image_id}; give each its own name or id")
        if not owner and image_id == self._counted:
            self._counted += 1
        else:
            self._owners[image_id] = owner
        return image_id

    def _choose(self, record: Record) -> int | str:
        photo = record.photo
        if record.coco_id is not None:
            return record.coco_id
        if photo and photo.coco_id is not None:
            return photo.coco_id
        if not (photo and photo.stem and self._numbered):
            return record.image
        # Some stems are numbers, so a count from 0 could clash with them. Other photos use their stem, as text.
        is_unique_number = photo.stem.isdecimal() and self._numbered[int(photo.stem)] == 1
        return int(photo.stem) if is_unique_number else photo.stem


class Categories:
    """Gives each class its `category_id`.

    `annotated` has the categories of an annotation file, if there is one. `coco_names` has COCO's 80 class names in
    each spelling, and `coco_ids` has their category ids.
    """

    def __init__(
        self, annotated: Mapping[int, str], coco_names: Sequence[tuple[str, ...]], coco_ids: Sequence[int]
    ) -> None:
        self.annotated, self._coco_names, self._coco_ids = annotated, coco_names, coco_ids
        self._by_name = {name: category for category, name in annotated.items()}
        self._classes: dict[int, int] = {}
        self._chosen = cache(self._choose)

    def of(self, class_id: int, label: str, record: Record) -> int:
        """Return a class's `category_id`. Raise InputError if a different class already has it."""
        category = class_id if record.has_category_ids else self._chosen(class_id, label, record.names)
        if self._classes.setdefault(category, class_id) != class_id:
            raise InputError(f"two classes would be COCO category {category}; give `images` an annotation file")
        return category

    def is_coco(self, class_id: int, label: str, names: tuple[str, ...]) -> bool:
        """Return True if the class is COCO's. All the `names` decide that if they are known, or else its label."""
        return any(
            names in (spelling, ("person",)) if names else (label,) == spelling[class_id : class_id + 1]
            for spelling in self._coco_names
        )

    def _choose(self, class_id: int, label: str, names: tuple[str, ...]) -> int:
        """Return a category: by the label's name in the annotations, or COCO's standard id, or else by position."""
        if label in self._by_name:
            return self._by_name[label]
        if self.is_coco(class_id, label, names):
            standard, name = self._coco_ids[class_id], self._coco_names[0][class_id]
            if name in self._by_name or standard not in self.annotated:
                return self._by_name.get(name, standard)
        if not self.annotated:
            if label == str(class_id) and not self._classes:
                log.info("the classes have no names, so each category_id is the class_id; for COCO's, give `labels`")
            return class_id
        in_order = sorted(self.annotated)
        is_in_order = len(names) == len(in_order) and not any(
            self._by_name.get(name, category) != category for name, category in zip(names, in_order, strict=True)
        )
        if is_in_order or (label == str(class_id) and class_id < len(in_order)):
            return in_order[class_id]
        raise InputError(f"the annotations have no category {label!r}; give `labels` in their spelling")


class Coco(Json):
    """Encodes the run as COCO results: one flat array of detections."""

    def __init__(self, image_ids: ImageIds, categories: Categories) -> None:
        self._image_ids, self._categories = image_ids, categories

    def members(self, record: Record) -> list[dict[str, Any]]:
        detections, rows, image_id = record.found, to_json(record)["detections"], self._image_ids.of(record)
        boxes = numbers(np.hstack([detections.xyxy[:, :2], detections.xyxy[:, 2:] - detections.xyxy[:, :2]]))
        members = []
        for row, box, extra_keys in zip(rows, boxes, record.other_rows or [{}] * len(rows), strict=True):
            category = self._categories.of(row["class_id"], row["label"], record)
            member = {"image_id": image_id, "category_id": category, "bbox": box, "score": row["score"]}
            if "keypoints" in row:
                member["keypoints"] = [value for point in row["keypoints"] for value in point]
            if "mask" in row:
                member["segmentation"] = row["mask"]
            if "obb" in row:  # COCO has no key for it, so this is the one that Ultralytics writes
                member["rbox"] = row["obb"]
            if extra_keys:
                member |= {key: value for key, value in extra_keys.items() if key not in member}
            members.append(member)
        return members
