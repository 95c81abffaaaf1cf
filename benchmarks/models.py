"""The parts of `benchmarks.interfaces` that time models of gaps and categories, by input."""

import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.ensemble import HistGradientBoostingRegressor

import daskdr
from benchmarks.harness import scaled
from benchmarks.meters import compare, finish

FITTED_ROWS, APPLIED_ROWS = scaled(23_000), scaled(470_000)
NUMBERS = [f"c{j}" for j in range(8)]
FEATURES, TARGETS = [*NUMBERS, "kind"], ["y", "high"]
ARRAYS = ("NumPy", "Dask array", "DataArray")
GRID, LEVELS = np.linspace(-3, 3, 121), [0.16, 0.5, 0.84]


def survey(n_rows):
    """Eight numbers with two kinds of gap, a category, a noisy target and a class."""
    random = np.random.default_rng(n_rows)
    x, kind = random.standard_normal((n_rows, len(NUMBERS))), random.integers(5, size=n_rows)
    noise = 0.2 * np.exp(0.3 * x[:, 3]) * random.standard_normal(n_rows)
    y = np.tanh(x[:, 0] - x[:, 1]) + 0.3 * x[:, 2] + 0.2 * kind + noise
    x[::37, 1], x[5::91, -1] = np.nan, -99
    labels = np.array(["E", "S0", "Sa", "Sc", "Irr"])[kind]
    return pd.DataFrame(x, columns=NUMBERS).assign(kind=labels, y=y, high=(y > 0.5).astype(int))


def inputs(frame, features, folder):
    """By kind of input, the features and the targets. Arrays hold a category as numbers."""
    chunk = len(frame) // 7 + 1
    x = frame.assign(kind=pd.factorize(frame["kind"], sort=True)[0])[features].to_numpy(float)
    targets = {name: frame[name].to_numpy() for name in TARGETS}
    lazy_x = da.from_array(x, (chunk, -1), name=False)
    lazy_targets = {name: da.from_array(each, chunk) for name, each in targets.items()}
    dataset = xr.Dataset({name: ("row", frame[name].to_numpy()) for name in frame})
    tables = {
        "pandas": frame,
        "Dataset": dataset,
        "lazy Dataset": dataset.chunk(row=chunk),
        "Dask frame": dd.from_pandas(frame, chunksize=chunk),
    }
    for extension in ("zarr", "parquet", "fits", "csv", "h5"):
        if not (path := folder / f"{len(frame)}.{extension}").exists():
            (write_hdf5 if extension == "h5" else daskdr.convert)(frame, path)
        tables[extension] = daskdr.open_catalog(path)
    arrays = (x, targets), (lazy_x, lazy_targets), (xr.DataArray(lazy_x), lazy_targets)
    named = {kind: (each[features], each) for kind, each in tables.items()}
    return named | dict(zip(ARRAYS, arrays, strict=True))


def write_hdf5(frame, path):
    with h5py.File(path, "w") as file:
        for name, column in frame.items():
            file[name] = column.to_numpy("S3" if name == "kind" else None)


def new(estimator, kind):
    """The unfitted estimator for a kind of input."""
    is_told = kind in ARRAYS and "categorical" in estimator().get_params()
    return estimator(categorical=[len(NUMBERS)]) if is_told else estimator()


def by_input(name, jobs, peer, peer_job, n_values):
    """A job through every input beside its peer, once each, after a run that compiles."""
    jobs["pandas"]()
    print(name)
    compare({f"  {kind}": job for kind, job in jobs.items()}, peer, peer_job, n_values, 0)


def boosting(frame):
    """Gradient boosting, and the features as it takes them."""
    return HistGradientBoostingRegressor(), frame[FEATURES].astype({"kind": "category"})


def model_fits():
    frame = survey(FITTED_ROWS)
    peer, x = boosting(frame)
    with tempfile.TemporaryDirectory() as folder:
        for estimator, features, target in [
            (daskdr.SeriesIR, NUMBERS, "y"),
            (daskdr.EquationRegression, FEATURES, "y"),
            (daskdr.EquationClassifier, FEATURES, "high"),
            (daskdr.IndexRegressionCV, FEATURES, "y"),
        ]:
            jobs = {
                kind: partial(new(estimator, kind).fit, X, targets[target])
                for kind, (X, targets) in inputs(frame, features, Path(folder)).items()
            }
            name = f"{estimator.__name__}.fit, {len(frame):,} rows"
            by_input(name, jobs, "boosting.fit", partial(peer.fit, x, frame["y"]), x.size)


def model_predictions():
    training, frame = survey(FITTED_ROWS), survey(APPLIED_ROWS)
    (peer, x), new_x = boosting(training), boosting(frame)[1]
    predict = partial(peer.fit(x, training["y"]).predict, new_x)
    of_search = {
        "predict": lambda model, X, y: model.predict(X),
        "predict_density": lambda model, X, y: model.predict_density(X, GRID),
        "predict_cdf": lambda model, X, y: model.predict_cdf(X, y),
        "predict_mode": lambda model, X, y: model.predict_mode(X),
        "predict_quantiles": lambda model, X, y: model.predict_quantiles(X, LEVELS),
    }
    of_equation = {name: of_search[name] for name in ("predict", "predict_density")}
    of_classes = {"predict_proba": lambda model, X, y: model.predict_proba(X)}
    with tempfile.TemporaryDirectory() as folder:
        for estimator, features, target, uses in [
            (daskdr.SeriesIR, NUMBERS, "y", {"transform": lambda model, X, y: model.transform(X)}),
            (daskdr.EquationRegression, FEATURES, "y", of_equation),
            (daskdr.EquationClassifier, FEATURES, "high", of_classes),
            (daskdr.IndexRegressionCV, FEATURES, "y", of_search),
        ]:
            given = inputs(training, features, Path(folder))
            of_tables, of_arrays = (
                new(estimator, kind).fit(given[kind][0], given[kind][1][target])
                for kind in ("pandas", "NumPy")
            )
            given = inputs(frame, features, Path(folder))
            for method, use in uses.items():
                jobs = {
                    kind: partial(used, use, of_arrays if kind in ARRAYS else of_tables, X, y["y"])
                    for kind, (X, y) in given.items()
                }
                name = f"{estimator.__name__}.{method}, {len(frame):,} rows"
                by_input(name, jobs, "boosting.predict", predict, new_x.size)


def used(use, model, X, y):
    return finish(use(model, X, y))
