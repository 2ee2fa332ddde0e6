"""Max and average pooling."""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.plans import Pool


def pool(plan: Pool, x: Array) -> tuple[Array, ...]:
    """Return the pooled tensor and, for max pooling, the indices of the maxima."""
    if plan.pack == 1:
        return _pool_nchw(plan, x)
    planes = x.transpose(1, 0, 4, 2, 3).reshape(plan.batch, -1, plan.height, plan.width)
    return tuple(_pack(result) for result in _pool_nchw(plan, planes[:, : plan.channels]))


def _pack(y: Array) -> Array:
    """Convert NCHW to blocks of four channels, with the shape `(C / 4, N, H, W, 4)`."""
    batch, channels, height, width = y.shape
    y = np.pad(y, [(0, 0), (0, -channels % 4), (0, 0), (0, 0)])
    return y.reshape(batch, -1, 4, height, width).transpose(1, 0, 3, 4, 2)


def _pool_nchw(plan: Pool, x: Array) -> tuple[Array, ...]:
    """Pool an NCHW tensor, first along each row and then down the columns."""
    tops = np.arange(plan.out_height) * plan.stride_y - plan.pad_top
    lefts = np.arange(plan.out_width) * plan.stride_x - plan.pad_left
    rows, row_inside = _windows(tops, plan.kernel_height, plan.height)
    columns, column_inside = _windows(lefts, plan.kernel_width, plan.width)
    row_inside = row_inside[:, :, None]

    if plan.average:
        sums = np.where(column_inside, x[..., columns], 0).sum(-1, dtype=np.float64)
        sums = np.where(row_inside, sums[:, :, rows], 0).sum(-2)
        counts = row_inside.sum(1) * column_inside.sum(1)
        if plan.count_include_pad:
            heights = np.minimum(plan.kernel_height, plan.height + plan.pad_bottom - tops)
            widths = np.minimum(plan.kernel_width, plan.width + plan.pad_right - lefts)
            counts = np.outer(heights, widths)
        return (sums / np.maximum(counts, 1),)

    cells = np.arange(plan.height * plan.width).reshape(plan.height, plan.width)
    y, indices = _first_max(np.where(column_inside, x[..., columns], np.nan), cells[None, None, :, columns], -1)
    y, indices = _first_max(np.where(row_inside, y[:, :, rows], np.nan), indices[:, :, rows], -2)
    if plan.tensor_index:
        indices = indices + np.arange(plan.batch * plan.channels).reshape(plan.batch, -1, 1, 1) * cells.size
    return np.where(np.isnan(y), -np.inf, y), np.where(np.isnan(y), -1, indices)


def _windows(starts: Array, kernel: int, size: int) -> tuple[Array, Array]:
    """Return the cell indices of each window along one axis, and which of them are really in the window."""
    cells = np.maximum(starts, 0)[:, None] + np.arange(min(kernel, size))
    return np.minimum(cells, size - 1), cells < np.minimum(starts + kernel, size)[:, None]


def _first_max(values: Array, indices: Array, axis: int) -> tuple[Array, Array]:
    """Return the first maximum along an axis, and its index. The result is NaN only if all values are."""
    first = (values == np.fmax.reduce(values, axis, keepdims=True)).argmax(axis, keepdims=True)
    return np.take_along_axis(values, first, axis).squeeze(axis), np.take_along_axis(indices, first, axis).squeeze(axis)
