"""Max and average pooling."""

from typing import NamedTuple

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Shape, Tensor
from detectpp.core.checks import Numbers, Pair
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import Pool
from detectpp.errors import InputError
from detectpp.ops.execute import cached_plan, check_work, execute


class Pooled(NamedTuple):
    """The result of `pool` with `return_indices`."""

    y: Tensor  # the pooled tensor
    indices: Tensor  # int32, in the same shape: where each maximum is in the input, or -1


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
    """Return the maximum (`mode="max"`) or the average (`mode="avg"`) of each window of a tensor.

    `x` is `(N, C, H, W)`, and the result is `(N, C, OH, OW)`. With `layout="nc4hw4"`, they are `(⌈C/4⌉, N, H, W, 4)`
    and `(⌈C/4⌉, N, OH, OW, 4)`, and `channels` may give C.

    `kernel` is the window's size, and `stride` defaults to it. `global_pool` uses one window for the whole map.
    `padding` decides the output size:

    - `explicit` adds `pads`, which is top, left, bottom, right, or one number for all. `rounding` is `floor` to drop a
      last window that does not fit, `ceil` to keep it, or `ceil_torch` to keep it unless it starts past the map.
    - `valid` adds no padding, and rounds down.
    - `same` and `same_lower` give ⌈size / stride⌉ outputs. `same` puts an odd cell of padding at the end, and
      `same_lower` at the start.

    An average counts padding only if `count_include_pad` is True. A maximum skips padding and NaN, and takes the first
    of equal values; if nothing is left, it is −∞.

    With `return_indices`, the result is `Pooled(y, indices)`. An index counts within its H×W plane, or within the whole
    NCHW tensor if `index_base="tensor"`.
    """
    x = arrays.activations("the tensor", x)
    window = kernel, stride, global_pool, padding, pads, rounding
    plan, shape = _plan(x.shape, mode, *window, count_include_pad, return_indices, index_base, layout, channels)
    if return_indices:
        return Pooled(*execute(plan, [x], shape, device, out, dtypes=(np.float32, np.int32)))
    return execute(plan, [x], shape, device, out)[0]


@cached_plan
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
    """Check the parameters of `pool`, and return the plan and the shape of the result."""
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
    out_height, top, bottom = _output_axis("high", height, window[0], steps[0], top, bottom, padding, rounding)
    out_width, left, right = _output_axis("wide", width, window[1], steps[1], left, right, padding, rounding)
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
    """Return the batch size and the number of channels. Raise `InputError` if `channels` does not fit the shape."""
    if packed:
        arrays.check_axes("the tensor", shape, "channels / 4", "batch", "height", "width", 4)
        batch, max_channels = shape[1], shape[0] * 4
        min_channels = max_channels - 3
    else:
        arrays.check_axes("the tensor", shape, "batch", "channels", "height", "width")
        batch, max_channels = shape[:2]
        min_channels = max_channels
    if channels is None:
        return batch, max_channels
    if not min_channels <= checks.whole("channels", channels) <= max_channels:
        expected = f"{min_channels} to {max_channels}" if packed else max_channels
        checks.refuse("channels", channels, f"{expected} for shape {shape}")
    return batch, int(channels)


def _output_axis(
    adjective: str, size: int, kernel: int, stride: int, before: int, after: int, padding: str, rounding: str
) -> tuple[int, int, int]:
    """Return the output size along one axis, and the padding before and after. `adjective` is for the error."""
    if padding in ("same", "same_lower"):
        outputs = -(-size // stride)
        total = max((outputs - 1) * stride + kernel - size, 0)
        before = (total + 1) // 2 if padding == "same_lower" else total // 2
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
