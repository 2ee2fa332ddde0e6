"""SSD's DetectionOutput layer."""

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Tensor
from detectpp.devices import DeviceChoice
from detectpp.devices.selection import DetectionOutput, Method, Suppression
from detectpp.ops.execute import detect, in_image_order, limit, place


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
    """Decode `(N, M, 4)` codes against `(M, 4)` priors, and suppress in each class of `(N, M, K)` probabilities.

    The result has rows of (image, class, score, x1, y1, x2, y2), by image, then class, then rank.
    `top_k` limits each class before NMS and `keep_top_k` each image after it; -1 lifts either.
    """
    loc, conf = arrays.alike(arrays.activations("`loc`", loc), arrays.activations("`conf`", conf))
    priors, variances = arrays.reals("`priors`", priors), arrays.reals("`variances`", variances)
    arrays.check_axes("`priors`", priors.shape, "priors", 4)
    count = priors.shape[0]
    arrays.check_axes("`variances`", variances.shape, count, 4)
    arrays.check_axes("`conf`", conf.shape, "batch", count, "classes")
    batch, _, classes = conf.shape
    arrays.check_axes("`loc`", loc.shape, batch, count, *([] if share_location else [classes]), 4)
    plan = DetectionOutput(
        batch=batch,
        num_priors=count,
        num_classes=classes,
        background=checks.whole("background_label", background_label, -1, classes - 1),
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
        max_detections=limit("keep_top_k", keep_top_k),
        pre_nms_top_k=limit("top_k", top_k),
    )
    inputs = [loc, conf, priors, variances]
    images, kept = in_image_order(detect(plan, rule, inputs, device))
    boxes = kept["box"].clip(0, 1) if clip_after_nms else kept["box"]
    rows = np.column_stack([images, kept["class_id"], kept["score"], boxes]).astype(np.float32)
    return place(inputs, rows[np.lexsort((kept["class_id"], images))], out)
