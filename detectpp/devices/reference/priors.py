"""Prior boxes and anchor grids."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.plans import PriorBox, PriorGrid
from detectpp.devices.reference.maths import cell_positions, floats


def priorbox(plan: PriorBox) -> tuple[Array, Array]:
    """Return the boxes and variances of SSD's PriorBox layer."""
    centres = (cell_positions(plan.height, plan.width)[:, None] + plan.offset) * floats(plan.step_x, plan.step_y)
    shapes = floats(*plan.shapes)
    centres, half_sizes = centres + shapes[:, 2:], shapes[:, :2] / 2
    boxes = np.concatenate([centres - half_sizes, centres + half_sizes], axis=-1)
    sides = np.tile(floats(plan.input_width, plan.input_height), 2)
    boxes[:, : plan.clipped_shapes] = boxes[:, : plan.clipped_shapes].clip(0, sides)
    if plan.normalize:
        boxes /= sides
    return boxes, np.broadcast_to(floats(*plan.variance), boxes.shape)


def priorgrid(plan: PriorGrid, anchors: Array) -> Array:
    """Return the anchors, repeated at each cell of the grid."""
    shifts = (cell_positions(plan.height, plan.width) + plan.offset) * floats(plan.stride_x, plan.stride_y)
    return np.asarray(anchors + np.tile(shifts, 2)[:, None])
