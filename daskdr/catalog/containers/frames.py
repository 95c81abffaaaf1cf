"""pandas and Dask frames, and Arrow tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from daskdr.catalog.containers.array_sources import ArraySource, column_of, from_columns
from daskdr.catalog.containers.column_values import as_block, as_column
from daskdr.catalog.source import Column, Source, Table, Unusable
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.errors import ColumnError, InputError


class DaskFrameSource(Source):
    """A Dask frame or series. Its rows are counted as they are read."""

    counted = False

    def __init__(self, data: Any, role: str) -> None:
        from dask.dataframe.utils import make_meta  # type: ignore[attr-defined]

        self._frame, self.named = _as_frame(data, role)
        self._keys = {str(key): key for key in self._frame.columns}
        self.label = f"the Dask frame {role}"
        self.n_rows = self._frame.npartitions
        self.categorical = _categorical(self._frame)
        found = {str(key): as_column(series) for key, series in make_meta(self._frame).items()}
        self.left_out = {name: why for name, why in found.items() if isinstance(why, Unusable)}
        self.columns = {n: column_of(n, found[n]) for n in found if n not in self.left_out}

    def blocks(self, names: Sequence[str], bounds: Array) -> Blocks[Table]:
        chosen = self._frame[[self._keys[name] for name in names]]
        box = partial(_boxed_table, [self.columns[name] for name in names])
        boxes = chosen.map_partitions(box, meta=np.empty(0, object))
        return Blocks(self.n_rows, _unboxed_table, (boxes,))


def from_pandas(data: Any, role: str) -> Source:
    """A pandas frame or series. Its index is ignored: rows are matched by position."""
    frame, named = _as_frame(data, role)
    source = from_columns({str(key): series for key, series in frame.items()}, f"the frame {role}")
    source.named, source.categorical = named, _categorical(frame)
    return source


def from_arrow(table: Any, role: str) -> Source:
    """An Arrow table. A pandas index in it is used only when asked for by name."""
    from pyarrow.types import is_dictionary

    from daskdr.catalog.formats import arrow
    from daskdr.catalog.formats.detection import check_names

    label = f"the table {role}"
    check_names(table.schema.names, label)
    arrays, columns, left_out = arrow.read_table(table, label)
    source = ArraySource(arrays, list(columns.values()), label)
    source.left_out = left_out
    source.categorical = tuple(each.name for each in table.schema if is_dictionary(each.type))
    index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    source.coordinates = tuple(name for name in columns if name in index)
    return source


def _as_frame(data: Any, role: str) -> tuple[Any, bool]:
    if data.ndim == 1:
        return data.to_frame(role if data.name is None else data.name), isinstance(data.name, str)
    if len(data.columns) == 0:
        raise InputError(f"There are no columns in the frame {role}.")
    if data.columns.has_duplicates:
        twice = data.columns[data.columns.duplicated()][0]
        raise ColumnError(f"The frame {role} has two columns called {twice!r}; rename one.")
    return data, all(isinstance(key, str) for key in data.columns)


def _categorical(frame: Any) -> tuple[str, ...]:
    return tuple(str(key) for key, dtype in frame.dtypes.items() if dtype.name == "category")


def _boxed_table(columns: list[Column], frame: Any) -> Array:
    pairs = zip(columns, frame.items(), strict=True)
    return np.array([{each.name: as_block(series, each) for each, (_, series) in pairs}], object)


def _unboxed_table(number: int, box: Array) -> Table:
    return dict(box[0])
