"""Pairing two sets of boxes, the closest pair first, without listing all the pairs that overlap."""

from typing import NamedTuple

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.neighbours import BoxTree, ordered_corners
from detectpp.detections import Detections
from detectpp.devices.reference.nms import overlaps

_MOST_PAIRS = 2**16
"""How many overlaps are computed at once."""
_ROUNDING = 0.005
"""In pixels: how far apart two programs may put the same corner."""


class Pair(NamedTuple):
    classes_differ: bool
    iou: float
    a: int
    b: int


def closest_pairs(a: Detections, b: Detections, least_iou: float, by_label: bool) -> list[Pair]:
    """Return the pairs that result from taking the best pair of free boxes, again and again, in that order.

    A pair within a class is best, then the one that overlaps most, then the one whose scores differ least, and then the
    one with the lowest rows. Equal boxes overlap wholly, and so do boxes without area that differ only by rounding.
    """
    if not (len(a) and len(b)):
        return []
    is_oriented = a.obb is not None and b.obb is not None
    names = [np.array(found.labels, str) if by_label else found.class_ids for found in (a, b)]
    classes = np.unique(np.concatenate(names), return_inverse=True)[1]
    ours = _Side(a, classes[: len(a)], is_oriented, least_iou)
    theirs = _Side(b, classes[len(a) :], is_oriented, least_iou)
    with np.errstate(all="ignore"):
        for side, other in ((ours, theirs), (theirs, ours)):
            for rows in side.tree.leaves:
                side.choose(rows, other)
        rows, columns = np.array(_mutual_choices(ours, theirs), int).reshape(-1, 2).T
        differ, ious = ours.classes[rows] != theirs.classes[columns], ours.ious[rows]
        order = np.lexsort((rows, np.abs(b.scores[columns] - a.scores[rows]), -ious, differ))
    return list(map(Pair, *(values[order].tolist() for values in (differ, ious, rows, columns))))


def _mutual_choices(ours: "_Side", theirs: "_Side") -> list[tuple[int, int]]:
    """Pair off the boxes that choose each other, until no box has a choice. Return their rows.

    No better pair can take either of two such boxes. Following the choices from any box leads to two of them, since
    each step is to a better pair. A box joins such a chain only once.
    """
    pairs = []
    for start in range(len(ours.is_free)):
        chain = [start] if ours.is_free[start] else []
        while chain:
            side, other = (ours, theirs) if len(chain) % 2 else (theirs, ours)
            row = chain[-1]
            choice = side.choice_of(row, other)
            if choice < 0:
                chain.pop()
            elif len(chain) > 1 and choice == chain[-2]:
                side.is_free[row] = other.is_free[choice] = False
                pairs.append((row, choice) if side is ours else (choice, row))
                del chain[-2:]
            else:
                chain.append(choice)
    return pairs


