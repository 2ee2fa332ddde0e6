"""Reads COCO results: one flat list of detections, each of which names its image."""

from typing import Any

from detectpp.errors import InputError
from detectpp.io.detections import rle

_KEYS = ("image_id", "category_id", "bbox", "keypoints", "segmentation", "rbox")


def are_results(value: Any) -> bool:
    """Return True if a parsed JSON value looks like COCO results."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "box" not in first and ("bbox" in first or "category_id" in first)


def rows_by_image(results: list[Any]) -> dict[int | str, list[dict[str, Any]]]:
    """Return the detections of each `image_id`, converted to the keys of detectpp's JSON records."""
    images: dict[int | str, list[dict[str, Any]]] = {}
    for number, result in enumerate(results):
        try:
            if not isinstance(result["image_id"], int | str):
                raise TypeError
            images.setdefault(result["image_id"], []).append(_row(result))
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"COCO result {number} is incomplete; expected image_id, category_id, score, "
                "and bbox, keypoints or an RLE segmentation"
            ) from error
    return images


def _row(result: dict[str, Any]) -> dict[str, Any]:
    """Convert one result. Without a bbox, its box is the one around its mask or its keypoints."""
    row = {key: value for key, value in result.items() if key not in _KEYS}
    row |= {"class_id": result["category_id"], "score": result["score"]}
    if flat := result.get("keypoints"):
        row["keypoints"] = list(zip(flat[::3], flat[1::3], flat[2::3], strict=True))
    if code := result.get("segmentation"):
        row["mask"] = {"size": code["size"], "counts": code["counts"]}
    if "rbox" in result:
        row["obb"] = result["rbox"]
    if result.get("bbox"):
        x, y, width, height = map(float, result["bbox"])
        row["box"] = [x, y, x + width, y + height]
    elif code:
        row["box"] = rle.bounds(code)
    else:
        xs, ys, _ = zip(*row["keypoints"], strict=True)
        row["box"] = [min(xs), min(ys), max(xs), max(ys)]
    return row
