"""Computes, writes and reads the windows that cut a photo into tiles.

`tiles.json` is a list of each tile's `[x1, y1, x2, y2]`, in the photo's pixels.
"""

import json
from pathlib import Path

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.checks import MAX_WHOLE
from detectpp.core.geometry import Size, size_text
from detectpp.errors import InputError, about

MOST_WINDOWS = 100_000


def windows_for(image_size: Size, size: Size, overlap: int) -> Array:
    """Return `(T, 4)` corners, row by row. The last window of a row or column is moved back to the photo's edge."""
    if overlap >= min(size):
        raise InputError(f"`overlap` is {overlap}, which leaves tiles of {size_text(size)} no step; make it smaller")
    tops, lefts = (
        np.append(np.arange(0, image_side - side, side - overlap), max(image_side - side, 0))
        for image_side, side in zip(image_size, size, strict=True)
    )
    if (count := len(tops) * len(lefts)) > MOST_WINDOWS:
        raise InputError(f"that makes {count:,} tiles, past the limit of {MOST_WINDOWS:,}; give a larger `size`")
    corners = np.stack(np.meshgrid(lefts, tops), -1).reshape(-1, 2)
    return np.hstack([corners, np.minimum(corners + size[::-1], image_size[::-1])])


def encode_windows(windows: Array) -> bytes:
    """Return the contents of `tiles.json`, with one window on each line."""
    return ("[\n" + ",\n".join(f"  {window}" for window in windows.tolist()) + "\n]\n").encode()


def read_windows(path: str) -> Array:
    """Read `tiles.json` as `(T, 4)` corners. Raise `InputError` if it is not a list of valid windows."""
    with about(path):
        try:
            windows = json.loads(Path(path).read_bytes())
        except (ValueError, RecursionError):
            windows = None
        if not isinstance(windows, list) or not windows:
            raise InputError("is not a list of windows; expected JSON such as [[0, 0, 640, 640], [512, 0, 1152, 640]]")
        for index, window in enumerate(windows):
            if not _is_window(window):
                raise InputError(
                    f"window {index} is {json.dumps(window)[:60]}; expected [x1, y1, x2, y2] in whole pixels from 0, "
                    "with x1 < x2 and y1 < y2"
                )
    return np.array(windows, np.int64)


def _is_window(window: object) -> bool:
    if not isinstance(window, list) or len(window) != 4:
        return False
    are_pixels = all(type(value) in (int, float) and 0 <= value <= MAX_WHOLE and value % 1 == 0 for value in window)
    return bool(are_pixels and window[0] < window[2] and window[1] < window[3])
