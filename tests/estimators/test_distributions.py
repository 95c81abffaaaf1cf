"""Densities, probabilities and modes, for a link that is known by its quantiles."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm

import daskdr
from daskdr.core.link import QuantileDistribution, cell_densities

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6000, 2))
Y = X[:, 0] + 0.5 * RANDOM.normal(size=len(X))


@pytest.fixture(scope="module")
def model():
    return daskdr.IndexRegression().fit(X[:4000], Y[:4000])


def normal(scale):
    return QuantileDistribution(lambda levels: norm.ppf(levels, 1, scale)[None], None)


def test_quantiles_give_the_probabilities_and_the_mode():
    values = np.linspace(-4, 6, 41)
    assert_allclose(normal(1).cdf(values[None])[0], norm.cdf(values, 1), atol=0.003)
    assert normal(1).mode() == pytest.approx(1)


def test_a_peak_narrower_than_the_grid_is_not_missed():
    grid = np.linspace(-0.9, 3.1, 9)
    assert_allclose(cell_densities(normal(1e-4), grid)[0], 2 * (grid.round(1) == 1.1))


def test_density_probability_and_quantiles_agree(model):
    grid, rows = np.linspace(-8, 8, 321), X[4000:4050]
    density = model.predict_density(rows, grid)
    assert_allclose(density.sum(axis=1) * 0.05, 1, atol=1e-6)
    assert_allclose(density[:, :161].sum(axis=1) * 0.05, model.predict_cdf(rows, 0.025), atol=1e-9)
    assert_allclose(model.predict_cdf(rows, model.predict_quantiles(rows, 0.3)[:, 0]), 0.3)
    assert np.median(abs(model.predict_mode(rows) - rows[:, 0])) < 0.15


def test_the_pit_is_uniform_lazy_and_absent_where_a_value_is(model):
    x, y = X[4000:].copy(), Y[4000:].copy()
    x[0, 0] = y[1] = np.nan
    pit = model.predict_cdf(x, y)
    assert_array_equal(np.flatnonzero(np.isnan(pit)), [0, 1])
    assert kstest(pit[2:], "uniform").statistic < 0.04
    lazy = model.predict_cdf(da.from_array(x, (700, 2)), da.from_array(y, 450))
    assert_allclose(lazy.compute(), pit)


@pytest.mark.parametrize("grid", [[1], [2, 1], [0, np.inf], [[0, 1]], np.arange(10_001)])
def test_a_bad_grid_is_refused(model, grid):
    with pytest.raises(daskdr.InputError, match="grid"):
        model.predict_density(X, grid)


def test_values_of_another_length_are_refused(model):
    with pytest.raises(daskdr.InputError, match="unequal lengths"):
        model.predict_cdf(X[:10], Y[:7])
