"""The reducers and the paper's pipeline lose no row to a column that they do not use."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskdr
from daskdr import CSS, SIR, IndexRegression
from tests.estimators.reduction.helpers import small_blocks

pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(3000, 4)), columns=list("abcd"))
    table["y"] = table.a + table.b + random.normal(size=len(table))
    table.loc[(table.y > 1.5) & (random.random(len(table)) < 0.6), "c"] = np.nan
    return table


def fit_and_listen(model, *data, **roles):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(*data, **roles)
    return [str(each.message) for each in caught if "Left out" in str(each.message)]


@pytest.mark.parametrize("block_size", [30_000, 10**8])
@pytest.mark.parametrize("columns", [None, daskdr.ColumnTreatment()], ids=repr)
def test_the_final_fit_has_every_row_that_the_selected_columns_allow(table, columns, block_size):
    table.loc[:6, "a"] = np.nan
    model, alone = IndexRegression(selector=CSS(), columns=columns), IndexRegression()
    with small_blocks(block_size):
        said = fit_and_listen(model, table[list("abcd")], table.y)
    assert said == fit_and_listen(alone, table[["a", "b"]], table.y)
    assert (model.n_samples_, model.missing_counts_) == (2993, {"a": 7})
    assert list(model.feature_names_in_) == list("abcd")
    assert_allclose(model.components_[:, :2], alone.components_)
    assert_allclose(model.predict(table), alone.predict(table), atol=0.02)


@pytest.mark.parametrize("model", [SIR(), daskdr.SAVE(), IndexRegression()], ids=repr)
@pytest.mark.parametrize(
    ("column", "n_present"), [("5 + 0 * a", 3), ("5 + 0 * a", 900), ("2 * a", 900)]
)
def test_the_gaps_of_a_constant_or_redundant_column_cost_no_row(table, model, column, n_present):
    X = table[["a", "b", "d"]].assign(idle=table.eval(column).where(table.index < n_present))
    assert fit_and_listen(model, X, table.y) == []
    assert model.n_samples_ == len(X)
    indices = model.transform(X)
    assert np.isfinite(indices).all()
    assert_allclose(indices, model.fit(X[["a", "b", "d"]], table.y).transform(X), atol=1e-9)


def test_an_unused_column_takes_the_gaps_of_its_errors_with_it(table):
    X = table[list("abcd")].assign(c_err=0.1 + 0 * table.c, a_err=0.1)
    model = IndexRegression(reducer=SIR(errors={"a": "a_err", "c": "c_err"}), selector=CSS())
    assert fit_and_listen(model, X, table.y, upper_limit=table.y < -3) == []
    assert model.n_samples_ == len(X)


@pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")
def test_analyze_counts_and_scores_the_rows_of_the_final_model(table):
    found = daskdr.analyze(table, "y", method="sir").summary
    expected = daskdr.analyze(table, "y", method="sir", exclude=["c"]).summary
    assert found["features"] == list("abcd")
    for name in ("selected", "rows_dropped", "rows_train", "rows_test", "missing_counts"):
        assert found[name] == expected[name]
    assert_allclose(found["test_rmse"], expected["test_rmse"], rtol=1e-3)
    assert not [note for note in found["notes"] if "Left out" in note or "dropped rows" in note]
