"""Efficient hand-written decoders in NumPy, with OpenCV's NMS. Each applies the threshold before it decodes boxes.

Each takes one image's tensors, and returns corners, scores and classes. Some also return keypoints or masks.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
Decoded = tuple[Floats, ...]

IOU = 0.45
STRIDES = (8, 16, 32)
V5_ANCHORS = np.float32([10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]).reshape(3, 3, 2)


def sigmoid(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x))


def logit(probability: float) -> float:
    return np.log(probability / (1 - probability))


def softmax(x: Floats) -> Floats:
    x = np.exp(x - x.max(-1, keepdims=True))
    return x / x.sum(-1, keepdims=True)


def corners(centres: Floats, sizes: Floats) -> Floats:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def suppress(centres: Floats, sizes: Floats, scores: Floats, classes: Floats, *more: Floats) -> Decoded:
    """Run NMS in each class, and return the kept corners, scores, classes and rows of each array in `more`."""
    top_left = centres - sizes / 2
    kept = np.asarray(cv2.dnn.NMSBoxesBatched(np.hstack([top_left, sizes]), scores, classes, 0, IOU), int)
    return (
        np.hstack([top_left[kept], top_left[kept] + sizes[kept]]),
        scores[kept],
        classes[kept],
        *(array[kept] for array in more),
    )


def class_rows(x: Floats, threshold: float, extras: int = 0, scale: float = 1, zero: int = 0) -> Decoded:
    """Decode YOLOv8's `(fields, rows)`. The last `extras` fields are returned unchanged."""
    end = len(x) - extras
    passing = x[:, np.flatnonzero(x[4:end].max(0) > threshold / scale + zero)]
    if x.dtype.kind != "f":
        passing = (passing.astype(np.float32) - zero) * scale
    scores, more = passing[4:end], [passing[end:].T] if extras else []
    return suppress(passing[:2].T, passing[2:4].T, scores.max(0), scores.argmax(0), *more)


def _score_and_suppress(centres: Floats, sizes: Floats, t: Floats, threshold: float) -> Decoded:
    scores = t[:, 4] * t[:, 5:].max(1)
    passing = scores > threshold
    return suppress(centres[passing], sizes[passing], scores[passing], t[passing, 5:].argmax(1))


def objectness_rows(x: Floats, threshold: float) -> Decoded:
    """Decode YOLOv5's `(rows, fields)`."""
    t = x[x[:, 4] > threshold]
    return _score_and_suppress(t[:, :2], t[:, 2:4], t, threshold)


def anchor_maps(heads: list[Floats], threshold: float) -> Decoded:
    """Decode YOLOv5's raw heads."""
    parts = []
    for head, anchors, stride in zip(heads, V5_ANCHORS, STRIDES, strict=True):
        x = head.reshape(3, -1, *head.shape[-2:])
        anchor, row, column = np.nonzero(x[:, 4] > logit(threshold))
        t = sigmoid(x[anchor, :, row, column])
        centres = (2 * t[:, :2] - 0.5 + np.column_stack([column, row])) * stride
        parts.append((centres, 4 * t[:, 2:4] ** 2 * anchors[anchor], t))
    return _score_and_suppress(*map(np.concatenate, zip(*parts, strict=True)), threshold)


def bin_maps(heads: list[Floats], threshold: float) -> Decoded:
    """Decode YOLOv8's raw heads, whose box sides are distributions over bins (DFL)."""
    parts = []
    for x, stride in zip(heads, STRIDES, strict=True):
        row, column = np.nonzero(x[64:].max(0) > logit(threshold))
        parts.append((x[:, row, column].T, np.column_stack([column, row]) + 0.5, np.full((len(row), 1), stride)))
    t, cells, strides = map(np.concatenate, zip(*parts, strict=True))
    sides = softmax(t[:, :64].reshape(-1, 4, 16)) @ np.arange(16, dtype=np.float32)
    centres, sizes = (cells + (sides[:, 2:] - sides[:, :2]) / 2) * strides, (sides[:, 2:] + sides[:, :2]) * strides
    return suppress(centres, sizes, sigmoid(t[:, 64:].max(1)), t[:, 64:].argmax(1))


def prior_rows(boxes: Floats, logits: Floats, points: Floats, priors: Floats, threshold: float) -> Decoded:
    """Decode RetinaFace's outputs, with precomputed priors."""
    rows = np.flatnonzero(logits[:, 1] - logits[:, 0] > logit(threshold))
    t, centres, sizes = boxes[rows], priors[rows, :2], priors[rows, 2:]
    keypoints = centres[:, None] + 0.1 * points[rows].reshape(-1, 5, 2) * sizes[:, None]
    scores, classes = sigmoid(logits[rows, 1] - logits[rows, 0]), np.ones(len(rows), int)
    return suppress(centres + 0.1 * t[:, :2] * sizes, np.exp(0.2 * t[:, 2:]) * sizes, scores, classes, keypoints)


