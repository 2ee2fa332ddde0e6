"""A `DecodePlan`: where a frame's fields lie, and the numbers that turn them into boxes and scores.

It is all that a device knows of a detector. The structs in `kernels/decode_heads.cl` have the same names and members.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation, BoxForm, Clip, Extra, Function, PriorSource, Quant, Term


class View(NamedTuple):
    """Where some fields of a head's rows lie in a tensor. Places and steps count values, not bytes.

    A row's field number f is in channel `channel + prior * prior_channels + f`. Channels lie `field_step` apart; or,
    in a blocked layout such as NC1HWC2, in blocks of `block` neighbours that lie `field_step` apart.
    """

    tensor: int  # its place in the frame
    image_step: int
    cell_step: int
    field_step: int
    prior_step: int = 0  # where a cell's priors have an axis of their own
    prior_channels: int = 0  # where they share the channel axis
    channel: int = 0
    block: int = 1
    start: int = 0  # where several grids share a tensor

    def skip(self, fields: int) -> "View":
        return self._replace(channel=self.channel + fields)


class Views(NamedTuple):
    """Where each of a head's fields lies."""

    box_first: View  # the first half of the box: the centre, or the left and top
    box_second: View  # the size, or the right and bottom
    scores: View
    objectness: View | None = None
    class_ids: View | None = None  # for rows that name their class and have one score
    extras: View | None = None
    rois: View | None = None
    filled_rows: View | None = None  # the count of each image


PRIOR = np.dtype([("point", "f4", 2), ("stride", "f4", 2), ("size", "f4", 2), ("variances", "f4", 4)])
"""What a row is relative to, in input pixels. The variances multiply the gains of x, y, width and height."""


@dataclass(frozen=True, eq=False, repr=False)
class Head:
    """A grid of cells with a row for each prior of a cell. A plain list of rows is a grid one cell high."""

    height: int
    width: int
    priors_per_cell: int
    views: Views
    source: PriorSource
    priors: Array  # of PRIOR
    centre: Term  # for the centre or the corners. It is the head's own, because YOLOv4's differs from grid to grid
    step_x: float = 0.0  # from cell to cell, in input pixels
    step_y: float = 0.0

    @property
    def rows(self) -> int:
        return self.height * self.width * self.priors_per_cell


class Coding(NamedTuple):
    """How a row's fields become coordinates in input pixels."""

    form: BoxForm
    size: Term  # for the size, or the sides
    y_first: bool = False
    bins: int = 1  # if more, each number is the mean of a softmax over that many fields
    per_class: bool = False  # a row has a box for each class
    input_width: float = 1.0
    input_height: float = 1.0
    roi_extra_x: float = 0.0  # added to an ROI's width, where its corners count whole pixels
    roi_extra_y: float = 0.0


_GATHERED = (Extra.KEYPOINTS, Extra.COEFFICIENTS)


class Extras(NamedTuple):
    """How to read a row's keypoints, mask coefficients or angle."""

    kind: Extra = Extra.NONE
    fields: int = 0
    term: Term = Term()  # for a keypoint's x and y, or the angle
    point_size: int = 2  # or 3, with visibility
    visibility: Function = Function.IDENTITY
    times_objectness: bool = False
    by_axis: bool = False  # all keypoints' x come first, and then all their y
    are_absolute: bool = False  # the keypoints are input pixels, though the boxes are relative to priors

    @property
    def are_gathered(self) -> bool:
        """Whether they are read after NMS, for the survivors only. NMS itself needs an angle."""
        return self.kind in _GATHERED


class ScoreRule(NamedTuple):
    """A score is `objectness ** objectness_power * class ** class_power`, and must be above `threshold`."""

    classes: int
    activation: Activation  # of the classes. Unless it is NONE, the objectness gets a sigmoid
    threshold: float
    multi_label: bool
    background: int = -1
    objectness_power: float = 1.0
    class_power: float = 1.0
    peaks: bool = False  # a class counts only where none of the eight cells around has more of it


class Bounds(NamedTuple):
    """What is done to a box before NMS: it is clipped, dropped if a side is below `min_size`, and then scaled."""

    clip: Clip = Clip.NONE
    left: float = 0.0
    top: float = 0.0
    right: float = inf
    bottom: float = inf
    min_size: float = -inf
    scale_x: float = 1.0  # into the space in which NMS measures
    scale_y: float = 1.0


class TopK(NamedTuple):
    """Only the best `most` candidates of each class, each level or the whole image go on to NMS."""

    most: int
    by_class: bool = False
    level_ends: tuple[int, ...] = ()  # the first candidate's index past each level but the last


@dataclass(frozen=True, eq=False, repr=False)
class DecodePlan:
    batch: int
    heads: tuple[Head, ...]  # the rows of an earlier head win ties
    quant: tuple[Quant, ...]  # for each tensor
    coding: Coding
    extras: Extras
    scoring: ScoreRule
    bounds: Bounds = Bounds()
    only: tuple[int, ...] = ()  # if any, the class ids whose candidates go on to NMS
    top_k: TopK | None = None
