"""Delimited text and ECSV, parsed in parallel and then read as Arrow columns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from csv import Error as CsvError
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdr.catalog.formats.arrow import numpy_type, to_numpy
from daskdr.catalog.formats.parts import common_type, join_rows, overlaps
from daskdr.catalog.formats.text.lines import Header, LineError, parse, without_comments
from daskdr.catalog.formats.text.stretches import TextFile
from daskdr.catalog.formats.text.values import Strays, is_number
from daskdr.catalog.locations import Location, describe, digest
from daskdr.catalog.scratch import Scratch
from daskdr.catalog.source import RangeSource, Table
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.engine.verbs import collect
from daskdr.errors import ReadError, option, warn

_STRAY_SHARE = 0.1
_EXACT_IN_FLOAT = 2**53


@dataclass(frozen=True)
class _Piece:
    """A parsed stretch. Its `table` is an Arrow table, or the name of one in scratch."""

    n_rows: int
    n_commented: int
    table: Any
    dtypes: dict[str, np.dtype[Any] | None]
    counts: dict[str, int]
    strays: dict[str, Strays]
    extremes: dict[str, list[int]]


class TextSource(RangeSource):
    """A text table. It stays in memory if it has at most `held_bytes`, else in scratch space.

    Converting cells costs far more than finding them. So if a sample of a larger file leaves no
    doubt which columns hold numbers, parsing `may_wait` until it is known which are used. A scratch
    copy of the file is let go once it is parsed, so `reopen` gives it anew with more text.
    """

    def __init__(
        self,
        location: Location,
        header: Header,
        reopen: Callable[[set[str]], RangeSource],
        held_bytes: int,
        may_wait: bool,
    ) -> None:
        self.label, file = str(location), TextFile.cut(location, header)
        self._reopen = None if header.is_typed or header.decimal == "," else reopen
        self._fingerprint = digest(
            [location.fingerprint(), header.columns, header.offset, header.has_comments]
        )
        self.in_memory = file.info["size"] <= held_bytes
        self._scratch = None if self.in_memory else Scratch()
        self._unparsed: TextFile | None = file
        self._parsed: Collection[str] = ()
        self.columns = {column.name: column for column in file.header.columns if column.name}
        if self.in_memory or not may_wait or not _is_predictable(file):
            self._parse(file, list(self.columns), may_turn_text=True)

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        if not self._parsed:
            self.prepare(list(self.columns))
        return int(self._bounds[-1])

    @property
    def faults(self) -> Mapping[str, str]:  # type: ignore[override]
        self.prepare(list(self.columns))
        return self._faults

    def prepare(self, names: Sequence[str]) -> None:
        if self._unparsed and not set(names).issubset(self._parsed):
            # Whoever comes back for more columns, or wants most, will likely want them all.
            wants_few = not self._parsed and 2 * len(names) < len(self.columns)
            self._unparsed.check_unchanged()
            self._parse(self._unparsed, list(dict.fromkeys(names) if wants_few else self.columns))

    def blocks(self, names: Sequence[str], bounds: Array) -> Blocks[Table]:
        self.prepare(names)  # Here, and not in every task.
        return super().blocks(names, bounds)

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        self.prepare(names)
        for name in self._faults.keys() & names:
            raise ReadError(self._faults[name])
        spans = overlaps(self._bounds, start, stop) if names else ()
        tables = [self._table(number).slice(low, high - low) for number, low, high in spans]
        return {
            c.name: join_rows([to_numpy(table[c.name], c, self.label) for table in tables], c)
            for c in map(self.columns.__getitem__, names)
        }

    def with_text(self, names: Collection[str]) -> RangeSource:
        numeric = {name for name in self.columns.keys() & names if not self.columns[name].is_text}
        return self._reopen(numeric) if numeric and self._reopen else self

    def fingerprint(self) -> str:
        return self._fingerprint

    def _table(self, number: int) -> Any:
        if self._scratch is None:
            return self._tables[number]
        name = self._tables[number]
        with self._scratch.in_use() as folder, pa.memory_map(str(folder / name)) as file:
            return pa.ipc.open_file(file).read_all()

    def _parse(self, file: TextFile, names: list[str], *, may_turn_text: bool = False) -> None:
        if (pieces := self._pieces(file, names, check_quotes=file.count > 1)) is None:
            pieces = self._pieces(file := file.outside_quotes(), names) or []
        faults, texts = _judge_strays(file, names, pieces, may_turn_text)
        if texts:
            file = replace(file, header=file.header.with_text(texts))
            pieces = self._pieces(file, names) or []
        if not self._parsed and (count := sum(piece.n_commented for piece in pieces)):
            is_csv = file.header.delimiter == "," and not file.header.is_typed
            remedy = f" If they are data, pass {option('format', 'csv')}." * is_csv
            warn(f"{count:,} rows of {self.label} are commented out with #, and left out.{remedy}")
        scalars = [self.columns[name] for name in names if not self.columns[name].width]
        found = {c.name: replace(c, dtype=_joint_type(c.name, pieces)) for c in scalars}
        self._tables = [piece.table for piece in pieces]
        self._bounds = np.cumsum([0, *(piece.n_rows for piece in pieces)])
        self.columns, self._faults, self._parsed = {**self.columns, **found}, faults, set(names)
        self._unparsed = file if len(names) < len(self.columns) else None

    def _pieces(
        self, file: TextFile, names: list[str], *, check_quotes: bool = False
    ) -> list[_Piece] | None:
        """Parse each stretch. With `check_quotes`, give None if a cut may split a quoted cell."""
        load = partial(_parse_stretch, file, names, self._scratch, check_quotes)
        # A decompressed copy is on this machine, where the parsing then stays.
        here = self.in_memory or file.location.original is not None
        label = f"Parsing {(file.location.original or file.location).name}"
        outcomes = collect(Blocks(file.count, load, in_memory=here), label=label)
        if None in outcomes:
            return None
        for number, outcome in enumerate(outcomes):
            if isinstance(outcome, LineError):
                line = file.first_line(number) + outcome.line
                raise ReadError(f"{self.label}: line {line} {outcome.fault}.")
        return [outcome for outcome in outcomes if isinstance(outcome, _Piece)]


def _is_predictable(file: TextFile) -> bool:
    """Whether, in a sample, each column has values and all are of the expected kind."""
    if file.header.is_typed:
        return True
    try:
        table, strays = parse(file.sample(), file.header, list(filter(None, file.header.names)))
    except (LineError, pa.ArrowInvalid):
        return False
    return not strays and all(cells.null_count < len(cells) for cells in table.columns)


def _parse_stretch(
    file: TextFile, names: list[str], scratch: Scratch | None, check_quotes: bool, number: int
) -> _Piece | LineError | None:
    text, n_commented = without_comments(file.stretch(number), file.header)
    if check_quotes and b'"' in text and text.count(b'"') % 2:
        return None
    try:
        table, strays = parse(text, file.header, names)
    except LineError as error:
        return error
    except (ValueError, TypeError, CsvError) as error:
        raise ReadError(f"Cannot read {file.location}: {describe(error)}") from error
    table = kept = table.combine_chunks()
    if scratch:
        kept = uuid4().hex
        with scratch.in_use() as folder, pa.ipc.new_file(folder / kept, table.schema) as stored:
            stored.write_table(table)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    dtypes = {name: numpy_type(cells.type) for name, cells in columns.items()}
    counts = {name: len(cells) - cells.null_count for name, cells in columns.items()}
    whole = {name: pc.min_max(c) for name, c in columns.items() if pa.types.is_integer(c.type)}
    extremes = {name: [end or 0 for end in ends.as_py().values()] for name, ends in whole.items()}
    return _Piece(len(table), n_commented, kept, dtypes, counts, strays, extremes)


def _judge_strays(
    file: TextFile, names: list[str], pieces: list[_Piece], may_turn_text: bool
) -> tuple[dict[str, str], set[str]]:
    """The numeric columns that a few words spoil, with a message; and those that are text."""
    faults, texts, line_of = {}, set(), cache(file.line_of)
    for name in names:
        found = [(n, piece.strays[name]) for n, piece in enumerate(pieces) if name in piece.strays]
        fault = f"Column {name!r} of {file.location} holds numbers, but "
        largest = max(abs(end) for piece in pieces for end in piece.extremes.get(name, [0]))
        would_round = largest > _EXACT_IN_FLOAT and _joint_type(name, pieces).kind == "f"
        has_labels = would_round or any(strays.are_labels for _, strays in found)
        if has_labels and may_turn_text and not file.header.is_typed:
            texts.add(name)
        elif would_round:
            faults[name] = f"{fault}no one type keeps all their digits. Leave the column out."
        elif found:
            number, first = found[0]
            words = sum(strays.count for _, strays in found)
            numbers = sum(piece.counts[name] for piece in pieces)
            fault += f"line {line_of(number, first.row)} has {first.value[:40]!r}"
            fault += f", and {words - 1:,} more cells are not numbers" * (words > 1)
            are_few = numbers and words <= max(_STRAY_SHARE * numbers, 1)
            if are_few or file.header.is_typed or not may_turn_text:
                faults[name] = f"{fault}. Correct or empty such cells, or leave the column out."
                continue
            texts.add(name)
            if numbers or (is_number(first.value) and not first.value.isdecimal()):
                warn(f"{fault}, so it is read as text.")
    return faults, texts


def _joint_type(name: str, pieces: list[_Piece]) -> np.dtype[Any]:
    dtype = common_type({np.dtype(piece.dtypes[name]) for piece in pieces})
    is_signed = any(min(piece.extremes.get(name, [0])) < 0 for piece in pieces)
    return np.dtype(float) if dtype.kind == "u" and is_signed else dtype
