"""Encodes detections as an annotated picture, in PNG or JPEG."""

import io
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, BinaryIO

from detectpp.core.timing import stage
from detectpp.drawing.style import Style
from detectpp.errors import InputError
from detectpp.io.detections.formats import Encoder
from detectpp.io.detections.records import Record
from detectpp.io.media.photos import read_pixels

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_SIGNATURE = "Drawn by detectpp"
_HEADER_BYTES = 256


def is_our_picture(data: bytes) -> bool:
    """Return True if detectpp drew this picture, so that it can be drawn again."""
    return _SIGNATURE.encode() in data[:_HEADER_BYTES]


class Picture(Encoder):
    """Encodes the annotated photo. `format` is "png" or "jpg"."""

    def __init__(self, format: str, style: Style) -> None:
        self._format, self._style = format, style
        self._started: dict[int, Future[bytes]] = {}  # by the identity of each record

    def start(self, frame: Sequence[Record], threads: "Executor") -> None:
        """Begin to draw a frame that `encode` will be asked for. Pillow lets other threads run meanwhile."""
        self._started |= {id(record): threads.submit(self._draw, record) for record in frame}

    def encode(self, frame: Sequence[Record]) -> bytes:
        with stage("draw"):
            jobs = [self._started.pop(id(record), None) for record in frame]
            return b"".join(
                job.result() if job else self._draw(record) for record, job in zip(frame, jobs, strict=True)
            )

    def _draw(self, record: Record) -> bytes:
        from PIL.PngImagePlugin import PngInfo

        from detectpp.drawing.annotate import annotate_record

        if not (record.photo and record.photo.path):
            raise InputError(f"there is no photo file for {record.source}; add its folder with `images`")
        picture = annotate_record(read_pixels(record.photo.path), record, self._style)
        picture.info.clear()  # the photo's colour profile and orientation no longer apply
        if self._format == "png":
            (info := PngInfo()).add_text("Comment", _SIGNATURE)
            picture.save(data := io.BytesIO(), "PNG", compress_level=3, pnginfo=info)
            return data.getvalue()
        file = _scratch_file(threading.get_ident())
        file.seek(0)
        picture.save(file, "JPEG", quality=92, subsampling=0, comment=_SIGNATURE)
        size = file.tell()
        file.seek(0)
        return file.read(size)


@cache
def _scratch_file(thread: int) -> BinaryIO:
    """Return a thread's own file in memory.

    Pillow lets other threads run while it encodes a JPEG only if the file has a descriptor.
    """
    return open(os.memfd_create("picture"), "r+b", buffering=0) if hasattr(os, "memfd_create") else io.BytesIO()
