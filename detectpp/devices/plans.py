"""Work whose output shapes are known beforehand: an operator's checked parameters, and its sizes.

The operators make plans, and both devices follow them. Fields are named as the kernels' arguments.
Plans do without comparison and repr, whose making would slow every start.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

from detectpp.core.vocabulary import Sizes
from detectpp.errors import InputError


@dataclass(eq=False, repr=False)
class Region:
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
    region: Region
    anchors: Sizes  # in fractions of the input
    scale_xy: float


@dataclass(eq=False, repr=False)
class PriorBox:
    height: int
    width: int
    shapes: tuple[tuple[float, ...], ...]  # each a width, a height, and the centre's shift in x and y
    clipped_shapes: int  # how many of the first have their corners clipped
    variance: tuple[float, ...]
    step_y: float
    step_x: float
    offset: float
    input_height: int
    input_width: int
    normalize: bool


@dataclass(eq=False, repr=False)
class PriorGrid:
    height: int
    width: int
    num_anchors: int
    stride_y: float
    stride_x: float
    offset: float


@dataclass(eq=False, repr=False)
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
    FAST_RCNN = 2


class StrayRoiError(InputError):
    """A device has found an ROI that it must not read."""


@dataclass(eq=False, repr=False)
class RoiPool:
    batch: int
    num_rois: int
    depth: int
    height: int
    width: int
    out_height: int
    out_width: int
    scale: float
    vote: bool  # whether the result is the mean of each ROI's bins, and not the bins
    must_check_rois: bool  # they are on the device, and fetching them would take longer than the work

    @property
    def num_bins(self) -> int:
        """Of all ROIs and depths."""
        return self.num_rois * self.depth * self.out_height * self.out_width


@dataclass(eq=False, repr=False)
class PsRoiAverage(RoiPool):
    rule: BinRule


@dataclass(eq=False, repr=False)
class PsRoiBilinear(RoiPool):
    bins_y: int
    bins_x: int


@dataclass(eq=False, repr=False)
class RoiMax(RoiPool):
    pass


@dataclass(eq=False, repr=False)
class RoiAlign(RoiPool):
    aligned: bool
    sampling_ratio: int


@dataclass(eq=False, repr=False)
class Masks:
    """Mix one image's prototypes for each detection, and resample the mix inside its box; see `masks.cl`."""

    count: int
    channels: int
    height: int
    width: int
    channel_step: int
    cell_step: int
    scale: float
    zero_point: float
    crop_first: bool = False  # the mix gets a sigmoid and is cropped, in cells, before it is resampled
    level: float = 0.0  # above which a pixel is in the mask


@dataclass(eq=False, repr=False)
class Merge:
    """After hard NMS, give each kept box the box round those that it suppressed, and itself."""

    count: int
    kept: int
    cell_size: float  # a usual size, by which boxes are put in order
    iou_threshold: float
    pixel_offset: float
    over_smaller: bool


@dataclass(eq=False, repr=False)
class Blend(Merge):
    """The same, but with the score-weighted mean of their rows."""

    columns: int  # a box's four, and any more


@dataclass(eq=False, repr=False)
class Join:
    """Group the views that several tiles have of one object; see `join_tiles.cl`."""

    count: int
    cell_size: float


Plan: TypeAlias = Region | YoloDecode | PriorBox | PriorGrid | Pool | RoiPool | Masks | Merge | Join
