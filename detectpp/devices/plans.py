"""Defines the plans for `Device.run`, whose output shapes are known in advance.

A plan holds an operator's checked parameters and sizes. The operators build plans, and the OpenCL and reference devices
run them. Each field has the name of the kernel argument that it fills.

The dataclasses have no `__eq__` or `__repr__`, because generating those would slow down every start.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

from detectpp.core.vocabulary import Sizes
from detectpp.errors import InputError


@dataclass(eq=False, repr=False)
class Region:
    """The plan of `ops.region`."""

    batch: int
    num_anchors: int
    entries: int
    height: int
    width: int
    coords: int
    softmax: bool
    channels_last: bool


@dataclass(eq=False, repr=False)
class YoloDecode:
    """The plan of `ops.yolo_decode`."""

    region: Region
    anchors: Sizes  # in fractions of the input
    scale_xy: float


@dataclass(eq=False, repr=False)
class PriorBox:
    """The plan of `ops.priorbox`."""

    height: int
    width: int
    shapes: tuple[tuple[float, ...], ...]  # for each prior: its width, its height, and its centre's shift in x and y
    clipped_shapes: int  # the number of shapes, at the start, whose corners are clipped
    variance: tuple[float, ...]
    step_y: float
    step_x: float
    offset: float
    input_height: int
    input_width: int
    normalize: bool


@dataclass(eq=False, repr=False)
class PriorGrid:
    """The plan of `ops.priorgrid`."""

    height: int
    width: int
    num_anchors: int
    stride_y: float
    stride_x: float
    offset: float


@dataclass(eq=False, repr=False)
class Pool:
    """The plan of `ops.pool`."""

    batch: int
    channels: int
    pack: int  # the number of channels that are adjacent in memory: 4 in nc4hw4, or else 1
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
    """The framework whose rounding is used for the edges of an ROI's bins."""

    RFCN = 0
    TORCHVISION = 1
    FAST_RCNN = 2


class InvalidRoiError(InputError):
    """A device found an invalid ROI: its image index is out of range, or a coordinate is too large or not finite."""


@dataclass(eq=False, repr=False)
class RoiPool:
    """The fields that the plans of all ROI operators share."""

    batch: int
    num_rois: int
    depth: int
    height: int
    width: int
    out_height: int
    out_width: int
    scale: float
    vote: bool  # if True, the result is the mean of each ROI's bins
    must_check_rois: bool  # the device checks the ROIs, because copying them to the host would take longer than pooling

    @property
    def num_bins(self) -> int:
        """Return the total number of bins, over all ROIs and output channels."""
        return self.num_rois * self.depth * self.out_height * self.out_width


@dataclass(eq=False, repr=False)
class PsRoiAverage(RoiPool):
    """The plan of `ops.psroi_average`."""

    rule: BinRule


@dataclass(eq=False, repr=False)
class PsRoiBilinear(RoiPool):
    """The plan of `ops.psroi_bilinear`."""

    bins_y: int
    bins_x: int


@dataclass(eq=False, repr=False)
class RoiMax(RoiPool):
    """The plan of `ops.roi_max`."""


@dataclass(eq=False, repr=False)
class RoiAlign(RoiPool):
    """The plan of `ops.roi_align`."""

    aligned: bool
    sampling_ratio: int


@dataclass(eq=False, repr=False)
class Masks:
    """The plan for the instance masks of one image; see `masks.cl`.

    Each mask is a weighted sum of the prototypes, resampled inside the detection's box.
    """

    count: int
    channels: int
    height: int
    width: int
    channel_step: int
    cell_step: int
    scale: float
    zero_point: float
    crop_first: bool = False  # apply a sigmoid to the sum and crop it, in prototype cells, before resampling
    level: float = 0.0  # a pixel is in the mask if its value is > this


@dataclass(eq=False, repr=False)
class Merge:
    """The plan for the second pass of `ops.merge_nms`, which enlarges each kept box around those that it suppressed."""

    count: int
    kept: int
    cell_size: float  # the cell size of the grid that sorts the boxes by position
    iou_threshold: float
    pixel_offset: float
    over_smaller: bool


@dataclass(eq=False, repr=False)
class Blend(Merge):
    """The plan for the second pass of `ops.weighted_nms`, which takes the score-weighted mean of each group's rows."""

    columns: int  # four for the box, plus any extra values


@dataclass(eq=False, repr=False)
class Join:
    """The plan of `ops.join_tiles`, which groups the boxes that tiles gave for one object; see `join_tiles.cl`."""

    count: int
    cell_size: float


Plan: TypeAlias = Region | YoloDecode | PriorBox | PriorGrid | Pool | RoiPool | Masks | Merge | Join
