"""Proofs of the grid behind some rows, which also show the input's size.

Decoded boxes lie near their own cells, even in the background. Raw values are alike from one row of a grid to the
next, so they echo at a distance of the grid's width.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.decoding import pyramids
from detectpp.decoding.pyramids import UNUSUAL_STRIDES, Pyramid
from detectpp.evidence.sample import MANY_ROWS, Sample, correlations, evenly, scattered
from detectpp.models.spec import Arrangement, RowOrder

_PROBED_ROWS = 96
_FARTHEST_FROM_CELL = 0.14
"""The mean distance of decoded centres from their cells, as a share of the input. Networks: up to 0.07."""
NO_ECHO, CLEAR_ECHO = 0.1, 0.3
"""The echo at a grid's own width is 0.17 and up, and mostly above 0.4. At an unrelated width it is about 0."""
_FAINT_ECHO = 0.3
"""As a share of the loudest. On pictures of repeated objects, the grid's own width has 0.42 or more."""
_TREND, _NO_TREND = 0.96, 0.8
"""The correlation of y with the number of the row. Decoded boxes: 0.98 and up. Raw values: mostly under 0.7."""


class DecodedGrid(NamedTuple):
    pyramid: Pyramid
    rows: Array  # some rows, evenly chosen
    cells: Array  # the centres of their cells, as x and y in fractions of the input


def followed_grid(
    sample: Sample, fitting: Sequence[Pyramid], box_form: str | None, normalized: bool, given: Size | None
) -> DecodedGrid | None:
    """Return the grids that decoded boxes follow, if any. A given size is tried first, and other strides last."""
    rows = scattered(sample.binding.rows, _PROBED_ROWS)
    if not sample.has_many_rows or not (intact := sample.intact[rows]).any():
        return None
    boxes = sample.box_fields(sample.parts[0], rows[intact])
    centres = boxes[:, :2] if box_form == "cxcywh" else (boxes[:, :2] + boxes[:, 2:]) / 2
    centres = centres[:, ::-1] if box_form == "yxyx" else centres

    def miss(grid: DecodedGrid) -> float:
        """A few large boxes count no more than cells of another grid would."""
        shares = centres if normalized else centres / np.flip(grid.pyramid.input_size or 1)
        return float(np.abs(shares - grid.cells[intact]).max(1).clip(max=3 * _FARTHEST_FROM_CELL).mean())

    def turn(pyramid: Pyramid) -> tuple[bool, bool]:
        return pyramid.input_size != given, pyramid.rarity >= UNUSUAL_STRIDES

    for _, alike in groupby(sorted(fitting, key=turn), turn):
        nearest = min((grid for pyramid in alike for grid in grids_of(pyramid)), key=miss)
        if miss(nearest) < _FARTHEST_FROM_CELL:
            return nearest
    return None


