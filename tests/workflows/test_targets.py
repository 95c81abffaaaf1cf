"""What `analyze` makes of its targets: their zeros and codes, leaks, and several at once."""

import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import daskdr
from daskdr.errors import on_command_line, setting

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

N = 600


def normals(names="abc", seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(N, len(names))), columns=list(names))
    return table, random.normal(size=N)


@pytest.fixture(params=[1.5, 0.0], ids=["few", "half"])
def stars(request):
    table, noise = normals()
    redshift = 0.6 + 0.2 * np.tanh(table.b) + 0.02 * noise
    return table.assign(z=np.where(table.a > request.param, 0, redshift))


def test_piled_zeros_of_a_target_stop_the_fit_and_both_answers_work(stars):
    stars.loc[:2, "z"] = -99
    n_zeros = (stars.z == 0).sum()
    with setting(on_command_line, True), pytest.raises(daskdr.InputError) as asked:
        daskdr.analyze(stars, "z", method="sir")
    assert "--missing z=-99,0." in str(asked.value)
    assert "--missing z=-99." in str(asked.value)
    for codes, dropped in ([-99], 3), ([-99, 0], 3 + n_zeros):
        summary = daskdr.analyze(stars, "z", method="sir", missing={"z": codes}).summary
        assert summary["rows_dropped"] == dropped


@pytest.mark.parametrize(
    ("target", "where", "asks"),
    [("z", "z > 0", False), ("log10(z)", None, False), ("z", "z < 5", True), ("1 + z", None, True)],
)
def test_the_question_is_put_only_if_the_zeros_would_be_fitted(stars, target, where, asks):
    with pytest.raises(daskdr.InputError, match="exactly 0") if asks else nullcontext():
        assert daskdr.analyze(stars, target, method="sir", where=where).training.y.all()


def test_estimators_keep_the_zeros_of_a_target_and_warn(stars):
    catalog = daskdr.open_catalog(stars)
    for X, y in (stars[["a", "b"]], stars.z), (catalog[["a", "b"]], catalog["z"]):
        with pytest.warns(daskdr.DaskdrWarning, match="Kept 0 as a real value"):
            assert daskdr.SIR().fit(X, y).n_samples_ == N


def test_minus_one_in_most_of_a_redshift_is_a_code():
    table, noise = normals()
    table["z"] = np.where(np.arange(N) < 500, -1, np.exp(table.a + 0.1 * noise))
    assert daskdr.analyze(table, "z", method="sir").summary["rows_dropped"] == 500


def test_a_leak_names_each_used_column_once_and_not_its_near_duplicate():
    table, noise = normals(["gas", "stars"])
    table = table.assign(light=table.stars + 0.1 * noise, fraction=table.gas - table.stars)
    summary = daskdr.analyze(table, "fraction").summary
    assert "stars, light" in summary["importances"]
    assert "rests on gas, stars." in summary["leak"]


@pytest.mark.parametrize("method", ["auto", "sir"])
@pytest.mark.parametrize(("scatter", "is_leak"), [(1e-4, True), (0.06, False)])
def test_an_identity_is_called_a_leak_first_and_a_tight_law_is_not(method, scatter, is_leak):
    table, noise = normals(["gas", "stars", "size"])
    table["fraction"] = table.gas - table.stars + scatter * noise
    summary = daskdr.analyze(table, "fraction", method=method).summary
    assert bool(summary["leak"]) is is_leak
    if is_leak:
        assert summary["notes"][0] == summary["leak"]
        assert "rests on gas, stars." in summary["leak"]


