"""Parquet files."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from math import ceil
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskdr.catalog.formats.arrow import describe_schema, list_lengths, to_numpy, varying_lists
from daskdr.catalog.formats.astropy_meta import annotate, parse_header
from daskdr.catalog.formats.detection import check_names
from daskdr.catalog.formats.parts import join_rows, overlaps
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, RangeSource, Table
from daskdr.core.arrays import Array
from daskdr.engine.scheduling import block_bytes

# A request per page is slow, so a remote row group is fetched whole unless it is huge.
_REMOTE_BLOCKS_PER_PIECE = 16
_FEWEST_PIECE_ROWS = 2**10
_BUFFER_BYTES = 2**16
_PROBED_ROWS = 256
_MOST_PAUSED = 2


class _Paused(threading.local):
    """The row groups that this thread has read in part: the next row, and the batches from it."""

    def __init__(self) -> None:
        self.streams: dict[object, tuple[int, Iterator[Any]]] = {}


_paused = _Paused()


class ParquetSource(RangeSource):
    """One file. Its row groups are its chunks, but one that exceeds a block is cut into pieces.

    A row group can only be decoded from its start. A thread that has read one piece keeps its
    place, so the next piece costs nothing extra.
    """

    def __init__(self, location: Location) -> None:
        self.label, self._location, self._opening = str(location), location, uuid4().hex
        self._is_read_often = False
        location.attempt(self._describe)

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        table = self._read_stored([name for name in names if name not in self._ranges], start, stop)
        for name in self._ranges.keys() & names:
            span = self._ranges[name][start:stop]
            table[name] = np.arange(span.start, span.stop, span.step)
        return {name: table[name] for name in names}

    def _read_stored(self, names: Sequence[str], start: int, stop: int) -> Table:
        wanted = list(dict.fromkeys(names))

        def fetch() -> list[Any]:
            spans = overlaps(self._bounds, start, stop) if names else ()
            return [table for span in spans for table in self._read_span(wanted, *span)]

        if not (tables := self._location.attempt(fetch)):
            return {name: join_rows([], self.columns[name]) for name in names}
        rows = pa.concat_tables(tables)
        return {name: to_numpy(rows[name], self.columns[name], self.label) for name in names}

    def chunk_bounds(self, name: str) -> Array:
        return self._piece_bounds

    def stream_bounds(self) -> Array | None:
        return self._bounds if len(self._piece_bounds) > len(self._bounds) else None

    def fingerprint(self) -> str:
        return self._location.fingerprint()

    def _read_span(self, names: list[str], group: int, start: int, stop: int) -> list[Any]:
        """Rows of one row group, as Arrow tables."""
        size = self._bounds[group + 1] - self._bounds[group]
        if size <= self._piece_rows[group]:
            with self._open(pre_buffer=not self._location.is_local) as file:
                return [file.read_row_group(group, names, use_threads=False)[start:stop]]
        key = self._opening, group, *names
        row, batches = _paused.streams.pop(key, (0, None))
        if batches is None or row > start:
            row, batches = 0, self._batches(names, group)
        tables = []
        while row < stop:
            batch = next(batches)
            if start < row + len(batch):
                tables.append(pa.table(batch[max(start - row, 0) : stop - row]))
            row += len(batch)
        if row == stop < size:
            _paused.streams = dict(
                [*_paused.streams.items(), (key, (row, batches))][-_MOST_PAUSED:]
            )
        return tables

    def _batches(self, names: list[str], group: int) -> Iterator[Any]:
        with self._open(pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
            yield from file.iter_batches(self._piece_rows[group], [group], names, use_threads=False)

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        location = self._location
        with pa.OSFile(location.path) if location.is_local else location.open() as stream:
            footer = _footer(location, self._opening) if self._is_read_often else None
            yield pq.ParquetFile(
                stream, metadata=footer, page_checksum_verification=True, **options
            )

    def _describe(self) -> None:
        with self._open(pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
            schema, footer = file.schema_arrow, file.metadata
            sizes = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]
            stored = schema.serialize().to_pybytes()
            names, varying = _names(stored)
            check_names(names, self.label)
            lengths = tuple((name, n) for name in varying if (n := _list_length(name, file)))
        self.columns, self.left_out, row_bytes = _columns(stored, lengths)
        self._cut(sizes, row_bytes)
        self._ranges = _named_ranges(schema, self.n_rows)
        if self._ranges:
            counted = {name: Column(name, np.dtype(np.int64)) for name in self._ranges}
            self.columns = {**self.columns, **counted}
        self._is_read_often = len(self._piece_bounds) > 2

    def _cut(self, group_rows: list[int], row_bytes: int) -> None:
        """Cut each row group into equal pieces of at most a block."""
        self._bounds = np.cumsum([0, *group_rows])
        self.n_rows = int(self._bounds[-1])
        room = block_bytes() * (1 if self._location.is_local else _REMOTE_BLOCKS_PER_PIECE)
        most = max(room // max(row_bytes, 1), _FEWEST_PIECE_ROWS)
        self._piece_rows = [ceil(size / ceil(size / most)) if size else 1 for size in group_rows]
        groups = zip(self._bounds, self._bounds[1:], self._piece_rows, strict=False)
        self._piece_bounds = np.concatenate([*(np.arange(*g) for g in groups), self._bounds[-1:]])


@lru_cache(maxsize=8)
def _footer(location: Location, opening: str) -> Any:
    """A file's metadata, parsed once per process for each time that the file was opened."""
    with location.open() as stream:
        return pq.read_metadata(stream)


