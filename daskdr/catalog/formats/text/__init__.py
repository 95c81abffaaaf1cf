"""Delimited text and ECSV, parsed in parallel and then read as Arrow columns."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from csv import Error as CsvError
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdr.catalog.formats.arrow import numpy_type, to_numpy
from daskdr.catalog.formats.detection import LINE_TOO_LONG, MAX_LINE_BYTES
from daskdr.catalog.formats.encoding import EXACT_IN_FLOAT
from daskdr.catalog.formats.parts import common_type, join_rows, overlaps
from daskdr.catalog.formats.text import lines
from daskdr.catalog.formats.text.lines import Header, LineError, parse, without_comments
from daskdr.catalog.formats.text.values import NonNumbers, is_number
from daskdr.catalog.locations import Location, describe, digest
from daskdr.catalog.scratch import Scratch
from daskdr.catalog.source import RangeSource, Table
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.engine.scheduling import block_bytes
from daskdr.engine.verbs import collect
from daskdr.errors import ReadError, option, warn

_Reopen = Callable[[set[str]], RangeSource]
_MOST_NON_NUMBER_SHARE = 0.1
_LINE_END = re.compile(rb"\r\n|\n|\r(?=.)", re.DOTALL)
_USUAL_LINE_BYTES = 2**14
_MOST_SAMPLES, _SAMPLE_BYTES = 64, 2**16


@dataclass(frozen=True)
class _Segments:
    """A file's rows, between offsets at line starts that let them be parsed side by side."""

    location: Location
    header: Header
    cuts: list[int]
    info: dict[str, Any]  # The file's size and dates when it was cut.

    @classmethod
    def cut(cls, location: Location, header: Header) -> Self:
        """Cut evenly, up to half a block apart."""
        info = location.info() or {}
        start, size = header.offset, info["size"]
        count = -(-(size - start) // (block_bytes() // 2 + 1))
        guesses = [start + (size - start) * number // count for number in range(1, count)]
        inner = location.map(partial(_next_line, location, size), guesses)
        return cls(location, header, [start, *sorted(set(inner) - {start, size}), size], info)

    def segment(self, number: int) -> bytes:
        """The text of a segment."""
        return _read(self.location, *self.cuts[number : number + 2])

    def sample(self) -> bytes:
        """The first lines of segments throughout the file."""

        def first_lines(span: tuple[int, int]) -> bytes:
            start, stop = span
            end = _next_line(self.location, stop, min(start + _SAMPLE_BYTES, stop))
            return _read(self.location, start, end)

        spans = list(pairwise(self.cuts))[:: -((1 - len(self.cuts)) // _MOST_SAMPLES)]
        return without_comments(b"".join(self.location.map(first_lines, spans)), self.header)[0]

    def outside_quotes(self) -> Self:
        """Without the cuts that fall within a quoted cell."""
        kept, is_open = self.cuts[:1], False
        for number, stop in enumerate(self.cuts[1:]):
            text = without_comments(b'"' * is_open + self.segment(number), self.header)[0]
            is_open = lines.unclosed_quote(text, self.header.delimiter) is not None
            if not is_open or stop == self.cuts[-1]:
                kept.append(stop)
        return replace(self, cuts=kept)

    def first_line(self, number: int) -> int:
        """The number of a segment's first line."""
        before = (len(self.segment(earlier).splitlines()) for earlier in range(number))
        return self.header.first_line + sum(before)

    def line_of(self, number: int, row: int) -> int:
        """The number of the line on which a row of a segment begins."""
        text = without_comments(self.segment(number), self.header)[0]
        return self.first_line(number) + lines.line_of_row(text, self.header, row)


class _Piece(NamedTuple):
    """A parsed segment. Its `table` is an Arrow table, or the name of one in scratch."""

    n_rows: int
    n_commented: int
    table: Any
    dtypes: dict[str, np.dtype[Any] | None]
    counts: dict[str, int]
    non_numbers: dict[str, NonNumbers]
    extremes: dict[str, list[int]]


class TextSource(RangeSource):
    """A text table. It stays in memory if it has at most `held_bytes`, else in scratch space.

    Converting cells costs far more than finding them. So if a sample of a larger file leaves no
    doubt which columns hold numbers, parsing `may_wait` until it is known which are used. A scratch
    copy of the file is dropped once it is parsed, so `reopen` gives it anew with more text.
    """

    def __init__(
        self, location: Location, header: Header, reopen: _Reopen, held_bytes: int, may_wait: bool
    ) -> None:
        self.label, file = str(location), _Segments.cut(location, header)
        self._reopen = None if header.is_typed or header.decimal == "," else reopen
        self._fingerprint = digest(
            [location.fingerprint(), header.columns, header.offset, header.has_comments]
        )
        self.in_memory = file.info["size"] <= held_bytes
        self._scratch = None if self.in_memory else Scratch(for_workers=True)
        if self._scratch:
            self._scratch.check_workers()
        self._unparsed: _Segments | None = file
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
            # A second request, or one for most columns, parses them all, to avoid a third parse.
            wants_few = not self._parsed and 2 * len(names) < len(self.columns)
            if self._unparsed.location.info() != self._unparsed.info:
                raise _changed(self._unparsed.location)
            self._parse(self._unparsed, list(dict.fromkeys(names) if wants_few else self.columns))

    def blocks(self, names: Sequence[str], bounds: Array) -> Blocks[Table]:
        self.prepare(names)  # Otherwise every task would parse the file.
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

    def _parse(self, file: _Segments, names: list[str], *, may_turn_text: bool = False) -> None:
        if (pieces := self._pieces(file, names, check_quotes=len(file.cuts) > 2)) is None:
            pieces = self._pieces(file := file.outside_quotes(), names) or []
        faults, texts = _judge_non_numbers(file, names, pieces, may_turn_text)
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
        self, file: _Segments, names: list[str], *, check_quotes: bool = False
    ) -> list[_Piece] | None:
        """Parse each segment. With `check_quotes`, give None if a cut may split a quoted cell."""
        load = partial(_parse_segment, file, names, self._scratch, check_quotes)
        # A decompressed copy is on this machine, where the parsing then stays.
        here = self.in_memory or file.location.original is not None
        label = f"Parsing {(file.location.original or file.location).name}"
        outcomes = collect(Blocks(len(file.cuts) - 1, load, in_memory=here), label=label)
        if None in outcomes:
            return None
        for number, outcome in enumerate(outcomes):
            if isinstance(outcome, LineError):
                line = file.first_line(number) + outcome.line
                raise ReadError(f"{self.label}: line {line} {outcome.fault}.")
        return [outcome for outcome in outcomes if isinstance(outcome, _Piece)]


def _is_predictable(file: _Segments) -> bool:
    """Whether, in a sample, each column has values and all are of the expected kind."""
    if file.header.is_typed:
        return True
    try:
        table, non_numbers = parse(
            file.sample(), file.header, list(filter(None, file.header.names))
        )
    except (LineError, pa.ArrowInvalid):
        return False
    return not non_numbers and all(cells.null_count < len(cells) for cells in table.columns)


def _parse_segment(
    file: _Segments, names: list[str], scratch: Scratch | None, check_quotes: bool, number: int
) -> _Piece | LineError | None:
    text, n_commented = without_comments(file.segment(number), file.header)
    if check_quotes and b'"' in text and text.count(b'"') % 2:
        return None
    try:
        table, non_numbers = parse(text, file.header, names)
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
    return _Piece(len(table), n_commented, kept, dtypes, counts, non_numbers, extremes)


def _judge_non_numbers(
    file: _Segments, names: list[str], pieces: list[_Piece], may_turn_text: bool
) -> tuple[dict[str, str], set[str]]:
    """The numeric columns that hold a few words, each with its error; and those that are text."""
    faults, texts, line_of = {}, set(), cache(file.line_of)
    for name in names:
        found = [
            (n, piece.non_numbers[name])
            for n, piece in enumerate(pieces)
            if name in piece.non_numbers
        ]
        fault = f"Column {name!r} of {file.location} holds numbers, but "
        largest = max(abs(end) for piece in pieces for end in piece.extremes.get(name, [0]))
        would_round = largest > EXACT_IN_FLOAT and _joint_type(name, pieces).kind == "f"
        has_labels = would_round or any(non_numbers.are_labels for _, non_numbers in found)
        if has_labels and may_turn_text and not file.header.is_typed:
            texts.add(name)
        elif would_round:
            faults[name] = f"{fault}no one type keeps all their digits. Leave the column out."
        elif found:
            number, first = found[0]
            words = sum(non_numbers.n_cells for _, non_numbers in found)
            numbers = sum(piece.counts[name] for piece in pieces)
            fault += f"line {line_of(number, first.row)} has {first.value[:40]!r}"
            fault += f", and {words - 1:,} more cells are not numbers" * (words > 1)
            are_few = numbers and words <= max(_MOST_NON_NUMBER_SHARE * numbers, 1)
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


def _read(location: Location, start: int, stop: int) -> bytes:
    text = location.read_bytes(start, stop) if stop > start else b""
    if text is None or len(text) != stop - start:
        raise _changed(location)
    return text


def _changed(location: Location) -> ReadError:
    return ReadError(f"{location} has changed since it was opened. Open it again.")


def _next_line(location: Location, size: int, offset: int) -> int:
    for length in (_USUAL_LINE_BYTES, MAX_LINE_BYTES):
        if end := _LINE_END.search(_read(location, offset, min(offset + length, size))):
            return offset + end.end()
        if offset + length >= size:
            return size
    raise ReadError(f"{location} has a line that {LINE_TOO_LONG}.")
