"""Annotated pictures. Lines and text suit each object's size, and a label gives way before it hides an object."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from detectpp.core import geometry, skeleton
from detectpp.core.array_types import Array
from detectpp.detections import VISIBLE, Detections
from detectpp.drawing.colours import Colour
from detectpp.drawing.lettering import lettered
from detectpp.drawing.placing import LabelPlacer, Rectangle
from detectpp.drawing.style import Style
from detectpp.errors import InputError
from detectpp.io.detections import rle
from detectpp.io.detections.records import Record

_MASK_OPACITY = 0.45
_SMALLEST_DOT = 3
_SMALLEST_TEXT, _SMALLEST_TEXT_AT_4K = 10, 14
_USUAL_SIDE = 520
"""On a photo with sides of about this, a large object gets 2 px lines and 13 px text. Both grow with the photo."""
_TEXT_PER_SIDE, _LINE_PER_SIDE = 1 / 7, 1 / 24
"""For a smaller object, they are these shares of its side."""
_LIMB_COLOURS = {"head": (255, 214, 10), "trunk": (255, 255, 255), "left": (48, 209, 88), "right": (255, 128, 40)}


def annotate_record(photo: Image.Image, record: Record, style: Style) -> Image.Image:
    """Draw a record's detections on its photo, in place if that is RGB, and return it. The best are drawn last."""
    picture, found = photo if photo.mode == "RGB" else photo.convert("RGB"), record.found
    if record.are_rois:
        style = replace(style, caption=tuple(part for part in style.caption if part == "id"))
    tracks = [_track_id(row) for row in record.other_rows or [{}] * len(found)]
    colours = record.colours or style.colours(found, tracks)
    corners = np.sort(found.xyxy.reshape(-1, 2, 2), 1)
    shows = np.isfinite(corners).all((1, 2)) & (corners[:, 1] >= 0).all(1) & (corners[:, 0] <= picture.size).all(1)
    best_first = [at for at in np.argsort(-found.scores, kind="stable").tolist() if shows[at]]
    corners = np.nan_to_num(corners).clip(0, np.subtract(picture.size, 1)).round().astype(int)
    boxes = np.hstack([corners[:, 0], corners[:, 1] + 1])
    extents = boxes[:, 2:] - boxes[:, :2] if found.obb is None else np.nan_to_num(np.abs(found.obb[:, 2:4]))
    sides = np.sqrt(extents.astype(float).prod(1))

    scale = math.sqrt(picture.width * picture.height) / _USUAL_SIDE
    lines = (sides * _LINE_PER_SIDE).clip(scale / 3, 2 * scale).round().clip(1).astype(int).tolist()
    lines = lines if style.line_width is None else [style.line_width] * len(found)
    for at in best_first[::-1] if record.has_masks else ():
        _tint(picture, *_cropped_mask(record, at, picture), colours[at])
    anchors = {}
    for at in best_first[::-1]:
        anchors[at] = _outline(picture, found, at, boxes[at], colours[at], lines[at])
    for at in best_first[::-1] if found.keypoints is not None else ():
        assert found.keypoints is not None
        _keypoints(picture, found.keypoints[at], found.xyxy[at], colours[at], max(lines[at], 2))

    smallest = style.text_size or min(max(round(2.5 * scale), _SMALLEST_TEXT), _SMALLEST_TEXT_AT_4K)
    sizes = (sides * _TEXT_PER_SIDE).clip(smallest, style.text_size or max(13 * scale, smallest)).round().astype(int)
    layout, tags = LabelPlacer(boxes[best_first], picture.size), []
    for at in _labelling_order(found, best_first) if style.caption else ():
        if layout.is_full and not style.all_labels:
            break
        for text, size in _choices(found, at, tracks[at], (int(sizes[at]), smallest), style):
            tag = _lettering(text, size, style.font)
            if place := layout.place(tag.size, anchors[at], insist=style.all_labels):
                tags.append((tag, place, colours[at]))
                break
    for tag, place, colour in tags[::-1]:
        picture.paste(colour, place)
        picture.paste("black" if _is_light(colour) else "white", place, tag)
    return picture


def _is_light(colour: Colour) -> bool:
    return 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2] > 145


def _track_id(row: dict[str, Any]) -> Any:
    """Trackers give null or -1 to an object that they do not follow."""
    track = row.get("track_id")
    track = int(track) if isinstance(track, float) and track.is_integer() else track
    return None if track == -1 else track


