"""Pairs two sets of boxes greedily: the best pair of unpaired boxes is taken, again and again.

`_mutual_choices` does the pairing. `closest_pairs` ranks the pairs by overlap, for `compare`. `pairs_within` ranks them
by the distance between corners, for `fit`, which must also pair boxes that are too small to overlap.
"""

from collections import defaultdict
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.neighbours import BoxTree, ordered_corners
from detectpp.core.overlap import overlaps
from detectpp.detections import Detections

_MOST_PAIRS = 2**16
"""How many overlaps are computed at once."""
_ROUNDING = 0.005
"""In pixels: how far apart two programs may put the same corner."""


class Pair(NamedTuple):
    """A row of A and a row of B, with their overlap."""

    classes_differ: bool
    iou: float
    a: int
    b: int


def closest_pairs(a: Detections, b: Detections, least_iou: float, by_label: bool) -> list[Pair]:
    """Return the pairs of boxes that overlap by at least `least_iou`, the best pair first.

    A pair within a class is best, then the one that overlaps most, then the one whose scores differ least, and then the
    one with the lowest rows. Equal boxes have an IoU of 1, and so do boxes without area that differ only by rounding. A
    spatial index avoids listing all the pairs that overlap.
    """
    if not (len(a) and len(b)):
        return []
    is_oriented = a.obb is not None and b.obb is not None
    names = [np.array(detections.labels, str) if by_label else detections.class_ids for detections in (a, b)]
    classes = np.unique(np.concatenate(names), return_inverse=True)[1]
    side_a = _OverlapSide(a, classes[: len(a)], is_oriented, least_iou)
    side_b = _OverlapSide(b, classes[len(a) :], is_oriented, least_iou)
    with np.errstate(all="ignore"):
        for side, other in ((side_a, side_b), (side_b, side_a)):
            for rows in side.tree.leaves:
                side.choose(rows, other)
        rows, columns = np.array(_mutual_choices(side_a, side_b), int).reshape(-1, 2).T
        differ, ious = side_a.classes[rows] != side_b.classes[columns], side_a.ious[rows]
        order = np.lexsort((rows, np.abs(b.scores[columns] - a.scores[rows]), -ious, differ))
    return list(map(Pair, *(values[order].tolist() for values in (differ, ious, rows, columns))))


def pairs_within(a: Detections, b: Detections, max_pixels: float, max_score_drift: float) -> tuple[Array, Array, Array]:
    """Pair detections of one class whose scores, corners and keypoints are all within these limits.

    Each row of A in turn takes the nearest free row of B. Return the rows of A, the rows of B, and each pair's largest
    difference in a coordinate.
    """
    is_similar = (a.class_ids[:, None] == b.class_ids) & (abs(b.scores - a.scores[:, None]) <= max_score_drift)
    rows_a, rows_b = np.nonzero(is_similar)
    errors = abs(b.xyxy[rows_b] - a.xyxy[rows_a]).max(1)
    near = np.flatnonzero(errors <= max_pixels)
    if a.keypoints is not None and b.keypoints is not None:
        keypoint_errors = abs(b.keypoints[rows_b[near]] - a.keypoints[rows_a[near]])[..., :2].max((1, 2))
        errors[near] = np.maximum(errors[near], keypoint_errors)
        near = near[errors[near] <= max_pixels]
    ranked = near[np.lexsort((errors[near], rows_a[near]))]
    side_a = _ListedSide(len(a), rows_a[ranked], rows_b[ranked])
    side_b = _ListedSide(len(b), rows_b[ranked], rows_a[ranked])
    chosen = ranked[[side_a.ranks[row_a][row_b] for row_a, row_b in _mutual_choices(side_a, side_b)]]
    return rows_a[chosen], rows_b[chosen], errors[chosen]


class _Side(Protocol):
    """One of two sets of boxes. Both sets must rank the pairs in the same way."""

    is_free: Array

    def choice_of(self, row: int, other: Self) -> int:
        """Return the free row of the other set that makes the best pair with this row, or -1."""


_SideT = TypeVar("_SideT", bound=_Side)


def _mutual_choices(side_a: _SideT, side_b: _SideT) -> list[tuple[int, int]]:
    """Pair the boxes that choose each other, until no box has a choice. Return their rows.

    This is the nearest-neighbour chain algorithm. No better pair can take either of two boxes that choose each other.
    Following the choices from any box leads to two such boxes, since each step is to a better pair.
    """
    pairs = []
    for start in range(len(side_a.is_free)):
        chain = [start] if side_a.is_free[start] else []
        while chain:
            side, other = (side_a, side_b) if len(chain) % 2 else (side_b, side_a)
            row = chain[-1]
            choice = side.choice_of(row, other)
            if choice < 0:
                chain.pop()
            elif len(chain) > 1 and choice == chain[-2]:
                side.is_free[row] = other.is_free[choice] = False
                pairs.append((row, choice) if side is side_a else (choice, row))
                del chain[-2:]
            else:
                chain.append(choice)
    return pairs


class _ListedSide:
    """A side whose possible pairs are listed beforehand as `rows` and `partners`, the best pair first."""

    def __init__(self, count: int, rows: Array, partners: Array) -> None:
        self.is_free: Array = np.ones(count, bool)
        self.ranks: defaultdict[int, dict[int, int]] = defaultdict(dict)  # of each pair, by its row and its partner
        for rank, (row, partner) in enumerate(zip(rows.tolist(), partners.tolist(), strict=True)):
            self.ranks[row][partner] = rank

    def choice_of(self, row: int, other: "_ListedSide") -> int:
        """Return the row's first partner that is still free, or -1."""
        return next((partner for partner in self.ranks[row] if other.is_free[partner]), -1)


