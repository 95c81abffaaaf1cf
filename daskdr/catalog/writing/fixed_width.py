"""Columns for formats whose cells have a fixed width and no mask: FITS and HDF5."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from daskdr.catalog.formats.arrow import to_numpy
from daskdr.catalog.formats.encoding import null_value
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, Table
from daskdr.catalog.writing.job import (
    Job,
    NullUsage,
    null_usage,
    part,
    save_part,
    to_arrow,
    with_room_for_nulls,
)


def save_parts(job: Job, columns: list[Column]) -> tuple[list[Column], set[str]]:
    """Set down the rows. Returns columns that are wide enough, and which of them have nulls."""
    usages, widths = zip(*job.write_blocks(partial(_save, job.stage, columns)), strict=True)
    widened, masked = with_room_for_nulls(columns, usages)
    final = {column.name: column for column in widened}
    for name in widths[0]:
        final[name] = replace(final[name], dtype=np.dtype(f"S{max(w[name] for w in widths)}"))
    return list(final.values()), masked


def stored_values(rows: Any, column: Column, stage: Location) -> Any:
    """One of those columns in a part: text as UTF-8, and `null_value` for a masked integer."""
    if column.is_text:
        text = _flat(rows, column).fill_null("").cast("binary").to_numpy()
        return text.astype(column.dtype).reshape((-1, column.width) if column.width else -1)
    native = replace(column, dtype=column.dtype.newbyteorder("="))
    values = to_numpy(rows[column.name], native, stage)
    return np.ma.filled(values, null_value(column.dtype)) if column.dtype.kind in "iu" else values


def _save(
    stage: Location, columns: list[Column], number: int, table: Table
) -> tuple[NullUsage, dict[str, int]]:
    rows = to_arrow(table, columns)
    save_part(part(stage, number), rows)
    widths = {
        column.name: pc.max(pc.binary_length(_flat(rows, column))).as_py() or 1
        for column in columns
        if column.is_text
    }
    return null_usage(table, columns), widths


def _flat(rows: Any, column: Column) -> Any:
    return pc.list_flatten(rows[column.name]) if column.width else rows[column.name]
