import pickle
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

import daskdr
from daskdr.passes.mapping import RowFunction
from tests.sklearn_checks import scikit_learn_checks

NAMES = ["g", "r", "g-i", "size", "noise"]
N = 1200
quiet = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")


@pytest.fixture(autouse=True)
def small_blocks():
    with dask.config.set({"daskdr.block-size": 16_000}):
        yield


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    X = random.normal(size=(N, 5)) + np.array([20, 19, 0, 0, 0])
    index = X[:, 0] - X[:, 1] - 1 + 0.7 * X[:, 2]
    return X, np.tanh(index) + 0.3 * index + 0.1 * random.normal(size=N)


def pipeline():
    return daskdr.IndexRegression(selector=daskdr.CSS())


def frame(X, y):
    return pd.DataFrame(X, columns=NAMES).assign(y=y)


def assert_same_fit(ours, theirs, X, atol=1e-9):
    assert_allclose(ours.components_, theirs.components_, atol=atol)
    assert_allclose(ours.smoother_.bandwidth_, theirs.smoother_.bandwidth_, rtol=1e3 * atol)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e3 * atol)


def filtered(X, y):
    padded = pd.concat([frame(X, y)[:300].assign(keep=0), frame(X, y).assign(keep=1)])
    lazy = dd.from_pandas(padded.reset_index(drop=True), npartitions=6)
    return lazy[lazy.keep == 1]


