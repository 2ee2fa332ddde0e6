"""Lists the grids that a match's rows could lie on, and locates each row on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import ceil, log, prod
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.decoding import priors, pyramids
from detectpp.decoding.binding import Binding
from detectpp.decoding.pyramids import Pyramid
from detectpp.fitting.examples import Example
from detectpp.fitting.match import Match
from detectpp.fitting.probes import MOST_PRIORS
from detectpp.models.spec import Arrangement, Level, ModelSpec, Priors, RowOrder, Step

_STRIDES = (4, 8, 16, 32, 64, 128, 256, 512)
_STRIDE_SETS = sorted(
    (_STRIDES[first:stop] for first in range(4) for stop in range(first + 1, min(first + 6, len(_STRIDES)) + 1)),
    key=lambda strides: (abs(log(strides[-1] / 32)), abs(len(strides) - 3)),
)
"""Runs of consecutive strides, the most common first."""
_MOST_SIZES = 8  # input sizes to try for one number of rows
_MOST_UNEVEN = 40  # ways to give the levels of one stride set different numbers of priors


class Grids(NamedTuple):
    """One hypothesis about the grids: their strides, their priors per cell, and the order of their rows."""

    levels: tuple[Level, ...]  # in the order of the rows, with only strides and points
    sizes: tuple[Size, ...]  # of each example's input
    order: RowOrder = RowOrder.CELL_MAJOR
    step: Step = Step.STRIDE

    def locate(self, example_index: int, binding: Binding, rows: Array) -> Array:
        """Return `(rows, 6)`: each row's level, prior (across all levels), cell x and y, and step in x and y."""
        size, spec = self.sizes[example_index], ModelSpec(priors=Priors(step=self.step))
        shapes = [level.grid(size) for level in self.levels]
        if binding.export.arrangement == Arrangement.MAPS:
            shapes = _map_shapes(binding)
        counts = np.array([level.points for level in self.levels])
        cells, widths = np.prod(shapes, axis=1), np.array(shapes)[:, 1]
        steps = np.array([priors.step_of(spec, *pair, size) for pair in zip(self.levels, shapes, strict=True)])
        level = np.searchsorted(np.cumsum(cells * counts), rows, side="right")
        row_in_level = rows - (np.cumsum(cells * counts) - cells * counts)[level]
        is_by_cell = self.order == RowOrder.CELL_MAJOR or binding.parts[0].priors_per_cell > 1
        if is_by_cell:
            cell, prior = divmod(row_in_level, counts[level])
        else:
            prior, cell = divmod(row_in_level, cells[level])
        first_priors = np.cumsum(counts) - counts
        return np.column_stack([level, first_priors[level] + prior, *divmod(cell, widths[level])[::-1], steps[level]])


def _map_shapes(binding: Binding) -> list[Size]:
    return [(part.tensor_axes[0].height, part.tensor_axes[0].width) for part in binding.parts]


def candidates(match: Match) -> Iterator[Grids]:
    """Yield the possible grids. Where a stride does not divide the input, also try the other rules for the step."""
    is_maps = match.bindings[0].export.arrangement == Arrangement.MAPS
    for grids in _for_maps(match) if is_maps else _for_rows(match):
        yield grids
        if any(side % (level.stride or 1) for size in grids.sizes for side in size for level in grids.levels):
            yield from (grids._replace(step=step) for step in (Step.DIVIDED, Step.WHOLE))


def _for_maps(match: Match) -> Iterator[Grids]:
    """Yield the grids for feature maps. Strides are powers of two, or else come from a known input size."""
    shapes = list(map(_map_shapes, match.bindings))
    known_sizes = [example.answer.input_size for example in match.examples]
    ratios = [2 ** round(log(max(shapes[0][0]) / max(shape), 2)) for shape in shapes[0]]
    choices: list[Sequence[float]] = [[finest * ratio for ratio in ratios] for finest in _STRIDES[:5]]
    choices.sort(key=lambda strides: abs(log(strides[0] / max(32 / ratios[-1], 8))))
    if known_sizes[0]:
        choices.append([ceil(max(known_sizes[0]) / max(shape)) for shape in shapes[0]])
    for strides in dict.fromkeys(map(tuple, choices)):
        guesses = [(round(maps[0][0] * strides[0]), round(maps[0][1] * strides[0])) for maps in shapes]
        sizes = tuple(size or guess for size, guess in zip(known_sizes, guesses, strict=True))
        errors = (abs(np.divide.outer(size, strides).T - maps) for size, maps in zip(sizes, shapes, strict=True))
        if all((error_in_cells < 1).all() for error_in_cells in errors):
            parts = zip(strides, match.bindings[0].parts, strict=True)
            yield Grids(tuple(Level(stride, points=part.priors_per_cell) for stride, part in parts), sizes)


