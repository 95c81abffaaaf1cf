"""Columns that are NumPy or Dask arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from daskdr.catalog.containers.column_values import (
    OPAQUE,
    as_array,
    as_block,
    as_column,
    as_numbers,
    is_lazy,
)
from daskdr.catalog.source import Column, RangeSource, Source, Table, Unusable
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.errors import InputError


class ArraySource(RangeSource):
    """NumPy arrays in this process."""

    in_memory = True
    file_digest: str | None = None
    """The fingerprint of the file that the arrays were read from, if they were."""

    def __init__(self, arrays: Table, columns: Sequence[Column], label: str) -> None:
        self.label = label
        self.columns = {column.name: column for column in columns}
        self.n_rows = _common_length(arrays, label)
        self._arrays = arrays

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        return {name: self._arrays[name][start:stop] for name in names}

    def fingerprint(self) -> str | None:
        return self.file_digest


class DaskSource(Source):
    """Dask arrays, whose chunk lengths may be unknown."""

    def __init__(self, arrays: Mapping[str, Any], columns: Sequence[Column], label: str) -> None:
        import dask.array as da

        self.label = label
        self.columns = {column.name: column for column in columns}
        self._arrays = dict(arrays)
        unknown = [name for name, array in arrays.items() if np.isnan(array.shape[0])]
        if len(unknown) == len(arrays) and len({a.numblocks[0] for a in arrays.values()}) == 1:
            self.counted, self.n_rows = False, arrays[unknown[0]].numblocks[0]
            return
        self._arrays |= {name: da.array(arrays[name]).compute_chunk_sizes() for name in unknown}
        self.n_rows = _common_length(self._arrays, label)

    def chunk_bounds(self, name: str) -> Array | None:
        array = self._arrays[name]
        return np.cumsum([0, *array.chunks[0]]) if is_lazy(array) else None

    def blocks(self, names: Sequence[str], bounds: Array) -> Blocks[Table]:
        import dask.array as da

        arrays = [self._arrays[name] for name in names]
        if self.counted:
            lengths = tuple(np.diff(bounds).tolist())
            arrays = [
                array.rechunk({0: lengths})
                if is_lazy(array)
                else da.from_array(array, (lengths, *array.shape[1:]), name=False)
                for array in arrays
            ]
        columns = [self.columns[name] for name in names]
        return Blocks(len(bounds) - 1, partial(_name_chunks, columns), tuple(arrays))


def from_array(data: Any, role: str) -> Source:
    """A 1-D array as one column, a 2-D array as columns x0, x1, ..., a record array as a table."""
    array = as_array(data)
    label = f"the array {role}"
    if array.dtype.names:
        return from_columns({name: array[name] for name in array.dtype.names}, label)
    if array.ndim not in (1, 2):
        raise InputError(
            f"{role} has {array.ndim} dimensions, where rows and columns are needed. For a cube, "
            "pass an xarray to open_catalog with `sample_dims`."
        )
    if array.ndim == 2 and array.shape[1] == 0:
        raise InputError(
            f"{role} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {role} holds complex numbers.")
    details = {role: _unit(data)}
    if array.ndim == 2:
        if array.dtype.kind == "O" and array.shape[1] > 1:
            array = as_numbers(array, role)
        details[role]["labels"] = tuple(f"{role.lower()}{j}" for j in range(array.shape[1]))
    source = from_columns({role: array}, label, details)
    source.named = False
    return source


def from_astropy(table: Any, label: str) -> Source:
    """An astropy `Table` or `QTable`, with its units and descriptions."""
    arrays, details = {}, {}
    for name in table.colnames:
        column = table[name]
        arrays[name] = getattr(column, "value", OPAQUE)
        unit = str(getattr(column.info, "unit", None) or "") or None
        details[name] = {"unit": unit, "description": column.info.description or None}
    return from_columns(arrays, label, details)


def from_columns(
    arrays: Mapping[str, Any], label: str, details: Mapping[str, Mapping[str, Any]] | None = None
) -> Source:
    """Arrays by name. `details` gives columns their labels, unit or description."""
    if not arrays:
        raise InputError(f"There are no columns in {label}.")
    found = {name: as_column(values) for name, values in arrays.items()}
    left_out = {name: reason for name, reason in found.items() if isinstance(reason, Unusable)}
    clean = {name: values for name, values in found.items() if name not in left_out}
    details = {name: _unit(arrays[name]) | {**(details or {}).get(name, {})} for name in arrays}
    columns = [column_of(name, values, **details[name]) for name, values in clean.items()]
    kind = DaskSource if any(map(is_lazy, clean.values())) else ArraySource
    source = kind(clean, columns, label)
    source.left_out = left_out
    return source


def _unit(values: Any) -> dict[str, Any]:
    """The unit of an astropy `Quantity` or `Column`."""
    unit = getattr(values, "unit", None) if isinstance(values, np.ndarray) else None
    return {"unit": str(unit or "") or None}


def column_of(name: str, values: Any, **details: Any) -> Column:
    """The column that holds `values`."""
    dtype = values.dtype if values.dtype.kind in "biufU" else np.dtype(object)
    return Column(name, dtype, int(values.shape[1]) if values.ndim == 2 else None, **details)


def _common_length(arrays: Mapping[str, Any], label: str) -> int:
    by_length = {array.shape[0]: name for name, array in arrays.items()}
    if len(by_length) > 1:
        listed = ", ".join(f"{name!r} has {length:,}" for length, name in by_length.items())
        raise InputError(f"The columns of {label} have unequal lengths: {listed}.")
    return int(next(iter(by_length), 0))


def _name_chunks(columns: list[Column], number: int, *chunks: Array) -> Table:
    return {each.name: as_block(chunk, each) for each, chunk in zip(columns, chunks, strict=True)}
