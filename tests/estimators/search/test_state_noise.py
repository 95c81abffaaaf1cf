"""Intervals hold for gaps and levels that few training rows have, or none."""

import numpy as np
import pandas as pd
import pytest

import daskdr


def coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


@pytest.fixture(scope="module", params=["linear", "exponential"])
def fitted(request):
    """One row lacks a, and 25 lack b. The new rows are complete."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(3000, 2)), columns=["a", "b"])
    levels = random.integers(12, size=len(X))
    X["kind"] = [f"type {k}" for k in levels]
    y = (X.a + X.b + np.linspace(-1.5, 1.5, 12)[levels]).to_numpy()
    y = y + 0.2 * random.normal(size=len(X))
    y = np.exp(y / 2) if request.param == "exponential" else y
    training = X[:1000].copy()
    training.loc[0, "a"] = training.loc[1:25, "b"] = np.nan
    return daskdr.IndexRegressionCV().fit(training, y[:1000]), X[1000:], y[1000:]


@pytest.mark.parametrize("change", [{"a": np.nan}, {"b": np.nan}, {"kind": "new"}], ids=str)
def test_intervals_cover_rows_with_a_rare_gap_or_an_unseen_level(fitted, change):
    model, X, y = fitted
    assert 0.8 < coverage(model, X.assign(**change), y) < 0.98


def test_intervals_of_ordinary_rows_stay_as_they_should(fitted):
    assert coverage(*fitted) == pytest.approx(0.9, abs=0.035)


def test_a_saved_model_gives_the_same_intervals(fitted, tmp_path):
    model, X, _ = fitted
    daskdr.save(model, tmp_path / "model.zarr")
    new = X[:20].assign(a=np.nan, kind="new")
    found = daskdr.load(tmp_path / "model.zarr").predict_interval(new)
    np.testing.assert_array_equal(found, model.predict_interval(new))
