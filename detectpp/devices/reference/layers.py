"""Finds the NMS candidates of the DetectionOutput and Proposal layers, and of plain arrays of boxes.

Each function returns one image's candidates, and the number that it dropped as invalid.
"""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.reference.maths import apply_deltas, cell_positions, corners, floats
from detectpp.devices.reference.nms import make_candidates
from detectpp.devices.selection import DetectionOutput, Listing, Proposal


def _drop_invalid(candidates: Array) -> tuple[Array, int]:
    """Return the candidates with a finite box and angle and a score that is not NaN, and the number of others."""
    is_valid = ~np.isnan(candidates["score"]) & np.isfinite(candidates["box"]).all(1) & np.isfinite(candidates["angle"])
    return candidates[is_valid], int((~is_valid).sum())


def listing(
    plan: Listing, image: int, boxes: Array, scores: Array, classes: Array | None, angles: Array | None
) -> tuple[Array, int]:
    """Return the candidates among boxes that are already decoded."""
    candidates = make_candidates(
        boxes, scores, 0 if classes is None else classes, np.arange(plan.count), 0 if angles is None else angles
    )
    return _drop_invalid(candidates[~(scores <= plan.score_threshold)])


def detection_output(
    plan: DetectionOutput, image: int, loc: Array, conf: Array, priors: Array, variances: Array
) -> tuple[Array, int]:
    """Return the candidates of SSD's DetectionOutput layer."""
    scores = conf[image].astype(np.float32)
    rows, classes = np.nonzero(~(scores <= plan.score_threshold) & (np.arange(plan.num_classes) != plan.background))
    deltas = (loc[image, rows] if plan.share_location else loc[image, rows, classes]).astype(np.float32)
    if not plan.variance_encoded:
        deltas *= variances[rows]
    boxes = priors[rows] + deltas if plan.corner_codes else apply_deltas(priors[rows], deltas)
    if plan.clip:
        boxes = boxes.clip(0, 1)
    return _drop_invalid(make_candidates(boxes, scores[rows, classes], classes, rows * plan.num_classes + classes))


def proposal(plan: Proposal, image: int, scores: Array, deltas: Array) -> tuple[Array, int]:
    """Return the candidates of Faster R-CNN's Proposal layer."""
    anchors = floats(*plan.anchors)
    cell_deltas = deltas[image].astype(np.float32).reshape(len(anchors), 4, -1).transpose(2, 0, 1)
    centres = cell_positions(plan.height, plan.width)[:, None] * plan.stride + plan.first_centre
    shifts, log_scales = cell_deltas[..., :2] / plan.coordinate_scale, cell_deltas[..., 2:] / plan.size_scale
    boxes = corners(centres + shifts * anchors, np.exp(log_scales) * anchors).reshape(-1, 4)
    if plan.clip:
        boxes = boxes.clip(0, np.tile(floats(plan.input_width, plan.input_height) - 1, 2))
    is_too_small = (boxes[:, 2:] - boxes[:, :2] + 1 < floats(plan.min_width, plan.min_height)).any(1)
    foreground = scores[image, len(anchors) :].transpose(1, 2, 0).reshape(-1)
    return _drop_invalid(make_candidates(boxes, foreground, 0, np.arange(len(boxes)))[~is_too_small])
