"""A segment of text as typed Arrow columns, with a record of the cells that are not numbers."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from csv import reader as csv_reader
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from daskdr.catalog.formats.detection import BLANKS, LINE_TOO_LONG, MAX_LINE_BYTES
from daskdr.catalog.formats.text import values
from daskdr.catalog.formats.text.values import NUMBER_NULLS, NonNumbers, is_number
from daskdr.catalog.source import Column
from daskdr.core.arrays import Array
from daskdr.core.jit import kernel

COMMENT = re.compile(r" *#(?!N/A)[^\r\n]*")

_BLOCK_BYTES = 2**20
_MINUS_0 = r"-0+([^\w.]|$)"
_SPACE, _TAB, _QUOTE, _LINE_FEED, _RETURN = b' \t"\n\r'


@dataclass(frozen=True)
class Header:
    """How to parse the rows, which begin at byte `offset`, on line `first_line`.

    The columns' types are first guesses, unless the file `is_typed`. A field that is no column has
    an empty name. `decimal` is None where either mark may turn up. In a `padded` column, an
    integer below the given one may have a leading zero. `quoted` text is kept as it is.
    """

    columns: tuple[Column, ...]
    delimiter: str
    offset: int
    first_line: int
    padded: Mapping[str, int] = field(default_factory=dict)
    quoted: Collection[str] = ()
    decimal: str | None = "."
    has_comments: bool = True
    is_typed: bool = False
    is_vizier: bool = False

    @property
    def names(self) -> list[str]:
        """The name of each field."""
        return [column.name for column in self.columns]

    def keeps_empty_rows(self, text: bytes) -> bool:
        """Empty cells are a masked row in ECSV, VizieR or a lone column, or if quoted."""
        is_marked = b'"",' in text and re.search(rb'(?m)^"",+\r?$', text) is not None
        return self.is_typed or self.is_vizier or len(self.columns) == 1 or is_marked

    def with_text(self, names: Collection[str]) -> Self:
        """With these columns read as text."""
        columns = (replace(c, dtype=np.dtype("O")) if c.name in names else c for c in self.columns)
        return replace(self, columns=tuple(columns))


class LineError(Exception):
    """A fault on a line, counted from 0 at the start of the parsed text."""

    def __init__(self, line: int, fault: str) -> None:
        super().__init__(line, fault)
        self.line, self.fault = line, fault


def parse(text: bytes, header: Header, names: Sequence[str]) -> tuple[Any, dict[str, NonNumbers]]:
    """The named columns of `text`, which has no comments. Each non-number is null, and reported."""
    if header.delimiter == BLANKS and _has_loose_blanks(text):
        text = _single_blanks(text)
    if b'"' in text:
        text = _check_quotes(text, header.delimiter)
    known = {column.name: column for column in header.columns}
    types = {n: pa.string() if known[n].width else values.arrow_type(known[n].dtype) for n in names}
    if (table := _read_tidy(text, header, types)) is None:
        table = _read_untidy(text, header)
    columns, non_numbers = {}, {}
    for name in names:
        cells, column = table[name], known[name]
        if column.width:
            cells = values.to_vectors(cells, column.dtype, column.width)
        elif column.is_text:
            is_exact = header.is_typed or name in header.quoted
            cells = cells if is_exact else values.trimmed(cells, values.TEXT_NULLS)
        elif cells.type == pa.string():
            cells, kind = values.trimmed(cells, NUMBER_NULLS), values.arrow_type(column.dtype)
            cells, non_numbers[name] = values.to_numbers(cells, kind, header.decimal)
        columns[name] = cells
    return pa.table(columns), {name: found for name, found in non_numbers.items() if found}


def split_rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """The first line, the line after the last, and the cells of each row that is not blank."""
    if delimiter == BLANKS:
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader, start = csv_reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield start, reader.line_num, [cell.strip() for cell in cells]
        start = reader.line_num


def without_comments(text: bytes, header: Header) -> tuple[bytes, int]:
    """`text` with its comments emptied, and how many of them have a field for each column."""
    if not header.has_comments or b"#" not in text:
        return text, 0
    comment = (r"[ \t]*+" * (header.delimiter == BLANKS) + COMMENT.pattern).encode()
    either = re.compile(rb"(?<![^\r\n])(%s)|" % comment + _quoted_cells(header.delimiter).pattern)
    found = (match[0].decode(errors="replace") for match in either.finditer(text) if match[1])
    rows = (cells for line in found for *_, cells in split_rows([line], header.delimiter))
    count = sum(len(cells) == len(header.columns) and any(map(is_number, cells)) for cells in rows)
    return either.sub(lambda match: b"" if match[1] else match[0], text), count


def line_of_row(text: bytes, header: Header, row: int) -> int:
    """The line on which a row of the parsed table begins."""
    lines = (n for n, cells in _numbered_rows(text, header) if len(cells) == len(header.columns))
    return next(islice(lines, row, None), 0)


def unclosed_quote(text: bytes, delimiter: str) -> int | None:
    """The offset of a quoted cell that never ends. Within a cell, as in 5", a quote opens none."""
    cells = _quoted_cells(delimiter).finditer(text)
    return next((cell.start() for cell in cells if not cell[2]), None)


def _quoted_cells(delimiter: str) -> re.Pattern[bytes]:
    edges = re.escape(" \t" if delimiter == BLANKS else delimiter).encode()
    return re.compile(rb'(?<![^%s\r\n]) *+("(?:[^"]++|"")*+("?))' % edges)


