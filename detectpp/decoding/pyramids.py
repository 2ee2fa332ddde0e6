"""Which grids, of which input, a frame's cells could be."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from detectpp.core.geometry import Size
from detectpp.models.spec import Level, ModelSpec

_STRIDES = (4, 8, 16, 32, 64, 128)
_LARGEST_SIDE = 4096
_MOST_OBLONG = 8
"""An input that was not given is looked for among those with whole cells, up to that side and this ratio."""

UNUSUAL_SQUARE, UNUSUAL_OBLONG, VERY_OBLONG, UNUSUAL_STRIDES = 1, 2, 3, 5


class Pyramid(NamedTuple):
    levels: tuple[Level, ...] = ()  # in the model's own order
    input_size: Size | None = None
    rarity: int = 0  # how far it is from what is usual for the model


def finest_first(levels: Sequence[Level]) -> list[int]:
    """The places of the levels. Without strides, smaller priors go with finer grids."""

    def coarseness(at: int) -> float:
        level = levels[at]
        if level.feature_size and not level.stride:
            return 1 / (level.feature_size[0] * level.feature_size[1])
        return level.stride or sum(width * height for width, height in level.sizes) / level.priors_per_cell

    return sorted(range(len(levels)), key=coarseness)


def level_sets(spec: ModelSpec, are_decoded: bool = False) -> Iterator[tuple[tuple[Level, ...], int]]:
    """The model's levels, and then its variants with a grid more or fewer at either end, such as P2 and P6.

    Only levels that differ in nothing but their stride can be added to. For decoded boxes nothing else matters.
    """
    own = spec.priors.levels
    has_strides = all(level.stride or level.feature_size for level in own)
    if own and has_strides:
        yield own, 0
    are_alike = len({level.priors_per_cell if are_decoded else level._replace(stride=None) for level in own}) == 1
    is_open = "strides" not in spec.given
    if len(own) < 2 or spec.priors.any_size or (has_strides and not (are_alike and is_open)):
        return
    order = finest_first(own)
    for first in range(3):
        for stop in range(max(first + 2, 3), len(_STRIDES) + 1):
            strides = _STRIDES[first:stop]
            if not has_strides and len(strides) == len(own):
                yield tuple(level._replace(stride=strides[order.index(at)]) for at, level in enumerate(own)), 0
            elif has_strides and set(strides) != {level.stride for level in own}:
                alike = tuple(own[0]._replace(stride=stride) for stride in strides)
                yield alike[:: -1 if order[0] else 1], UNUSUAL_STRIDES


def for_grids(spec: ModelSpec, grids: Sequence[Size]) -> list[Pyramid]:
    """For maps, whose grids are known, finest first. Fewer maps than the model has are not taken for a variant."""
    own, size, is_given = spec.priors.levels, spec.input_size, "input_size" in spec.given
    if not all(level.stride or level.feature_size for level in own):  # the input then gives the strides
        finest = max(grids[0]) * (max(size) / max(grids[0]) if size else 1)
        fits = all(_is_near(size or grids[0], finest / max(grid), grid) for grid in grids)
        return [Pyramid(own, size)] if fits and len(own) == len(grids) else []
    found = []
    for levels, rarity in level_sets(spec):
        ordered = [levels[at] for at in finest_first(levels)]
        if len(levels) != len(grids) or len(levels) < len(own):
            continue
        is_as_stated = size and spec.stated_size and [level.grid(size) for level in ordered] == list(grids)
        if size and (is_given or is_as_stated or spec.priors.any_size):
            whole = size
        elif ordered[0].stride and not spec.priors.any_size:
            whole = round(grids[0][0] * ordered[0].stride), round(grids[0][1] * ordered[0].stride)
        else:
            continue
        if all(_gives(level, whole, grid) for level, grid in zip(ordered, grids, strict=True)):
            found.append(Pyramid(levels, whole, rarity + _size_rarity(whole, size)))
    return found


def _size_rarity(size: Size, usual: Size | None) -> int:
    if size == usual:
        return 0
    if size[0] == size[1]:
        return UNUSUAL_SQUARE
    return UNUSUAL_OBLONG if max(size) <= 2 * min(size) else VERY_OBLONG


def _gives(level: Level, size: Size, grid: Size) -> bool:
    """Networks round a grid's size up or down, by their padding."""
    return level.grid(size) == grid or (not level.feature_size and _is_near(size, level.stride or 1, grid))


def _is_near(size: Size, stride: float, grid: Size) -> bool:
    return all(abs(side / stride - cells) < 1 for side, cells in zip(size, grid, strict=True))


def row_counts(levels: Sequence[Level], size: Size) -> list[int]:
    return [level.priors_per_cell * height * width for level in levels for height, width in [level.grid(size)]]


def for_rows(
    spec: ModelSpec, counts: Sequence[int], are_decoded: bool = False, any_input: bool = False
) -> list[Pyramid]:
    """For a count of all rows, or a count for each grid. With `any_input`, a given input size is only the usual one."""
    found, usual = [], spec.input_size
    is_fixed = spec.priors.any_size or ("input_size" in spec.given and not any_input)
    for levels, rarity in level_sets(spec, are_decoded):
        if len(counts) > 1 and (len(levels) != len(counts) or len(levels) < len(spec.priors.levels)):
            continue
        is_searched = not is_fixed and not any(level.feature_size or level.stride_y for level in levels)
        key = tuple((level.stride or 1, level.priors_per_cell) for level in levels)
        sizes = _sizes_with(key, sum(counts)) if is_searched else []
        if usual and usual not in sizes and sum(row_counts(levels, usual)) == sum(counts):
            sizes = [usual, *sizes]
        for size in sizes:
            if len(counts) == 1 or sorted(row_counts(levels, size)) == sorted(counts):
                found.append(Pyramid(levels, size, rarity + _size_rarity(size, usual)))
    return sorted(found, key=lambda pyramid: pyramid.rarity)


@lru_cache(maxsize=1024)
def _sizes_with(levels: tuple[tuple[float, int], ...], rows: int) -> list[Size]:
    """The inputs whose grids, each a stride and the priors of a cell, have so many rows in all. Squarest first."""
    multiple = int(min(max(stride for stride, _ in levels), 32)) or 1
    heights = np.arange(multiple, _LARGEST_SIDE + 1, multiple)
    per_pixel = sum(priors * np.ceil(heights / stride) / stride for stride, priors in levels)
    sizes: list[Size] = []
    # Grids that round up make the true width a little less than this estimate.
    for widths in (np.asarray(rows / per_pixel) // multiple - np.arange(3)[:, None]) * multiple:
        counts = sum(priors * np.ceil(heights / stride) * np.ceil(widths / stride) for stride, priors in levels)
        fitting = (counts == rows) & (heights <= _MOST_OBLONG * widths) & (widths <= _MOST_OBLONG * heights)
        sizes += zip(heights[fitting].tolist(), widths[fitting].astype(int).tolist(), strict=True)
    return sorted(sizes, key=lambda size: (abs(size[0] - size[1]), size))
