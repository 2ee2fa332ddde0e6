"""Pooling over regions of interest.

`x` is `(N, C, H, W)`, and `rois` is `(R, 5)`: image, x1, y1, x2, y2. A row whose image is -1 is padding and
gives zeros. The result is `(R, depth, *output_size)`. With `vote` it is `(R, depth)`: the mean of each ROI's bins,
empty ones included, which is how R-FCN turns bins into class scores.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Array, Shape, Tensor
from detectpp.core.checks import Number, Pair
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import BinRule, PsRoiAverage, PsRoiBilinear, RoiAlign, RoiMax, RoiPool, StrayRoiError
from detectpp.errors import InputError
from detectpp.ops.execute import MAX_RESULT, check_work, execute, remembered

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
    """Position-sensitive average: output `(d, i, j)` is bin `(i, j)` of channel `(d·PH + i)·PW + j`.

    The `rfcn` and `torchvision` conventions place the bins differently. `output_dim` follows from `x`.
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
    """Position-sensitive bilinear: the mean of the ROI's sub-boxes, each resampled from its own channels.

    Scaled ROIs are fractions of the map. Sub-box `(v, u)` reads channel `(v·BX + u)·D + d`.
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
    """Fast R-CNN's ROI pooling: the largest cell of each bin that is not NaN, or 0 for an empty bin."""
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
    """The mean of `sampling_ratio` squared bilinear samples in each bin, or with 0 of about one for each cell.

    `aligned` moves the ROIs back by half a cell.
    """
    return _run(_align_plan, x, rois, (output_size, spatial_scale, vote), (aligned, sampling_ratio), device, out)


def _average_plan(shared: RoiPool, convention: str, output_dim: int | None) -> RoiPool:
    rule = BinRule[checks.choice("convention", convention, ("rfcn", "torchvision")).upper()]
    depth = _depth(shared.depth, "output_size", (shared.out_height, shared.out_width), output_dim)
    return PsRoiAverage(**vars(replace(shared, depth=depth)), rule=rule)


def _bilinear_plan(shared: RoiPool, spatial_bins: Pair, output_dim: int | None) -> RoiPool:
    bins = checks.size("spatial_bins", spatial_bins)
    depth = _depth(shared.depth, "spatial_bins", bins, output_dim)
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
    shared: tuple[Pair, Number, bool],
    own: tuple[object, ...],
    device: DeviceChoice,
    out: Tensor | None,
) -> Tensor:
    """Run an operator, given the parameters that all have, and its own."""
    x, rois = arrays.activations("the tensor", x), arrays.rows_of("the ROI array", rois, 5)
    batch = x.shape[0] if x.shape else 0
    plan, shape = _plan(planner, x.shape, rois.shape[0], bool(batch and arrays.on_device(rois)), *shared, *own)
    if not plan.must_check_rois:
        _check_rois(arrays.to_host(rois), batch, plan.scale)
    if not batch:  # every ROI is padding, but a device needs a buffer to ignore
        x = np.zeros((1, *x.shape[1:]), np.float32)
    try:
        return execute(plan, [x, rois], shape, device, out)[0]
    except StrayRoiError:
        _check_rois(arrays.to_host(rois), batch, plan.scale)  # which says what is wrong with it
        raise


@remembered
def _plan(
    planner: Callable[..., RoiPool],
    x_shape: Shape,
    num_rois: int,
    must_check_rois: bool,
    output_size: Pair,
    spatial_scale: Number,
    vote: bool,
    *own: object,
) -> tuple[RoiPool, Shape]:
    arrays.check_axes("the tensor", x_shape, "batch", "channels", "height", "width")
    scale, bins = checks.positive("spatial_scale", spatial_scale), checks.size("output_size", output_size)
    batch, channels, height, width = x_shape
    shared = RoiPool(max(batch, 1), num_rois, channels, height, width, *bins, scale, bool(vote), must_check_rois)
    plan = planner(shared, *own)
    shape = (num_rois, plan.depth, *bins)
    if plan.vote:
        arrays.check_size("the array of bins", shape, MAX_RESULT)
    return plan, shape[:2] if plan.vote else shape


def _check_rois(rois: Array, batch: int, scale: float) -> None:
    images = rois[:, 0]
    if strays := [image for image in set(images.tolist()) if not (-1 <= image < batch and image.is_integer())]:
        row = (np.isin(images, strays) | np.isnan(images)).argmax()
        raise InputError(
            f"ROI {row} names image {images[row]:g}, but the batch has {batch}; "
            "expected rows of (image, x1, y1, x2, y2), with images counted from 0, or -1 for padding"
        )
    if float(np.abs(rois).max(initial=0)) * scale <= checks.MAX_WHOLE:
        return
    wild = ~(np.abs(rois[:, 1:], dtype=np.float64) * scale <= checks.MAX_WHOLE).all(1)
    if wild.any():
        row = wild.argmax()
        raise InputError(
            f"ROI {row} is {rois[row, 1:].tolist()}; expected finite coordinates, "
            f"within {checks.MAX_WHOLE} cells after `spatial_scale`"
        )


def _depth(channels: int, name: str, bins: tuple[int, int], output_dim: int | None) -> int:
    count = bins[0] * bins[1]
    if channels % count:
        raise InputError(f"the tensor has {channels} channels; expected a multiple of the {count} bins of `{name}`")
    if output_dim is not None and output_dim != channels // count:
        raise InputError(
            f"the tensor has {channels} channels, but {count} bins of depth {output_dim} need "
            f"{count * checks.whole('output_dim', output_dim)}; try `output_dim` {channels // count}"
        )
    return channels // count