@lru_cache(maxsize=1024)
def grids_of(pyramid: Pyramid) -> list[DecodedGrid]:
    """Return a pyramid's grids in each order of levels and of priors, which a model of decoded rows need not state."""
    assert pyramid.input_size
    levels = np.array([(*level.grid(pyramid.input_size), level.priors_per_cell) for level in pyramid.levels])
    found = []
    for ordered, order in product(
        (levels, levels[::-1]), RowOrder if levels[:, 2].max() > 1 else [RowOrder.CELL_MAJOR]
    ):
        counts = ordered.prod(1)
        rows = scattered(counts.sum(), _PROBED_ROWS)
        at = np.searchsorted(counts.cumsum(), rows, side="right")
        within, (height, width, priors) = rows - (counts.cumsum() - counts)[at], ordered[at].T
        y, x = divmod(within // priors if order == RowOrder.CELL_MAJOR else within % (height * width), width)
        found.append(DecodedGrid(pyramid, rows, np.column_stack([(x + 0.5) / width, (y + 0.5) / height])))
    return found


def moves_with_rows(sample: Sample) -> bool | None:
    """Return whether the boxes move down the picture with their rows, on whatever grid; or None if that is unclear.

    The finest grid is at one end. It has most of the rows, or a fifth of them for each of several priors.
    """
    if not sample.has_many_rows:
        return None
    part = sample.parts[0]
    down = sample.fields(part, part.views.box_first, 2)[:, 1:]
    lengths = [length for length in (part.rows // 5, 7 * part.rows // 10, part.rows) if 2 * length >= MANY_ROWS]
    runs = [evenly(rows) for length in lengths for rows in (down[:length], down[-length:])]
    trend = max((correlations(rows, np.arange(len(rows)))[0] for rows in runs), default=_NO_TREND)
    return True if trend > _TREND else False if trend < _NO_TREND else None


def finest_grid(sample: Sample, pyramid: Pyramid) -> tuple[Array, int]:
    """Return the first part's rows that hold the finest grid's first prior, and that grid's width."""
    part, export = sample.parts[0], sample.binding.export
    if export.arrangement == Arrangement.MAPS:
        return np.arange(0, part.rows, part.priors_per_cell), part.blocks[0].width
    assert pyramid.input_size
    at = pyramids.finest_first(pyramid.levels)[0]
    height, width = pyramid.levels[at].grid(pyramid.input_size)
    if export.is_by_level:
        return np.arange(0, part.rows, part.priors_per_cell), width
    step = pyramid.levels[at].priors_per_cell if export.row_order == RowOrder.CELL_MAJOR else 1
    return sum(pyramids.row_counts(pyramid.levels[:at], pyramid.input_size)) + step * np.arange(height * width), width


def _finest_boxes(sample: Sample, rows: Array) -> Array:
    """Return a few of the box fields of the finest grid's cells."""
    part = sample.parts[0]

    def read() -> Array:
        return sample.box_fields(part, rows)[:, :: sample.binding.widths.bins // 2 | 1]

    return sample.once(("finest", rows[0], rows[-1], len(rows), sample.binding.widths.bins), part, part.views[0], read)


def echo(sample: Sample, pyramid: Pyramid) -> float | None:
    """Return how alike raw values are at a distance of the finest grid's width, or None if there are too few."""
    is_map = sample.binding.export.arrangement == Arrangement.MAPS
    if not sample.has_many_rows or not (is_map or (pyramid.levels and pyramid.input_size)):
        return None
    rows, width = finest_grid(sample, pyramid)
    if len(rows) <= MANY_ROWS or not 4 <= width <= len(rows) // 4:
        return None
    return _echo(_changes(_finest_boxes(sample, rows)), width)


def _changes(boxes: Array) -> Array:
    """Return the changes from each cell to the next, with a mean of 0 and a variance of 1."""
    changes = np.diff(boxes, axis=0)  # since cells that are merely near are alike too
    changes = np.sign(changes) * np.sqrt(np.abs(changes))  # so that a few large ones do not decide
    return np.ascontiguousarray((changes - changes.mean(0)) / (changes.std(0) + 1e-20))


def _echo(changes: Array, distance: int) -> float:
    return float(np.vdot(changes[distance:], changes[:-distance]) / changes[distance:].size)


def possible_inputs(sample: Sample, fitting: Sequence[Pyramid]) -> list[Pyramid]:
    """Return those of some inputs that raw rows do not rule out.

    A picture of repeated objects echoes at other widths too, so the loudest echo proves nothing. A width is out only
    if it has hardly any, or if each of its rows is really several.
    """
    echoes = [echo(sample, pyramid) for pyramid in fitting]
    loudest = max(filter(None, echoes), default=0)
    if loudest < CLEAR_ECHO:
        return list(fitting)
    heard = [each for each, own in zip(fitting, echoes, strict=True) if own is None or own > _FAINT_ECHO * loudest]
    widths = {finest_grid(sample, each)[1] for each in heard}
    return [each for each in heard if not any(_joins_rows(sample, each, narrower) for narrower in widths)]


def _joins_rows(sample: Sample, pyramid: Pyramid, narrower: int) -> bool:
    """Return True if each row of this grid is really several of a narrower one, whose edges then run down it.

    Objects that repeat closely would pass for such edges, but they echo at shorter distances too.
    """
    rows, width = finest_grid(sample, pyramid)
    if width == narrower or width % narrower or len(rows) < 4 * width:
        return False
    boxes = _finest_boxes(sample, rows)
    if _seam(boxes, narrower) >= _seam(boxes, width):
        return False
    changes = _changes(boxes)
    return _echo(changes, narrower) > 2 * max((_echo(changes, each) for each in range(3, narrower - 2)), default=0)


def _seam(boxes: Array, width: int) -> float:
    """Return how much values change down the edges of a grid of this width, over how much from edge to edge."""
    grid = boxes.reshape(-1, width, boxes.shape[1])
    return float(
        np.abs(np.diff(grid[:, [0, -1]], axis=0)).mean() / (np.abs(grid[1:, 0] - grid[:-1, -1]).mean() + 1e-20)
    )
