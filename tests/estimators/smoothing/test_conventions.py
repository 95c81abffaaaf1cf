"""scikit-learn's contract, saving, and bad input."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from daskdr import (
    FunctionalKernelRegression,
    Histogram,
    InputError,
    KernelClassifier,
    KernelDensity,
    KernelRegression,
    load,
    save,
)
from tests.sklearn_checks import scikit_learn_checks

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.errors.DaskdrWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 2))
Y = np.sin(X[:, 0]) + RANDOM.normal(size=len(X)) / 4


test_scikit_learn_checks = scikit_learn_checks(
    KernelDensity(),
    Histogram(),
    unlike_repeated_rows=[KernelRegression(), KernelClassifier(), FunctionalKernelRegression()],
)


@pytest.mark.parametrize(
    ("model", "y", "methods"),
    [
        (KernelRegression(max_rows=500), Y, ["predict", "predict_std", "standard_error"]),
        (KernelRegression(bandwidth="neighbors"), Y, ["predict", "predict_interval", "diagnose"]),
        (KernelClassifier(bandwidth=1.0), np.where(Y > 0, "up", "down"), ["predict_proba"]),
        (FunctionalKernelRegression(metric="pca"), Y, ["predict", "predict_outside"]),
        (KernelDensity(), None, ["score_samples"]),
        (Histogram(bins="cv"), None, ["score_samples"]),
    ],
)
def test_a_used_model_survives_saving_and_pickling(model, y, methods, tmp_path):
    model.fit(X, y)
    expected = [getattr(model, method)(X[:50]) for method in methods]
    save(model, tmp_path / "model.zarr")
    for copy in (load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model))):
        for method, values in zip(methods, expected, strict=True):
            np.testing.assert_array_equal(getattr(copy, method)(X[:50]), values)
        assert copy.to_xarray().identical(model.to_xarray())


def test_what_is_sent_to_workers_needs_no_scikit_learn():
    functions = [
        KernelRegression(bandwidth=0.3).fit(X, Y).model_.mean,
        KernelClassifier(bandwidth=0.3).fit(X, Y > 0).model_.mean,
        *(model.fit(X)._log_density() for model in (KernelDensity(), Histogram())),
    ]
    assert b"daskdr.estimators" not in pickle.dumps(functions)


def test_lazy_input_gives_lazy_results_with_gaps_in_place():
    model = KernelRegression(bandwidth=0.3).fit(X, Y)
    queries = X[:100].copy()
    queries[7, 1] = np.nan
    for method in (model.predict, model.predict_std, model.predict_outside):
        lazy = method(da.from_array(queries, (13, 1)))
        assert isinstance(lazy, da.Array)
        np.testing.assert_array_equal(lazy.compute(), method(queries))
        assert method(X[:5]).dtype == float
        assert np.flatnonzero(np.isnan(method(queries))).tolist() == [7]


FRAME = pd.DataFrame({"mass": X[:, 0], "rerun": 301.0})


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (KernelRegression(bandwidth=0), X, Y, "bandwidth must be positive"),
        (KernelRegression(bandwidth=[1, -1]), X, Y, "bandwidth must be positive"),
        (KernelDensity(bandwidth=np.nan), X, None, "bandwidth must be positive"),
        (KernelRegression(bandwidth=[1, 2, 3]), X, Y, "one for each of the 2 inputs"),
        (KernelRegression(bandwidth="wide"), X, Y, "bandwidth.*'cv'"),
        (KernelRegression(candidates=[0.1, 0]), X, Y, "candidates.*positive"),
        (KernelRegression(candidates=[1e-9], guard=False), X, Y, "every candidate"),
        (KernelRegression(kernel="box"), X, Y, "kernel must be one of"),
        (KernelRegression(degree=3), X, Y, "degree must be one of"),
        (KernelRegression(degree=2), RANDOM.normal(size=(50, 30)), Y[:50], "496 terms"),
        (KernelRegression(), FRAME, Y, "rerun is constant"),
        (KernelDensity(), FRAME, None, "rerun is constant"),
        (Histogram(), FRAME, None, "rerun is constant"),
        (KernelRegression(metric=[[1, 2], [2, 1]]), X, Y, "positive semi-definite"),
        (KernelRegression(metric=[[1, 0.5], [0, 1]]), X, Y, "not symmetric"),
        (KernelRegression(metric=np.eye(3)), X, Y, "2 × 2"),
        (KernelClassifier(), X, np.full(len(X), "star"), "class"),
        (KernelRegression(family="poisson"), X, Y, "negative counts"),
        (KernelRegression(family="bernoulli"), X, Y, "from 0 to 1"),
        (KernelRegression(), X[:2], Y[:2], "Too few rows"),
        (KernelDensity(), X[:1], None, "Too few rows"),
        (Histogram(bins=[0.0, 1.0, 0.5]), X, None, "increasing"),
        (Histogram(bins=10**5), X, None, "the limit is"),
        (Histogram(range=(1, 0)), X, None, "range must be"),
        (FunctionalKernelRegression(grid=[1, 0]), X, Y, "increasing"),
    ],
)
def test_bad_input_is_named(model, x, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(x, y)
