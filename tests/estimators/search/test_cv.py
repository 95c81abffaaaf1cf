"""What the validated search finds, and that it finds the same however the rows arrive."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.linear_model import LinearRegression

from benchmarks.simulated import SIMULATED_TASKS
from daskdr import DaskdrWarning, IndexClassifierCV, IndexRegressionCV, open_catalog


def drawn(name, n_rows, **options):
    """Training x and y, then 4000 test rows."""
    task = SIMULATED_TASKS[name](n_rows=n_rows + 4000, **options)
    return task.x[:n_rows], task.y[:n_rows], task.x[n_rows:], task.y[n_rows:]


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@pytest.mark.parametrize(
    ("name", "n_components", "columns", "noise"),
    [
        ("linear", 1, [0, 1, 2, 3, 5], 0.5),
        ("one index", 1, [0, 1, 2], 0.3),
        ("two indices", 2, [0, 1, 2, 3, 5], 0.2),
        ("symmetric", 2, [0, 1, 2, 3, 5], 0.3),
    ],
)
@pytest.mark.slow
def test_finds_the_indices_and_columns_of_a_known_model(name, n_components, columns, noise):
    x, y, x_test, y_test = drawn(name, 2000)
    model = IndexRegressionCV().fit(x, y)
    assert model.found_signal_
    assert model.n_components_ == n_components
    assert np.flatnonzero(model.support_).tolist() == columns
    assert sorted(model.column_order_[: len(columns)]) == columns
    assert rmse(model, x_test, y_test) < 1.08 * noise
    assert model.best_error_ == pytest.approx(rmse(model, x_test, y_test), rel=0.1)
    low, high = model.predict_interval(x_test)
    assert 0.87 < np.mean((low <= y_test) & (y_test <= high)) < 0.93
    np.testing.assert_allclose(model.transform(x).std(axis=0), 1)
    by_columns = dict(zip(*list(model.error_by_columns_.values())[:2], strict=True))
    assert by_columns[len(columns) - 1] > 1.1 * by_columns[len(columns)]
    assert model.error_by_components_["error"][0] == pytest.approx(y.std(), rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_pure_noise_gives_the_mean_and_says_so(seed):
    x, y, x_test, _ = drawn("pure noise", 60 * (seed + 1), seed=seed)
    model = IndexRegressionCV().fit(x, y)
    assert not model.found_signal_
    assert model.cv_results_["link"][model.cv_results_["chosen"]].tolist() == ["mean"]
    np.testing.assert_allclose(model.predict(x_test), y.mean(), atol=1e-12)


def test_classes_that_are_noise_get_their_shares():
    x, y, *_ = drawn("pure noise", 300)
    labels = np.digitize(y, [-1, 0.5])
    model = IndexClassifierCV().fit(x, labels)
    assert not model.found_signal_
    np.testing.assert_allclose(model.predict_proba(x[:1])[0], np.bincount(labels) / 300)


def test_a_straight_link_goes_on_beyond_the_data():
    x, y, x_test, _ = drawn("linear", 1000)
    far = 3 * x_test
    expected = LinearRegression().fit(x, y).predict(far)
    assert rmse(IndexRegressionCV().fit(x, y), far, expected) < 0.05 * expected.std()


def test_finds_a_few_columns_among_many_even_if_they_matter_only_together():
    x, y, x_test, y_test = drawn("symmetric", 800, n_columns=120)
    model = IndexRegressionCV().fit(x, y)
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2, 3, 5]
    assert rmse(model, x_test, y_test) < 0.35


def test_fits_curves_with_more_columns_than_rows():
    random = np.random.default_rng(0)
    causes = random.normal(size=(1100, 6))
    x = causes @ np.cos(np.outer(np.arange(6), np.linspace(0, 3, 300)))
    x += random.normal(size=x.shape)
    y = np.tanh(causes[:, 3]) + 0.05 * random.normal(size=len(x))
    assert IndexRegressionCV().fit(x[:100], y[:100]).score(x[100:], y[100:]) > 0.95


def test_the_formula_holds_the_transforms_and_gives_the_index():
    random = np.random.default_rng(0)
    logs = random.normal(size=(1000, 3))
    frame = pd.DataFrame({"g flux": np.exp(2 * logs[:, 0]), "size": logs[:, 1], "ra": logs[:, 2]})
    y = np.tanh(logs[:, 0] - logs[:, 1]) + 0.1 * random.normal(size=len(frame))
    model = IndexRegressionCV().fit(frame, y)
    assert model.best_params_["columns"] == "monotone"
    assert "arcsinh" in model.formula()
    derived = open_catalog(frame, derive={"u": model.formula()}).to_xarray()["u"]
    np.testing.assert_allclose(derived, model.transform(frame)[:, 0], atol=1e-9)
    assert model.score(frame[["size", "g flux"]], y) > 0.95


@pytest.mark.parametrize("wild", [50, 1e12, 1e38])
@pytest.mark.slow
def test_a_few_wild_values_do_no_harm(wild):
    x, y, x_test, y_test = drawn("one index", 1500)
    x[[3, 500, 900], [0, 1, 7]] = wild * np.array([1, -1.1, 1.2])
    assert rmse(IndexRegressionCV().fit(x, y), x_test, y_test) < 0.34


@pytest.mark.parametrize("factors", [[1.234e6], [-1e200], [1e2, 1e3, -1e4, 1e5, 1e6, 1e7]])
@pytest.mark.slow
def test_wild_targets_are_left_out_and_announced(factors):
    x, y, x_test, y_test = drawn("one index", 800)
    y[: len(factors)] = factors
    with pytest.warns(DaskdrWarning, match=f"target is outside.*{len(factors)} of the 800"):
        model = IndexRegressionCV().fit(x, y)
    expected = IndexRegressionCV().fit(x[len(factors) :], y[len(factors) :])
    np.testing.assert_allclose(model.predict(x_test), expected.predict(x_test))
    assert rmse(model, x_test, y_test) < 0.33


def test_wild_targets_beyond_the_sample_are_counted_exactly():
    x, y, x_test, y_test = drawn("one index", 20_000)
    y[:3] *= 1e6
    with pytest.warns(DaskdrWarning, match="3 of the 20,000"):
        model = IndexRegressionCV(max_rows=500).fit(x, y)
    assert (model.n_outliers_, model.n_samples_) == (3, 19_997)
    assert rmse(model, x_test, y_test) < 0.32


@pytest.mark.filterwarnings("error")
def test_large_targets_that_the_columns_explain_are_kept():
    x, y, *_ = drawn("linear", 1500)
    rare = x[:, 0] > 2.5
    model = IndexRegressionCV(max_components=1).fit(x, y + 500 * rare)
    assert model.predict(x[rare]).min() > y.max()


def test_a_target_that_is_mostly_zero_is_a_finding():
    x, y, *_ = drawn("linear", 2000)
    flux = np.random.default_rng(1).random(len(y)) < 0.3 * (y > 1)
    assert IndexRegressionCV().fit(x, 7.0 * flux).found_signal_


@pytest.mark.parametrize("wave", [[12, 0, 0], [5, 5, 0], [4, -3, 4]])
def test_a_fast_oscillation_is_found(wave):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 6))
    y = np.sin(x[:, :3] @ wave) + 0.3 * random.normal(size=len(x))
    model = IndexRegressionCV(max_components=1).fit(x[:1500], y[:1500])
    assert rmse(model, x[1500:], y[1500:]) < 0.34


@pytest.mark.slow
def test_a_hundred_rows_of_a_linear_target_cost_little_beside_linear_regression():
    ratios = []
    for seed in range(10):
        x, y, *test = drawn("linear", 100, seed=seed)
        ours, linear = (rmse(m.fit(x, y), *test) for m in (IndexRegressionCV(), LinearRegression()))
        ratios.append(ours / linear)
    assert np.mean(ratios) < 1.02


def test_a_plain_relation_is_found_in_a_few_rows_or_groups():
    x, noise, *_ = drawn("pure noise", 200, n_columns=6)
    x, y = x[:, :2], x[:, 0] + x[:, 1] + 0.1 * noise
    assert IndexRegressionCV().fit(x[:8], y[:8]).found_signal_
    with pytest.warns(DaskdrWarning, match="only 2 groups"):
        assert IndexRegressionCV().fit(x, y, groups=y > 0).found_signal_


def test_the_result_is_the_same_for_any_chunking_and_order():
    x, y, x_test, _ = drawn("two indices", 1500)
    expected = IndexRegressionCV(max_rows=600).fit(x, y)
    order = np.argsort(y)
    lazy = da.from_array(x[order], (170, 3)), da.from_array(y[order], 450)
    with dask.config.set({"daskdr.block-size": x[:200].nbytes}):
        found = IndexRegressionCV(max_rows=600).fit(*lazy)
    np.testing.assert_array_equal(found.cv_results_["error"], expected.cv_results_["error"])
    np.testing.assert_array_equal(found.components_, expected.components_)
    np.testing.assert_allclose(found.predict(x_test), expected.predict(x_test), atol=1e-8)


def test_units_and_offsets_do_not_matter():
    x, y, x_test, y_test = drawn("one index", 800)
    scale, shift = np.geomspace(1e-12, 1e12, 10), np.arange(10.0) * 1e4
    model = IndexRegressionCV().fit((x + shift) * scale, 1e-9 * y + 1)
    assert rmse(model, (x_test + shift) * scale, 1e-9 * y_test + 1) < 0.33e-9


def test_values_that_single_precision_cannot_tell_apart_are_different_rows():
    x, y, x_test, y_test = drawn("one index", 800)
    assert rmse(IndexRegressionCV().fit(x + 1e10, y + 1e10), x_test + 1e10, y_test + 1e10) < 0.34


def test_the_link_of_one_index_uses_rows_beyond_the_sample():
    x, y, *_ = drawn("linear", 20_000)
    model = IndexRegressionCV(max_rows=200).fit(x, y)
    assert abs(np.mean(model.predict(x) - y)) < 1e-3


def test_weights_decide_which_rows_count_and_are_relative():
    x, y, x_test, y_test = drawn("one index", 1200)
    y[600:], weights = -y[600:], np.repeat([1, 2.0**-20], 600)
    model = IndexRegressionCV().fit(x, y, weights)
    assert rmse(model, x_test, y_test) < 0.35
    scaled = IndexRegressionCV().fit(x, y, 1024 * weights)
    np.testing.assert_allclose(scaled.predict(x_test), model.predict(x_test), atol=1e-6)


def test_copies_are_no_evidence():
    x, y, *_ = drawn("pure noise", 80)
    model = IndexRegressionCV().fit(np.repeat(x, 12, axis=0), np.repeat(y, 12))
    assert not model.found_signal_


@pytest.mark.slow
def test_groups_keep_near_copies_out_of_validation():
    x, y, *_ = drawn("pure noise", 30)
    groups, random = np.repeat(np.arange(30), 20), np.random.default_rng(1)
    x, y = (values[groups] + 0.01 * random.normal(size=values[groups].shape) for values in (x, y))
    assert IndexRegressionCV().fit(x, y).found_signal_
    assert not IndexRegressionCV().fit(x, y, groups=groups).found_signal_


@pytest.mark.parametrize("select", [True, False])
def test_redundant_columns_are_named_and_cost_nothing(select):
    x, y, *_ = drawn("linear", 600)
    frame = pd.DataFrame({"g": x[:, 0], "r": x[:, 1], "g_r": x[:, 0] - x[:, 1], "rerun": 301.0})
    y = np.tanh(x[:, 0] - x[:, 1]) + 0.02 * y[::-1]
    with pytest.warns(DaskdrWarning, match="g_r, rerun"):
        model = IndexRegressionCV(select=select).fit(frame, y)
    assert list(frame.columns[model.support_]) == (["g_r"] if select else ["g", "r"])
    assert model.score(frame, y) > 0.99


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_separates_classes_that_no_plane_can(seed):
    x, _, x_test, _ = drawn("linear", 1200)

    def ring(rows):
        return np.array(["core", "disc", "halo"])[
            np.digitize(np.hypot(*rows.T[[0, 4]]), [0.8, 1.6])
        ]

    model = IndexClassifierCV(random_state=seed).fit(x, ring(x))
    assert model.score(x_test, ring(x_test)) > 0.93
    assert np.flatnonzero(model.support_).tolist() == [0, 4]
    np.testing.assert_allclose(model.predict_proba(x_test).sum(axis=1), 1)


def test_a_rare_class_is_found():
    x, y, *_ = drawn("linear", 2000)
    assert IndexClassifierCV().fit(x, y > np.sort(y)[-15]).found_signal_


def test_the_predictors_are_read_four_times():
    x, y, *_ = drawn("linear", 3000)
    reads = []

    def counted(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(x, (1000, -1)).map_blocks(counted, meta=x[:0])
    with dask.config.set({"daskdr.block-size": x[:1000].nbytes}):
        IndexRegressionCV(max_rows=500).fit(lazy, y)
    assert sum(reads) == 4 * len(x)


def test_a_cluster_gives_the_same_model():
    x, y, *_ = drawn("two indices", 500)
    expected = IndexRegressionCV(max_components=2).fit(x, y)
    with Client(processes=False, threads_per_worker=2, dashboard_address=None):
        found = IndexRegressionCV(max_components=2).fit(da.from_array(x, (200, -1)), y)
    np.testing.assert_array_equal(found.components_, expected.components_)


@pytest.mark.slow
def test_one_very_common_row_does_not_narrow_the_intervals_of_the_others():
    random = np.random.default_rng(5)
    x = random.normal(size=(1000, 3))
    y = 1 + x[:, 0] + 0.5 * x[:, 1] + 0.3 * random.normal(size=1000)
    common = np.full((3000, 3), 0.5)
    model = IndexRegressionCV().fit(np.vstack([x, common]), np.append(y, common[:, 0]))
    # Intervals are widened for new rows, so the fitted ones are covered more often than stated.
    x = random.normal(size=(5000, 3))
    y = 1 + x[:, 0] + 0.5 * x[:, 1] + 0.3 * random.normal(size=5000)
    lower, upper = model.predict_interval(x)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.04)
