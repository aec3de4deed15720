"""The arithmetic that makes `weak_slices` fast, against the plain way to each answer."""

import numpy as np
import pytest
from scipy.stats import hypergeom

from clframe._methods.weak_slices.fisher import fisher_more_errors


@pytest.mark.parametrize("most_rows", [3, 100, 20_000, 10_000_000])
@pytest.mark.parametrize("largest_gap", [1, 0.001])
def test_fishers_test_agrees_with_scipy(most_rows, largest_gap):
    random = np.random.default_rng(0)
    size, other_size = random.integers(1, most_rows + 1, (2, 100)).astype(float)
    other_rate = random.random(100) * (random.random(100) > 0.1)
    rate = np.minimum(other_rate + largest_gap * random.random(100), 1)
    wrong, other_wrong = np.rint(rate * size), np.rint(other_rate * other_size)

    expected = hypergeom.sf(wrong - 1, size + other_size, wrong + other_wrong, size)
    p_values = fisher_more_errors(rate, size, other_rate, other_size)
    assert p_values == pytest.approx(expected, rel=1e-7, abs=1e-280)
