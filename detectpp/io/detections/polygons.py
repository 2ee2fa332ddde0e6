"""Converts a mask to one polygon, which is how YOLO text stores it."""

import numpy as np
from contourpy import LineType, contour_generator

from detectpp.core import geometry
from detectpp.core.array_types import Array


def outline(mask: Array) -> Array:
    """Return the `(P, 2)` points (x, y) around the mask's pixels, or no points if it is empty.

    A pixel's centre is at x.5. Separate pieces and holes are joined to the rest by a cut of zero width, so filling the
    polygon gives the mask.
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
    """Return the points at which a closed contour turns."""
    steps = np.diff(ring, axis=0, append=ring[:1])
    before = np.roll(steps, 1, axis=0)
    return np.asarray(ring[steps[:, 0] * before[:, 1] != steps[:, 1] * before[:, 0]])


def _joined(polygon: Array, ring: Array) -> Array:
    """Return the polygon with a detour around the ring, which leaves and returns along one short line."""
    entry = _nearest(ring, polygon[_nearest(polygon, ring[0])])
    fork = _nearest(polygon, ring[entry])
    return np.vstack([polygon[: fork + 1], ring[entry:], ring[: entry + 1], polygon[fork:]])


def _nearest(points: Array, to: Array) -> int:
    return int(np.square(points - to).sum(1).argmin())