def _check_quotes(text: bytes, delimiter: str) -> bytes:
    """`text` without padding before its quoted cells, where Arrow would not see the quotes."""
    # Arrow would take all the remaining rows for the content of an unclosed cell.
    if text.count(b'"') % 2 and (start := unclosed_quote(text, delimiter)) is not None:
        line = len(text[: start + 1].splitlines()) - 1
        raise LineError(line, "opens a quote that is never closed")
    is_padded = delimiter != BLANKS and b' "' in text
    return _quoted_cells(delimiter).sub(rb"\1", text) if is_padded else text


def _has_loose_blanks(text: bytes) -> bool:
    blank = np.frombuffer(text, np.uint8) <= ord(" ")
    is_doubled = bool((blank[1:] & blank[:-1]).any() or blank[:1].any())
    return is_doubled or b"\t" in text or text[-1:] == b" "


def _single_blanks(text: bytes) -> bytes:
    """`text` with no blanks at either end of a line and one between cells, as Arrow needs."""
    out = np.empty(len(text), np.uint8)
    return out[: _squeeze(np.frombuffer(text, np.uint8), out)].tobytes()


@kernel
def _squeeze(text: Array, out: Array) -> int:
    length = 0
    line_start, gap, quoted, in_quotes = True, False, False, False
    for octet in text:
        if in_quotes:
            in_quotes = octet != _QUOTE
        elif octet == _SPACE or octet == _TAB:  # noqa: SIM109  # Numba compiles this faster.
            gap = True
            continue
        elif octet == _LINE_FEED or octet == _RETURN:  # noqa: SIM109
            line_start, gap = True, False
        else:
            if gap and not line_start:
                out[length] = _SPACE
                length += 1
            if gap or line_start:
                quoted = octet == _QUOTE
            in_quotes = quoted and octet == _QUOTE
            line_start, gap = False, False
        out[length] = octet
        length += 1
    return length


def _read(text: bytes, header: Header, types: dict[str, Any], on_ragged: Any = None) -> Any:
    """The columns that have `types`; if none has, all the columns as text."""
    names = [name or f"\0{number}" for number, name in enumerate(header.names)]
    block = max(len(text), 1) if on_ragged or len(names) > 1000 else _BLOCK_BYTES
    return csv.read_csv(
        pa.BufferReader(text or b"\n"),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=block),
        csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=b'"' in text,
            invalid_row_handler=on_ragged,
        ),
        csv.ConvertOptions(
            column_types={name: types.get(name, pa.string()) for name in names},
            include_columns=list(types),
            null_values=NUMBER_NULLS,
            decimal_point=header.decimal or ".",
        ),
    )


def _read_tidy(text: bytes, header: Header, types: dict[str, Any]) -> Any:
    """The columns in their expected types; None if a cell or a line needs more care."""
    if not all(header.names):
        return None
    try:
        table = _read(text, header, types)
    except pa.ArrowInvalid:
        return None
    lows = {n: pc.min(table[n]).as_py() or 0 for n in types if pa.types.is_integer(types[n])}
    signed = min(lows.values(), default=1) <= 0 and pc.match_substring_regex(text, _MINUS_0).as_py()
    if short := [n for n, low in lows.items() if low < header.padded.get(n, 1 if signed else low)]:
        table = _read(text, header, types | dict.fromkeys(short, pa.string()))
    numbers = (cells for cells in table.columns if cells.type != pa.string())
    if header.keeps_empty_rows(text) or not all(cells.null_count for cells in numbers):
        return table
    blank_row = rb'\n[%s \t"]+[\r\n]' % re.escape(header.delimiter).encode()
    return None if re.search(blank_row, b"\n%s\n" % text.replace(b"\r", b"\n")) else table


def _read_untidy(text: bytes, header: Header) -> Any:
    """Every cell as text, without rules and blank rows."""
    text = text.decode(errors="replace").rstrip("\x1a").encode()
    try:
        table = _read(text, header, {}, lambda r: "skip" if _is_filler(r.text, header) else "error")
    except pa.ArrowInvalid:
        _raise_ragged(text, header)
        raise
    filled = [pc.not_equal(pc.utf8_trim_whitespace(cells), "") for cells in table.columns]
    for name, cells in zip(header.names, filled, strict=True):
        if not name and (row := pc.index(cells, True).as_py()) >= 0:
            raise LineError(line_of_row(text, header, row), "has more fields than there are names")
    return table if header.keeps_empty_rows(text) else table.filter(reduce(pc.or_, filled))


def _is_filler(line: str, header: Header) -> bool:
    return not line.strip(f" \t\r\n-=+{header.delimiter}")


def _numbered_rows(text: bytes, header: Header) -> Iterator[tuple[int, list[str]]]:
    lines = [line.decode(errors="replace") for line in text.splitlines(keepends=True)]
    for line, _, cells in split_rows(lines, header.delimiter):
        if len(cells) == len(header.names) or not _is_filler(lines[line], header):
            yield line, cells


def _raise_ragged(text: bytes, header: Header) -> None:
    for number, line in enumerate(text.splitlines()):
        if len(line) > MAX_LINE_BYTES:
            raise LineError(number, LINE_TOO_LONG)
    for number, cells in _numbered_rows(text, header):
        if (n := len(cells)) != (width := len(header.columns)):
            cause = "the file may be truncated" if n < width else "quote any delimiter in a cell"
            raise LineError(number, f"should have {width} fields but has {n}; {cause}")
