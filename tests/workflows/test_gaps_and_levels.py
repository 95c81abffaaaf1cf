"""A model that fits gaps and a category, applied to rows with states that it never met."""

import inspect

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import r2_score

import daskdr
from daskdr.cli import texts

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

FEATURES = ["u", "g", "kind"]


def galaxies(n, seed):
    """u is 99 where it is faint."""
    random = np.random.default_rng(seed)
    u, g, noise = random.normal(size=(3, n))
    kind = random.integers(3, size=n)
    y = u + g + kind + 0.2 * noise
    return pd.DataFrame(
        {"u": np.where(u > 1, 99, u), "g": g, "kind": np.array(["E", "S", "I"])[kind], "y": y}
    )


@pytest.fixture(scope="module")
def model():
    table = galaxies(600, 0)
    return daskdr.IndexRegressionCV(max_components=1).fit(table[FEATURES], table.y)


@pytest.fixture
def table():
    table = galaxies(500, 1)
    table.loc[0:4, "g"] = np.nan
    table.loc[5:7, "kind"] = "QSO"
    table.loc[8:9, FEATURES] = np.nan
    return table


def said(function, *arguments, **options):
    with pytest.warns(daskdr.DaskdrWarning) as caught:
        result = function(*arguments, **options)
    return result, "\n".join(str(each.message) for each in caught)


def test_predict_counts_each_kind_of_novelty(tmp_path, model, table):
    written, notes = said(daskdr.predict, model, table, tmp_path / "p.parquet")
    assert "5 of 500 rows have a kind of gap that training lacks, in g, so they have no" in notes
    assert "3 of 500 rows have a level that training lacks, in kind" in notes
    assert "2 of 500 rows have none of the model's predictors" in notes
    assert written.n_missing == 7
    np.testing.assert_allclose(pd.read_parquet(written.output).prediction, model.predict(table))


def test_imputed_rows_are_flagged_and_less_certain(tmp_path, model, table):
    table.loc[10:199, "g"] = np.nan
    options = {"impute": True, "flag_outside": True, "quantiles": [0.05, 0.95]}
    written, notes = said(daskdr.predict, model, table, tmp_path / "p.parquet", **options)
    assert "195 of 500 rows have a kind of gap that training lacks, in g, so they are imp" in notes
    rows = pd.read_parquet(written.output)
    assert np.flatnonzero(rows.prediction.isna()).tolist() == [8, 9]
    assert rows.imputed.sum() == 195
    assert rows.outside[rows.imputed].all()
    covered = table.y.between(rows["quantile_0.05"], rows["quantile_0.95"])
    assert covered[rows.imputed].mean() == pytest.approx(0.9, abs=0.08)


def test_scores_skip_the_unpredicted_and_show_the_gaps_apart(model, table):
    scores = daskdr.evaluate(model, table, bins={"u": [0]})
    prediction = pd.Series(model.predict(table))
    squares, able = (prediction - table.y) ** 2, prediction.notna()
    faint = able & (table.u == 99)
    assert (scores["rows_used"], scores["rows_dropped"]) == (493, 7)
    assert scores["rmse"] == pytest.approx(np.sqrt(squares.mean()))
    assert scores["with_gaps"]["rmse"] == pytest.approx(np.sqrt(squares[faint].mean()))
    assert scores["bins"]["u"][-1]["rows"] == scores["with_gaps"]["rows"] == faint.sum()
    assert f"RMSE in {faint.sum()} rows with gaps" in texts.evaluation(scores)
    assert model.score(table, table.y) == pytest.approx(r2_score(table.y[able], prediction[able]))


def test_every_figure_of_rows_is_drawn(model, table):
    rows = daskdr.plot.sample(model, table, table.y)
    assert len(rows.y) == 493
    for name in {*daskdr.plot.__all__} - {"sample", "calibration", "index_plane", "equation"}:
        figure = getattr(daskdr.plot, name)
        if "X" in inspect.signature(figure).parameters:
            assert figure(model, table, table.y, ax=Figure().add_subplot()).has_data(), name


def test_an_equation_says_that_an_unseen_level_counts_as_the_commonest(tmp_path):
    table = galaxies(300, 0)
    fitted = daskdr.EquationRegression(form="plane").fit(table[["g", "kind"]], table.y)
    new = pd.DataFrame({"g": 0.0, "kind": ["QSO", table.kind.mode()[0]]})
    _, notes = said(daskdr.predict, fitted, new, tmp_path / "new.csv")
    assert "It counts as the commonest level." in notes
    assert pd.read_csv(tmp_path / "new.csv").prediction.nunique() == 1
