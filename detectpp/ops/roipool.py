"""Operators that pool a feature map over regions of interest (ROIs).

Each splits every ROI into PH by PW bins, where `output_size` is `(PH, PW)`, and returns one value for each bin.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Array, Shape, Tensor
from detectpp.core.checks import Number, Pair
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import BinRule, InvalidRoiError, PsRoiAverage, PsRoiBilinear, RoiAlign, RoiMax, RoiPool
from detectpp.errors import InputError
from detectpp.ops.execute import MAX_RESULT, cached_plan, check_work, execute

MAX_SAMPLING_RATIO = 256


def psroi_average(
    x: Tensor,
    rois: Tensor,
    *,
    output_size: Pair,
    output_dim: int | None = None,
    spatial_scale: Number = 1.0,
    convention: str = "rfcn",
    vote: bool = False,
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return the position-sensitive average of each bin of each ROI, as in R-FCN.

    `x` is `(N, D·PH·PW, H, W)`, where `output_size` is `(PH, PW)`. `rois` is `(R, 5)`, with rows of image, x1, y1, x2,
    y2. `spatial_scale` converts their coordinates to cells of `x`. An ROI whose image is -1 is padding, and gives
    zeros.

    The result is `(R, D, PH, PW)`, in the order of `rois`. Output `(d, i, j)` is the mean of bin `(i, j)` in channel
    `(d·PH + i)·PW + j`, or 0 if the bin is empty. With `vote`, the result is `(R, D)`: the mean of each ROI's bins,
    empty ones included. That is how R-FCN gets its class scores.

    `convention` is `rfcn` or `torchvision`, which round the edges of bins differently; see `docs/operators.md`.
    `output_dim`, if given, must equal D.
    """
    return _run(_average_plan, x, rois, (output_size, spatial_scale, vote), (convention, output_dim), device, out)


