"""Small functions that several operators share."""

import numpy as np

from detectpp.core.array_types import Array


def sigmoid(v: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-v)))


def softmax(v: Array, axis: int) -> Array:
    raised = np.exp(v - v.max(axis, keepdims=True))
    return np.asarray(raised / raised.sum(axis, keepdims=True))


def round_away(v: Array) -> Array:
    """Halves go away from zero, as in OpenCL; `numpy.round` sends them to the even side."""
    whole = np.trunc(v)
    return np.asarray(whole + np.sign(v) * (np.abs(v - whole) >= 0.5))


def cell_positions(height: int, width: int) -> Array:
    """`(height * width, 2)`: the column and row of each cell."""
    return np.indices((height, width), np.float32)[::-1].reshape(2, -1).T


def floats(*values: object) -> Array:
    return np.array(values, np.float32)


def corners(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def change_priors(priors: Array, changes: Array) -> Array:
    """SSD's rule: move each centre in units of its prior's size, and multiply that size by e to the change."""
    low, high = priors[:, :2], priors[:, 2:]
    return corners((low + high) / 2 + changes[:, :2] * (high - low), np.exp(changes[:, 2:]) * (high - low))
