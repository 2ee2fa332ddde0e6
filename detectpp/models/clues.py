"""What a frame's values tell of their own meaning. A few damaged values never sway an answer."""

from collections.abc import Sequence

import numpy as np

from detectpp.arrays import Array
from detectpp.devices.reference.candidates import Rows
from detectpp.devices.search import Head, Quant, View
from detectpp.geometry import Size

_MANY = 100
"""More rows than this show a trend by design, not by chance."""


class Clues:
    """Reads the first image that has something to say. `blank` records that a question found nothing."""

    def __init__(self, tensors: Sequence[Array], quant: Sequence[Quant], batch: int) -> None:
        self.tensors, self.quant, self.batch = tensors, quant, batch
        self.blank = False

    def fields(self, head: Head, view: View, count: int) -> Array:
        """`(rows, count)`, with 0 for what is not finite."""
        for image in range(self.batch if head.rows else 0):
            values = Rows(head, self.tensors, self.quant, image).read(view, count)
            values[~np.isfinite(values)] = 0
            if values.any():
                return values
        return np.zeros((head.rows, count), np.float32)

    def _telling(self, values: Array) -> Array:
        self.blank |= not values.any()
        return np.extract(values, values)

    def outside_unit(self, parts: Sequence[tuple[Head, View, int]]) -> bool:
        """Whether these fields are no probabilities. Quantised ones may stray by a step."""
        strays, total = 0, 0
        for head, view, count in parts:
            margin = self.quant[view.tensor].scale * 1.01 if self.tensors[view.tensor].dtype.kind != "f" else 1e-3
            values = self.fields(head, view, count)
            strays += int(np.count_nonzero((values < -margin) | (values > 1 + margin)))
            total += int(np.count_nonzero(values))
        self.blank |= not total
        return strays * 100 > total

    def reach(self, values: Array) -> float:
        """How large some coordinates get."""
        telling = self._telling(values)
        return float(np.quantile(np.abs(telling), 0.9)) if telling.size else 0.0

    def often_negative(self, values: Array) -> bool:
        telling = self._telling(values)
        return bool(np.count_nonzero(telling < 0) * 10 > telling.size)


def are_whole(values: Array, slack: float) -> bool:
    return bool(np.count_nonzero((np.abs(values - np.rint(values)) > slack) | (values < -slack)) * 20 <= values.size)


def are_corners(boxes: Array, least: int = _MANY) -> bool:
    """Whether nearly every row's last two numbers exceed its first two, which few sizes do to their centres."""
    boxes = boxes[boxes.any(1)]
    return len(boxes) >= least and bool(np.mean((boxes[:, 2:] >= boxes[:, :2]).all(1)) > 0.95)


def sweep_down(boxes: Array) -> bool:
    """Whether the first rows move down the picture, as decoded boxes follow their cells."""
    down = boxes[: len(boxes) // 5, 1].astype(np.float64)
    return len(down) > _MANY and down.std() > 0 and bool(np.corrcoef(down, np.arange(len(down)))[0, 1] > 0.8)


def are_products(objectness: Array, scores: Array) -> bool:
    """Whether class scores were already multiplied by the objectness, and so never exceed it."""
    return len(np.unique(objectness)) > _MANY and bool((scores <= objectness).all())


def size_behind(centres: Array, sizes: Sequence[Size], stride: int, normalized: bool) -> Size | None:
    """The one of `sizes` whose finest grid the first decoded boxes follow, if they clearly follow one."""
    misses = []
    for height, width in sizes:
        cells = np.indices((height // stride, width // stride))[::-1].reshape(2, -1).T
        found = centres[: len(cells)] * ((width, height) if normalized else 1)
        misses.append(np.median(np.abs(found - (cells + 0.5) * stride).max(1)) / min(height, width))
    return sizes[int(np.argmin(misses))] if misses and min(misses) < 0.08 else None
