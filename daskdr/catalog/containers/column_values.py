"""One column of any library as an array in the conventions of a `Table`, with no value altered."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from daskdr.catalog.expression import is_missing
from daskdr.catalog.formats.encoding import EXACT_IN_FLOAT, as_text, whole_numbers, with_nulls
from daskdr.catalog.source import COMPLEX, NESTED, Column, Unusable
from daskdr.errors import ColumnError, InputError

OPAQUE = np.empty(0, "V1")
"""Stands for a column that no array can hold, such as sky coordinates."""


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: an unloaded library can have no instances."""
    if type(value) is np.ndarray:
        return False
    # Importing it again waits for another thread that has only begun to.
    loaded = import_module(module) if module in sys.modules else None
    return loaded is not None and isinstance(value, tuple(getattr(loaded, c) for c in classes))


def is_lazy(data: Any) -> bool:
    """Whether `data` is a Dask array."""
    return is_instance(data, "dask.array", "Array")


def as_array(data: Any) -> Any:
    """A NumPy or Dask array with the same values and nulls, which `np.asarray` does not promise."""
    if type(data) is np.ndarray:
        return data
    # A record array may unpack its fields when they are asked for, as astropy's of FITS does.
    if is_lazy(data) or (isinstance(data, np.ndarray) and data.dtype.names):
        return data
    if is_instance(data, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(data)
    if is_instance(data, "pandas", "Series", "Index"):
        data = data.to_numpy() if isinstance(data.dtype, np.dtype) else data.array
    if is_instance(data, "pandas.api.extensions", "ExtensionArray"):
        return _from_pandas(data)
    if np.ma.isMaskedArray(data) or hasattr(data, "unmasked"):  # The latter is astropy's.
        values = np.asarray(getattr(data, "unmasked", data))
        return np.ma.array(values, mask=data.mask) if np.any(data.mask) else values
    if not isinstance(data, list | tuple):
        return np.asarray(data)
    try:
        values = np.asarray(data)
    except ValueError:
        return np.fromiter(data, object, len(data))
    may_be_rounded = (
        values.ndim == 1 and values.dtype.kind == "f" and (abs(values) >= EXACT_IN_FLOAT).any()
    )
    return np.array(data, object) if may_be_rounded else values


def as_column(data: Any) -> Any:
    """The values in one of the forms that a `Table` allows, or why they are `Unusable`."""
    values = as_array(data)
    kind = values.dtype.kind
    if kind == "c":
        return COMPLEX
    if kind == "V":
        return NESTED
    if values.ndim not in (1, 2):
        return Unusable(f"it has {values.ndim} dimensions")
    # Each chunk of a Dask array comes here again.
    if kind in "biuf" or is_lazy(values):
        return values
    if is_instance(getattr(data, "dtype", None), "pandas", "StringDtype"):
        return values
    plain, masked = np.ma.getdata(values), np.ma.getmaskarray(values)
    if kind in "OT":
        return _from_objects(plain.astype(object, copy=False), masked)
    return with_nulls(as_text(plain), masked)


def as_block(data: Any, column: Column) -> Any:
    """One chunk of a lazy column, whose cells may prove to be other than its type promised."""
    values = as_column(data)
    if isinstance(values, Unusable):
        raise ColumnError(f"Column {column.name!r} cannot be used: {values}. Drop it first.")
    if column.is_text and values.dtype.kind in "biuf":
        return with_nulls(np.ma.getdata(values).astype(str), is_missing(values))
    return values


def as_numbers(values: Any, name: str) -> Any:
    """An array of objects as floats."""
    try:
        return values.astype(float)
    except ValueError as error:
        raise InputError(f"{name!r} must hold numbers: {error}.") from None


def _from_arrow(values: Any) -> Any:
    import pyarrow as pa

    from daskdr.catalog.formats.arrow import read_table

    arrays, _, _ = read_table(pa.table({"values": values}), "the array")
    return arrays.get("values", OPAQUE)


def _from_pandas(values: Any) -> Any:
    import pandas as pd

    dtype, nulls = values.dtype, np.asarray(values.isna())
    if isinstance(dtype, pd.CategoricalDtype):
        labels = as_column(dtype.categories)
        return with_nulls(labels[values.codes], nulls) if len(labels) else np.full(len(nulls), "")
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return with_nulls(
            values.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0)), nulls
        )
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(values.__arrow_array__())
    if isinstance(dtype, pd.SparseDtype):
        return np.asarray(values)
    return np.asarray(values.astype("string").to_numpy(object, na_value=""))


def _from_objects(cells: Any, masked: Any) -> Any:
    import pandas as pd

    nulls = pd.isna(cells) | masked
    present = cells[~nulls]
    kind = pd.api.types.infer_dtype(present)
    if kind == "string" or not cells.size:
        return np.where(nulls, "", cells)
    if kind == "decimal" and all(cell.as_tuple().exponent == 0 for cell in present):
        kind = "integer"
    if kind in ("integer", "boolean"):
        numbers = np.where(nulls, 0, cells).ravel()
        values = (
            whole_numbers(list(map(int, numbers))) if kind == "integer" else numbers.astype(bool)
        )
        return with_nulls(values.reshape(cells.shape), nulls)
    if kind == "complex":
        return COMPLEX
    if kind in ("floating", "mixed-integer-float", "decimal", "empty"):
        return np.where(nulls, np.nan, cells).astype(float)
    if not any(isinstance(cell, list | tuple | dict | set | np.ndarray) for cell in present):
        return with_nulls(as_text(cells), nulls)
    shapes = {
        len(cell) if isinstance(cell, list | tuple) or np.ndim(cell) == 1 else 0 for cell in present
    }
    if cells.ndim > 1 or len(shapes) > 1 or 0 in shapes:
        return NESTED
    return _from_lists(present, nulls, shapes.pop())


def _from_lists(lists: Any, nulls: Any, width: int) -> Any:
    """Lists of one length as a vector column."""
    cells = np.full((len(nulls), width), None, object)
    for row, values in zip(np.flatnonzero(~nulls), lists, strict=True):
        cells[row] = np.fromiter(values, object, width)
        cells[row, np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else []] = None
    return _from_objects(cells, False)