@pytest.mark.parametrize("method", [None, "sir"])
@pytest.mark.slow
def test_each_target_is_predicted_as_well_as_alone(method, tmp_path):
    table, noise = normals("abcd")
    table = table.assign(y=table.a + 0.5 * noise, w=3 * table.b + 0.1 * np.roll(noise, 1))
    both = daskdr.analyze(table, ["y", "w"], method=method, output=tmp_path / "fit")
    (second,) = both.other_targets
    assert both.summary["features"] == second.summary["features"] == ["a", "b", "c", "d"]
    assert both.summary["test_rmse"] < 0.58
    assert second.summary["test_rmse"] < 0.14
    saved = json.loads((tmp_path / "fit/summary.json").read_text())["other_targets"]
    assert [(each["target"], each["test_rmse"]) for each in saved] == [
        ("w", second.summary["test_rmse"])
    ]
    daskdr.predict(tmp_path / "fit", table, tmp_path / "both.parquet")
    predicted = pd.read_parquet(tmp_path / "both.parquet")
    np.testing.assert_array_equal(predicted.prediction, predicted.prediction_y)
    np.testing.assert_allclose(predicted.prediction_w, second.model.predict(table))

    daskdr.analyze(table, "y", method="sir", output=tmp_path / "fit", overwrite=True)
    assert "prediction_w" not in daskdr.predict(tmp_path / "fit", table, tmp_path / "y.csv").columns


def test_an_estimator_takes_the_place_of_the_modelling_options():
    table, noise = normals()
    table["y"] = table.a**2 + 0.1 * noise
    estimator = daskdr.IndexRegression(reducer=daskdr.SAVE())
    analysis = daskdr.analyze(table, "y", estimator=estimator)
    assert isinstance(analysis.model.reducer_, daskdr.SAVE)
    assert analysis.summary["test_rmse"] < 0.3
    assert not hasattr(estimator, "model_")
    with pytest.raises(daskdr.InputError, match="give no `slices`"):
        daskdr.analyze(table, "y", estimator=estimator, slices=5)


def test_the_linear_rival_has_a_ridge_where_least_squares_is_singular():
    random = np.random.default_rng(0)
    signal = random.normal(size=125)
    table = {"flux": signal[:, None] + random.normal(size=(125, 100)), "y": signal}
    scores = daskdr.analyze(table, "y", method="pca", select="none").summary["scores"]
    assert scores["linear"]["rmse"] < 0.2 * scores["mean"]["rmse"]
    assert scores["boosting"]["rmse"] < 0.6 * scores["mean"]["rmse"]


@pytest.mark.parametrize("method", ["auto", "sir"])
def test_no_row_is_lost_to_a_column_that_ends_unused(method):
    table, noise = normals("abcd")
    table["y"] = table.a + table.b + 0.5 * noise
    table.loc[:59, "c"] = np.nan
    summary = daskdr.analyze(table, "y", method=method).summary
    assert (summary["selected"], summary["rows_dropped"]) == (["a", "b"], 0)
    assert summary["rows_used"] == N
    assert not [note for note in summary["notes"] if "Left out" in note]


def test_a_predictor_that_is_really_zero_in_half_the_rows_is_fitted():
    table, noise = normals()
    table["dose"] = np.where(table.c > 0, 0, np.random.default_rng(1).uniform(50, 100, N))
    table = table.drop(columns="c").assign(y=table.a + 0.04 * table.dose + 0.3 * noise)
    summary = daskdr.analyze(table, "y").summary
    assert (summary["selected"], summary["rows_dropped"]) == (["a", "dose"], 0)
    assert summary["test_rmse"] < 0.35


def test_many_equal_rows_of_whole_numbers_give_their_probabilities():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(3, size=(30_000, 2)), columns=["a", "b"])
    chances = 0.3 + 0.15 * X.a
    model = daskdr.IndexClassifierCV(max_rows=2000).fit(X, random.random(len(X)) < chances)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], chances, atol=0.02)


def test_a_parameter_of_the_reducer_implies_the_pipeline():
    table, noise = normals()
    table = table.assign(y=table.a + 0.3 * noise, w=table.b + 0.3 * np.roll(noise, 1))
    analysis = daskdr.analyze(table, ["y", "w"], components=2, set={"multivariate": "complete"})
    (second,) = analysis.other_targets
    assert analysis.summary["method"] == "sir"
    assert analysis.summary["formulas"] == second.summary["formulas"]
