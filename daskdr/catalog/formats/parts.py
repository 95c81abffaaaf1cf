"""Several files as one table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskdr.catalog.expression import is_missing
from daskdr.catalog.formats.encoding import EXACT_IN_FLOAT, with_nulls
from daskdr.catalog.locations import digest
from daskdr.catalog.source import Column, RangeSource, Table, Unusable
from daskdr.core.arrays import Array
from daskdr.errors import ReadError

_PROBED_ROWS = 2**10


def overlaps(bounds: Array, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each piece between `bounds` that holds some of these rows, and its own numbers for them."""
    first = int(np.searchsorted(bounds, start, "right")) - 1
    for number in range(first, int(np.searchsorted(bounds, stop))):
        low, high = int(bounds[number]), int(bounds[number + 1])
        if max(low, start) < min(high, stop):
            yield number, max(low, start) - low, min(high, stop) - low


def join_rows(pieces: Sequence[Array], column: Column) -> Array:
    """The pieces of a column end to end, in its type and with their masks."""
    if not pieces:
        return np.empty((0, column.width) if column.width else 0, column.dtype)
    if not any(isinstance(piece, np.ma.MaskedArray) for piece in pieces):
        dtype = None if column.is_text else column.dtype
        if len(pieces) == 1:
            return np.asarray(pieces[0], dtype)
        return np.concatenate(pieces, dtype=dtype, casting="unsafe")
    joined: Array = np.ma.concatenate([piece.astype(column.dtype, copy=False) for piece in pieces])
    return np.ma.filled(joined, np.nan) if column.dtype.kind == "f" else joined


