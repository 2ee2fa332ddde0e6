"""Finds photo files, and reads their sizes and pixels."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detectpp.core.geometry import MAX_PIXELS, Size
from detectpp.errors import InputError, about
from detectpp.io.media.names import USUAL_PHOTO_SUFFIXES, Name

if TYPE_CHECKING:
    from PIL.Image import Image

_TURNS = (None, None, "FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM")
_QUARTER_TURNS = {5: "TRANSPOSE", 6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}


class Photo(NamedTuple):
    """A photo: its upright size as (height, width), and whatever is known of its file and its annotation."""

    size: Size
    path: str | None = None
    name: Name | None = None
    """It includes folders only if another photo has the same stem."""
    coco_id: int | str | None = None
    file_name: str | None = None
    """As an annotation file gives it."""

    @property
    def stem(self) -> str | None:
        """Return the name without its suffix, but with its folders."""
        return self.name.path_stem if self.name else None

    @property
    def title(self) -> str | None:
        """Return what messages and data sets call the photo."""
        return self.file_name or (str(self.name) if self.name else None)


@contextmanager
def _opened(path: str) -> Iterator[tuple["Image", int]]:
    """Open a photo without reading its pixels, and yield it with its EXIF orientation.

    Like OpenCV, this ignores an orientation in XMP.
    """
    from PIL import Image, UnidentifiedImageError

    with about(path), warnings.catch_warnings(action="ignore"):
        try:
            # Given a name, Pillow maps the file, and then scrambles a TIFF that is stored sideways.
            with open(path, "rb") as file, Image.open(file) as image:
                yield image, _orientation(image.info["exif"]) if "exif" in image.info else 1
        except UnidentifiedImageError as error:
            raise InputError("is not a picture; expected PNG, JPEG or another common format") from error
        except Image.DecompressionBombError as error:
            raise InputError(f"is past the limit of {MAX_PIXELS:,} pixels; give `image_size` in its place") from error
        except (SyntaxError, ValueError) as error:
            raise InputError(f"is a damaged picture: {error}") from error


def _orientation(exif_data: bytes) -> int:
    """Return the orientation in a photo's EXIF data, from 1 to 8."""
    from PIL import Image

    exif = Image.Exif()
    try:
        exif.load(exif_data)
        orientation = exif.get(0x0112)
    except (SyntaxError, struct.error):  # ignore a damaged tag, because the pixels may be fine
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def photo_at(path: str) -> Photo:
    """Return the photo at a path. Only its header is read."""
    with _opened(path) as (image, orientation):
        size = image.size if orientation in _QUARTER_TURNS else image.size[::-1]
    parsed = Path(path)
    return Photo(size, path, Name((), parsed.stem, parsed.suffix))


def read_pixels(path: str) -> "Image":
    """Return the photo upright, in 8-bit RGB."""
    from PIL import Image

    with _opened(path) as (image, orientation):
        if image.mode[0] in "IF":  # only 16-bit files say what value is white
            values = np.nan_to_num(np.asarray(image))
            if ";16" in image.mode or values.max() > 255:
                white = 65535
            elif values.max() > 1:
                white = 255
            else:
                white = 1
            image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
        image.load()
        image = image if image.mode == "RGB" else image.convert("RGB")
    turn = _QUARTER_TURNS.get(orientation) or _TURNS[orientation]
    return image.transpose(Image.Transpose[turn]) if turn else image


def photos_in(folder: Path) -> list[Path]:
    """Return the files in a folder that Pillow can read. Skip a rare type, such as `a.psd`, beside an `a.jpg`."""
    files = sorted(folder.iterdir())
    usual = {file.stem for file in files if file.suffix.lower() in USUAL_PHOTO_SUFFIXES}
    return [
        file
        for file in files
        if file.suffix.lower() in USUAL_PHOTO_SUFFIXES or (file.stem not in usual and _is_readable(file.suffix.lower()))
    ]


def _is_readable(suffix: str) -> bool:
    """Return True if Pillow reads files with this suffix. Asking is slow, because it imports all its formats."""
    from PIL import Image

    return Image.registered_extensions().get(suffix) in Image.OPEN


def photos_under(folder: Path) -> list[Path]:
    """Return a folder's photos. If it has none of its own, return those of the folders inside it."""
    subfolders = (
        subfolder for subfolder in sorted(folder.iterdir()) if subfolder.is_dir() and not subfolder.name.startswith(".")
    )
    return photos_in(folder) or [photo for subfolder in subfolders for photo in photos_under(subfolder)]
