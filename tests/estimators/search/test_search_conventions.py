"""scikit-learn's contract, saving, and bad input."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from daskdr import (
    CSS,
    SIR,
    ColumnTreatment,
    CurveSumClassifier,
    CurveSumRegression,
    IndexClassifierCV,
    IndexRegression,
    IndexRegressionCV,
    InputError,
    RefinedIndices,
    load,
    save,
)
from tests.sklearn_checks import scikit_learn_checks

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.errors.DaskdrWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(500, 4))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + RANDOM.normal(size=len(X)) / 4
X[:, 1] = np.exp(2 * X[:, 1])

test_scikit_learn_checks = scikit_learn_checks(
    IndexRegressionCV(max_components=2),
    IndexClassifierCV(max_components=2),
    CurveSumRegression(),
    CurveSumClassifier(),
    ColumnTreatment(),
    unlike_repeated_rows=[RefinedIndices()],
)


@pytest.mark.parametrize(
    ("model", "y", "methods"),
    [
        (IndexRegressionCV(), Y, ["predict", "predict_interval", "transform"]),
        (IndexClassifierCV(), np.where(Y > 0, "up", "down"), ["predict", "predict_proba"]),
        (RefinedIndices(n_components=2), Y, ["transform"]),
        (CurveSumRegression(n_neighbors=50), Y, ["predict_std", "curves", "predict_outside"]),
    ],
)
def test_a_used_model_survives_saving_and_pickling(model, y, methods, tmp_path):
    model.fit(X, y)
    expected = [getattr(model, method)(X[:50]) for method in methods]
    save(model, tmp_path / "model.zarr")
    for copy in (load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model))):
        for method, values in zip(methods, expected, strict=True):
            np.testing.assert_array_equal(getattr(copy, method)(X[:50]), values)


def test_lazy_input_gives_lazy_results_with_gaps_in_place():
    model = IndexRegressionCV().fit(X, Y)
    queries = X[:100].copy()
    queries[7, 0] = np.nan
    lazy = model.predict(da.from_array(queries, (13, 1)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), model.predict(queries), atol=1e-12)
    assert np.flatnonzero(np.isnan(lazy.compute())).tolist() == [7]


def test_the_chosen_model_is_an_ordinary_one_that_can_be_fitted_again():
    search = IndexRegressionCV().fit(X, Y)
    assert isinstance(search.best_estimator_, IndexRegression)
    np.testing.assert_array_equal(search.best_estimator_.predict(X), search.predict(X))
    again = clone(search.best_estimator_).fit(X, Y)
    np.testing.assert_array_equal(again.support_, search.support_)
    assert not again.support_.all()
    np.testing.assert_array_equal(again.predict_interval(X), search.predict_interval(X))
    other = clone(again).fit(X, Y + X[:, ~again.support_].sum(axis=1))
    np.testing.assert_array_equal(other.support_, search.support_)
    assert clone(again).fit(X, -Y).score(X, -Y) > 0.9
    labelled = search.to_xarray()
    assert labelled["component_errors"].shape == search.components_.shape
    assert labelled["cv_chosen"].sum() == 1


@pytest.mark.parametrize(
    ("model", "x", "y", "groups", "message"),
    [
        (IndexRegressionCV(max_components=0), X, Y, None, "max_components"),
        (IndexRegressionCV(max_rows=3), X, Y, None, "max_rows"),
        (IndexRegressionCV(select="yes"), X, Y, None, "select"),
        (IndexRegressionCV(), X[:3], Y[:3], None, "at least 5 different rows"),
        (IndexRegressionCV(), X, np.ones(len(X)), None, "target is constant"),
        (IndexRegressionCV(), np.ones_like(X), Y, None, "Every predictor is constant"),
        (IndexRegressionCV(), X * [1, 1, 1e200, 1], Y, None, "'x2' is too large"),
        (IndexRegressionCV(), X, Y, np.zeros(len(X)), "one group"),
        (IndexClassifierCV(), X, pd.Series(["star"] * len(X)), None, "one class"),
        (RefinedIndices(n_components=5), X, Y, None, "n_components"),
        (RefinedIndices(reducer="sir"), X, Y, None, "reducer must be"),
        (RefinedIndices(reducer=SIR), X, Y, None, "reducer must be"),
        (IndexRegression(selector=CSS), X, Y, None, "selector must be"),
        (IndexRegression(smoother=CurveSumClassifier()), X, Y, None, "smoother must be"),
        (IndexRegression(columns="clipped"), X, Y, None, "columns must be"),
        (CurveSumRegression(n_curves=0), X, Y, None, "n_curves"),
    ],
)
def test_bad_input_is_named(model, x, y, groups, message):
    with pytest.raises(InputError, match=message):
        model.fit(x, y, groups=groups)
