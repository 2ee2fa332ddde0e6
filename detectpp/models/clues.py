"""What a frame's values tell of their own meaning. A few damaged values never sway an answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detectpp.arrays import Array
from detectpp.devices.reference.candidates import Rows
from detectpp.devices.reference.maths import sigmoid, softmax
from detectpp.devices.search import Head, Quant, View
from detectpp.geometry import Size

_MANY = 100
"""More rows than this show a trend by design, not by chance."""


class Clues:
    """Reads the first image that has something to say. `blank` records that a question found nothing."""

    def __init__(self, tensors: Sequence[Array], quant: Sequence[Quant], batch: int, only: int | None = None) -> None:
        self.tensors, self.quant = tensors, quant
        self._images = range(batch) if only is None else [only]
        self._read: dict[tuple[View, int], Array] = {}
        self.blank = False

    def fields(self, head: Head, view: View, count: int) -> Array:
        """`(rows, count)`, with 0 for what is not finite."""
        if (view, count) not in self._read:
            values = np.zeros((head.rows, count), np.float32)
            for image in self._images if head.rows else ():
                values = Rows(head, self.tensors, self.quant, image).read(view, count)
                if not np.isfinite(values).all():
                    values = np.where(np.isfinite(values), values, 0)
                if _has_any(values):
                    break
            self._read[view, count] = values
        return self._read[view, count]

    def probabilities(self, head: Head, background: int) -> Array:
        """`(rows, classes)`: the scores that the head's activation gives."""
        scores = self.fields(head, head.scores, head.num_classes)
        objectness = self.fields(head, head.objectness, 1) if head.objectness else None
        with np.errstate(all="ignore"):
            if head.logits:
                scores = softmax(scores, axis=1) if head.softmax else sigmoid(scores)
            if objectness is not None:
                scores = scores * (sigmoid(objectness) if head.logits else objectness)
        return np.delete(scores, background, axis=1) if background >= 0 else scores

    def _telling(self, values: Array) -> Array:
        self.blank |= not values.any()
        return np.extract(values, values)

    def outside_unit(self, parts: Sequence[tuple[Head, View, int]], or_above: bool = True) -> bool:
        """Whether these fields are no probabilities: below 0, or above 1. Quantised ones may stray by a step."""
        strays, read = 0, [self.fields(*part) for part in parts]
        for (_, view, _), values in zip(parts, read, strict=True):
            margin = self.quant[view.tensor].scale * 1.01 if self.tensors[view.tensor].dtype.kind != "f" else 1e-3
            low, high = -margin, 1 + margin if or_above else np.inf
            if values.min(initial=0) < low or values.max(initial=0) > high:
                strays += int(np.count_nonzero((values < low) | (values > high)))
        self.blank |= not any(map(_has_any, read))
        return strays > 0 and strays * 100 > sum(int(np.count_nonzero(values != 0)) for values in read)

    def reach(self, values: Array) -> float:
        """How large some coordinates get."""
        telling = self._telling(values)
        return float(quantile(np.abs(telling), 0.9)) if telling.size else 0.0

    def often_negative(self, values: Array) -> bool:
        telling = self._telling(values)
        return bool(np.count_nonzero(telling < 0) * 10 > telling.size)


def _has_any(values: Array) -> bool:
    """As `any`, which is several times slower on floats."""
    return bool(values.max(initial=0) or values.min(initial=0))


def quantile(values: Array, fraction: float = 0.5) -> Any:
    """Along the first axis, without interpolation. NumPy's own spends a tenth of a short run on an import."""
    at = round(fraction * (len(values) - 1))
    return np.partition(values, at, axis=0)[at]


def are_whole(values: Array, slack: float) -> bool:
    return bool(np.count_nonzero((np.abs(values - np.rint(values)) > slack) | (values < -slack)) * 20 <= values.size)


