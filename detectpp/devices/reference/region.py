"""The YOLO region layer."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.plans import Region, YoloDecode
from detectpp.devices.reference.maths import cell_positions, floats, sigmoid, softmax


def region(plan: Region, x: Array) -> Array:
    """Apply darknet's activations: a sigmoid to centres and objectness, and a sigmoid or softmax to classes."""
    if plan.channels_last:
        x = x.transpose(0, 3, 1, 2)
    x = x.reshape(plan.batch, plan.num_anchors, plan.entries, -1)
    y = sigmoid(x)
    y[:, :, 2 : plan.coords] = x[:, :, 2 : plan.coords]
    if plan.softmax:
        y[:, :, plan.coords + 1 :] = softmax(x[:, :, plan.coords + 1 :], axis=2)
    return y


def yolo_decode(plan: YoloDecode, x: Array) -> Array:
    """Return a row for each cell and anchor: cx, cy, w, h, objectness, and objectness times each class."""
    layer = plan.region
    fields = region(layer, x).transpose(0, 3, 1, 2)
    cells = cell_positions(layer.height, layer.width)[:, None]
    centres = (cells + (fields[..., :2] - 0.5) * plan.scale_xy + 0.5) / floats(layer.width, layer.height)
    sizes = np.exp(fields[..., 2:4]) * floats(*plan.anchors)
    return np.concatenate([centres, sizes, fields[..., 4:5], fields[..., 4:5] * fields[..., 5:]], axis=-1)
