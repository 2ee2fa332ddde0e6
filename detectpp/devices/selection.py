"""Defines the arguments and the result of `Device.detect`, whose number of results is not known in advance.

A `Source` says how to find the candidates, and a `Suppression` says how to run NMS on them. Each field has the same
name as in the kernels.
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
    """The source of candidates for `ops.detection_output`."""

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
    """The source of candidates for `ops.proposal`."""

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
    """The source of candidates for `ops.nms`.

    Its inputs are one image's boxes, scores, classes and angles, as plain arrays. The last two may be None.
    """

    count: int
    score_threshold: float
    batch: int = 1


Source: TypeAlias = DecodePlan | DetectionOutput | Proposal | Listing


class Method(IntEnum):
    """An NMS method. `ops.nms` describes each one."""

    HARD = 0
    DIOU = 1
    FAST = 2
    LINEAR = 3
    GAUSSIAN = 4
    NONE = 5


NO_LIMIT = 2**31 - 1


class Suppression(NamedTuple):
    """The parameters of NMS."""

    method: Method
    iou_threshold: float
    score_threshold: float  # applies to the scores that soft NMS lowers. NaN means no threshold
    class_aware: bool
    max_detections: int = NO_LIMIT  # for each image
    pre_nms_top_k: int = NO_LIMIT  # only this many of the best candidates of each class enter NMS
    inclusive: bool = False
    pixel_offset: int = 0
    beta: float = 0.6
    sigma: float = 0.5
    oriented: bool = False
    over_smaller: bool = False  # divide the intersection by the smaller box's area instead of the union


CANDIDATE = np.dtype([("box", "f4", 4), ("angle", "f4"), ("score", "f4"), ("class_id", "i4"), ("index", "u4")])
"""The dtype of a candidate. `box` is x1, y1, x2, y2, or cx, cy, w, h if oriented. The lower `index` wins a tie."""


class KeptBoxes(NamedTuple):
    """The boxes that NMS kept, for a whole batch."""

    candidates: Array  # its dtype is CANDIDATE. Each image's are sorted by descending score
    images: list[slice]  # each image's slice of `candidates`
    dropped: int  # the number of rows dropped for a NaN score or a box that is not finite
    extras: Array | None = None  # each candidate's keypoints or mask coefficients
