"""Pooling over regions of interest."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.plans import BinRule, PsRoiAverage, PsRoiBilinear, RoiAlign, RoiMax, RoiPool
from detectpp.devices.reference.maths import round_away


def _zeros(plan: RoiPool) -> Array:
    return np.zeros((plan.num_rois, plan.depth, plan.out_height, plan.out_width), np.float32)


def _result(plan: RoiPool, bins: Array) -> Array:
    return np.asarray(bins.mean((2, 3), dtype=np.float64)) if plan.vote else bins


def _edges(rule: BinRule, start: Array, end: Array, scale: float, bins: int, size: int) -> Array:
    """`(rois, bins, 2)`: the cells [lo, hi) of each bin along one axis."""
    steps = np.arange(bins + 1)
    if rule == BinRule.RFCN:
        a, b = round_away(start) * scale, (round_away(end) + 1) * scale
        lines = a + steps.astype(np.float32) * (np.maximum(b - a, 0.1) / bins)
        return np.stack([np.floor(lines[:, :-1]), np.ceil(lines[:, 1:])], -1).clip(0, size).astype(int)
    a, b = round_away(start * scale).astype(np.int64), round_away(end * scale).astype(np.int64)
    closed = rule == BinRule.FAST_RCNN  # whether an ROI includes its last cell
    lines = steps * np.maximum(b - a + closed, 1)
    return np.stack([a + lines[:, :-1] // bins, a - (-lines[:, 1:] // bins)], -1).clip(0, size - 1 + closed)


def _bins(plan: RoiPool, rule: BinRule, rois: Array) -> Iterator[tuple[int, int, int, int, slice, slice]]:
    """The ROI, image, row and column of each bin that is not empty, and the cells that it reads."""
    x1, y1, x2, y2 = rois[:, 1:].T[:, :, None]
    rows = _edges(rule, y1, y2, plan.scale, plan.out_height, plan.height).tolist()
    columns = _edges(rule, x1, x2, plan.scale, plan.out_width, plan.width).tolist()
    for roi in np.flatnonzero(rois[:, 0] >= 0).tolist():
        for (i, (top, bottom)), (j, (left, right)) in product(enumerate(rows[roi]), enumerate(columns[roi])):
            if top < bottom and left < right:
                yield roi, int(rois[roi, 0]), i, j, slice(top, bottom), slice(left, right)


def psroi_average(plan: PsRoiAverage, x: Array, rois: Array) -> Array:
    maps = x.reshape(-1, plan.depth, plan.out_height, plan.out_width, plan.height, plan.width)
    y = _zeros(plan)
    for roi, image, i, j, rows, columns in _bins(plan, plan.rule, rois):
        y[roi, :, i, j] = maps[image, :, i, j, rows, columns].mean((1, 2), dtype=np.float64)
    return _result(plan, y)


def _interpolate(maps: Array, at_y: Array, at_x: Array) -> Array:
    """`(maps, at_y, at_x)`: the maps between their cells, at points inside them."""
    top, left = np.floor(at_y)[:, None], np.floor(at_x)
    down, across = at_y[:, None] - top, at_x - left
    a, b, c, d = (
        maps[:, row.astype(int), column.astype(int)]
        for row, column in product((top, np.ceil(at_y)[:, None]), (left, np.ceil(at_x)))
    )
    upper, lower = a + (b - a) * across, c + (d - c) * across
    return np.asarray(upper + (lower - upper) * down)


def _corners(roi: Array, scale: float) -> Array:
    """Return x1, y1, x2 and y2 as arrays of one value, since NumPy 1 would do the arithmetic of scalars in float64."""
    return roi[1:, None] * scale


def _sample_positions(start: Array, end: Array, parts: int, samples: int, size: int) -> Array:
    """`(parts, samples)`: where each sub-box is sampled along one axis, in cells."""
    lines = start + np.arange(parts + 1, dtype=np.float32)[:, None] * ((end - start) / parts)
    a, b = lines[:-1], lines[1:]
    if samples == 1:
        return np.asarray(0.5 * (a + b) * (size - 1))
    return np.asarray(a * (size - 1) + np.arange(samples, dtype=np.float32) * ((b - a) * (size - 1) / (samples - 1)))


def psroi_bilinear(plan: PsRoiBilinear, x: Array, rois: Array) -> Array:
    maps = x.reshape(-1, plan.bins_y, plan.bins_x, plan.depth, plan.height, plan.width)
    y = _zeros(plan)
    for roi in np.flatnonzero(rois[:, 0] >= 0):
        x1, y1, x2, y2 = _corners(rois[roi], plan.scale)
        rows = _sample_positions(y1, y2, plan.bins_y, plan.out_height, plan.height)
        columns = _sample_positions(x1, x2, plan.bins_x, plan.out_width, plan.width)
        for (v, at_y), (u, at_x) in product(enumerate(rows), enumerate(columns)):
            near_y, near_x = at_y.clip(0, plan.height - 1), at_x.clip(0, plan.width - 1)
            samples = _interpolate(maps[int(rois[roi, 0]), v, u], near_y, near_x)
            y[roi] += np.where(np.outer(near_y == at_y, near_x == at_x), samples, 0)
    return _result(plan, y / (plan.bins_y * plan.bins_x))


def roi_max(plan: RoiMax, x: Array, rois: Array) -> Array:
    y = _zeros(plan)
    for roi, image, i, j, rows, columns in _bins(plan, BinRule.FAST_RCNN, rois):
        y[roi, :, i, j] = np.fmax.reduce(x[image, :, rows, columns], (1, 2), initial=-np.inf)
    return _result(plan, y)


def _align_samples(plan: RoiAlign, start: Array, end: Array, bins: int, size: int) -> tuple[list[Array], int]:
    """Along one axis: for each bin the samples that count, moved onto the map; and how many a bin has."""
    length = (end - start if plan.aligned else np.maximum(end - start, 1)) / bins
    count = plan.sampling_ratio or max(int(np.ceil(length[0])), 0)
    offsets = (np.arange(count, dtype=np.float32) + 0.5) * (length / count)
    samples = (start - 0.5 * plan.aligned + number * length + offsets for number in range(bins))
    return [at[(at >= -1) & (at <= size)].clip(0, size - 1) for at in samples], count


def roi_align(plan: RoiAlign, x: Array, rois: Array) -> Array:
    y = _zeros(plan)
    for roi in np.flatnonzero(rois[:, 0] >= 0):
        x1, y1, x2, y2 = _corners(rois[roi], plan.scale)
        rows, down = _align_samples(plan, y1, y2, plan.out_height, plan.height)
        columns, across = _align_samples(plan, x1, x2, plan.out_width, plan.width)
        for (i, at_y), (j, at_x) in product(enumerate(rows), enumerate(columns)):
            samples = _interpolate(x[int(rois[roi, 0])], at_y, at_x)
            y[roi, :, i, j] = samples.sum((1, 2), dtype=np.float64) / max(down * across, 1)
    return _result(plan, y)