def _labelling_order(found: Detections, best_first: list[int]) -> list[int]:
    """The best of each class goes first, so that in a crowd each colour is named at least once."""
    firsts = set({found.labels[at]: at for at in best_first[::-1]}.values())
    return sorted(best_first, key=lambda at: at not in firsts)


def _choices(found: Detections, at: int, track: Any, sizes: tuple[int, int], style: Style) -> Iterator[tuple[str, int]]:
    """Texts and sizes for a label, in order of preference: smaller text comes before fewer words."""
    label, number = found.labels[at][:200], found.class_ids[at]
    unnamed = f"#{number}" if track is None else f"class {number}"
    name, _ = lettered(unnamed if label == str(number) else label, unnamed, _SMALLEST_TEXT, style.font)
    texts = style.wordings(name, found.scores[at], track)
    for size in dict.fromkeys([sizes[0], sum(sizes) // 2, sizes[1]]) if texts else ():
        yield texts[0], size
    for text in texts[1:]:
        yield text, sizes[1]


@lru_cache(maxsize=512)
def _lettering(text: str, size: int, font: str | None) -> Image.Image:
    """A label's letters, white on black, with its margins."""
    text, face = lettered(text, "?", size, font)
    margin = round(size * 0.25)
    tag = Image.new("L", (math.ceil(face.getlength(text)) + 2 * margin, round(size * 1.25)))
    ImageDraw.Draw(tag).text((margin, round(size * 0.96)), text, 255, face, anchor="ls")
    return tag


def _cropped_mask(record: Record, at: int, picture: Image.Image) -> tuple[int, int, Array]:
    masks = record.found.masks
    size = tuple(record.mask_codes[at]["size"]) if masks is None else masks.shape[1:]
    if size != picture.size[::-1]:
        sizes = f"{geometry.size_text(size)}, but the picture is {picture.width}x{picture.height}"
        raise InputError(f"the masks of image {record.image} are {sizes}; check that it is the same picture")
    return rle.cropped(record.mask_codes[at]) if masks is None else geometry.cropped(masks[at])


def _tint(picture: Image.Image, left: int, top: int, mask: Array, colour: Colour) -> None:
    """Tint a mask, and give it a solid rim, which parts it from a neighbour of the same colour."""
    if mask.size:
        padded = np.pad(mask, 1)
        inner = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
        cover = mask * np.where(inner, np.uint8(255 * _MASK_OPACITY), np.uint8(255))
        picture.paste(colour, (left, top, left + mask.shape[1], top + mask.shape[0]), Image.fromarray(cover))


def _outline(picture: Image.Image, found: Detections, at: int, box: Array, colour: Colour, line: int) -> Rectangle:
    """Draw a box, and say what its label should touch: for an oriented one, its highest corner."""
    left, top, right, bottom = box.tolist()
    if found.obb is None or not np.isfinite(found.obb[at]).all():
        if line:
            ImageDraw.Draw(picture).rectangle((left, top, right - 1, bottom - 1), outline=colour, width=line)
        return left, top, right, bottom
    corners = geometry.oriented_corners(found.obb[at : at + 1])[0]
    if line:
        _stroke(picture, [(corners[side - 1], corners[side]) for side in range(4)], colour, line)
    x, y = corners[corners[:, 1].argmin()].clip(0, picture.size).astype(int).tolist()
    return x, y, x, y


def _keypoints(picture: Image.Image, keypoints: Array, box: Array, colour: Colour, line: int) -> None:
    """A dot on each visible keypoint, and limbs between them if they are COCO's 17."""
    points, visible = keypoints[:, :2], keypoints[:, 2] >= VISIBLE
    # Dots shrink for a small object or many points, so that a distant face is not lost under its landmarks.
    spacing = math.sqrt(abs(float(box[2] - box[0]) * float(box[3] - box[1])) / max(len(points), 1))
    dot = min(max(spacing / 5, _SMALLEST_DOT), 2 * line + 1)
    for part, limbs in skeleton.LIMBS.items() if len(keypoints) == len(skeleton.NAMES) else ():
        segments = [(points[a], points[b]) for a, b in limbs if visible[a] and visible[b]]
        _stroke(picture, segments, _LIMB_COLOURS[part], min(line, dot / 2))
    dots = [(point, point) for point in points[visible]]
    _stroke(picture, dots, (255, 255, 255), dot + min(dot / 2, 2))
    _stroke(picture, dots, colour, dot)


def _stroke(picture: Image.Image, segments: Sequence[tuple[Array, Array]], colour: Colour, width: float) -> None:
    """Lines with round ends and smooth edges, which Pillow's own lack."""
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
