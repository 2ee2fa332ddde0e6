"""The YOLO region layer."""

from collections.abc import Sequence

from detectpp.core import arrays, checks
from detectpp.core.array_types import Shape, Tensor
from detectpp.core.checks import Numbers, Pair
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import Region, YoloDecode
from detectpp.errors import InputError
from detectpp.ops.execute import cached_plan, execute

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
    """Apply YOLO's activations to a raw head, and return a tensor of shape `(N, A·E, H, W)`.

    `x` is `(N, A·E, H, W)` or `(N, H, W, A·E)`. If its shape fits both, set `layout` to `nchw` or `nhwc`. A is the
    number of anchors: `num`, or `len(mask)` if `softmax` is False and darknet's anchor mask is given.

    Each anchor has E = `coords + 1 + classes` entries. The centre and the objectness get a sigmoid, and the sizes are
    copied. The classes get a softmax, or a sigmoid if `softmax` is False.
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
    """Decode a raw YOLO head, and return a box and scores for every cell and anchor, with no threshold and no NMS.

    `x`, `classes`, `num`, `mask`, `softmax` and `layout` are as in `region`. `anchors` has `num` pairs of
    `(width, height)`. `anchor_units` says whether they are in grid `cells`, or in `pixels` of `input_size`. `scale_xy`
    scales each box's offset from the centre of its cell, as in YOLOv4.

    The result is `(N, H·W·A, 5 + classes)`, ordered by the cell's row, then its column, then the anchor. A row has cx,
    cy, w and h in fractions of the input, the objectness, and each class's probability times the objectness.
    """
    x = arrays.activations("the tensor", x)
    layer_options = classes, num, mask, coords, softmax, layout
    plan = _decode_plan(x.shape, *layer_options, anchors, anchor_units, input_size, scale_xy)
    layer = plan.region
    shape = (layer.batch, layer.height * layer.width * layer.num_anchors, layer.entries)
    return execute(plan, [x], shape, device, out)[0]


@cached_plan
def _decode_plan(
    shape: Shape,
    classes: int,
    num: int,
    mask: Numbers,
    coords: int,
    softmax: bool,
    layout: str,
    anchors: Sequence[Sequence[float]] | Numbers,
    anchor_units: str,
    input_size: Pair | None,
    scale_xy: float,
) -> YoloDecode:
    """Check the parameters of `yolo_decode`, and return the plan."""
    if coords != 4:
        checks.refuse("coords", coords, "4, for a box")
    anchor_indices = _anchors_used(num, mask, softmax)
    sizes = checks.anchor_sizes("anchors", anchors)
    if len(sizes) != num:
        raise InputError(f"`anchors` has {len(sizes)} pairs, but `num` is {num}; give one pair for each")
    checks.mask_within(anchor_indices, num)
    layer = _plan(shape, classes, num, mask, coords, softmax, layout)
    in_cells = checks.choice("anchor_units", anchor_units, ANCHOR_UNITS) == "cells"
    height, width = (layer.height, layer.width) if in_cells else checks.size("input_size", input_size)
    fractions = tuple((sizes[anchor][0] / width, sizes[anchor][1] / height) for anchor in anchor_indices)
    return YoloDecode(layer, fractions, checks.positive("scale_xy", scale_xy))


def _anchors_used(num: int, mask: Numbers, softmax: bool) -> Sequence[int]:
    """Return the indices of the head's anchors. The anchor mask applies only without a softmax."""
    all_anchors, anchor_mask = range(checks.whole("num", num)), checks.several("mask", mask, checks.index)
    return anchor_mask if anchor_mask and not softmax else all_anchors


@cached_plan
def _plan(shape: Shape, classes: int, num: int, mask: Numbers, coords: int, softmax: bool, layout: str) -> Region:
    """Check the parameters of `region`, find the channel axis, and return the plan."""
    anchors = len(_anchors_used(num, mask, softmax))
    coords = checks.whole("coords", coords, least=2)
    entries = coords + 1 + checks.whole("classes", classes)
    arrays.check_axes("the tensor", shape, "batch", "channels", "height", "width")
    channels_by_layout = {"nchw": shape[1], "nhwc": shape[3]}
    if checks.choice("layout", layout, LAYOUTS) != "auto":
        channels_by_layout = {layout: channels_by_layout[layout]}
    layouts = [name for name, length in channels_by_layout.items() if length == anchors * entries]
    if len(layouts) > 1:
        raise InputError(f"shape {shape} fits both nchw and nhwc; say which with `layout`")
    if not layouts:
        class_counts = [n // anchors - coords - 1 for n in channels_by_layout.values() if n % anchors == 0]
        fix = (
            f"try `classes` {max(class_counts)}"
            if max(class_counts, default=0) > 0
            else "check `num`, `mask` and `layout`"
        )
        raise InputError(
            f"shape {shape} has no channel axis of {anchors * entries}, "
            f"which {anchors} anchors and {classes} classes need; {fix}"
        )
    channels_last = layouts == ["nhwc"]
    height, width = shape[1:3] if channels_last else shape[2:]
    return Region(shape[0], anchors, entries, height, width, coords, bool(softmax), channels_last)
