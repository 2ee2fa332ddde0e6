"""The candidates of the DetectionOutput and Proposal layers, and of plain arrays. Each gives one image's."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.reference.maths import cell_positions, change_priors, corners, floats
from detectpp.devices.reference.nms import make_pile
from detectpp.devices.selection import DetectionOutput, Listing, Proposal


def _sound(pile: Array) -> tuple[Array, int]:
    sound = ~np.isnan(pile["score"]) & np.isfinite(pile["box"]).all(1) & np.isfinite(pile["angle"])
    return pile[sound], int((~sound).sum())


def listing(
    plan: Listing, image: int, boxes: Array, scores: Array, classes: Array | None, angles: Array | None
) -> tuple[Array, int]:
    pile = make_pile(
        boxes, scores, 0 if classes is None else classes, np.arange(plan.count), 0 if angles is None else angles
    )
    return _sound(pile[~(scores <= plan.score_threshold)])


def detection_output(
    plan: DetectionOutput, image: int, loc: Array, conf: Array, priors: Array, variances: Array
) -> tuple[Array, int]:
    scores = conf[image].astype(np.float32)
    rows, classes = np.nonzero(~(scores <= plan.score_threshold) & (np.arange(plan.num_classes) != plan.background))
    changes = (loc[image, rows] if plan.share_location else loc[image, rows, classes]).astype(np.float32)
    if not plan.variance_encoded:
        changes *= variances[rows]
    boxes = priors[rows] + changes if plan.corner_codes else change_priors(priors[rows], changes)
    if plan.clip:
        boxes = boxes.clip(0, 1)
    return _sound(make_pile(boxes, scores[rows, classes], classes, rows * plan.num_classes + classes))


def proposal(plan: Proposal, image: int, scores: Array, deltas: Array) -> tuple[Array, int]:
    anchors = floats(*plan.anchors)
    t = deltas[image].astype(np.float32).reshape(len(anchors), 4, -1).transpose(2, 0, 1)
    centres = cell_positions(plan.height, plan.width)[:, None] * plan.stride + plan.first_centre
    shifts, growths = t[..., :2] / plan.coordinate_scale, t[..., 2:] / plan.size_scale
    boxes = corners(centres + shifts * anchors, np.exp(growths) * anchors).reshape(-1, 4)
    if plan.clip:
        boxes = boxes.clip(0, np.tile(floats(plan.input_width, plan.input_height) - 1, 2))
    small = (boxes[:, 2:] - boxes[:, :2] + 1 < floats(plan.min_width, plan.min_height)).any(1)
    foreground = scores[image, len(anchors) :].transpose(1, 2, 0).reshape(-1)
    return _sound(make_pile(boxes, foreground, 0, np.arange(len(boxes)))[~small])
