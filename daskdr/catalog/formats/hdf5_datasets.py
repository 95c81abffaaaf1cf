"""Values of one HDF5 dataset, from the file that really holds them."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import prod
from typing import Any

import h5py
import numpy as np

from daskdr.catalog.formats.records import read_values
from daskdr.catalog.locations import Location
from daskdr.core.arrays import Array
from daskdr.errors import ReadError

_GZIP_FILTERS = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])
_LEAST_INFLATED_BYTES = 2**14


@contextmanager
def open_file(location: Location) -> Iterator[Any]:
    """The HDF5 file, open for reading."""
    if location.is_local:
        with h5py.File(location.path, "r") as file:
            yield file
    else:
        with location.open() as stream, h5py.File(stream, "r") as file:
            yield file


class DatasetReader:
    """Reads one dataset of the file at `location`, or one to which that file links.

    Raises `LookupError` with the reason if the values are nowhere to be found. `files` are
    those that hold them.
    """

    def __init__(self, dataset: Any, location: Location) -> None:
        is_linked = location.is_local and dataset.file.filename != location.path
        self._location = Location.of(dataset.file.filename) if is_linked else location
        self._path, self._shape = dataset.name, dataset.shape
        self._row = np.dtype((dataset.dtype, dataset.shape[1:]))
        fill = dataset.id.get_create_plist().fill_value_defined()
        self._has_own_fill = fill == h5py.h5d.FILL_VALUE_USER_DEFINED
        self._offset: int | None = None
        self.files = [self._location]
        is_plain = dataset.dtype.kind in "iuf" and _is_standard(dataset)
        if dataset.is_virtual:
            self.files += self._virtual_files(dataset)
        elif dataset.external:
            # HDF5 would look for this file in the working directory, and pad a short one.
            (name, self._offset, _), *others = dataset.external
            if others or not is_plain:
                raise LookupError("its values are spread over raw files")
            self._location = _beside(self._location, name)
            self.files.append(self._location)
        elif dataset.id.get_offset() is not None and dataset.id.get_storage_size():
            self._offset = dataset.id.get_offset() if is_plain else None
        elif not (dataset.chunks or dataset.id.get_storage_size() or self._may_be_unwritten):
            raise LookupError("its values were never written")
        self._is_raw = dataset.external is not None

    def read_region(self, region: list[range], axis: int) -> Array:
        """A box of values."""
        rows, has_whole_rows = region[0], tuple(map(len, region[1:])) == self._shape[1:]
        box = tuple(slice(span.start, span.stop) for span in region)
        if self._offset is not None and (has_whole_rows or self._is_raw):
            # HDF5 lets one thread in at a time, and contiguous values do not need it.
            offset = self._offset + rows.start * self._row.itemsize
            return read_values(self._location, offset, self._row, len(rows))[:, *box[1:]]

        def fetch() -> Array:
            if not self._may_be_unwritten and self._lacks_chunks:
                raise ReadError(
                    f"Parts of {self._path!r} in {self._location} were never written, and would "
                    "read as zeros. Write the file again, with a fill value if the gaps are meant."
                )
            with open_file(self._location) as file:
                dataset = file[self._path]
                if has_whole_rows and rows and _can_inflate(dataset, rows.start, rows.stop):
                    return _inflate(dataset, rows.start, rows.stop)
                return np.asarray(dataset[box])

        return self._location.attempt(fetch)

    @property
    def _may_be_unwritten(self) -> bool:
        """Whether the writer said what an unwritten value stands for, or there is none."""
        return self._has_own_fill or not prod(self._shape)

    @cached_property
    def _lacks_chunks(self) -> bool:
        with open_file(self._location) as file:
            dataset = file[self._path]
            counts = (
                -(-n // size) for n, size in zip(self._shape, dataset.chunks or (), strict=False)
            )
            return bool(dataset.chunks and dataset.id.get_num_chunks() < prod(counts))

    def _virtual_files(self, dataset: Any) -> list[Location]:
        """The sources of a virtual dataset. HDF5 would give the fill value for a lost one."""
        files, n_mapped = [], 0
        for space, name, path, _ in dataset.virtual_sources():
            files.append(self._location if name == "." else _beside(self._location, name))
            with open_file(files[-1]) as file:
                if path not in file:
                    raise LookupError(f"it is made from {path!r}, which {files[-1]} lacks")
            is_bounded = space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not (
                space.is_regular_hyperslab()
                and h5py.h5s.UNLIMITED in sum(space.get_regular_hyperslab(), ())
            )
            n_mapped += space.get_select_npoints() if is_bounded else dataset.size
        if n_mapped < dataset.size and not self._may_be_unwritten:
            raise LookupError("some of its values have no source")
        return files


def _beside(location: Location, name: str) -> Location:
    """The file that an HDF5 file names, by its path or else in the same folder."""
    if not location.is_local or location.original:
        raise LookupError(f"it lies in {name}, which only a local, uncompressed file can reach")
    folder = os.path.dirname(location.path)
    for path in (os.path.join(folder, name), os.path.join(folder, os.path.basename(name))):
        if os.path.isfile(path):
            return Location.of(path)
    raise LookupError(f"it lies in {name}, which is missing")


def _is_standard(dataset: Any) -> bool:
    """Whether HDF5 lays the values out just as NumPy does."""
    dtype = dataset.dtype
    return not dtype.hasobject and dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True)


def _chunk_corners(dataset: Any, start: int, stop: int) -> list[tuple[int, ...]]:
    rows = dataset.chunks[0]
    return [(row, *[0] * (dataset.ndim - 1)) for row in range(start - start % rows, stop, rows)]


def _can_inflate(dataset: Any, start: int, stop: int) -> bool:
    """Whether these rows are in large, gzipped chunks of whole rows, all of which exist."""
    if dataset.compression != "gzip" or dataset.chunks[1:] != dataset.shape[1:]:
        return False
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
    chunks = map(dataset.id.get_chunk_info_by_coord, _chunk_corners(dataset, start, stop))
    return (
        filters in _GZIP_FILTERS
        and prod(dataset.chunks) * dataset.dtype.itemsize >= _LEAST_INFLATED_BYTES
        and _is_standard(dataset)
        and all(chunk.size and not chunk.filter_mask for chunk in chunks)
    )


def _inflate(dataset: Any, start: int, stop: int) -> Array:
    """Decompress outside HDF5's lock, so that threads work side by side."""
    dtype, shape, shuffled = dataset.dtype, dataset.chunks, dataset.shuffle
    corners = _chunk_corners(dataset, start, stop)
    out = np.empty((len(corners), prod(shape), dtype.itemsize), np.uint8)
    for corner, chunk in zip(corners, out, strict=True):
        stored = dataset.id.read_direct_chunk(corner)[1]
        octets = np.frombuffer(zlib.decompress(stored, bufsize=chunk.nbytes), np.uint8)
        chunk[...] = (
            octets.reshape(chunk.shape[::-1]).T if shuffled else octets.reshape(chunk.shape)
        )
    first = corners[0][0]
    values: Array = out.view(dtype).reshape(-1, *shape[1:])
    return values[start - first : stop - first]
