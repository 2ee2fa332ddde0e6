"""Maps coordinates between a photo and the network's input, and has helpers for oriented boxes and masks.

Sizes are `(height, width)`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from detectpp.core.array_types import Array
from detectpp.errors import InputError

Size: TypeAlias = tuple[int, int]

LETTERBOXES = ("letterbox", "letterbox-top-left", "letterbox-darknet", "letterbox-exact", "letterbox-insightface")
RESIZES = ("stretch", *LETTERBOXES, "pad", "crop", "none")
CENTRED = ("letterbox-darknet", "letterbox-exact", "crop")
WHOLE_CELLS = 32
"""The resize mode `pad` rounds each side up to a multiple of this."""
MAX_PIXELS = 178_956_970
"""The size limit of a picture or a mask. It is the same as Pillow's."""
_ZERO = np.zeros((), np.float32)


class Placement(NamedTuple):
    """Where a photo lies in the input: its point `p` is at `p * gain + pad`. Both fields are `(x, y)`."""

    gain: Array
    pad: Array

    def to_image(self, points: Array) -> Array:
        """Map points from the input to the photo. The last axis holds one or more pairs of x and y."""
        pairs = points.reshape(-1, 2)
        return np.asarray((pairs - self.pad) / self.gain, np.float32).reshape(points.shape)

    def to_input(self, points: Array) -> Array:
        """Map points from the photo to the input. The last axis holds one or more pairs of x and y."""
        pairs = points.reshape(-1, 2)
        return np.asarray(pairs * self.gain + self.pad, np.float32).reshape(points.shape)


@lru_cache(maxsize=256)
def place(image_size: Size, input_size: Size, resize: str, resized_size: Size | None = None) -> Placement:
    """Return where the photo lies in the input, under the resize mode `resize`.

    If `resized_size` is given, it is the photo's size in the input, and `resize` only says where the padding is.
    """
    image, canvas = np.array(image_size[::-1]), np.array(input_size[::-1])
    resized = np.array(resized_size[::-1]) if resized_size else _resized(image, canvas, resize)
    is_misplaced = (resized < canvas).any() if resize == "crop" else (resized > canvas).any()
    if resized_size and (is_misplaced or resize == "none" or (resize == "stretch" and resized_size != input_size)):
        raise InputError(
            f"a photo of {size_text(resized_size)} does not lie in a {size_text(input_size)} input under `resize` "
            f"{resize}; check `resized_size` and `resize`"
        )
    gap = canvas - resized
    if resize == "letterbox":
        pad = gap // 2
    elif resize in CENTRED:
        pad = gap / 2
    else:
        pad = np.zeros(2)
    return Placement(resized / image, pad)


def _resized(image: Array, canvas: Array, resize: str) -> Array:
    """Return the photo's width and height in input pixels. `image` and `canvas` are `(width, height)` too."""
    ratios = canvas / image
    if resize == "stretch":
        return canvas
    if resize == "none":
        return image
    if resize == "crop":
        return np.asarray(image * ratios.max())
    if resize == "letterbox-insightface":  # it rounds the height down, and then scales both axes by that ratio
        return np.asarray(image * max(image[1] * canvas[ratios.argmin()] // image[ratios.argmin()], 1) / image[1])
    if resize == "letterbox":
        return np.asarray(np.maximum(np.rint(image * ratios.min()), 1))
    if resize == "letterbox-darknet":
        return np.asarray(np.maximum(image * canvas[ratios.argmin()] // image[ratios.argmin()], 1))
    if resize == "pad" and (canvas >= image).all() and (canvas - image < WHOLE_CELLS).all():
        return image
    if resize == "pad" and not np.isclose(*ratios):
        raise InputError("the photo's size before it was padded is not known; give `resized_size`, or another `resize`")
    return np.asarray(np.minimum(image * ratios.min(), canvas))  # rounding error may exceed the canvas


def clip(points: Array, size: Size | None) -> None:
    """Clip pairs of x and y to a picture, in place. If `size` is None, clip only to the top and left edges."""
    np.minimum(np.maximum(points, _ZERO, out=points), _far_edges(size, points.shape[-1]), out=points)


@lru_cache(maxsize=256)
def _far_edges(size: Size | None, count: int) -> Array:
    """Return `count` upper limits, which are the width and the height in turn."""
    return np.resize(np.array(size[::-1] if size else np.inf, np.float32), count)


def oriented_corners(obb: Array) -> Array:
    """Return the `(N, 4, 2)` corners of oriented boxes.

    Each row of `obb` is cx, cy, w, h and an angle. The angle is in radians from the x axis, clockwise on screen.
    """
    cos, sin = np.cos(obb[:, 4]), np.sin(obb[:, 4])
    along = np.stack([cos, sin], 1) * obb[:, 2:3] / 2
    across = np.stack([-sin, cos], 1) * obb[:, 3:4] / 2
    return np.asarray(obb[:, None, :2] + np.stack([along + across, along - across, -along - across, across - along], 1))


def enclosing_boxes(obb: Array) -> Array:
    """Return the smallest upright box around each oriented box, as x1, y1, x2, y2."""
    corners = oriented_corners(obb)
    return np.hstack([corners.min(1), corners.max(1)])


def cropped(mask: Array) -> tuple[int, int, Array]:
    """Return the left and top of a mask's bounding box, and a view of the pixels in that box."""
    rows = np.flatnonzero(mask.any(1))
    if not len(rows):
        return 0, 0, mask[:0, :0]
    band = mask[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(band.any(0))
    return int(columns[0]), int(rows[0]), band[:, columns[0] : columns[-1] + 1]


def size_text(size: Sequence[int]) -> str:
    """Format `(height, width)` as `WIDTHxHEIGHT`."""
    return f"{size[1]}x{size[0]}"
