"""SSD's DetectionOutput layer."""

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Tensor
from detectpp.devices import DeviceChoice
from detectpp.devices.selection import DetectionOutput, Method, Suppression
from detectpp.ops.execute import cached_plan, checked_limit, deliver, detect, in_image_order

_cached_layer = cached_plan(DetectionOutput)


def detection_output(
    loc: Tensor,
    conf: Tensor,
    priors: Tensor,
    variances: Tensor,
    *,
    background_label: int = 0,
    code_type: str = "center_size",
    variance_encoded: bool = False,
    share_location: bool = True,
    score_threshold: float = 0.01,
    iou_threshold: float = 0.45,
    top_k: int = 400,
    keep_top_k: int = 200,
    clip_before_nms: bool = False,
    clip_after_nms: bool = False,
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Decode SSD's box offsets against its priors, run NMS in each class, and return the detections.

    For N images, M priors and K classes, the inputs are:

    - `loc`: `(N, M, 4)` box offsets, or `(N, M, K, 4)` if `share_location` is False. `code_type` says whether they
      change a prior's centre and size (`center_size`) or its corners (`corner`).
    - `conf`: `(N, M, K)` probabilities. The class `background_label` is skipped; -1 means that there is no such class.
    - `priors`: `(M, 4)` boxes of x1, y1, x2, y2, usually in fractions of the input.
    - `variances`: `(M, 4)` factors for the offsets. They are not applied if `variance_encoded` is True.

    The result is `(D, 7)`, with rows of image, class, score, x1, y1, x2, y2, in the units of `priors`. The rows are
    sorted by image, then by class, then by descending score.

    A box needs a score > `score_threshold`, and is suppressed by a better box of its class with IoU > `iou_threshold`.
    `top_k` limits each class before NMS, and `keep_top_k` limits each image after NMS; -1 means no limit.
    `clip_before_nms` and `clip_after_nms` clip the coordinates to the range 0 to 1.
    """
    loc, conf = arrays.alike(arrays.activations("`loc`", loc), arrays.activations("`conf`", conf))
    priors, variances = arrays.reals("`priors`", priors), arrays.reals("`variances`", variances)
    arrays.check_axes("`priors`", priors.shape, "priors", 4)
    num_priors = priors.shape[0]
    arrays.check_axes("`variances`", variances.shape, num_priors, 4)
    arrays.check_axes("`conf`", conf.shape, "batch", num_priors, "classes")
    batch, _, num_classes = conf.shape
    loc_shape = (batch, num_priors, 4) if share_location else (batch, num_priors, num_classes, 4)
    arrays.check_axes("`loc`", loc.shape, *loc_shape)
    plan = _cached_layer(
        batch=batch,
        num_priors=num_priors,
        num_classes=num_classes,
        background=checks.whole("background_label", background_label, -1, num_classes - 1),
        share_location=bool(share_location),
        corner_codes=checks.choice("code_type", code_type, ("center_size", "corner")) == "corner",
        variance_encoded=bool(variance_encoded),
        clip=bool(clip_before_nms),
        score_threshold=checks.number("score_threshold", score_threshold),
    )
    rule = Suppression(
        Method.HARD,
        checks.fraction("iou_threshold", iou_threshold),
        plan.score_threshold,
        class_aware=True,
        max_detections=checked_limit("keep_top_k", keep_top_k),
        pre_nms_top_k=checked_limit("top_k", top_k),
    )
    inputs = [loc, conf, priors, variances]
    images, kept = in_image_order(detect(plan, rule, inputs, device))
    boxes = kept["box"].clip(0, 1) if clip_after_nms else kept["box"]
    rows = np.column_stack([images, kept["class_id"], kept["score"], boxes]).astype(np.float32)
    return deliver(inputs, rows[np.lexsort((kept["class_id"], images))], out)
