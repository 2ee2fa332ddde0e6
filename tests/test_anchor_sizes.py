"""Estimating the size of an anchor from weighted votes."""

import numpy as np
import pytest

from detectpp.fitting.anchors import weighted_quantile


@pytest.mark.parametrize("share", [0.2, 0.25, 0.5, 0.8])
def test_a_whole_weight_counts_as_that_many_votes(share):
    values, weights = np.array([5.0, 1.0, 9.0, 3.0, 7.0]), np.array([1, 2, 4, 0, 1])
    expected = np.quantile(np.repeat(values, weights), share, method="inverted_cdf")
    assert weighted_quantile(values, weights / 8, share) == expected
