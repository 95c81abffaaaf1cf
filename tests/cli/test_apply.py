import json

import numpy as np
import pandas as pd
import pytest
from astropy.table import Table
from scipy.interpolate import interpn
from sklearn.metrics import accuracy_score, log_loss

import daskdr as library
from tests.cli.galaxies import galaxies


def read(path):
    return library.open_catalog(path, missing=[]).to_xarray().to_pandas()


@pytest.mark.parametrize("extension", ["zarr", "parquet", "fits", "ecsv", "csv"])
def test_predictions_are_in_input_order_with_identifiers_intact(daskdr, fitted, catalog, extension):
    run = daskdr("predict", fitted, catalog, "-o", f"p.{extension}", "--keep", "objid,kind")
    assert run.status == 0
    written, table, model = read(f"p.{extension}"), galaxies(), library.load(fitted)
    assert list(written) == ["objid", "kind", "prediction", "index_1"]
    assert written.objid.tolist() == table.objid.tolist()
    assert written.kind.tolist() == table.kind.tolist()
    assert np.flatnonzero(written.prediction.isna()).tolist() == [3, 4]
    np.testing.assert_allclose(written.prediction, model.predict(table), rtol=1e-12)
    np.testing.assert_allclose(written.index_1, model.transform(table)[:, 0], atol=1e-12)


def test_another_catalog_needs_only_the_selected_columns_under_any_names(daskdr, fitted):
    table = galaxies(200, seed=1)
    table[["g", "r", "mass"]].rename(columns={"g": "r", "r": "g", "mass": "M*"}).to_csv("new.csv")
    renames = ["--rename", "g=r,r=g", "--rename", "M*=mass"]
    assert daskdr("predict", fitted, "new.csv", "-o", "p.parquet", *renames).status == 0
    np.testing.assert_allclose(read("p.parquet").prediction, library.load(fitted).predict(table))


def test_quantiles_flags_and_imputation(daskdr, fitted):
    table = galaxies(2000, seed=2)
    table.loc[0, "mass"] = 30
    table.to_parquet("new.parquet")
    options = ["--quantiles", "0.95,0.05,0.5", "--flag-outside", "--impute"]
    assert daskdr("predict", fitted, "new.parquet", "-o", "p.parquet", *options).status == 0
    written = pd.read_parquet("p.parquet")
    quantiles = written[["quantile_0.05", "quantile_0.5", "quantile_0.95"]].to_numpy()
    assert (np.diff(quantiles) >= 0).all()
    assert 0.87 < table.rate.between(quantiles[:, 0], quantiles[:, 2]).mean() < 0.93
    assert written.outside[[0, 3, 4]].all()
    assert written.outside.mean() < 0.02
    assert np.flatnonzero(written.imputed).tolist() == [3, 4]
    assert written.notna().all(axis=None)
    by_mass = library.load(fitted).predict(table.assign(g=table.r + 0.7))
    np.testing.assert_allclose(written.prediction[[3, 4]], by_mass[[3, 4]], atol=0.15)


def test_densities_and_bins_from_the_command_line(daskdr, fitted, catalog):
    run = daskdr("predict", fitted, catalog, "-o", "p.csv", "--density", "-1:5:3", "--mode")
    assert list(read("p.csv"))[2:] == ["mode", "density_-1", "density_2", "density_5"]
    assert "2 of 1,500 rows lack a predictor" in run.err
    assert "--impute" in run.err
    bins = ["--bins", "size=4,6", "--bins", "mass >= 10", "--bins", "(g >= r) * size=5"]
    scores = daskdr("evaluate", fitted, catalog, *bins, "--density", "1:5:81", "--json").json
    assert {name: len(each) for name, each in scores["bins"].items()} == {
        "size": 3,
        "mass >= 10": 2,
        "(g >= r) * size": 2,
    }
    assert scores["density_grid"] == [1, 5, 81]


@pytest.mark.parametrize(
    "option", [("--bins", "size=a"), ("--bins", "kind=1"), ("--density", "0:3"), ("--density", "")]
)
def test_bad_bins_and_grids_are_refused(daskdr, fitted, catalog, option):
    assert daskdr("evaluate", fitted, catalog, *option).status == 2


def test_classes_are_scored_in_bins_and_have_no_density(daskdr, classifier, catalog):
    scores = daskdr("evaluate", classifier, catalog, "--bins", "size=5", "--json").json
    right = sum(each["accuracy"] * each["rows"] for each in scores["bins"]["size"])
    assert right == pytest.approx(scores["accuracy"] * scores["rows_used"])
    assert "5 and above" in daskdr("evaluate", classifier, catalog, "--bins", "size=5").out
    assert "no --mode" in daskdr("predict", classifier, catalog, "-o", "p.csv", "--mode").err


def test_a_fit_of_two_targets_predicts_and_scores_both(daskdr, catalog):
    options = ["--target", "rate,g", "--features", "r,mass,size", "--method", "sir"]
    assert daskdr("fit", catalog, *options, "-o", "fit").status == 0
    names = daskdr("predict", "fit", catalog, "-o", "p.csv", "--json").json["columns"]
    assert {"prediction", "prediction_rate", "prediction_g"} <= {*names}
    (other,) = daskdr("evaluate", "fit", catalog, "--json").json["other_targets"]
    residual = (read("p.csv").prediction_g - galaxies().g).drop([3, 4])
    assert other["rmse"] == pytest.approx(np.sqrt(np.mean(residual**2)))


