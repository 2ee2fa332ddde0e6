"""Pairs frames with the windows of `tiles.json`, and makes one record for each photo."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from detectpp.core.geometry import Size, size_text
from detectpp.decoder import Decoder
from detectpp.detections import Detections
from detectpp.errors import InputError
from detectpp.io.detections.records import Record
from detectpp.io.media.names import Index, Name
from detectpp.io.media.photos import Photo
from detectpp.streams.frames import FileFrame
from detectpp.tiling.crops import Crop, crops_of, names_any
from detectpp.tiling.mosaic import TileJoiner
from detectpp.tiling.windows import read_windows

log = logging.getLogger("detectpp")


class TiledPhotos:
    """The state of a tiled run. Images take the windows in turn, and after the last window a new photo starts.

    `photo_for` returns the photo that has a given name or, if the name is None, a given number.
    """

    def __init__(
        self,
        path: str,
        photo_for: Callable[[Name | None, int], Photo | None],
        boxes_only: bool,
        max_detections: int | None,
    ) -> None:
        self._path, self._photo_for, self._boxes_only = path, photo_for, boxes_only
        self._max_detections = -1 if max_detections is None else max_detections
        self._windows = read_windows(path)
        width, height = self._windows[:, 2:].max(0).tolist()
        self._extent: Size = (height, width)
        self._images = 0
        self._crops: dict[str, Crop] = {}
        self._name: Name | None = None

    def in_order(self, files: list[str], photos: Index) -> list[str]:
        """Return the files sorted by photo and window if their names show those, and otherwise unchanged."""
        self._crops = crops_of(files, len(self._windows), photos)
        is_some_photo_known = names_any(self._crops.values(), photos)
        for file, crop in self._crops.items():
            if (crop.window or 0) >= len(self._windows):
                raise InputError(f"{file}: {self._path} has only {len(self._windows)} windows; give the crops' own")
            if is_some_photo_known and not names_any([crop], photos):
                raise InputError(f"{file}: no photo is named {crop.photo.stem}; give it too, or leave its tiles out")
        return list(self._crops or files)

    @property
    def are_named(self) -> bool:
        """Return True if `in_order` found each file's photo from its name."""
        return bool(self._crops)

    def records(self, decoder: Decoder, frame: FileFrame, source: str) -> Iterator[Record]:
        """Decode a frame, and yield a record for each photo whose last tile is in it."""
        results, reading = decoder.decode(frame.frame, self._next_sizes)
        crop = self._crops.get(frame.paths[0])
        for image, detections in enumerate(results):
            number, window = divmod(self._images, len(self._windows))
            if window == 0:
                self._start(number, crop.photo if crop else None, source)
            if crop and image == 0 and (crop.photo != self._name or crop.window not in (None, window)):
                photo = self._name.stem if self._name else "the photo"
                raise InputError(f"tile {window} of {photo} is missing before it; give a frame for each crop, once")
            if self._boxes_only:
                self._joiner.add(replace(detections, keypoints=None, obb=None, masks=None))
            else:
                self._joiner.add(detections)
            self._images += 1
            if window == len(self._windows) - 1:
                yield Record(number, self._source, self._joined(decoder), self._photo, reading.names)

    def check_ended(self) -> None:
        """Raise `InputError` if the last photo lacks some tiles."""
        if self._images % len(self._windows):
            noun = "frames" if self._images > 1 else "frame"
            raise InputError(
                f"{self._path} has {len(self._windows)} windows, but the tensors hold {self._images} "
                f"{noun}; give one for each window of each photo, in order"
            )

    def _next_sizes(self, count: int) -> Sequence[Size]:
        """Return the sizes of the next `count` windows."""
        windows = self._windows.take(range(self._images, self._images + count), axis=0, mode="wrap")
        return [(y2 - y1, x2 - x1) for x1, y1, x2, y2 in windows.tolist()]

    def _start(self, number: int, name: Name | None, source: str) -> None:
        """Start a new photo. Raise `InputError` if it is smaller than the windows, and warn if it is larger."""
        self._name = name
        self._photo = photo = self._photo_for(name, number)
        size = photo.size if photo else self._extent
        if size != self._extent:
            title = (photo and photo.title) or "the photo"
            sizes = f"the windows of {self._path} reach {size_text(self._extent)}, but {title} is {size_text(size)}"
            if size[0] < self._extent[0] or size[1] < self._extent[1]:
                raise InputError(f"{sizes}; give the photo that they were cut from")
            log.warning("%s", sizes)
        self._source, self._joiner = (photo and photo.title) or source, TileJoiner(self._windows, size)

    def _joined(self, decoder: Decoder) -> Detections:
        agnostic = decoder.models[0].selection.agnostic
        return self._joiner.joined(agnostic=agnostic, max_detections=self._max_detections, device=decoder.device)
