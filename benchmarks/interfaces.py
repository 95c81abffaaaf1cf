"""Every estimator, function and command, through every kind of input.

Run ``python -m benchmarks.interfaces [PART ...]``; the parts are listed in `PARTS`. For a
quick trial, set DASKDR_BENCH_SCALE to the share of the rows to use.
"""

import argparse
import warnings
from collections import defaultdict
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor

import daskdr
from benchmarks import formats
from benchmarks.commands import commands, first_fit, model_commands, whole_fit
from benchmarks.growth import default_growth, growth
from benchmarks.harness import SCRATCH, best_times, report, scaled
from benchmarks.meters import compare, finish
from benchmarks.models import model_fits, model_predictions
from benchmarks.stores import N_COLUMNS, dask_sum, open_xy, store, table

STORED_ROWS = scaled(4_000_000)
# Rows, columns, type, rows per chunk, and whether values are missing.
SHAPES = [
    (5_000, 12, "f8", 50, False),
    (3_000_000, 3, "f4", 3_000_000, False),
    (700_000, 23, "f8", 90_000, True),
    (60_000, 400, "f4", 7_000, False),
    (12_000, 4000, "f4", 3_000, False),
]
METHODS = [
    "transform",
    "predict",
    "predict_proba",
    "predict_interval",
    "predict_mode",
    "score_samples",
]


def pipeline():
    return daskdr.IndexRegression(selector=daskdr.CSS())


def stores():
    for layout, limits in [("matrix", (1.2, 1.8)), ("columns", (1.0, 1.5))]:
        path = store(layout, STORED_ROWS)
        data = xr.open_zarr(path, consolidated=False)
        inputs = {"Catalog": open_xy(path), "Dataset": (data.drop_vars("y"), data["y"])}
        if layout == "matrix":
            inputs["DataArray"] = data["X"], data["y"]
        jobs = {}
        for kind, (x, y) in inputs.items():
            model = daskdr.IndexRegression().fit(x, y)
            jobs[f"SIR.fit, {layout}, {kind}"] = partial(daskdr.SIR().fit, x, y), limits[0]
            jobs[f"SAVE.fit, {layout}, {kind}"] = partial(daskdr.SAVE().fit, x, y), limits[1]
            jobs[f"predict, {layout}, {kind}"] = lambda m=model, x=x: finish(m.predict(x)), 1.4
        compare(jobs, "Dask sum", partial(dask_sum, path), STORED_ROWS * N_COLUMNS)


def uses(kind, X, y):
    """The three things done with an input."""
    model = daskdr.IndexRegression().fit(X, y)
    return {
        f"  SIR.fit, {kind}": partial(daskdr.SIR().fit, X, y),
        f"  transform, {kind}": lambda: finish(model.transform(X)),
        f"  predict, {kind}": lambda: finish(model.predict(X)),
    }


