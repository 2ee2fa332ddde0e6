"""Writes a COCO data set, as CVAT and Label Studio import it: images, categories and annotations."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from detectpp.core import geometry, skeleton
from detectpp.detections import VISIBLE
from detectpp.errors import InputError
from detectpp.io.detections.coco import Categories
from detectpp.io.detections.formats import Json
from detectpp.io.detections.json_text import numbers
from detectpp.io.detections.records import Record


class CocoDataset(Json):
    """Encodes a COCO data set. Annotations are written as they come. The images and categories end the file."""

    opening = b'{"info": {}, "licenses": [], "annotations": ['

    def __init__(self, categories: Categories) -> None:
        self._categories = categories
        self._names = dict(categories.annotated)
        self._images: dict[str, dict[str, Any]] = {}
        self._paths: dict[str, str | None] = {}
        self._annotations = self._keypoints = 0

    def encode(self, frame: Sequence[Record]) -> bytes:
        text = super().encode(frame)
        self.ending = partial(self._ending, len(self._images))
        return text

    def _ending(self, count: int) -> bytes:
        """Return the end of a file that holds the first `count` images."""
        points = skeleton.described(self._keypoints) if self._keypoints else {}
        categories = [
            {"id": category_id, "name": name, "supercategory": "", **points}
            for category_id, name in sorted(self._names.items())
        ]
        image_lines = ",\n".join(map(json.dumps, islice(self._images.values(), count)))
        category_lines = ",\n".join(map(json.dumps, categories))
        return f'\n], "images": [\n{image_lines}\n], "categories": [\n{category_lines}\n]}}\n'.encode()

    def members(self, record: Record) -> list[dict[str, Any]]:
        image_id, detections = self._image_id(record), record.found
        if not self._names:
            for class_id, name in enumerate(record.names):
                if name:
                    self._category(class_id, name, record)
        members = []
        rows = zip(detections.class_ids.tolist(), detections.labels, _shapes(record), strict=True)
        for index, (class_id, label, shape) in enumerate(rows):
            self._annotations += 1
            category = self._category(class_id, label, record)
            member = {"id": self._annotations, "image_id": image_id, "category_id": category, "iscrowd": 0, **shape}
            extra_keys = record.other_rows[index] if record.other_rows else {}
            members.append(member | {key: value for key, value in extra_keys.items() if key not in member})
        if detections.keypoints is not None:
            self._keypoints = detections.keypoints.shape[1]
        return members

    def _category(self, class_id: int, label: str, record: Record) -> int:
        """Return a class's category id, and record its name for the end of the file."""
        if self._categories.annotated or self._categories.is_coco(class_id, label, record.names):
            category = self._categories.of(class_id, label, record)
        elif record.has_category_ids:
            category = class_id
        else:
            category = class_id + 1  # to CVAT, category 0 means no label
        if self._names.setdefault(category, label) != label and category not in self._categories.annotated:
            raise InputError(
                f"{self._names[category]!r} and {label!r} would both be category {category}; give `labels`"
            )
        return category

    def _image_id(self, record: Record) -> int | str:
        """Return the id of the record's image, and record the image for the end of the file."""
        photo, size = record.photo, record.found.image_size
        name = (photo and photo.title) or record.photo_name
        if not name and record.name and record.name.photo_suffix and not record.name.dump_suffix:
            name = record.source
        if not (name and size):
            raise InputError("a COCO data set names each photo and its size; give `images` or `image`")
        path = photo and photo.path
        if self._paths.setdefault(name, path) != path:
            raise InputError(f"{self._paths[name]} and {path} would both be {name} in the data set; rename one")
        image_id = len(self._images) + 1 if not photo or photo.coco_id is None else photo.coco_id
        self._images.setdefault(name, {"id": image_id, "file_name": name, "width": size[1], "height": size[0]})
        stored_id: int | str = self._images[name]["id"]
        return stored_id


def _shapes(record: Record) -> Iterator[dict[str, Any]]:
    """Yield each object's geometry and score. Masks and oriented boxes are polygons: Label Studio imports no RLE."""
    detections, masks = record.found, iter(record.masks())
    sides = detections.xyxy[:, 2:] - detections.xyxy[:, :2]
    boxes = numbers(np.hstack([detections.xyxy[:, :2], sides]))
    areas, scores = numbers(sides.prod(1)), numbers(detections.scores)
    for index, (box, area, score) in enumerate(zip(boxes, areas, scores, strict=True)):
        shape = {"bbox": box, "area": area, "segmentation": [], "score": score}
        if detections.obb is not None:
            corners = geometry.oriented_corners(detections.obb[index : index + 1])
            shape |= {"segmentation": [numbers(corners.ravel())], "area": numbers(detections.obb[index, 2:4].prod())}
            shape["rbox"] = numbers(detections.obb[index])
        if record.has_masks:
            from detectpp.io.detections.polygons import outline

            if len(polygon := outline(mask := next(masks))):
                shape |= {"segmentation": [numbers(polygon.ravel())], "area": int(np.count_nonzero(mask))}
        if detections.keypoints is not None:
            points = detections.keypoints[index]
            shown = [[x, y, 2] if visibility >= VISIBLE else [0, 0, 0] for x, y, visibility in numbers(points)]
            shape["keypoints"] = [value for point in shown for value in point]
            shape["num_keypoints"] = int((points[:, 2] >= VISIBLE).sum())
        yield shape
