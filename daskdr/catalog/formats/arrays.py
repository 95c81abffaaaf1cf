"""A group of arrays as a table: which are columns, and what xarray's attributes say of them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

import numpy as np

from daskdr.catalog.formats.encoding import Encoding, as_text, plain_text
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, RangeSource, Table
from daskdr.core.arrays import Array
from daskdr.errors import ReadError, option, warn

_AxisKey: TypeAlias = tuple[str | None, int]


@dataclass(frozen=True)
class ArrayHeader:
    """What a store says of one array. `chunks` is None if it is contiguous."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    dims: tuple[str, ...] | None
    attrs: Mapping[str, Any]

    def axis_key(self, axis: int) -> _AxisKey:
        """What two arrays have in common if they share this axis."""
        return (self.dims[axis] if self.dims else None, self.shape[axis])

    @property
    def is_characters(self) -> bool:
        """Whether this is text spelt out along the second axis, as NetCDF may store it."""
        return self.dtype == "S1" and len(self.shape) == 2 and self.dims is not None


@dataclass(frozen=True)
class _Origin:
    array: str
    row_axis: int
    chunk_rows: int | None
    field: str | None
    is_characters: bool
    encoding: Encoding


class ArrayGroupSource(RangeSource):
    """The arrays of a group that share their rows. Each is a column, or holds several as fields."""

    def __init__(self, location: Location, label: str, headers: Sequence[ArrayHeader]) -> None:
        self.location, self.label = location, label
        row_axes, self.left_out = _choose_columns(headers, label)
        self._origins: dict[str, _Origin] = {}
        columns = []
        for header in headers:
            if (axis := row_axes.get(header.name)) is not None:
                self.n_rows = header.shape[axis]
                for field in header.dtype.names or [None]:
                    columns.append(self._add_column(header, axis, field, headers))
        self.columns = {column.name: column for column in columns}

    @abstractmethod
    def read_array(self, name: str, axis: int, start: int, stop: int) -> Array:
        """The stored values of an array, from `start` to `stop` along `axis`."""

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        origins = {name: self._origins[name] for name in names}
        wanted = list({(origin.array, origin.row_axis): None for origin in origins.values()})
        stored = self.location.map(lambda key: self.read_array(*key, start, stop), wanted)
        arrays = {key: a.T if axis else a for (key, axis), a in zip(wanted, stored, strict=True)}
        table = {}
        for name, origin in origins.items():
            values = arrays[origin.array]
            if origin.field is not None:
                values = values[origin.field]
            if origin.is_characters:
                values = np.ascontiguousarray(values).view(f"S{values.shape[1]}")[:, 0]
            if values.ndim > 2:
                values = values.reshape(stop - start, prod(values.shape[1:]))
            table[name] = origin.encoding.decode(values)
        return table

    def chunk_bounds(self, name: str) -> Array | None:
        rows = self._origins[name].chunk_rows
        return None if rows is None else np.append(np.arange(0, self.n_rows, rows), self.n_rows)

    def fingerprint(self) -> str:
        return self.location.fingerprint() + self.label.removeprefix(self.location.label)

    def _add_column(
        self, header: ArrayHeader, axis: int, field: str | None, headers: Sequence[ArrayHeader]
    ) -> Column:
        name = field or header.name
        if name in self._origins:
            raise ReadError(
                f"{self.label} has two columns {name!r}. Choose a table with {option('table')}."
            )
        attrs = {} if field else header.attrs
        stored = header.dtype[field] if field else header.dtype
        encoding = _encoding(attrs, stored.base)
        chunk_rows = header.chunks[axis] if header.chunks else None
        origin = _Origin(header.name, axis, chunk_rows, field, header.is_characters, encoding)
        self._origins[name] = origin
        column = Column(
            name,
            encoding.dtype(stored.base),
            unit=_text_attribute(attrs, "units", "unit"),
            description=_text_attribute(attrs, "description", "long_name"),
        )
        if stored.shape:
            return replace(column, width=prod(stored.shape))
        if len(header.shape) == 1 or header.is_characters:
            return column
        labels = self._labels(header, 1 - axis, headers)
        return replace(column, width=header.shape[1 - axis], labels=labels)

    def _labels(
        self, header: ArrayHeader, axis: int, headers: Sequence[ArrayHeader]
    ) -> tuple[str, ...] | None:
        width = header.shape[axis]
        values = np.asarray(header.attrs.get("columns", ()))
        for other in headers:
            if header.dims and other.name == header.dims[axis] and other.shape == (width,):
                values = self.read_array(other.name, 0, 0, width)
        labels = tuple(map(str, as_text(values).ravel()))
        return labels if len(labels) == len(set(labels)) == width else None


