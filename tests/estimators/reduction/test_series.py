"""The series estimator on curves, and on other tables with more columns than rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import daskdr
from daskdr import SeriesIR
from tests.estimators.reduction.helpers import (
    agreement,
    assert_same_directions,
    counting,
    small_blocks,
)


def curves(n, p, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)).cumsum(axis=1) / np.sqrt(p)
    direction = np.sin(1.5 * np.pi * np.linspace(0, 1, p)) / p
    return X, np.exp(5 * X @ direction) + 0.05 * random.normal(size=n), direction


@pytest.mark.parametrize(("p", "reads"), [(150, 1), (400, 2)])
def test_wide_curves_are_regularised_by_default(p, reads):
    X, y, direction = curves(120, p)
    model = SeriesIR().fit(X, y)
    assert agreement(curves(500, p, 1)[0], model.components_, direction) > 0.93
    assert model.strength_ < 30
    lazy, seen = counting(X, 40)
    with small_blocks(8 * 40 * p):
        assert_same_directions(SeriesIR().fit(lazy, y).components_, model.components_, 1e-6)
    assert max(seen.values()) <= reads


def test_a_fixed_strength_is_the_plain_method_on_principal_components():
    X, y, _ = curves(60, 90)
    axes = np.linalg.svd(X - X.mean(axis=0))[2][:5]
    plain = SeriesIR(n_components=2).fit(X @ axes.T, y)
    model = SeriesIR(n_components=2, strength=5).fit(X, y)
    assert_same_directions(model.components_, plain.components_ @ axes)
    assert_allclose(model.eigenvalues_[:5], plain.eigenvalues_, atol=1e-10)


def test_a_grid_weights_the_columns_by_the_trapezoid_rule():
    X, y, _ = curves(200, 30)
    grid = np.geomspace(1, 9, 30)
    weights = np.trapezoid(np.eye(30), grid)
    model = SeriesIR(grid=grid, strength=4).fit(X, y)
    scaled = SeriesIR(strength=4).fit(X * np.sqrt(weights), y)
    assert_same_directions(model.direction_functions_, scaled.components_ / np.sqrt(weights))
    with pytest.raises(daskdr.InputError, match="30 points, but X has 29"):
        model.fit(X[:, 1:], y)


def test_a_summary_serves_a_wide_fit_and_a_long_table_has_no_penalty():
    X, y, _ = curves(60, 90)
    model = SeriesIR().fit(daskdr.summarize(X, y, serve=SeriesIR(), covariances=False))
    assert_same_directions(model.components_, SeriesIR().fit(X, y).components_)
    assert not hasattr(model.fit(X[:, :9], y), "strength_")


def test_tests_that_need_an_inverse_refuse_wide_rows():
    X, y, _ = curves(40, 50)
    for test in (daskdr.dimension_test, daskdr.coordinate_test):
        with pytest.raises(daskdr.TooFewRowsError, match="ladle"):
            test(SeriesIR(), X, y)
    test = daskdr.dimension_test(SeriesIR(strength=4), X, y, method="bootstrap", n_resamples=20)
    assert test.n_components == 1
