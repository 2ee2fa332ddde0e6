"""Defines `DecodePlan`: where a frame's fields are stored, and the numbers that turn them into boxes and scores.

The plan is all that a device knows about a detector. The structs in `kernels/decode_heads.cl` have the same names and
members as the classes here.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation, BoxForm, Clip, Extra, Function, PriorSource, Quant, Term


class View(NamedTuple):
    """The location in a tensor of some fields of a head's rows. Offsets and steps count values, not bytes.

    Field f of a row is in channel `channel + prior * prior_channels + f`. Channels are `field_step` apart. With blocked
    channels, such as NC1HWC2, `block` channels are adjacent, and the blocks are `field_step` apart.
    """

    tensor: int  # the tensor's index in the frame
    image_step: int
    cell_step: int
    field_step: int
    prior_step: int = 0  # used if a cell's priors have their own axis
    prior_channels: int = 0  # used if a cell's priors share the channel axis
    channel: int = 0
    block: int = 1
    start: int = 0  # the grid's offset, if several grids share a tensor

    def skip(self, fields: int) -> "View":
        """Return the view that starts this many fields later."""
        return self._replace(channel=self.channel + fields)


class Views(NamedTuple):
    """The view of each kind of field in a head."""

    box_first: View  # the first half of the box: the centre, or the left and top
    box_second: View  # the size, or the right and bottom
    scores: View
    objectness: View | None = None
    class_ids: View | None = None  # for rows that hold a class id and a single score
    extras: View | None = None
    rois: View | None = None
    filled_rows: View | None = None  # the number of valid rows in each image


PRIOR = np.dtype([("point", "f4", 2), ("stride", "f4", 2), ("size", "f4", 2), ("variances", "f4", 4)])
"""The prior that a row is relative to, in input pixels. The variances multiply the gains of x, y, width and height."""


@dataclass(frozen=True, eq=False, repr=False)
class Head:
    """A detection head: a grid with one row for each prior of each cell. A flat list of rows is a grid of height 1."""

    height: int
    width: int
    priors_per_cell: int
    views: Views
    source: PriorSource
    priors: Array  # its dtype is PRIOR
    centre: Term  # for the centre or the corners. Each head has its own, because YOLOv4's differs between grids
    step_x: float = 0.0  # the distance between cells, in input pixels
    step_y: float = 0.0

    @property
    def rows(self) -> int:
        """Return the number of rows in one image."""
        return self.height * self.width * self.priors_per_cell


class Coding(NamedTuple):
    """The formula that turns a row's box fields into coordinates in input pixels."""

    form: BoxForm
    size: Term  # for the size, or the sides
    y_first: bool = False
    bins: int = 1  # if above 1, each number is the expected value of a softmax over this many fields (DFL)
    per_class: bool = False  # a row has a box for each class
    input_width: float = 1.0
    input_height: float = 1.0
    roi_extra_x: float = 0.0  # added to an ROI's width, if its corners are inclusive pixel indices
    roi_extra_y: float = 0.0


_GATHERED = (Extra.KEYPOINTS, Extra.COEFFICIENTS)


class Extras(NamedTuple):
    """The rule for reading a row's keypoints, mask coefficients or angle."""

    kind: Extra = Extra.NONE
    fields: int = 0
    term: Term = Term()  # for a keypoint's x and y, or the angle
    point_size: int = 2  # or 3, with visibility
    visibility: Function = Function.IDENTITY
    times_objectness: bool = False
    by_axis: bool = False  # all keypoints' x come first, and then all their y
    are_absolute: bool = False  # the keypoints are in input pixels, although the boxes are relative to priors

    @property
    def are_gathered(self) -> bool:
        """Return True if the extras are read after NMS, for kept boxes only. An angle is not, because NMS needs it."""
        return self.kind in _GATHERED


class ScoreRule(NamedTuple):
    """The rule for scores. A score is `objectness ** objectness_power * class ** class_power`.

    A candidate needs a score > `threshold`.
    """

    classes: int
    activation: Activation  # of the classes. Unless it is NONE, the objectness gets a sigmoid
    threshold: float
    multi_label: bool
    background: int = -1
    objectness_power: float = 1.0
    class_power: float = 1.0
    peaks: bool = False  # keep a class only where none of the eight neighbouring cells has a higher score for it


class Bounds(NamedTuple):
    """The steps for a box before NMS: clip it, drop it if a side is < `min_size`, and then scale it."""

    clip: Clip = Clip.NONE
    left: float = 0.0
    top: float = 0.0
    right: float = inf
    bottom: float = inf
    min_size: float = -inf
    scale_x: float = 1.0  # to the coordinates in which NMS measures overlap
    scale_y: float = 1.0


class TopK(NamedTuple):
    """A limit before NMS: keep only the `most` best candidates of each class, of each level, or of the whole image."""

    most: int
    by_class: bool = False
    level_ends: tuple[int, ...] = ()  # the candidate index at which each level after the first starts


@dataclass(frozen=True, eq=False, repr=False)
class DecodePlan:
    """Everything that a device needs to turn a frame's tensors into candidates for NMS."""

    batch: int
    heads: tuple[Head, ...]  # the rows of an earlier head win ties
    quant: tuple[Quant, ...]  # for each tensor
    coding: Coding
    extras: Extras
    scoring: ScoreRule
    bounds: Bounds = Bounds()
    only: tuple[int, ...] = ()  # if not empty, only candidates with these class ids go on to NMS
    top_k: TopK | None = None
