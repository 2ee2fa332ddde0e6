"""Pooling over regions of interest."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from detectpp.core.array_types import Array
from detectpp.devices.plans import BinRule, PsRoiAverage, PsRoiBilinear, RoiAlign, RoiMax, RoiPool
from detectpp.devices.reference.maths import round_away


def _zeros(plan: RoiPool) -> Array:
    return np.zeros((plan.num_rois, plan.depth, plan.out_height, plan.out_width), np.float32)


def _vote_if_asked(plan: RoiPool, bins: Array) -> Array:
    """Return the bins or, with `plan.vote`, their mean for each ROI and channel."""
    return np.asarray(bins.mean((2, 3), dtype=np.float64)) if plan.vote else bins


def _edges(rule: BinRule, start: Array, end: Array, scale: float, bins: int, size: int) -> Array:
    """Return `(rois, bins, 2)`: the first cell of each bin along one axis, and the cell after its last."""
    steps = np.arange(bins + 1)
    if rule == BinRule.RFCN:
        first, last = round_away(start) * scale, (round_away(end) + 1) * scale
        lines = first + steps.astype(np.float32) * (np.maximum(last - first, 0.1) / bins)
        return np.stack([np.floor(lines[:, :-1]), np.ceil(lines[:, 1:])], -1).clip(0, size).astype(int)
    first, last = round_away(start * scale).astype(np.int64), round_away(end * scale).astype(np.int64)
    is_inclusive = rule == BinRule.FAST_RCNN  # whether an ROI includes its last cell
    lines = steps * np.maximum(last - first + is_inclusive, 1)
    return np.stack([first + lines[:, :-1] // bins, first - (-lines[:, 1:] // bins)], -1).clip(
        0, size - 1 + is_inclusive
    )


def _bins(plan: RoiPool, rule: BinRule, rois: Array) -> Iterator[tuple[int, int, int, int, slice, slice]]:
    """Yield the ROI, image, row and column of each bin that is not empty, and the slices of cells that it reads."""
    x1, y1, x2, y2 = rois[:, 1:].T[:, :, None]
    rows = _edges(rule, y1, y2, plan.scale, plan.out_height, plan.height).tolist()
    columns = _edges(rule, x1, x2, plan.scale, plan.out_width, plan.width).tolist()
    for roi in np.flatnonzero(rois[:, 0] >= 0).tolist():
        for (i, (top, bottom)), (j, (left, right)) in product(enumerate(rows[roi]), enumerate(columns[roi])):
            if top < bottom and left < right:
                yield roi, int(rois[roi, 0]), i, j, slice(top, bottom), slice(left, right)


def psroi_average(plan: PsRoiAverage, x: Array, rois: Array) -> Array:
    """Return position-sensitive average pooling, as in R-FCN."""
    maps = x.reshape(-1, plan.depth, plan.out_height, plan.out_width, plan.height, plan.width)
    y = _zeros(plan)
    for roi, image, i, j, rows, columns in _bins(plan, plan.rule, rois):
        y[roi, :, i, j] = maps[image, :, i, j, rows, columns].mean((1, 2), dtype=np.float64)
    return _vote_if_asked(plan, y)


def _interpolate(maps: Array, ys: Array, xs: Array) -> Array:
    """Return `(maps, ys, xs)`: the maps, sampled bilinearly at positions that lie inside them."""
    top, left = np.floor(ys)[:, None], np.floor(xs)
    down, across = ys[:, None] - top, xs - left
    top_left, top_right, bottom_left, bottom_right = (
        maps[:, row.astype(int), column.astype(int)]
        for row, column in product((top, np.ceil(ys)[:, None]), (left, np.ceil(xs)))
    )
    upper, lower = top_left + (top_right - top_left) * across, bottom_left + (bottom_right - bottom_left) * across
    return np.asarray(upper + (lower - upper) * down)


def _corners(roi: Array, scale: float) -> Array:
    """Return x1, y1, x2 and y2 as arrays of one value, since NumPy 1 would do the arithmetic of scalars in float64."""
    return roi[1:, None] * scale


def _sample_positions(start: Array, end: Array, parts: int, samples: int, size: int) -> Array:
    """Return `(parts, samples)`: the positions, in cells, at which each sub-box is sampled along one axis."""
    lines = start + np.arange(parts + 1, dtype=np.float32)[:, None] * ((end - start) / parts)
    starts, ends = lines[:-1], lines[1:]
    if samples == 1:
        return np.asarray(0.5 * (starts + ends) * (size - 1))
    return np.asarray(
        starts * (size - 1) + np.arange(samples, dtype=np.float32) * ((ends - starts) * (size - 1) / (samples - 1))
    )


def psroi_bilinear(plan: PsRoiBilinear, x: Array, rois: Array) -> Array:
    """Return position-sensitive pooling with bilinear samples. A sample outside the map counts as 0."""
    maps = x.reshape(-1, plan.bins_y, plan.bins_x, plan.depth, plan.height, plan.width)
    y = _zeros(plan)
    for roi in np.flatnonzero(rois[:, 0] >= 0):
        x1, y1, x2, y2 = _corners(rois[roi], plan.scale)
        rows = _sample_positions(y1, y2, plan.bins_y, plan.out_height, plan.height)
        columns = _sample_positions(x1, x2, plan.bins_x, plan.out_width, plan.width)
        for (bin_y, ys), (bin_x, xs) in product(enumerate(rows), enumerate(columns)):
            clipped_ys, clipped_xs = ys.clip(0, plan.height - 1), xs.clip(0, plan.width - 1)
            samples = _interpolate(maps[int(rois[roi, 0]), bin_y, bin_x], clipped_ys, clipped_xs)
            y[roi] += np.where(np.outer(clipped_ys == ys, clipped_xs == xs), samples, 0)
    return _vote_if_asked(plan, y / (plan.bins_y * plan.bins_x))


def roi_max(plan: RoiMax, x: Array, rois: Array) -> Array:
    """Return ROI max pooling, as in Fast R-CNN."""
    y = _zeros(plan)
    for roi, image, i, j, rows, columns in _bins(plan, BinRule.FAST_RCNN, rois):
        y[roi, :, i, j] = np.fmax.reduce(x[image, :, rows, columns], (1, 2), initial=-np.inf)
    return _vote_if_asked(plan, y)


def _align_samples(plan: RoiAlign, start: Array, end: Array, bins: int, size: int) -> tuple[list[Array], int]:
    """Return each bin's valid sample positions along one axis, clipped to the map, and the samples per bin."""
    length = (end - start if plan.aligned else np.maximum(end - start, 1)) / bins
    count = plan.sampling_ratio or max(int(np.ceil(length[0])), 0)
    offsets = (np.arange(count, dtype=np.float32) + 0.5) * (length / count)
    samples = (start - 0.5 * plan.aligned + number * length + offsets for number in range(bins))
    return [positions[(positions >= -1) & (positions <= size)].clip(0, size - 1) for positions in samples], count


def roi_align(plan: RoiAlign, x: Array, rois: Array) -> Array:
    """Return ROI Align, which averages bilinear samples in each bin."""
    y = _zeros(plan)
    for roi in np.flatnonzero(rois[:, 0] >= 0):
        x1, y1, x2, y2 = _corners(rois[roi], plan.scale)
        rows, samples_y = _align_samples(plan, y1, y2, plan.out_height, plan.height)
        columns, samples_x = _align_samples(plan, x1, x2, plan.out_width, plan.width)
        for (i, ys), (j, xs) in product(enumerate(rows), enumerate(columns)):
            samples = _interpolate(x[int(rois[roi, 0])], ys, xs)
            y[roi, :, i, j] = samples.sum((1, 2), dtype=np.float64) / max(samples_y * samples_x, 1)
    return _vote_if_asked(plan, y)
