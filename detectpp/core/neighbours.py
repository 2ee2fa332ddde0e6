"""Finding the boxes near a place, without looking at all of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array

_FAR = 2.0**40
"""Coordinates are held within this, so that an infinite box has a cell too."""
_LEAF_SIZE = 128
"""NumPy tests this many boxes about as quickly as one."""


class BoxIndex:
    """Boxes of x1, y1, x2 and y2, numbered as they are added.

    There is a grid for each power of two. A box goes in the finest grid whose cells are larger than it, so it lies in
    at most four cells, and a few huge boxes do not slow the search among many small ones.
    """

    def __init__(self, boxes: Iterable[Sequence[float]] = ()) -> None:
        self._grids: defaultdict[float, dict[tuple[int, int], list[int]]] = defaultdict(dict)
        self._count = 0
        for box in boxes:
            self.add(box)

    def add(self, box: Sequence[float]) -> None:
        left, top, right, bottom = box = _ordered(box)
        side = 2.0 ** math.frexp(max(right - left, bottom - top, 2**-20))[1]
        for cell in product(*_cells(box, side)):
            self._grids[side].setdefault((cell[0], cell[1]), []).append(self._count)
        self._count += 1

    def near(self, box: Sequence[float]) -> list[int]:
        """In order, the numbers of all the boxes that touch this one, and of some that are merely close."""
        box = _ordered(box)
        found: set[int] = set()
        for side, grid in self._grids.items():
            columns, rows = _cells(box, side)
            is_quicker_to_list = len(columns) * len(rows) > len(grid)
            for cell in grid if is_quicker_to_list else product(columns, rows):
                if cell[0] in columns and cell[1] in rows:
                    found.update(grid.get(cell, ()))
        return sorted(found)


class BoxTree:
    """A fixed `(N, 4)` array of boxes, to find those whose four coordinates each lie in a range.

    It is a k-d tree: each node halves its boxes along the coordinate that varies most. So boxes of any size and at any
    distance are told apart, and so are those of one overlapping pile.
    """

    def __init__(self, boxes: Array) -> None:
        self._boxes = ordered_corners(boxes)
        self.leaves: list[Array] = []
        """The boxes' rows, in groups that are alike."""
        self._root = self._node(np.arange(len(boxes))) if len(boxes) else None

    def _node(self, rows: Array) -> "_Node":
        boxes = self._boxes[rows]
        low, high = boxes.min(0), boxes.max(0)
        if len(rows) <= _LEAF_SIZE:
            self.leaves.append(rows)
            return _Node(low.tolist(), high.tolist(), rows, ())
        half = len(rows) // 2
        rows = rows[np.argpartition(boxes[:, (high - low).argmax()], half)]
        return _Node(low.tolist(), high.tolist(), rows, (self._node(rows[:half]), self._node(rows[half:])))

    def within(self, low: Sequence[float], high: Sequence[float]) -> Array:
        """Return the rows of all boxes whose `ordered_corners` lie from `low` to `high`, and of some like them."""
        found, waiting = [np.empty(0, int)], [self._root] if self._root else []
        while waiting:
            node = waiting.pop()
            if _at_most(low, node.high) and _at_most(node.low, high):
                if not node.children or (_at_most(low, node.low) and _at_most(node.high, high)):
                    found.append(node.rows)
                else:
                    waiting += node.children
        return np.concatenate(found)

    def near(self, box: Sequence[float]) -> Array:
        """Return the rows of all boxes that touch this one, and of some like them. Its corners must be in order."""
        left, top, right, bottom = box
        return self.within((-math.inf, -math.inf, left, top), (right, bottom, math.inf, math.inf))


class _Node(NamedTuple):
    low: list[float]
    high: list[float]
    rows: Array
    children: "tuple[_Node, ...]"


def _at_most(a: Sequence[float], b: Sequence[float]) -> bool:
    return a[0] <= b[0] and a[1] <= b[1] and a[2] <= b[2] and a[3] <= b[3]


def ordered_corners(boxes: Array) -> Array:
    """Return the boxes as finite float64 values, with x1 <= x2 and y1 <= y2."""
    finite = np.fmin(np.fmax(boxes.astype(float), -1e150), 1e150)  # these also replace NaN
    return np.hstack([np.minimum(finite[:, :2], finite[:, 2:]), np.maximum(finite[:, :2], finite[:, 2:])])


def _ordered(box: Sequence[float]) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = (0 if math.isnan(value) else min(max(value, -_FAR), _FAR) for value in box)
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def _cells(box: Sequence[float], side: float) -> tuple[range, range]:
    left, top, right, bottom = (math.floor(value / side) for value in box)
    return range(left, right + 1), range(top, bottom + 1)
