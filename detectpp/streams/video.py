"""Stored detections, paired with the frames of a video."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from detectpp.errors import InputError
from detectpp.io.detections.records import Record

T = TypeVar("T")


def paired(frames: Iterable[T], records: Iterator[Record]) -> Iterator[tuple[T, Record]]:
    """Each frame with the next record. Formats that leave out empty images pair by image number, from 0."""
    waiting, last, count = None, None, 0
    for frame in frames:
        waiting = waiting or next(records, None)
        last = waiting or last
        if last is None or not (waiting or last.omits_empty_images):
            raise InputError(f"the detections end after {count} records, before the video; expected one for each frame")
        if last.omits_empty_images and waiting and waiting.image < count:
            raise InputError(f"image {waiting.image} comes after image {count - 1}; expected the order of the frames")
        if waiting and not (waiting.omits_empty_images and waiting.image > count):
            yield frame, waiting
            waiting = None
        else:
            yield frame, replace(last.emptied(), image=count)
        count += 1
    if waiting or next(records, None):
        raise InputError(f"the video ends after {count} frames, before the detections; expected one record for each")
