"""The validated search against gradient boosting, in error and in time.

Run ``python -m benchmarks.accuracy``, or name the parts to run: real, untuned, simulated, large,
gaps. Times are CPU times, and boosting has one thread, since its idle threads would count too.
"""

import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import zarr
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from threadpoolctl import threadpool_limits

import daskdr
from benchmarks import stores
from benchmarks.harness import peak_bytes, report
from benchmarks.simulated import SIMULATED_TASKS
from benchmarks.tasks import REAL_TASKS, UNTUNED_TASKS

PEERS = ("boosting", "linear", "paper")
OUTLIER = 0.15


def models_for(x, binary):
    """Each method with its default options. The paper's pipeline needs SIR-QZ for spectra."""
    reducer = daskdr.SIRQZ() if x.shape[1] >= len(x) else daskdr.SIR()
    boosting = HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor
    return {
        "daskdr": daskdr.IndexClassifierCV() if binary else daskdr.IndexRegressionCV(),
        "boosting": boosting(random_state=0),
        "linear": LogisticRegression(max_iter=1000) if binary else LinearRegression(),
        "paper": daskdr.IndexRegression(
            reducer=reducer, smoother=daskdr.KernelRegression(degree=0)
        ),
    }


def timed_fit(model, x, y):
    """The CPU time of one fit."""
    start = time.process_time()
    with threadpool_limits(1):
        model.fit(x, y)
    return time.process_time() - start


def run_task(name, task):
    """Fit on each of five splits, print a line, and return the pooled RMSE over each peer's."""
    binary = len(np.unique(task.y)) == 2
    seconds, predicted, truth, quantiles, shapes = {}, {}, [], [], []
    for remainder in range(5):
        x, y, x_test, y_test = task.split(remainder)
        truth.append(y_test)
        for method, model in (models := models_for(x, binary)).items():
            # With no guessing of missing-value codes, every method sees the same rows.
            data = daskdr.open_catalog(x, missing=[]) if method in ("daskdr", "paper") else x
            seconds.setdefault(method, []).append(timed_fit(model, data, y))
            chances = hasattr(model, "predict_proba")
            values = model.predict_proba(x_test)[:, 1] if chances else model.predict(x_test)
            predicted.setdefault(method, []).append(values)
        ours = models["daskdr"]
        shapes.append(f"{ours.best_params_['n_components']}/{ours.best_params_['n_columns']}")
        if not binary:
            quantiles.append(ours.predict_quantiles(x_test, [0.05, 0.5, 0.95]))

    y = np.concatenate(truth)
    predicted = {method: np.concatenate(values) for method, values in predicted.items()}
    rmse = {method: np.sqrt(np.mean((values - y) ** 2)) for method, values in predicted.items()}
    ratios = [rmse["daskdr"] / rmse[peer] for peer in PEERS]
    ours, boosting = (np.median(seconds[method]) for method in ("daskdr", "boosting"))
    coverage = "-"
    if quantiles:
        low, median, high = np.vstack(quantiles).T
        coverage = f"{np.mean((low <= y) & (y <= high)):.1%}"
    print(
        f"{name:<13}{rmse['daskdr']:8.4f}{ratios[0]:10.3f}{ratios[1]:8.3f}{ratios[2]:8.3f}"
        f"{coverage:>10}{ours:9.2f}{ours / boosting:11.1f}   {' '.join(shapes)}",
        flush=True,
    )
    if name == "qso_z":
        ours, boosting = (
            np.mean(np.abs(values - y) / (1 + y) > OUTLIER)
            for values in (median, predicted["boosting"])
        )
        print(f"{'':<13}outliers: {ours:.1%} by the median (target 16%); boosting {boosting:.1%}")
    return ratios


def run_tasks(tasks):
    """A table of errors, coverage and times."""
    print(
        f"\n{'task':<13}{'RMSE':>8}{'/boosting':>10}{'/linear':>8}{'/paper':>8}{'coverage':>10}"
        f"{'seconds':>9}{'/boosting':>11}   indices/columns"
    )
    ratios = np.array([run_task(name, load()) for name, load in tasks.items()])
    mean = np.exp(np.log(ratios).mean(axis=0))
    print(f"{'geometric mean':<21}{mean[0]:10.3f}{mean[1]:8.3f}{mean[2]:8.3f}")
    worst = ratios.max(axis=0)
    print(f"{'worst':<21}{worst[0]:10.3f}{worst[1]:8.3f}{worst[2]:8.3f}")
    print(f"{'target':<11}{'1.00, worst 1.10':>20}{1.02:8}{1.02:8}{'87-93%':>10}{30:20}")


def load_compiled_code():
    """Fit a small table, so that no timed fit is the first."""
    x, y = stores.simulate(1000, dirty=True)
    daskdr.IndexRegressionCV().fit(x[:, :3], y)


def fit_store(path):
    """A store's fit: its time, the peak memory of the process in MB, and its test RMSE."""
    load_compiled_code()
    model = daskdr.IndexRegressionCV()
    seconds = timed_fit(model, *stores.open_xy(path))
    return seconds, peak_bytes() / 2**20, rmse_of(model)


def rmse_of(model):
    """That of complete rows like a store's."""
    x, y = stores.simulate(100_000, seed=1)
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def fit_apart(n_rows, dirty=False):
    """`fit_store` in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fit_store, stores.store("matrix", n_rows, dirty)).result()


def run_large():
    """Time and error on 4e6 x 47, and memory against a store a quarter of that size."""
    (_, quarter, _), (seconds, peak, error) = fit_apart(1_000_000), fit_apart(4_000_000)
    print(f"\npeak memory: {quarter:.0f} MB at 1e6 rows, {peak:.0f} MB at 4e6", flush=True)
    # Boosting is given the rows in memory, while daskdr's time includes reading them.
    arrays = zarr.open_group(stores.store("matrix"), mode="r")
    boosting = HistGradientBoostingRegressor(random_state=0)
    peer_seconds = timed_fit(boosting, arrays["X"][:], arrays["y"][:])
    report("IndexRegressionCV().fit, 4e6 x 47", seconds, "boosting", peer_seconds, "target 0.5 x")
    print(f"test RMSE {error:.4f}; boosting {rmse_of(boosting):.4f}")


def run_gaps():
    """Time on 1e6 x 47 where 3% of the rows have a gap."""
    seconds, clean = (fit_apart(1_000_000, dirty)[0] for dirty in (True, False))
    report("IndexRegressionCV().fit, 1e6 x 47 with gaps", seconds, "without", clean, "target 1.3 x")


def main(parts):
    """Run the named parts."""
    warnings.simplefilter("ignore", daskdr.DaskdrWarning)
    load_compiled_code()
    if "real" in parts:
        run_tasks(REAL_TASKS)
    if "untuned" in parts:
        run_tasks(UNTUNED_TASKS)
    if "simulated" in parts:
        run_tasks(SIMULATED_TASKS)
    if "large" in parts:
        run_large()
    if "gaps" in parts:
        run_gaps()


if __name__ == "__main__":
    main(sys.argv[1:] or ["real", "untuned", "simulated", "large", "gaps"])
