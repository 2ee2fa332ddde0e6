"""Spatial indexes that find the boxes near a given box, without testing every box."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array

_MAX_COORDINATE = 2.0**40
"""Coordinates are clamped to this, so that an infinite box also has a grid cell."""
_LEAF_SIZE = 128
"""NumPy tests this many boxes about as quickly as one."""


class BoxIndex:
    """A growing index of `(x1, y1, x2, y2)` boxes, which are numbered in the order in which they are added.

    There is a grid for each cell size that is a power of two. A box goes in the finest grid whose cells are larger than
    the box. So it lies in at most four cells, and a few huge boxes do not slow the search among many small ones.
    """

    def __init__(self, boxes: Iterable[Sequence[float]] = ()) -> None:
        self._grids: defaultdict[float, dict[tuple[int, int], list[int]]] = defaultdict(dict)
        self._count = 0
        for box in boxes:
            self.add(box)

    def add(self, box: Sequence[float]) -> None:
        """Add a box, and give it the next number."""
        left, top, right, bottom = box = _ordered(box)
        side = 2.0 ** math.frexp(max(right - left, bottom - top, 2**-20))[1]
        for cell in product(*_cells(box, side)):
            self._grids[side].setdefault((cell[0], cell[1]), []).append(self._count)
        self._count += 1

    def near(self, box: Sequence[float]) -> list[int]:
        """Return the sorted numbers of all boxes that touch `box`. Some that are only close to it are included."""
        box = _ordered(box)
        numbers: set[int] = set()
        for side, grid in self._grids.items():
            columns, rows = _cells(box, side)
            # Visit the grid's filled cells or the cells under the box, whichever are fewer.
            cells = grid if len(columns) * len(rows) > len(grid) else product(columns, rows)
            for cell in cells:
                if cell[0] in columns and cell[1] in rows:
                    numbers.update(grid.get(cell, ()))
        return sorted(numbers)


class BoxTree:
    """A k-d tree over a fixed `(N, 4)` array of boxes. It finds the boxes whose coordinates lie in given ranges.

    Each node splits its boxes in half, along the coordinate that varies most. So the tree separates boxes of any size
    and at any distance, and also boxes that overlap heavily.
    """

    def __init__(self, boxes: Array) -> None:
        self._boxes = ordered_corners(boxes)
        self.leaves: list[Array] = []
        """The row numbers in each leaf. The boxes of one leaf are similar."""
        self._root = self._build(np.arange(len(boxes))) if len(boxes) else None

    def _build(self, rows: Array) -> "_Node":
        """Return the subtree that holds these rows."""
        boxes = self._boxes[rows]
        low, high = boxes.min(0), boxes.max(0)
        if len(rows) <= _LEAF_SIZE:
            self.leaves.append(rows)
            return _Node(low.tolist(), high.tolist(), rows, ())
        half = len(rows) // 2
        rows = rows[np.argpartition(boxes[:, (high - low).argmax()], half)]
        return _Node(low.tolist(), high.tolist(), rows, (self._build(rows[:half]), self._build(rows[half:])))

    def within(self, low: Sequence[float], high: Sequence[float]) -> Array:
        """Return the rows of all boxes whose `ordered_corners` lie from `low` to `high`, and of some similar boxes."""
        matches = [np.empty(0, int)]
        stack = [self._root] if self._root else []
        while stack:
            node = stack.pop()
            if _at_most(low, node.high) and _at_most(node.low, high):
                if not node.children or (_at_most(low, node.low) and _at_most(node.high, high)):
                    matches.append(node.rows)
                else:
                    stack += node.children
        return np.concatenate(matches)

    def near(self, box: Sequence[float]) -> Array:
        """Return the rows of all boxes that touch `box`, and of some similar boxes. Its corners must be in order."""
        left, top, right, bottom = box
        return self.within((-math.inf, -math.inf, left, top), (right, bottom, math.inf, math.inf))


class _Node(NamedTuple):
    """A node of a `BoxTree`. `low` and `high` are the minimum and maximum of each coordinate of its boxes."""

    low: list[float]
    high: list[float]
    rows: Array
    children: "tuple[_Node, ...]"


def _at_most(a: Sequence[float], b: Sequence[float]) -> bool:
    """Return True if each of the four values of `a` is at most the matching value of `b`."""
    return a[0] <= b[0] and a[1] <= b[1] and a[2] <= b[2] and a[3] <= b[3]


def ordered_corners(boxes: Array) -> Array:
    """Return the boxes as finite float64 values, with x1 <= x2 and y1 <= y2."""
    finite = np.fmin(np.fmax(boxes.astype(float), -1e150), 1e150)  # fmin and fmax also replace NaN
    return np.hstack([np.minimum(finite[:, :2], finite[:, 2:]), np.maximum(finite[:, :2], finite[:, 2:])])


def _ordered(box: Sequence[float]) -> tuple[float, float, float, float]:
    """Return the box with finite coordinates, x1 <= x2 and y1 <= y2."""
    x1, y1, x2, y2 = (0 if math.isnan(value) else min(max(value, -_MAX_COORDINATE), _MAX_COORDINATE) for value in box)
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def _cells(box: Sequence[float], side: float) -> tuple[range, range]:
    """Return the columns and the rows that the box covers, in a grid whose cells have this side."""
    left, top, right, bottom = (math.floor(value / side) for value in box)
    return range(left, right + 1), range(top, bottom + 1)
