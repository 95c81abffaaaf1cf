"""Clusters: memory, scaling and overhead. Run as ``python -m benchmarks.clusters NAME``."""

import argparse
import shutil
import statistics
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from dask.callbacks import Callback

import daskdr
from benchmarks.harness import SCRATCH, peak_bytes, report
from daskdr.engine.blocks import Blocks
from daskdr.engine.graphs import MOST_TASKS
from daskdr.engine.verbs import scan
from daskdr.passes.opening import open_rows

LIMIT = 700_000_000


def fit(catalog: Any) -> Any:
    """The whole job of `daskdr fit --method sir`, test rows included, with nothing written."""
    return daskdr.analyze(catalog, target="ssfr", method="sir", select="css")


@contextmanager
def stored_catalog(rows: int) -> Iterator[tuple[Any, int]]:
    """A simulated zarr store and its size on disk. It is removed afterwards."""
    store = SCRATCH / f"clusters-{rows}.zarr"
    SCRATCH.mkdir(parents=True, exist_ok=True)
    try:
        catalog = daskdr.simulate(store, rows=rows, missing_fraction=0.02, overwrite=True)
        yield catalog, sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    finally:
        shutil.rmtree(store, ignore_errors=True)


def worker_state(dask_worker: Any) -> tuple[int, int]:
    spills = dask_worker.data.cumulative_metrics
    return peak_bytes(), spills.get(("disk-write", "count"), 0)


def fit_in_small_workers(catalog: Any, what: str) -> None:
    """Fit on two single-threaded workers of 700 MB; fail if one restarts or spills."""
    fit(daskdr.simulate(rows=300_000, missing_fraction=0.02))  # Fills the cache of compiled code.
    with daskdr.cluster(workers=2, memory_limit=LIMIT) as client:
        first, start = set(client.nthreads()), time.perf_counter()
        selected = fit(catalog).summary["selected"]
        states = client.run(worker_state)
    restarts, spills = len(first - set(states)), sum(count for _, count in states.values())
    peaks = " and ".join(f"{peak / 1e6:.0f}" for peak, _ in states.values())
    print(f"{what}: {time.perf_counter() - start:.0f} s, selected {selected}")
    print(f"{restarts} restarts, {spills:.0f} spills (target: none); workers peaked at {peaks} MB")
    print(f"client and scheduler peaked at {peak_bytes() / 1e6:.0f} MB")
    if restarts or spills:
        raise SystemExit(1)


def stored(rows: int = 90_000_000) -> None:
    """A store of ten times the workers' memory. Needs 16 GB of disk."""
    with stored_catalog(rows) as (catalog, size):
        times = size / (2 * LIMIT)
        fit_in_small_workers(catalog, f"{size / 1e9:.1f} GB on disk, {times:.1f} x the memory")


def generated(rows: int = 1_000_000_000) -> None:
    """A billion simulated rows of five predictors, generated whenever they are read."""
    catalog = daskdr.simulate(rows=rows, columns=5, missing_fraction=0.02)
    fit_in_small_workers(catalog, f"{rows:.0e} generated rows")


def random_columns(rows: int) -> dict[str, Any]:
    import dask.array as da

    random = da.random.default_rng(0)
    a, b, c, d, noise = (random.random(rows, np.float32, chunks=300_000) for _ in range(5))
    return {"a": a, "b": b, "c": c, "d": d, "ssfr": (a - b) ** 2 + 3 * (a - b) + noise}


def arrays(rows: int = 1_000_000_000) -> None:
    """A billion rows of random Dask arrays, whose many chunks the workers must keep track of."""
    fit(random_columns(1_200_000))  # Compiles for these types.
    fit_in_small_workers(random_columns(rows), f"{rows:.0e} rows of Dask arrays")


def scaling(rows: int = 60_000_000) -> None:
    """One worker, two workers and two threads, on a job of about a minute. Keeps 11 GB on disk."""
    store = SCRATCH / f"scaling-{rows}.zarr"
    if not store.exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        daskdr.simulate(store, rows=rows, missing_fraction=0.02)
    with daskdr.cluster(workers=1):  # Compiles.
        fit(daskdr.simulate(rows=300_000, missing_fraction=0.02))
    for file in filter(Path.is_file, store.rglob("*")):  # Brings the store into the page cache.
        file.read_bytes()
    start = time.perf_counter()
    with daskdr.cluster(threads=2):
        fit(store)
    threads = time.perf_counter() - start
    two, one = (seconds_on_workers(store, count) for count in (2, 1))
    print(f"Times include starting the workers. Two are {one / two:.2f} x as fast as one.")
    report(f"two workers, {rows:.0e} rows", two, "one worker", one, "target <= 0.556")
    report(f"two workers, {rows:.0e} rows", two, "two threads", threads, "target <= 1.3")


