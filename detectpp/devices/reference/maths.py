"""Small functions that several operators share."""

import numpy as np

from detectpp.core.array_types import Array


def sigmoid(values: Array) -> Array:
    """Return the logistic function of each value."""
    return np.asarray(1 / (1 + np.exp(-values)))


def softmax(values: Array, axis: int) -> Array:
    """Return the softmax along an axis. The maximum is subtracted first, to avoid overflow."""
    exponentials = np.exp(values - values.max(axis, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis, keepdims=True))


def round_away(values: Array) -> Array:
    """Round halves away from zero, as OpenCL does. `numpy.round` rounds them to the even number."""
    whole = np.trunc(values)
    return np.asarray(whole + np.sign(values) * (np.abs(values - whole) >= 0.5))


def cell_positions(height: int, width: int) -> Array:
    """Return `(height * width, 2)`: the column and row of each cell."""
    return np.indices((height, width), np.float32)[::-1].reshape(2, -1).T


def floats(*values: object) -> Array:
    """Return the arguments as a float32 array."""
    return np.array(values, np.float32)


def corners(centres: Array, sizes: Array) -> Array:
    """Return x1, y1, x2 and y2 on the last axis, from centres and sizes."""
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def apply_deltas(priors: Array, deltas: Array) -> Array:
    """Decode boxes as SSD does: move each prior's centre in units of its size, and scale it by exp(delta)."""
    low, high = priors[:, :2], priors[:, 2:]
    return corners((low + high) / 2 + deltas[:, :2] * (high - low), np.exp(deltas[:, 2:]) * (high - low))
