"""Equations: accuracy beside boosting and Operon, known laws, coverage, seeds, and a large table.

Run as ``python -m benchmarks.equations [accuracy] [operon] [laws] [coverage] [seeds] [large]``.
Times are CPU seconds on one thread.
"""

import sys
import warnings
from collections import Counter

import numpy as np
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import daskdr as dd
from benchmarks.harness import timed
from benchmarks.laws import LAWS, UNTUNED_LAWS, draw
from benchmarks.surveys import SURVEYS, UNTUNED_SURVEYS
from benchmarks.tasks import REAL_TASKS, UNTUNED_TASKS

SIZES = (12, 24)


def narrow_tasks(tasks):
    """The name and the split of each task that has at most 30 columns."""
    for name, make in tasks.items():
        if (task := make()).x.shape[1] <= 30:
            yield name, task.split(0)


def fit_equations(x, y):
    return (dd.EquationClassifier if np.isin(y, [0, 1]).all() else dd.EquationRegression)().fit(
        x, y
    )


def error(predictions, y, fallback):
    """The RMSE. A row in which an equation is undefined gets the `fallback`."""
    return np.sqrt(np.mean((np.where(np.isfinite(predictions), predictions, fallback) - y) ** 2))


def within(front, size):
    return [each for each in front if each.n_constants <= size][-1]


def complete_surveys():
    """The name and the split of each larger task, on the rows and columns that are all numbers."""
    for name, load in (SURVEYS | UNTUNED_SURVEYS).items():
        if name not in REAL_TASKS | UNTUNED_TASKS:
            survey = load()
            x = survey.table.select_dtypes("number").to_numpy(float)
            train, test = (~np.isnan(x).any(axis=1) & part for part in (~survey.test, survey.test))
            yield name, (x[train], survey.y[train], x[test], survey.y[test])


def accuracy():
    """Test error over untuned boosting's, for the best equation of each size and the chosen one."""
    print_errors(narrow_tasks(REAL_TASKS | UNTUNED_TASKS))
    print_errors(complete_surveys())


def print_errors(tasks):
    ratios = []
    for name, (x, y, x_test, y_test) in tasks:
        peer = HistGradientBoostingRegressor(random_state=0).fit(x, y).predict(x_test)
        model, seconds = timed(fit_equations, x, y)
        equations = [model.plane_, *(within(model.front_, k) for k in SIZES), model.equation_]
        errors = [error(each.predict(x_test), y_test, y.mean()) for each in equations]
        ratios.append(np.array(errors) / error(peer, y_test, 0))
        print(f"{name:<14}{ratios[-1].round(3)} {equations[-1].n_constants:3} {seconds:.1f} s")
    print("plane, 12 constants, 24, chosen:", gmean(ratios).round(3))


