"""Estimates the sizes of the priors that produced none of the answer's detections."""

from itertools import product
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import BoxForm
from detectpp.fitting.formulas import Formula, Rows

MIN_SCORE = 0.003
"""A row with at least this score responds to an object. Such a row is said to fire."""
MOST_ROWS = 1000  # for each photo, since all pairs of rows are compared
_MIN_OBJECT_SCORE = 0.05  # a row of a known prior with this score counts as an object
_CENTRE_DISTANCE_SCALE = 0.08  # as a share of the object's size; rows that are further off get little weight
_MAX_QUANTILE_SHIFT = 0.3  # how far from the median the quantile of an estimate may be
_MAX_AREA_RATIO = 1.5  # the largest area of a prior, relative to a prior of a coarser grid
_USUAL_SIZE_RATIO = 16  # the usual ratio of the largest prior's side to the smallest one's
_MAX_CENTRE_DISTANCE = 0.25
"""A row fired on an object if their centres are within this share of the object's size."""


class PhotoRows(NamedTuple):
    """One photo's firing rows, and its expected boxes in input pixels."""

    rows: Rows
    scores: Array
    classes: Array
    boxes: Array
    box_classes: Array


def from_agreement(formula: Formula, values: Array, is_known: Array, photos: list[PhotoRows]) -> Array:
    """Return `(priors, 2)`: the size at which each prior's rows agree best with the objects they fire on, or NaN.

    `values` are the formula's parameters, with a rough guess for each size that is not known.
    """
    sizes = np.full((len(is_known), 2), np.nan)
    photos = [photo for photo in photos if len(photo.boxes) and len(photo.scores)]
    if formula.coder.form != BoxForm.CXCYWH or not photos:
        return sizes
    votes = np.vstack([_votes(formula, values, is_known, photo) for photo in photos])
    for prior, axis in product(np.unique(votes[:, 0]).astype(int), range(2)):
        weights, log_scales, log_sizes = votes[votes[:, 0] == prior][:, [1, 2 + axis, 4 + axis]].T
        # A row scales its prior too little towards the object, so its vote is biased towards the object's size.
        quantile = 0.5 - _MAX_QUANTILE_SHIFT * np.tanh(2 * np.average(log_scales, weights=weights))
        sizes[prior, axis] = np.exp(weighted_quantile(log_sizes, weights, quantile))
    return sizes


def _votes(formula: Formula, values: Array, is_known: Array, photo: PhotoRows) -> Array:
    """Return a vote on its prior's size from each row that fires on an object.

    The six columns are the prior, a weight, the logarithm of the row's scale factor in x and y, and the logarithm of
    the prior size in x and y that would give the object's box.
    """
    rows, scores, classes, boxes, box_classes = photo
    priors, levels = len(is_known), len(values) - 3 - 2 * len(is_known)
    terms, constants = formula.edges(rows, levels, priors)
    decoded = terms @ np.nan_to_num(values) + constants
    is_object = is_known[rows.priors] & (scores > _MIN_OBJECT_SCORE)  # this adds objects that the answer leaves out
    boxes, box_classes = np.vstack([boxes, decoded[is_object]]), np.concatenate([box_classes, classes[is_object]])
    sizes = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    doubled_offsets = (decoded[:, None, :2] + decoded[:, None, 2:]) - (boxes[:, :2] + boxes[:, 2:])
    distances = np.where(classes[:, None] == box_classes, (abs(doubled_offsets) / (2 * sizes)).max(2), np.inf)
    log_scales = np.log(2 * formula.multiples(rows)[:, 2:])
    weights = scores * np.exp(-np.square(distances.min(1) / _CENTRE_DISTANCE_SCALE))
    votes = np.column_stack([rows.priors, weights, log_scales, np.log(sizes[distances.argmin(1)]) - log_scales])
    return np.asarray(votes[(distances.min(1) < _MAX_CENTRE_DISTANCE) & np.isfinite(votes).all(1)])


def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    """Return the least value that has this share of the weight at or below it. NumPy 1 has no function for that."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(totals, share * totals[-1])]])


def without_too_large(estimates: Array, known_sizes: Array, strides: Array) -> Array:
    """Replace with NaN each estimate that is clearly larger than a known prior of a coarser grid.

    The rows of such a prior saw only a part of an object.
    """
    is_larger = (estimates.prod(1)[:, None] > _MAX_AREA_RATIO * known_sizes.prod(1)) & (strides[:, None] < strides)
    return np.where(is_larger.any(1, keepdims=True), np.nan, estimates)


def from_other_grids(sizes: Array, strides: Array) -> Array:
    """Fill NaN sizes from other grids, if the known sizes show that grids share priors, in pixels or cells."""
    grids, counts = np.unique(strides, return_counts=True)
    if len(grids) < 2 or len(set(counts)) > 1:
        return sizes
    for unit in (np.ones_like(strides), strides):
        table = (sizes / unit[:, None]).reshape(len(grids), -1, 2)
        least, most = np.fmin.reduce(table), np.fmax.reduce(table)
        is_repeated = np.count_nonzero(~np.isnan(table), axis=0) > 1
        if is_repeated.any() and np.allclose(least[is_repeated], most[is_repeated], rtol=0.01):
            return np.where(np.isnan(sizes), np.tile(least, (len(grids), 1)) * unit[:, None], sizes)
    return sizes


def from_trend(sizes: Array, strides: Array) -> Array:
    """Fill each NaN size, assuming that sizes grow by a constant factor from the first prior to the last."""
    filled, order = sizes.copy(), np.argsort(strides, kind="stable")
    ranks = np.arange(len(order))
    for axis in range(2):
        logarithms = np.log(sizes[order, axis])
        known_ranks, guesses = np.flatnonzero(np.isfinite(logarithms)), 4.0 * strides[order]
        if len(known_ranks):
            beyond = ranks - ranks.clip(known_ranks[0], known_ranks[-1])
            guesses = np.exp(
                np.interp(ranks, known_ranks, logarithms[known_ranks]) + beyond * np.log(_USUAL_SIZE_RATIO) / len(order)
            )
        filled[order, axis] = np.where(np.isfinite(logarithms), sizes[order, axis], guesses)
    return filled