@lru_cache(maxsize=8)
def _names(stored_schema: bytes) -> tuple[list[str], list[str]]:
    """The names of all the fields, and of the lists whose length only the rows can tell."""
    schema = pa.ipc.read_schema(pa.py_buffer(stored_schema))
    return schema.names, varying_lists(schema)


@lru_cache(maxsize=8)
def _columns(
    stored_schema: bytes, lengths: tuple[tuple[str, int], ...]
) -> tuple[Mapping[str, Column], Mapping[str, str], int]:
    """The columns, why each other field is none, and a row's bytes. Like files share them."""
    schema = pa.ipc.read_schema(pa.py_buffer(stored_schema))
    columns, left_out = describe_schema(schema, dict(lengths))
    if header := (schema.metadata or {}).get(b"table_meta_yaml"):
        columns = annotate(columns, parse_header([header.decode()]))
    return columns, left_out, sum(column.row_bytes for column in columns.values())


def _named_ranges(schema: Any, n_rows: int) -> dict[str, range]:
    """A named index of evenly spaced integers, of which pandas stores only the ends."""
    if b'"range"' not in (schema.metadata or {}).get(b"pandas", b""):
        return {}
    ranges = {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in schema.pandas_metadata["index_columns"]
        if isinstance(index, dict) and isinstance(index["name"], str)
    }
    # Arrow keeps the metadata of a table from which it has dropped rows.
    return {n: span for n, span in ranges.items() if len(span) == n_rows and n not in schema.names}


def _list_length(name: str, file: Any) -> int:
    """The one length of a column's lists, or 0 if they differ.

    The first rows are trusted if the footer's count of values agrees with them.
    """
    footer = file.metadata
    paths = [
        footer.schema.column(leaf).path.rsplit(".", 2)[0] for leaf in range(footer.num_columns)
    ]
    lengths: set[int] = set()
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        count = group.column(paths.index(name)).num_values if name in paths else None
        batches = file.iter_batches(_PROBED_ROWS, [number], [name], use_threads=False)
        while count not in {n * group.num_rows for n in lengths} and (batch := next(batches, None)):
            lengths |= list_lengths(batch[0])
            if len(lengths) > 1:
                return 0
    return max(lengths, default=0)
