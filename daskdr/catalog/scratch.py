"""Temporary folders. One that a killed process left behind is removed by a later process."""

import os
import shutil
import socket
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any, Self

from locket import LockError, lock_file

from daskdr.catalog.locations import describe
from daskdr.engine.cluster import failures_on_workers, may_span_machines
from daskdr.engine.scheduling import active_client
from daskdr.errors import OutputError

# Named like an unfinished output, so that neither a catalog nor an output counts it as its own.
_PREFIX = ".daskdr-partial-scratch-"
_LOCK = "lock"
# A shared disk may keep each machine's locks apart, so only this machine's folders are judged.
_LOCKED_HERE = f"locked-on-{socket.gethostname()}"
_REMEDY = "Set DASK_TEMPORARY_DIRECTORY to a folder that has room and that every worker can see."

_making = Lock()
_shared: weakref.WeakValueDictionary[tuple[Path, int], "_Root"] = weakref.WeakValueDictionary()


class Scratch:
    """A folder under Dask's ``temporary-directory``, removed when its maker drops it or exits.

    Without that setting it is in the system's temporary folder. But each machine has its own, so
    one `for_workers` that may be on other machines is in the current folder. Pickled copies own
    nothing.
    """

    def __init__(self, *, for_workers: bool = False) -> None:
        import dask

        must_share = for_workers and may_span_machines() and os.access(os.curdir, os.W_OK)
        usual = os.curdir if must_share else tempfile.gettempdir()
        self.path = Path(dask.config.get("temporary-directory", None) or usual).absolute()
        with self.in_use(), _making:
            # One lock serves the whole process, which may hold a folder for each of many files.
            key = self.path, os.getpid()
            self._root = _shared[key] = _shared.get(key) or _Root(self.path)
            self.path = Path(tempfile.mkdtemp(dir=self._root.path))
        weakref.finalize(self, _in_maker, os.getpid(), shutil.rmtree, self.path, True)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker that joined late would otherwise report the catalog itself as missing.
        vars(self).update(state)
        with self.in_use():
            self.path.stat()

    def check_workers(self) -> None:
        """Raise `OutputError` if a worker of the active cluster cannot see the folder."""
        if self._root.is_seen or not active_client():
            return
        for worker in failures_on_workers(self.path.stat):
            raise OutputError(
                f"The worker at {worker} cannot see {self._root.path.parent}, where the catalog "
                f"would be unpacked. {_REMEDY}"
            )
        self._root.is_seen = True

    @contextmanager
    def in_use(self) -> Iterator[Path]:
        """Yield the folder, and explain a full disk or a worker that cannot see it."""
        try:
            yield self.path
        except OSError as error:
            cause = describe(error).rstrip(".")
            message = f"Cannot use the scratch folder {self.path}: {cause}. {_REMEDY}"
            raise OutputError(message) from error


class _Root:
    """The folder that holds one process's scratch folders."""

    is_seen = False  # Workers are asked once, not for each of a catalog's files.

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(parent, f"{_PREFIX}*")
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        weakref.finalize(self, _in_maker, os.getpid(), claim(self.path).close)


def claim(folder: Path) -> ExitStack:
    """Mark a temporary folder as in use while this process lives. Closing the claim removes it."""
    claimed = ExitStack()
    claimed.callback(shutil.rmtree, folder, ignore_errors=True)
    with suppress(OSError, LockError):  # Where locks do not work, no folder counts as abandoned.
        claimed.enter_context(lock_file(folder / _LOCK, timeout=0))
        (folder / _LOCKED_HERE).touch()
    return claimed


def remove_abandoned(parent: Path, pattern: str) -> None:
    """Remove the matching folders that a process of this machine claimed, and then died."""
    for folder in parent.glob(pattern):
        with suppress(OSError, LockError):
            # Taking a lock truncates its file, so another user's folder is never tried.
            if folder.lstat().st_uid == _user() and (folder / _LOCKED_HERE).exists():
                with lock_file(folder / _LOCK, timeout=0):
                    pass
                shutil.rmtree(folder)


def _user() -> int:
    return os.getuid() if os.name == "posix" else 0


def _in_maker(maker: int, action: Callable[..., object], *arguments: object) -> None:
    """A forked child inherits the finalizers, but not the folders."""
    if os.getpid() == maker:
        action(*arguments)