def _for_rows(match: Match) -> Iterator[Grids]:
    """Yield the grids for tables of rows: each set of strides and priors per cell that gives the number of rows."""
    parts, known_size = match.bindings[0].parts, match.examples[0].answer.input_size
    for strides in _STRIDE_SETS:
        if len(parts) not in (1, len(strides)):
            continue
        prior_counts = [(count,) * len(strides) for count in range(1, MOST_PRIORS + 1)]
        if known_size:
            prior_counts += _uneven_prior_counts(strides, known_size, match.bindings[0].rows)
        for counts in dict.fromkeys(prior_counts):
            levels = tuple(Level(stride, points=count) for stride, count in zip(strides, counts, strict=True))
            possible = [_possible_pyramids(levels, *pair) for pair in zip(match.bindings, match.examples, strict=True)]
            level_orders = [levels, levels[::-1]] if len(parts) == 1 < len(levels) else [levels]
            row_orders = list(RowOrder) if max(counts) > 1 else [RowOrder.CELL_MAJOR]
            for chosen, ordered, row_order in product(
                pyramid_choices(possible, match.examples), level_orders, row_orders
            ):
                yield Grids(ordered, tuple(pyramid.input_size for pyramid in chosen if pyramid.input_size), row_order)


def _uneven_prior_counts(strides: Sequence[int], size: Size, rows: int) -> list[tuple[int, ...]]:
    """Return the numbers of priors per cell, level by level, that give `rows` rows. The most uniform come first."""
    cells = [prod(Level(stride).grid(size)) for stride in strides]
    counts = np.indices((6,) * len(strides)).reshape(len(strides), -1).T + 1
    counts = counts[counts @ cells == rows]
    changes = np.count_nonzero(np.diff(counts), axis=1)
    return list(map(tuple, counts[np.argsort(changes, kind="stable")][:_MOST_UNEVEN].tolist()))


def _possible_pyramids(levels: tuple[Level, ...], binding: Binding, example: Example) -> list[Pyramid]:
    """Return the pyramids with these levels that have the binding's number of rows."""
    spec = ModelSpec(priors=Priors(levels), given=frozenset({"strides"}))
    return pyramids.for_rows(at_known_size(spec, example), [part.rows for part in binding.parts])


def at_known_size(spec: ModelSpec, example: Example) -> ModelSpec:
    """Return the spec with the example's input size, if that is known."""
    size = example.answer.input_size
    return replace(spec, input_size=size, is_size_usual=False, given=spec.given | {"input_size"}) if size else spec


def pyramid_choices(possible: Sequence[Sequence[Pyramid]], examples: Sequence[Example]) -> list[tuple[Pyramid, ...]]:
    """Return ways to choose one of each example's possible pyramids.

    A choice takes the same index in each example's list, or the aspect ratio that is nearest to each photo's.
    """
    if not all(possible):
        return []

    def nearest(options: Sequence[Pyramid], photo: Size) -> Pyramid:
        shapes = [pyramid.input_size or photo for pyramid in options]
        return options[int(np.argmin([abs(log(height * photo[1] / (width * photo[0]))) for height, width in shapes]))]

    choices = [tuple(options[min(index, len(options) - 1)] for options in possible) for index in range(_MOST_SIZES)]
    choices.insert(
        1, tuple(nearest(options, example.photo_size) for options, example in zip(possible, examples, strict=True))
    )
    return list(dict.fromkeys(choices))
