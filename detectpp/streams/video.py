"""Pairs stored detections with the frames of a video."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from detectpp.errors import InputError
from detectpp.io.detections.records import Record

T = TypeVar("T")


def paired(frames: Iterable[T], records: Iterator[Record]) -> Iterator[tuple[T, Record]]:
    """Yield each frame with the next record. Formats that omit empty images pair by image number, from 0."""
    pending, last, count = None, None, 0
    for frame in frames:
        pending = pending or next(records, None)
        last = pending or last
        if last is None or not (pending or last.omits_empty_images):
            raise InputError(f"the detections end after {count} records, before the video; expected one for each frame")
        if last.omits_empty_images and pending and pending.image < count:
            raise InputError(f"image {pending.image} comes after image {count - 1}; expected the order of the frames")
        if pending and not (pending.omits_empty_images and pending.image > count):
            yield frame, pending
            pending = None
        else:
            yield frame, replace(last.emptied(), image=count)
        count += 1
    if pending or next(records, None):
        raise InputError(f"the video ends after {count} frames, before the detections; expected one record for each")
