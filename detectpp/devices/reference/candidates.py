"""Thresholding and decoding a detector's heads."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from detectpp.arrays import Array
from detectpp.devices.plans import Head, Search, Values
from detectpp.devices.reference.maths import cell_positions, floats, sigmoid, softmax
from detectpp.devices.reference.nms import make_pile


def fields(head: Head, tensor: Array) -> Array:
    """A view of the tensor as `(images, cells, anchors, fields)`."""
    shape = (
        tensor.size // head.image_step,
        head.height * head.width,
        len(head.anchors),
        5 + head.num_classes,
    )
    steps = (head.image_step, head.cell_step, head.anchor_step, head.field_step)
    return as_strided(tensor, shape, [step * tensor.itemsize for step in steps], writeable=False)


def find(search: Search, tensors: Sequence[Array], image: int) -> tuple[Array, int]:
    """One image's candidates, and how many rows were dropped as damaged."""
    found = [_find_in(search, head, fields(head, tensors[head.tensor])[image]) for head in search.heads]
    return np.concatenate([pile for pile, _ in found]), sum(dropped for _, dropped in found)


def _find_in(search: Search, head: Head, x: Array) -> tuple[Array, int]:
    logits, threshold = search.values == Values.LOGITS, search.score_threshold

    def active(v: Array) -> Array:
        return sigmoid(v) if logits else v

    cells, anchors = np.nonzero(~(active(x[..., 4].astype(np.float32)) <= threshold))
    t = x[cells, anchors].astype(np.float32)

    corners = cell_positions(head.height, head.width)[cells]
    centres = (corners + (active(t[:, :2]) - 0.5) * head.scale_xy + 0.5) * floats(
        head.stride_x, head.stride_y
    )
    if head.squared_sizes:
        sizes = np.square(2 * active(t[:, 2:4]))
    else:
        sizes = t[:, 2:4] / (1 - t[:, 2:4]) if search.values == Values.ACTIVATED else np.exp(t[:, 2:4])
    reach = sizes * floats(*head.anchors)[anchors] / 2
    boxes = np.concatenate([centres - reach, centres + reach], axis=1)

    scores = active(t[:, 4:5]) * (softmax(t[:, 5:], axis=1) if logits and head.softmax else active(t[:, 5:]))
    passing = (scores > threshold) & np.isfinite(boxes).all(1, keepdims=True)
    damaged = (~(scores <= threshold) & ~passing).any(1)
    if not search.multi_label:
        passing &= np.arange(head.num_classes) == np.where(passing, scores, -np.inf).argmax(1, keepdims=True)
    rows, classes = np.nonzero(passing)
    indices = (head.first_row + cells[rows] * len(head.anchors) + anchors[rows]) * head.num_classes + classes
    return make_pile(boxes[rows], scores[rows, classes], classes, indices), int(damaged.sum())
