"""Which photo and window a dump of a tile belongs to, by its name."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from detectpp.io.media import names
from detectpp.io.media.names import Index, Name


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
        *([_as_crop(name, windows, photos) for name in each] for each in (own, folders)),
        *([_as_photo(name, photos) for name in each] for each in (folders, own)),
    ]
    for way in ways:
        crops = {file: crop for file, crop in zip(files, way, strict=True) if crop}
        are_all_first = windows > 1 and all(crop.window == 0 for crop in crops.values())  # which may be any number
        if len(crops) == len(files) and (not are_all_first or names_any(crops.values(), photos)):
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


def names_any(crops: Iterable[Crop], photos: Index) -> bool:
    """Return whether any of the crops is named after one of the photos."""
    return any(photos.matches(crop.photo) for crop in crops)


def _as_crop(name: Name | None, windows: int, photos: Index) -> Crop | None:
    """Take the last number that can be a window's, or else one after a photo's name. An output's name may follow."""
    if not name:
        return None
    numbers = re.finditer(rf"_([0-9]{{{_digits(windows)}}})(?![^._-])", name.stem)
    crops = [Crop(Name(name.folders, name.stem[: number.start()]), int(number[1])) for number in numbers]
    likely = [crop for crop in crops if (crop.window or 0) < windows]
    return next(reversed(likely or [crop for crop in crops if photos.matches(crop.photo)]), None)


def _as_photo(name: Name | None, photos: Index) -> Crop | None:
    return Crop(name) if name and photos.only(name) is not None else None