def common_type(dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    """The numeric type for a column whose parts have these types."""
    if {dtype.kind for dtype in dtypes} == {"i", "u"} and np.dtype(np.uint64) in dtypes:
        # Identifiers, of which only some need the top bit. NumPy would choose float64.
        return np.dtype(np.uint64)
    return np.result_type(*dtypes)


class PartsSource(RangeSource):
    """The rows of each part in turn. `constants` holds, by column, a value for each part."""

    def __init__(
        self, label: str, parts: Sequence[RangeSource], constants: Mapping[str, Array] | None = None
    ) -> None:
        # An empty part's columns say little: its writer had no values to take their types from.
        kept = [number for number, part in enumerate(parts) if part.n_rows] or [0]
        self.label, self._parts = label, [parts[number] for number in kept]
        self._bounds = np.cumsum([0, *(part.n_rows for part in self._parts)])
        self.n_rows = int(self._bounds[-1])
        self.in_memory = all(part.in_memory for part in self._parts)
        first = self._parts[0]
        left_out = {name: why for part in self._parts for name, why in part.left_out.items()}
        for part in self._parts:
            left_out |= _compare(first, part, left_out)
        columns = {name: self._joint_column(name) for name in first.columns if name not in left_out}
        self._constants = {n: v[kept] for n, v in (constants or {}).items() if n not in columns}
        self.columns = columns | {n: Column(n, v.dtype) for n, v in self._constants.items()}
        self.left_out, self.coordinates = left_out, first.coordinates
        self.faults = {name: text for part in self._parts for name, text in part.faults.items()}

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        spans = list(overlaps(self._bounds, start, stop))
        columns = [self.columns[name] for name in names]
        # Filled as each part is read, these are then the matrix that a fit needs.
        table = _floats_side_by_side(columns, stop - start) if len(spans) > 1 else {}
        pieces: dict[str, list[Array]] = {name: [] for name in names if name not in table}
        row = 0
        for number, low, high in spans:
            for name, values in self._read_part(names, number, low, high).items():
                if name in table:
                    table[name][row : row + high - low] = join_rows([values], self.columns[name])
                else:
                    pieces[name].append(values)
            row += high - low
        table |= {name: join_rows(each, self.columns[name]) for name, each in pieces.items()}
        return {name: table[name] for name in names}

    def with_text(self, names: Collection[str]) -> RangeSource:
        parts = [part.with_text(names) for part in self._parts]
        if not all(part is not old for part, old in zip(parts, self._parts, strict=True)):
            return self
        return PartsSource(self.label, parts, self._constants)

    def chunk_bounds(self, name: str) -> Array | None:
        if name in self._constants:
            return None
        return self._joint_bounds([part.chunk_bounds(name) for part in self._parts])

    def stream_bounds(self) -> Array | None:
        return self._joint_bounds([part.stream_bounds() for part in self._parts])

    def fingerprint(self) -> str | None:
        prints = [part.fingerprint() for part in self._parts]
        return None if None in prints else digest(prints)

    def _joint_bounds(self, inner: list[Array | None]) -> Array | None:
        pairs = zip(inner, self._bounds, strict=False)
        shifted = [bounds + offset for bounds, offset in pairs if bounds is not None]
        return np.unique(np.concatenate([self._bounds, *shifted])) if shifted else None

    def _read_part(self, names: Sequence[str], number: int, start: int, stop: int) -> Table:
        stored = [name for name in names if name not in self._constants]
        table = self._parts[number].read(stored, start, stop)
        for name in self._constants.keys() & names:
            table[name] = self._constants[name][number : number + 1].repeat(stop - start)
        return {name: self._convert(table[name], self.columns[name]) for name in names}

    def _convert(self, piece: Array, column: Column) -> Array:
        """One part's values, fit to be cast to the column's type without change."""
        kinds = piece.dtype.kind + column.dtype.kind
        if kinds[0] == kinds[1] or kinds[0] in "UO" or kinds == "bf":
            return piece
        values, nulls = np.ma.getdata(piece), is_missing(piece)
        if column.is_text:
            return with_nulls(values.astype(str), nulls)
        if kinds[1] == "f":
            is_exact = not _exceeds_float(piece)
        else:
            with np.errstate(invalid="ignore"):
                piece = with_nulls(values.astype(column.dtype), nulls)
            is_exact = bool(np.ma.filled(piece == values, True).all())
        if not is_exact:
            raise ReadError(
                f"No 64-bit type holds all of column {column.name!r} in {self.label} exactly. "
                "Give it one type in all the parts."
            )
        return piece

    def _joint_column(self, name: str) -> Column:
        column = self._parts[0].columns[name]
        dtypes = {part.columns[name].dtype for part in self._parts}
        if len(dtypes) == 1:
            return column
        others = [part for part in self._parts if part.columns[name].dtype.kind != "f"]
        floats = [part for part in self._parts if part.columns[name].dtype.kind == "f"]
        # A part in which the column is blank gives no sign of its type.
        filled = next((part for part in floats if not (others and _is_blank(part, name))), None)
        if text := next((part for part in others if part.columns[name].is_text), None):
            if filled:
                raise ReadError(
                    f"Column {name!r} is text in {text.label} but not in {filled.label}."
                )
            return replace(column, dtype=np.dtype(object))
        # pandas writes integers as floats in just those parts that have a null.
        if floats and (not filled or any(_exceeds_float(_probe(part, name)) for part in others)):
            dtypes = {part.columns[name].dtype for part in others}
        return replace(column, dtype=common_type(dtypes))


def _floats_side_by_side(columns: Sequence[Column], n_rows: int) -> Table:
    """Room for the scalar columns of floats. Those of one type share one array."""
    by_type: dict[np.dtype[Any], list[str]] = {}
    for column in columns:
        if column.dtype.kind == "f" and column.width is None:
            by_type.setdefault(column.dtype, []).append(column.name)
    return {
        name: room
        for dtype, names in by_type.items()
        for name, room in zip(names, np.empty((len(names), n_rows), dtype), strict=True)
    }


def _probe(part: RangeSource, name: str) -> Array:
    return part.read([name], 0, min(part.n_rows, _PROBED_ROWS))[name]


def _is_blank(part: RangeSource, name: str) -> bool:
    if not is_missing(_probe(part, name)).all():
        return False
    return bool(is_missing(part.read([name], 0, part.n_rows)[name]).all())


def _exceeds_float(values: Array) -> bool:
    beyond = (values > EXACT_IN_FLOAT) | (values < -EXACT_IN_FLOAT)
    return bool(np.ma.filled(beyond, False).any())


def _compare(first: RangeSource, other: RangeSource, left_out: Mapping[str, str]) -> dict[str, str]:
    """Refuse parts that are of different tables, and name the vectors whose lengths differ."""
    if other.columns is first.columns or other.columns == first.columns:
        # Pickle then stores them once, however many parts there are.
        other.columns = first.columns
        return {}
    differ = f"{first.label} and {other.label} cannot be one catalog"
    if odd := sorted((first.columns.keys() ^ other.columns.keys()) - left_out.keys()):
        owner = first if odd[0] in first.columns else other
        raise ReadError(f"{differ}: only {owner.label} has the column {odd[0]!r}.")
    ragged: dict[str, str] = {}
    for name in (name for name in first.columns if name not in left_out):
        ours, theirs = first.columns[name], other.columns[name]
        if ours.width and theirs.width and ours.width != theirs.width:
            ragged[name] = Unusable("its length varies from part to part")
        elif (ours.width, ours.labels) != (theirs.width, theirs.labels):
            raise ReadError(f"{differ}: the elements of column {name!r} differ.")
        if ours.unit and theirs.unit and ours.unit != theirs.unit:
            raise ReadError(f"{differ}: column {name!r} is in {ours.unit} and in {theirs.unit}.")
    return ragged
