"""Lists the levels of a generated decoder as grids of cells, so that it can compute priors and not store them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from detectpp.core.vocabulary import PriorSource
from detectpp.decoding import priors
from detectpp.decoding.reading import Reading
from detectpp.devices.decode_plan import Head, View, Views
from detectpp.models.spec import RowOrder


class Grid(NamedTuple):
    """One level of a generated decoder."""

    head: Head
    is_prior_major: bool = False  # rows are ordered by prior and then by cell, which matters for ties
    clips_priors: bool = False  # the priors' corners are clipped to the input


def grids_of(reading: Reading) -> Sequence[Grid]:
    """Return a grid for each of the plan's heads. A head that concatenates several grids is split into them."""
    heads = reading.plan.heads
    if heads[0].source == PriorSource.TABLE and not reading.spec.priors.table:
        return list(_split_by_level(reading, heads[0]))
    return [Grid(head) for head in heads]


def _split_by_level(reading: Reading, joined: Head) -> Iterator[Grid]:
    spec, size, first_row = reading.spec, reading.input_size or (1, 1), 0
    is_prior_major = reading.binding.export.row_order != RowOrder.CELL_MAJOR
    for level in reading.pyramid.levels:
        (height, width), count = level.grid(size), level.priors_per_cell
        steps = (1, height * width) if is_prior_major else (count, 1)
        views = Views._make(view and _of_grid(view, first_row, *steps) for view in joined.views)
        step_x, step_y = priors.step_of(spec, level, (height, width), size)
        first_cell = priors.first_cell(spec, level, (height, width), size)
        head = replace(joined, height=height, width=width, priors_per_cell=count, views=views, priors=first_cell)
        head = replace(head, source=PriorSource.GRID, step_x=step_x, step_y=step_y)
        yield Grid(head, is_prior_major, spec.priors.clip_of(level) == "corners")
        first_row += head.rows


def _of_grid(view: View, first_row: int, rows_per_cell: int, rows_per_prior: int) -> View:
    """Return the part of a view of concatenated rows that belongs to one grid."""
    row_step = view.cell_step
    return view._replace(
        start=view.start + first_row * row_step,
        cell_step=rows_per_cell * row_step,
        prior_step=rows_per_prior * row_step,
    )
