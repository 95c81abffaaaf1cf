"""Paths and URLs: where a file is, what to call it in public, and how to read it reliably."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import ssl
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from http.client import responses
from typing import IO, Any, TypeAlias, TypeVar
from uuid import uuid4

from daskdr.engine.scheduling import JobThreads
from daskdr.errors import InputError, ReadError

T = TypeVar("T")
U = TypeVar("U")
PathLike: TypeAlias = str | os.PathLike[str]

_CONCURRENT_READS = 8
_READ_AHEAD_BYTES = 2**20
_RETRY_PAUSES = (0.2, 0.8, 2.0)
_LONGEST_PAUSE = 30
_LASTING_FAULTS = (FileNotFoundError, PermissionError, ImportError, ssl.SSLCertVerificationError)
_PASSING_STATUSES = (408, 425, 429, *range(500, 600))
_DATE_KEYS = ("mtime", "ETag", "etag", "LastModified", "Last-Modified", "generation", "created")
# A secret key may hold a slash, but a port and a path are no password.
_USER_INFO = re.compile(r"(?<=://)[^\s/:]*(:(?!\d+/)[^\s@]*)?@([^\s/]*@)?")
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*|\?[\w.%-]+=[^\s'\"]*")


def without_secrets(text: str) -> str:
    """`text` with the passwords and query strings of its URLs removed."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key under which ``part2`` comes before ``part10``."""
    return [(word, int(digits or -1)) for word, digits in re.findall(r"(\D*)(\d*)", name)]


