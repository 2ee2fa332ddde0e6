"""What a device is asked to do: an operator's checked parameters, with every shape worked out.

The operators make plans, and both devices follow them. Fields are named as the kernels' arguments.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from detectpp.arrays import Array

Sizes: TypeAlias = tuple[tuple[float, float], ...]
"""`(width, height)` pairs."""


@dataclass(frozen=True)
class Region:
    batch: int
    num_anchors: int
    entries: int
    height: int
    width: int
    coords: int
    softmax: bool
    channels_last: bool


@dataclass(frozen=True)
class YoloDecode:
    region: Region
    anchors: Sizes  # in fractions of the input
    scale_xy: float


@dataclass(frozen=True)
class PriorBox:
    height: int
    width: int
    shapes: Sizes
    variance: tuple[float, ...]
    step_y: float
    step_x: float
    offset: float
    input_height: int
    input_width: int
    clip: bool
    normalize: bool


@dataclass(frozen=True)
class PriorGrid:
    height: int
    width: int
    num_anchors: int
    stride_y: float
    stride_x: float
    offset: float


@dataclass(frozen=True)
class Pool:
    batch: int
    channels: int
    pack: int  # channels side by side in memory: 4 in nc4hw4, else 1
    height: int
    width: int
    out_height: int
    out_width: int
    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    pad_top: int
    pad_left: int
    pad_bottom: int
    pad_right: int
    global_pool: bool
    average: bool
    count_include_pad: bool
    tensor_index: bool


class BinRule(IntEnum):
    RFCN = 0
    TORCHVISION = 1


@dataclass(frozen=True)
class RoiPool:
    num_rois: int
    depth: int
    height: int
    width: int
    out_height: int
    out_width: int
    scale: float


@dataclass(frozen=True)
class PsRoiAverage(RoiPool):
    rule: BinRule


@dataclass(frozen=True)
class PsRoiBilinear(RoiPool):
    bins_y: int
    bins_x: int


Plan: TypeAlias = Region | YoloDecode | PriorBox | PriorGrid | Pool | RoiPool
"""The operators whose output shapes are known beforehand."""


class Method(IntEnum):
    HARD = 0
    DIOU = 1
    LINEAR = 2
    GAUSSIAN = 3
    NONE = 4


NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Suppression:
    method: Method
    iou_threshold: float
    score_threshold: float  # NaN for none: no score is at or below it
    class_aware: bool
    limit: int = NO_LIMIT
    inclusive: bool = False
    pixel_offset: int = 0
    beta: float = 0.6
    sigma: float = 0.5


class Values(IntEnum):
    """How far a head's values have been activated."""

    LOGITS = 0
    REGION = 1  # all but the sizes
    ACTIVATED = 2


@dataclass(frozen=True)
class Head:
    """One grid of anchors in one tensor. The steps are in values; see `find_candidates`."""

    tensor: int  # its place in the frame
    height: int
    width: int
    anchors: Sizes  # in input pixels
    num_classes: int
    image_step: int
    anchor_step: int
    cell_step: int
    field_step: int
    stride_y: float
    stride_x: float
    scale_xy: float
    softmax: bool
    squared_sizes: bool
    first_row: int  # the rows of earlier heads, which win ties


@dataclass(frozen=True)
class Search:
    """Where one frame's candidates are, and which of them count."""

    batch: int
    heads: tuple[Head, ...]
    values: Values
    multi_label: bool
    score_threshold: float


CANDIDATE = np.dtype([("box", "f4", 4), ("score", "f4"), ("class_id", "i4"), ("index", "u4")])


class Survivors(NamedTuple):
    images: list[Array]  # of CANDIDATE, best first
    dropped: int  # rows with a NaN score or a box that is not finite
