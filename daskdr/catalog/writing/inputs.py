"""Which files a job reads, so that its output neither replaces one nor becomes one."""

import io
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from daskdr.catalog.containers import is_instance
from daskdr.catalog.locations import Location, local_tree
from daskdr.catalog.source import Source
from daskdr.engine.graphs import Payload
from daskdr.errors import OutputError, ReadError

_LONGEST_PATH = 4096
_FITS_BLOCK_BYTES = 2880
_PLAIN_TYPES = (dict, list, tuple, set, int, float, bool, type(None))


def check_apart(output: Location, entries: Sequence[Location], inputs: Sequence[object]) -> None:
    """Raise `OutputError` if the `entries` that an output writes overlap any of the `inputs`.

    An input is a path, a list of paths, or any object that `open_catalog` takes.
    """
    for read in (location for given in inputs for location in _locations(given, output)):
        if read.is_local != output.is_local:
            continue
        if _is_matched(read, entries) or (read.is_local and _shares_files(read, entries)):
            raise OutputError(
                f"{output} is an input, or would replace or join a part of the input {read}. "
                "Write it somewhere else."
            )


def _is_matched(read: Location, entries: Sequence[Location]) -> bool:
    """Whether an entry holds this path or lies within it. A pattern would match it next time."""
    from fsspec.utils import glob_translate

    given = os.path.realpath(read.path) if read.is_local else read.path
    for path in (entry.path for entry in entries):
        outer, inner = sorted((f"{given}/", f"{path}/"), key=len)
        with suppress(ValueError):  # Not every name is a valid pattern.
            if inner.startswith(outer) or re.match(glob_translate(given), path):
                return True
    return False


def _shares_files(read: Location, entries: Sequence[Location]) -> bool:
    """Whether any link, symbolic or hard, leads from the input to an entry or to its folder."""
    folders = {parent for entry in entries for parent in Path(entry.path).parents}
    found = [folder.stat() for folder in folders if os.path.exists(folder)]
    found += [status for entry in entries for _, status in local_tree(entry.path)]
    written = {(status.st_dev, status.st_ino) for status in found}
    with suppress(ReadError):  # The reader will say that the input is absent.
        reached = (status for match in read.matches() for _, status in local_tree(match.path))
        return any((status.st_dev, status.st_ino) in written for status in reached)
    return False


def _locations(given: object, output: Location) -> Iterator[Location]:
    parts: Any = given if isinstance(given, list | tuple) else [given]
    if all(isinstance(part, str | os.PathLike) for part in parts):
        yield from map(Location.of, parts)
        return
    found = _mentions(given)
    yield from (each for each in found if isinstance(each, Location))
    # Any text may be a path, but "/" and "." are far more often separators.
    texts = [each for each in found if isinstance(each, str) and each.strip("/.")]
    if not output.is_local:
        paths = {text.rpartition("://")[2].strip("/") for text in texts if "/" in text}
        root = "/" if output.path.startswith("/") else ""
        yield from (Location(output.url, root + path, path) for path in paths)
        return
    if any(_may_map(each, output.path) for each in found if isinstance(each, mmap.mmap)):
        yield output
    present = [Location.of(t) for t in texts if os.path.exists(t.removeprefix("file://"))]
    files = [each.path for each in present if not os.path.isdir(each.path)]
    for each in present:
        # A column may be named like a folder, so a folder counts only if it is read from.
        if each.is_zarr_node() or any(f"{file}/".startswith(f"{each.path}/") for file in files):
            yield each


def _may_map(mapped: mmap.mmap, path: str) -> bool:
    """Whether a map, which has no name, is of this file. Our FITS files begin with a checksum."""
    if not os.path.isfile(path) or os.path.getsize(path) != len(mapped):
        return False
    with open(path, "rb") as file:
        return file.read(_FITS_BLOCK_BYTES) == mapped[:_FITS_BLOCK_BYTES]


def _mentions(data: object) -> set[str | Location | mmap.mmap]:
    """The texts, locations and maps within an object, such as the file names in a Dask graph.

    Dask and xarray do not list the files that they read. But a worker must be told of each, so
    they are among the things that pickling visits.
    """
    import cloudpickle

    found: set[str | Location | mmap.mmap] = set()
    waiting, seen = [data], {id(data): data}

    class Visitor(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if value is current or type(value) in _PLAIN_TYPES:
                return None
            if id(value) not in seen:
                seen[id(value)] = value
                waiting.append(value)
            return 0

    while waiting:
        current: Any = waiting.pop()
        if isinstance(current, Location):
            found.add(current.original or current)
        elif isinstance(current, str | Path):
            if len(text := str(current)) < _LONGEST_PATH:
                found.add(text)
        elif isinstance(current, Source) and current.locations:
            found.update(current.locations)
        elif isinstance(current, Payload):
            waiting.append(current.value())
        elif is_instance(current, "h5py", "Dataset"):
            found.add(current.file.filename)
        elif isinstance(current, mmap.mmap):
            found.add(current)
        elif isinstance(current, np.ndarray):
            waiting += [current.base, getattr(current, "filename", None)]
        elif isinstance(current, memoryview):
            waiting.append(current.obj)
        elif not _holds_rows(current):
            # Each object is visited alone, so one that cannot be pickled hides no other.
            with suppress(Exception):
                Visitor(io.BytesIO()).dump(current)
    return found


def _holds_rows(value: object) -> bool:
    return (
        isinstance(value, np.generic | bytes)
        or is_instance(value, "pandas", "DataFrame", "Series", "Index")
        or is_instance(value, "pyarrow", "Table", "Array", "ChunkedArray")
    )