def _choose_columns(
    headers: Sequence[ArrayHeader], label: str
) -> tuple[dict[str, int], dict[str, str]]:
    """The row axis of each array that is a column, and why each other array is none."""
    flat = [header for header in headers if len(header.shape) in (1, 2)]
    vectors = {h.axis_key(0) for h in flat if len(h.shape) == 1 and h.dims != (h.name,)}
    axes = {header.name: int(_is_transposed(header, vectors)) for header in flat}
    matrices = [header for header in flat if len(header.shape) == 2]
    widths = {header.axis_key(1 - axes[header.name]) for header in matrices}
    widths -= {header.axis_key(axes[header.name]) for header in matrices}
    votes: Counter[_AxisKey] = Counter()
    for header in flat:
        key = header.axis_key(axes[header.name])
        votes[key] += 0 if key in widths else len(header.dtype.names or "1")
    cubes = [header.name for header in headers if len(header.shape) > 2]
    if not votes:
        remedy = f" For the cube {cubes[0]!r}, give sample_dims." if cubes else ""
        raise ReadError(f"{label} holds no array of one or two dimensions.{remedy}")
    dimension, n_rows = max(votes, key=lambda key: (votes[key], key[1]))
    left_out = dict.fromkeys(cubes, "it has more than two dimensions; give sample_dims")
    for header in flat:
        key = name, length = header.axis_key(axes[header.name])
        if length == n_rows and (name == dimension or None in (name, dimension)):
            continue
        del axes[header.name]
        reason = f"its length is {length:,} and the other columns' is {n_rows:,}"
        if length == n_rows:
            reason = f"it lies along {name!r} and the other columns along {dimension!r}"
        left_out[header.name] = reason
        if key not in widths and length > 1 and header.dims != (header.name,):
            warn(f"{header.name!r} in {label} is not read as a column: {reason}.")
    return axes, left_out


def _is_transposed(header: ArrayHeader, vectors: set[_AxisKey]) -> bool:
    """Whether named dimensions show that the rows run along the second axis."""
    return (
        header.dims is not None
        and len(header.shape) == 2
        and header.shape[1] > header.shape[0]
        and header.axis_key(1) in vectors
        and header.axis_key(0) not in vectors
    )


def _encoding(attrs: Mapping[str, Any], stored: np.dtype[Any]) -> Encoding:
    """The packing that the CF conventions describe."""
    if stored.kind not in "biuf":
        return Encoding()
    declared = [np.ravel(attrs.get(key, ())) for key in ("_FillValue", "missing_value")]
    nulls = tuple(
        value.item()
        for values in declared
        if values.dtype.kind in "iuf"
        for value in values
        if np.isfinite(value)
    )
    cast = None
    if _text_attribute(attrs, "dtype") == "bool":
        cast = np.dtype(bool)
    elif _text_attribute(attrs, "_Unsigned") == "true" and stored.kind == "i":
        cast = np.dtype(f"u{stored.itemsize}")
    scale, offset = (
        float(np.ravel(attrs.get(key, neutral))[0])
        for key, neutral in (("scale_factor", 1), ("add_offset", 0))
    )
    return Encoding(nulls, scale, offset, cast)


def _text_attribute(attrs: Mapping[str, Any], *keys: str) -> str | None:
    values = (attrs.get(key) for key in keys)
    return next((plain_text(v) for v in values if isinstance(v, str | bytes) and v), None)
