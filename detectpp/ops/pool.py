"""Max and average pooling."""

from typing import NamedTuple

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Shape, Tensor
from detectpp.core.checks import Numbers, Pair
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import Pool
from detectpp.errors import InputError
from detectpp.ops.execute import check_work, execute, remembered


class Pooled(NamedTuple):
    y: Tensor
    indices: Tensor


def pool(
    x: Tensor,
    *,
    mode: str = "max",
    kernel: Pair | None = None,
    stride: Pair | None = None,
    global_pool: bool = False,
    padding: str = "explicit",
    pads: Numbers = (0, 0, 0, 0),
    rounding: str = "floor",
    count_include_pad: bool = False,
    return_indices: bool = False,
    index_base: str = "plane",
    layout: str = "nchw",
    channels: int | None = None,
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Pool `(N, C, H, W)`, or `(⌈C/4⌉, N, H, W, 4)` with `layout="nc4hw4"`, by `max` or `avg`.

    `stride` defaults to `kernel`, and `pads` is top, left, bottom, right, or one number for all. The maximum
    skips NaN, and the first of equals wins. With `return_indices` the result is `Pooled(y, indices)`.
    """
    x = arrays.activations("the tensor", x)
    window = kernel, stride, global_pool, padding, pads, rounding
    plan, shape = _plan(x.shape, mode, *window, count_include_pad, return_indices, index_base, layout, channels)
    if return_indices:
        return Pooled(*execute(plan, [x], shape, device, out, dtypes=(np.float32, np.int32)))
    return execute(plan, [x], shape, device, out)[0]


@remembered
def _plan(
    shape: Shape,
    mode: str,
    kernel: Pair | None,
    stride: Pair | None,
    global_pool: bool,
    padding: str,
    pads: Numbers,
    rounding: str,
    count_include_pad: bool,
    return_indices: bool,
    index_base: str,
    layout: str,
    channels: int | None,
) -> tuple[Pool, Shape]:
    average = checks.choice("mode", mode, ("max", "avg")) == "avg"
    if average and return_indices:
        raise InputError("an average has no indices; use `mode` max, or leave out `return_indices`")
    packed = checks.choice("layout", layout, ("nchw", "nc4hw4")) == "nc4hw4"
    batch, channels = _batch_and_channels(shape, packed, channels)
    height, width = shape[2:4]

    if global_pool:
        kernel, stride, padding, pads = (height, width), 1, "valid", 0
    elif kernel is None:
        raise InputError("the window is not known; give `kernel`, or `global_pool`")
    window = checks.size("kernel", kernel)
    steps = window if stride is None else checks.size("stride", stride)
    checks.choice("padding", padding, ("explicit", "valid", "same", "same_lower"))
    checks.choice("rounding", rounding, ("floor", "ceil", "ceil_torch"))
    sides = checks.several("pads", pads, checks.index)
    if len(sides) not in (1, 4):
        checks.refuse("pads", pads, "top, left, bottom and right, or one number for all")
    top, left, bottom, right = (sides * 4)[:4]
    out_height, top, bottom = _axis("high", height, window[0], steps[0], top, bottom, padding, rounding)
    out_width, left, right = _axis("wide", width, window[1], steps[1], left, right, padding, rounding)
    check_work(batch * channels * out_height * out_width * min(window[0], height) * min(window[1], width), "`kernel`")

    plan = Pool(
        batch=batch,
        channels=channels,
        pack=4 if packed else 1,
        height=height,
        width=width,
        out_height=out_height,
        out_width=out_width,
        kernel_height=window[0],
        kernel_width=window[1],
        stride_y=steps[0],
        stride_x=steps[1],
        pad_top=top,
        pad_left=left,
        pad_bottom=bottom,
        pad_right=right,
        global_pool=bool(global_pool),
        average=average,
        count_include_pad=bool(count_include_pad),
        tensor_index=checks.choice("index_base", index_base, ("plane", "tensor")) == "tensor",
    )
    return plan, (*shape[:2], out_height, out_width, *shape[4:])


def _batch_and_channels(shape: Shape, packed: bool, channels: int | None) -> tuple[int, int]:
    if packed:
        arrays.check_axes("the tensor", shape, "channels / 4", "batch", "height", "width", 4)
        batch, most = shape[1], shape[0] * 4
    else:
        arrays.check_axes("the tensor", shape, "batch", "channels", "height", "width")
        batch, most = shape[:2]
    if channels is None:
        return batch, most
    if not 0 <= most - checks.whole("channels", channels) < (4 if packed else 1):
        checks.refuse("channels", channels, f"{f'{most - 3} to ' if packed else ''}{most} for shape {shape}")
    return batch, int(channels)


def _axis(
    adjective: str, size: int, kernel: int, stride: int, before: int, after: int, padding: str, rounding: str
) -> tuple[int, int, int]:
    """The output's size along one axis, and the pads before and after."""
    if padding in ("same", "same_lower"):
        outputs = -(-size // stride)
        total = max((outputs - 1) * stride + kernel - size, 0)
        before = (total + (padding == "same_lower")) // 2
        return outputs, before, total - before
    if padding == "valid":
        before, after, rounding = 0, 0, "floor"
    slack = size + before + after - kernel
    if slack < 0:
        raise InputError(
            f"the window is {kernel} {adjective}, but the padded map only {size + before + after}; "
            "use a smaller `kernel`, or larger `pads`"
        )
    outputs = (slack // stride if rounding == "floor" else -(-slack // stride)) + 1
    if rounding == "ceil_torch" and (outputs - 1) * stride >= size + before:
        outputs -= 1
    return outputs, before, after
