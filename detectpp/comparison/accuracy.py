"""Computes COCO average precision with hotcoco."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import hotcoco
import numpy as np

from detectpp.core import skeleton
from detectpp.core.array_types import Array
from detectpp.errors import InputError
from detectpp.io.detections.records import Record

TASKS = {"boxes": "bbox", "masks": "segm", "keypoints": "keypoints"}
"""Each task's name in the COCO tools."""
_TRUTH_KEYS = {"boxes": "bbox", "masks": "segmentation", "keypoints": "keypoints"}
_AT_50, _AT_75 = 0, 5  # among the ten IoU thresholds, from 0.5 to 0.95

Result = dict[str, Any]


def results_of(record: Record, image_id: int | str, categories: Sequence[int]) -> Iterator[Result]:
    """Yield the record's detections as COCO results. Its masks must still be run-length encoded."""
    detections = record.found
    if detections.obb is not None:
        raise InputError("holds oriented boxes, for which COCO has no AP; save them with `boxes_only`")
    if not (np.isfinite(detections.xyxy).all() and np.isfinite(detections.scores).all()):
        raise InputError(f"image {record.image} has a score or a box that is not finite")
    xyxy = detections.xyxy.astype(float)
    boxes = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).tolist()
    for index, (category, box, score) in enumerate(zip(categories, boxes, detections.scores.tolist(), strict=True)):
        result = {"image_id": image_id, "category_id": category, "bbox": box, "score": score}
        if record.mask_codes:
            result["segmentation"] = record.mask_codes[index]
            if tuple(record.mask_codes[index]["size"]) != detections.canvas:
                raise InputError(f"the masks of image {record.image} are not of its photo's size")
        if detections.keypoints is not None:
            result["keypoints"] = detections.keypoints[index].ravel().tolist()
        yield result


def tasks_in(rows: Sequence[Result]) -> list[str]:
    """Return the tasks for which at least one of these results or annotations has data."""
    return [task for task, key in _TRUTH_KEYS.items() if any(row.get(key) for row in rows)]


class Truth:
    """The annotations of some images. Ids may be strings, so images and annotations get new numbers."""

    def __init__(self, dataset: dict[str, Any], image_ids: Collection[int | str], is_capped: bool = True) -> None:
        """Load the annotations of these images. With `is_capped`, only an image's best 100 of each class count."""
        self._is_capped = is_capped
        images = [image for image in dataset["images"] if image["id"] in image_ids]
        # Equal scores are ranked by image id, so the new numbers keep the order of the old.
        images.sort(key=lambda image: (isinstance(image["id"], str), image["id"]))
        self._numbers = {image["id"]: number for number, image in enumerate(images, 1)}
        self._categories = sorted(dataset["categories"], key=lambda category: int(category["id"]))
        try:
            chosen = [row for row in dataset["annotations"] if row["image_id"] in self._numbers]
            annotations = [self._annotation(row, number) for number, row in enumerate(chosen, 1)]
            self._coco = hotcoco.COCO(
                {
                    "images": [
                        {"id": number, "width": int(image["width"]), "height": int(image["height"])}
                        for number, image in enumerate(images, 1)
                    ],
                    "categories": [
                        {"id": int(category["id"]), "name": str(category["name"])} for category in self._categories
                    ],
                    "annotations": annotations,
                }
            )
        except (KeyError, TypeError, ValueError, IndexError, OverflowError) as error:
            raise InputError("has no annotations that can be read; expected image_id, category_id and bbox") from error
        self.tasks = tasks_in(annotations)
        self.keypoint_counts = {len(row["keypoints"]) // 3 for row in annotations if row.get("keypoints")}
        if not annotations:
            raise InputError(f"has no annotation in these {len(images)} images, so they have no AP")

    def _annotation(self, row: dict[str, Any], number: int) -> dict[str, Any]:
        """Return the annotation with its new ids, and with defaults for the keys that hotcoco needs."""
        kept = {key: row[key] for key in ("category_id", "segmentation", "keypoints", "num_keypoints") if key in row}
        if "keypoints" in row:
            kept.setdefault("num_keypoints", sum(visibility > 0 for visibility in row["keypoints"][2::3]))
        area = row.get("area", row["bbox"][2] * row["bbox"][3])
        ids = {"id": number, "image_id": self._numbers[row["image_id"]]}
        return kept | ids | {"bbox": row["bbox"], "area": area, "iscrowd": int(row.get("iscrowd", 0))}

    def figures(self, results: Sequence[Result], task: str, sigmas: Sequence[float] = ()) -> dict[str, Any]:
        """Return AP and AR, overall and for each annotated class. A figure is None if no annotation counts for it."""
        key = _TRUTH_KEYS[task]
        # Pass only this task's geometry, because AP by size takes each result's area from it.
        rows = [
            {"image_id": self._numbers[row["image_id"]], **{name: row[name] for name in ("category_id", "score", key)}}
            for row in results
            if key in row
        ]
        if task == "keypoints":
            self._check_keypoints(rows, sigmas)
        try:
            evaluation = hotcoco.COCOeval(self._coco, self._coco.load_res(rows), TASKS[task])
            if sigmas and task == "keypoints":
                evaluation.params.kpt_oks_sigmas = list(sigmas)
            if not self._is_capped:
                evaluation.params.max_dets = [*evaluation.params.max_dets[:-1], max(len(rows), 100)]
            evaluation.evaluate()
            evaluation.accumulate()
        except (ValueError, RuntimeError) as error:
            raise InputError(f"the {task} cannot be scored: {error}") from error
        assert evaluation.eval is not None
        # The axes are IoU threshold, recall (in precision only), class and object size, at the most detections.
        precision, recall = (np.asarray(evaluation.eval[name])[..., -1] for name in ("precision", "recall"))
        sizes = ("medium", "large") if task == "keypoints" else ("small", "medium", "large")
        classes = {
            str(category["name"]): _mean(precision[:, :, index, 0]) for index, category in enumerate(self._categories)
        }
        return {
            "ap": _mean(precision[..., 0]),
            "ap50": _mean(precision[_AT_50, ..., 0]),
            "ap75": _mean(precision[_AT_75, ..., 0]),
            **{f"ap_{size}": _mean(precision[..., index]) for index, size in enumerate(sizes, 1)},
            "ar": _mean(recall[..., 0]),
            "classes": {name: ap for name, ap in classes.items() if ap is not None},
        }

    def _check_keypoints(self, rows: Sequence[Result], sigmas: Sequence[float]) -> None:
        """Raise `InputError` unless results, annotations and sigmas have the same number of keypoints."""
        counts = self.keypoint_counts | {len(row["keypoints"]) // 3 for row in rows}
        if len(counts) > 1:
            raise InputError(f"the detections and annotations have {min(counts)} and {max(counts)} keypoints")
        if counts != {len(sigmas or skeleton.NAMES)}:
            raise InputError(f"there are {min(counts)} keypoints; give `sigmas` one number for each, or `task` boxes")


def _mean(values: Array) -> float | None:
    """Return the mean, or None if no value is valid. The COCO tools write -1 where there is no annotation."""
    valid = values[values > -1]
    return float(valid.mean()) if valid.size else None
