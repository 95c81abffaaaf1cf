"""Run a graph on a cluster, and watch it: its progress, its workers, its scheduler."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm.core import CommClosedError

from daskdr.engine.progress import current_listener
from daskdr.errors import ClusterError

_UNFINISHED = ("waiting", "queued", "no-worker", "processing")
_SECONDS_TO_DRAIN = 10


def compute_on(client: Any, collections: Sequence[Any]) -> tuple[Any, ...]:
    """Compute Dask collections on the client's cluster and bring the results here."""
    with explaining_losses(client):
        futures = client.compute(list(collections))
        # Fetching is watched too: a result that is lost on the way waits for a worker again.
        results = asyncio.run_coroutine_threadsafe(
            client.gather(futures, asynchronous=True), client.loop.asyncio_loop
        )
        try:
            return _watch(client, [future.key for future in futures], results)
        except BaseException:
            if client.status == "running":
                with suppress(OSError, CancelledError):
                    _abandon(client, futures)
            raise


def require_scheduler(client: Any) -> None:
    """Raise `ClusterError` unless the client is still connected."""
    if client.status != "running":
        raise _lost_scheduler()


@contextmanager
def explaining_losses(client: Any) -> Iterator[None]:
    """Turn the many errors that a broken cluster causes into one that says what happened."""
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running the same task, most likely "
            "for lack of memory. Give each worker more memory or fewer threads. If their machine "
            "was lost instead, repeat the job."
        ) from error
    except ClusterError:
        raise
    except Exception as error:
        if client.status != "running" or _is_disconnection(error, client.scheduler.address):
            raise _lost_scheduler() from error
        raise


def _is_disconnection(error: Exception, scheduler: str) -> bool:
    """After a silent cut, a client can fail before it notices, or after it has connected again."""
    return (
        isinstance(error, CommClosedError)
        or (isinstance(error, OSError) and scheduler in str(error))
        or (isinstance(error, FutureCancelledError) and error.reason == "scheduler-connection-lost")
    )


def _lost_scheduler() -> ClusterError:
    return ClusterError(
        "The connection to the Dask scheduler was lost. See its log, check that it runs and can "
        "be reached, and repeat the job."
    )


def _watch(client: Any, keys: Sequence[Any], results: Future[Any]) -> tuple[Any, ...]:
    """Wait for the results of `keys`, or the first error, reporting progress on the way."""
    listener = current_listener()
    timeout = parse_timedelta(dask.config.get("daskdr.worker-timeout", None))
    started = last_had_worker = time.monotonic()
    total = 0
    # The scheduler logs every question, so a long phase asks less and less often.
    while wait([results], min(0.2 + (time.monotonic() - started) / 30, 30)).not_done:
        require_scheduler(client)
        if not (listener or timeout):
            continue
        unfinished, n_running = client.run_on_scheduler(_count_tasks_and_workers, keys)
        total = max(total, unfinished)
        if listener and total:
            listener.advance(total - unfinished, total)
        if n_running:
            last_had_worker = time.monotonic()
        elif timeout and time.monotonic() - last_had_worker > timeout:
            raise ClusterError(
                f"No worker has been able to run for {timeout:g} s: all have left, or have "
                "paused for lack of memory. See their logs and repeat the job."
            )
    values = tuple(results.result())
    if listener:
        listener.advance(max(total, 1), max(total, 1))
    return values


def _count_tasks_and_workers(keys: Sequence[Any], dask_scheduler: Any) -> tuple[int, int]:
    """The unfinished tasks that `keys` need, and the workers able to run them."""
    groups: set[Any] = set()
    found = {dask_scheduler.tasks[key].group for key in keys if key in dask_scheduler.tasks}
    while found:
        groups |= found
        found = {needed for group in found for needed in group.dependencies} - groups
    unfinished = sum(group.states[state] for group in groups for state in _UNFINISHED)
    return unfinished, len(dask_scheduler.running)


def _abandon(client: Any, futures: Sequence[Any]) -> None:
    """Cancel, and let running tasks end: they may be writing what the caller will now remove."""
    client.cancel(futures)
    deadline = time.monotonic() + _SECONDS_TO_DRAIN
    while time.monotonic() < deadline:
        time.sleep(0.1)
        busy = client.run(
            _runs_cancelled_task, on_error="ignore", callback_timeout=_SECONDS_TO_DRAIN
        )
        if not any(busy.values()):
            return


def _runs_cancelled_task(dask_worker: Any) -> bool:
    return any(task.state == "cancelled" for task in dask_worker.state.executing)
