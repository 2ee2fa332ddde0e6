"""The region proposals of Faster R-CNN and R-FCN."""

import math
from typing import NamedTuple

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Tensor
from detectpp.core.checks import Number, Numbers, Pair
from detectpp.core.vocabulary import Sizes
from detectpp.devices import DeviceChoice
from detectpp.devices.selection import Method, Proposal, Suppression
from detectpp.errors import InputError
from detectpp.ops.execute import cached_plan, checked_limit, deliver, detect, in_image_order

_cached_proposal = cached_plan(Proposal)


class Proposals(NamedTuple):
    """The result of `proposal`."""

    rois: Tensor  # (R, 5): image, x1, y1, x2, y2
    scores: Tensor  # (R,)


def proposal(
    scores: Tensor,
    deltas: Tensor,
    *,
    input_size: Pair,
    image_scale: Pair = (1, 1),
    base_size: Number = 16,
    feat_stride: Number = 16,
    ratios: Numbers = (0.5, 1, 2),
    scales: Numbers = (8, 16, 32),
    min_size: Number = 16,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 300,
    iou_threshold: float = 0.7,
    clip_before_nms: bool = True,
    clip_after_nms: bool = False,
    normalize: bool = False,
    coordinate_scale: Number = 1,
    size_scale: Number = 1,
    device: DeviceChoice = None,
) -> Proposals:
    """Decode the outputs of a region proposal network, run NMS, and return the ROIs and scores as `Proposals`.

    Each cell has A anchors: one for each of `ratios` (height / width) and each of `scales` (multiples of `base_size`),
    ordered by ratio and then by scale. Cells are `feat_stride` pixels apart. The inputs are:

    - `scores`: `(N, 2A, H, W)` probabilities. The first A channels are the background, and the last A the foreground.
    - `deltas`: `(N, 4A, H, W)`, with dx, dy, dw, dh for each anchor. dx and dy are divided by `coordinate_scale`, and
      dw and dh by `size_scale`.

    A box is dropped if a side is < `min_size`·`image_scale`. In each image, the `pre_nms_top_n` best boxes enter NMS,
    which suppresses those with IoU > `iou_threshold` and keeps up to `post_nms_top_n`; -1 means no limit. Both steps
    add 1 to widths and heights. `clip_before_nms` clips the boxes to `input_size` − 1, and `clip_after_nms` to
    `input_size`.

    `rois` is `(R, 5)`, with rows of image, x1, y1, x2, y2, sorted by image and then by descending score. They are in
    input pixels, or in fractions of the input if `normalize` is True.
    """
    scores, deltas = arrays.alike(
        arrays.activations("the score tensor", scores), arrays.activations("the delta tensor", deltas)
    )
    base = checks.positive("base_size", base_size)
    anchors = _anchor_sizes(
        base, checks.several("ratios", ratios, checks.positive), checks.several("scales", scales, checks.positive)
    )
    arrays.check_axes("the score tensor", scores.shape, "batch", "channels", "height", "width")
    batch, channels, height, width = scores.shape
    if channels != 2 * len(anchors):
        raise InputError(
            f"the score tensor has {channels} channels, but {len(anchors)} anchors need {2 * len(anchors)}; "
            "check `ratios` and `scales`, and that the scores come before the deltas"
        )
    arrays.check_axes("the delta tensor", deltas.shape, batch, 2 * channels, height, width)
    input_height, input_width = checks.size("input_size", input_size)
    scale_y, scale_x = checks.pair("image_scale", image_scale, checks.positive)
    min_side = checks.not_negative("min_size", min_size)
    plan = _cached_proposal(
        batch=batch,
        height=height,
        width=width,
        anchors=anchors,
        first_centre=base / 2,
        stride=checks.positive("feat_stride", feat_stride),
        coordinate_scale=checks.positive("coordinate_scale", coordinate_scale),
        size_scale=checks.positive("size_scale", size_scale),
        clip=bool(clip_before_nms),
        input_height=input_height,
        input_width=input_width,
        min_height=min_side * scale_y,
        min_width=min_side * scale_x,
    )
    rule = Suppression(
        Method.HARD,
        checks.fraction("iou_threshold", iou_threshold),
        math.nan,
        class_aware=False,
        max_detections=checked_limit("post_nms_top_n", post_nms_top_n),
        pre_nms_top_k=checked_limit("pre_nms_top_n", pre_nms_top_n),
        pixel_offset=1,
    )
    inputs = [scores, deltas]
    images, kept = in_image_order(detect(plan, rule, inputs, device))
    sides = np.array([input_width, input_height] * 2, np.float32)
    boxes = kept["box"].clip(0, sides) if clip_after_nms else kept["box"]
    rois = np.column_stack([images, boxes / sides if normalize else boxes]).astype(np.float32)
    return Proposals(deliver(inputs, rois), deliver(inputs, kept["score"]))


def _anchor_sizes(base: float, ratios: tuple[float, ...], scales: tuple[float, ...]) -> Sizes:
    """Return each anchor's width and height. As in Faster R-CNN, they are rounded before they are scaled."""
    widths = [math.floor(math.sqrt(base * base / ratio) + 0.5) for ratio in ratios]
    shapes = [(width, math.floor(width * ratio + 0.5)) for width, ratio in zip(widths, ratios, strict=True)]
    return tuple((width * scale, height * scale) for width, height in shapes for scale in scales)
