"""The part of `benchmarks.interfaces` that measures time and memory at ten times the rows."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import daskdr
from benchmarks.harness import best_times, peak_bytes, report, scaled
from benchmarks.meters import finish
from benchmarks.stores import open_xy, store

N_ROWS, WARMING_ROWS = scaled(2_000_000), 3000


def fit(estimator, path):
    return estimator.fit(*open_xy(path))


def apply(method, path):
    return finish(method(open_xy(path)[0]))


def analyze(method, path):
    return daskdr.analyze(path, "y", method=method).report


def measure(job, warming, path):
    """The time of a job, and the peak memory of a process that does little else."""
    warnings.simplefilter("ignore", daskdr.DaskdrWarning)
    job(warming)
    return *best_times(partial(job, path), repeats=0), peak_bytes()


def grow(jobs):
    warming, *paths = (store("columns", n) for n in (WARMING_ROWS, N_ROWS, 10 * N_ROWS))
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name, job in jobs.items():
            small, large = (pool.submit(measure, job, warming, path).result() for path in paths)
            peaks = f"11; peak {small[1] / 1e6:.0f} MB, then {large[1] / 1e6:.0f} MB"
            report(f"{name}, {10 * N_ROWS:,} rows", large[0], "a tenth", small[0], peaks)


def growth():
    """The paper's pipeline, the equation and the predictions."""
    pipeline = daskdr.IndexRegression(selector=daskdr.CSS())
    link, search, equation = (
        fit(each, store("columns", WARMING_ROWS))
        for each in (pipeline, daskdr.IndexRegressionCV(), daskdr.EquationRegression())
    )
    density = partial(search.predict_density, grid=np.linspace(-10, 10, 101))
    grow(
        {
            "SIR + CSS + link": partial(fit, pipeline),
            "SAVE.fit": partial(fit, daskdr.SAVE()),
            "analyze, method sir": partial(analyze, "sir"),
            "EquationRegression.fit": partial(fit, daskdr.EquationRegression()),
            "predict, pipeline": partial(apply, link.predict),
            "predict, equation": partial(apply, equation.predict),
            "predict_density": partial(apply, density),
        }
    )


def default_growth():
    """The default fit, with its search, its equation, its rivals and its report."""
    grow({"analyze": partial(analyze, "auto")})
