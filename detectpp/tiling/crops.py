"""Finds the photo and the window that a tile's dump belongs to, from its file name."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from detectpp.io.media import names
from detectpp.io.media.names import Index, Name


class Crop(NamedTuple):
    """A photo's name, and the number of one of its windows if the file name has it."""

    photo: Name
    window: int | None = None


def crop_stem(photo_stem: str, window: int, windows: int) -> str:
    """Return the name that `tiles` gives a crop, such as `field_0003`."""
    return f"{photo_stem}_{window:0{_digits(windows)}}"


def _digits(windows: int) -> int:
    """Return the number of digits that a window's number has in a crop's name."""
    return max(len(str(windows - 1)), 4)


def crops_of(files: Sequence[str], windows: int, photos: Index) -> dict[str, Crop]:
    """Return each file's crop, sorted by photo and window. The result is empty unless every file's name gives one.

    A file or its folder must have the name that `tiles` gave the crop, or the name of one of the `photos`.
    """
    file_names = [names.of_dump(file) for file in files]
    folder_names = [name.folder for name in file_names]
    interpretations = [
        [_as_crop(name, windows, photos) for name in file_names],
        [_as_crop(name, windows, photos) for name in folder_names],
        [_as_photo(name, photos) for name in folder_names],
        [_as_photo(name, photos) for name in file_names],
    ]
    for parsed in interpretations:
        crops = {file: crop for file, crop in zip(files, parsed, strict=True) if crop}
        # If every name has _0000, that number may mean something other than a window.
        are_all_first = windows > 1 and all(crop.window == 0 for crop in crops.values())
        if len(crops) == len(files) and (not are_all_first or names_any(crops.values(), photos)):
            return _in_order(crops)
    return {}


def _in_order(crops: dict[str, Crop]) -> dict[str, Crop]:
    """Sort by photo and window. One stem in two folders is two photos only if both have the same window."""
    keys = {(crop.photo.folders, crop.photo.stem, crop.window) for crop in crops.values()}
    if len(keys) == len({key[1:] for key in keys}):
        photos = {crop.photo.stem: crop.photo for crop in crops.values()}
        crops = {file: crop._replace(photo=photos[crop.photo.stem]) for file, crop in crops.items()}
    photo_order = {photo: index for index, photo in enumerate(dict.fromkeys(crop.photo for crop in crops.values()))}
    return dict(sorted(crops.items(), key=lambda item: (photo_order[item[1].photo], item[1].window or 0)))


def names_any(crops: Iterable[Crop], photos: Index) -> bool:
    """Return True if any of the crops is named after one of the photos."""
    return any(photos.matches(crop.photo) for crop in crops)


def _as_crop(name: Name | None, windows: int, photos: Index) -> Crop | None:
    """Parse a name such as `field_0003`, which an output's name may follow. Return None if it is no crop's.

    Use the last number that is a valid window. If there is none, use the last number that follows a photo's name.
    """
    if not name:
        return None
    numbers = re.finditer(rf"_([0-9]{{{_digits(windows)}}})(?![^._-])", name.stem)
    crops = [Crop(Name(name.folders, name.stem[: number.start()]), int(number[1])) for number in numbers]
    in_range = [crop for crop in crops if (crop.window or 0) < windows]
    return next(reversed(in_range or [crop for crop in crops if photos.matches(crop.photo)]), None)


def _as_photo(name: Name | None, photos: Index) -> Crop | None:
    """Return a crop without a window if the name is that of exactly one photo."""
    return Crop(name) if name and photos.only(name) is not None else None
