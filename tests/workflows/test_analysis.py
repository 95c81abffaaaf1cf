import threading
from collections import Counter

import dask
import numpy as np
import pytest

import daskdr
from daskdr.catalog.containers.array_sources import ArraySource
from daskdr.estimators.reduction.methods import METHODS
from daskdr.passes.opening import open_rows
from daskdr.passes.sample import sample_both_parts, sample_rows
from daskdr.workflows import preparation
from daskdr.workflows.simulation import SimulatedSurvey
from tests.cli.galaxies import galaxies

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

FEATURES = ["g-r", "mass", "size"]


@pytest.mark.parametrize("method", [*METHODS, "refined"])
@pytest.mark.slow
def test_every_method_fits_scores_and_saves(method, tmp_path):
    table = galaxies(500)
    if method in ("sir-ii", "phd", "phd-residuals"):  # These see only what is symmetric.
        table["rate"] = (table.rate - 3) ** 2
    analysis = daskdr.analyze(table, "rate", features=FEATURES, method=method, seed=1)
    scores = analysis.summary["scores"]
    assert scores["model"]["rmse"] < 0.8 * scores["mean"]["rmse"]
    daskdr.save(analysis.model, tmp_path / "m.zarr")
    again = daskdr.evaluate(tmp_path / "m.zarr", table)
    assert again == daskdr.evaluate(analysis.model, table)


def test_options_reach_the_estimators():
    table = galaxies(500).assign(e_mass=0.1)
    options = {"components": 2, "slices": 6, "set": {"alpha": 0.25}, "errors": {"MASS": "e_mass"}}
    options |= {"subset_size": 2, "submodels": 5, "keep_fraction": 0.5, "kernel": "tricube"}
    model = daskdr.analyze(table, "rate", method="SIRAlpha", degree=0, **options).model
    reducer, selector, smoother = model.reducer, model.selector, model.smoother
    assert (reducer.n_components, reducer.n_slices, reducer.alpha) == (2, 6, 0.25)
    assert reducer.errors == {"mass": "e_mass"}
    assert "e_mass" not in model.feature_names_in_
    assert (selector.subset_size, selector.n_submodels, selector.keep_fraction) == (2, 5, 0.5)
    assert (smoother.kernel, smoother.degree) == ("tricube", 0)
    assert daskdr.analyze(table, "rate", select="lasso").summary["selected"] == ["g", "r", "mass"]


@pytest.mark.parametrize(
    ("method", "settings"),
    [("sir", {}), ("sir", {"multivariate": "complete"}), ("alternating-sir", {})],
)
@pytest.mark.slow
def test_several_responses_give_the_indices_and_the_first_is_predicted(method, settings, tmp_path):
    table = galaxies().drop([3, 4]).reset_index(drop=True)
    table["other"] = np.where(
        table.index == 1, np.nan, np.tanh(table["size"] - 5) + table.noise2 / 9
    )
    features, responses = ["g", "r", "mass", "size", "noise1"], ["rate", "other"]
    options = {"method": method, "set": settings, "components": 2, "bandwidth": 0.3}
    options |= {"features": features, "test_where": "row_number % 4 == 0", "output": tmp_path / "f"}
    with dask.config.set({"daskdr.block-size": 20_000}):
        analysis = daskdr.analyze(table, responses, **options)
    summary, train = analysis.summary, table[table.index % 4 > 0]
    assert (summary["target"], summary["rows_dropped"]) == ("rate", 1)
    assert summary["selected"] == ["g", "r", "mass", "size"]
    reducer = METHODS[method](n_components=2, **settings).fit(train[features], train[responses])
    np.testing.assert_allclose(analysis.model.full_reducer_.components_, reducer.components_)
    scores = daskdr.evaluate(tmp_path / "f", table.drop(columns="other")[::4])
    assert scores["rmse"] == pytest.approx(summary["test_rmse"])
    assert scores["rmse"] < 0.15


