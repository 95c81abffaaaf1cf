"""Tests hold their level, criteria find the dimension, and the bootstrap measures the scatter."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binom

import daskdr
from daskdr import PHD, SAVE, SIR, SeriesIR, bootstrap_stability, coordinate_test, dimension_test
from daskdr.estimators.reduction.methods import METHODS
from tests.estimators.reduction.helpers import (
    columns,
    counting,
    one_index,
    small_blocks,
    two_indices,
)


def linear(n, p, seed):
    X, noise = columns(n, p, seed)
    return X, X[:, 0] + X[:, 1] + 0.5 * noise


def symmetric(n, p, seed):
    X, noise = columns(n, p, seed)
    return X, X[:, 0] ** 2 + 0.5 * noise


def symmetric_pair(n, p, seed):
    X, noise = columns(n, p, seed, rho=0.3)
    return X, X[:, 0] ** 2 - X[:, 1] ** 2 + 0.3 * noise


def uneven_noise(n, p, seed):
    X, noise = columns(n, p, seed, rho=0)
    return X, X[:, 0] + np.exp(X[:, 1]) * noise


def uneven_classes(n, p, seed):
    """Four classes along one line, one of them rare and widely scattered."""
    random = np.random.default_rng(seed)
    y = random.choice(4, n, p=[0.1, 0.3, 0.3, 0.3])
    X = random.normal(size=(n, p)) * np.where(y == 0, 3, 1)[:, None]
    X[:, 0] += 2 * y
    return X, y


def uniform_symmetric(n, p, seed):
    random = np.random.default_rng(seed)
    X = random.uniform(-1.7, 1.7, (n, p))
    return X, X[:, 0] ** 2 + 0.5 * random.normal(size=n)


def assert_level(p_values):
    """The count of rejections at 5% is within the binomial's central 99.8%."""
    low, high = binom.interval(0.998, len(p_values), 0.05)
    assert low <= np.sum(np.array(p_values) <= 0.05) <= high
    assert 0.4 < np.mean(p_values) < 0.6


