"""The `tiles` command, which cuts a large photo into crops for a detector."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from detectpp.cli import console
from detectpp.cli.options import Overwrite, argument, option
from detectpp.core import checks
from detectpp.errors import InputError, about
from detectpp.io.files import STANDARD, Guard, Output
from detectpp.io.media.photos import read_pixels
from detectpp.tiling.crops import crop_stem
from detectpp.tiling.windows import encode_windows, read_windows, windows_for

if TYPE_CHECKING:
    from PIL.Image import Image


def tiles(
    photo: Annotated[str, argument("Photo to cut into tiles.", "PHOTO")],
    *,
    output: Annotated[str, option("Output folder for the crops and tiles.json.", "--output", "-o", metavar="DIR")],
    size: Annotated[str, option("Size of a tile.", metavar="WxH")] = "640",
    overlap: Annotated[
        int | None, option("Overlap of neighbouring tiles, in pixels. Default: a fifth of a tile.", metavar="PX")
    ] = None,
    overwrite: Overwrite = False,
    quiet: Annotated[bool, option("Show no progress bar.", "--quiet", "-q")] = False,
) -> None:
    """Cut a large photo into overlapping tiles.

    Run the detector on each crop, name its outputs after the crop, and give them to decode --tiles.

    Example: detectpp tiles photo.jpg --size 640 --overlap 128 -o tiles/
    """
    tile_size = checks.size("size", size)
    overlap_pixels = min(tile_size) // 5 if overlap is None else checks.whole("overlap", overlap, 0, checks.MAX_WHOLE)
    if output == STANDARD or Path(output).is_file():
        raise InputError(f"{output}: is not a folder; name one for the crops with -o")
    pixels, listing, guard = read_pixels(photo), Path(output, "tiles.json"), Guard([photo], overwrite)
    windows = windows_for((pixels.height, pixels.width), tile_size, overlap_pixels)
    with about(output):
        Path(output).mkdir(parents=True, exist_ok=True)
    if listing.exists() and not np.array_equal(read_windows(str(listing)), windows):
        raise InputError(f"{listing}: lists other windows, whose crops would mix with these; choose another folder")

    paths = [
        str(Path(output, crop_stem(Path(photo).stem, index, len(windows)) + ".png")) for index in range(len(windows))
    ]
    crops = {path: tuple(window) for path, window in zip(paths, windows.tolist(), strict=True)}
    for path, window in crops.items():
        guard.check_kept(path, partial(_has_same_pixels, pixels, window))
    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        encoded = zip(crops, threads.map(partial(_png, pixels), crops.values()), strict=True)
        for path, data in console.counted(encoded, len(crops), "tiles", not quiet):
            with Output(path, guard) as crop:
                crop.write(data)
    finally:
        threads.shutdown(cancel_futures=True)
    with Output(str(listing), guard) as file:
        file.write(encode_windows(windows))


def _png(photo: "Image", window: tuple[int, int, int, int]) -> bytes:
    """Return one crop as a PNG file. Pillow lets other threads run while it encodes."""
    photo.crop(window).save(data := io.BytesIO(), "png", compress_level=1)
    return data.getvalue()


def _has_same_pixels(photo: "Image", window: tuple[int, int, int, int], file: bytes) -> bool:
    """Return True if a file is a picture with exactly the pixels of this window."""
    from PIL import Image

    with suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError), Image.open(io.BytesIO(file)) as old:
        return np.array_equal(np.asarray(old), np.asarray(photo.crop(window)))
    return False
