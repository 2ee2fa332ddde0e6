"""Thresholding and decoding a detector's heads."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from detectpp.arrays import Array
from detectpp.devices.reference.maths import cell_positions, change_priors, corners, floats, sigmoid, softmax
from detectpp.devices.reference.nms import make_pile
from detectpp.devices.search import Coding, Head, Quant, Search, Values, View


class Rows:
    """Reads one image of a head, as real numbers."""

    def __init__(self, head: Head, tensors: Sequence[Array], quant: Sequence[Quant], image: int) -> None:
        self.head, self.tensors, self.quant, self.image = head, tensors, quant, image

    def read(self, view: View, fields: int, rows: Array | None = None) -> Array:
        """`(rows, fields)`, for some rows or all. Row `cell * anchors + anchor` is that anchor of that cell."""
        tensor, anchors = self.tensors[view.tensor], len(self.head.anchors)
        steps = [step * tensor.itemsize for step in (view.cell_step, view.anchor_step, view.field_step)]
        first = tensor.reshape(-1)[view.start + self.image * view.image_step :]
        stored = as_strided(first, (self.head.rows // anchors, anchors, fields), steps, writeable=False)
        chosen = stored.reshape(-1, fields) if rows is None else stored[divmod(rows, anchors)]
        values = chosen.astype(np.float32, copy=False)
        scale, zero_point = self.quant[view.tensor]
        return values if tensor.dtype.kind == "f" else (values - zero_point) * scale

    def cells(self, rows: Array) -> Array:
        return cell_positions(self.head.height, self.head.width).take(rows // len(self.head.anchors), axis=0)


def find(search: Search, image: int, *tensors: Array) -> tuple[Array, int]:
    """One image's candidates, and how many rows were dropped as damaged."""
    piles, dropped, first_row = [], 0, 0
    for head in search.heads:
        pile, damaged = _find_in(search, Rows(head, tensors, search.quant, image))
        pile["index"] += first_row * head.num_classes
        piles.append(pile)
        dropped, first_row = dropped + damaged, first_row + head.rows
    return np.concatenate(piles), dropped


def _find_in(search: Search, reader: Rows) -> tuple[Array, int]:
    head, threshold = reader.head, search.score_threshold
    rows, scores = _hopeful_rows(reader, threshold, search.background)
    angles: Array = np.zeros((len(rows), 1), np.float32)
    named = angles
    if head.extras and search.extras.oriented:
        angles = reader.read(head.extras, 1, rows)
        if head.coding == Coding.DISTANCES and search.extras.squashed:
            angles = (sigmoid(angles) - 0.25) * np.pi
    if head.class_ids:
        named = np.rint(reader.read(head.class_ids, 1, rows))
    boxes = _boxes(reader, rows, angles if search.extras.oriented else None)

    sound = np.isfinite(boxes).all(1, keepdims=True) & np.isfinite(angles) & (named >= 0) & (named <= 2**24)
    passing = (scores > threshold) & np.isfinite(scores) & sound
    damaged = (~(scores <= threshold) & ~passing).any(1)
    if not search.multi_label:
        passing &= np.arange(head.num_classes) == np.where(passing, scores, -np.inf).argmax(1, keepdims=True)
    at, classes = np.nonzero(passing)
    indices = rows[at] * head.num_classes + classes
    pile = make_pile(boxes[at], scores[at, classes], classes + named[at, 0], indices, angles[at, 0])
    return pile, int(damaged.sum())


def _hopeful_rows(reader: Rows, threshold: float, background: int) -> tuple[Array, Array]:
    """The rows with a score that is above the threshold or NaN, and all their scores."""
    head = reader.head
    rows, objectness = np.arange(head.rows), None
    if head.objectness:
        objectness = reader.read(head.objectness, 1)
        objectness = sigmoid(objectness) if head.logits else objectness
        rows = np.flatnonzero(~(objectness <= threshold))
    scores = reader.read(head.scores, head.num_classes, rows if head.objectness else None)
    if head.logits:
        scores = softmax(scores, axis=1) if head.softmax else sigmoid(scores)
    if objectness is not None:
        scores = scores * objectness[rows]
    if background >= 0:
        scores = np.where(np.arange(head.num_classes) == background, -np.inf, scores)
    hopeful = ~(scores.max(1) <= threshold)
    return rows[hopeful], scores[hopeful]


def _boxes(reader: Rows, rows: Array, angles: Array | None) -> Array:
    """The rows' boxes in input pixels: corners, or with angles the centre and size."""
    head = reader.head
    t = reader.read(head.boxes, 4 * head.bins, rows)
    if head.bins > 1:
        t = softmax(t.reshape(-1, 4, head.bins), axis=2) @ np.arange(head.bins, dtype=np.float32)
    unit, cells = floats(head.unit_x, head.unit_y), reader.cells(rows)
    low, high = t[:, :2], t[:, 2:]

    if head.coding in (Coding.ANCHOR, Coding.ANCHOR_SQUARED):
        offsets = sigmoid(low) if head.box_values == Values.LOGITS else low
        activated = head.box_values == Values.ACTIVATED
        if head.coding == Coding.ANCHOR_SQUARED:
            sizes = np.square(2 * (high if activated else sigmoid(high)))
        else:
            sizes = high / (1 - high) if activated else np.exp(high)
        centres = cells + (offsets - 0.5) * head.scale_xy + 0.5
        return corners(centres * unit, sizes * floats(*head.anchors)[rows % len(head.anchors)])
    if head.coding == Coding.CENTRE and angles is None:
        return corners(low * unit, high * unit)
    if head.coding in (Coding.PRIOR, Coding.PRIOR_YX):
        priors, variances = reader.tensors[-1][:, rows]
        t = change_priors(priors, (t if head.coding == Coding.PRIOR else t[:, [1, 0, 3, 2]]) * variances)
    elif head.coding == Coding.DISTANCES and angles is None:
        t = np.hstack([cells + 0.5 - low, cells + 0.5 + high])
    elif head.coding == Coding.DISTANCES and angles is not None:
        shifts = (high - low) / 2
        turned = shifts * np.cos(angles) + shifts[:, ::-1] * floats(-1, 1) * np.sin(angles)
        t = np.hstack([cells + 0.5 + turned, low + high])
    return np.asarray(t * np.tile(unit, 2))


def gather(search: Search, image: int, tensors: Sequence[Array], survivors: Array) -> Array:
    """The keypoints or mask coefficients of one image's survivors."""
    extras, first_row = search.extras, 0
    gathered = np.empty((len(survivors), extras.count), np.float32)
    for head in search.heads:
        assert head.extras
        reader, rows = Rows(head, tensors, search.quant, image), survivors["index"].astype(int) // head.num_classes
        own = (rows >= first_row) & (rows < first_row + head.rows)
        rows, first_row = rows[own] - first_row, first_row + head.rows
        values = reader.read(head.extras, extras.count, rows)
        if extras.point_size:
            points = values.reshape(-1, extras.count // extras.point_size, extras.point_size)
            if head.coding == Coding.DISTANCES:
                offsets = 2 * points[..., :2] if extras.squashed else points[..., :2] + 0.5
                points[..., :2] = (reader.cells(rows)[:, None] + offsets) * floats(head.unit_x, head.unit_y)
                points[..., 2:] = sigmoid(points[..., 2:])
            else:
                points[..., :2] *= floats(extras.point_x, extras.point_y)
            values = points.reshape(values.shape)
        gathered[own] = values
    return gathered
