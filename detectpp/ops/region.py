"""The YOLO region layer."""

from collections.abc import Sequence

from detectpp.core import arrays, checks
from detectpp.core.array_types import Shape, Tensor
from detectpp.core.checks import Numbers, Pair
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import Region, YoloDecode
from detectpp.errors import InputError
from detectpp.ops.execute import execute, remembered

LAYOUTS = ("auto", "nchw", "nhwc")
ANCHOR_UNITS = ("cells", "pixels")


def region(
    x: Tensor,
    *,
    classes: int,
    num: int,
    coords: int = 4,
    mask: Numbers = (),
    softmax: bool = True,
    layout: str = "auto",
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Activate a YOLO head: centres and objectness by the sigmoid, classes by softmax or the sigmoid.

    `x` is `(N, A·E, H, W)` or `(N, H, W, A·E)`, where E is `coords + 1 + classes`. A is `num`, or
    `len(mask)` if there is a mask and no softmax. The result is always `(N, A·E, H, W)`.
    """
    x = arrays.activations("the tensor", x)
    plan = _plan(x.shape, classes, num, mask, coords, softmax, layout)
    shape = (plan.batch, plan.num_anchors * plan.entries, plan.height, plan.width)
    return execute(plan, [x], shape, device, out)[0]


def yolo_decode(
    x: Tensor,
    *,
    classes: int,
    num: int,
    anchors: Sequence[Sequence[float]] | Numbers,
    anchor_units: str,
    input_size: Pair | None = None,
    coords: int = 4,
    mask: Numbers = (),
    softmax: bool = True,
    scale_xy: float = 1.0,
    layout: str = "auto",
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Decode every cell and anchor of a raw YOLO head, taken as by `region`.

    `anchors` are `num` pairs of `(width, height)`, in `cells` or in `pixels` of `input_size`. The result is
    `(N, H·W·A, 5 + classes)`: cx, cy, w and h in fractions of the input, objectness, and class scores.
    """
    x = arrays.activations("the tensor", x)
    if coords != 4:
        checks.refuse("coords", coords, "4, for a box")
    used = _anchors_used(num, mask, softmax)
    sizes = checks.anchor_sizes("anchors", anchors)
    if len(sizes) != num:
        raise InputError(f"`anchors` has {len(sizes)} pairs, but `num` is {num}; give one pair for each")
    checks.mask_within(used, num)
    layer = _plan(x.shape, classes, num, mask, coords, softmax, layout)
    in_cells = checks.choice("anchor_units", anchor_units, ANCHOR_UNITS) == "cells"
    height, width = (layer.height, layer.width) if in_cells else checks.size("input_size", input_size)
    fractions = tuple((sizes[anchor][0] / width, sizes[anchor][1] / height) for anchor in used)
    plan = YoloDecode(layer, fractions, checks.positive("scale_xy", scale_xy))
    shape = (layer.batch, layer.height * layer.width * layer.num_anchors, layer.entries)
    return execute(plan, [x], shape, device, out)[0]


@remembered
def _anchors_used(num: int, mask: Numbers, softmax: bool) -> Sequence[int]:
    every, masked = range(checks.whole("num", num)), checks.several("mask", mask, checks.index)
    return masked if masked and not softmax else every


@remembered
def _plan(shape: Shape, classes: int, num: int, mask: Numbers, coords: int, softmax: bool, layout: str) -> Region:
    anchors = len(_anchors_used(num, mask, softmax))
    coords = checks.whole("coords", coords, least=2)
    entries = coords + 1 + checks.whole("classes", classes)
    arrays.check_axes("the tensor", shape, "batch", "channels", "height", "width")
    lengths = {"nchw": shape[1], "nhwc": shape[3]}
    if checks.choice("layout", layout, LAYOUTS) != "auto":
        lengths = {layout: lengths[layout]}
    fitting = [name for name, length in lengths.items() if length == anchors * entries]
    if len(fitting) > 1:
        raise InputError(f"shape {shape} fits both nchw and nhwc; say which with `layout`")
    if not fitting:
        counts = [n // anchors - coords - 1 for n in lengths.values() if n % anchors == 0]
        hint = f"try `classes` {max(counts)}" if max(counts, default=0) > 0 else "check `num`, `mask` and `layout`"
        raise InputError(
            f"shape {shape} has no channel axis of {anchors * entries}, "
            f"which {anchors} anchors and {classes} classes need; {hint}"
        )
    channels_last = fitting == ["nhwc"]
    height, width = shape[1:3] if channels_last else shape[2:]
    return Region(shape[0], anchors, entries, height, width, coords, bool(softmax), channels_last)
