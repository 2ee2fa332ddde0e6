"""Which photo and window a dump of a tile belongs to, by its name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from detectpp.io import names
from detectpp.io.names import Index, Name


class Crop(NamedTuple):
    photo: Name
    window: int | None = None


def crop_stem(photo_stem: str, window: int, windows: int) -> str:
    """Return the name that `tiles` gives a crop, such as `field_0003`."""
    return f"{photo_stem}_{window:0{_digits(windows)}}"


def _digits(windows: int) -> int:
    return max(len(str(windows - 1)), 4)


def crops_of(files: Sequence[str], windows: int, photos: Index) -> dict[str, Crop]:
    """Return each file's crop, with the files in order of photo and window. It is empty unless all names show one.

    A file or its folder is named as `tiles` named the crop, or as one of the `photos`.
    """
    own = [names.of_dump(file) for file in files]
    folders = [name.folder for name in own]
    ways = [
        *([_as_crop(name, windows) for name in each] for each in (own, folders)),
        *([_as_photo(name, photos) for name in each] for each in (folders, own)),
    ]
    for way in ways:
        crops = {file: crop for file, crop in zip(files, way, strict=True) if crop}
        if len(crops) == len(files) and (windows == 1 or {crop.window for crop in crops.values()} != {0}):
            return _in_order(crops)
    return {}


def _in_order(crops: dict[str, Crop]) -> dict[str, Crop]:
    """Sort by photo and window. Folders make two photos of one stem only if each has the same window."""
    places = {(crop.photo.folders, crop.photo.stem, crop.window) for crop in crops.values()}
    if len(places) == len({place[1:] for place in places}):
        photos = {crop.photo.stem: crop.photo for crop in crops.values()}
        crops = {file: crop._replace(photo=photos[crop.photo.stem]) for file, crop in crops.items()}
    turns = {photo: at for at, photo in enumerate(dict.fromkeys(crop.photo for crop in crops.values()))}
    return dict(sorted(crops.items(), key=lambda item: (turns[item[1].photo], item[1].window or 0)))


def _as_crop(name: Name | None, windows: int) -> Crop | None:
    """Take the last number that can be a window's. An output's name may follow it."""
    numbers = re.finditer(rf"_([0-9]{{{_digits(windows)}}})(?![^._-])", name.stem if name else "")
    found = [number for number in numbers if int(number[1]) < windows]
    return Crop(Name(name.folders, name.stem[: found[-1].start()]), int(found[-1][1])) if name and found else None


def _as_photo(name: Name | None, photos: Index) -> Crop | None:
    return Crop(name) if name and photos.only(name) is not None else None
