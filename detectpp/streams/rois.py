"""Converts stored boxes to regions of interest (ROIs), and pairs them with a stream of tensors."""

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
"""An ROI in fractions may extend past the map. One with a coordinate above this must be in pixels."""


def paired(tensors: Iterator[Array], stored: Iterator[list[Record] | Array]) -> Iterator[tuple[Array, Any]]:
    """Yield each tensor with its ROIs: an array, or a list of each image's index in the batch and its record.

    If either stream has only one item, that item is used with every item of the other.
    """
    tensor, rois, first_image = None, None, 0
    are_repeated = (False, False)  # the tensor, and the ROIs
    for turn in count():
        next_tensor = next(tensors, None)
        if next_tensor is not None:
            tensor = next_tensor
        next_rois: Any = next(stored, None)
        have_ended = (next_tensor is None, next_rois is None)
        if tensor is None or all(have_ended):
            return
        if isinstance(next_rois, list):
            next_rois = _in_batch(next_rois, stored, first_image, len(tensor))
        if turn == 1:
            are_repeated = have_ended
        if have_ended != are_repeated:
            shorter = "tensors" if next_tensor is None else "ROIs"
            raise InputError(f"the {shorter} end after {turn}; give one, or one each")
        if next_rois is not None:
            rois = next_rois
        first_image += len(tensor)
        yield tensor, rois


def _in_batch(
    records: list[Record], stored: Iterator[list[Record] | Array], first: int, batch: int
) -> list[tuple[int, Record]]:
    """Return the records of one batch, each with its image's index in that batch.

    JSON has a record for every image, so more are read from `stored`. An array has only the images with detections, and
    this batch's numbers start at `first`.
    """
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
    """Return `(R, 5)` ROIs of image, x1, y1, x2 and y2. Raise `InputError` for a wrong shape or unit."""
    rois = rois[0] if rois.ndim == 3 and len(rois) == 1 else rois
    if rois.shape[1:] == (4,):
        if batch > 1:
            raise InputError(f"(R, 4) ROIs are for one image, but the batch has {batch}; put each one's image first")
        rois = np.column_stack([np.zeros(len(rois)), rois])
    if rois.shape[1:] != (5,):
        raise InputError(f"the ROIs have shape {rois.shape}; expected (R, 5), (R, 4) or (N, 7) detections")
    largest = np.abs(rois[rois[:, 0] >= 0, 1:]).max(initial=0) * scale
    if as_fractions and largest > _LARGEST_FRACTION:
        raise InputError(
            f"the scaled ROIs reach {largest:g}, as pixels do, but ps-bilinear takes fractions of the map; "
            "divide them by the input's size"
        )
    return rois


def from_records(
    records: list[tuple[int, Record]], x: Array, scale: float | None, as_fractions: bool
) -> tuple[Array, float]:
    """Return the records' boxes as ROIs in the network's input, and the scale from there to the feature maps `x`."""
    rows, size = [], None
    for image, record in records:
        boxes, size = _boxes_in_input(record.found), record.found.input_size
        if as_fractions:
            if not size:
                raise InputError("the boxes are in pixels, but ps-bilinear takes fractions; give `input_size`")
            boxes = boxes / (size[::-1] * 2)
        rows.append(np.column_stack([np.full(len(boxes), image), boxes]))
    rois = np.vstack(rows)
    if as_fractions:
        return rois, 1
    if scale or not size:
        return rois, scale or 1
    strides = {round(side / cells) for side, cells in zip(size, x.shape[2:], strict=True)}
    if len(strides) > 1 or 0 in strides:
        raise InputError(f"no one stride takes {geometry.size_text(size)} to the maps; give `spatial_scale`")
    return rois, 1 / strides.pop()


def _boxes_in_input(detections: Detections) -> Array:
    """Return the boxes in the pixels of the network's input."""
    if not detections.image_size:
        return detections.xyxy
    if not (detections.input_size and detections.resize):
        raise InputError("the boxes are in the photo's pixels; to map them back, give `input_size` and `resize`")
    placement = geometry.place(detections.image_size, detections.input_size, detections.resize, detections.resized_size)
    return placement.to_input(detections.xyxy)


def as_records(rois: Array, first: int) -> list[Record]:
    """Return a record to draw for each image of the ROIs, numbered from `first`. An ROI's id is its row."""
    rois = from_array(rois, 1, 1, as_fractions=False).astype(np.float32)
    images = rois[:, 0]
    if not ((images == np.rint(images)) & (images <= checks.MAX_WHOLE)).all():
        raise InputError("the first column is not whole numbers; expected ROIs of image, x1, y1, x2, y2")
    records = []
    for image in np.unique(images[images >= 0]).tolist() or [0]:  # a negative image marks padding
        rows = np.flatnonzero(images == image)
        detections = Detections(
            rois[rows, 1:], np.ones(len(rows), np.float32), np.zeros(len(rows), np.int32), [""] * len(rows)
        )
        ids = [{"track_id": row} for row in rows.tolist()]
        records.append(Record(first + int(image), None, detections, other_rows=ids, is_from_rows=True, are_rois=True))
    return records


def in_pixels(record: Record, size: Size | None) -> Record:
    """Return the record with its ROIs in pixels. Very small coordinates are taken as fractions of `size`."""
    boxes = record.found.xyxy
    if not size or np.abs(boxes).max(initial=0) > _LARGEST_FRACTION:
        return record
    return replace(record, found=replace(record.found, xyxy=boxes * np.array(size[::-1] * 2, np.float32)))
