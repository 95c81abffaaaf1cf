"""Arrow columns as NumPy columns."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from daskdr.catalog.formats.encoding import as_text
from daskdr.catalog.source import NESTED, Column, Table
from daskdr.core.arrays import Array
from daskdr.errors import ReadError

# pandas and Dask store an unnamed index for some frames and not for others.
_ADDED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def storage_type(kind: Any) -> Any:
    """The type itself, or what an extension type such as a tensor is made of."""
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def varying_lists(schema: Any) -> list[str]:
    """The names of the lists of plain values whose length only the rows can tell."""
    kinds = {field.name: storage_type(field.type) for field in schema}
    lists = {n: k for n, k in kinds.items() if types.is_list(k) or types.is_large_list(k)}
    return [name for name, kind in lists.items() if numpy_type(kind.value_type) is not None]


def list_lengths(values: Any) -> set[int]:
    """The lengths that occur in an array of lists."""
    lists = values.cast(storage_type(values.type))
    return set(pc.unique(pc.list_value_length(lists)).drop_null().to_pylist())


def describe_schema(
    schema: Any, lengths: Mapping[str, int]
) -> tuple[dict[str, Column], dict[str, str]]:
    """The columns, and why each other field is none. `lengths` are those of the even lists."""
    fields = (field for field in schema if not _ADDED_INDEX.fullmatch(field.name))
    found = {field.name: _column(field, lengths) for field in fields}
    columns = {name: column for name, column in found.items() if column}
    return columns, {name: NESTED for name in found if name not in columns}


def read_table(table: Any, label: str) -> tuple[Table, dict[str, Column], dict[str, str]]:
    """The values and the columns of a table in memory, and why each other field is none."""
    found = {name: list_lengths(table[name]) for name in varying_lists(table.schema)}
    lengths = {name: max(each) for name, each in found.items() if len(each) == 1}
    columns, left_out = describe_schema(table.schema, lengths)
    return (
        {n: to_numpy(table[n], column, label) for n, column in columns.items()},
        columns,
        left_out,
    )


def numpy_type(kind: Any) -> np.dtype[Any] | None:
    """The type that holds an Arrow type's values, or None if they are nested."""
    if types.is_dictionary(kind):
        return numpy_type(kind.value_type)
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        dtype: np.dtype[Any] = np.dtype(kind.to_pandas_dtype())
        return dtype
    if types.is_decimal(kind):
        # Databases export identifiers as whole decimals, which a float would round.
        return np.dtype(np.float64 if kind.scale else np.int64 if kind.precision < 19 else object)
    if types.is_null(kind):
        return np.dtype(np.float64)
    return None if types.is_nested(storage_type(kind)) else np.dtype(object)


def to_numpy(values: Any, column: Column, file: object) -> Array:
    """An Arrow array, chunked or not, in the conventions of a `Table`."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if column.width is None:
        return _flat(values, column.dtype)
    values = values.cast(storage_type(values.type))
    if pc.any(pc.not_equal(pc.list_value_length(values), column.width)).as_py():
        raise ReadError(f"Column {column.name!r} of {file} varies in length from row to row.")
    if values.null_count:
        values = pc.fill_null(values, pa.scalar([None] * column.width, values.type))
    return _flat(values.flatten(), column.dtype).reshape(len(values), column.width)


def _column(field: Any, lengths: Mapping[str, int]) -> Column | None:
    kind, width = storage_type(field.type), lengths.get(field.name)
    if types.is_fixed_size_list(kind):
        width = kind.list_size
    dtype = numpy_type(field.type if width is None else kind.value_type)
    if dtype is None or width == 0:
        return None
    notes: Mapping[bytes, bytes] = field.metadata or {}
    unit, description = (notes.get(key, b"").decode() or None for key in (b"unit", b"description"))
    labels = tuple(notes.get(b"labels", b"").decode().split("\n"))
    named = b"labels" in notes and len(labels) == width
    return Column(field.name, dtype, width, labels if named else None, unit, description)


def _flat(values: Any, dtype: np.dtype[Any]) -> Array:
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if dtype.kind not in "biuf":
        if "binary" in str(values.type) or isinstance(values.type, pa.BaseExtensionType):
            return as_text(np.array(values.to_pylist(), object))
        return np.asarray(values.cast(pa.large_string()).to_numpy(zero_copy_only=False))
    if values.type != (wanted := pa.from_numpy_dtype(dtype)):
        values = values.cast(wanted, safe=False)
    if dtype.kind == "f" or not values.null_count:
        return np.asarray(values.to_numpy(zero_copy_only=False))
    filled = values.fill_null(dtype.type(0)).to_numpy(zero_copy_only=False)
    return np.ma.masked_array(filled, values.is_null().to_numpy(zero_copy_only=False))
