"""Start or join a cluster for the length of a job, and check that it is fit for the job."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from daskdr.engine.graphs import daskdr_version
from daskdr.engine.progress import announce
from daskdr.engine.scheduling import ProcessSetting, active_client, block_bytes, requiring
from daskdr.engine.signals import shielding_children, stopping_on_signals
from daskdr.errors import InputError, option

_SECONDS_FOR_SCHEDULER = 30
_SECONDS_FOR_WORKER = 120
_LEAST_MEMORY = 500_000_000
_MOST_WORKERS = 1024
_THIS_MACHINE = re.compile(r"inproc://|\w+://(127\.[\d.]+|localhost|\[::1\]):")

_dask_settings, _environment = ProcessSetting(), ProcessSetting()


@contextmanager
def cluster(
    *,
    workers: int | None = None,
    threads: int | None = None,
    memory_limit: str | int | None = None,
    scheduler: str | None = None,
    scheduler_file: str | os.PathLike[str] | None = None,
    wait: float | None = None,
    performance_report: str | os.PathLike[str] | None = None,
) -> Iterator[Any]:
    """Run the enclosed work on a cluster, or on local threads if none is named.

    Ctrl-C and SIGTERM raise `Stopped`; a lost scheduler, or the loss of every worker, raises
    `ClusterError`. Workers that were started here are stopped however the work ends.

    Parameters
    ----------
    workers : int, optional
        Start this many worker processes. They listen on loopback only, over TLS with a key that
        is made for this job, so no other process can join them.
    threads : int, optional
        Threads of each such worker (1 by default) or, with no cluster, of this process.
    memory_limit : str or int, optional
        Memory of each such worker, such as ``"2GB"``. By default they share the machine's.
    scheduler : str, optional
        Join the scheduler at this address. If no cluster is named, ``DASK_SCHEDULER_ADDRESS`` is
        used if it is set.
    scheduler_file : str or path-like, optional
        Join the scheduler that wrote this file.
    wait : float, optional
        Seconds to wait for the scheduler (30 by default), and for a worker whenever there is
        none (120).
    performance_report : str or path-like, optional
        Write Dask's performance report to this HTML file when the work succeeds. Needs Bokeh.

    Yields
    ------
    distributed.Client or None
        The cluster's client; None on local threads.

    Examples
    --------
    >>> import daskdr
    >>> with daskdr.cluster(threads=2):
    ...     daskdr.inspect(daskdr.simulate(rows=1000, columns=3)).n_rows
    1000
    """
    import dask

    if sum(given is not None for given in (workers, scheduler, scheduler_file)) > 1:
        raise InputError(
            f"Give only one of {option('workers')}, {option('scheduler')} and "
            f"{option('scheduler_file')}."
        )
    if workers is None and scheduler is None and scheduler_file is None:
        scheduler = (
            os.environ.get("DASK_SCHEDULER_ADDRESS")
            or dask.config.get("scheduler-address", None)
            or None
        )
    joining = scheduler is not None or scheduler_file is not None
    _check_options(workers, threads, memory_limit, wait, joining)
    if performance_report is not None:
        _check_report(Path(performance_report), joining or workers is not None)

    with stopping_on_signals(), ExitStack() as stack:
        if workers is None and not joining:
            _configure(stack, {"num_workers": threads} if threads else {})
            yield None
            return
        import distributed
        from distributed.utils import silence_logging_cmgr

        from daskdr.engine.remote import explaining_losses

        # Every failure reaches the caller as an exception; Dask would log it with a traceback too.
        stack.enter_context(_dask_settings.changed(partial(silence_logging_cmgr, logging.CRITICAL)))
        worker_timeout = wait or _SECONDS_FOR_WORKER
        if workers is None:
            client = _join(stack, scheduler, scheduler_file, wait or _SECONDS_FOR_SCHEDULER)
        else:
            client = _start(stack, workers, threads or 1, memory_limit, bool(performance_report))
        stack.enter_context(explaining_losses(client))
        stack.enter_context(requiring(client))
        _wait_for_workers(client, workers or 1, worker_timeout)
        if joining:
            _check_versions(client)
        settings = {"daskdr.block-size": block_bytes(), "daskdr.worker-timeout": worker_timeout}
        _configure(stack, settings)
        if performance_report is None:
            yield client
            return
        report = distributed.performance_report(os.fspath(performance_report), mode="inline")
        report.__enter__()
        yield client
        # Not a `with` block: after a failure there may be no scheduler to ask.
        announce("Writing the performance report")
        report.__exit__(None, None, None)


def check_workers(probe: Callable[[], object]) -> None:
    """Call `probe`, a small read of the catalog, on every worker of the active cluster."""
    if active_client():
        announce("Checking that the workers can read the catalog")
    for worker, failure in failures_on_workers(probe).items():
        raise InputError(
            f"The worker at {worker} cannot read the catalog: {failure}\nWorkers read it "
            "themselves, so it must be on a file system or object store that they all reach."
        )


def failures_on_workers(probe: Callable[[], object]) -> dict[str, str]:
    """The address of each worker of the active cluster on which `probe` raises, and its message."""
    client = active_client()
    outcomes = client.run(_failure_of, probe, on_error="ignore") if client else {}
    return {worker: failure for worker, failure in outcomes.items() if failure}


def may_span_machines() -> bool:
    """Whether this process is the client of a scheduler that other machines can join."""
    if "distributed" not in sys.modules:
        return False
    from distributed import Client

    # Not `active_client`, which is None in the local tasks that open a catalog's files.
    try:
        return not _THIS_MACHINE.match(Client.current().scheduler.address)
    except ValueError:
        return False


async def _failure_of(probe: Callable[[], object]) -> str | None:
    import asyncio

    try:
        await asyncio.to_thread(probe)
    except Exception as error:
        return str(error) or type(error).__name__
    return None


def _configure(stack: ExitStack, settings: dict[str, Any]) -> None:
    import dask

    stack.enter_context(_dask_settings.changed(partial(dask.config.set, settings)))


@contextmanager
def _keeping_environment() -> Iterator[None]:
    """Dask passes thread limits to its workers by setting them in this process's environment."""
    import dask

    names = ["PYTHONHASHSEED", *dask.config.get("distributed.nanny.pre-spawn-environ")]
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _check_options(
    workers: int | None,
    threads: int | None,
    memory_limit: str | int | None,
    wait: float | None,
    joining: bool,
) -> None:
    for name, count in (("workers", workers), ("threads", threads)):
        if count is not None and not 1 <= count <= _MOST_WORKERS:
            raise InputError(f"{option(name)} must be from 1 to {_MOST_WORKERS}; got {count}.")
    if wait is not None and not 0 < wait < float("inf"):
        raise InputError(f"{option('wait')} must be a positive number of seconds; got {wait}.")
    if joining and threads is not None:
        raise InputError(
            f"{option('threads')} cannot change a running cluster. Set it on the workers."
        )
    if memory_limit is None:
        return
    if workers is None:
        raise InputError(
            f"{option('memory_limit')} applies to those started by {option('workers')}. Give both."
        )
    if _memory_bytes(memory_limit) < _LEAST_MEMORY:
        raise InputError(
            f"{option('memory_limit', memory_limit)} leaves a worker no room beside its libraries. "
            "Give at least 500MB."
        )


