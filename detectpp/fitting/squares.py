"""Linear least squares that prefers round numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array

_MOST_DECIMALS = 4
_SLACK = 1.5
"""A round number fits as well if it leaves the error within this factor of the least, and the answer's rounding."""


class Solution(NamedTuple):
    values: Array  # NaN for an unknown that no equation has
    error: float  # the root of the mean square
    cost: int = 0  # of writing the values down: 0 for a usual one, and more for each decimal


def solve(terms: Array, targets: Array) -> Solution:
    """The x for which `terms @ x` is nearest to `targets`."""
    if not len(targets) or not (np.isfinite(terms).all() and np.isfinite(targets).all()):
        return Solution(np.full(terms.shape[1], np.nan), np.inf)
    values, is_used = np.full(terms.shape[1], np.nan), terms.any(0)
    values[is_used] = np.linalg.lstsq(terms[:, is_used], targets, rcond=None)[0]
    return Solution(values, float(np.sqrt(np.mean(np.square(terms[:, is_used] @ values[is_used] - targets)))))


def snapped(terms: Array, targets: Array, usual: Sequence[Sequence[float]], rounding: float) -> Solution:
    """Each unknown in turn becomes one of its `usual` values, or else the shortest decimal, that fits as well."""
    solution, terms = solve(terms, targets), terms.copy()
    values, most, cost = solution.values.copy(), _SLACK * solution.error + rounding / 2, 0
    for at in np.flatnonzero(~np.isnan(values)).tolist():
        column, exact = terms[:, at].copy(), float(solution.values[at])
        terms[:, at] = 0
        choices = [(each, 0) for each in usual[at]] + [(round(exact, n), n + 1) for n in range(_MOST_DECIMALS + 1)]
        for value, price in choices:
            solution = solve(terms, targets - value * column)
            if solution.error <= most or price > _MOST_DECIMALS:
                values[at], targets, cost = value, targets - value * column, cost + price
                break
    return Solution(values, solution.error, cost)