def operon():
    """Test error and time over Operon's, with as many constants as its chosen model has."""
    from pyoperon.sklearn import SymbolicRegressor

    ratios = []
    for name, (x, y, x_test, y_test) in narrow_tasks(REAL_TASKS):
        peer = SymbolicRegressor(
            allowed_symbols="add,sub,mul,div,exp,log,tanh,square,constant,variable",
            max_length=20,
            population_size=500,
            generations=40,
            optimizer_iterations=5,
            n_threads=1,
            random_state=0,
        )
        # Operon's time grows with its rows, so it gets no more than our search does.
        peer_seconds = timed(peer.fit, x[:: len(y) // 8000 + 1], y[:: len(y) // 8000 + 1])[1]
        size = peer.model_.CoefficientsCount
        model, seconds = timed(fit_equations, x, y)
        errors = [
            error(m.predict(x_test), y_test, y.mean()) for m in (within(model.front_, size), peer)
        ]
        ratios.append([errors[0] / errors[1], seconds / peer_seconds])
        print(f"{name:<14}{size:3} constants {np.round(ratios[-1], 3)} {peer_seconds:.1f} s")
    print("error, time:", gmean(ratios).round(3))


def laws(seeds=(1, 2)):
    """A law is found with its own columns, no more constants, and an error far below the noise."""
    for label, collection in ("laws", LAWS), ("untuned laws", UNTUNED_LAWS):
        found, with_noise = [], []
        for seed, (name, law) in ((seed, each) for seed in seeds for each in collection.items()):
            x, y, truth = draw(law, 1500, seed)
            equation = dd.EquationRegression().fit(x, y).equation_
            scale = np.log if law.dex else np.asarray
            miss = np.std(scale(equation.predict(x)) - scale(truth)) / np.std(
                scale(y) - scale(truth)
            )
            own = [f"x{j}" for j in range(len(law.columns))]
            short = equation.n_constants <= law.n_constants
            found.append(equation.columns == own and short and miss < 0.12)
            with_noise.append(not set(equation.columns) <= set(own))
            if not found[-1]:
                print(f"  {name}: {equation.expression(2)}")
        print(f"{label}: {sum(found)} of {len(found)} found, {sum(with_noise)} with a noise column")


def coverage(n_draws=300, n_rows=400):
    """How often 95% intervals hold a plane's true constants, and the scatter over the true one."""
    for case in "plain", "limits", "y_error", "errors", "errors and limits", "groups":
        covered, scatters = [], []
        for seed in range(n_draws):
            rng = np.random.default_rng(seed)
            a, b, noise, y_noise, x_noise = rng.normal(size=(5, n_rows))
            roles, options = {}, {}
            if case == "groups":
                roles["groups"] = np.arange(n_rows) // 5
                a, noise = a[roles["groups"]], 0.8 * noise[roles["groups"]] + 0.6 * y_noise
            X, y = {"a": a, "b": b}, 1 + 2 * a - b + 0.5 * noise
            if case == "y_error":
                roles["y_error"] = rng.uniform(0.1, 0.8, n_rows)
                y += roles["y_error"] * y_noise
            if "errors" in case:
                X["e"], options["errors"] = rng.uniform(0.1, 0.3, n_rows), {"a": "e"}
                X["a"] = a + X["e"] * x_noise
            if "limits" in case:
                roles["upper_limit"], y = y < 0.2 * b, np.maximum(y, 0.2 * b)
            model = dd.EquationRegression(form="plane", **options)
            equation = model.fit(dd.open_catalog(X), y, **roles).equation_
            value, errors = equation.constants.loc[["a", "b", "intercept"]].to_numpy().T
            covered.append(abs(value - [2, -1, 1]) < 1.96 * errors)
            scatters.append(equation.scatter / 0.5)
        print(f"{case:<18} cover {np.mean(covered):.3f} scatter {np.mean(scatters):.3f}")


def seeds():
    """How many of ten seeds choose the same columns, and how many call the choice uncertain."""
    for name, (x, y, _, _) in narrow_tasks({k: REAL_TASKS[k] for k in ("ssfr", "galaxy_z")}):
        fits = [dd.EquationRegression(random_state=seed).fit(x, y) for seed in range(10)]
        counts = Counter(tuple(fit.equation_.columns) for fit in fits)
        print(
            f"{name:<14}{max(counts.values())} alike, {sum(f.uncertain_ for f in fits)} uncertain"
        )


def large():
    """The fit of a zarr store of 4 million rows and 47 columns, over a bare read of it."""
    import dask.array as da
    import xarray as xr

    from benchmarks.harness import SCRATCH, peak_bytes

    path = SCRATCH / "equations.zarr"
    if not path.exists():
        x = da.random.default_rng(0).standard_normal((48, 4_000_000), chunks=(1, 250_000))
        x = x.astype("f4")
        columns = {f"x{j}": x[j] for j in range(47)}
        columns["y"] = da.tanh(x[0] - x[1] / 2) + 0.3 * x[2] * x[3] + 0.2 * x[4] + 0.2 * x[47]
        xr.Dataset({k: ("row", v) for k, v in columns.items()}).to_zarr(path, consolidated=False)
    catalog = dd.open_catalog(path)
    features = catalog[[f"x{j}" for j in range(47)]]
    for _ in range(2):
        read = timed(lambda: xr.open_zarr(path, consolidated=False).max(skipna=False).compute())[1]
        model, seconds = timed(dd.EquationRegression().fit, features, catalog["y"])
    print(f"{seconds:.1f} s, {seconds / read:.1f} x a read, peak {peak_bytes() / 1e6:.0f} MB")
    print(model.equation_)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (accuracy, operon, laws, coverage, seeds, large)}
    warnings.simplefilter("ignore", dd.DaskdrWarning)
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            print(f"{name}: {parts[name].__doc__}", flush=True)
            parts[name]()
