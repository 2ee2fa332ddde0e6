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
"""In all the masks of one photo, each of which is as large as the photo."""


class _Patch(NamedTuple):
    """The part of a mask that is not empty, and where it lies in the photo."""

    place: tuple[slice, slice]
    pixels: Array


class TileJoiner:
    """Takes the detections of each window in turn, in that window's own pixels, and joins them."""

    def __init__(self, windows: Array, image_size: Size) -> None:
        self.windows, self.image_size = windows, image_size
        self.views: list[Detections] = []
        self._patches: list[_Patch] | None = None

    def add(self, found: Detections) -> None:
        left, top = self.windows[len(self.views), :2].tolist()
        if found.masks is not None:
            self._patches = self._patches or []
            self._patches += [_patch(mask, left, top) for mask in found.masks]
        shift = np.array([left, top, 0, 0, 0], np.float32)
        keypoints = None if found.keypoints is None else found.keypoints + shift[:3]
        obb = None if found.obb is None else found.obb + shift
        xyxy = found.xyxy + np.tile(shift[:2], 2)
        self.views.append(replace(found, xyxy=xyxy, keypoints=keypoints, obb=obb, masks=None))

    def joined(self, *, agnostic: bool = False, max_detections: int = -1, device: DeviceChoice = None) -> Detections:
        """The objects in the photo's pixels, best first."""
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
        seen = pieces[np.where(joined.whole_views < 0, joined.keep, joined.whole_views)]
        found = replace(best, xyxy=joined.boxes, keypoints=seen.keypoints, obb=seen.obb)
        order = np.argsort(joined.groups, kind="stable")
        starts = np.searchsorted(joined.groups[order], np.arange(len(found) + 1))
        if self._patches is not None:
            found.masks = self._masks(self._patches, joined.groups, len(found))
        for at in np.flatnonzero(joined.whole_views < 0):
            rows = order[starts[at] : starts[at + 1]]
            if found.keypoints is not None and pieces.keypoints is not None:
                found.keypoints[at] = _best_points(pieces.keypoints[rows], self.windows[tiles[rows]])
            if found.obb is not None and pieces.obb is not None and len(rows) > 1:
                found.obb[at] = _oriented_box_around(pieces.obb[rows])
        return found if found.obb is None else replace(found, xyxy=geometry.enclosing_boxes(found.obb))

    def _pieces(self) -> Detections:
        """Every view's detections together. A blank tile says nothing of their form, so it is left out."""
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
"""The whole photo was never a network's input."""


def _patch(mask: Array, left: int, top: int) -> _Patch:
    x, y, pixels = geometry.cropped(mask)
    height, width = pixels.shape
    return _Patch((slice(top + y, top + y + height), slice(left + x, left + x + width)), pixels.copy())


def _best_points(keypoints: Array, windows: Array) -> Array:
    """Each point from the view in which it is most visible, among any that have it inside their window.

    Among equals, it is from the view that has it furthest inside.
    """
    places = keypoints[..., :2]
    depth = np.minimum(places - windows[:, None, :2], windows[:, None, 2:] - places).min(2)
    best = np.lexsort((depth, keypoints[..., 2], depth > 0), axis=0)[-1]
    return np.asarray(keypoints[best, np.arange(len(best))])


def _oriented_box_around(pieces: Array) -> Array:
    """The box round all the pieces, at the angle of the largest."""
    angle = pieces[(pieces[:, 2] * pieces[:, 3]).argmax(), 4]
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    along = geometry.oriented_corners(pieces).reshape(-1, 2) @ axes.T
    low, high = along.min(0), along.max(0)
    return np.array([*((low + high) / 2 @ axes), *(high - low), angle])
