"""Finds the input sizes and levels that could have given a frame's grids or row counts."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from detectpp.core.geometry import Size
from detectpp.models.spec import Level, ModelSpec

_STRIDES = (4, 8, 16, 32, 64, 128)
_STRIDE_RUNS = [_STRIDES[first:stop] for first in range(3) for stop in range(max(first + 2, 3), len(_STRIDES) + 1)]
"""The runs of two or more consecutive strides that start at 16 or less, and end at 16 or more."""

_MAX_SIDE = 4096
_MAX_ASPECT_RATIO = 8
"""The limits of the search for an input size that was not given. Only sizes with whole cells are tried."""

UNUSUAL_SQUARE, UNUSUAL_OBLONG, VERY_OBLONG, UNUSUAL_STRIDES = 1, 2, 3, 5  # the rarity that each adds


class Pyramid(NamedTuple):
    """A model's levels at one input size."""

    levels: tuple[Level, ...] = ()  # in the model's own order
    input_size: Size | None = None
    rarity: int = 0  # how far it is from what is usual for the model


def finest_first(levels: Sequence[Level]) -> list[int]:
    """Return the levels' indices from the finest grid to the coarsest. Without strides, smaller priors come first."""

    def coarseness(index: int) -> float:
        level = levels[index]
        if level.feature_size and not level.stride:
            return 1 / (level.feature_size[0] * level.feature_size[1])
        return level.stride or sum(width * height for width, height in level.sizes) / level.priors_per_cell

    return sorted(range(len(levels)), key=coarseness)


def level_sets(spec: ModelSpec, are_decoded: bool = False) -> Iterator[tuple[tuple[Level, ...], int]]:
    """Yield the sets of levels that the model could have, each with its rarity.

    The model's own levels come first. Its variants have more or fewer grids at either end, such as P2 and P6.
    """
    levels = spec.priors.levels
    has_grids = _has_grids(levels)
    if levels and has_grids:
        yield levels, 0
    if len(levels) < 2 or spec.priors.any_size:
        return
    if not has_grids:
        yield from _with_usual_strides(levels)
    elif "strides" not in spec.given:
        yield from _variants(levels, are_decoded)


def _has_grids(levels: Sequence[Level]) -> bool:
    """Return True if every level has a stride or a fixed grid."""
    return all(level.stride or level.feature_size for level in levels)


def _with_usual_strides(levels: tuple[Level, ...]) -> Iterator[tuple[tuple[Level, ...], int]]:
    """Yield levels that have no strides with each usual run of strides."""
    order = finest_first(levels)
    for strides in _STRIDE_RUNS:
        if len(strides) == len(levels):
            yield tuple(level._replace(stride=strides[order.index(index)]) for index, level in enumerate(levels)), 0


def _variants(levels: tuple[Level, ...], are_decoded: bool) -> Iterator[tuple[tuple[Level, ...], int]]:
    """Yield a set of levels for each other run of strides, if the levels differ in nothing but their strides.

    For decoded boxes, it is enough that they have the same number of priors per cell.
    """
    if len({level.priors_per_cell if are_decoded else level._replace(stride=None) for level in levels}) > 1:
        return
    is_finest_first = finest_first(levels)[0] == 0
    for strides in _STRIDE_RUNS:
        if set(strides) != {level.stride for level in levels}:
            variant = tuple(levels[0]._replace(stride=stride) for stride in strides)
            yield (variant if is_finest_first else variant[::-1]), UNUSUAL_STRIDES


def for_grids(spec: ModelSpec, grids: Sequence[Size]) -> list[Pyramid]:
    """Return the pyramids that have these grids, which are given finest first.

    A variant with fewer levels than the model is not accepted.
    """
    if not _has_grids(spec.priors.levels):
        return _without_strides(spec, grids)
    pyramids = []
    for levels, rarity in level_sets(spec):
        if len(levels) != len(grids) or len(levels) < len(spec.priors.levels):
            continue
        ordered = [levels[index] for index in finest_first(levels)]
        size = _input_size_for(spec, ordered, grids)
        if size and all(_could_have_grid(level, size, grid) for level, grid in zip(ordered, grids, strict=True)):
            pyramids.append(Pyramid(levels, size, rarity + _size_rarity(size, spec.input_size)))
    return pyramids


