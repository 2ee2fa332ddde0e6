"""Draws detections on a photo.

Lines and text scale with each object. A label is shortened or left out if it would hide an object.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from detectpp.core import geometry, skeleton
from detectpp.core.array_types import Array
from detectpp.detections import VISIBLE, Detections
from detectpp.drawing.colours import Colour
from detectpp.drawing.lettering import label_image, lettered
from detectpp.drawing.placing import LabelPlacer, Rectangle
from detectpp.drawing.style import Style
from detectpp.errors import InputError
from detectpp.io.detections import rle
from detectpp.io.detections.records import Record

_MASK_OPACITY = 0.45
_SMALLEST_DOT = 3
_SMALLEST_TEXT, _SMALLEST_TEXT_AT_4K = 10, 14
_REFERENCE_SIDE = 520
"""On a photo with sides of about this, a large object gets 2 px lines and 13 px text. Both grow with the photo."""
_TEXT_PER_SIDE, _LINE_PER_SIDE = 1 / 7, 1 / 24
"""For a smaller object, the text size and the line width are these fractions of its side."""
_LIMB_COLOURS = {"head": (255, 214, 10), "trunk": (255, 255, 255), "left": (48, 209, 88), "right": (255, 128, 40)}


class _Object(NamedTuple):
    """What drawing needs to know about one detection."""

    row: int  # its index in the record
    box: Rectangle  # whole pixels, clipped to the picture
    side: float  # the square root of its area
    colour: Colour
    track_id: Any


def annotate_record(photo: Image.Image, record: Record, style: Style) -> Image.Image:
    """Draw a record's detections on its photo, and return it. An RGB photo is changed in place.

    The highest scores are drawn last, so they are on top.
    """
    picture = photo if photo.mode == "RGB" else photo.convert("RGB")
    if record.are_rois:
        style = replace(style, caption=tuple(part for part in style.caption if part == "id"))
    objects = _visible_objects(picture, record, style)
    scale = math.sqrt(picture.width * picture.height) / _REFERENCE_SIDE
    label_anchors = _draw_shapes(picture, record, objects, scale, style)
    if style.caption:
        _draw_labels(picture, record.found, objects, label_anchors, scale, style)
    return picture


def _visible_objects(picture: Image.Image, record: Record, style: Style) -> list[_Object]:
    """Return the detections that are inside the picture, best score first."""
    detections, (width, height) = record.found, picture.size
    track_ids = [_track_id(row) for row in record.other_rows or [{}] * len(detections)]
    colours = record.colours or style.colours(detections, track_ids)
    objects, corners = [], detections.xyxy.tolist()
    for row in (-detections.scores).argsort(kind="stable").tolist():
        (x1, x2), (y1, y2) = sorted(corners[row][0::2]), sorted(corners[row][1::2])
        if not all(map(math.isfinite, corners[row])) or x2 < 0 or y2 < 0 or x1 > width or y1 > height:
            continue
        left, right = _rounded(x1, 0, width - 1), _rounded(x2, 0, width - 1) + 1
        top, bottom = _rounded(y1, 0, height - 1), _rounded(y2, 0, height - 1) + 1
        extent = (right - left, bottom - top) if detections.obb is None else np.nan_to_num(detections.obb[row, 2:4])
        side = math.sqrt(abs(math.prod(map(float, extent))))
        objects.append(_Object(row, (left, top, right, bottom), side, colours[row], track_ids[row]))
    return objects


def _rounded(value: float, least: float, most: float) -> int:
    """Limit a value to a range, and round it."""
    return round(min(max(value, least), most))


def _draw_shapes(
    picture: Image.Image, record: Record, objects: Sequence[_Object], scale: float, style: Style
) -> dict[int, Rectangle]:
    """Draw the masks, then the boxes, then the keypoints. Return the rectangle that each row's label should touch."""
    detections, worst_first = record.found, objects[::-1]
    if record.has_masks:
        for each in worst_first:
            _draw_mask(picture, *_cropped_mask(record, each.row, picture), each.colour)
    label_anchors, pen = {}, ImageDraw.Draw(picture)
    for each in worst_first:
        row, width = each.row, _line_width(each.side, scale, style)
        if detections.obb is not None and np.isfinite(detections.obb[row]).all():
            label_anchors[row] = _draw_oriented_box(picture, detections.obb[row], each.colour, width)
            continue
        left, top, right, bottom = label_anchors[row] = each.box
        if width:
            pen.rectangle((left, top, right - 1, bottom - 1), outline=each.colour, width=width)
    if detections.keypoints is not None:
        for each in worst_first:
            width = max(_line_width(each.side, scale, style), 2)
            _draw_keypoints(picture, detections.keypoints[each.row], detections.xyxy[each.row], each.colour, width)
    return label_anchors


def _line_width(side: float, scale: float, style: Style) -> int:
    if style.line_width is not None:
        return style.line_width
    return max(_rounded(side * _LINE_PER_SIDE, scale / 3, 2 * scale), 1)


def _draw_labels(
    picture: Image.Image,
    detections: Detections,
    objects: Sequence[_Object],
    anchors: dict[int, Rectangle],
    scale: float,
    style: Style,
) -> None:
    """Give each object the best label for which there is room, and draw the labels."""
    smallest = style.text_size or _rounded(2.5 * scale, _SMALLEST_TEXT, _SMALLEST_TEXT_AT_4K)
    largest = style.text_size or max(13 * scale, smallest)
    placer, labels = LabelPlacer([each.box for each in objects], picture.size), []
    for each in _labelling_order(detections, objects):
        if placer.is_full and not style.all_labels:
            break
        sizes = _rounded(each.side * _TEXT_PER_SIDE, smallest, largest), smallest
        for text, size in _label_choices(detections, each.row, each.track_id, sizes, style):
            label = label_image(text, size, style.font)
            if place := placer.place(label.size, anchors[each.row], force=style.all_labels):
                labels.append((label, place, each.colour))
                break
    pen = ImageDraw.Draw(picture)
    for label, (left, top, right, bottom), colour in labels[::-1]:
        pen.rectangle((left, top, right - 1, bottom - 1), colour)
        pen.bitmap((left, top), label, (0, 0, 0) if _is_light(colour) else (255, 255, 255))


