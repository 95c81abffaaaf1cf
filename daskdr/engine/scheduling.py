"""Where a graph runs: on the active cluster, or on local threads."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from daskdr.engine.progress import current_listener, listening
from daskdr.errors import setting

T = TypeVar("T")
Change: TypeAlias = Callable[[], AbstractContextManager[Any]]

_SMALLEST_BLOCK = 2 * 2**20
_LARGEST_BLOCK = 32 * 2**20
_SPILL_FRACTION = 0.7
_LIBRARY_BYTES = 350_000_000
# Compressed, decoded, cleaned and in float64, with room for the summaries that await a merge.
_COPIES_OF_A_BLOCK = 8

_inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)
_required_client: ContextVar[Any] = ContextVar("required_client", default=None)


class JobThreads(ThreadPoolExecutor):
    """Threads that work for the job that submits to them: its notes and options are theirs."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Call `fn` in a copy of the caller's context."""
        return super().submit(copy_context().run, partial(fn, *args, **kwargs))


class ProcessSetting:
    """A setting of the whole process, which jobs in several threads may change at once.

    Plain contexts that overlap would each restore what the other had set. Here the original
    returns when the last job leaves, in whatever order they do.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changes: list[Change] = []
        self._applied = ExitStack()

    @contextmanager
    def changed(self, change: Change) -> Iterator[None]:
        """Hold the context that `change` makes. Jobs that pass the same function share one."""
        with self._lock:
            if change not in self._changes:
                self._applied.enter_context(change())
            self._changes.append(change)
        try:
            yield
        finally:
            with self._lock:
                self._changes.remove(change)
                if change not in self._changes:
                    self._applied.close()
                    for remaining in dict.fromkeys(self._changes):
                        self._applied.enter_context(remaining())


_blas_threads = ProcessSetting()


@contextmanager
def task_context() -> Iterator[None]:
    """Mark the body of a task. Work that it starts runs inline and in silence."""
    with setting(_inside_task, True), listening(None):
        yield


def inside_task() -> bool:
    """Whether the caller is itself one of daskdr's tasks."""
    return _inside_task.get()


def requiring(client: Any) -> AbstractContextManager[None]:
    """Run work on this client. Losing it is an error, not a reason to go on with local threads."""
    return setting(_required_client, client)


def active_client() -> Any:
    """The `distributed` client that work should run on, or None."""
    if "distributed" not in sys.modules or inside_task():
        return None
    from distributed import Client

    if client := _required_client.get():
        from daskdr.engine.remote import require_scheduler

        require_scheduler(client)
        return client
    try:
        return None if _on_worker() else Client.current()
    except ValueError:
        return None


def _on_worker() -> bool:
    """Whether a cluster's worker runs the caller, as it does under joblib's Dask backend.

    Such a job stays in its one thread. If it waited for tasks of its own, jobs like it could hold
    every thread that might run them.
    """
    if "distributed" not in sys.modules:
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def would_crowd(n_tasks: int) -> bool:
    """Whether the active cluster would send this many tasks to the holder of their one input.

    Dask spreads tasks only if there are over two per thread. Fewer go where their inputs are,
    so each then needs a small input of its own.
    """
    return active_client() is not None and n_tasks <= 2 * thread_count()


def thread_count() -> int:
    """The threads that work runs on now: at least one."""
    client = active_client()
    return max(sum(client.nthreads().values()), 1) if client else _local_threads()


def block_bytes() -> int:
    """The target size of a decoded block: ``daskdr.block-size``, or one that fits every worker."""
    import dask
    from dask.utils import parse_bytes

    if size := dask.config.get("daskdr.block-size", None):
        return parse_bytes(size)
    client = active_client()
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
    return min(
        (block_bytes_within(worker["memory_limit"], worker["nthreads"]) for worker in workers),
        default=_LARGEST_BLOCK,
    )


def block_bytes_within(memory_limit: int | None, threads: int) -> int:
    """The block size at which such a worker never needs to spill."""
    if not memory_limit:
        return _LARGEST_BLOCK
    room = (memory_limit * _SPILL_FRACTION - _LIBRARY_BYTES) / (threads * _COPIES_OF_A_BLOCK)
    # A power of two, so that a resumed job on slightly different workers has the same blocks.
    return 1 << int(math.log2(min(max(room, _SMALLEST_BLOCK), _LARGEST_BLOCK)))


def compute(*collections: Any, local: bool = False) -> tuple[Any, ...]:
    """Run Dask collections and bring their results here."""
    import dask.base

    if not local and (client := active_client()):
        from daskdr.engine.remote import compute_on

        return compute_on(client, collections)
    if _on_worker():
        from distributed import futures_of, worker_client

        if futures_of(collections):  # Only the cluster can reach an input that it holds.
            with worker_client() as client:
                return tuple(client.compute(list(collections), sync=True))
    # Dask takes (start, start_state, pretask, posttask, finish). Its `Callback` is process-wide.
    progress = {"callbacks": [(None, None, None, _count_task, None)]} if current_listener() else {}
    with _local_run() as scheduler:
        return tuple(dask.base.compute(*collections, scheduler=scheduler, **progress))


@contextmanager
def _local_run() -> Iterator[Any]:
    """Yield the local scheduler, with BLAS on one thread so that tasks do not compete."""
    import dask

    if inside_task() or _on_worker():
        yield "synchronous"
        return
    with one_blas_thread():
        chosen = None if active_client() else dask.config.get("scheduler", None)
        if chosen not in (None, "threads", "threading"):
            yield chosen
            return
        # Closing a pool waits for its tasks, so none still writes while a failure is cleaned up.
        with JobThreads(_local_threads()) as pool:
            yield pool


def _local_threads() -> int:
    import dask
    from dask.system import CPU_COUNT

    return 1 if _on_worker() else int(dask.config.get("num_workers", None) or CPU_COUNT)


def one_blas_thread() -> AbstractContextManager[None]:
    """A context in which BLAS starts no threads of its own."""
    return _blas_threads.changed(_limit_blas)


@contextmanager
def _limit_blas() -> Iterator[None]:
    limiter = _thread_pools().limit(limits=1)
    try:
        _let_any_thread_set_limits()
        yield
    finally:
        limiter.restore_original_limits()
        _let_any_thread_set_limits()


def _let_any_thread_set_limits() -> None:
    """The last job to leave may be in another thread than the first.

    threadpoolctl 3.8 heeds only the thread that set a limit, until it leaves a `with`.
    """
    with _thread_pools().limit():
        pass


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, found only once loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _count_task(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
    if listener := current_listener():
        done = len(state["finished"])
        pending = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        listener.advance(done, done + pending)
