"""Writing a zarr store: an array per column, every chunk present, each written by one task.

A task writes the chunks that lie within its block. It saves the rows of a chunk that it shares
with a neighbour, and a second round of tasks writes those chunks.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numcodecs
import numpy as np
import pyarrow as pa

from daskdr.catalog.formats.arrow import to_numpy
from daskdr.catalog.formats.encoding import as_text, null_value
from daskdr.catalog.formats.parts import overlaps
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, Layout, Table
from daskdr.catalog.writing.job import (
    Job,
    NullUsage,
    load_part,
    null_usage,
    part,
    save_part,
    to_arrow,
    with_room_for_nulls,
)
from daskdr.catalog.writing.ownership import COLUMNS, COORDINATES
from daskdr.catalog.writing.staging import created
from daskdr.core.arrays import Array
from daskdr.engine.scheduling import block_bytes
from daskdr.errors import ignoring_warnings

_MOST_CHUNK_ROWS = 2**20
_LEVEL = 1


@dataclass(frozen=True)
class _Store:
    """Rows fill the `layout` in C order, and a chunk holds whole steps of its first dimension."""

    stage: Location
    columns: list[Column]
    keys: dict[str, str]
    bounds: Array
    layout: Layout
    chunk_rows: int

    def span(self, chunk: int) -> tuple[int, int]:
        return chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, int(self.bounds[-1]))


def write_zarr(job: Job) -> None:
    """Write format 3, with the dimension names and attributes that xarray expects."""
    columns = [c if c.is_text else replace(c, dtype=c.dtype.newbyteorder("<")) for c in job.columns]
    bounds = np.cumsum([0, *job.lengths])
    layout = job.layout or Layout(("row",), (int(bounds[-1]),), {})
    step = max(prod(layout.shape[1:]), 1)
    chunk_rows = max(_chunk_rows(columns, job.lengths) // step, 1) * step
    keys = _array_keys(columns, job.stage)
    # The workers have no use for the coordinates.
    store = _Store(job.stage, columns, keys, bounds, replace(layout, coords={}), chunk_rows)
    widened, masked = with_room_for_nulls(columns, _write_chunks(store, job))
    if widened != columns:
        store = replace(store, columns=widened)
        _write_chunks(store, job)
    for name, document in _documents(replace(store, layout=layout), masked).items():
        with created(job.stage / name) as stream:
            stream.write(document.to_bytes())


def _chunk_rows(columns: list[Column], lengths: Sequence[int]) -> int:
    """As many rows as make a block of all the columns; the blocks' own number, if it is near."""
    ideal = min(block_bytes() // sum(column.row_bytes for column in columns), _MOST_CHUNK_ROWS)
    is_regular = len(set(lengths[:-1])) <= 1 and lengths[-1] <= lengths[0]
    if is_regular and ideal // 4 < lengths[0] <= 2 * ideal:
        return int(lengths[0])
    return max(min(1 << max(ideal.bit_length() - 1, 0), int(sum(lengths))), 1)


def _array_keys(columns: list[Column], stage: Location) -> dict[str, str]:
    """A distinct, legal array name for each column."""
    ignores_case = stage.is_local and os.path.exists(stage.path.swapcase())
    keys: dict[str, str] = {}
    taken = {"zarr.json", ""}
    for column in columns:
        key = re.sub(r"[/\\\x00-\x1f]|^\.|^__", "_", column.name)[:100]
        while (compared := key.casefold() if ignores_case else key) in taken:
            key += "_"
        keys[column.name] = key
        taken.add(compared)
    return keys


def _write_chunks(store: _Store, job: Job) -> list[NullUsage]:
    usages = job.write_blocks(partial(_write_block, store))
    inner = store.bounds[(store.bounds % store.chunk_rows > 0) & (store.bounds < store.bounds[-1])]
    if shared := np.unique(inner // store.chunk_rows).tolist():
        job.finish(*(partial(_write_shared, store, chunk) for chunk in shared))
    return usages


def _write_block(store: _Store, number: int, table: Table) -> NullUsage:
    first, last = store.bounds[number : number + 2].tolist()
    for chunk in range(
        first // store.chunk_rows, -(-last // store.chunk_rows) if last > first else 0
    ):
        start, stop = store.span(chunk)
        within = slice(max(start - first, 0), stop - first)
        rows = {column.name: table[column.name][within] for column in store.columns}
        if first <= start and stop <= last:
            _write_chunk(store, chunk, rows)
        else:
            save_part(part(store.stage, f"{chunk}-{number}"), to_arrow(rows, store.columns))
    return null_usage(table, store.columns)


def _write_shared(store: _Store, chunk: int) -> None:
    numbers = (number for number, _, _ in overlaps(store.bounds, *store.span(chunk)))
    rows = pa.concat_tables(load_part(part(store.stage, f"{chunk}-{n}")) for n in numbers)
    _write_chunk(
        store, chunk, {c.name: to_numpy(rows[c.name], c, store.stage) for c in store.columns}
    )


def _write_chunk(store: _Store, chunk: int, rows: Table) -> None:
    def write_column(column: Column) -> None:
        stored = _stored(rows[column.name], column)
        if missing := store.chunk_rows - len(stored):
            padding = np.full((missing, *stored.shape[1:]), _fill_value(column), stored.dtype)
            stored = np.concatenate([stored, padding])
        data = numcodecs.VLenUTF8().encode(stored.ravel()) if column.is_text else stored
        other_axes = len(store.layout.dims) - 1 + bool(column.width)
        key = f"{store.keys[column.name]}/c/{chunk}{'/0' * other_axes}"
        with created(store.stage / key) as stream:
            stream.write(numcodecs.Zstd(_LEVEL, checksum=True).encode(data))

    store.stage.map(write_column, store.columns)


def _stored(values: Array, column: Column) -> Array:
    if column.is_text:
        return as_text(values).astype(object)
    converted = values.astype(column.dtype, copy=False)
    return np.ascontiguousarray(np.ma.filled(converted, _fill_value(column)))


def _fill_value(column: Column) -> Any:
    kind = column.dtype.kind
    return null_value(column.dtype) if kind in "iu" else {"f": np.nan, "b": False}.get(kind, "")


def _documents(store: _Store, masked: set[str]) -> dict[str, Any]:
    """The store's metadata and coordinates, by file name."""
    import zarr
    from zarr.codecs import ZstdCodec

    documents: dict[str, Any] = {}
    dims, shape = store.layout.dims, store.layout.shape
    coords = {k: v for k, v in store.layout.coords.items() if k not in store.keys.values()}
    marks: dict[str, Any] = {COLUMNS: json.dumps(store.keys)}
    if coords:
        import xarray as xr

        dataset = xr.Dataset(coords=coords).compute().drop_encoding()
        dataset.to_zarr(documents, zarr_format=3, consolidated=False, write_empty_chunks=True)
        marks[COORDINATES] = list(coords)
    group = zarr.open_group(documents, mode="a", zarr_format=3).update_attributes(marks)
    for column in store.columns:
        key, widths = store.keys[column.name], (column.width,) if column.width else ()
        notes = {"units": column.unit, "long_name": column.description, "columns": column.labels}
        notes["coordinates"] = " ".join(name for name in coords if name not in dims)
        attributes: dict[str, Any] = {name: note for name, note in notes.items() if note}
        if column.name in masked:
            # Only then, since it makes xarray read the column as floats.
            attributes["_FillValue"] = null_value(column.dtype)
        group.create_array(
            key,
            shape=(*shape, *widths),
            chunks=(store.chunk_rows // max(prod(shape[1:]), 1), *shape[1:], *widths),
            dtype=str if column.is_text else column.dtype,
            fill_value=_fill_value(column),
            compressors=ZstdCodec(level=_LEVEL, checksum=True),
            dimension_names=(*dims, f"{key}_element")[: len(dims) + len(widths)],
            attributes=attributes,
        )
    with ignoring_warnings():
        # Consolidated metadata is not yet in format 3's specification, but xarray looks for it.
        zarr.consolidate_metadata(documents)
    return documents
