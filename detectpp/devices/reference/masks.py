"""Makes instance masks from prototypes."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.plans import Masks
from detectpp.devices.reference.maths import cell_positions, sigmoid


def masks(
    plan: Masks, prototypes: Array, coefficients: Array, cell_boxes: Array, crops: Array, rows: Array, columns: Array
) -> Array:
    """Return the pixels of each object's cropped mask, joined into one flat array."""
    cells = np.arange(plan.height * plan.width)
    offsets = np.arange(plan.channels)[:, None] * plan.channel_step + cells * plan.cell_step
    pixels = []
    planes: dict[int, Array] = {}  # caches the last image's prototypes, by their offset
    for weights, box, crop in zip(coefficients, cell_boxes, crops, strict=True):
        left, top, right, bottom, _, start, first_row, first_column = crop
        if start not in planes:
            planes = {
                start: (prototypes.reshape(-1)[start + offsets].astype(np.float32) - plan.zero_point) * plan.scale
            }
        combined = weights @ planes[start]
        if plan.crop_first:
            positions = cell_positions(plan.height, plan.width)
            combined = np.where(((positions >= box[:2]) & (positions < box[2:])).all(1), sigmoid(combined), 0) - 0.5
        combined = combined.reshape(plan.height, plan.width)
        resampled_in_x = _resample(combined.T, columns[first_column + left : first_column + right]).T
        pixels.append((_resample(resampled_in_x, rows[first_row + top : first_row + bottom]) > plan.level).ravel())
    return np.concatenate(pixels)


def _resample(cells: Array, taps: Array) -> Array:
    """Resample the first axis. A row of `taps` holds the index of the first of three cells, and their weights."""
    indices = np.minimum(taps[:, :1].astype(int) + np.arange(3), len(cells) - 1)
    return np.asarray((cells[indices] * taps[:, 1:, None]).sum(1))
