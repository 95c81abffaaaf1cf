"""Limits and errors of the target, in the reducers and the paper's pipeline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import norm

import daskdr
from daskdr import SIR, IndexRegression
from tests.estimators.reduction.helpers import agreement, counting, small_blocks

pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")

SLOPES = np.array([1.0, -0.5, 0.3, 0, 0, 0])


def plane(n, seed=0):
    """Columns, recorded values, and a mask of limits that follow a column which y ignores."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 6))
    real, limit = X @ SLOPES + 0.4 * random.normal(size=n), 0.7 * X[:, 3] - 0.6
    return X, np.maximum(real, limit), real < limit


def tobit(X, y, below):
    """The intercept, slopes and deviation, by a general optimiser."""

    def misfit(values):
        mean, deviation = values[0] + X @ values[1:-1], np.exp(values[-1])
        return -np.where(
            below, norm.logcdf(y, mean, deviation), norm.logpdf(y, mean, deviation)
        ).mean()

    values = minimize(misfit, np.zeros(X.shape[1] + 2)).x
    return values[0], values[1:-1], np.exp(values[-1])


def test_a_plane_with_limits_agrees_with_a_tobit_fit():
    X, y, below = plane(4000)
    intercept, slopes, deviation = tobit(X, y, below)
    model = IndexRegression().fit(X, y, upper_limit=below)
    assert np.sqrt(np.mean((model.predict(X) - intercept - X @ slopes) ** 2)) < 0.03
    assert_allclose(model.predict_std(X[:5]), deviation, rtol=0.03)
    assert agreement(X, model.components_, slopes) > 0.9995
    assert agreement(X, SIR().fit(X, y).components_, slopes) < 0.95
    mirrored = IndexRegression().fit(X, -y, lower_limit=below)
    assert_allclose(mirrored.predict(X[:100]), -model.predict(X[:100]), atol=0.05)


@pytest.mark.parametrize(
    ("law", "count"),
    [(lambda a, b: a + 0.4 * b**2, 2), (lambda a, b: np.sinh(0.6 * a + 0.6 * b), 1)],
)
def test_a_curved_law_is_unbiased_where_most_rows_are_limits(law, count):
    random = np.random.default_rng(1)
    X = random.normal(size=(4000, 2))
    mean = law(*X.T)
    real = mean + 0.3 * random.normal(size=len(X))
    limit = np.quantile(real, 1 / 3) + 0.3 * X[:, 1] + 0.2 * random.normal(size=len(X))
    model = IndexRegression(reducer=SIR(n_components=count))
    model.fit(X, np.maximum(real, limit), upper_limit=real < limit)
    faint = (mean < limit) & (mean > limit - 1)
    assert abs((model.predict(X) - mean)[faint].mean()) < 0.07
    low, high = model.predict_interval(X)
    covered = (low <= real) & (real <= high)
    assert 0.87 < covered.mean() < 0.93
    assert covered[faint].mean() > 0.85


@pytest.mark.parametrize("selector", [daskdr.CSS(), daskdr.LassoSelector()], ids=repr)
def test_a_column_that_only_sets_the_limit_is_not_selected(selector):
    X, y, below = plane(3000)
    model = IndexRegression(selector=selector).fit(X, y, upper_limit=below)
    assert model.support_.tolist() == (SLOPES != 0).tolist()
    assert selector.fit(X, y, upper_limit=below).get_support().tolist() == (SLOPES != 0).tolist()


@pytest.mark.parametrize(
    "reducer", [SIR(), daskdr.SeriesIR(), daskdr.KernelIR(), daskdr.RegularizedSIR()], ids=repr
)
def test_limits_take_two_reads_and_do_not_depend_on_chunks(reducer):
    X, y, below = plane(2000)
    expected = reducer.fit(X, y, upper_limit=below).components_
    assert agreement(X, expected, SLOPES) > 0.995
    lazy, seen = counting(X, 500)
    with small_blocks(30_000):
        assert_allclose(reducer.fit(lazy, y, upper_limit=below).components_, expected, atol=1e-6)
    assert set(seen.values()) == {2}


def test_errors_weight_the_rows_and_stay_out_of_the_intervals():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 6))
    mean, errors = np.tanh(X @ SLOPES), random.choice([0.05, 1.5], len(X))
    real = mean + 0.15 * random.normal(size=len(X))
    y = real + errors * random.normal(size=len(X))
    model, plain = IndexRegression().fit(X, y, y_error=errors), IndexRegression().fit(X, y)
    assert np.std(model.predict(X) - mean) < 0.5 * np.std(plain.predict(X) - mean)
    assert_allclose(model.predict_std(X).mean(), 0.15, rtol=0.1)
    low, high = model.predict_interval(X)
    assert 0.87 < np.mean((low <= real) & (real <= high)) < 0.93


def test_a_row_with_next_to_no_error_does_not_take_all_the_weight():
    random = np.random.default_rng(0)
    X, errors = random.normal(size=(3000, 6)), random.random(3000)
    model = IndexRegression().fit(X, X @ SLOPES + errors * random.normal(size=3000), y_error=errors)
    assert np.std(model.predict(X) - X @ SLOPES) < 0.04


def test_a_law_without_noise_is_found_below_its_limit():
    X = plane(2000)[0]
    real = X @ SLOPES
    model = IndexRegression().fit(X, np.maximum(real, -0.5), upper_limit=real < -0.5)
    assert np.std(model.predict(X) - real) < 0.03


def test_the_intrinsic_scatter_can_follow_the_index():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 1))
    real = X[:, 0] + 0.3 * np.exp(0.4 * X[:, 0]) * random.normal(size=len(X))
    model = IndexRegression().fit(X, np.maximum(real, -0.8), upper_limit=real < -0.8)
    assert_allclose(model.predict_std([[0], [1.5]]), 0.3 * np.exp([0, 0.6]), rtol=0.12)


@pytest.mark.parametrize(
    "reducer",
    [daskdr.SAVE(), daskdr.PHD(), daskdr.NearestNeighborIR(), daskdr.RefinedIndices()],
    ids=repr,
)
def test_other_reducers_refuse_limits(reducer):
    X, y, below = plane(200)
    for model in (reducer, IndexRegression(reducer=reducer)):
        with pytest.raises(daskdr.InputError, match="cannot use limits"):
            model.fit(X, y, upper_limit=below)


def test_too_few_measured_rows_and_a_summary_are_refused():
    X, y, below = plane(200)
    with pytest.raises(daskdr.InputError, match="needs 11 measured rows"):
        SIR().fit(X, y, upper_limit=np.arange(200) > 5)
    with pytest.raises(daskdr.InputError, match="pass it alone"):
        SIR().fit(daskdr.summarize(X, y), upper_limit=below)


def test_a_table_with_hardly_any_measured_target_is_refused():
    X = np.random.default_rng(0).normal(size=(300, 2))
    with pytest.raises(daskdr.InputError, match="5 rows with a measured target, but has 2"):
        daskdr.IndexRegressionCV().fit(X, X.sum(axis=1), upper_limit=np.arange(300) > 1)
