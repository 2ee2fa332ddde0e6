"""Stored boxes as regions of interest, paired with a stream of tensors."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np

from detectpp.core import checks, geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.detections import Detections
from detectpp.errors import InputError
from detectpp.io.detections.records import Record

_LARGEST_FRACTION = 4
"""An ROI may overhang the map, but one that reaches this many maps away is in pixels."""


def paired(tensors: Iterator[Array], stored: Iterator[list[Record] | Array]) -> Iterator[tuple[Array, Any]]:
    """Each tensor with its array of ROIs, or with its images' records and their places in its batch."""
    x, rois, first, ended = None, None, 0, (False, False)
    for turn in count():
        next_x = next(tensors, None)
        x = x if next_x is None else next_x
        next_rois: Any = next(stored, None)
        if x is None or (next_x is None and next_rois is None):
            return
        if isinstance(next_rois, list):
            next_rois = _in_batch(next_rois, stored, first, len(x))
        ended = (next_x is None, next_rois is None) if turn == 1 else ended
        if (next_x is None, next_rois is None) != ended:
            raise InputError(f"the {'tensors' if next_x is None else 'ROIs'} end after {turn}; give one, or one each")
        rois, first = rois if next_rois is None else next_rois, first + len(x)
        yield x, rois


def _in_batch(
    records: list[Record], stored: Iterator[list[Record] | Array], first: int, batch: int
) -> list[tuple[int, Record]]:
    """JSON has a record for every image. An array has only the images with detections, numbered on from `first`."""
    if not records[0].is_from_rows:
        more = [frame[0] for frame in islice(stored, max(batch - 1, 0)) if isinstance(frame, list)]
        return list(enumerate([*records, *more]))
    if len(records) == 1 and (batch == 1 or not records[0].found):
        return [(0, records[0])]
    if records[0].image < first or records[-1].image >= first + batch:
        raise InputError(
            f"the detections are of images {records[0].image} to {records[-1].image}, but their tensor holds "
            f"{first} to {first + batch - 1}; give an array of detections for each tensor"
        )
    return [(record.image - first, record) for record in records]


def from_array(rois: Array, batch: int, scale: float, as_fractions: bool) -> Array:
    rois = rois[0] if rois.ndim == 3 and len(rois) == 1 else rois
    if rois.shape[1:] == (4,):
        if batch > 1:
            raise InputError(f"(R, 4) ROIs are for one image, but the batch has {batch}; put each one's image first")
        rois = np.column_stack([np.zeros(len(rois)), rois])
    if rois.shape[1:] != (5,):
        raise InputError(f"the ROIs have shape {rois.shape}; expected (R, 5), (R, 4) or (N, 7) detections")
    reach = np.abs(rois[rois[:, 0] >= 0, 1:]).max(initial=0) * scale
    if as_fractions and reach > _LARGEST_FRACTION:
        raise InputError(
            f"the scaled ROIs reach {reach:g}, as pixels do, but ps-bilinear takes fractions of the map; "
            "divide them by the input's size"
        )
    return rois


def from_records(
    records: list[tuple[int, Record]], x: Array, scale: float | None, as_fractions: bool
) -> tuple[Array, float]:
    """The boxes as ROIs in the network's input, and their scale."""
    rows, size = [], None
    for image, record in records:
        found = record.found
        boxes, size = found.xyxy, found.input_size
        if found.image_size and not (size and found.resize):
            raise InputError("the boxes are in the photo's pixels; to map them back, give `input_size` and `resize`")
        if found.image_size and size and found.resize:
            boxes = geometry.place(found.image_size, size, found.resize, found.resized_size).to_input(boxes)
        if as_fractions and not size:
            raise InputError("the boxes are in pixels, but ps-bilinear takes fractions; give `input_size`")
        rows.append(
            np.column_stack([np.full(len(boxes), image), boxes / (size[::-1] * 2 if as_fractions and size else 1)])
        )
    if as_fractions or scale or not size:
        return np.vstack(rows), 1 if as_fractions else scale or 1
    strides = {round(side / cells) for side, cells in zip(size, x.shape[2:], strict=True)}
    if len(strides) > 1 or 0 in strides:
        raise InputError(f"no one stride takes {geometry.size_text(size)} to the maps; give `spatial_scale`")
    return np.vstack(rows), 1 / strides.pop()


def as_records(rois: Array, first: int) -> list[Record]:
    """An array of ROIs to draw, as a record for each of its images from `first` on. An ROI's id is its row."""
    rois = from_array(rois, 1, 1, as_fractions=False).astype(np.float32)
    images = rois[:, 0]
    if not ((images == np.rint(images)) & (images <= checks.MAX_WHOLE)).all():
        raise InputError("the first column is not whole numbers; expected ROIs of image, x1, y1, x2, y2")
    records = []
    for image in np.unique(images[images >= 0]).tolist() or [0]:  # a negative image marks padding
        rows = np.flatnonzero(images == image)
        found = Detections(
            rois[rows, 1:], np.ones(len(rows), np.float32), np.zeros(len(rows), np.int32), [""] * len(rows)
        )
        ids = [{"track_id": row} for row in rows.tolist()]
        records.append(Record(first + int(image), None, found, other_rows=ids, is_from_rows=True, are_rois=True))
    return records


def in_pixels(record: Record, size: Size | None) -> Record:
    """ROIs that are too small to be in pixels are fractions of a picture of `size`."""
    boxes = record.found.xyxy
    if not size or np.abs(boxes).max(initial=0) > _LARGEST_FRACTION:
        return record
    return replace(record, found=replace(record.found, xyxy=boxes * np.array(size[::-1] * 2, np.float32)))
