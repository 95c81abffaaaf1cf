"""Store each finished pass, so that a job that was cut short need not repeat it."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from daskdr.core.storable import from_tree, to_tree
from daskdr.engine.blocks import Blocks
from daskdr.engine.graphs import daskdr_version
from daskdr.engine.scheduling import block_bytes, inside_task
from daskdr.errors import InputError, setting

_SECONDS_WORTH_SAVING = 60
_TREE = "tree.json"
_JOB_FOLDER = re.compile(r"passes-[0-9a-f]{32}")


@dataclass(frozen=True)
class StoredPass:
    """One pass's place in a job's folder: its summary, and what it keeps for each block."""

    files: Any
    path: str

    def read(self, name: object = "summary") -> tuple[Any] | None:
        """The value in a tuple, or None if it is absent or was only partly written."""
        with _best_effort():
            content = io.BytesIO(self.files.cat_file(f"{self.path}/{name}.npz"))
            with np.load(content, allow_pickle=False) as archive:
                arrays = dict(archive)
            return (from_tree(json.loads(arrays.pop(_TREE).tobytes()), arrays),)
        return None

    def write(self, value: Any, name: object = "summary") -> None:
        """Store `value`, if it is plain data and this process can reach the folder."""
        with _best_effort():
            tree, arrays = to_tree(value)
            text = np.frombuffer(json.dumps(tree).encode(), np.uint8)
            archive: dict[str, Any] = {_TREE: text, **arrays}
            content = io.BytesIO()
            np.savez(content, **archive)
            self.files.pipe_file(f"{self.path}/{name}.npz", content.getvalue())

    def storing_kept(self, pairs: Blocks[tuple[Any, Any]]) -> Blocks[tuple[Any, Any]]:
        """The same pairs; the task that computes one also stores its second half."""
        return replace(pairs, load=partial(self._compute_and_store, pairs.load))

    def stored_kept(self, pairs: Blocks[tuple[Any, Any]]) -> Blocks[Any]:
        """The second half of each pair, computed again only where it cannot be read."""
        return replace(pairs, load=partial(self._read_or_compute, pairs.load), in_memory=False)

    def _compute_and_store(self, load: Callable[..., Any], number: int, *chunks: Any) -> Any:
        pair = load(number, *chunks)
        self.write(pair[1], number)
        return pair

    def _read_or_compute(self, load: Callable[..., Any], number: int, *chunks: Any) -> Any:
        stored = self.read(number)
        return stored[0] if stored else load(number, *chunks)[1]


@dataclass
class _Job:
    files: Any
    path: str
    passes_by_label: Counter[str] = field(default_factory=Counter)


_job: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextmanager
def resuming(folder: object, fingerprint: str | None) -> Iterator[None]:
    """Store the passes that finish inside this context, and reuse those of an earlier attempt.

    `folder`, a path or URL, is removed when the work succeeds or its input is soon refused.
    `fingerprint` must change with anything that changes a pass: the catalog and the options.
    With None, nothing is stored.
    """
    if fingerprint is None:
        yield
        return
    import fsspec

    if "://" in str(folder):
        files, root = fsspec.url_to_fs(str(folder), use_listings_cache=False)
    else:
        files, root = fsspec.filesystem("file"), os.path.abspath(str(folder))
    job = _Job(files, f"{root}/passes-{_digest(daskdr_version(), fingerprint)}")
    _remove_jobs(files, root, but=job.path)
    resumed, started = _has_finished_pass(job), time.monotonic()
    worth_keeping = False
    try:
        with setting(_job, job):
            yield
    except BaseException as error:
        # A late InputError, such as a full disk or a store that is down, can be fixed and retried.
        costly = resumed or time.monotonic() - started > _SECONDS_WORTH_SAVING
        worth_keeping = (costly or not isinstance(error, InputError)) and _has_finished_pass(job)
        raise
    finally:
        if not worth_keeping:
            _remove_jobs(files, root)


def stored_pass(label: str, blocks: Blocks[Any]) -> StoredPass | None:
    """Where the next pass with this label belongs, if it is one to store."""
    job = _job.get()
    if job is None or inside_task():
        return None
    # Counted even if not stored, so that every attempt gives a pass the same number.
    job.passes_by_label[label] += 1
    if blocks.in_memory or blocks.count == 1:
        return None
    name = _digest(label, job.passes_by_label[label], blocks.count, block_bytes())
    stored = StoredPass(job.files, f"{job.path}/{name}")
    with _best_effort():
        if "file" in job.files.protocol:
            # The passes hold samples of the rows, so only their owner may read them.
            os.makedirs(root := os.path.dirname(job.path), 0o700, exist_ok=True)
            os.chmod(root, 0o700)
        job.files.makedirs(stored.path, exist_ok=True)
    return stored


def _best_effort() -> AbstractContextManager[None]:
    """What cannot be stored or read back is computed again, so it is no reason to fail."""
    return suppress(Exception)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _has_finished_pass(job: _Job) -> bool:
    with _best_effort():
        return any(
            job.files.exists(f"{path}/summary.npz") for path in job.files.ls(job.path, detail=False)
        )
    return False


def _remove_jobs(files: Any, root: str, but: str | None = None) -> None:
    """Remove what `resuming` wrote, and the folder too if that empties it."""
    with _best_effort():
        for path in files.ls(root, detail=False):
            if path != but and _JOB_FOLDER.fullmatch(path.rpartition("/")[2]):
                files.rm(path, recursive=True)
        if but is None:
            files.rmdir(root)
