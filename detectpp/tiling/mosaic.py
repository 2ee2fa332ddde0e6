"""Joins the detections of a photo's tiles into one `Detections`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detectpp import ops
from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size, size_text
from detectpp.detections import Detections
from detectpp.devices import DeviceChoice
from detectpp.errors import InputError

MOST_MASK_PIXELS = 2**32
"""The limit on the total size of one photo's masks. Each mask is as large as the photo."""


class _Patch(NamedTuple):
    """The part of a mask that is not empty, and where it lies in the photo."""

    place: tuple[slice, slice]
    pixels: Array


class TileJoiner:
    """A collector of one photo's detections, window by window, which joins them at the end."""

    def __init__(self, windows: Array, image_size: Size) -> None:
        self.windows, self.image_size = windows, image_size
        self.views: list[Detections] = []
        self._patches: list[_Patch] | None = None

    def add(self, detections: Detections) -> None:
        """Add the detections of the next window, which are in that window's own pixels."""
        left, top = self.windows[len(self.views), :2].tolist()
        if detections.masks is not None:
            self._patches = self._patches or []
            self._patches += [_patch(mask, left, top) for mask in detections.masks]
        shift = np.array([left, top, 0, 0, 0], np.float32)
        keypoints = None if detections.keypoints is None else detections.keypoints + shift[:3]
        obb = None if detections.obb is None else detections.obb + shift
        xyxy = detections.xyxy + np.tile(shift[:2], 2)
        self.views.append(replace(detections, xyxy=xyxy, keypoints=keypoints, obb=obb, masks=None))

    def joined(self, *, agnostic: bool = False, max_detections: int = -1, device: DeviceChoice = None) -> Detections:
        """Return the photo's objects in its pixels, with the highest score first."""
        pieces = self._pieces()
        tiles = np.repeat(np.arange(len(self.views), dtype=np.int32), [len(view) for view in self.views])
        classes = None if agnostic else pieces.class_ids
        joined = ops.join_tiles(
            pieces.xyxy,
            pieces.scores,
            classes,
            tiles=tiles,
            windows=self.windows,
            max_output=max_detections,
            device=device,
        )
        best = pieces[joined.keep]
        whole_views = pieces[np.where(joined.whole_views < 0, joined.keep, joined.whole_views)]
        detections = replace(best, xyxy=joined.boxes, keypoints=whole_views.keypoints, obb=whole_views.obb)
        order = np.argsort(joined.groups, kind="stable")
        starts = np.searchsorted(joined.groups[order], np.arange(len(detections) + 1))
        if self._patches is not None:
            detections.masks = self._masks(self._patches, joined.groups, len(detections))
        for index in np.flatnonzero(joined.whole_views < 0):
            rows = order[starts[index] : starts[index + 1]]
            if detections.keypoints is not None and pieces.keypoints is not None:
                detections.keypoints[index] = _best_points(pieces.keypoints[rows], self.windows[tiles[rows]])
            if detections.obb is not None and pieces.obb is not None and len(rows) > 1:
                detections.obb[index] = _oriented_box_around(pieces.obb[rows])
        return (
            detections if detections.obb is None else replace(detections, xyxy=geometry.enclosing_boxes(detections.obb))
        )

    def _pieces(self) -> Detections:
        """Concatenate the detections of all tiles. Empty tiles are skipped, since they may lack some fields."""
        views = [view for view in self.views if len(view)] or self.views[:1]
        fields = {}
        for name in ("xyxy", "scores", "class_ids", "keypoints", "obb"):
            parts = [getattr(view, name) for view in views]
            if len({None if part is None else part.shape[1:] for part in parts}) > 1:
                raise InputError(f"the tiles differ in their {name}; expected the outputs of one model")
            if parts[0] is not None:
                fields[name] = np.concatenate(parts)
        labels = [label for view in views for label in view.labels]
        return replace(views[0], **fields, labels=labels, image_size=self.image_size, **_NO_INPUT)  # type: ignore[arg-type]

    def _masks(self, patches: Sequence[_Patch], groups: Array, count: int) -> Array:
        """Return each object's mask, which is the union of its group's patches."""
        if count * self.image_size[0] * self.image_size[1] > MOST_MASK_PIXELS:
            raise InputError(
                f"{count} masks of {size_text(self.image_size)} are past the limit of {MOST_MASK_PIXELS:,} pixels; "
                "give `boxes_only`, or a smaller `max_detections`"
            )
        masks = np.zeros((count, *self.image_size), bool)
        for group, patch in zip(groups, patches, strict=True):
            if group >= 0:
                masks[group][patch.place] |= patch.pixels
        return masks


_NO_INPUT = dict.fromkeys(("input_size", "resize", "resized_size"))
"""Fields that the joined detections lack, because the whole photo was never a network's input."""


def _patch(mask: Array, left: int, top: int) -> _Patch:
    """Crop a mask to its non-empty part. `left` and `top` are the tile's position in the photo."""
    x, y, pixels = geometry.cropped(mask)
    height, width = pixels.shape
    return _Patch((slice(top + y, top + y + height), slice(left + x, left + x + width)), pixels.copy())


def _best_points(keypoints: Array, windows: Array) -> Array:
    """Return each keypoint from its best view.

    Prefer the views that have the point inside their window, then the highest visibility, and then the largest distance
    from the window's edge.
    """
    points = keypoints[..., :2]
    depth = np.minimum(points - windows[:, None, :2], windows[:, None, 2:] - points).min(2)
    best = np.lexsort((depth, keypoints[..., 2], depth > 0), axis=0)[-1]
    return np.asarray(keypoints[best, np.arange(len(best))])


def _oriented_box_around(pieces: Array) -> Array:
    """Return the oriented box that encloses all the pieces, at the angle of the largest piece."""
    angle = pieces[(pieces[:, 2] * pieces[:, 3]).argmax(), 4]
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    rotated = geometry.oriented_corners(pieces).reshape(-1, 2) @ axes.T
    low, high = rotated.min(0), rotated.max(0)
    return np.array([*((low + high) / 2 @ axes), *(high - low), angle])