class _Side:
    """One set of boxes, each with its choice: the box of the other set that it makes the best pair with, or -1."""

    def __init__(self, found: Detections, classes: Array, is_oriented: bool, least_iou: float) -> None:
        self.boxes = found.obb if is_oriented and found.obb is not None else found.xyxy
        self.scores, self.classes, self.least_iou, self.is_oriented = found.scores, classes, least_iou, is_oriented
        self.reaches = ordered_corners(_reach(self.boxes, least_iou) if is_oriented else self.boxes)
        self.is_flat = np.asarray((found.xyxy[:, 2:] <= found.xyxy[:, :2]).any(1))  # as a box that was clipped away is
        self.tree = BoxTree(self.reaches)
        self.is_free = np.ones(len(found), bool)
        self.choices, self.ious = np.full(len(found), -1), np.zeros(len(found))

    def choice_of(self, row: int, other: "_Side") -> int:
        """Return the row's choice, which it makes again if that box has been taken."""
        if self.choices[row] >= 0 and not other.is_free[self.choices[row]]:
            self.choose(np.array([row]), other)
        return int(self.choices[row])

    def choose(self, rows: Array, other: "_Side") -> None:
        """Make the choices of some rows that are alike.

        The boxes most like them are tried first. A good pair among those narrows the search for a better one.
        """
        reaches = self.reaches[rows]
        first = other.tree.within((reaches.min(0) - _ROUNDING).tolist(), (reaches.max(0) + _ROUNDING).tolist())
        self._choose_among(rows, other, first)
        if len(first) == len(other.boxes):
            return
        choices = self.choices[rows]
        is_in_class = (choices >= 0) & (other.classes[choices] == self.classes[rows])
        wider = other.tree.within(*self._ranges(reaches, np.where(is_in_class, self.ious[rows], self.least_iou)))
        if len(wider) > len(first):
            self._choose_among(rows, other, wider)

    def _ranges(self, reaches: Array, least_ious: Array) -> tuple[list[float], list[float]]:
        """Return the least and the most that each coordinate of a box can be, if it overlaps one of these that much."""
        sizes = np.tile(reaches[:, 2:] - reaches[:, :2], 2)
        inwards, outwards = sizes, np.full(sizes.shape, np.inf)  # for a box that only touches
        if not self.is_oriented:
            # For an IoU of t, it covers t of each side, and its own side is at most 1 / t as long.
            share = np.clip(0.9999 * least_ious[:, None], 1e-100, 1)  # with room for rounding
            inwards, outwards = sizes * (1 - share), sizes * (1 / share - 1)
        low = reaches - np.hstack([outwards[:, :2], inwards[:, 2:]])
        high = reaches + np.hstack([inwards[:, :2], outwards[:, 2:]])
        return (low.min(0) - _ROUNDING).tolist(), (high.max(0) + _ROUNDING).tolist()

    def _choose_among(self, all_rows: Array, other: "_Side", columns: Array) -> None:
        columns = np.sort(columns[other.is_free[columns]])
        if not len(columns):
            self.choices[all_rows] = -1
            return
        boxes, classes, scores = other.boxes[columns], other.classes[columns], other.scores[columns]
        step = max(_MOST_PAIRS // len(columns), 1)
        for start in range(0, len(all_rows), step):
            rows = all_rows[start : start + step]
            equal_sides = self.boxes[rows].T[:, :, None] == np.ascontiguousarray(boxes.T)[:, None]
            are_equal = equal_sides.all(0)
            if (is_flat := self.is_flat[rows]).any():
                are_close = (np.abs(self.boxes[rows[is_flat], None] - boxes) <= _ROUNDING).all(2)
                are_equal[is_flat] |= are_close & other.is_flat[columns]
            ious = np.where(are_equal, 1, overlaps(self.boxes[rows], boxes))
            is_best = (ious >= self.least_iou) & (ious > 0)
            for cost in (self.classes[rows, None] != classes, -ious, np.abs(self.scores[rows, None] - scores)):
                is_best = _cheapest(is_best, cost)
            best, each = is_best.argmax(1), np.arange(len(rows))
            self.choices[rows], self.ious[rows] = np.where(is_best[each, best], columns[best], -1), ious[each, best]


def _cheapest(allowed: Array, costs: Array) -> Array:
    """Return which of each row's allowed entries cost least. NaN costs more than any number."""
    costs = np.where(allowed, costs, np.nan)
    least = np.fmin.reduce(costs, axis=1, keepdims=True)
    return np.asarray(allowed & ((costs == least) | np.isnan(least)))


def _reach(obb: Array, least: float) -> Array:
    """Upright boxes that touch wherever two oriented ones overlap by `least`, which those can do without touching.

    Their overlap is 1 - sqrt(1 - exp(-d)), where d is the Bhattacharyya distance of two Gaussians. Along either
    axis, the centres are then within 2 sqrt(d) times the sum of the deviations, each at most a side over sqrt(12).
    """
    distance = -np.log(max(1 - (1 - least) ** 2, 1e-12))
    boxes = geometry.enclosing_boxes(obb)
    half = (boxes[:, 2:] - boxes[:, :2]) * max(2 * np.sqrt(distance / 12), 0.5)
    return np.hstack([obb[:, :2] - half, obb[:, :2] + half])