def psroi_bilinear(
    x: Tensor,
    rois: Tensor,
    *,
    output_size: Pair,
    spatial_bins: Pair,
    output_dim: int | None = None,
    spatial_scale: Number = 1.0,
    vote: bool = False,
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return position-sensitive bilinear samples of each ROI.

    `x` is `(N, BY·BX·D, H, W)`, where `spatial_bins` is `(BY, BX)`. `rois` is `(R, 5)`, with rows of image, x1, y1, x2,
    y2. `spatial_scale` converts their coordinates to fractions of the map, from the first cell's centre to the last's.
    An ROI whose image is -1 is padding, and gives zeros.

    Each ROI is split into BY by BX sub-boxes. Sub-box `(v, u)` is resampled to `output_size` from channel
    `(v·BX + u)·D + d`, and output channel d is the mean of those sub-boxes. Samples outside the map are 0.

    The result is `(R, D, *output_size)`, in the order of `rois`. With `vote`, it is `(R, D)`: the mean over
    `output_size`. `output_dim`, if given, must equal D.
    """
    return _run(_bilinear_plan, x, rois, (output_size, spatial_scale, vote), (spatial_bins, output_dim), device, out)


def roi_max(
    x: Tensor,
    rois: Tensor,
    *,
    output_size: Pair,
    spatial_scale: Number = 1.0,
    vote: bool = False,
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return the maximum of each bin of each ROI. This is Fast R-CNN's ROI pooling.

    `x` is `(N, C, H, W)`. `rois` is `(R, 5)`, with rows of image, x1, y1, x2, y2. Their coordinates are multiplied by
    `spatial_scale` and rounded to cells of `x`, and both ends are included. An ROI whose image is -1 is padding, and
    gives zeros.

    The result is `(R, C, *output_size)`, in the order of `rois`. NaN is skipped, and an empty bin gives 0. With `vote`,
    the result is `(R, C)`: the mean of each ROI's bins, empty ones included.
    """
    return _run(_max_plan, x, rois, (output_size, spatial_scale, vote), (), device, out)


def roi_align(
    x: Tensor,
    rois: Tensor,
    *,
    output_size: Pair,
    spatial_scale: Number = 1.0,
    aligned: bool = False,
    sampling_ratio: int = 0,
    vote: bool = False,
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return the mean of bilinear samples in each bin of each ROI. This is Mask R-CNN's RoIAlign.

    `x` is `(N, C, H, W)`. `rois` is `(R, 5)`, with rows of image, x1, y1, x2, y2. `spatial_scale` converts their
    coordinates to cells of `x`. If `aligned` is True, half a cell is then subtracted; otherwise each side is made at
    least one cell long. An ROI whose image is -1 is padding, and gives zeros.

    A bin has `sampling_ratio` by `sampling_ratio` samples. With 0, it has about one sample for each cell that it
    covers.

    The result is `(R, C, *output_size)`, in the order of `rois`. With `vote`, it is `(R, C)`: the mean of each ROI's
    bins.
    """
    return _run(_align_plan, x, rois, (output_size, spatial_scale, vote), (aligned, sampling_ratio), device, out)


def _average_plan(shared: RoiPool, convention: str, output_dim: int | None) -> RoiPool:
    rule = BinRule[checks.choice("convention", convention, ("rfcn", "torchvision")).upper()]
    depth = _output_channels(shared.depth, "output_size", (shared.out_height, shared.out_width), output_dim)
    return PsRoiAverage(**vars(replace(shared, depth=depth)), rule=rule)


def _bilinear_plan(shared: RoiPool, spatial_bins: Pair, output_dim: int | None) -> RoiPool:
    bins = checks.size("spatial_bins", spatial_bins)
    depth = _output_channels(shared.depth, "spatial_bins", bins, output_dim)
    return PsRoiBilinear(**vars(replace(shared, depth=depth)), bins_y=bins[0], bins_x=bins[1])


def _max_plan(shared: RoiPool) -> RoiPool:
    return RoiMax(**vars(shared))


def _align_plan(shared: RoiPool, aligned: bool, sampling_ratio: int) -> RoiPool:
    samples = checks.whole("sampling_ratio", sampling_ratio, 0, MAX_SAMPLING_RATIO)
    check_work(shared.num_bins * 4 * samples**2, "`sampling_ratio`")
    return RoiAlign(**vars(shared), aligned=bool(aligned), sampling_ratio=samples)


def _run(
    planner: Callable[..., RoiPool],
    x: Tensor,
    rois: Tensor,
    common_options: tuple[Pair, Number, bool],
    operator_options: tuple[object, ...],
    device: DeviceChoice,
    out: Tensor | None,
) -> Tensor:
    """Check the arrays, and run an ROI operator.

    `common_options` is `output_size`, `spatial_scale` and `vote`. `planner` builds the operator's plan from a `RoiPool`
    and `operator_options`.
    """
    x, rois = arrays.activations("the tensor", x), arrays.rows_of("the ROI array", rois, 5)
    batch = x.shape[0] if x.shape else 0
    must_check_rois = bool(batch and arrays.on_device(rois))
    plan, shape = _plan(planner, x.shape, rois.shape[0], must_check_rois, *common_options, *operator_options)
    if not plan.must_check_rois:
        _check_rois(arrays.to_host(rois), batch, plan.scale)
    if not batch:  # every ROI is padding, but a device cannot take an empty buffer
        x = np.zeros((1, *x.shape[1:]), np.float32)
    try:
        return execute(plan, [x, rois], shape, device, out)[0]
    except InvalidRoiError:
        _check_rois(arrays.to_host(rois), batch, plan.scale)  # raises an error that names the ROI
        raise


@cached_plan
def _plan(
    planner: Callable[..., RoiPool],
    x_shape: Shape,
    num_rois: int,
    must_check_rois: bool,
    output_size: Pair,
    spatial_scale: Number,
    vote: bool,
    *operator_options: object,
) -> tuple[RoiPool, Shape]:
    """Check the parameters of an ROI operator, and return the plan and the shape of the result."""
    arrays.check_axes("the tensor", x_shape, "batch", "channels", "height", "width")
    scale, bins = checks.positive("spatial_scale", spatial_scale), checks.size("output_size", output_size)
    batch, channels, height, width = x_shape
    shared = RoiPool(max(batch, 1), num_rois, channels, height, width, *bins, scale, bool(vote), must_check_rois)
    plan = planner(shared, *operator_options)
    shape = (num_rois, plan.depth, *bins)
    if plan.vote:
        arrays.check_size("the array of bins", shape, MAX_RESULT)
    return plan, shape[:2] if plan.vote else shape


def _check_rois(rois: Array, batch: int, scale: float) -> None:
    """Raise `InputError` if an ROI has an invalid image index, or a coordinate that is too large or not finite."""
    images = rois[:, 0]
    invalid_images = [image for image in set(images.tolist()) if not (-1 <= image < batch and image.is_integer())]
    if invalid_images:
        row = (np.isin(images, invalid_images) | np.isnan(images)).argmax()
        raise InputError(
            f"ROI {row} names image {images[row]:g}, but the batch has {batch}; "
            "expected rows of (image, x1, y1, x2, y2), with images counted from 0, or -1 for padding"
        )
    if float(np.abs(rois).max(initial=0)) * scale <= checks.MAX_WHOLE:
        return
    is_out_of_range = ~(np.abs(rois[:, 1:], dtype=np.float64) * scale <= checks.MAX_WHOLE).all(1)
    if is_out_of_range.any():
        row = is_out_of_range.argmax()
        raise InputError(
            f"ROI {row} is {rois[row, 1:].tolist()}; expected finite coordinates, "
            f"within {checks.MAX_WHOLE} cells after `spatial_scale`"
        )


def _output_channels(channels: int, name: str, bins: tuple[int, int], output_dim: int | None) -> int:
    """Return the output channels of a position-sensitive operator. `name` is the parameter that gave `bins`."""
    count = bins[0] * bins[1]
    if channels % count:
        raise InputError(f"the tensor has {channels} channels; expected a multiple of the {count} bins of `{name}`")
    if output_dim is not None and output_dim != channels // count:
        raise InputError(
            f"the tensor has {channels} channels, but {count} bins of depth {output_dim} need "
            f"{count * checks.whole('output_dim', output_dim)}; try `output_dim` {channels // count}"
        )
    return channels // count