def _is_light(colour: Colour) -> bool:
    return 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2] > 145


def _track_id(row: dict[str, Any]) -> Any:
    """Return a detection's track id, or None. Trackers give null or -1 to an object that they do not track."""
    track = row.get("track_id")
    track = int(track) if isinstance(track, float) and track.is_integer() else track
    return None if track == -1 else track


def _labelling_order(detections: Detections, best_first: Sequence[_Object]) -> list[_Object]:
    """Return the order in which objects get labels.

    The best of each class goes first, so that each colour is named at least once in a crowded picture.
    """
    firsts = set({detections.labels[each.row]: each.row for each in best_first[::-1]}.values())
    return sorted(best_first, key=lambda each: each.row not in firsts)


def _label_choices(
    detections: Detections, index: int, track: Any, sizes: tuple[int, int], style: Style
) -> Iterator[tuple[str, int]]:
    """Yield the texts and sizes for a label, best first. Smaller text is preferred to fewer words."""
    label, number = detections.labels[index][:200], detections.class_ids.item(index)
    unnamed = f"#{number}" if track is None else f"class {number}"
    name, _ = lettered(unnamed if label == str(number) else label, unnamed, _SMALLEST_TEXT, style.font)
    texts = style.wordings(name, detections.scores.item(index), track)
    if longest := next(texts, None):
        for size in dict.fromkeys([sizes[0], sum(sizes) // 2, sizes[1]]):
            yield longest, size
    for text in texts:
        yield text, sizes[1]


def _cropped_mask(record: Record, index: int, picture: Image.Image) -> tuple[int, int, Array]:
    """Return the left and the top of a mask's bounding box, and the pixels in that box."""
    masks = record.found.masks
    size = tuple(record.mask_codes[index]["size"]) if masks is None else masks.shape[1:]
    if size != picture.size[::-1]:
        sizes = f"{geometry.size_text(size)}, but the picture is {picture.width}x{picture.height}"
        raise InputError(f"the masks of image {record.image} are {sizes}; check that it is the same picture")
    return rle.cropped(record.mask_codes[index]) if masks is None else geometry.cropped(masks[index])


def _draw_mask(picture: Image.Image, left: int, top: int, mask: Array, colour: Colour) -> None:
    """Tint a mask, and give it a solid edge, which separates it from a neighbour of the same colour."""
    if mask.size:
        padded = np.pad(mask, 1)
        inner = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
        cover = mask * np.where(inner, np.uint8(255 * _MASK_OPACITY), np.uint8(255))
        picture.paste(colour, (left, top, left + mask.shape[1], top + mask.shape[0]), Image.fromarray(cover))


def _draw_oriented_box(picture: Image.Image, box: Array, colour: Colour, line_width: int) -> Rectangle:
    """Draw an oriented box, and return its top corner, which its label should touch."""
    corners = geometry.oriented_corners(box[None])[0]
    if line_width:
        _draw_lines(picture, [(corners[side - 1], corners[side]) for side in range(4)], colour, line_width)
    x, y = corners[corners[:, 1].argmin()].clip(0, picture.size).astype(int).tolist()
    return x, y, x, y


def _draw_keypoints(picture: Image.Image, keypoints: Array, box: Array, colour: Colour, line_width: int) -> None:
    """Draw a dot on each visible keypoint, and the limbs between them if they are COCO's 17."""
    points, visible = keypoints[:, :2], keypoints[:, 2] >= VISIBLE
    # Dots shrink for a small object or many points, so that a distant face is not lost under its landmarks.
    spacing = math.sqrt(abs(float(box[2] - box[0]) * float(box[3] - box[1])) / max(len(points), 1))
    dot = min(max(spacing / 5, _SMALLEST_DOT), 2 * line_width + 1)
    if len(keypoints) == len(skeleton.NAMES):
        for part, limbs in skeleton.LIMBS.items():
            segments = [(points[a], points[b]) for a, b in limbs if visible[a] and visible[b]]
            _draw_lines(picture, segments, _LIMB_COLOURS[part], min(line_width, dot / 2))
    dots = [(point, point) for point in points[visible]]
    _draw_lines(picture, dots, (255, 255, 255), dot + min(dot / 2, 2))
    _draw_lines(picture, dots, colour, dot)


def _draw_lines(picture: Image.Image, segments: Sequence[tuple[Array, Array]], colour: Colour, width: float) -> None:
    """Draw anti-aliased lines with round ends, which Pillow cannot do."""
    for start, end in np.array(segments, float).reshape(-1, 2, 2):
        low = np.floor(np.minimum(start, end) - width).clip(0, picture.size)
        high = np.ceil(np.maximum(start, end) + width).clip(0, picture.size)
        if not (low < high).all():
            continue
        (dx, dy), (left, top), (right, bottom) = end - start, low.astype(int), high.astype(int)
        x, y = np.arange(left, right) + 0.5 - start[0], np.arange(top, bottom)[:, None] + 0.5 - start[1]
        along = ((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-9)).clip(0, 1)
        cover = (width / 2 + 0.5 - np.hypot(x - along * dx, y - along * dy)).clip(0, 1)
        picture.paste(colour, (left, top, right, bottom), Image.fromarray((cover * 255).astype(np.uint8)))
