"""Computes the taps for resampling a map. Each row or column of pixels has a first cell and three weights."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size


class Space(NamedTuple):
    """The picture that masks are made in, and how it was resized to the input: the arguments of `geometry.place`."""

    canvas: Size
    input_size: Size
    resize: str = "stretch"
    resized_size: Size | None = None


def taps_of_boxes(boxes: Array, crops: Array, grid: Size) -> tuple[Array, list[Array]]:
    """Return the taps that stretch a map over each box, with zeros around it, for the pixels of that box's crop.

    The first result has, for each crop, where the taps of the picture's row 0 and column 0 would lie.
    """
    starts, taps = [], []
    for axis, cells in zip((1, 0), grid, strict=True):
        first, lengths = crops[:, axis], crops[:, axis + 2] - crops[:, axis]
        starts.append(lengths.cumsum() - lengths - first)
        low, high = boxes[:, [axis, axis + 2]].repeat(lengths, axis=0).T
        pixels = np.arange(lengths.sum()) - starts[-1].repeat(lengths)
        position = (pixels + 0.5 - low) / (high - low) * cells - 0.5
        cell = np.floor(position).clip(0, cells - 1)
        weights = [np.maximum(1 - np.abs(position - cell - step), 0) * (cell + step < cells) for step in range(3)]
        taps.append(np.column_stack([cell, *weights]).astype(np.float32))
    return np.column_stack(starts), taps


@lru_cache(maxsize=16)
def taps_of_picture(space: Space, grid: Size) -> list[Array]:
    """Return the taps of the picture's rows, and then of its columns, for a map that covers the input.

    That is two bilinear resizes in one. The first enlarges the cells by the least power of two that puts the
    picture's edges on whole pixels, and the second takes the part between those edges to the picture's size.
    """
    (canvas, input_size, *_), (gain, pad) = space, geometry.place(*space)
    cell = np.divide(input_size, grid)
    starts, lengths = pad[::-1] / cell, np.floor(gain[::-1] * canvas + 1e-6) / cell
    edges, factor = np.concatenate([starts, lengths]), 1
    while factor < cell.max() and not np.allclose(edges * factor, np.rint(edges * factor), rtol=0):
        factor *= 2
    axes = zip(canvas, starts * factor, lengths * factor, grid, strict=True)
    return [_axis_taps(pixels, start, length, cells, factor) for pixels, start, length, cells in axes]


def _axis_taps(pixels: int, start: float, length: float, cells: int, factor: int) -> Array:
    """Return the `(pixels, 4)` taps along one axis. `start` and `length` are in cells enlarged by `factor`."""

    def neighbours(position: Array) -> list[tuple[Array, Array]]:
        return [(np.floor(position), 1 - position % 1), (np.ceil(position), position % 1)]

    indices = np.arange(pixels)
    enlarged = start + ((indices + 0.5) * length / pixels - 0.5).clip(0, max(length - 1, 0))
    reads = [
        (cell, outer * inner)
        for pixel, outer in neighbours(enlarged)
        for cell, inner in neighbours(((pixel + 0.5) / factor - 0.5).clip(0, cells - 1))
    ]
    taps = np.zeros((pixels, 4), np.float32)
    taps[:, 0] = first = reads[0][0]
    for cell, weight in reads:
        taps[indices, 1 + (cell - first).astype(int)] += weight
    return taps