INPUTS = {
    "pandas": lambda X, y: (frame(X, y)[NAMES], pd.Series(y)),
    "nullable": lambda X, y: (frame(X, y)[NAMES].convert_dtypes(), list(y)),
    "big-endian": lambda X, y: (X.astype(">f8"), y.astype(">f8")),
    "astropy": lambda X, y: (Table(X, names=NAMES), Table([y])["col0"]),
    "mismatched chunks": lambda X, y: (da.from_array(X, (70, 3)), da.from_array(y, 45)),
    "unknown chunks": lambda X, y: (da.from_array(X, 100)[da.ones(N, chunks=100) > 0], y),
    "filtered frame": lambda X, y: (filtered(X, y)[NAMES], filtered(X, y)["y"]),
    "filtered frame, other y": lambda X, y: (filtered(X, y)[NAMES], da.from_array(y, 500)),
    "filtered y": lambda X, y: (X, filtered(X, y)["y"]),
    "transposed DataArray": lambda X, y: (
        xr.DataArray(X.T, {"band": NAMES}, ("band", "star")).chunk(star=250),
        xr.DataArray(y, dims="star"),
    ),
    "Dataset": lambda X, y: (xr.Dataset(frame(X, y)[NAMES]).chunk(250), y),
    "Catalog": lambda X, y: (
        daskdr.open_catalog(filtered(X, y).compute(), where="keep")[NAMES],
        y,
    ),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_every_input_gives_the_same_fit_and_predictions(table, kind):
    X, y = table
    other_X, other_y = INPUTS[kind](X, y)
    model, expected = pipeline().fit(other_X, other_y), pipeline().fit(X, y)
    assert_same_fit(model, expected, X)
    assert model.n_samples_ == N
    assert_allclose(np.asarray(model.predict(other_X)), expected.predict(X), atol=1e-6)
    assert model.score(other_X, other_y) == pytest.approx(expected.score(X, y))


@pytest.mark.parametrize("seed", range(4))
def test_chunks_row_order_and_units_change_nothing(table, seed):
    X, y = table
    random = np.random.default_rng(seed)
    order = np.argsort(y) if seed == 0 else random.permutation(N)
    scale, shift = 10.0 ** random.uniform(-6, 6, 5), random.normal(size=5)
    moved = da.from_array(((X + shift) * scale)[order], (random.integers(20, 400), 2))
    model, expected = pipeline().fit(moved, y[order]), pipeline().fit(X, y)
    assert_allclose(model.components_ * scale, expected.components_, atol=1e-8)
    assert_allclose(model.predict((X + shift) * scale), expected.predict(X), atol=1e-5)


def test_incomplete_rows_are_counted_left_out_and_predict_nan(table):
    X, y = table
    dirty = frame(X, y)
    dirty.loc[::50, ["g", "r"]] = -9999
    dirty.loc[7, "noise"], dirty.loc[8, "g-i"], dirty.loc[9, "y"] = np.nan, np.inf, np.nan
    clean = dirty.drop([8, 9, *range(0, N, 50)]).fillna({"noise": 0.0})  # That column ends unused.
    with pytest.warns(daskdr.DaskdrWarning, match="26 of 1,200 rows.*-9999 in g"):
        model = pipeline().fit(dirty[NAMES], dirty["y"])
    assert model.missing_counts_ == {"g": 24, "r": 24, "g-i": 1, "y": 1}
    assert_same_fit(model, pipeline().fit(clean[NAMES], clean["y"]), X)
    lacking = np.flatnonzero(np.isnan(model.predict(dirty)))
    assert lacking.tolist() == sorted([8, *range(0, N, 50)])
    assert np.isnan(model.predict(dirty[:1])).all()


def test_a_code_that_the_fit_never_met_is_still_missing(table):
    X, y = table
    new = X[:3].copy()
    new[0, 0], new[1, 2], new[2, 2] = -9999, 50, -1e9
    assert np.isnan(pipeline().fit(X, y).predict(new)).tolist() == [True, False, False]


@quiet
@pytest.mark.parametrize(("dirty", "reads"), [(None, 2), ((0, 2), 3), ((4, 1), 5)])
@pytest.mark.parametrize("n_submodels", [20, 50_000])
def test_reads_of_the_predictors(table, dirty, reads, n_submodels):
    X, y = table
    if dirty:  # Columns 0 and 2 are selected. Gaps in the others call for a second fit.
        X[5, dirty[0]], X[::40, dirty[1]] = np.nan, -9999
    seen = Counter()

    def count(block, block_id=None):
        seen[block_id] += 1
        return block

    lazy = da.from_array(X, (200, 5)).map_blocks(count, meta=np.empty((0, 0)))
    model = daskdr.IndexRegression(selector=daskdr.CSS(n_submodels=n_submodels)).fit(lazy, y)
    lazy_results = model.predict(lazy), model.transform(lazy), model.predict_interval(lazy)[0]
    model.formula(), model.to_xarray()
    assert all(isinstance(result, da.Array) for result in lazy_results)
    assert list(seen.values()) == [reads] * 6


def test_columns_are_matched_by_name_and_only_selected_ones_are_needed(table):
    data = frame(*table)
    model = pipeline().fit(data[NAMES], data["y"])
    assert_array_equal(model.predict(data[["g-i", "r", "g"]]), model.predict(data[NAMES]))
    with pytest.raises(daskdr.ColumnError, match="no column 'r'"):
        model.predict(data.drop(columns="r"))


@quiet
def test_a_model_remembers_derived_columns_and_codes_but_not_the_filter(table):
    data = frame(*table)
    data.loc[::50, ["g", "r"]] = 0
    catalog = daskdr.open_catalog(data, derive={"colour": "g - r"}, where="size < 1")
    model = pipeline().fit(catalog[["colour", "g-i", "noise"]], catalog["y"])
    predicted = model.predict(data[["g", "r", "g-i"]])
    assert np.flatnonzero(np.isnan(predicted)).tolist() == list(range(0, N, 50))
    assert_array_equal(model.predict(catalog), predicted[data["size"] < 1])
    other = daskdr.open_catalog(data[:2].rename(columns={"g": "G1"}), derive={"g": "G1"})
    assert_array_equal(model.predict(other), predicted[:2])


def test_derive_accepts_the_formula(table):
    X, y = table
    catalog = daskdr.open_catalog({"flux": X[:, :2], "g-i": X[:, 2], "and": X[:, 3], "y": y})
    model = daskdr.IndexRegression(reducer=daskdr.SIR(n_components=2))
    model.fit(catalog[["flux", "g-i", "and"]], catalog["y"])
    formulas = {"one": model.formula(), "two": model.formula(1), "short": model.formula(digits=4)}
    derived, indices = daskdr.open_catalog(catalog, derive=formulas), model.transform(catalog)
    assert_allclose(np.asarray(derived[["one", "two"]]), indices, atol=1e-12)
    assert_allclose(np.asarray(derived["short"]), indices[:, 0], atol=2e-3)


def test_a_cube_predicts_a_map(table):
    X, y = table
    coords = {"dec": np.arange(30) / 10, "ra": np.arange(40) / 5, "wavelength": np.arange(5) * 1e3}
    cube = xr.DataArray(X.reshape(30, 40, 5), coords).transpose("wavelength", ...).chunk(dec=7)
    target = xr.DataArray(y.reshape(30, 40), dims=("dec", "ra"), attrs={"units": "mag"})
    model = pipeline().fit(daskdr.open_catalog(cube, sample_dims=("dec", "ra")), target.T)
    predicted = model.predict(cube)
    assert predicted.chunks
    assert predicted.dims == ("dec", "ra")
    assert predicted.attrs["units"] == "mag"
    assert_array_equal(predicted["ra"], coords["ra"])
    assert_allclose(predicted.values.ravel(), pipeline().fit(X, y).predict(X), atol=1e-6)


def test_weights_are_relative_and_give_the_directions_of_repeated_rows(table):
    X, y = table
    times = np.random.default_rng(1).integers(4, size=N)
    model = pipeline().fit(X, y, times)
    assert_same_fit(model, pipeline().fit(X, y, times * 1e-7), X)
    repeated = pipeline().fit(np.repeat(X, times, axis=0), np.repeat(y, times))
    assert_allclose(model.components_, repeated.components_, atol=1e-10)


def test_imputing_uses_the_conditional_mean(table):
    X, y = table
    X[:, 3] += X[:, 0]
    model = daskdr.IndexRegression().fit(X, y)
    row, others = X[:1].copy(), np.column_stack([X[:, 1:], np.ones(N)])
    row[0, 0] = np.nan
    catalog = model._match(row)
    function = RowFunction(model.model_.indices, takes_gaps=True)
    imputed = function(catalog.blocks(catalog.bounds()).load(0))
    row[0, 0] = others[0] @ np.linalg.lstsq(others, X[:, 0])[0]
    assert_allclose(imputed, model.transform(row), atol=1e-7)


def test_the_papers_simulation():
    direction, correlations = np.array([1, 2, -1, -2, 0]), []
    for seed in range(60):
        random = np.random.default_rng(seed)
        X = random.uniform(size=(200, 5))
        y = (X @ direction) ** 3 + 0.5 * random.normal(size=200)
        index = daskdr.SIR().fit_transform(X, y)[:, 0]
        correlations.append(abs(np.corrcoef(index, X @ direction)[0, 1]))
    assert np.median(correlations) >= 0.99


def test_text_labels(table):
    X, y = table
    labels = np.array(["blue", "green", "red"])[np.digitize(y, [-0.6, 0.6])]
    model = daskdr.IndexClassifier(selector=daskdr.CSS()).fit(X, labels)
    X[0, 0] = np.nan
    predicted = model.predict(X)
    assert predicted[0] is None
    assert_array_equal(model.predict(da.from_array(X, 100)).compute(), predicted)
    with pytest.warns(daskdr.DaskdrWarning):
        assert model.score(X, labels) == pytest.approx(np.mean(predicted[1:] == labels[1:]))
    assert np.mean(predicted == labels) > 0.9


def test_cross_validation_and_pickling(table):
    X, y = table
    assert cross_val_score(pipeline(), X, y, cv=3).min() > 0.98
    model = pipeline().fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y[1:]), "unequal lengths: X has 1,200 rows, y has 1,199"),
        (lambda X, y: (filtered(X, y)[NAMES], y[1:]), "unequal lengths"),
        (lambda X, y: (X, y * 0 + 3), "constant"),
        (lambda X, y: (X, y * np.nan), "No rows are left.*y"),
        (lambda X, y: (X * [1, 1, np.nan, 1, 1], y), "No rows are left.*x2"),
        (lambda X, y: (X[:0], y[:0]), "0 samples"),
        (lambda X, y: (X, y, -np.ones(N)), "negative"),
        (lambda X, y: (X, y, np.zeros(N)), "every weight is zero"),
        (lambda X, y: (frame(X, y).assign(name="M31"), y), "'name' holds text"),
        (lambda X, y: (X, y.astype(str)), "holds text"),
        (lambda X, y: (X, "y"), r"catalog\['y'\]"),
    ],
)
def test_bad_input(table, change, message):
    with pytest.raises(ValueError, match=message):
        pipeline().fit(*change(*table))


test_scikit_learn_checks = scikit_learn_checks(
    unlike_repeated_rows=[
        daskdr.CSS(),
        pipeline(),
        daskdr.IndexClassifier(reducer=daskdr.SIR(n_components="auto")),
    ]
)
