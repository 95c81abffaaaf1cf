from functools import partial
from types import SimpleNamespace

import dask
import numpy as np
import pandas as pd
import pytest
from astropy.table import Table
from scipy import stats

import daskdr
from daskdr.cli import texts
from daskdr.core.real_residuals import ResidualFit
from daskdr.errors import InputError
from daskdr.passes.assessment import assess, regression_losses
from daskdr.passes.opening import open_rows

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

NOISE = 0.3


def survey(n, seed):
    """`seen` is `real`, or an upper limit for about a third of the rows. `noisy` has errors."""
    a, b, depth, noise, blur = np.random.default_rng(seed).normal(size=(5, n))
    real, floor = a + 0.5 * b + NOISE * noise, -0.5 + 0.3 * depth
    error = 0.2 + 0.4 * stats.norm.cdf(depth)
    return pd.DataFrame(
        {"a": a, "b": b, "depth": depth, "real": real, "seen": np.maximum(real, floor)}
        | {"flag": real < floor, "noisy": real + error * blur, "error": error}
    )


@pytest.fixture(scope="module")
def model():
    table = survey(4000, 0)
    return daskdr.IndexRegression().fit(table[["a", "b"]], table.real)


@pytest.fixture(scope="module")
def table():
    return survey(3000, 1)


@pytest.fixture(scope="module")
def plain(model, table):
    return daskdr.evaluate(model, table)


def test_the_scores_of_densities_are_those_of_their_definitions(model, table, plain):
    grid = np.linspace(-5, 5, 201)
    scores = daskdr.evaluate(model, table, density=(-5, 5, 201))
    densities, pit = model.predict_density(table, grid), model.predict_cdf(table, table.real)
    at_truth = densities[np.arange(len(table)), abs(table.real.values[:, None] - grid).argmin(1)]
    assert scores["cde_loss"] == pytest.approx(np.mean(0.05 * (densities**2).sum(1) - 2 * at_truth))
    assert scores["pit_ks"] == pytest.approx(stats.kstest(pit, "uniform").statistic)
    assert scores["pit_extreme_share"] == np.mean((pit < 1e-4) | (pit > 1 - 1e-4))
    np.testing.assert_allclose(scores["pit_histogram"], np.histogram(pit, 20, (0, 1))[0] / 3000)
    assert plain["cde_loss"] == pytest.approx(-1 / (2 * NOISE * np.sqrt(np.pi)), rel=0.04)
    assert plain["likelihood_loss"] == pytest.approx(stats.norm(0, NOISE).entropy(), abs=0.06)


def test_bins_hold_every_row_once(model, table, plain):
    holed = table.assign(depth=table.depth.mask(table.index < 40, -9999))
    scores = daskdr.evaluate(model, holed, bins={"depth": [-1, 0.5], "a - b": None, "a": [0]})
    assert scores["rmse"] == pytest.approx(plain["rmse"])
    ends = [(each["low"], each["high"], each["missing"]) for each in scores["bins"]["depth"]]
    assert ends == [(None, -1, False), (-1, 0.5, False), (0.5, None, False), (None, None, True)]
    residual, middle = model.predict(table) - table.real, holed.depth.between(-1, 0.5)
    found = scores["bins"]["depth"][1]
    assert (found["rows"], scores["bins"]["depth"][3]["rows"]) == (middle.sum(), 40)
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(residual[middle] ** 2)))
    assert found["bias_se"] == pytest.approx(stats.sem(residual[middle]))
    assert "-1 to 0.5" in texts.evaluation(scores)
    for bins in scores["bins"]["a - b"], plain["bins"]["prediction"]:
        assert [each["rows"] for each in bins] == pytest.approx([375] * 8, rel=0.05)


@pytest.mark.parametrize("edges", [[], [2, 1], [1, 1], ["a"], [0, np.nan]])
def test_bad_edges_are_refused(model, table, edges):
    with pytest.raises(InputError, match="increasing numbers"):
        daskdr.evaluate(model, table, bins={"a": edges})


