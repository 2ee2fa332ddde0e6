"""Finds the grid that some rows were predicted on, which also gives the input size.

Decoded boxes lie near their own cells, even in the background. Raw values are similar from one line of a grid to the
next, so their autocorrelation is high at a lag of the grid's width.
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
from detectpp.evidence.sample import MANY_ROWS, Sample, correlations, scattered, subsample
from detectpp.models.spec import Arrangement, RowOrder

_PROBED_ROWS = 96
_MAX_CELL_DISTANCE = 0.14
"""Limit on the mean distance of decoded centres from their cells, as a fraction of the input. Networks: up to 0.07."""
NO_CORRELATION, CLEAR_CORRELATION = 0.1, 0.3
"""The autocorrelation at a grid's true width is 0.17 or more, and mostly above 0.4. At other widths it is about 0."""
_WEAK_CORRELATION = 0.3
"""Relative to the highest autocorrelation. On pictures of repeated objects, the true width reaches 0.42 or more."""
_TREND, _NO_TREND = 0.96, 0.8
"""Limits on the correlation of y with the row index. Decoded boxes: 0.98 and up. Raw values: mostly under 0.7."""


class DecodedGrid(NamedTuple):
    """A pyramid in one order of rows, with the cell positions of a sample of its rows."""

    pyramid: Pyramid
    rows: Array  # the indices of the sampled rows
    cells: Array  # the centres of their cells, as x and y in fractions of the input


def followed_grid(
    sample: Sample, fitting: Sequence[Pyramid], box_form: str | None, normalized: bool, given: Size | None
) -> DecodedGrid | None:
    """Return the grid whose cells the decoded boxes lie near, or None.

    The given input size is tried first, and unusual strides last.
    """
    rows = scattered(sample.binding.rows, _PROBED_ROWS)
    if not sample.has_many_rows or not (intact := sample.intact[rows]).any():
        return None
    boxes = sample.box_fields(sample.parts[0], rows[intact])
    centres = boxes[:, :2] if box_form == "cxcywh" else (boxes[:, :2] + boxes[:, 2:]) / 2
    centres = centres[:, ::-1] if box_form == "yxyx" else centres

    def cell_distance(grid: DecodedGrid) -> float:
        """Return the mean distance of centres from their cells. It is capped, so that large boxes do not dominate."""
        fractions = centres if normalized else centres / np.flip(grid.pyramid.input_size or 1)
        return float(np.abs(fractions - grid.cells[intact]).max(1).clip(max=3 * _MAX_CELL_DISTANCE).mean())

    def priority(pyramid: Pyramid) -> tuple[bool, bool]:
        return pyramid.input_size != given, pyramid.rarity >= UNUSUAL_STRIDES

    for _, group in groupby(sorted(fitting, key=priority), priority):
        nearest = min((grid for pyramid in group for grid in grids_of(pyramid)), key=cell_distance)
        if cell_distance(nearest) < _MAX_CELL_DISTANCE:
            return nearest
    return None


@lru_cache(maxsize=1024)
def grids_of(pyramid: Pyramid) -> list[DecodedGrid]:
    """Return a pyramid's grids for each order of levels and priors. A model of decoded rows need not state these."""
    assert pyramid.input_size
    levels = np.array([(*level.grid(pyramid.input_size), level.priors_per_cell) for level in pyramid.levels])
    row_orders = list(RowOrder) if levels[:, 2].max() > 1 else [RowOrder.CELL_MAJOR]
    grids = []
    for ordered_levels, row_order in product((levels, levels[::-1]), row_orders):
        counts = ordered_levels.prod(1)
        rows = scattered(counts.sum(), _PROBED_ROWS)
        level_of_row = np.searchsorted(counts.cumsum(), rows, side="right")
        row_in_level = rows - (counts.cumsum() - counts)[level_of_row]
        height, width, priors = ordered_levels[level_of_row].T
        cells = row_in_level // priors if row_order == RowOrder.CELL_MAJOR else row_in_level % (height * width)
        y, x = divmod(cells, width)
        grids.append(DecodedGrid(pyramid, rows, np.column_stack([(x + 0.5) / width, (y + 0.5) / height])))
    return grids


