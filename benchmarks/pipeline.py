"""The main job beside a bare read: ``python -m benchmarks.pipeline [speed|css|memory]``."""

import subprocess
import sys
import warnings

import numpy as np

import daskdr
from benchmarks.harness import best_times, peak_bytes, report
from benchmarks.stores import dask_sum, open_xy, simulate, store

READ = "Dask sum"


def fit_pipeline(path):
    return daskdr.IndexRegression(selector=daskdr.CSS()).fit(*open_xy(path))


def speed():
    for layout, sir_target, pipeline_target in [("matrix", 1.5, 3.0), ("columns", 1.0, 1.5)]:
        path, dirty = store(layout), store(layout, dirty=True)
        read, sir, clean, holed = best_times(
            lambda path=path: dask_sum(path),
            lambda path=path: daskdr.SIR().fit(*open_xy(path)),
            lambda path=path: fit_pipeline(path),
            lambda dirty=dirty: fit_pipeline(dirty),
        )
        report(f"SIR, {layout}", sir, READ, read, f"at most {sir_target}")
        report(f"SIR + CSS + link, {layout}", clean, READ, read, f"at most {pipeline_target}")
        report(f"the same with NaN and a code, {layout}", holed, "clean", clean, "at most 2")


def batched_numpy_css(x, y, n_submodels=50_000, size=10):
    """The same selection by NumPy's stacked linear algebra."""
    x = x - x.mean(axis=0)
    means = [x[rows].sum(axis=0) / len(rows) ** 0.5 for rows in np.array_split(np.argsort(y), 10)]
    total, between = x.T @ x, np.transpose(means)

    def directions(total, between):
        root = np.linalg.cholesky(total)
        whitened = np.linalg.solve(root, between)
        leading = np.linalg.eigh(whitened @ whitened.mT)[1][..., -1:]
        return np.linalg.solve(root.mT, leading)[..., 0]

    loadings = total @ directions(total, between)
    subsets = (
        np.random.default_rng(0).random((n_submodels, x.shape[1])).argpartition(size)[:, :size]
    )
    own = directions(total[subsets[:, :, None], subsets[:, None, :]], between[subsets])
    scores = (own * loadings[subsets]).sum(axis=1) ** 2
    return np.bincount(subsets[np.argsort(-scores)[: n_submodels // 20]].ravel())


def css():
    x, y = simulate(97)
    x = x.astype(float)
    ours, theirs = best_times(lambda: daskdr.CSS().fit(x, y), lambda: batched_numpy_css(x, y))
    report("CSS, 97 x 47, 50,000 submodels", ours, "batched NumPy", theirs, "16 x faster")


def memory():
    for layout in ("matrix", "columns"):
        paths = [store(layout, n_rows) for n_rows in (4_000_000, 40_000_000)]
        command = [sys.executable, "-m", "benchmarks.pipeline", "peak"]
        small, large = (float(subprocess.check_output([*command, path])) for path in paths)
        print(f"peak memory, {layout}: {small:.0f} MB at 4e6 rows, {large:.0f} MB at 4e7")


def peak(path):
    fit_pipeline(path)
    print(peak_bytes() / 1e6)


if __name__ == "__main__":
    warnings.simplefilter("ignore", daskdr.DaskdrWarning)
    parts = {"speed": speed, "css": css, "memory": memory, "peak": peak}
    for name in sys.argv[1:2] or ["speed", "css", "memory"]:
        parts[name](*sys.argv[2:])