def containers():
    for rows, columns, dtype, chunk, holed in SHAPES:
        n_rows = scaled(rows)
        n_columns = min(columns, n_rows // 3)
        print(f"{n_rows:,} x {n_columns} {dtype}, chunks of {chunk:,}{', missing' * holed}")
        x, y = table(n_rows, n_columns, dtype, holed)
        frame = pd.DataFrame(x, columns=[f"c{j}" for j in range(n_columns)])
        dataset = xr.Dataset({name: ("row", frame[name].values) for name in frame})
        jobs = uses("NumPy", x, y) | uses("pandas", frame, y) | uses("Dataset", dataset, y)
        clean = x[np.isfinite(x).all(axis=1)].astype(float)
        pca = PCA(1, svd_solver="covariance_eigh")
        for verb in ("fit", "transform"):
            own = {name: job for name, job in jobs.items() if ("fit" in name) == (verb == "fit")}
            compare(own, f"scikit-learn PCA.{verb}", partial(getattr(pca, verb), clean), x.size, 1)

        lazy_x, lazy_y = da.from_array(x, (chunk, -1), name=False), da.from_array(y, chunk)
        labelled = xr.DataArray(lazy_x, dims=("row", "band"))
        jobs = uses("Dask array", lazy_x, lazy_y) | uses("DataArray", labelled, lazy_y)
        compare(jobs, "Dask sum", partial(finish, lazy_x), x.size, 1)
        lazy_frame = dd.from_pandas(frame.assign(y=y), chunksize=chunk)
        jobs = uses("Dask frame", lazy_frame[list(frame)], lazy_frame["y"])
        compare(jobs, "Dask sum", partial(finish, lazy_frame), x.size, 1)


def files():
    n_rows = scaled(700_000, formats.BLOCK_ROWS)
    for extension, (peer, read) in formats.PEERS.items():
        path = formats.stored(extension, n_rows)
        model = formats.fit(path)
        catalog = daskdr.open_catalog(path)
        link = daskdr.IndexRegression().fit(catalog[formats.FEATURES], catalog["y"])
        limit = 2.5 if "parquet" in extension else 1.5
        jobs = {
            f"SIR.fit, {extension}": (partial(formats.fit, path), limit),
            f"transform, {extension}": lambda m=model, p=path: finish(m.transform(p)),
            f"predict, {extension}": lambda m=link, p=path: finish(m.predict(p)),
        }
        compare(jobs, peer, partial(read, path, formats.NAMES), n_rows * N_COLUMNS)


def peers():
    from dask_ml.decomposition import PCA as DaskPCA
    from statsmodels.regression.dimred import SlicedInverseReg

    x, y = table(200, 5)
    jobs = {
        "SIR.fit, 200 x 5, 100 times": (lambda: [daskdr.SIR().fit(x, y) for _ in range(100)], 3)
    }
    compare(jobs, "scikit-learn PCA.fit", lambda: [PCA().fit(x) for _ in range(100)], 100_000, 10)
    x, y = table(500_000, 47)
    jobs = {"SIR.fit, 5e5 x 47": (partial(daskdr.SIR().fit, x, y), "5 x faster")}
    compare(jobs, "statsmodels", lambda: SlicedInverseReg(y, x).fit(slice_n=50_000), x.size, 5)
    lazy = da.from_array(x, (50_000, -1), name=False)
    jobs = {"SIR.fit, 5e5 x 47, Dask array": partial(daskdr.SIR().fit, lazy, y)}
    compare(jobs, "dask-ml PCA.fit", lambda: DaskPCA(1).fit(lazy), x.size)


def estimators():
    """Transformers beside PCA, and estimators that predict beside gradient boosting."""
    x, y = table(scaled(400_000), 17)
    jobs = defaultdict(dict)
    for name in daskdr.__all__:
        kind = getattr(daskdr, name)
        if not hasattr(kind, "fit"):
            continue
        smoother = name.startswith(("Kernel", "Histogram", "CurveSum")) and name != "KernelIR"
        labels = np.digitize(y, [0] if name == "EquationClassifier" else [-0.5, 0.5])
        X, target = x[:, :2].copy() if smoother else x, labels if "Classifier" in name else y
        model = kind().fit(X, target)
        peer = "boosting" if smoother or hasattr(kind, "predict") else "PCA"
        jobs[f"{peer}.fit"][f"{name}.fit"] = partial(kind().fit, X, target)
        for method in filter(partial(hasattr, model), METHODS):
            # A smoother of curves answers each query from its neighbours, so it gets fewer.
            queries = X[:2000] if name == "FunctionalKernelRegression" else X
            use = "PCA.transform" if method == "transform" else "boosting.predict"
            line = f"{name}.{method}, {len(queries):,} rows"
            jobs[use][line] = partial(getattr(model, method), queries)
    model, path = pipeline().fit(x, y), SCRATCH / "model.zarr"
    columns = {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}
    analysis = daskdr.analyze(columns, "y", method="sir")
    jobs["boosting.fit"] |= {
        "analyze": partial(daskdr.analyze, columns, "y"),
        "analyze, method sir": partial(daskdr.analyze, columns, "y", method="sir"),
    }
    jobs["boosting.predict"]["evaluate"] = partial(daskdr.evaluate, analysis.model, columns)
    jobs["PCA.fit"] |= {
        "inspect": partial(daskdr.inspect, columns),
        "summarize": partial(daskdr.summarize, x, y),
        "dimension_test": partial(daskdr.dimension_test, daskdr.SIR(), x, y),
        "coordinate_test": partial(daskdr.coordinate_test, daskdr.SIR(), x, y),
        "bootstrap_stability": partial(daskdr.bootstrap_stability, daskdr.SIR(), x, y),
        "score": partial(model.score, x, y),
        "save": partial(daskdr.save, model, path, overwrite=True),
        "load": partial(daskdr.load, path),
    }
    pca, boosting = PCA(1).fit(x), HistGradientBoostingRegressor().fit(x, y)
    rivals = {
        "PCA.fit": partial(pca.fit, x),
        "PCA.transform": partial(pca.transform, x),
        "boosting.fit": partial(boosting.fit, x, y),
        "boosting.predict": partial(boosting.predict, x),
    }
    for peer, rival in rivals.items():
        compare(jobs[peer], peer, rival, x.size, repeats=1)


def cluster():
    path = store("matrix", STORED_ROWS)
    x, y = open_xy(path)
    with daskdr.cluster(workers=2):
        model = pipeline().fit(x, y)
        read, *ours = best_times(
            partial(dask_sum, path),
            partial(daskdr.SIR().fit, x, y),
            partial(pipeline().fit, x, y),
            lambda: finish(model.predict(x)),
            repeats=2,
        )
    for name, seconds in zip(["SIR.fit", "SIR + CSS + link", "predict"], ours, strict=True):
        report(f"{name}, two workers", seconds, "Dask sum there", read)


PARTS = [
    stores,
    containers,
    files,
    peers,
    estimators,
    model_fits,
    model_predictions,
    commands,
    model_commands,
    first_fit,
    whole_fit,
    cluster,
    growth,
    default_growth,
]

if __name__ == "__main__":
    warnings.simplefilter("ignore", daskdr.DaskdrWarning)
    SCRATCH.mkdir(parents=True, exist_ok=True)
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    names = parser.parse_args().parts or parts
    for unknown in set(names) - set(parts):
        parser.error(f"There is no part {unknown!r}. There are: {', '.join(parts)}.")
    for name in names:
        parts[name]()
