"""A job's peak memory, reads and tasks, printed beside its time and a peer's."""

import threading
from collections.abc import Callable
from unittest.mock import patch

import dask
import psutil
from dask.callbacks import Callback

from benchmarks.harness import best_times, report
from daskdr.catalog.reader import Reader


def finish(result):
    """Compute a lazy result without keeping it."""
    return result.sum().compute() if dask.is_dask_collection(result) else result


def costs(job: Callable[[], object], n_values: int) -> tuple[float, str]:
    """The time and the costs of one run. Reads are the values decoded, over those in the table."""
    process, stop = psutil.Process(), threading.Event()
    memory, values, tasks = [process.memory_info().rss], [], []
    read = Reader.read

    def counted(reader, table, *arguments, **options):
        block = read(reader, table, *arguments, **options)
        values.append(block.n_stored * len(reader.numeric))
        return block

    def watch():
        while not stop.wait(0.002):
            memory.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        with patch.object(Reader, "read", counted), Callback(posttask=lambda *_: tasks.append(1)):
            (seconds,) = best_times(job, repeats=0)
    finally:
        stop.set()
        watcher.join()
    peak = (max(memory) - memory[0]) / 1e6
    return seconds, f"+{peak:4.0f} MB {sum(values) / n_values:4.1f} reads {len(tasks):5d} tasks"


def compare(jobs: dict, peer: str, peer_job: Callable[[], object], n_values: int, repeats=2):
    """Print a line for each job. A value of `jobs` is a function, or (function, target).

    With no `repeats`, a job runs only once, under the meters.
    """
    pairs = [job if isinstance(job, tuple) else (job, "") for job in jobs.values()]
    timed = [job for job, _ in pairs] if repeats else []
    theirs, *ours = best_times(peer_job, *timed, repeats=max(repeats, 1))
    for k, (name, (job, target)) in enumerate(zip(jobs, pairs, strict=True)):
        seconds, text = costs(job, n_values)
        report(name, ours[k] if ours else seconds, peer, theirs, f"{text}  {target}")
