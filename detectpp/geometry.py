"""How a photo became the network's input, and the way back. Sizes are `(height, width)`."""

from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from detectpp.arrays import Array

Size: TypeAlias = tuple[int, int]

RESIZES = ("stretch", "letterbox", "letterbox-top-left", "letterbox-darknet")
MAX_PIXELS = 178_956_970
"""Of a picture or a mask. It is Pillow's own limit."""
_ZERO = np.zeros((), np.float32)


class Placement(NamedTuple):
    """A photo's point `p` is `p * gain + pad` in the input. Both are `(x, y)`."""

    gain: Array
    pad: Array

    def to_image(self, points: Array) -> Array:
        """Map an array whose last axis is one or more pairs of x and y."""
        pairs = points.reshape(-1, 2)
        return np.asarray((pairs - self.pad) / self.gain, np.float32).reshape(points.shape)

    def to_input(self, points: Array) -> Array:
        pairs = points.reshape(-1, 2)
        return np.asarray(pairs * self.gain + self.pad, np.float32).reshape(points.shape)


@lru_cache(maxsize=256)
def place(image_size: Size, input_size: Size, resize: str) -> Placement:
    """Where the framework that `resize` names takes the photo to lie in the input."""
    image, canvas = np.array(image_size[::-1]), np.array(input_size[::-1])
    ratio = (canvas / image).min()
    if resize == "stretch":
        return Placement(canvas / image, np.zeros(2))
    if resize == "letterbox-top-left":
        return Placement(np.full(2, ratio), np.zeros(2))
    if resize == "letterbox-darknet":
        tight = (canvas / image).argmin()
        resized = np.maximum(image * canvas[tight] // image[tight], 1)
        return Placement(resized / image, (canvas - resized) / 2)
    resized = np.maximum(np.rint(image * ratio), 1)
    return Placement(resized / image, (canvas - resized) // 2)


def clip(points: Array, size: Size | None) -> None:
    """Move pairs of x and y into a picture, in place. One of unknown size has only its top and left edges."""
    np.minimum(np.maximum(points, _ZERO, out=points), _far_edges(size, points.shape[-1]), out=points)


@lru_cache(maxsize=256)
def _far_edges(size: Size | None, count: int) -> Array:
    return np.resize(np.array(size[::-1] if size else np.inf, np.float32), count)


def oriented_corners(obb: Array) -> Array:
    """`(N, 4, 2)` from rows of cx, cy, w, h and radians, clockwise on screen from the x axis."""
    cos, sin = np.cos(obb[:, 4]), np.sin(obb[:, 4])
    along = np.stack([cos, sin], 1) * obb[:, 2:3] / 2
    across = np.stack([-sin, cos], 1) * obb[:, 3:4] / 2
    return np.asarray(obb[:, None, :2] + np.stack([along + across, along - across, -along - across, across - along], 1))


def enclosing_boxes(obb: Array) -> Array:
    corners = oriented_corners(obb)
    return np.hstack([corners.min(1), corners.max(1)])


def size_text(size: tuple[int, ...]) -> str:
    return f"{size[1]}x{size[0]}"