@pytest.mark.parametrize("relative", [False, True])
def test_limits_give_the_scores_of_the_real_values(model, table, relative):
    shifted = table.assign(
        real=table.real / 50, seen=table.seen / 50, a=table.a / 50, b=table.b / 50
    )
    table = shifted if relative else table
    real = daskdr.evaluate(model, table, relative=relative)
    scores = daskdr.evaluate(model, table, target="seen", upper_limit="flag", relative=relative)
    for name in "rmse", "nmad", "coverage":
        assert scores[name] == pytest.approx(real[name], rel=0.06)
    assert scores["bias"] == pytest.approx(real["bias"], abs=0.05 * real["rmse"])
    assert (scores["limit_share"], scores["cde_loss"]) == (table.flag.mean(), None)
    broken = (model.predict(table) > table.seen)[table.flag].mean()
    assert scores["limits_broken"] == pytest.approx(broken)
    assert "Limits that the prediction breaks" in texts.evaluation(scores)


def test_the_pit_of_limits_is_flat_for_a_right_model(model, table):
    assert daskdr.evaluate(model, table, target="seen")["pit_ks"] > 0.15
    assert daskdr.evaluate(model, table, target="seen", upper_limit="flag")["pit_ks"] < 0.03


def test_lower_limits_and_the_estimators_score(model, table):
    capped = np.minimum(table.real, 0.5)
    score = model.score(table, capped, lower_limit=table.real > 0.5)
    assert score == pytest.approx(model.score(table, table.real), abs=0.01)
    assert model.score(table, capped) < score - 0.1


def test_a_fit_that_took_limits_for_values_scores_worse(model, table, plain):
    training = survey(4000, 0)
    naive = daskdr.IndexRegression().fit(training[["a", "b"]], training.seen)
    scores = daskdr.evaluate(naive, table, upper_limit="flag")
    assert daskdr.evaluate(naive, table)["rmse"] < plain["rmse"] < scores["rmse"] / 1.2


def test_limits_that_say_nothing_change_nothing(model, table, plain):
    loose = table.assign(real=table.real.mask(table.index % 2 == 0, 50), loose=table.index % 2 == 0)
    scores = daskdr.evaluate(model, loose, upper_limit="loose", missing=[])
    half = daskdr.evaluate(model, table[1::2])
    assert scores["rmse"] == pytest.approx(half["rmse"], rel=1e-3)
    assert scores["rmse_se"] == pytest.approx(half["rmse_se"], rel=0.15)
    unflagged = daskdr.evaluate(model, table, upper_limit="a > 99")
    assert unflagged["rmse"] == pytest.approx(plain["rmse"], rel=1e-5)


def test_standard_errors_under_limits_are_the_scatter_between_samples():
    means, errors = [], []
    for seed in range(60):
        rows = survey(400, seed)
        prediction, limit = (0.8 * rows.a + 0.4 * rows.b).values, -rows.flag.values.astype(int)
        given = prediction, prediction - rows.seen.values, limit
        losses = ResidualFit.of(*given, None).losses(*given)
        means.append(np.mean(losses, axis=1))
        errors.append(stats.sem(losses, axis=1))
    np.testing.assert_allclose(np.mean(means, axis=0), [NOISE**2 + 0.05, 0], atol=0.008)
    np.testing.assert_allclose(np.std(means, axis=0), np.mean(errors, axis=0), rtol=0.25)


def test_rows_beyond_the_sample_count_under_limits(table):
    rows = partial(open_rows, table[["a", "b"]], table.seen, upper_limit=table.flag)
    whole = assess(rows(), [lambda x: x @ [1, 0.5]], regression_losses, 3000, "")
    with dask.config.set({"daskdr.block-size": 20_000}):
        sampled = assess(rows(), [lambda x: x @ [1, 0.5]], regression_losses, 500, "")
    np.testing.assert_allclose(sampled.means, whole.means, atol=2e-3)


def test_coverage_allows_for_the_noise_of_the_measurement(model, table):
    assert daskdr.evaluate(model, table, target="noisy")["coverage"] < 0.75
    scores = daskdr.evaluate(model, table, target="noisy", target_error="error")
    assert scores["coverage"] == pytest.approx(0.9, abs=0.02)
    assert scores["pit_ks"] < 0.03
    exact = stats.norm(0, np.hypot(NOISE, table.error)).entropy().mean()
    assert scores["likelihood_loss"] == pytest.approx(exact, abs=0.04)


