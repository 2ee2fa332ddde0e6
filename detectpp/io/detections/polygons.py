"""A mask as one polygon, which is how YOLO text stores it."""

import numpy as np
from contourpy import LineType, contour_generator

from detectpp.core import geometry
from detectpp.core.array_types import Array


def outline(mask: Array) -> Array:
    """`(P, 2)` points of x and y around the mask's pixels, or none if it is empty. A pixel's centre is at a half.

    Separate pieces and holes are joined to the rest by a cut that has no width, so the polygon fills to the mask.
    """
    left, top, pixels = geometry.cropped(mask)
    if not pixels.size:
        return np.empty((0, 2))
    # A border of background closes the contours of a mask that touches the picture's edge.
    contours = contour_generator(z=np.pad(pixels, 1), line_type=LineType.Separate).lines(0.5)
    rings = sorted((np.asarray(contour)[:-1] for contour in contours), key=len, reverse=True)
    polygon = _corners(rings[0])
    for ring in rings[1:]:
        polygon = _joined(polygon, _corners(ring))
    return np.asarray(polygon + np.array([left, top]) - 0.5)


def _corners(ring: Array) -> Array:
    """The points at which a closed contour turns."""
    steps = np.diff(ring, axis=0, append=ring[:1])
    before = np.roll(steps, 1, axis=0)
    return np.asarray(ring[steps[:, 0] * before[:, 1] != steps[:, 1] * before[:, 0]])


def _joined(polygon: Array, ring: Array) -> Array:
    """The polygon, with a detour around the ring that leaves and returns along one short line."""
    entry = _nearest(ring, polygon[_nearest(polygon, ring[0])])
    fork = _nearest(polygon, ring[entry])
    return np.vstack([polygon[: fork + 1], ring[entry:], ring[: entry + 1], polygon[fork:]])


def _nearest(points: Array, to: Array) -> int:
    return int(np.square(points - to).sum(1).argmin())