def moves_with_rows(sample: Sample) -> bool | None:
    """Return True if the boxes' y grows with the row index, False if it does not, and None if that is unclear.

    This works without knowing the grid. The finest grid is at the start or the end of the rows. It has most of them, or
    about a fifth of them for each of several priors.
    """
    if not sample.has_many_rows:
        return None
    part = sample.parts[0]
    ys = sample.fields(part, part.views.box_first, 2)[:, 1:]
    lengths = [length for length in (part.rows // 5, 7 * part.rows // 10, part.rows) if 2 * length >= MANY_ROWS]
    runs = [subsample(rows) for length in lengths for rows in (ys[:length], ys[-length:])]
    trend = max((correlations(rows, np.arange(len(rows)))[0] for rows in runs), default=_NO_TREND)
    if trend > _TREND:
        return True
    return False if trend < _NO_TREND else None


def finest_grid(sample: Sample, pyramid: Pyramid) -> tuple[Array, int]:
    """Return the row indices of the finest grid's first prior, within the first part, and that grid's width."""
    part, export = sample.parts[0], sample.binding.export
    if export.arrangement == Arrangement.MAPS:
        return np.arange(0, part.rows, part.priors_per_cell), part.tensor_axes[0].width
    assert pyramid.input_size
    finest = pyramids.finest_first(pyramid.levels)[0]
    height, width = pyramid.levels[finest].grid(pyramid.input_size)
    if export.is_by_level:
        return np.arange(0, part.rows, part.priors_per_cell), width
    step = pyramid.levels[finest].priors_per_cell if export.row_order == RowOrder.CELL_MAJOR else 1
    first_row = sum(pyramids.row_counts(pyramid.levels[:finest], pyramid.input_size))
    return first_row + step * np.arange(height * width), width


def _finest_boxes(sample: Sample, rows: Array) -> Array:
    """Return a few of the box fields of the finest grid's cells."""
    part = sample.parts[0]

    def read() -> Array:
        return sample.box_fields(part, rows)[:, :: sample.binding.widths.bins // 2 | 1]

    return sample.cached(
        ("finest", rows[0], rows[-1], len(rows), sample.binding.widths.bins), part, part.views[0], read
    )


def width_correlation(sample: Sample, pyramid: Pyramid) -> float | None:
    """Return the autocorrelation of raw box values at a lag of the finest grid's width, or None for too few rows."""
    is_map = sample.binding.export.arrangement == Arrangement.MAPS
    if not sample.has_many_rows or not (is_map or (pyramid.levels and pyramid.input_size)):
        return None
    rows, width = finest_grid(sample, pyramid)
    if len(rows) <= MANY_ROWS or not 4 <= width <= len(rows) // 4:
        return None
    return _autocorrelation(_finest_changes(sample, rows), width)


def _finest_changes(sample: Sample, rows: Array) -> Array:
    """Return the differences between adjacent cells of the finest grid, scaled to a mean of 0 and a variance of 1."""
    part = sample.parts[0]

    def measure() -> Array:
        changes = np.diff(_finest_boxes(sample, rows), axis=0)  # the values themselves would correlate at any short lag
        changes = np.sign(changes) * np.sqrt(np.abs(changes))  # so that a few large differences do not dominate
        return np.ascontiguousarray((changes - changes.mean(0)) / (changes.std(0) + 1e-20))

    return sample.cached(
        ("changes", rows[0], rows[-1], len(rows), sample.binding.widths.bins), part, part.views[0], measure
    )


def _autocorrelation(changes: Array, lag: int) -> float:
    return float(np.vdot(changes[lag:], changes[:-lag]) / changes[lag:].size)


def possible_inputs(sample: Sample, fitting: Sequence[Pyramid]) -> list[Pyramid]:
    """Return the pyramids that the raw values do not rule out.

    A picture of repeated objects correlates at other widths too, so the highest autocorrelation proves nothing. A width
    is ruled out only if its autocorrelation is weak, or if each line of its grid is really several shorter lines.
    """
    measured = [width_correlation(sample, pyramid) for pyramid in fitting]
    highest = max(filter(None, measured), default=0)
    if highest < CLEAR_CORRELATION:
        return list(fitting)
    plausible = [
        pyramid
        for pyramid, correlation in zip(fitting, measured, strict=True)
        if correlation is None or correlation > _WEAK_CORRELATION * highest
    ]
    widths = {finest_grid(sample, pyramid)[1] for pyramid in plausible}
    return [pyramid for pyramid in plausible if not any(_joins_lines(sample, pyramid, width) for width in widths)]


def _joins_lines(sample: Sample, pyramid: Pyramid, narrower: int) -> bool:
    """Return True if each line of this grid is really several lines of a grid that is `narrower` cells wide.

    The edges of the narrower grid then show as vertical seams. Closely repeated objects look like seams too, but they
    also correlate at shorter lags.
    """
    rows, width = finest_grid(sample, pyramid)
    if width == narrower or width % narrower or len(rows) < 4 * width:
        return False
    boxes = _finest_boxes(sample, rows)
    if _edge_change_ratio(boxes, narrower) >= _edge_change_ratio(boxes, width):
        return False
    changes = _finest_changes(sample, rows)
    at_shorter_lags = max((_autocorrelation(changes, lag) for lag in range(3, narrower - 2)), default=0)
    return _autocorrelation(changes, narrower) > 2 * at_shorter_lags


def _edge_change_ratio(boxes: Array, width: int) -> float:
    """Return the change down a grid's side edges, divided by the jump between lines. It is low at the true width."""
    grid = boxes.reshape(-1, width, boxes.shape[1])
    down_the_edges = np.abs(np.diff(grid[:, [0, -1]], axis=0)).mean()
    between_lines = np.abs(grid[1:, 0] - grid[:-1, -1]).mean()
    return float(down_the_edges / (between_lines + 1e-20))
