"""Sizes for the priors that won none of the answer's detections."""

from itertools import product
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import BoxForm
from detectpp.fitting.formulas import Formula, Rows

FAINT = 0.003
"""A row with at least this score has seen something of an object."""
MOST_ROWS = 1000  # of a photo, since each is compared with each
_SURE = 0.05  # a row of a known prior with this score stands for an object
_WELL_CENTRED = 0.08  # as a share of the object's size: a row that is further off counts for little
_LEAN = 0.3  # how far from the median vote an estimate may lie
_MOST_OVERLAP = 1.5  # in area, between the priors of two grids
_SPAN = 16  # the usual ratio of the largest prior's side to the smallest one's
_NEAR = 0.25
"""A row fired on an object if their centres are within this share of the object's size."""


class Sighting(NamedTuple):
    """One photo's firing rows, and its expected boxes in input pixels."""

    rows: Rows
    scores: Array
    classes: Array
    boxes: Array
    box_classes: Array


def from_agreement(formula: Formula, values: Array, is_known: Array, sightings: list[Sighting]) -> Array:
    """`(priors, 2)`: the size at which each prior's rows agree best with the objects that they fire on, or NaN.

    `values` are the formula's numbers, with a rough guess for each size that is not known.
    """
    priors, levels = len(is_known), len(values) - 3 - 2 * len(is_known)
    votes = np.empty((0, 6))  # the prior, a weight, and the logarithms of its stretch and of its size, as x and y
    for rows, scores, classes, boxes, box_classes in sightings if formula.coder.form == BoxForm.CXCYWH else ():
        if not len(boxes) or not len(scores):
            continue
        terms, constants = formula.edges(rows, levels, priors)
        own = terms @ np.nan_to_num(values) + constants
        is_partner = is_known[rows.priors] & (scores > _SURE)  # which covers objects that the answer leaves out
        boxes, box_classes = np.vstack([boxes, own[is_partner]]), np.concatenate([box_classes, classes[is_partner]])
        sizes = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
        apart = (abs((own[:, None, :2] + own[:, None, 2:]) - (boxes[:, :2] + boxes[:, 2:])) / (2 * sizes)).max(2)
        apart = np.where(classes[:, None] == box_classes, apart, np.inf)
        stretches = np.log(2 * formula.multiples(rows)[:, 2:])
        weights = scores * np.exp(-np.square(apart.min(1) / _WELL_CENTRED))
        own_votes = np.column_stack([rows.priors, weights, stretches, np.log(sizes[apart.argmin(1)]) - stretches])
        votes = np.vstack([votes, own_votes[(apart.min(1) < _NEAR) & np.isfinite(own_votes).all(1)]])
    found = np.full((priors, 2), np.nan)
    for prior, axis in product(np.unique(votes[:, 0]).astype(int), range(2)):
        weights, stretches, logarithms = votes[votes[:, 0] == prior][:, [1, 2 + axis, 4 + axis]].T
        # A row stretches its prior too little towards an object, so its vote errs on the object's side.
        share = 0.5 - _LEAN * np.tanh(2 * np.average(stretches, weights=weights))
        found[prior, axis] = np.exp(weighted_quantile(logarithms, weights, share))
    return found


def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    """Return the least value that has this share of the weight at or below it. NumPy 1 has no function for that."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(totals, share * totals[-1])]])


def in_order(estimates: Array, known: Array, strides: Array) -> Array:
    """NaN for an estimate that is larger than a known prior of a coarser grid: its rows saw only part of an object."""
    is_larger = (estimates.prod(1)[:, None] > _MOST_OVERLAP * known.prod(1)) & (strides[:, None] < strides)
    return np.where(is_larger.any(1, keepdims=True), np.nan, estimates)


def from_other_grids(sizes: Array, strides: Array) -> Array:
    """Fill what NaNs can be, if the known priors show that all grids have the same ones, in pixels or in cells."""
    grids, counts = np.unique(strides, return_counts=True)
    for unit in (np.ones_like(strides), strides) if len(grids) > 1 and len(set(counts)) == 1 else ():
        table = (sizes / unit[:, None]).reshape(len(grids), -1, 2)
        least, most = np.fmin.reduce(table), np.fmax.reduce(table)
        is_repeated = np.count_nonzero(~np.isnan(table), axis=0) > 1
        if is_repeated.any() and np.allclose(least[is_repeated], most[is_repeated], rtol=0.01):
            return np.where(np.isnan(sizes), np.tile(least, (len(grids), 1)) * unit[:, None], sizes)
    return sizes


def from_trend(sizes: Array, strides: Array) -> Array:
    """Fill each NaN: from the finest grid's first prior to the coarsest one's last, sizes grow by a steady factor."""
    filled, order = sizes.copy(), np.argsort(strides, kind="stable")
    places = np.arange(len(order))
    for axis in range(2):
        logarithms = np.log(sizes[order, axis])
        known, guesses = np.flatnonzero(np.isfinite(logarithms)), 4.0 * strides[order]
        if len(known):
            beyond = places - places.clip(known[0], known[-1])
            guesses = np.exp(np.interp(places, known, logarithms[known]) + beyond * np.log(_SPAN) / len(order))
        filled[order, axis] = np.where(np.isfinite(logarithms), sizes[order, axis], guesses)
    return filled
