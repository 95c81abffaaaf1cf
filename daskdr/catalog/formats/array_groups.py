"""A group of arrays as a table: which are columns, and what xarray's attributes say of them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

import numpy as np

from daskdr.catalog.formats.encoding import Encoding, as_text, cf_encoding, plain_text
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, Coordinate, RangeSource, Table, Unusable
from daskdr.core.arrays import Array
from daskdr.errors import ReadError, option

_AxisKey: TypeAlias = tuple[str | None, int]


@dataclass(frozen=True)
class StoredArray:
    """What a store says of one array, and how to read it. `chunks` is None if it is contiguous."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    dims: tuple[str, ...] | None
    attrs: Mapping[str, Any]
    read_region: Callable[[list[range], int], Array]
    """Gives a box of values, and is told along which axis the rows run."""

    def read(self, axis: int, start: int, stop: int) -> Array:
        """The values from `start` to `stop` along `axis`."""
        region = [range(length) for length in self.shape]
        region[axis] = range(start, stop)
        return self.read_region(region, axis)

    def axis_key(self, axis: int) -> _AxisKey:
        """What two arrays have in common if they share this axis."""
        return (self.dims[axis] if self.dims else None, self.shape[axis])

    @property
    def is_characters(self) -> bool:
        """Whether this is text spelt out along the second axis, as NetCDF may store it."""
        return self.dtype == "S1" and len(self.shape) == 2 and self.dims is not None


@dataclass(frozen=True)
class ArrayGroup:
    """The arrays of one group of a store, and why any others cannot be read."""

    label: str
    arrays: Sequence[StoredArray]
    unusable: Mapping[str, Unusable]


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

    def __init__(self, location: Location, group: ArrayGroup) -> None:
        self.location, self.label = location, group.label
        self._arrays = {array.name: array for array in group.arrays}
        row_axes, left_out = _choose_columns(group)
        self._origins: dict[str, _Origin] = {}
        columns = []
        for array in group.arrays:
            if (axis := row_axes.get(array.name)) is None:
                continue
            self.n_rows = array.shape[axis]
            for field in array.dtype.names or [None]:
                if (array.dtype[field] if field else array.dtype).base.kind in "cV":
                    left_out[field or array.name] = Unusable("its cells are complex or nested")
                else:
                    columns.append(self._add_column(array, axis, field))
        self.columns, self.left_out = {column.name: column for column in columns}, left_out
        # xarray keeps a pandas frame's unnamed index under this name.
        self.coordinates = tuple(a.name for a in group.arrays if a.dims == (a.name,) == ("index",))

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        origins = {name: self._origins[name] for name in names}
        wanted = list({(origin.array, origin.row_axis): None for origin in origins.values()})
        stored = self.location.map(lambda at: self._arrays[at[0]].read(at[1], start, stop), wanted)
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

    def _add_column(self, array: StoredArray, axis: int, field: str | None) -> Column:
        name = field or array.name
        if name in self._origins:
            raise ReadError(f"{self.label} has two columns {name!r}. Set {option('table')}.")
        attrs = {} if field else array.attrs
        stored = array.dtype[field] if field else array.dtype
        encoding = cf_encoding(attrs, stored.base)
        chunk_rows = array.chunks[axis] if array.chunks else None
        origin = _Origin(array.name, axis, chunk_rows, field, array.is_characters, encoding)
        self._origins[name] = origin
        column = Column(
            name,
            encoding.dtype(stored.base),
            unit=_text_attribute(attrs, "units", "unit"),
            description=_text_attribute(attrs, "description", "long_name"),
        )
        if stored.shape:
            return replace(column, width=prod(stored.shape))
        if len(array.shape) == 1 or array.is_characters:
            return column
        labels, coordinate = self._labels(array, 1 - axis), self._coordinate(array, 1 - axis)
        return replace(column, width=array.shape[1 - axis], labels=labels, coordinate=coordinate)

    def _coordinate(self, array: StoredArray, axis: int) -> Coordinate | None:
        """From the dimension's own array, or else the only rising or falling one of its length."""
        width, own = array.shape[axis], array.dims[axis] if array.dims else None
        if width == self.n_rows and own not in self._arrays:
            return None
        found = {}
        for name, other in self._arrays.items():
            lies_along = len(other.shape) == 1 and other.axis_key(0) == array.axis_key(axis)
            if lies_along and other.dtype.kind in "iuf":
                values = cf_encoding(other.attrs, other.dtype).decode(other.read(0, 0, width))
                unit = _text_attribute(other.attrs, "units", "unit")
                if coordinate := Coordinate.of(name, unit, values):
                    found[name] = coordinate
        return next(iter(found.values())) if len(found) == 1 else found.get(own or "")

    def _labels(self, array: StoredArray, axis: int) -> tuple[str, ...] | None:
        width = array.shape[axis]
        values = np.asarray(array.attrs.get("columns", ()))
        coordinate = self._arrays.get(array.dims[axis]) if array.dims else None
        if coordinate and coordinate.shape == (width,):
            values = coordinate.read(0, 0, width)
        labels = tuple(map(str, as_text(values).ravel()))
        return labels if len(labels) == len(set(labels)) == width else None


