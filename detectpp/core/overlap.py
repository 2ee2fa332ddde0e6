"""Measures how much boxes overlap: IoU for upright boxes, and ProbIoU for oriented ones.

`iou` and `overlaps` take a box's numbers on the last axis. The other functions take them on the first axis, which is
faster in the inner loop of NMS. Those keep their inputs' type and leave NumPy's warnings to the caller. Do not reorder
their arithmetic: the OpenCL kernels are tested against its float32 results.
"""

import numpy as np

from detectpp.core.array_types import Array


def iou(boxes: Array, others: Array) -> Array:
    """Return the intersection over union of boxes that have x1, y1, x2 and y2 on the last axis.

    The other axes broadcast, so `iou(a[:, None], b)` compares each box of `a` with each of `b`. The result is 0 where
    the union is empty or a box is not finite.
    """
    ndim = max(boxes.ndim, others.ndim)
    with np.errstate(all="ignore"):
        ious = upright_iou(_box_axis_first(boxes, ndim), _box_axis_first(others, ndim))
        return np.asarray(np.fmax(ious, 0))  # fmax turns NaN into 0


def overlaps(boxes: Array, others: Array) -> Array:
    """Return the overlap of one box, or of each row of `boxes`, with each row of `others`.

    Rows of x1, y1, x2 and y2 give the IoU. Rows of cx, cy, w, h and radians give the ProbIoU.
    """
    a, b = boxes.T[..., None], np.ascontiguousarray(others.T)
    if boxes.ndim == 2:
        b = b[:, None]
    if len(a) == 4:
        return upright_iou(a, b)
    return prob_iou(to_gaussians(a[:4], a[4]), to_gaussians(b[:4], b[4]))


def upright_iou(a: Array, b: Array, pixel_offset: float = 0, over_smaller: bool = False) -> Array:
    """Return the IoU of `(4, ...)` corner boxes, or 0 where they do not intersect.

    `pixel_offset` is added to each width and height. With `over_smaller`, the intersection is divided by the area of
    the smaller box instead of the union.
    """

    def area(low: Array, high: Array) -> Array:
        return np.asarray(np.maximum(high - low + pixel_offset, 0).prod(0))

    intersection = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    a_area, b_area = area(a[:2], a[2:]), area(b[:2], b[2:])
    divisor = np.minimum(a_area, b_area) if over_smaller else a_area + b_area - intersection
    return np.where(intersection > 0, intersection / divisor, 0)


def diou_penalty(a: Array, b: Array) -> Array:
    """Return the squared distance between the centres of `(4, ...)` boxes, over their enclosing squared diagonal."""
    distance = np.square(((a[:2] + a[2:]) - (b[:2] + b[2:])) / 2).sum(0)
    diagonal = np.square(np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])).sum(0)
    return np.where(diagonal > 0, distance / diagonal, 0)


def to_gaussians(boxes: Array, angles: Array) -> Array:
    """Return the mean in x and y, the two variances and the covariance of `(4, ...)` boxes of cx, cy, w and h."""
    variances, cos, sin = np.square(boxes[2:]) / 12, np.cos(angles), np.sin(angles)
    covariance = (variances[0] - variances[1]) * cos * sin
    return np.stack([*boxes[:2], *(variances * cos**2 + variances[::-1] * sin**2), covariance])


def prob_iou(a: Array, b: Array) -> Array:
    """Return the ProbIoU of `(5, ...)` Gaussians from `to_gaussians`, or 0 where one has no area."""

    def determinant(gaussian: Array) -> Array:
        return np.asarray(gaussian[2] * gaussian[3] - gaussian[4] * gaussian[4])

    (dx, dy), (variance_x, variance_y, covariance) = (a - b)[:2], (a + b)[2:]
    separate, joint = np.sqrt(determinant(a)) * np.sqrt(determinant(b)), determinant(a + b)
    distance = (variance_x * dy * dy + variance_y * dx * dx - 2 * covariance * dx * dy) / (4 * joint)
    similarity = np.exp(-distance) * np.sqrt(4 * separate / joint)  # the Bhattacharyya coefficient
    return np.where((separate > 0) & (joint > 0), 1 - np.sqrt(np.maximum(1 - similarity, 0)), 0)


def _box_axis_first(boxes: Array, ndim: int) -> Array:
    """Return the boxes with `ndim` axes, of which the first holds the four coordinates."""
    padded = boxes.reshape((1,) * (ndim - boxes.ndim) + boxes.shape)
    return np.ascontiguousarray(padded.transpose(ndim - 1, *range(ndim - 1)))