def test_the_errors_of_the_target_are_converted_with_it(table):
    metres = Table.from_pandas(table, units=dict.fromkeys(["real", "noisy", "error"], "m"))
    catalog = daskdr.open_catalog(metres)
    model = daskdr.IndexRegression().fit(catalog[["a", "b"]], catalog["real"])
    other = metres.copy()
    other["noisy"], other["error"] = metres["noisy"].to("cm"), metres["error"].to("mm")
    options = {"target": "noisy", "target_error": "error"}
    same, converted = (daskdr.evaluate(model, each, **options) for each in (metres, other))
    assert converted["pit_ks"] == pytest.approx(same["pit_ks"])


def test_the_fits_limits_are_the_default(tmp_path, table):
    fitted, options = tmp_path / "fit", {"features": ["a", "b"], "method": "sir"}
    fit = daskdr.analyze(
        table, "seen", output=fitted, upper_limit="flag == 1", test_where="depth > 0", **options
    )
    scores = daskdr.evaluate(fitted, table, where="depth > 0")
    assert scores["rmse"] == pytest.approx(NOISE, rel=0.1)
    for name in "rmse", "bias", "limit_share":
        assert scores[name] == pytest.approx(fit.summary["scores"]["model"][name], rel=1e-4)
    for source, target in (table.drop(columns="flag"), None), (table, "real"):
        with pytest.warns(daskdr.DaskdrWarning, match="fitted with .upper_limit"):
            assert daskdr.evaluate(fitted, source, target=target)["upper_limit"] is None


def test_predictors_are_compared_on_the_rows_that_all_predict(table):
    x = table[["a", "b"]].assign(b=table.b.mask(table.a > 1))
    with dask.config.set({"daskdr.block-size": 20_000}):
        rows = open_rows(x, table.real, fit_gaps=True)
        found = assess(rows, [lambda x: x[:, 0], lambda x: x @ [1, 0.5]], regression_losses, 9, "")
    shared, residual = table.a <= 1, table.a - table.real
    assert (found.n_shared, found.n_first, found.n_rows) == (shared.sum(), 3000, 3000)
    expected = [residual[shared] ** 2, (residual + 0.5 * table.b)[shared] ** 2]
    np.testing.assert_allclose(found.means[:, 0], np.mean(expected, axis=1))


def test_rows_without_a_prediction_are_counted(model, table):
    holed = table.assign(a=table.a.mask(table.index < 30))
    with pytest.warns(daskdr.DaskdrWarning, match="30 of 3,000 rows lack a predictor"):
        scores = daskdr.evaluate(model, holed)
    assert (scores["rows_used"], scores["rows_dropped"]) == (2970, 30)
    assert scores["rmse"] == pytest.approx(daskdr.evaluate(model, table[30:])["rmse"])
    with pytest.raises(InputError, match="No rows are left"):
        daskdr.evaluate(model, holed[:30])


def test_each_target_is_scored(model, table):
    other = daskdr.IndexRegression().fit(table[["a"]], table.noisy)
    fit = SimpleNamespace(model=model, other_targets=[other])
    scores = daskdr.evaluate(fit, table)
    assert scores["other_targets"] == [daskdr.evaluate(other, table)]
    assert "noisy in 3,000 rows" in texts.evaluation(scores)
    with pytest.warns(daskdr.DaskdrWarning, match="has no noisy"):
        assert not daskdr.evaluate(fit, table.drop(columns="noisy"))["other_targets"]


@pytest.mark.parametrize("column", ["half", "2 * half", "twice[1]", "flux[1]"])
def test_bins_may_name_what_the_fit_derived(column):
    flux = np.random.default_rng(0).normal(size=(400, 2))
    table = {"flux": flux, "y": flux.sum(axis=1)}
    catalog = daskdr.open_catalog(table, derive={"half": "flux[1] / 2", "twice": "2 * flux"})
    model = daskdr.IndexRegression().fit(catalog[["half", "twice"]], catalog["y"])
    found = daskdr.evaluate(model, table, bins={column: [0]})["bins"][column]
    assert [each["rows"] for each in found] == [(flux[:, 1] < 0).sum(), (flux[:, 1] > 0).sum()]
