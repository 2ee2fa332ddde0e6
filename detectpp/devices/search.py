"""Work whose result has an unknown length: where to search for candidates, and how to suppress among them.

Fields are named as in the kernels.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from detectpp.arrays import Array
from detectpp.devices.plans import Sizes


class View(NamedTuple):
    """Where some fields of a head's rows lie. Places and steps count values, not bytes."""

    tensor: int  # its place in the frame
    start: int
    image_step: int
    anchor_step: int
    cell_step: int
    field_step: int

    def skip(self, fields: int = 0, cells: int = 0) -> "View":
        return self._replace(start=self.start + fields * self.field_step + cells * self.cell_step)


class Quant(NamedTuple):
    """A stored value q stands for `(q - zero_point) * scale`."""

    scale: float = 1.0
    zero_point: float = 0.0


class Coding(IntEnum):
    """How a row's box fields give its box. `docs/models.md` has the formulas."""

    CENTRE = 0  # cx, cy, w, h
    CORNERS = 1
    ANCHOR = 2  # an offset in the cell, and the logarithm of a multiple of the anchor
    ANCHOR_SQUARED = 3  # the same, with sizes of (2σ)² anchors
    DISTANCES = 4  # from the cell's centre to each side, each a number or a distribution over bins
    PRIOR = 5  # changes to a prior's centre and size
    PRIOR_YX = 6  # the same, y first


class Values(IntEnum):
    """How far a head's values have been activated."""

    LOGITS = 0
    REGION = 1  # all but an anchor's sizes
    ACTIVATED = 2


@dataclass(eq=False, repr=False)
class Head:
    """A grid of cells with a row for each anchor. A plain list of rows is a grid one cell high."""

    height: int
    width: int
    coding: Coding
    boxes: View
    scores: View
    num_classes: int
    objectness: View | None = None
    class_ids: View | None = None  # for rows that name their class and have one score
    extras: View | None = None  # keypoints, mask coefficients or an angle
    anchors: Sizes = ((1.0, 1.0),)  # in input pixels
    unit_x: float = 1.0  # the input pixels in a cell, or in 1 of a box field
    unit_y: float = 1.0
    scale_xy: float = 1.0
    bins: int = 1
    box_values: Values = Values.LOGITS  # of an anchor's four fields
    logits: bool = False  # of the objectness and the scores
    softmax: bool = False

    @property
    def rows(self) -> int:
        return self.height * self.width * len(self.anchors)


@dataclass(eq=False, repr=False)
class Extras:
    """How to read the fields that follow a row's scores."""

    count: int = 0
    point_size: int = 0  # 2 or 3 if they are keypoints
    point_x: float = 1.0  # the input pixels in 1 of a decoded keypoint
    point_y: float = 1.0
    oriented: bool = False  # the one field is an angle
    squashed: bool = False  # a grid's keypoints and angles follow YOLOv8's rule, not YOLO26's

    @property
    def are_gathered(self) -> bool:
        """Whether they are read for the survivors. An angle is part of its candidate instead."""
        return bool(self.count) and not self.oriented


@dataclass(eq=False, repr=False)
class Search:
    """A detector's frame. Priors, if a head needs them, are one more tensor, `(2, P, 4)`, after the others."""

    batch: int
    heads: tuple[Head, ...]  # the rows of an earlier head win ties
    quant: tuple[Quant, ...]  # for each tensor
    score_threshold: float
    multi_label: bool
    background: int  # or -1
    extras: Extras


@dataclass(eq=False, repr=False)
class DetectionOutput:
    batch: int
    num_priors: int
    num_classes: int
    background: int
    share_location: bool
    corner_codes: bool
    variance_encoded: bool
    clip: bool
    score_threshold: float


@dataclass(eq=False, repr=False)
class Proposal:
    batch: int
    height: int
    width: int
    anchors: Sizes
    first_centre: float
    stride: float
    coordinate_scale: float
    size_scale: float
    clip: bool
    input_height: int
    input_width: int
    min_height: float
    min_width: float


@dataclass(eq=False, repr=False)
class Listing:
    """One image's boxes, scores, classes and angles, as plain arrays. The last two may be None."""

    count: int
    score_threshold: float
    batch: int = 1


Source: TypeAlias = Search | DetectionOutput | Proposal | Listing


class Method(IntEnum):
    HARD = 0
    DIOU = 1
    FAST = 2
    LINEAR = 3
    GAUSSIAN = 4
    NONE = 5


NO_LIMIT = 2**31 - 1


class Suppression(NamedTuple):
    method: Method
    iou_threshold: float
    score_threshold: float  # for lowered scores. NaN for none: no score is at or below it
    class_aware: bool
    limit: int = NO_LIMIT  # on an image's survivors
    depth: int = NO_LIMIT  # on the rivals that take part, best first
    inclusive: bool = False
    pixel_offset: int = 0
    beta: float = 0.6
    sigma: float = 0.5
    oriented: bool = False


CANDIDATE = np.dtype([("box", "f4", 4), ("angle", "f4"), ("score", "f4"), ("class_id", "i4"), ("index", "u4")])
"""A box is its corners, or cx, cy, w and h if it is oriented. The lower index wins a tie."""


class Survivors(NamedTuple):
    candidates: Array  # of CANDIDATE, best first within an image
    images: list[slice]  # each image's part of them
    dropped: int  # rows with a NaN score or a box that is not finite
    extras: Array | None = None  # each candidate's keypoints or mask coefficients