class _OverlapSide:
    """A side that ranks pairs by overlap, and finds each box's choice through a tree of the other side's boxes."""

    def __init__(self, detections: Detections, classes: Array, is_oriented: bool, least_iou: float) -> None:
        self.boxes = detections.obb if is_oriented and detections.obb is not None else detections.xyxy
        self.scores, self.classes, self.least_iou, self.is_oriented = detections.scores, classes, least_iou, is_oriented
        self.extents = ordered_corners(_oriented_extents(self.boxes, least_iou) if is_oriented else self.boxes)
        self.has_no_area = np.asarray(
            (detections.xyxy[:, 2:] <= detections.xyxy[:, :2]).any(1)
        )  # such as a fully clipped box
        self.tree = BoxTree(self.extents)
        self.is_free: Array = np.ones(len(detections), bool)
        self.choices, self.ious = np.full(len(detections), -1), np.zeros(len(detections))

    def choice_of(self, row: int, other: "_OverlapSide") -> int:
        """Return the row's choice, or -1. Choose again if the earlier choice has been taken."""
        if self.choices[row] >= 0 and not other.is_free[self.choices[row]]:
            self.choose(np.array([row]), other)
        return int(self.choices[row])

    def choose(self, rows: Array, other: "_OverlapSide") -> None:
        """Make the choices of some rows whose boxes are similar to each other.

        The most similar boxes of the other side are tried first. A good pair among those narrows the search for a
        better one.
        """
        extents = self.extents[rows]
        nearest = other.tree.within((extents.min(0) - _ROUNDING).tolist(), (extents.max(0) + _ROUNDING).tolist())
        self._choose_among(rows, other, nearest)
        if len(nearest) == len(other.boxes):
            return
        choices = self.choices[rows]
        is_in_class = (choices >= 0) & (other.classes[choices] == self.classes[rows])
        wider = other.tree.within(*self._ranges(extents, np.where(is_in_class, self.ious[rows], self.least_iou)))
        if len(wider) > len(nearest):
            self._choose_among(rows, other, wider)

    def _ranges(self, extents: Array, least_ious: Array) -> tuple[list[float], list[float]]:
        """Return the lower and upper limits on the coordinates of a box that overlaps one of these that much."""
        sizes = np.tile(extents[:, 2:] - extents[:, :2], 2)
        inwards, outwards = sizes, np.full(sizes.shape, np.inf)  # for a box that only touches
        if not self.is_oriented:
            # For an IoU of t, the other box must cover t of each side, and be at most 1 / t times as long.
            share = np.clip(0.9999 * least_ious[:, None], 1e-100, 1)  # with room for rounding
            inwards, outwards = sizes * (1 - share), sizes * (1 / share - 1)
        low = extents - np.hstack([outwards[:, :2], inwards[:, 2:]])
        high = extents + np.hstack([inwards[:, :2], outwards[:, 2:]])
        return (low.min(0) - _ROUNDING).tolist(), (high.max(0) + _ROUNDING).tolist()

    def _choose_among(self, all_rows: Array, other: "_OverlapSide", columns: Array) -> None:
        """Make each row's choice among these rows of the other side."""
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
            if (has_no_area := self.has_no_area[rows]).any():
                are_close = (np.abs(self.boxes[rows[has_no_area], None] - boxes) <= _ROUNDING).all(2)
                are_equal[has_no_area] |= are_close & other.has_no_area[columns]
            ious = np.where(are_equal, 1, overlaps(self.boxes[rows], boxes))
            is_best = (ious >= self.least_iou) & (ious > 0)
            for cost in (self.classes[rows, None] != classes, -ious, np.abs(self.scores[rows, None] - scores)):
                is_best = _cheapest(is_best, cost)
            best, indices = is_best.argmax(1), np.arange(len(rows))
            self.choices[rows], self.ious[rows] = (
                np.where(is_best[indices, best], columns[best], -1),
                ious[indices, best],
            )


def _cheapest(allowed: Array, costs: Array) -> Array:
    """Return a boolean array that marks each row's cheapest allowed entries. NaN costs more than any number."""
    costs = np.where(allowed, costs, np.nan)
    least = np.fmin.reduce(costs, axis=1, keepdims=True)
    return np.asarray(allowed & ((costs == least) | np.isnan(least)))


def _oriented_extents(obb: Array, least_iou: float) -> Array:
    """Return upright boxes that touch whenever two oriented boxes have a ProbIoU of at least `least_iou`.

    The oriented boxes themselves need not touch. ProbIoU is 1 - sqrt(1 - exp(-d)), where d is the Bhattacharyya
    distance of two Gaussians. Along either axis, the centres are then within 2 sqrt(d) times the sum of the standard
    deviations, each of which is at most a side over sqrt(12).
    """
    distance = -np.log(max(1 - (1 - least_iou) ** 2, 1e-12))
    boxes = geometry.enclosing_boxes(obb)
    half = (boxes[:, 2:] - boxes[:, :2]) * max(2 * np.sqrt(distance / 12), 0.5)
    return np.hstack([obb[:, :2] - half, obb[:, :2] + half])