def _without_strides(spec: ModelSpec, grids: Sequence[Size]) -> list[Pyramid]:
    """Return the model's own pyramid if every grid has the input's aspect ratio. The input size gives the strides."""
    levels, size = spec.priors.levels, spec.input_size
    long_side = max(grids[0]) * (max(size) / max(grids[0]) if size else 1)
    fits = all(_is_near(size or grids[0], long_side / max(grid), grid) for grid in grids)
    return [Pyramid(levels, size)] if fits and len(levels) == len(grids) else []


def _input_size_for(spec: ModelSpec, levels: Sequence[Level], grids: Sequence[Size]) -> Size | None:
    """Return the model's input size if that applies, or else the finest grid times its stride. None if neither does."""
    size, stride = spec.input_size, levels[0].stride
    if spec.priors.any_size or (size and "input_size" in spec.given):
        return size
    if size and spec.stated_size and [level.grid(size) for level in levels] == list(grids):
        return size
    return (round(grids[0][0] * stride), round(grids[0][1] * stride)) if stride else None


def _size_rarity(size: Size, usual: Size | None) -> int:
    if size == usual:
        return 0
    if size[0] == size[1]:
        return UNUSUAL_SQUARE
    return UNUSUAL_OBLONG if max(size) <= 2 * min(size) else VERY_OBLONG


def _could_have_grid(level: Level, size: Size, grid: Size) -> bool:
    """Return True if a level could have this grid at this input size. Networks round up or down, by their padding."""
    return level.grid(size) == grid or (not level.feature_size and _is_near(size, level.stride or 1, grid))


def _is_near(size: Size, stride: float, grid: Size) -> bool:
    """Return True if the grid is within one cell of `size / stride` in both directions."""
    return all(abs(side / stride - cells) < 1 for side, cells in zip(size, grid, strict=True))


def row_counts(levels: Sequence[Level], size: Size) -> list[int]:
    """Return the number of rows of each level at this input size."""
    return [level.priors_per_cell * prod(level.grid(size)) for level in levels]


def for_rows(
    spec: ModelSpec, counts: Sequence[int], are_decoded: bool = False, any_input: bool = False
) -> list[Pyramid]:
    """Return the pyramids that have these numbers of rows, most usual first.

    `counts` is one total, or a count for each grid. With `any_input`, a given input size counts only as the usual one.
    """
    pyramids = []
    is_fixed = spec.priors.any_size or ("input_size" in spec.given and not any_input)
    for levels, rarity in level_sets(spec, are_decoded):
        if len(counts) > 1 and (len(levels) != len(counts) or len(levels) < len(spec.priors.levels)):
            continue
        for size in _input_sizes(levels, sum(counts), spec.input_size, is_fixed):
            if len(counts) == 1 or sorted(row_counts(levels, size)) == sorted(counts):
                pyramids.append(Pyramid(levels, size, rarity + _size_rarity(size, spec.input_size)))
    return sorted(pyramids, key=lambda pyramid: pyramid.rarity)


def _input_sizes(levels: Sequence[Level], rows: int, usual: Size | None, is_fixed: bool) -> list[Size]:
    """Return the input sizes at which the levels have this many rows. If `is_fixed`, only the usual size is tried."""
    sizes = []
    if not is_fixed and not any(level.feature_size or level.stride_y for level in levels):
        sizes = _search_sizes(tuple((level.stride or 1, level.priors_per_cell) for level in levels), rows)
    if usual and usual not in sizes and sum(row_counts(levels, usual)) == rows:
        return [usual, *sizes]
    return sizes


@lru_cache(maxsize=1024)
def _search_sizes(levels: tuple[tuple[float, int], ...], rows: int) -> list[Size]:
    """Return the input sizes that give this many rows, squarest first. A level is `(stride, priors per cell)`."""
    multiple = int(min(max(stride for stride, _ in levels), 32)) or 1
    heights = np.arange(multiple, _MAX_SIDE + 1, multiple)
    per_pixel = sum(priors * np.ceil(heights / stride) / stride for stride, priors in levels)
    sizes: list[Size] = []
    # Grids that round up make the true width a little less than this estimate.
    for widths in (np.asarray(rows / per_pixel) // multiple - np.arange(3)[:, None]) * multiple:
        counts = sum(priors * np.ceil(heights / stride) * np.ceil(widths / stride) for stride, priors in levels)
        fitting = (counts == rows) & (heights <= _MAX_ASPECT_RATIO * widths) & (widths <= _MAX_ASPECT_RATIO * heights)
        sizes += zip(heights[fitting].tolist(), widths[fitting].astype(int).tolist(), strict=True)
    return sorted(sizes, key=lambda size: (abs(size[0] - size[1]), size))