def seconds_on_workers(catalog: Any, count: int) -> float:
    """The time of a fit, from starting its workers to stopping them. Prints where it went."""
    start, own = time.perf_counter(), time.process_time()
    with daskdr.cluster(workers=count) as client:
        started = time.perf_counter()
        fit(catalog)
        groups = client.cluster.scheduler.task_prefixes.values()
        in_tasks = sum(each.all_durations["compute"] for each in groups) / count
        on_workers = sum(client.run(time.process_time).values())
        fitted = time.perf_counter()
    end = time.perf_counter()
    print(
        f"{count} worker(s): {started - start:.1f} s to start, {in_tasks:.1f} s in tasks, "
        f"{fitted - started - in_tasks:.1f} s between them, {end - fitted:.1f} s to stop. CPU: "
        f"{on_workers:.1f} s on workers, {time.process_time() - own:.1f} s on client and scheduler"
    )
    return end - start


class Planned(Exception):
    """Ends a pass when its first task is about to run."""


def plan(rows: int = 10_000_000_000) -> None:
    """From opening a catalog of 47 predictors until the pass with the largest graph begins."""

    def stop(key: Any, graph: Any, state: Any) -> None:
        raise Planned(len(graph))

    start = time.process_time()
    catalog = daskdr.simulate(rows=rows)
    try:
        with Callback(pretask=stop):
            features = catalog[catalog.columns[1:-1]]
            open_rows(features, catalog["ssfr"], test_fraction=0.2).screen()
    except Planned as tasks:
        print(f"{rows:.0e} rows: {tasks} tasks after {time.process_time() - start:.1f} CPU s")
        print(f"peak {peak_bytes() / 1e6:.0f} MB (target: seconds, under 500 MB)")


def costs(rows: int = 4_000_000) -> None:
    """CPU time per row, task and merge, and from those an estimate for 1e10 rows."""
    from distributed import get_task_stream

    def cpu_seconds() -> np.ndarray:
        return np.array([sum(client.run(time.process_time).values()), time.process_time()])

    with stored_catalog(rows) as (catalog, _), daskdr.cluster(workers=2) as client:
        fit(catalog)
        start = cpu_seconds()
        with get_task_stream() as stream:
            fit(catalog)
        on_workers, on_client = cpu_seconds() - start
        start, before = cpu_seconds(), client.cluster.scheduler.n_tasks
        scan(Blocks(MOST_TASKS, int), sum, label="Empty tasks")
        per_task = (cpu_seconds() - start)[1] / (client.cluster.scheduler.n_tasks - before)
    passes = sum("merge-aggregate" in str(task["key"]) for task in stream.data)
    merges = [
        step["stop"] - step["start"]
        for task in stream.data
        for step in task["startstops"]
        if "merge-partial" in str(task["key"]) and step["action"] == "compute"
    ]
    per_row, per_merge = on_workers / rows, statistics.median(merges)
    print(f"{per_row * 1e6:.2f} µs per row on workers, in {passes} passes")
    print(f"{per_task * 1e3:.2f} ms per task on the scheduler; {per_merge * 1e3:.1f} ms per merge")
    print(f"{on_client:.1f} s on the client")
    # The first pass has two more tasks per run of blocks, and the merge tree four levels.
    scheduling = per_task * MOST_TASKS * (passes * 16 / 15 + 2)
    serial = on_client + passes * 4 * per_merge
    for workers in (10, 100, 1000):
        working = (1e10 * per_row + passes * MOST_TASKS / 15 * per_merge) / workers
        total = max(working, scheduling) + serial
        print(
            f"estimate for 1e10 rows on {workers} workers: {total:.0f} s"
            f" (workers {working:.0f} s, scheduler {scheduling:.0f} s)"
        )


def main() -> None:
    jobs = {job.__name__: job for job in (stored, generated, arrays, scaling, plan, costs)}
    listing = "\n".join(f"{name:<10} {job.__doc__}" for name, job in jobs.items())
    parser = argparse.ArgumentParser(epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=jobs)
    parser.add_argument("--rows", type=float, help="instead of the full size")
    options = parser.parse_args()
    warnings.simplefilter("ignore", daskdr.DaskdrWarning)
    jobs[options.name](*([int(options.rows)] if options.rows else []))


if __name__ == "__main__":
    main()
