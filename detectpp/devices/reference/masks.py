"""Instance masks from prototypes."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.plans import Masks
from detectpp.devices.reference.maths import cell_positions, sigmoid


def masks(
    plan: Masks, prototypes: Array, coefficients: Array, cell_boxes: Array, crops: Array, rows: Array, columns: Array
) -> Array:
    cells = np.arange(plan.height * plan.width)
    places = np.arange(plan.channels)[:, None] * plan.channel_step + cells * plan.cell_step
    pixels = []
    planes: dict[int, Array] = {}  # those last read, by where they start
    for weights, box, crop in zip(coefficients, cell_boxes, crops, strict=True):
        left, top, right, bottom, _, start, first_row, first_column = crop
        if start not in planes:
            planes = {start: (prototypes.reshape(-1)[start + places].astype(np.float32) - plan.zero_point) * plan.scale}
        mix = weights @ planes[start]
        if plan.crop_first:
            positions = cell_positions(plan.height, plan.width)
            mix = np.where(((positions >= box[:2]) & (positions < box[2:])).all(1), sigmoid(mix), 0) - 0.5
        mix = mix.reshape(plan.height, plan.width)
        across = _blend(mix.T, columns[first_column + left : first_column + right]).T
        pixels.append((_blend(across, rows[first_row + top : first_row + bottom]) > plan.level).ravel())
    return np.concatenate(pixels)


def _blend(cells: Array, taps: Array) -> Array:
    """Resample the first axis. A row of `taps` is the first of three cells, and their weights."""
    read = np.minimum(taps[:, :1].astype(int) + np.arange(3), len(cells) - 1)
    return np.asarray((cells[read] * taps[:, 1:, None]).sum(1))
