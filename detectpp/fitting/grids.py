"""The grids that a match's rows could lie on, and where each row is then."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import log, prod
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.decoding import priors, pyramids
from detectpp.decoding.binding import Binding
from detectpp.decoding.pyramids import Pyramid
from detectpp.fitting.examples import Example
from detectpp.fitting.layouts import MOST_PRIORS
from detectpp.fitting.matching import Match
from detectpp.models.spec import Arrangement, Level, ModelSpec, Priors, RowOrder, Step

_STRIDES = (4, 8, 16, 32, 64, 128, 256, 512)
_STRIDE_SETS = sorted(
    (_STRIDES[first:stop] for first in range(4) for stop in range(first + 1, min(first + 6, len(_STRIDES)) + 1)),
    key=lambda strides: (abs(log(strides[-1] / 32)), abs(len(strides) - 3)),
)
"""The usual ones first."""
_MOST_SIZES = 8  # of the input, for one count of rows
_MOST_UNEVEN = 40  # ways to share rows among one set of strides


class Grids(NamedTuple):
    levels: tuple[Level, ...]  # in the order of the rows, with only strides and points
    sizes: tuple[Size, ...]  # of each example's input
    order: RowOrder = RowOrder.CELL_MAJOR
    step: Step = Step.STRIDE

    def locate(self, at: int, binding: Binding, rows: Array) -> Array:
        """`(rows, 6)`: each row's level, its prior counted through all levels, its cell's x and y, and their steps."""
        size, spec = self.sizes[at], ModelSpec(priors=Priors(step=self.step))
        shapes = [level.grid(size) for level in self.levels]
        if binding.export.arrangement == Arrangement.MAPS:
            shapes = _map_shapes(binding)
        counts = np.array([level.points for level in self.levels])
        cells, widths = np.prod(shapes, axis=1), np.array(shapes)[:, 1]
        steps = np.array([priors.step_of(spec, *pair, size) for pair in zip(self.levels, shapes, strict=True)])
        level = np.searchsorted(np.cumsum(cells * counts), rows, side="right")
        own = rows - (np.cumsum(cells * counts) - cells * counts)[level]
        is_by_cell = self.order == RowOrder.CELL_MAJOR or binding.parts[0].priors_per_cell > 1
        cell, prior = divmod(own, counts[level]) if is_by_cell else divmod(own, cells[level])[::-1]
        first_priors = np.cumsum(counts) - counts
        return np.column_stack([level, first_priors[level] + prior, *divmod(cell, widths[level])[::-1], steps[level]])


def _map_shapes(binding: Binding) -> list[Size]:
    return [(part.tensor_axes[0].height, part.tensor_axes[0].width) for part in binding.parts]


def candidates(match: Match) -> Iterator[Grids]:
    is_maps = match.bindings[0].export.arrangement == Arrangement.MAPS
    for grids in _of_maps(match) if is_maps else _of_rows(match):
        yield grids
        if any(side % (level.stride or 1) for size in grids.sizes for side in size for level in grids.levels):
            yield from (grids._replace(step=step) for step in (Step.DIVIDED, Step.WHOLE))


def _of_maps(match: Match) -> Iterator[Grids]:
    """Strides are powers of two where the input allows it."""
    shapes, known = list(map(_map_shapes, match.bindings)), [example.answer.input_size for example in match.examples]
    ratios = [2 ** round(log(max(shapes[0][0]) / max(shape), 2)) for shape in shapes[0]]
    choices: list[Sequence[float]] = [[finest * each for each in ratios] for finest in _STRIDES[:5]]
    choices.sort(key=lambda strides: abs(log(strides[0] / max(32 / ratios[-1], 8))))
    if known[0]:
        choices.append([-(-max(known[0]) // max(shape)) for shape in shapes[0]])
    for strides in dict.fromkeys(map(tuple, choices)):
        whole = [(round(own[0][0] * strides[0]), round(own[0][1] * strides[0])) for own in shapes]
        sizes = tuple(size or guess for size, guess in zip(known, whole, strict=True))
        if all(
            (abs(np.divide.outer(size, strides).T - own) < 1).all() for size, own in zip(sizes, shapes, strict=True)
        ):
            parts = zip(strides, match.bindings[0].parts, strict=True)
            yield Grids(tuple(Level(stride, points=part.priors_per_cell) for stride, part in parts), sizes)


def _of_rows(match: Match) -> Iterator[Grids]:
    parts, known = match.bindings[0].parts, match.examples[0].answer.input_size
    for strides in _STRIDE_SETS:
        if len(parts) not in (1, len(strides)):
            continue
        even = [(count,) * len(strides) for count in range(1, MOST_PRIORS + 1)]
        for counts in dict.fromkeys([*even, *(_uneven(strides, known, match.bindings[0].rows) if known else ())]):
            levels = tuple(Level(stride, points=count) for stride, count in zip(strides, counts, strict=True))
            fitting = [_sizes(levels, *pair) for pair in zip(match.bindings, match.examples, strict=True)]
            turns = [levels, levels[::-1]] if len(parts) == 1 < len(levels) else [levels]
            orders = list(RowOrder)[: 1 + (max(counts) > 1)]
            for chosen, turn, order in product(one_each(fitting, match.examples), turns, orders):
                yield Grids(turn, tuple(each.input_size for each in chosen if each.input_size), order)


def _uneven(strides: Sequence[int], size: Size, rows: int) -> list[tuple[int, ...]]:
    """The priors in each level's cells that give so many rows, with the fewest changes from level to level first."""
    cells = [prod(Level(stride).grid(size)) for stride in strides]
    counts = np.indices((6,) * len(strides)).reshape(len(strides), -1).T + 1
    counts = counts[counts @ cells == rows]
    changes = np.count_nonzero(np.diff(counts), axis=1)
    return list(map(tuple, counts[np.argsort(changes, kind="stable")][:_MOST_UNEVEN].tolist()))


def _sizes(levels: tuple[Level, ...], binding: Binding, example: Example) -> list[Pyramid]:
    spec = ModelSpec(priors=Priors(levels), given=frozenset({"strides"}))
    return pyramids.for_rows(at_known_size(spec, example), [part.rows for part in binding.parts])


def at_known_size(spec: ModelSpec, example: Example) -> ModelSpec:
    size = example.answer.input_size
    return replace(spec, input_size=size, is_size_usual=False, given=spec.given | {"input_size"}) if size else spec


def one_each(fitting: Sequence[Sequence[Pyramid]], examples: Sequence[Example]) -> list[tuple[Pyramid, ...]]:
    """Ways to choose among each example's pyramids: the same place in each list, or the shape nearest the photo's."""
    if not all(fitting):
        return []

    def nearest(own: Sequence[Pyramid], photo: Size) -> Pyramid:
        shapes = [each.input_size or photo for each in own]
        return own[int(np.argmin([abs(log(height * photo[1] / (width * photo[0]))) for height, width in shapes]))]

    ways = [tuple(own[min(at, len(own) - 1)] for own in fitting) for at in range(_MOST_SIZES)]
    ways.insert(1, tuple(nearest(own, example.photo) for own, example in zip(fitting, examples, strict=True)))
    return list(dict.fromkeys(ways))
