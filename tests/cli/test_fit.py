import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import daskdr as library
from daskdr.cli.running import _staged_report
from daskdr.estimators.reduction.methods import METHODS
from tests.cli.galaxies import galaxies

QUICK = ["--method", "sir", "--json"]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


def test_the_summary_agrees_with_the_saved_model_and_with_scikit_learn(fitted):
    summary, table = summary_of(fitted), galaxies().drop([3, 4])
    assert sorted(path.name for path in fitted.iterdir()) == [
        "equation.zarr",
        "model.zarr",
        "report.html",
        "summary.json",
    ]
    assert (summary["rows_used"], summary["rows_dropped"], summary["rows_test"]) == (1498, 2, 300)
    assert summary["features"] == ["g_r", "mass", "size", "noise1", "noise2"]
    assert summary["selected"] == ["g_r", "mass"]
    assert summary["missing_codes"] == {"g": {"-9999": 1}}
    assert np.shape(summary["components"]) == (1, 5)
    assert summary["bandwidth"] > 0
    assert summary["eigenvalues"][0] > 0.8

    table["g_r"] = table.g - table.r
    train, test = table[table.index % 5 > 0], table[table.index % 5 == 0]
    linear = LinearRegression().fit(train[summary["features"]], train.rate)
    predictions = {
        "model": library.load(fitted).predict(test),
        "linear": linear.predict(test[summary["features"]]),
        "mean": train.rate.mean(),
    }
    for name, prediction in predictions.items():
        squares = (prediction - test.rate) ** 2
        rmse, scores = np.sqrt(squares.mean()), summary["scores"][name]
        assert scores["rmse"] == pytest.approx(rmse, rel=1e-9)
        assert scores["rmse_se"] == pytest.approx(squares.sem() / (2 * rmse), rel=0.2)
    assert summary["test_rmse"] == summary["scores"]["model"]["rmse"] < 0.12


def test_the_reported_command_repeats_the_run(daskdr, catalog):
    first = daskdr(
        *("fit", catalog, "--target", "rate * 2", "--derive", "`g - r`=g - r", "-o", "my fit"),
        *("--features", "`g - r`, max(mass, 9), size", "--where", "r > 16", "--where", "r < 20"),
        *(
            "--missing",
            "g=-9999,99",
            "--missing",
            "none",
            "--slices",
            "5,10",
            "--bandwidth",
            "0.25",
        ),
        *("--weights", "size", "--groups", "floor(r * 50)", "--regress", "--seed", "3", "--json"),
    ).json
    assert first["features"] == ["g - r", "max(mass, 9)", "size"]
    assert (first["method"], first["bandwidth"]) == ("sir", 0.25)
    words = shlex.split(first["command"].replace("\\\n", ""))
    assert daskdr(*words[1:], "--overwrite", "--json").json == first


def test_default_columns_leave_out_text_identifiers_and_the_sources_of_the_target(daskdr, catalog):
    run = daskdr(
        "fit", catalog, "--target", "rate - size", "--exclude", "noise?", "-o", "f", *QUICK
    )
    assert run.json["features"] == ["g", "r", "mass"]
    assert set(run.json["left_out"]) == {"objid", "kind", "rate", "size"}
    assert "objid" in run.err


def test_the_default_method_is_the_search_and_is_compared_with_the_paper(daskdr, catalog):
    summary = daskdr("fit", catalog, "--target", "rate", "-o", "f", "--json").json
    assert summary["method"] == "auto"
    assert summary["selected"] == ["g", "r", "mass"]
    assert list(summary["scores"]) == [
        "model",
        "plane",
        "equation",
        "all_columns",
        "paper",
        "boosting",
        "linear",
        "mean",
    ]
    assert summary["test_rmse"] < 0.12
    assert np.count_nonzero(summary["component_errors"]) == 3


def test_no_test_rows_means_no_test_error(daskdr, catalog):
    run = daskdr("fit", catalog, "--target", "rate", "--test-fraction", "0", "-o", "f", *QUICK)
    assert (run.json["test_rmse"], run.json["rows_train"]) == (None, 1498)
    assert "Test error" not in Path("f/report.html").read_text()


def test_text_classes_are_classified(classifier):
    summary = summary_of(classifier)
    assert (summary["task"], summary["classes"]) == ("classification", ["blue", "green", "red"])
    assert summary["test_accuracy"] > 0.8
    assert summary["test_log_loss"] < 0.5 * summary["scores"]["mean"]["log_loss"]
    assert summary["scores"]["linear"]["accuracy"] > 0.8
    assert summary["scores"]["model"]["calibration_error"] < 0.08