def test_a_filter_and_an_empty_result(daskdr, fitted, catalog):
    daskdr("predict", fitted, catalog, "-o", "p.csv", "--where", "size > 6", "--keep", "objid")
    assert pd.read_csv("p.csv").objid.tolist() == galaxies().query("size > 6").objid.tolist()
    run = daskdr("predict", fitted, catalog, "-o", "q.parquet", "--where", "size > 60", "--json")
    assert run.json["n_rows"] == len(pd.read_parquet("q.parquet")) == 0


def test_classes_come_with_probabilities(daskdr, classifier, catalog):
    assert daskdr("predict", classifier, catalog, "-o", "p.parquet", "--flag-outside").status == 0
    written, table = pd.read_parquet("p.parquet"), galaxies().drop([3, 4])
    assert written.loc[[3, 4]].isna().all(axis=None)
    written = written.drop([3, 4])
    shares = written[["probability_blue", "probability_green", "probability_red"]]
    assert (shares.idxmax(axis=1) == "probability_" + written.prediction).all()
    scores = daskdr("evaluate", classifier, catalog, "--json").json
    assert scores["accuracy"] == pytest.approx(accuracy_score(table.kind, written.prediction))
    assert scores["log_loss"] == pytest.approx(log_loss(table.kind, shares), rel=1e-6)


def test_a_class_that_the_model_lacks_counts_as_wrong(daskdr, classifier):
    table = galaxies().query("kind != 'blue'").replace({"kind": {"green": "amber"}})
    table.to_parquet("new.parquet")
    run = daskdr("evaluate", classifier, "new.parquet", "--json")
    assert "amber" in run.err
    assert 0.85 < run.json["accuracy"] / (table.kind == "red").mean() <= 1


def test_evaluating_the_held_out_rows_gives_the_test_error(daskdr, fitted, catalog):
    scores = daskdr("evaluate", fitted, catalog, "--where", "row_number % 5 == 0", "--json").json
    summary = json.loads((fitted / "summary.json").read_text())
    for name in ("rmse", "bias", "nmad", "outlier_share", "coverage"):
        assert scores[name] == pytest.approx(summary["scores"]["model"][name])


def test_evaluate_agrees_with_numpy(daskdr, fitted):
    table = galaxies(800, seed=3).drop([3, 4]).rename(columns={"rate": "truth"})
    table.to_parquet("new.parquet")
    options = ["--target", "truth", "--relative", "--median", "--outlier-threshold", "0.04"]
    command = ["evaluate", fitted, "new.parquet", *options, "--coverage", "0.5"]
    low, median, high = library.load(fitted).predict_quantiles(table, [0.25, 0.5, 0.75]).T
    residual = (median - table.truth) / (1 + table.truth)
    expected = {
        "rmse": np.sqrt(np.mean(residual**2)),
        "bias": residual.mean(),
        "nmad": 1.4826 * np.median(abs(residual - residual.median())),
        "outlier_share": np.mean(abs(residual) > 0.04),
        "coverage": table.truth.between(low, high).mean(),
    }
    scores = daskdr(*command, "--json").json
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    weighted = daskdr(*command, "--weights", "size", "--json").json
    assert weighted["bias"] == pytest.approx(np.average(residual, weights=table["size"]))
    assert "Coverage of 50% intervals" in daskdr(*command).out


def test_an_exported_link_predicts_without_the_model(daskdr, fitted):
    assert daskdr("export", fitted, "-o", "link.ecsv").status == 0
    link, table = Table.read("link.ecsv"), galaxies(300, seed=4).drop([3, 4])
    index = table.assign(g_r=table.g - table.r).eval(link["index_1"].description)
    prediction = np.interp(index, link["index_1"], link["prediction"])
    np.testing.assert_allclose(prediction, library.load(fitted).predict(table), atol=2e-3)


def test_links_of_two_indices_and_of_classes_are_exported(daskdr, classifier):
    table = galaxies().drop([3, 4])
    model = library.IndexRegression(reducer=library.SIR(n_components=2))
    model.fit(table[["g", "r", "mass"]], table.rate)
    library.export_link(model, "plane.parquet")
    grid = pd.read_parquet("plane.parquet").set_index(["index_1", "index_2"]).prediction.unstack()
    indices = model.transform(table).clip(-3, 3)
    found = interpn((grid.index, grid.columns), grid.to_numpy(), indices, bounds_error=False)
    assert np.nanquantile(abs(found - model.predict(table)), 0.98) < 5e-3
    daskdr("export", classifier, "-o", "kinds.csv")
    np.testing.assert_allclose(pd.read_csv("kinds.csv").filter(like="probability").sum(axis=1), 1)
    model.set_params(reducer__n_components=3).fit(table[["g", "r", "mass"]], table.rate)
    with pytest.raises(ValueError, match="one or two indices"):
        library.export_link(model, "space.ecsv")
