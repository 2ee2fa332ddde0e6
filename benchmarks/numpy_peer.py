"""A good hand-written decoder, in NumPy with OpenCV's NMS: it thresholds first, and decodes only what passes.

As a script, it prints the boxes of one YOLOv8 tensor.
"""

import json
import sys

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Found = tuple[Floats, Floats, NDArray[np.intp]]

V5_ANCHORS = np.float32([10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]).reshape(3, 3, 2)


def suppress(centres: Floats, sizes: Floats, scores: Floats, classes: NDArray[np.intp]) -> Found:
    corners = centres - sizes / 2
    kept = np.asarray(cv2.dnn.NMSBoxesBatched(np.hstack([corners, sizes]), scores, classes, 0, 0.45), int)
    return np.hstack([corners[kept], corners[kept] + sizes[kept]]), scores[kept], classes[kept]


def yolov8(x: Floats, threshold: float, scale: float = 1, zero: int = 0) -> Found:
    passing = x[:, np.flatnonzero(x[4:].max(0) > threshold / scale + zero)]
    if x.dtype.kind != "f":
        passing = (passing.astype(np.float32) - zero) * scale
    return suppress(passing[:2].T, passing[2:4].T, passing[4:].max(0), passing[4:].argmax(0))


def yolov5(heads: list[Floats], threshold: float) -> Found:
    parts = []
    for head, anchors, stride in zip(heads, V5_ANCHORS, (8, 16, 32), strict=True):
        x = head.reshape(3, -1, *head.shape[-2:])
        anchor, row, column = np.nonzero(x[:, 4] > np.log(threshold / (1 - threshold)))
        t = 1 / (1 + np.exp(-x[anchor, :, row, column]))
        centres = (2 * t[:, :2] - 0.5 + np.column_stack([column, row])) * stride
        parts.append((centres, 4 * t[:, 2:4] ** 2 * anchors[anchor], t[:, 4] * t[:, 5:].max(1), t[:, 5:].argmax(1)))
    centres, sizes, scores, classes = map(np.concatenate, zip(*parts, strict=True))
    passing = scores > threshold
    return suppress(centres[passing], sizes[passing], scores[passing], classes[passing])


def masks(x: Floats, prototypes: Floats, threshold: float) -> NDArray[np.bool_]:
    """At the input's size, from `(116, N)` rows in fractions and `(H, W, 32)` prototypes."""
    side = 4 * len(prototypes)
    passing = x[:, np.flatnonzero(x[4:84].max(0) > threshold)]
    scores = passing[4:84].max(0)
    boxes, kept, _ = suppress(passing[:2].T * side, passing[2:4].T * side, scores, passing[4:84].argmax(0))
    mixes = prototypes @ passing[84:, (scores == kept[:, None]).argmax(1)]
    result = np.zeros((len(boxes), side, side), bool)
    for at, (left, top, right, bottom) in enumerate(np.ceil(boxes).clip(0, side).astype(int)):
        result[at, top:bottom, left:right] = cv2.resize(mixes[..., at], (side, side))[top:bottom, left:right] > 0
    return result


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        tensor = np.lib.format.read_array(type("Pipe", (), {"read": sys.stdin.buffer.read}))
        found = zip(*(part.tolist() for part in yolov8(tensor[0], 0.25)), strict=True)
        print(json.dumps({"detections": [{"box": box, "score": s, "class_id": c} for box, s, c in found]}), flush=True)