def test_held_out_rows_reach_no_stage_of_the_fit():
    table = galaxies()
    spoiled = table.assign(rate=np.where(table.index % 4 == 0, -table.rate, table.rate))
    options = {"features": FEATURES, "method": "sir", "test_where": "row_number % 4 == 0"}
    first, second = (daskdr.analyze(each, "rate", **options).summary for each in (table, spoiled))
    for name in ("components", "component_errors", "bandwidth", "formulas"):
        assert first[name] == second[name]
    assert second["test_rmse"] > 5


def test_groups_stay_together_and_widen_the_standard_error():
    table = galaxies(300).dropna().query("g > 0").sample(6000, replace=True, random_state=0)
    table["size"] += 1e-4 * np.arange(6000)
    options = {"features": FEATURES, "method": "sir", "bandwidth": 0.3}
    untied = table.assign(rate=table["rate"] + 1e-6 * np.arange(6000))
    loose = daskdr.analyze(untied, "rate", **options)
    grouped = daskdr.analyze(table, "rate", groups="objid", **options)
    assert abs(loose.scored.y[:, None] - loose.training.y).min(axis=1).max() < 0.006
    assert not set(grouped.training.y) & set(grouped.scored.y)
    assert grouped.summary["test_rmse_se"] > 2.5 * loose.summary["test_rmse_se"]


def test_zeros_and_ones_are_classes_unless_told_otherwise():
    options = {"features": FEATURES, "method": "sir"}
    table = galaxies(500)
    assert daskdr.analyze(table, "rate > 3", **options).summary["classes"] == [0, 1]
    assert daskdr.analyze(table, "rate > 3", classify=False, **options).summary["classes"] is None
    assert daskdr.analyze(table, "round(rate)", **options).summary["classes"] is None


@pytest.mark.slow
def test_standard_errors_of_the_pipeline_match_the_scatter_between_samples():
    options = {"features": FEATURES, "select": "none", "bandwidth": 0.3, "test_fraction": 0}
    runs = [daskdr.analyze(galaxies(400, seed), "rate", **options).summary for seed in range(25)]
    found = np.array([run["components"][0] for run in runs])
    scatter = (found * np.sign(found[:, :1])).std(axis=0, ddof=1)
    stated = np.mean([run["component_errors"][0] for run in runs], axis=0)
    np.testing.assert_allclose(stated, scatter, rtol=0.4)


class CountingSurvey(SimulatedSurvey):
    def __init__(self, n_rows):
        super().__init__(n_rows, 8, 0.02, 0)
        self.chunk_rows, self.rows_read, self.lock = 1000, Counter(), threading.Lock()

    def read(self, names, start, stop):
        with self.lock:
            self.rows_read.update(dict.fromkeys(names, stop - start))
        return super().read(names, start, stop)


def test_reads_are_few_and_blocks_change_nothing():
    options = {"features": ["log_mass..mag_z"], "method": "sir"}
    whole = daskdr.analyze(CountingSurvey(20_000), "ssfr", **options).summary
    source = CountingSurvey(20_000)
    with dask.config.set({"daskdr.block-size": 70_000}):
        cut = daskdr.analyze(source, "ssfr", **options).summary
    assert cut["selected"] == ["log_mass", "g_r", "d4000"]
    # Checking and sampling, then moments.
    assert source.rows_read["mag_u"] == 2 * 20_000
    # The selected ones are also read for the link and for the bootstrap. Here unused columns have
    # gaps, so three more reads check, summarise and score the rows that lack only those.
    assert source.rows_read["d4000"] - source.rows_read["mag_u"] == 5 * 20_000
    assert source.rows_read["objid"] == 0
    np.testing.assert_allclose(cut["components"], whole["components"], atol=1e-10)
    np.testing.assert_allclose(cut["component_errors"], whole["component_errors"], rtol=1e-6)
    for name, scores in whole["scores"].items():
        assert numbers_in(cut["scores"][name]) == pytest.approx(numbers_in(scores), rel=1e-5)


def test_a_plane_shares_the_sample_and_reads_only_its_own_columns_again():
    source = CountingSurvey(20_000)
    with dask.config.set({"daskdr.block-size": 70_000}):
        daskdr.analyze(source, "ssfr", features=["log_mass..mag_r"], method="plane")
    assert source.rows_read["mag_u"] == 20_000
    assert source.rows_read["d4000"] == 2 * 20_000