def _choose_columns(group: ArrayGroup) -> tuple[dict[str, int], dict[str, str]]:
    """The row axis of each array that is a column, and why each other array is none."""
    arrays, label = group.arrays, group.label
    flat = [array for array in arrays if len(array.shape) in (1, 2)]
    vectors = {a.axis_key(0) for a in flat if len(a.shape) == 1 and a.dims != (a.name,)}
    axes = {array.name: int(_is_transposed(array, vectors)) for array in flat}
    matrices = [array for array in flat if len(array.shape) == 2]
    widths = {array.axis_key(1 - axes[array.name]) for array in matrices}
    widths -= {array.axis_key(axes[array.name]) for array in matrices}
    votes: Counter[_AxisKey] = Counter()
    for array in flat:
        key = array.axis_key(axes[array.name])
        votes[key] += 0 if key in widths else len(array.dtype.names or "1")
    cubes = [array.name for array in arrays if len(array.shape) > 2]
    if not votes:
        remedy = f" For the cube {cubes[0]!r}, give {option('sample_dims')}." if cubes else ""
        remedy += "".join(f" {name!r} is left out: {why}." for name, why in group.unusable.items())
        raise ReadError(f"{label} holds no array of one or two dimensions.{remedy}")
    dimension, n_rows = max(votes, key=lambda key: (votes[key], key[1]))
    left_out: dict[str, str] = dict(group.unusable)
    left_out |= dict.fromkeys(cubes, Unusable(f"it is a cube; give {option('sample_dims')}"))
    for array in flat:
        key = name, length = array.axis_key(axes[array.name])
        if length == n_rows and (name == dimension or None in (name, dimension)):
            continue
        del axes[array.name]
        reason = f"its length is {length:,} and the other columns' is {n_rows:,}"
        if length == n_rows:
            reason = f"it lies along {name!r} and the other columns along {dimension!r}"
        # Labels of a vector's elements, scalars and coordinates are not meant to be columns.
        may_be_column = key not in widths and length > 1 and array.dims != (array.name,)
        left_out[array.name] = Unusable(reason) if may_be_column else reason
    return axes, left_out


def _is_transposed(array: StoredArray, vectors: set[_AxisKey]) -> bool:
    """Whether named dimensions show that the rows run along the second axis."""
    return (
        array.dims is not None
        and len(array.shape) == 2
        and array.shape[1] > array.shape[0]
        and array.axis_key(1) in vectors
        and array.axis_key(0) not in vectors
    )


def _text_attribute(attrs: Mapping[str, Any], *keys: str) -> str | None:
    values = (attrs.get(key) for key in keys)
    return next((plain_text(v) for v in values if isinstance(v, str | bytes) and v), None)
