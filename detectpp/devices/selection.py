"""Work whose result has an unknown length: where candidates come from, and how to suppress among them.

Fields are named as in the kernels.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Sizes
from detectpp.devices.decode_plan import DecodePlan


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


Source: TypeAlias = DecodePlan | DetectionOutput | Proposal | Listing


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
    max_detections: int = NO_LIMIT  # for each image
    pre_nms_top_k: int = NO_LIMIT  # how many of each class take part, best first
    inclusive: bool = False
    pixel_offset: int = 0
    beta: float = 0.6
    sigma: float = 0.5
    oriented: bool = False
    over_smaller: bool = False  # the overlap is the intersection over the smaller box, and not over the union


CANDIDATE = np.dtype([("box", "f4", 4), ("angle", "f4"), ("score", "f4"), ("class_id", "i4"), ("index", "u4")])
"""A box is its corners, or cx, cy, w and h if it is oriented. The lower index wins a tie."""


class KeptBoxes(NamedTuple):
    candidates: Array  # of CANDIDATE, best first within an image
    images: list[slice]  # each image's part of them
    dropped: int  # rows with a NaN score or a box that is not finite
    extras: Array | None = None  # each candidate's keypoints or mask coefficients