def queries(boxes: Floats, logits: Floats, side: int, threshold: float) -> Decoded:
    """Decode DETR's outputs."""
    probabilities = softmax(logits)[:, :-1]
    scores = probabilities.max(1)
    rows = np.flatnonzero(scores > threshold)
    rows = rows[np.argsort(-scores[rows])]
    return corners(boxes[rows, :2], boxes[rows, 2:]) * side, scores[rows], probabilities[rows].argmax(1)


def peaks(heat: Floats, sizes: Floats, offsets: Floats, threshold: float) -> Decoded:
    """Decode CenterNet's outputs."""
    classes, row, column = np.unravel_index(np.flatnonzero(heat > logit(threshold)), heat.shape)
    down, across = (
        (position[:, None] + step).clip(0, heat.shape[1] - 1)
        for position, step in zip((row, column), np.indices((3, 3)).reshape(2, -1) - 1, strict=True)
    )
    scores = heat[classes, row, column]
    kept = np.flatnonzero(heat[classes[:, None], down, across].max(1) == scores)
    kept = kept[np.argsort(-scores[kept])]
    row, column = row[kept], column[kept]
    centres = np.column_stack([column, row]) + offsets[:, row, column].T
    return corners(centres, sizes[:, row, column].T) * 4, sigmoid(scores[kept]), classes[kept]


def second_stage(rois: Floats, logits: Floats, deltas: Floats, threshold: float) -> Decoded:
    """Decode the second stage of Faster R-CNN."""
    probabilities = softmax(logits)
    rows, classes = np.nonzero(probabilities[:, 1:] > threshold)
    t, sizes = deltas.reshape(len(rois), -1, 4)[rows, classes + 1], rois[rows, 2:] - rois[rows, :2]
    centres = rois[rows, :2] + (0.5 + 0.1 * t[:, :2]) * sizes
    return suppress(centres, np.exp(0.2 * t[:, 2:]) * sizes, probabilities[rows, classes + 1], classes + 1)


def listed(x: Floats, threshold: float) -> Decoded:
    """Filter a list that has already been through NMS."""
    x = x[x[:, 4] > threshold]
    return x[:, :4], x[:, 4], x[:, 5].astype(int)


def masks(x: Floats, prototypes: Floats, threshold: float) -> Decoded:
    """Decode YOLOv8's instance masks at the input's size. Only the cells under each box are upsampled."""
    boxes, scores, classes, coefficients = class_rows(x, threshold, extras=32)
    side = 4 * prototypes.shape[1]
    mixes = (coefficients @ prototypes.reshape(32, -1)).reshape(-1, *prototypes.shape[1:])
    result = np.zeros((len(boxes), side, side), bool)
    for index, (left, top, right, bottom) in enumerate(np.ceil(boxes).clip(0, side).astype(int).tolist()):
        row, column = max(top // 4 - 1, 0), max(left // 4 - 1, 0)
        large = cv2.resize(mixes[index, row : bottom // 4 + 2, column : right // 4 + 2], None, fx=4, fy=4)
        result[index, top:bottom, left:right] = (
            large[top - 4 * row : bottom - 4 * row, left - 4 * column : right - 4 * column] > 0
        )
    return boxes, scores, classes, result


def _groups(boxes: Floats, scores: Floats, threshold: float, is_diou: bool = False) -> list[Floats]:
    """Run greedy NMS, and return an index array for each kept box: its own index, and then those that it suppresses."""
    order, groups = np.argsort(-scores), []
    x1, y1, x2, y2 = boxes[:, :4].T.copy()
    areas = (x2 - x1) * (y2 - y1)
    while len(order):
        best, (left, top, right, bottom) = order[0], (x1[order], y1[order], x2[order], y2[order])
        shared = np.maximum(np.minimum(right, x2[best]) - np.maximum(left, x1[best]), 0)
        shared *= np.maximum(np.minimum(bottom, y2[best]) - np.maximum(top, y1[best]), 0)
        overlap = shared / (areas[order] + areas[best] - shared)
        if is_diou:
            near = np.flatnonzero(overlap > threshold)
            a, b = boxes[order[near]], boxes[best]
            apart = (((a[:, :2] + a[:, 2:]) - (b[:2] + b[2:])) ** 2).sum(1) / 4
            overlap[near] -= (apart / ((np.maximum(a, b)[:, 2:] - np.minimum(a, b)[:, :2]) ** 2).sum(1)) ** 0.6
        groups.append(order[overlap > threshold])
        order = order[overlap <= threshold]
    return groups


def diou_nms(boxes: Floats, scores: Floats) -> list[int]:
    return [group[0] for group in _groups(boxes, scores, 0.5, is_diou=True)]


def weighted_nms(rows: Floats, scores: Floats, threshold: float) -> Decoded:
    groups = _groups(rows, scores, threshold)
    means = np.array([scores[group] @ rows[group] / scores[group].sum() for group in groups])
    return means, scores[[group[0] for group in groups]]


def merge_nms(boxes: Floats, scores: Floats) -> Floats:
    return np.array([[*boxes[group, :2].min(0), *boxes[group, 2:].max(0)] for group in _groups(boxes, scores, 0.5)])
