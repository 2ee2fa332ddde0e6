"""Solves linear least squares, with a preference for round numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array

_MOST_DECIMALS = 4
_SLACK = 1.5
"""A round number is accepted if the error stays within this factor of the minimum, plus half the answer's rounding."""


class Solution(NamedTuple):
    """The values of the unknowns, and how well they fit."""

    values: Array  # NaN for an unknown that no equation has
    error: float  # RMS
    cost: int = 0  # how unusual the values are: a usual value adds 0, and any other adds 1 plus its decimals


def solve(terms: Array, targets: Array) -> Solution:
    """Return the x for which `terms @ x` is nearest to `targets`."""
    if not len(targets) or not (np.isfinite(terms).all() and np.isfinite(targets).all()):
        return Solution(np.full(terms.shape[1], np.nan), np.inf)
    values, is_used = np.full(terms.shape[1], np.nan), terms.any(0)
    values[is_used] = np.linalg.lstsq(terms[:, is_used], targets, rcond=None)[0]
    return Solution(values, float(np.sqrt(np.mean(np.square(terms[:, is_used] @ values[is_used] - targets)))))


def snapped(terms: Array, targets: Array, usual: Sequence[Sequence[float]], rounding: float) -> Solution:
    """Solve, and then round each unknown in turn to a `usual` value or the shortest decimal that fits as well."""
    solution, terms = solve(terms, targets), terms.copy()
    values, max_error, cost = solution.values.copy(), _SLACK * solution.error + rounding / 2, 0
    for index in np.flatnonzero(~np.isnan(values)).tolist():
        column, exact = terms[:, index].copy(), float(solution.values[index])
        terms[:, index] = 0
        choices = [(value, 0) for value in usual[index]] + [
            (round(exact, decimals), decimals + 1) for decimals in range(_MOST_DECIMALS + 1)
        ]
        for value, value_cost in choices:
            solution = solve(terms, targets - value * column)
            if solution.error <= max_error or value_cost > _MOST_DECIMALS:
                values[index], targets, cost = value, targets - value * column, cost + value_cost
                break
    return Solution(values, solution.error, cost)