@pytest.mark.parametrize(("features", "n_reads"), [(["x*"], 2), (None, 3)])
def test_a_large_fit_reads_all_its_predictors_three_times_at_most(monkeypatch, features, n_reads):
    monkeypatch.setattr(preparation, "_PIPELINE_SAMPLE", (500, 10**6))
    x = np.random.default_rng(0).normal(size=(6, 10_000))
    table = {f"x{j}": x[j] for j in range(5)} | {"y": x[0] + x[1] + 0.3 * x[5]}
    reads, read = [], ArraySource.read
    monkeypatch.setattr(ArraySource, "read", lambda *a: reads.append(a[1:]) or read(*a))
    with dask.config.set({"daskdr.block-size": 100_000}):
        analysis = daskdr.analyze(table, "y", features=features, method="sir")
    summary = analysis.summary
    assert summary["selected"] == ["x0", "x1"]
    assert summary["rows_compared"] == 500 < summary["rows_test"]
    assert summary["test_rmse"] == pytest.approx(0.3, rel=0.05)

    def times(name):
        return sum(stop - start for names, start, stop in reads if name in names) / 10_000

    # The selected ones are also read for the link, the bootstrap and the score of every test row.
    assert (times("x4"), times("x0")) == (n_reads, n_reads + 3)


def test_rows_beyond_the_sample_are_scored_with_their_gaps_and_categories(monkeypatch):
    monkeypatch.setattr(preparation, "_SEARCH_SAMPLE", (400, 10**6))
    random = np.random.default_rng(0)
    unused, x, noise = random.normal(size=(3, 1200))
    kind = random.choice(["E", "S"], 1200)
    table = {"unused": unused, "kind": kind, "x": x, "y": x + 2 * (kind == "E") + 0.2 * noise}
    x[::9] = np.nan
    analysis = daskdr.analyze(table, "y", test_where="row_number >= 600")
    scores = daskdr.evaluate(analysis, table, where="row_number >= 600")
    assert analysis.summary["selected"] == ["kind", "x"]
    assert (len(analysis.scored.y), scores["rows_used"]) == (400, 600)
    assert analysis.summary["test_rmse"] == pytest.approx(scores["rmse"])


@pytest.mark.parametrize("is_discrete", [False, True])
def test_the_first_read_draws_the_same_test_rows_as_a_read_of_their_own(is_discrete):
    x = np.random.default_rng(0).normal(size=(3000, 3))
    x = np.sign(x) if is_discrete else x
    with dask.config.set({"daskdr.block-size": 20_000}):
        rows = open_rows(x[:, :2], x[:, 2], test_fraction=0.3)
        both = sample_both_parts(rows, 200)
        for drawn, part in zip(both, (rows, rows.held_out()), strict=True):
            np.testing.assert_equal(vars(drawn), vars(sample_rows(part, 200)))


def numbers_in(scores):
    if isinstance(scores, dict | list):
        parts = scores.values() if isinstance(scores, dict) else scores
        return [number for part in parts for number in numbers_in(part)]
    return [] if scores is None else [scores]


def test_a_vector_expression_is_a_set_of_features():
    flux = np.random.default_rng(0).uniform(1, 2, (400, 6))
    table = {"flux": flux, "y": np.log(flux[:, 1] / flux.sum(axis=1))}
    analysis = daskdr.analyze(table, "y", features=["flux[0:3] / sum(flux)"], method="sir")
    assert len(analysis.summary["features"]) == 3
    assert daskdr.evaluate(analysis.model, table)["rmse"] < 0.02


def test_the_formula_of_typed_expressions_can_be_derived():
    table = galaxies(300)
    analysis = daskdr.analyze(table, "rate", features=FEATURES, method="sir")
    derived = daskdr.open_catalog(table, derive={"index": analysis.summary["formulas"][0]})
    np.testing.assert_allclose(derived["index"], analysis.model.transform(table)[:, 0], atol=1e-9)
