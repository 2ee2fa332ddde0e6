"""The YOLO region layer."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.plans import Region, YoloDecode
from detectpp.devices.reference.maths import cell_positions, floats, sigmoid, softmax


def region(plan: Region, x: Array) -> Array:
    if plan.channels_last:
        x = x.transpose(0, 3, 1, 2)
    x = x.reshape(plan.batch, plan.num_anchors, plan.entries, -1)
    y = sigmoid(x)
    y[:, :, 2 : plan.coords] = x[:, :, 2 : plan.coords]
    if plan.softmax:
        y[:, :, plan.coords + 1 :] = softmax(x[:, :, plan.coords + 1 :], axis=2)
    return y


def yolo_decode(plan: YoloDecode, x: Array) -> Array:
    layer = plan.region
    t = region(layer, x).transpose(0, 3, 1, 2)
    cells = cell_positions(layer.height, layer.width)[:, None]
    centres = (cells + (t[..., :2] - 0.5) * plan.scale_xy + 0.5) / floats(layer.width, layer.height)
    sizes = np.exp(t[..., 2:4]) * floats(*plan.anchors)
    return np.concatenate([centres, sizes, t[..., 4:5], t[..., 4:5] * t[..., 5:]], axis=-1)
