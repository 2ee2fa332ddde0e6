"""Instance masks at the picture's size: which pixels to make, and which prototype cells each one blends."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from detectpp import devices, geometry
from detectpp.arrays import Array, Tensor, check_size
from detectpp.detections import Detections
from detectpp.devices.plans import Masks
from detectpp.errors import InputError
from detectpp.models.reading import Reading


def assemble(
    found: Detections,
    coefficients: Array,
    reading: Reading,
    tensors: Sequence[Tensor],
    image: int,
    device: devices.DeviceChoice,
) -> Array:
    """`(N, height, width)` bool. A pixel belongs to a box when `x1 <= x < x2` and `y1 <= y < y2`."""
    block, canvas = reading.form.prototypes, found.canvas
    assert block and canvas and found.input_size and found.resize
    if canvas[0] * canvas[1] > geometry.MAX_PIXELS:
        raise InputError(f"masks of {geometry.size_text(canvas)} are past the limit of {geometry.MAX_PIXELS:,} pixels")
    masks = np.zeros((len(found), *canvas), bool)
    corners = np.ceil(found.xyxy).clip(0, canvas[::-1] * 2).astype(np.int64)
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2])
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    if not areas.any():
        return masks
    check_size("the masks' boxes", (int(areas.sum()),))
    crops = np.column_stack([corners, areas.cumsum() - areas]).astype(np.int32, order="C")
    view = block.view
    plan = Masks(
        len(found),
        block.fields,
        *block.grid,
        view.field_step,
        view.cell_step,
        *reading.search.quant[view.tensor],
    )
    taps = _taps(canvas, found.input_size, found.resize, block.grid)
    prototypes, pixels = tensors[view.tensor].reshape(block.batch, -1)[image], np.empty(areas.sum(), np.uint8)
    devices.select(device, tensors).run(plan, [prototypes, coefficients, crops, *taps], [pixels])
    for mask, (left, top, right, bottom, start), area in zip(masks, crops.tolist(), areas, strict=True):
        mask[top:bottom, left:right] = pixels[start : start + area].reshape(bottom - top, right - left)
    return masks


@lru_cache(maxsize=16)
def _taps(canvas: geometry.Size, input_size: geometry.Size, resize: str, grid: geometry.Size) -> list[Array]:
    """For each row of the picture, and then each column: the first of three cells, and their weights.

    That is two bilinear resizes in one. The first enlarges the cells by the least power of two that puts the
    picture's edges on whole pixels, and the second takes the part between those edges to the picture's size.
    """
    gain, pad = geometry.place(canvas, input_size, resize)
    cell = np.divide(input_size, grid)
    starts, lengths = pad[::-1] / cell, np.floor(gain[::-1] * canvas + 1e-6) / cell
    edges, factor = np.concatenate([starts, lengths]), 1
    while factor < cell.max() and not np.allclose(edges * factor, np.rint(edges * factor), rtol=0):
        factor *= 2
    axes = zip(canvas, starts * factor, lengths * factor, grid, strict=True)
    return [_axis_taps(pixels, start, length, cells, factor) for pixels, start, length, cells in axes]


def _axis_taps(pixels: int, start: float, length: float, cells: int, factor: int) -> Array:
    def neighbours(at: Array) -> list[tuple[Array, Array]]:
        return [(np.floor(at), 1 - at % 1), (np.ceil(at), at % 1)]

    each = np.arange(pixels)
    enlarged = start + ((each + 0.5) * length / pixels - 0.5).clip(0, max(length - 1, 0))
    reads = [
        (cell, outer * inner)
        for pixel, outer in neighbours(enlarged)
        for cell, inner in neighbours(((pixel + 0.5) / factor - 0.5).clip(0, cells - 1))
    ]
    taps = np.zeros((pixels, 4), np.float32)
    taps[:, 0] = first = reads[0][0]
    for cell, weight in reads:
        taps[each, 1 + (cell - first).astype(int)] += weight
    return taps
