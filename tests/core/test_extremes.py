import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskdr.core.extremes import Extremes, extremes, merge_extremes


@pytest.mark.parametrize("seed", range(12))
def test_extremes_equal_those_of_a_sort_however_the_rows_are_cut(seed):
    random = np.random.default_rng(seed)
    n = int(random.choice([0, 1, 15, 400, 9000]))
    levels = random.choice([1, 2, 19, 20, 21, 300, 10**9], 7)
    x = (random.integers(0, levels, (n, 7)) - 1).astype(random.choice(["f4", "f8"]))
    x[:, 0] = np.sort(x[:, 0])
    holes = random.random(x.shape) < 0.05
    x[holes] = random.choice([np.nan, np.inf, -np.inf, -9999], holes.sum())
    x = np.asarray(x, order="CF"[seed % 2])
    parts = np.split(x, np.sort(random.integers(0, n + 1, 4)))
    for found in Extremes.of(x), merge_extremes([Extremes.of(part) for part in parts]):
        assert_array_equal(extremes(x), (found.low, found.high, found.n_nonfinite))
        assert_array_equal(found.n_nonfinite, (~np.isfinite(x)).sum(axis=0))
        for column, values, counts in zip(x.T, found.values, found.counts, strict=True):
            expected = np.array(np.unique(column[np.isfinite(column)], return_counts=True))
            expected = np.delete(expected, np.arange(10, expected.shape[1] - 10), axis=1)
            assert_array_equal([values[counts > 0], counts[counts > 0]], expected)
