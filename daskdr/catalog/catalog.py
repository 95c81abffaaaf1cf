"""`Catalog`: a lazy table of clean columns, over any source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from daskdr.catalog.containers import as_source
from daskdr.catalog.formats.encoding import EXACT_IN_FLOAT, null_value
from daskdr.catalog.levels import Label
from daskdr.catalog.missing import Codes, Missing
from daskdr.catalog.reader import Reader, Values
from daskdr.catalog.scanning import CodeScan, block_bounds, read_blocks, scan_codes
from daskdr.catalog.schema import Schema, Variable
from daskdr.catalog.source import Column, Source, Table
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.engine.verbs import to_array
from daskdr.errors import ColumnError, InputError, listed, option, warn

if TYPE_CHECKING:
    import xarray as xr


def open_catalog(
    source: Any,
    *,
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    missing: Missing = None,
    table: str | int | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    header: int | str | Sequence[str] | None = None,
    sample_dims: str | Sequence[str] | None = None,
) -> Catalog:
    """Open a table without reading its rows.

    Parameters
    ----------
    source : str, path-like, list or table
        A path, folder, glob or URL, or a list of them; or a NumPy, pandas, Dask, xarray, astropy
        or lsdb object; or a dict of arrays; or a `Catalog` to filter or extend further.
    where : str, optional
        An expression. Only the rows for which it is true belong to the catalog.
    derive : dict, optional
        New columns, as a mapping from name to expression. Each may use those before it.
    missing : float, list or dict, optional
        The values that stand for "missing": a number, a list, or a mapping from column to
        either. Codes are guessed for the columns that this leaves open; ``[]`` means none.
    table : str or int, optional
        The FITS extension, group or table to read, where a file holds several.
    format : str, optional
        Overrules the format that the file's first bytes suggest: "text", "csv", "tsv", "ecsv",
        "sextractor", "cds", "mrt", "ipac", "mesa", "daophot", "fixed_width_two_line", "votable",
        "fits", "hdf5" or "parquet". In "csv" and "tsv", # does not begin a comment.
    delimiter : str, optional
        The character between the cells of text, or "tab" or "space". By default it is guessed.
    header : int, list of str or "none", optional
        The line of text that names the columns, counted from 1; or the names, for a file that
        has none; or "none", to number the columns. By default it is guessed.
    sample_dims : str or list of str, optional
        The dimensions of an xarray or a cube that count as rows.

    Returns
    -------
    Catalog
        The lazy table.

    Examples
    --------
    >>> import daskdr
    >>> table = {"g": [18.5, 19.0, 21.0], "r": [17.5, 18.5, 20.5]}
    >>> catalog = daskdr.open_catalog(table, where="r < 20", derive={"colour": "g - r"})
    >>> catalog.to_xarray()["colour"].values
    array([1. , 0.5])
    """
    dims = (sample_dims,) if isinstance(sample_dims, str) else tuple(sample_dims or ()) or None
    if isinstance(source, Catalog):
        return source.extended(where, derive or {}, missing)
    stated = {"table": table, "format": format, "delimiter": delimiter, "header": header}
    stated = {name: value for name, value in stated.items() if value is not None}
    return _whole(_open_source(source, "X", dims, **stated)).extended(where, derive or {}, missing)


def as_catalog(data: Any, role: str, sample_dims: tuple[str, ...] | None = None) -> Catalog:
    """Whatever was passed as `role`, as a catalog."""
    if isinstance(data, Catalog):
        return data
    return _whole(_open_source(data, role, sample_dims))


@dataclass(frozen=True, eq=False, repr=False)
class SourceView:
    """Chosen variables and rows of a source, and how the passes read them.

    This is the side of a `Catalog` that the other layers use. It is no part of the public API.
    """

    source: Source
    schema: Schema
    variables: tuple[Variable, ...]
    where: str | None
    codes: Codes
    levels: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)
    tags_gaps: bool = False

    def labelled(self, values: Any, variable: Variable, columns: Any = None) -> xr.DataArray:
        """Per-row `values` with the source's dimensions. `columns` is (dimension, labels)."""
        import xarray as xr

        layout = self.source.layout if self.where is None else None
        dims, coords = (layout.dims, dict(layout.coords)) if layout else (("row",), {})
        if values.ndim == 2:
            dims = (*dims, columns[0] if columns else f"{variable.name}_element")
            coords.update([columns] if columns else [])
        if layout and len(layout.dims) > 1:
            values = values.reshape(*layout.shape, *values.shape[1:])
        described = {"units": variable.unit, "long_name": variable.description}
        attrs = {key: text for key, text in described.items() if text}
        return xr.DataArray(values, coords, dims, variable.name, attrs)

    def of(self, variables: Iterable[Variable]) -> Self:
        """The same rows, with these variables."""
        return replace(self, variables=tuple(variables))

    def scalars(self) -> Self:
        """With each vector column replaced by its elements."""
        if all(each.width is None for each in self.variables):
            return self
        return self.of({s.name: s for each in self.variables for s in each.scalars()}.values())

    def extended(self, where: str | None, derive: Mapping[str, str], missing: Missing) -> Self:
        """With more derived columns, a further filter, or stated codes."""
        schema = self.schema.extended(derive)
        variables = {v.name: v for v in self.variables} | {n: schema.variables[n] for n in derive}
        formula = None if where is None else schema.condition(where)
        if self.where:
            formula = f"({self.where}) & ({formula})" if formula else self.where
        codes = self.codes if missing is None else Codes.stated(missing, schema)
        chosen = tuple(variables.values())
        return replace(self, schema=schema, variables=chosen, where=formula, codes=codes)

    def with_text(self, names: Iterable[str]) -> Self:
        """With these stored columns as they are spelt, if the source is text of no types."""
        if (source := self.source.with_text(set(names))) is self.source:
            return self
        source.locations, schema = self.source.locations, Schema(source)
        schema.variables = self.schema.variables
        return replace(self, source=source, schema=schema)

    def dtype_of(self, variable: Variable) -> np.dtype[Any]:
        """The type of a variable's values, in native byte order; `object` for text."""
        if (copied := self.schema.field_of(variable)) is None:
            return np.dtype(float)
        column = self.schema.fields[copied].column
        column = self.source.columns.get(column.name, column)  # `prepare` may have widened it.
        return np.dtype(object) if column.is_text else column.dtype.newbyteorder("=")

    def reader(self, *, verbatim: bool = False) -> Reader:
        """What turns a stored block into this catalog's values."""
        return Reader(
            self.schema,
            self.variables,
            self.where,
            self.codes,
            verbatim=verbatim,
            levels=self.levels,
            tags_gaps=self.tags_gaps,
        )

    def sources(self, variables: Iterable[Variable]) -> set[str]:
        """The stored scalars from which these variables are computed."""
        elements = Reader(self.schema, list(variables), None, self.codes).elements
        return {name for names in elements.values() for name in names}

    @property
    def filter_sources(self) -> set[str]:
        """The stored scalars that the filter looks at."""
        return self.sources([Variable("where", self.where)] if self.where else [])

    def bounds(self, result_bytes: int = 0) -> Array:
        """The stored row numbers at which to cut this catalog into blocks. See `block_bounds`."""
        return block_bounds([(self.source, self.reader().stored)], result_bytes)

    def blocks(self, bounds: Array, *, verbatim: bool = False) -> Blocks[Values]:
        """The blocks under the codes that are known. Nothing is guessed."""
        return read_blocks(self.source, self.reader(verbatim=verbatim), bounds)

    def scan_codes(self, bounds: Array) -> tuple[Reader, CodeScan]:
        """Read the columns once, to settle their codes and count the rows."""
        return scan_codes(self.source, self.reader(), bounds)

    def counted(self, bounds: Array) -> tuple[Codes, list[int]]:
        """The codes of the filter's columns, and each block's number of rows."""
        if self.where is None and self.source.counted:
            return self.codes, np.diff(bounds).tolist()
        if (key := bounds.tobytes()) not in self._counts:
            reader, found = self.of([]).scan_codes(bounds)
            by_field = dict.fromkeys(filter(self.codes.guesses, reader.numeric), ())
            codes = replace(self.codes, by_field=by_field | reader.codes.by_field)
            self._counts[key] = codes, found.lengths
        return self._counts[key]

    @cached_property
    def _counts(self) -> dict[bytes, tuple[Codes, list[int]]]:
        return {}

    def tables(self, *, verbatim: bool = False) -> tuple[list[Column], Blocks[Table], list[int]]:
        """The columns, their blocks and the blocks' lengths, ready to be written."""
        bounds = self.bounds()
        if verbatim and all(map(self.schema.field_of, self.variables)):
            codes, lengths = self.counted(bounds)
        else:
            reader, found = self.scan_codes(bounds)
            codes, lengths = reader.codes, found.lengths
        blocks = replace(self, codes=codes).blocks(bounds, verbatim=verbatim).map(Values.columns)
        return self.described(), blocks, lengths

    def described(self) -> list[Column]:
        """Each variable as a column to be written."""
        return [
            Column(each.name, self.dtype_of(each), each.width, None, each.unit, each.description)
            for each in self.variables
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Catalog(SourceView):
    """A lazy table, made by `open_catalog`.

    ``catalog[name]`` and ``catalog[names]`` are catalogs of those columns, to be given to an
    estimator as y and X. The name of a vector column stands for all its elements, and
    ``"flux[2]"`` for one. ``len(catalog)`` counts the rows, and ``np.asarray(catalog)`` loads them.

    Attributes
    ----------
    columns : list of str
        The names of the columns, stored and derived.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> catalog = daskdr.open_catalog({"g": [18.5, 19.0], "r": [17.5, 18.5]})
    >>> catalog.columns, len(catalog)
    (['g', 'r'], 2)
    >>> np.asarray(catalog["r"])
    array([17.5, 18.5])
    """

    @property
    def columns(self) -> list[str]:
        """The names of the columns, stored and derived."""
        return [variable.name for variable in self.variables]

    def __getitem__(self, names: str | Iterable[str]) -> Catalog:
        if not isinstance(names, Iterable):
            raise ColumnError(f"A catalog's columns are chosen by name, not by {names!r}.")
        chosen: dict[str, Variable] = {}
        for name in [names] if isinstance(names, str) else names:
            for variable in self.schema.find(str(name)) or self.schema.unknown(str(name)):
                chosen[variable.name] = variable
        if not chosen:
            raise ColumnError("No columns were chosen.")
        return self.of(chosen.values())

    def __contains__(self, name: str) -> bool:
        return bool(self.schema.find(name))

    def __iter__(self) -> Any:
        return iter(self.columns)

    def __len__(self) -> int:
        """The number of rows. With a filter, this reads the filter's columns once."""
        return sum(self.counted(self.bounds())[1])

    def __bool__(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        arrays, masks = self._lazy_columns()
        if masks:
            warn(
                f"An array of floats rounds the long integers of {listed(list(masks))}, which have "
                "missing values. To keep every digit, use to_dask()."
            )
        columns = [
            np.where(np.asarray(masks[n]), np.nan, np.asarray(a)) if n in masks else np.asarray(a)
            for n, a in arrays.items()
        ]
        return np.asarray(columns[0] if len(columns) == 1 else np.column_stack(columns), dtype)

    def __dir__(self) -> list[str]:
        """Tab completion offers only the public API."""
        return [name for name in super().__dir__() if name[0] == "_" or name in vars(Catalog)]

    def __repr__(self) -> str:
        return f"<Catalog of {self._headline()}: {', '.join(self.columns[:20])}>"

    def _repr_html_(self) -> str:
        import html

        import pandas as pd

        described = {
            variable.name: {
                "type": self.dtype_of(variable),
                "values per row": variable.width or 1,
                "unit": variable.unit or "",
                "description": variable.description or "",
            }
            for variable in self.variables
        }
        table = pd.DataFrame.from_dict(described, orient="index").to_html(max_rows=60)
        return f"<p><b>Catalog</b> of {html.escape(self._headline())}</p>{table}"

    def _headline(self) -> str:
        rows = f"{self.source.n_rows:,} {'rows' if self.source.counted else 'partitions'}"
        where = f", where {self.where}" if self.where else ""
        return f"{self.source.label}, {rows} × {len(self.variables)} columns{where}"

    def to_xarray(self) -> xr.Dataset:
        """The columns as a lazy `Dataset`, with NaN for all that is missing.

        One read finds the codes and the number of rows; the values are read when computed.
        Integers that a float would round stay integers, and the attribute `_FillValue` gives the
        one that stands for a missing value.

        Returns
        -------
        xarray.Dataset
            A variable for each column, with its unit and description.
        """
        import xarray as xr

        arrays, masks = self._lazy_columns()
        dataset = {each.name: self.labelled(arrays[each.name], each) for each in self.variables}
        for name in masks:
            dataset[name].attrs["_FillValue"] = null_value(arrays[name].dtype)
        return xr.Dataset(dataset)

    def to_dask(self) -> dict[str, Any]:
        """The columns as Dask arrays. Integers become floats only if some are missing.

        Returns
        -------
        dict of dask.array.Array
            An array for each column's name, with NaN for all that is missing. Integers that a
            float would round are masked there instead.
        """
        import dask.array as da

        arrays, masks = self._lazy_columns()
        return arrays | {name: da.ma.masked_array(arrays[name], masks[name]) for name in masks}

    def _lazy_columns(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each column, and the mask of each that has gaps among integers too long for a float."""
        bounds = self.bounds()
        reader, found = self.scan_codes(bounds)
        seen = found.findings.extremes
        has_gaps = {name for name, n in zip(reader.numeric, seen.n_nonfinite, strict=True) if n}
        has_gaps |= {name for name in reader.numeric if reader.codes.known(name, 0, 0)}
        long = set(compress(reader.numeric, np.maximum(seen.high, -seen.low) >= EXACT_IN_FLOAT))
        settled, arrays, masks = replace(self, codes=reader.codes), {}, {}
        for variable, copied in zip(self.variables, reader.copies, strict=True):
            dtype, elements = self.dtype_of(variable), reader.elements.get(str(copied), ())
            blocks = settled.of([variable]).blocks(bounds)
            lazy = partial(to_array, lengths=found.lengths, width=variable.width, label="column")
            if dtype.kind in "biu" and has_gaps.intersection(elements):
                if long.intersection(elements):
                    masks[variable.name] = lazy(blocks.map(_mask), dtype=bool)
                else:
                    dtype = np.dtype(float)
            arrays[variable.name] = lazy(blocks.map(partial(_filled, dtype)), dtype=dtype)
        return arrays, masks


def is_location(data: Any) -> bool:
    """Whether `data` names a file or a store."""
    return isinstance(data, str | os.PathLike)


def _open_source(
    data: Any, role: str, sample_dims: tuple[str, ...] | None, **stated: Any
) -> Source:
    several = role == "X" and isinstance(data, list | tuple) and data and is_location(data[0])
    if not (is_location(data) or several):
        for name in stated:
            raise InputError(f"{option(name)} applies to a file; this source is not a file.")
        return as_source(data, role, sample_dims)
    if role != "X":
        raise InputError(f"{role} must hold values, not a name: pass catalog[{str(data)!r}].")
    from daskdr.catalog import formats

    return formats.open_source(data, sample_dims=sample_dims, **stated)


def _whole(source: Source) -> Catalog:
    schema = Schema(source)
    variables = tuple(v for name, v in schema.stored.items() if name not in source.coordinates)
    return Catalog(source, schema, variables, None, Codes())


def _filled(dtype: np.dtype[Any], values: Values) -> Array:
    (column,) = values.columns().values()
    column = column.astype(dtype, copy=False)
    if dtype.kind not in "fiu":
        return np.ma.getdata(column)
    return np.ma.filled(column, np.nan if dtype.kind == "f" else null_value(dtype))


def _mask(values: Values) -> Array:
    (column,) = values.columns().values()
    return np.ma.getmaskarray(column)