@dataclass(frozen=True)
class Location:
    """A file or folder on any fsspec file system. Only its `label` is fit to be shown."""

    url: str = field(repr=False)
    path: str = field(repr=False)
    label: str
    original: Location | None = field(default=None, repr=False)
    """The file of which this is a scratch copy."""
    scratch: object = field(default=None, repr=False, compare=False)
    """Keeps that copy alive."""

    @staticmethod
    def of(given: PathLike | Location) -> Location:
        """The location that a user's path or URL names."""
        if isinstance(given, Location):
            return given
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"A path or a URL is needed here, not a {type(given).__name__}.")
        if not (text := os.fspath(given)):
            raise InputError("A path is empty. Name a file or a folder.")
        if "://" not in text or text.startswith("file://"):
            path = os.path.abspath(os.path.expanduser(text.removeprefix("file://")))
            return Location("", path, text.rstrip("/") or text)
        label = without_secrets(text).rstrip("/")
        try:
            return Location(text, _connect(text)[1].rstrip("/"), label)
        except Exception as error:
            raise ReadError(f"Cannot reach {label}: {describe(error)}") from None

    @property
    def fs(self) -> Any:
        """The fsspec file system, set up from this process's own configuration."""
        return _connect(self.url or "file://")[0]

    @property
    def is_local(self) -> bool:
        """Whether `path` is an ordinary path of the operating system."""
        return not self.url

    @property
    def is_web(self) -> bool:
        """Whether a web server holds this location. It then has no folders to list."""
        return self.path.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.bare_path.rpartition("/")[2]

    @property
    def query(self) -> str:
        """The query string of a web address, such as a signature, with its question mark."""
        return "".join(self.path.partition("?")[1:]) if self.is_web else ""

    @property
    def bare_path(self) -> str:
        """The path without its `query`, which a signed URL passes on to its children."""
        return self.path.removesuffix(self.query).rstrip("/")

    def __str__(self) -> str:
        return self.label

    def __truediv__(self, relative: str) -> Location:
        joined = f"{self.bare_path}/{relative}" if self.path else relative
        return Location(self.url, joined + self.query, f"{self.label}/{relative}")

    def sibling(self, name: str) -> Location:
        """The entry called `name` in the same folder."""
        path, label = (each.removesuffix(self.name) + name for each in (self.bare_path, self.label))
        return Location(self.url, path + self.query, label)

    def attempt(self, action: Callable[[], T]) -> T:
        """Run an action that reads this location; any failure is a `ReadError` that names it.

        A remote action is tried again after a failure that may pass.
        """
        pauses = iter(() if self.is_local else _RETRY_PAUSES)
        while True:
            try:
                return action()
            except (InputError, MemoryError):
                raise
            except Exception as raised:
                error = self._true_cause(raised)
                if not _may_pass(error) or (pause := next(pauses, None)) is None:
                    # A remote library's own message may quote a signed URL.
                    cause = error if self.is_local else None
                    raise ReadError(f"Cannot read {self}: {describe(error)}") from cause
                time.sleep(max(pause, _pause_asked_for(error)))

    def _true_cause(self, error: BaseException) -> BaseException:
        """fsspec reports every failure to ask a web server about a file as a missing file."""
        hides_cause = self.is_web and isinstance(error, FileNotFoundError)
        return error.__cause__ if hides_cause and error.__cause__ else error

    def map(self, function: Callable[[U], T], items: Sequence[U]) -> list[T]:
        """Apply a function that reads here to each item; remote reads overlap their waits."""
        if self.is_local or len(items) < 2:
            return [function(item) for item in items]
        with JobThreads(_CONCURRENT_READS) as pool:
            return list(pool.map(function, items))

    def open(self, *, seekable: bool = True) -> IO[bytes]:
        """The file, open for reading. Call it within `attempt`."""
        if self.is_local:
            return open(self.path, "rb")
        ahead = 0 if self.is_web and not seekable else _READ_AHEAD_BYTES
        stream: IO[bytes] = self.fs.open(self.path, "rb", block_size=ahead)
        return stream

    def serves_ranges(self) -> bool:
        """Whether a part of the file can be fetched. An archive's query result often cannot."""
        if not self.is_web:
            return True
        has_size = bool((self.info() or {}).get("size"))
        return has_size and len(self.attempt(lambda: self.fs.cat_file(self.path, 0, 1))) == 1

    def read_bytes(self, start: int = 0, stop: int | None = None) -> bytes | None:
        """The file's bytes, or a range of them; None if there is no such file."""

        def fetch() -> bytes | None:
            try:
                if not self.is_local:
                    found = bytes(self.fs.cat_file(self.path, start=start or None, end=stop))
                    # A web server may ignore the range and send the whole file.
                    is_whole = (stop is not None or start < 0) and len(found) > (stop or 0) - start
                    return found[start:stop] if is_whole else found
                with open(self.path, "rb") as file:
                    if start:
                        file.seek(start if start > 0 else max(file.seek(0, os.SEEK_END) + start, 0))
                    return file.read(-1 if stop is None else stop - start)
            except (FileNotFoundError, NotADirectoryError, KeyError) as error:
                # A range from the end needs the size first, and that request may have failed.
                if (cause := self._true_cause(error)) is error or _status(cause) == 404:
                    return None
                raise

        return self.attempt(fetch)

    def info(self) -> dict[str, Any] | None:
        """The entry's type, size and dates; None if it does not exist."""

        def fetch() -> dict[str, Any] | None:
            try:
                return dict(
                    self.fs.info(os.path.realpath(self.path) if self.is_local else self.path)
                )
            except (FileNotFoundError, NotADirectoryError) as error:
                cause = self._true_cause(error)
                if cause is error or means_absent(cause):
                    return None
                raise

        return self.attempt(fetch)

    def is_folder(self) -> bool:
        """Whether this is a folder that exists."""
        return (info := self.info()) is not None and info["type"] == "directory"

    def is_zarr_node(self) -> bool:
        """Whether this holds the metadata of a zarr group or array, in format 2 or 3."""
        return any((self / name).info() for name in ("zarr.json", ".zgroup", ".zarray"))

    def files(self) -> dict[str, dict[str, Any]]:
        """The `info` of each file at or below this location, by its relative path."""
        root = self.bare_path
        found = self.attempt(lambda: dict(self._walk()))
        names = {path.removeprefix(root).lstrip("/"): info for path, info in found.items()}
        return {name: names[name] for name in sorted(names, key=natural_order)}

    def matches(self) -> list[Location]:
        """This location if it exists, else whatever it matches as a glob pattern."""
        if self.info() is not None:
            return [self]
        paths = self.attempt(lambda: self.fs.glob(self.path)) if glob.has_magic(self.label) else []
        # As in a shell, a wildcard passes over hidden files, such as the checksum of a CSV.
        paths = [p for p in paths if self.name[:1] == "." or p.rpartition("/")[2][:1] != "."]
        if not paths:
            if self.is_web and not glob.has_magic(self.label):
                self.attempt(lambda: self.fs.info(self.path))  # Raises with the server's answer.
            raise ReadError(f"Cannot read {self}: there is no such file or folder.")
        return [
            Location(self.url, path, path if self.is_local else self._public_url(path))
            for path in sorted(paths, key=natural_order)
        ]

    def fingerprint(self) -> str:
        """Text that changes whenever a file at or below this location does."""
        if self.original:
            return self.original.fingerprint()
        if self.is_local:
            tree = local_tree(self.path)
            return digest((path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in tree)
        entries = self.files() if self.is_folder() else {"": self.info() or {}}
        if not all(any(map(info.get, _DATE_KEYS)) for info in entries.values()):
            return uuid4().hex  # Nothing would show a change, so assume one.
        versions = (
            (name, info["size"], *map(info.get, _DATE_KEYS)) for name, info in entries.items()
        )
        return digest([without_secrets(self.path), *versions])

    def _walk(self, above: tuple[os.stat_result, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
        """fsspec's own walk passes over linked folders, and those that it may not list."""
        if not self.is_local or not os.path.isdir(self.path):
            yield from self.fs.find(self.bare_path, detail=True).items()
            return
        status = os.stat(self.path)
        if any(os.path.samestat(status, folder) for folder in above):
            return
        for name in self.attempt(lambda: os.listdir(self.path)):
            entry = self / name
            if os.path.isdir(entry.path):
                yield from entry._walk((*above, status))
            else:
                # A broken link keeps its place in the list, so that reading it fails.
                info = entry.info() if os.path.islink(entry.path) else self.fs.info(entry.path)
                yield entry.path, info or {"type": "link", "size": 0}

    def _public_url(self, path: str) -> str:
        return without_secrets(self.fs.unstrip_protocol(path))


def local_tree(path: str, above: tuple[tuple[int, int], ...] = ()) -> Iterator[tuple[str, Any]]:
    """A local path and all below it, each with its `os.stat`, through links but not round loops."""
    with suppress(OSError):
        status = os.stat(path)
        if (identity := (status.st_dev, status.st_ino)) in above:
            return
        yield path, status
        for name in sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else ():
            yield from local_tree(f"{path}/{name}", (*above, identity))


def digest(parts: Iterable[object]) -> str:
    """A short hash of the parts' representations."""
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:32]


def describe(error: BaseException) -> str:
    """A library's error as a short clause that holds no credentials."""
    if isinstance(error, FileNotFoundError) or _status(error) == 404:
        return "there is no such file or folder."
    if status := _status(error):
        return f"the server answered {status} {responses.get(status, '')}".strip() + "."
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return without_secrets(" ".join(text.split()))[:400]


def means_absent(error: BaseException) -> bool:
    """Whether a web server may lack the file. A bucket that cannot be listed says "forbidden"."""
    return _status(error) in (401, 403, 404, 410)


def _status(error: BaseException) -> int | None:
    """The HTTP status of an answer that aiohttp has refused."""
    status = getattr(error, "status", None)
    return status if isinstance(status, int) and status >= 400 else None


def _may_pass(error: BaseException) -> bool:
    if status := _status(error):
        return status in _PASSING_STATUSES
    return not isinstance(error, _LASTING_FAULTS)


def _pause_asked_for(error: BaseException) -> float:
    seconds = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return min(int(seconds), _LONGEST_PAUSE) if seconds.isdecimal() else 0


def _connect(url: str) -> tuple[Any, str]:
    """A URL's file system and path, shared by the threads of a process."""
    from fsspec.config import conf

    return _connection(url, os.getpid(), repr(conf))


@lru_cache(maxsize=64)
def _connection(url: str, process: int, configuration: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    # A cached listing would report a chunk written since then as absent.
    fs, path = url_to_fs(url, use_listings_cache=False)
    return fs, path