@pytest.mark.parametrize(
    ("reducer", "method", "simulate"),
    [
        (SIR(), "chi2", linear),
        (SIR(), "weighted", linear),
        (SIR(), "weighted", uneven_classes),
        (SeriesIR(), "chi2", linear),
        (SeriesIR(), "weighted", uneven_classes),
        (daskdr.PFC(), "likelihood", linear),
        (SAVE(n_slices=4), "chi2", symmetric),
        (SAVE(n_slices=4), "weighted", uniform_symmetric),
        (PHD(residuals=True), "chi2", symmetric),
        (PHD(), "weighted", uniform_symmetric),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
@pytest.mark.slow
def test_dimension_tests_hold_their_level(reducer, method, simulate):
    tests = [dimension_test(reducer, *simulate(600, 5, s), method=method) for s in range(200)]
    assert all(test.p_value.values[0] < 1e-3 for test in tests)
    assert_level([test.p_value.values[1] for test in tests])


def test_the_plain_test_fails_where_the_weighted_one_holds():
    tests = [dimension_test(SIR(), *uneven_classes(600, 5, s), method="chi2") for s in range(60)]
    assert sum(test.p_value.values[1] <= 0.05 for test in tests) > binom.ppf(0.999, 60, 0.05)


def test_the_permutation_test_holds_its_level():
    options = {"method": "permutation", "n_resamples": 19, "max_components": 1}
    tests = [dimension_test(SIR(), *linear(200, 4, seed), **options) for seed in range(150)]
    assert all(test.p_value.values[0] == 0.05 for test in tests)
    assert_level([test.p_value.values[1] for test in tests])


@pytest.mark.parametrize(
    ("reducer", "method"),
    [
        (SIR(), "weighted"),
        (SIR(), "conditional"),
        (SIR(), "general"),
        (SeriesIR(), "general"),
        (SAVE(n_slices=4), "chi2"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_coordinate_tests_hold_their_level(reducer, method):
    simulate = symmetric if isinstance(reducer, SAVE) else linear
    tests = [coordinate_test(reducer, *simulate(600, 3, s), method=method) for s in range(200)]
    assert np.mean([test.p_value.values[0] < 0.01 for test in tests]) > 0.9
    assert_level([test.p_value.values[2] for test in tests])


def test_a_column_that_the_others_determine_adds_nothing():
    X, y = linear(500, 3, 0)
    frame = pd.DataFrame(X, columns=list("abc")).assign(a_c=X[:, 0] - X[:, 2])
    with pytest.warns(daskdr.DaskdrWarning):
        test = coordinate_test(SIR(), frame, y)
    assert test.p_value.sel(feature=["a", "c", "a_c"]).values.tolist() == [1, 1, 1]
    assert_allclose(test.statistic[1], coordinate_test(SIR(), X, y, columns=[1]).statistic)


@pytest.mark.parametrize(
    ("reducer", "method", "simulate", "reads"),
    [
        (SIR(), "weighted", two_indices, 1),
        (SIR(), "bic", two_indices, 1),
        (SIR(), "ladle", two_indices, 1),
        (SIR(), "bootstrap", two_indices, 1),
        (SIR(n_slices=[5, 10]), "permutation", two_indices, 2),
        (daskdr.NearestNeighborIR(), "permutation", uneven_noise, 3),
        (daskdr.RegularizedSIR(), "ladle", two_indices, 1),
        (daskdr.SIRQZ(), "ladle", two_indices, 1),
        (daskdr.SparseRidgeSIR(), "bootstrap", two_indices, 1),
        (daskdr.DirectionalRegression(), "permutation", symmetric_pair, 2),
        (SAVE(), "ladle", symmetric_pair, 1),
        (PHD(), "ladle", symmetric_pair, 1),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_two_indices_are_found_in_any_chunks_with_the_stated_reads(
    reducer, method, simulate, reads
):
    X, y = simulate(2000, 8, 1)
    options = {"method": method, "n_resamples": 19, "max_components": 3}
    lazy, seen = counting(X[::-1], 500)
    with small_blocks(50_000):
        found = dimension_test(reducer, lazy, y[::-1], **options)
    expected = dimension_test(reducer, X, y, **options)
    assert found.n_components == 2
    assert set(seen.values()) == {reads}
    for name in expected.data_vars:
        assert_allclose(found[name], expected[name], atol=1e-7)


def test_the_bootstrap_chooses_slices_and_dimension_together():
    X, y = two_indices(2000, 8)
    result = dimension_test(SIR(), X, y, method="bootstrap", n_slices=[2, 5, 10], n_resamples=40)
    assert result.n_components == 2
    assert result.best_n_slices == result.criterion.sel(dimension=2).idxmax()


def test_the_permutation_test_takes_classes():
    X, y = uneven_classes(300, 4, 0)
    test = dimension_test(SIR(), X, np.array(list("abcd"))[y], method="permutation", n_resamples=19)
    assert_allclose(test.statistic, dimension_test(SIR(), X, y).statistic)


def test_tests_count_effective_rows():
    X, y = linear(400, 4, 0)
    weight = np.tile([1.0, 3.0], 200)
    test = dimension_test(SIR(), X, y, weight * 1e6)
    assert_allclose(test.statistic[0], 320 * SIR().fit(X, y, weight).eigenvalues_.sum())


def test_a_method_that_does_not_apply_names_those_that_do():
    with pytest.raises(daskdr.InputError, match="'permutation', 'ladle', 'bootstrap', 'bic'"):
        dimension_test(SIR(n_slices=[5, 10]), *linear(100, 3, 0), method="chi2")


FIRST = ["sir", "pooled-sir", "series", "cancor", "kernel-ir", "directional", "sir-save"]
SECOND = ["save", "sir-ii", "directional", "phd", "phd-residuals"]


@pytest.mark.parametrize(
    ("name", "simulate", "count"),
    [
        *((name, linear, 1) for name in [*FIRST, "save", "nearest-neighbor"]),
        *((name, two_indices, 2) for name in [*FIRST, "phd"]),
        *((name, uneven_noise, 2) for name in [*FIRST, "save", "nearest-neighbor"]),
        *((name, symmetric, 1) for name in SECOND),
        *((name, symmetric_pair, 2) for name in SECOND),
    ],
)
@pytest.mark.slow
def test_auto_finds_the_dimension(name, simulate, count):
    model = METHODS[name](n_components="auto")
    found = [model.fit(*simulate(2000, 14, seed)).n_components_ for seed in range(30)]
    assert found.count(count) >= 27


def test_auto_finds_a_weak_second_index_by_neighbours_nine_times_in_ten():
    model = daskdr.NearestNeighborIR(n_components="auto")
    found = [model.fit(*two_indices(2000, 14, seed)).n_components_ for seed in range(150)]
    assert found.count(2) >= binom.ppf(0.05, 150, 0.9)


def test_auto_ignores_a_significant_but_tiny_eigenvalue():
    random = np.random.default_rng(0)
    X = random.random((200_000, 5))
    summary = daskdr.summarize(X, (X @ [1, 2, -1, -2, 0]) ** 3 + 0.1 * random.normal(size=len(X)))
    survey = replace(summary, inputs=replace(summary.inputs, n_effective=1e8))
    assert dimension_test(SIR(), survey).n_components > 1
    assert SIR(n_components="auto").fit(survey).n_components_ == 1


@pytest.mark.parametrize(
    ("reducer", "simulate"),
    [
        (SIR(), linear),
        (SIR(n_components=2), two_indices),
        (SeriesIR(n_components=2), two_indices),
        (SAVE(n_components=2), symmetric_pair),
        (PHD(n_components=2), symmetric_pair),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_the_lasso_finds_exactly_the_active_columns(reducer, simulate):
    selector = daskdr.LassoSelector(reducer=reducer)
    found = [selector.fit(*simulate(2000, 14, s)).get_support(True).tolist() for s in range(40)]
    assert found.count([0, 1]) >= 36


def test_the_lasso_can_choose_a_redundant_column():
    X, y = one_index(2000, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # The chosen column must not be said to get zero weight.
        selector = daskdr.LassoSelector().fit(np.c_[X, X[:, 0] - X[:, 2]], y)
    assert selector.get_support(True).tolist() == [4]


def test_the_lasso_follows_a_regularised_fit_of_more_columns_than_rows():
    selector = daskdr.LassoSelector(reducer=daskdr.RegularizedSIR())
    assert selector.fit(*linear(100, 150, 0)).get_support(True).tolist() == [0, 1]


@pytest.mark.parametrize("reducer", [SIR(), SAVE(n_slices=5), PHD(), SeriesIR()], ids=repr)
def test_standard_errors_match_the_scatter_between_samples(reducer):
    fits = np.array([reducer.fit(*one_index(1500, 4, seed)).components_[0] for seed in range(150)])
    errors = [
        bootstrap_stability(reducer, *one_index(1500, 4, s), n_resamples=50) for s in range(6)
    ]
    expected = (fits * np.sign(fits[:, :1])).std(axis=0)
    assert_allclose(np.mean([e.standard_error[0] for e in errors], axis=0), expected, rtol=0.25)


def test_replicates_cost_no_reads_and_do_not_follow_the_chunks():
    X, y = one_index(1200, 6)
    order = np.argsort(y)
    lazy, seen = counting(X[order], 300)
    with small_blocks(24_000):
        found = bootstrap_stability(daskdr.LassoSelector(), lazy, y[order], n_resamples=30)
    assert set(seen.values()) == {1}
    assert_allclose(found.replicates, bootstrap_stability(SIR(), X, y, n_resamples=30).replicates)
    assert (found.selection_frequency > 0.8).values.tolist() == found.selected.values.tolist()
    assert found.selected.values.nonzero()[0].tolist() == [0, 2]


def test_repeat_visits_do_not_shrink_the_errors_if_they_are_grouped():
    X, y = one_index(500, 4)
    visits = X.repeat(9, axis=0) + 1e-3 * columns(4500, 4, 1)[0], y.repeat(9)
    grouped = bootstrap_stability(SIR(), *visits, groups=np.arange(500).repeat(9))
    single = bootstrap_stability(SIR(), X, y)
    assert_allclose(grouped.standard_error, single.standard_error, rtol=0.4)


@pytest.mark.parametrize("name", METHODS)
def test_every_reducer_can_be_bootstrapped(name):
    result = bootstrap_stability(METHODS[name](), *one_index(4000, 4), n_resamples=5)
    assert 0 < result.standard_error.max() < 0.3
    assert result.agreement.min() > 0.8
