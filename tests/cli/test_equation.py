"""The equation in `daskdr fit`, and what `daskdr export` makes of it."""

import json
import math
import re
import runpy
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskdr as library
from daskdr.cli import main, texts

PLANE = ["--target", "y", "--method", "plane", "-o", "f"]


def survey(n=800):
    """y is a plane in a and b. A fifth of the rows lack b; `slope` depends on the kind."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    table["kind"] = rng.choice(["Sa", "Sc"], n)
    table["y"] = 2 * table.a - table.b + 1 + rng.normal(0, 0.3, n)
    table["slope"] = np.where(table.kind == "Sa", 1, 3) * table.a + rng.normal(0, 0.3, n)
    table.loc[table.index % 5 == 1, "b"] = np.nan
    return table


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    survey().to_parquet(path := tmp_path_factory.mktemp("survey") / "survey.parquet")
    return path


@pytest.fixture(scope="module")
def ladder(stored):
    options = ["--target", "y", "--features", "a,b,c", "-o", str(stored.parent / "ladder")]
    with pytest.raises(SystemExit) as ended:
        main(["fit", str(stored), *options])
    assert ended.value.code == 0
    return stored.parent / "ladder"


def summary_of(folder):
    return json.loads((Path(folder) / "summary.json").read_text(), parse_constant=pytest.fail)


def assert_near(equation, **truth):
    for name, value in truth.items():
        constant = equation["constants"][name]
        assert abs(constant["value"] - value) < 3.5 * constant["error"] < 0.2


def test_the_equation_comes_first_and_then_the_ladder(ladder):
    summary = summary_of(ladder)
    assert_near(summary["equation"], a=2, b=-1, intercept=1)
    assert summary["equation"]["scatter"] == pytest.approx(0.3, rel=0.1)
    assert summary["equation"]["column_frequencies"]["a"] == 1
    assert summary["equation_remark"] is None
    text = texts.fit(summary, "ladder")
    assert text.startswith(str(library.load(ladder / "equation.zarr")))
    rungs = [line.split()[0] for line in text.partition("RMSE\n")[2].splitlines()[:4]]
    assert rungs == ["Plane", "Equation", "Index", "Boosting,"]
    assert "index_1" not in text


def test_a_small_catalog_is_also_fitted_with_its_held_out_rows(ladder):
    again, table = summary_of(ladder)["equation_all_rows"], survey().dropna()
    slopes = np.linalg.lstsq(table[["a", "b"]].assign(one=1), table.y)[0]
    assert again["rows_fitted"] == len(table)
    assert [each["value"] for each in again["constants"].values()] == pytest.approx(slopes, 1e-4)


def test_the_main_sequence_has_its_slope(daskdr, shared):
    options = ["--target", "log_SFR_Ha", "--features", "log_Mass", "--where", 'type == "Sc"']
    run = daskdr("fit", shared / "data/ecalifa_demo.ecsv", *options, "-o", "f")
    slopes = re.findall(r"^log_SFR_Ha = \(([\d.]+) ± ([\d.]+)\)\*\(log_Mass", run.out, re.M)
    (trained, error), (of_all, _) = np.array(slopes, float)
    assert abs(trained - 0.855) < error < 0.07
    assert of_all == pytest.approx(0.855, abs=0.005)


def test_the_rungs_are_scored_on_the_rows_that_all_predict(ladder):
    summary = summary_of(ladder)
    assert summary["rows_compared"] == round(summary["share_compared"] * summary["rows_test"])
    assert 0.7 < summary["share_compared"] < 0.9
    errors = [summary["scores"][name]["rmse"] for name in ("plane", "equation", "model")]
    assert errors == pytest.approx([0.3] * 3, rel=0.2)
    assert summary["test_rmse"] > 1.3 * max(errors)  # It includes the rows that lack b.
    assert "On all the held-out rows" in texts.fit(summary, "ladder")


def test_every_export_gives_the_predictions_of_the_equation(daskdr, ladder, stored):
    daskdr("predict", ladder, stored, "-o", "index.csv")
    daskdr("predict", ladder / "equation.zarr", stored, "-o", "equation.csv")
    assert pd.read_csv("index.csv").prediction.notna().all()
    expected, table = pd.read_csv("equation.csv").prediction, survey()
    assert list(expected.isna()) == list(table.b.isna())

    derived = library.open_catalog(
        table, derive={"e": summary_of(ladder)["equation"]["expression"]}
    )
    np.testing.assert_allclose(np.asarray(derived["e"]).ravel(), expected, atol=1e-5)
    for source, name in [(ladder, "e.py"), (ladder / "equation.zarr", "e.sql"), (ladder, "e.tex")]:
        assert daskdr("export", source, "-o", name).status == 0
    np.testing.assert_allclose(runpy.run_path("e.py")["equation"](table), expected, atol=1e-5)
    database = sqlite3.connect(":memory:")
    table.to_sql("t", database)
    queried = pd.read_sql(f"SELECT {Path('e.sql').read_text()} AS e FROM t", database).e
    database.close()
    np.testing.assert_allclose(queried, expected, atol=1e-5)
    assert library.load(ladder / "equation.zarr").latex_table() in Path("e.tex").read_text()


def test_an_export_replaces_only_itself(daskdr, ladder):
    assert daskdr("export", ladder, "-o", "e.py").status == 0
    assert "already exists" in daskdr("export", ladder, "-o", "e.py").err
    assert daskdr("export", ladder, "-o", "e.py", "--overwrite").status == 0
    Path("e.py").write_text("mine")
    assert "has changed" in daskdr("export", ladder, "-o", "e.py", "--overwrite").err
    assert Path("e.py").read_text() == "mine"
    assert daskdr("export", ladder, "-o", ladder / "equation.zarr/e.py").status == 2
    assert "no link" in daskdr("export", ladder / "equation.zarr", "-o", "link.ecsv").err


def test_a_plane_takes_limits_categories_and_held_columns(daskdr):
    table = survey().assign(type=lambda t: t.index % 2)
    real = table.y + 2 * table["type"]
    table.assign(y=np.maximum(real, 1), faint=real < 1).to_parquet("limits.parquet")
    options = ["--upper-limit", "faint", "--always", "c", "--categorical", "type"]
    options += ["--test-fraction", "0"]
    run = daskdr("fit", "limits.parquet", *PLANE, "--features", "a,b,c,type", *options)
    summary = summary_of("f")
    assert_near(summary["equation"], a=2, b=-1, c=0)
    assert summary["equation"]["n_constants"] == 5
    assert f"{(real < 1).sum()} upper limits" in run.out
    assert "Index model" not in run.out + Path("f/report.html").read_text()


def test_a_plane_allows_for_errors_in_a_column(daskdr):
    table = survey()
    table["a"] += np.random.default_rng(1).normal(0, 0.5, len(table))
    table.assign(a_err=0.5).to_parquet("noisy.parquet")
    options = ["--features", "a,b", "--errors", "a=a_err", "--set", "max_constants=3", "--json"]
    equation = daskdr("fit", "noisy.parquet", *PLANE, *options).json["equation"]
    assert equation["constants"]["a"]["value"] == pytest.approx(2, abs=0.15)  # Not 1.6.


def test_each_class_gets_its_own_constants(daskdr, stored):
    options = ["--target", "slope", "--features", "a,c", "--by", "kind", "-o", "f"]
    run, summary = daskdr("fit", stored, *options), summary_of("f")
    assert summary["method"] == "equation"
    assert_near(summary["equations_by"]["Sa"], a=1)
    assert_near(summary["equations_by"]["Sc"], a=3)
    assert summary["scores"]["equations_by"]["rmse"] == pytest.approx(0.3, rel=0.2)
    assert run.out.startswith("Where kind is S")
    assert "for each value of kind" in run.out
    daskdr("export", "f", "-o", "e.py")
    steep = runpy.run_path("e.py")["EQUATIONS"]["Sc"]({"a": [0, 1]})
    assert steep[1] - steep[0] == pytest.approx(3, abs=0.1)
    assert daskdr("export", "f", "-o", "e.tex", "--json").json["text"].count(r"\\") == 3
    assert daskdr("export", "f", "-o", "e.sql", "--json").json["text"].startswith("-- 'Sa'\n")


def test_the_link_of_a_pipeline_gets_a_closed_form(fitted, catalog):
    summary, table = summary_of(fitted), pd.read_parquet(catalog).drop([3, 4])
    lines = texts.fit(summary, "fit").splitlines()
    assert lines[0].startswith("rate = ")
    assert f"  where index_1 = {summary['rounded_formulas'][0]}" in lines
    assert any("not slopes of rate" in line for line in lines)
    assert summary["equation"]["columns"] == ["g_r", "mass"]
    error = library.load(fitted / "equation.zarr").predict(table) - table.rate
    assert math.sqrt((error**2).mean()) == pytest.approx(0.1, rel=0.1)


def test_a_fit_without_an_equation_says_why_and_leaves_no_old_one(daskdr, catalog):
    options = ["--features", "g-r,mass", "-o", "f", "--overwrite"]
    assert (
        "log odds"
        in daskdr("fit", catalog, "--target", 'kind == "red"', "--method=plane", *options).out
    )
    assert Path("f/equation.zarr").exists()
    run = daskdr("fit", catalog, "--target", "kind", "--method", "sir", *options)
    assert run.out.startswith(
        "There is no equation, because an equation separates two classes and kind has 3."
    )
    assert summary_of("f")["equation"] is None
    assert not Path("f/equation.zarr").exists()
    assert "holds no equation" in daskdr("export", "f", "-o", "e.tex").err


def test_an_equation_far_from_the_index_model_is_said_to_be(daskdr, stored):
    options = ["--derive", "wavy=sin(4*a) + y/20", "--target", "wavy", "--features", "a"]
    run = daskdr("fit", stored, *options, "--method=sir", "--set", "max_constants=2", "-o", "f")
    assert "No equation comes near the index model" in run.out
    assert "No equation comes near the index model" in Path("f/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--by kind --method sir", "fits equations"),
        ("--by kind --method auto", "fits equations"),
        ("--by nope", "nope"),
        ("--by y", "is the target"),
        ("--method plane --components 2", "takes no --components"),
        ("--set max_constants=0", "max_constants"),
        ("--method equation --set max_rows=9", "has no parameter"),
    ],
)
def test_a_mistake_is_named(daskdr, stored, options, message):
    run = daskdr("fit", stored, "--target", "y", "-o", "f", *options.split())
    assert run.status == 2
    assert message in run.err