def are_corners(boxes: Array, least: int = _MANY) -> bool:
    """Whether nearly every row's last two numbers exceed its first two, which few sizes do to their centres."""
    boxes = boxes[boxes.any(1)]
    return len(boxes) >= least and bool(np.mean((boxes[:, 2:] >= boxes[:, :2]).all(1)) > 0.95)


def _follow(columns: Array, trend: Array) -> Array:
    """Which columns rise with a trend, by their correlation."""
    a, b = columns - columns.mean(0, dtype=np.float64), trend - trend.mean(dtype=np.float64)
    return np.asarray(b @ a > 0.8 * np.sqrt((a * a).sum(0) * (b @ b)))


def sweep_down(boxes: Array) -> bool:
    """Whether the first rows move down the picture, as decoded boxes follow their cells."""
    down = boxes[: len(boxes) // 5, 1:2]
    return len(down) > _MANY and bool(_follow(down, np.arange(len(down)))[0])


def keypoints_in(fields: Array, boxes: Array) -> tuple[int, int] | None:
    """Where keypoints start among some fields, and the size of each: they lie near their boxes."""
    if len(fields) <= _MANY:
        return None
    sample = slice(None, None, len(fields) // 400 | 1)
    across, down = (_follow(fields[sample], boxes[sample, axis]) for axis in (0, 1))
    starts = (np.flatnonzero(across[1:-1] & down[2:]) + 1).tolist()
    return (starts[0], 2 if starts[0] + 2 in (fields.shape[1], *starts) else 3) if starts else None


def are_products(objectness: Array, scores: Array) -> bool:
    """Whether class scores were already multiplied by the objectness, and so never exceed it."""
    return len(set(objectness.flat)) > _MANY and bool((scores <= objectness).all())


def is_doubled(scores: Array) -> bool:
    """Whether a sigmoid was applied to probabilities."""
    if scores.max() > 0.736 or ((scores != 0) & (scores < 0.495)).any():  # 0 is what became of NaN
        return False
    return bool(np.count_nonzero(scores) > _MANY)


def is_collapsed(scores: Array, boxes: Array) -> bool:
    """Whether the scores take a level or two, while the boxes vary as a real network's do."""
    return bool(np.count_nonzero(boxes[:, 0]) > _MANY and _levels(scores) <= 2 and len(set(boxes[:, 0].tolist())) > 30)


def _levels(values: Array) -> int:
    """How many different values there are, up to three."""
    low, high = values.min(), values.max()
    return 1 + int(low != high) + int(((values != low) & (values != high)).any())


def are_idle_scores(values: Array) -> bool:
    """Whether these fields are nearly always off, as the scores of classes are."""
    usual = quantile(values[:: max(len(values) // 500, 1)]).max()
    return bool(usual < -4 or (values.min() > -0.03 and values.max() < 1.03 and usual < 0.005))


def is_objectness(fields: Array) -> bool | None:
    """Whether the first of some activated scores is an objectness, or None if they cannot tell.

    Beside one, classes are conditional: they are on even where there is no object.
    """
    first, best = fields[:, 0], fields[:, 1:].max(1)
    if not fields.any() or fields.min() < -0.1 or is_doubled(fields):
        return None
    if quantile(best) > 0.02 and quantile(best) > 5 * quantile(first) and len(fields) > _MANY:
        return True
    is_on = first > 0.25
    return None if quantile(best) > 0.02 or (is_on.any() and np.mean(best[is_on] > 0.25) > 0.8) else False


def size_behind(centres: Array, sizes: Sequence[Size], stride: int, normalized: bool) -> Size | None:
    """The one of `sizes` whose finest grid the first decoded boxes follow, if they clearly follow one."""
    misses = []
    for height, width in sizes:
        sample = np.arange(0, count := height * width // stride**2, count // 500 | 1)
        cells = np.column_stack(divmod(sample, width // stride)[::-1])
        found = centres[sample] * ((width, height) if normalized else 1)
        misses.append(quantile(np.abs(found - (cells + 0.5) * stride).max(1)) / min(height, width))
    return sizes[int(np.argmin(misses))] if misses and min(misses) < 0.08 else None