@pytest.mark.parametrize("method", ["auto", "sir"])
def test_noise_is_reported_as_nothing(daskdr, catalog, method):
    run = daskdr("fit", catalog, "--target", "noise1", "--method", method, "-o", "f")
    assert "Found nothing" in run.out
    assert "Found nothing" in Path("f/report.html").read_text()


def test_a_clear_signal_is_not_denied_for_want_of_test_rows(daskdr, catalog):
    options = ["--target", "rate", "--test-where", "row_number == 0", "-o", "f", *QUICK]
    assert daskdr("fit", catalog, *options).json["found_signal"] is True


def test_more_columns_than_rows_are_regularised(daskdr):
    daskdr("simulate", "wide.zarr", "--rows", "60", "--columns", "70")
    run = daskdr("fit", "wide.zarr", "--target", "ssfr", "--submodels", "5e2", "-o", "f", *QUICK)
    assert run.json["method"] == "ridge"
    assert "needs regularisation" in run.err
    assert run.json["test_rmse"] < run.json["scores"]["mean"]["rmse"]


def test_a_long_formula_is_told_by_its_leading_columns(daskdr):
    daskdr("simulate", "s.zarr", "--rows", "1000")
    run = daskdr("fit", "s.zarr", "--target", "ssfr", "--method=sir", "--select=none", "-o", "f")
    leading = run.out.partition("led by ")[2].partition(";")[0]
    assert set(leading.split(", ")) == {"log_mass", "g_r", "d4000"}


def test_one_column_is_enough(daskdr, catalog):
    run = daskdr("fit", catalog, "--target", "rate", "--features", "MASS", "-o", "f", *QUICK)
    assert run.json["selected"] == ["mass"]


def test_overwrite_spares_other_files(daskdr, catalog):
    command = ["fit", catalog, "--target", "rate", "-o", "f", *QUICK]
    daskdr(*command)
    Path("f/notes.txt").write_text("mine")
    assert daskdr(*command, "--overwrite", "--seed", "1").json["options"]["seed"] == 1
    assert summary_of(Path("f"))["options"]["seed"] == 1
    assert Path("f/notes.txt").read_text() == "mine"
    assert [path.name for path in Path().iterdir()] == ["f"]


def test_a_performance_report_is_replaced_only_if_unchanged(tmp_path):
    def write(text):
        with _staged_report(str(report), overwrite=True) as path:
            Path(path).write_text(f"<title>Dask Performance Report</title>{text}")

    report = tmp_path / "dask.html"
    write("first")
    write("second")
    assert list(tmp_path.iterdir()) == [report]
    report.write_text(report.read_text().replace("second", "edited"))
    with pytest.raises(library.OutputError, match="has changed"):
        write("third")
    assert report.read_text().endswith("edited")


def test_help_names_every_method(daskdr):
    words = daskdr("fit", "--help").out.replace(",", " ").replace(".", " ").split()
    assert {*METHODS, "auto", "refined"} <= set(words)


@pytest.mark.slow
def test_the_demo_finds_the_known_answer(daskdr):
    summary = daskdr("demo", "--rows", "5000", "--json").json
    assert summary["equation"]["columns"] == ["log_mass", "g_r", "d4000"]
    assert summary["equation"]["scatter"] == pytest.approx(0.2, rel=0.03)
    assert summary["truth"]["distance"] < 0.02
    assert summary["scores"]["plane"]["rmse"] > 1.3 * summary["scores"]["equation"]["rmse"]
    assert summary["test_rmse"] == pytest.approx(0.2, rel=0.04)
    assert "daskdr-demo/catalog.zarr" in summary["command"]
    assert "partial" not in Path("daskdr-demo/report.html").read_text()
    assert daskdr("demo").status == 2
    assert daskdr("demo", "--rows", "500", "--method", "plane", "--overwrite").status == 0
    assert len(library.open_catalog("daskdr-demo/catalog.zarr")) == 500


def test_inspect_and_convert(daskdr, catalog):
    text = daskdr("inspect", catalog).out
    assert "1,500 rows (1,498 complete)" in text
    assert "codes: -9999" in next(line for line in text.splitlines() if line.startswith("g "))
    assert daskdr("inspect", catalog, "--json").json["n_rows"] == 1500
    daskdr("convert", catalog, "part.csv", "--columns", "objid,noise*", "--where", "mass > 10")
    expected = galaxies().query("mass > 10")[["objid", "noise1", "noise2"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv("part.csv"), expected)