def _memory_bytes(limit: str | int) -> int:
    from dask.utils import parse_bytes

    try:
        return parse_bytes(limit)
    except (ValueError, OverflowError):
        raise InputError(
            f"{option('memory_limit')} must be a size such as 4GB; got {limit!r}."
        ) from None


def _check_report(path: Path, on_cluster: bool) -> None:
    report = option("performance_report")
    if not on_cluster:
        raise InputError(
            f"{report} describes a cluster. Add {option('workers')} or {option('scheduler')}."
        )
    if not find_spec("bokeh"):
        raise InputError(f"{report} needs Bokeh: pip install bokeh.")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{report} must name a file in an existing folder: {path}.")


def _start(
    stack: ExitStack, workers: int, threads: int, memory_limit: str | int | None, profile: bool
) -> Any:
    from distributed import Client, LocalCluster
    from distributed.system import MEMORY_LIMIT

    announce(f"Starting {workers} worker{'s' * (workers > 1)}")
    settings = {
        # Dask always opens these ports, and TLS does not cover them, so they serve nothing.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": profile,
        # Dask's own malloc setting has each block's memory faulted in anew, which slows a fit.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
        # Otherwise Dask closes a nanny whose worker is still down 15 s after it was killed.
        "distributed.deploy.lost-worker-timeout": "30 days",
    }
    if not profile:
        # Only a report shows these measurements, which keep a twentieth of a core busy.
        settings["distributed.admin.tick.interval"] = "1s"
        settings["distributed.admin.system-monitor.interval"] = "5s"
    _configure(stack, settings)
    stack.enter_context(_environment.changed(_keeping_environment))
    # Empty at first, so that it is closed even if a signal arrives while workers are starting.
    with shielding_children():
        local = LocalCluster(
            n_workers=0,
            threads_per_worker=threads,
            memory_limit=_memory_bytes(memory_limit or max(MEMORY_LIMIT // workers, _LEAST_MEMORY)),
            host="127.0.0.1",
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        stack.callback(local.close)
    client = Client(local)
    stack.callback(client.close)
    local.scale(workers)
    return client


def _join(
    stack: ExitStack, address: str | None, file: str | os.PathLike[str] | None, seconds: float
) -> Any:
    from distributed import Client

    address = address if file is None else _read_address(Path(file), seconds)
    if not address:
        raise InputError(f"{option('scheduler')} needs an address such as tcp://host:8786.")
    announce(f"Connecting to the scheduler at {address} (up to {seconds:g} s)")
    try:
        # A client that fails to start can linger as Dask's default, so a private one goes first.
        Client(address, timeout=seconds, set_as_default=False).close()
        client = Client(address)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot connect to a Dask scheduler at {address}: {error}\nCheck the address, that "
            "the scheduler is running and, for tls://, Dask's distributed.comm.tls settings."
        ) from error
    stack.callback(client.close)
    return client


def _read_address(file: Path, seconds: float) -> str:
    """Dask's own reader of scheduler files would wait for ever."""
    announce(f"Waiting for the scheduler file {file} (up to {seconds:g} s)")
    deadline = time.monotonic() + seconds
    while True:
        try:
            return str(json.loads(file.read_bytes())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                raise InputError(
                    f"No scheduler wrote its address to {file} within {seconds:g} s. Start one "
                    f"that writes this file, or raise {option('wait')}."
                ) from error
        time.sleep(0.1)


def _wait_for_workers(client: Any, count: int, seconds: float) -> None:
    from daskdr.engine.remote import require_scheduler

    wanted = "the first worker" if count == 1 else f"{count} workers"
    announce(f"Waiting for {wanted} (up to {seconds:g} s)")
    deadline = time.monotonic() + seconds
    while len(client.nthreads()) < count:
        if time.monotonic() > deadline:
            raise InputError(
                f"Waited {seconds:g} s for {wanted} to join {client.scheduler.address}. "
                f"Check the workers' logs, or raise {option('wait')}."
            )
        time.sleep(0.05)
        require_scheduler(client)


def _check_versions(client: Any) -> None:
    # A function of the standard library runs even where daskdr is not installed.
    from importlib.metadata import version

    found = client.run(version, "daskdr", on_error="return")
    versions = {f"The worker at {address}": result for address, result in found.items()}
    try:
        versions["The scheduler"] = client.run_on_scheduler(version, "daskdr")
    except ImportError as error:
        versions["The scheduler"] = error
    for who, theirs in versions.items():
        # An OSError is a worker that has just left.
        if theirs != daskdr_version() and not isinstance(theirs, OSError):
            has = f"runs daskdr {theirs}" if isinstance(theirs, str) else "does not have daskdr"
            raise InputError(f"{who} {has}. Install daskdr {daskdr_version()} there, as here.")
