"""What the first lines of delimited text say: its delimiter, columns and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, islice
from typing import NamedTuple, NoReturn

from daskdr.catalog.formats.detection import BLANKS, PROSE, FileOptions, check_names, first_lines
from daskdr.catalog.formats.text.lines import COMMENT, Header, split_rows
from daskdr.catalog.formats.text.values import guess_type, is_name, is_number, is_word
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column
from daskdr.errors import ReadError, ignoring_warnings, listed, option, warn

_SAMPLE_ROWS = 200
_DELIMITERS = ("\t", ";", "|", ",", BLANKS)
_RULE = re.compile(r"[-=+|;,\s]*[-=]{3}[-=+|;,\s]*|(\d*[NS]\t)+\d*[NS]\s*")  # Or RDB's types.
_NAMES_MARK = re.compile(r"(?i)^\s*#+( *(columns|fields|names):)?")
_ROW_LABEL = "row_id"


class _Row(NamedTuple):
    line: int
    end: int
    cells: list[str]

    @property
    def numbers(self) -> int:
        return sum(map(is_number, self.cells))


def find_header(location: Location, options: FileOptions) -> Header:
    """The header of CSV, TSV or space-separated text, as far as `options` leave it open."""
    head = _Head(location, options)
    cells, units, start = head.names_and_units()
    body = [row for row in head.rows if row.line >= start]
    width = _usual_width(body) or len(cells)
    sample = [[row.cells[i] for row in body if len(row.cells) == width] for i in range(width)]
    # Bars or delimiters at the ends of each line enclose no column.
    names = [
        cell or (f"col{i + 1}" if i else _ROW_LABEL) * any(column)
        for i, (cell, column) in enumerate(zip([*cells, *[""] * width], sample, strict=False))
    ]
    if len(cells) > width or any(names[len(cells) :]):
        where = option("header") if isinstance(options.header, tuple) else f"line {start}"
        line = next(row.line for row in body if len(row.cells) == width) + 1
        raise ReadError(
            f"{location} is ambiguous: {where} has {len(cells)} names, but line {line} has {width} "
            f"fields. Give every column one name, or pass {option('header')}."
        )
    check_names([name for name in names if name], location)
    quoted, bare = head.quoting(names, body)
    columns = tuple(
        Column(name, guess_type(c, name in quoted, bare and name != _ROW_LABEL), unit=unit or None)
        for name, c, unit in zip(names, sample, [*units, *[""] * width], strict=False)
    )
    # Numbers that zeros fill out all have one length.
    lengths = ({len(cell) for cell in column if is_number(cell)} for column in sample)
    padded = {
        column.name: 10 ** (min(n, default=20) - 1)
        for column, n in zip(columns, lengths, strict=True)
        if column.dtype.kind == "i" and len(n) < 2 < min(n, default=20)
    }
    decimal = _decimal_mark(body, head.delimiter, location)
    found = Header(columns, head.delimiter, head.offsets[start], start + 1, padded, quoted, decimal)
    return replace(found, has_comments=options.has_comments, is_vizier=head.is_vizier)


class _Head:
    """The first lines of a file, and their rows under the delimiter that suits them best."""

    def __init__(self, location: Location, options: FileOptions) -> None:
        self.location, self.stated = location, options.header
        line = self.stated if isinstance(self.stated, int) else 0
        self.lines, self.offsets = first_lines(location, beyond=line)
        if line:
            names = [_NAMES_MARK.sub("", text) for text in self.lines[line - 1 : line]]
            self.lines[:line] = [""] * (line - 1) + names
        self.comments = {
            number: _NAMES_MARK.sub("", text)
            for number, text in enumerate(self.lines)
            if options.has_comments and number >= line and COMMENT.match(text)
        }
        self.is_vizier = any(re.match(r"(Table|Column)\t", text) for text in self.comments.values())
        texts = ["" if number in self.comments else text for number, text in enumerate(self.lines)]
        marks = [options.delimiter] if options.delimiter else _DELIMITERS
        found = {mark: list(islice(_rows(texts, mark), _SAMPLE_ROWS)) for mark in marks}
        self.delimiter = max(marks, key=lambda mark: self._fitness(found[mark], mark))
        if not (rows := found[self.delimiter]) or (line and rows[0].line != line - 1):
            lack = f"line {line} has no names" if line else "it has only comments and blank lines"
            raise ReadError(f"{location} holds no table: {lack}.")
        self.rules = {row.line for row in rows if _RULE.fullmatch(self.lines[row.line])}
        self.rows = [row for row in rows if row.line not in self.rules] or rows
        self.width = _usual_width(self.rows)

    def names_and_units(self) -> tuple[list[str], list[str], int]:
        """The names, any units, and the line after them."""
        numbered = [f"col{number + 1}" for number in range(self.width)]
        if self.stated is False or isinstance(self.stated, tuple):
            return list(self.stated or numbered), [], self.rows[0].line
        if self.stated:
            return self._under(0)
        top = next(n for n, row in enumerate(self.rows) if len(row.cells) == self.width)
        while self._is_title(top):
            top += 1
        first, above = self.rows[top], self.rows[top - 1] if top else None
        commented = self._commented(first, self.delimiter)
        over_numbers = self._over_numbers(top)
        quotes = [self.lines[row.line].count('"') for row in self.rows[top:]]
        is_named = any(map(is_name, over_numbers)) or quotes[0] >= 2 * self.width > quotes[-1]
        is_named &= not (above and above.end == first.line and _are_units(first.cells))
        if is_named and not (commented and 2 * first.numbers >= self.width):
            return self._under(top)
        if above and not (commented and len(above.cells) == 1):
            return self._under(top - 1)
        if not over_numbers and all(is_name(c) or not re.search(r"\d", c) for c in first.cells):
            return self._refuse([commented[-1], first]) if commented else self._under(top)
        if commented:
            names, *others = {tuple(row.cells): row for row in commented}.values()
            if competing := [row for row in others if not _are_units(row.cells)]:
                self._refuse([names, *competing])
            return names.cells, self._units(others[0].cells) if others else [], first.line
        whole = [cell for cell in self._over_numbers(top, r"\.") if cell.isdecimal()]
        if len(set(whole)) == len(over_numbers) > 1:
            is_count = all(cell == str(n) for n, cell in enumerate(filter(None, first.cells)))
            return self._under(top) if is_count else self._refuse([first])  # pandas counts so.
        warn(
            f"{self.location} has no line of {self.width} names, so its columns are col1 to "
            f"col{self.width}. To name them, pass {option('header')}."
        )
        return numbered, [], first.line

    def quoting(self, names: list[str], body: list[_Row]) -> tuple[set[str], bool]:
        """The columns always in quotes, unless everything is; and whether any number has none."""
        texts = ("".join(self.lines[row.line : row.end]).strip("\r\n") for row in body)
        mark = None if self.delimiter == BLANKS else self.delimiter
        rows = [re.sub(r'("[^"]*")+', '"', text).split(mark) for text in texts]
        kinds = [{*column} - {""} for column in zip(*rows, strict=False)]
        is_uniform = self.lines[self.rows[0].line][0] == '"' and all(k <= {'"'} for k in kinds)
        quoted = compress(names, (kind == {'"'} and not is_uniform for kind in kinds))
        return set(quoted), any(is_number(cell) for kind in kinds for cell in kind)

    def _under(self, top: int) -> tuple[list[str], list[str], int]:
        """The names of this row, with the line of units and the rule that may follow them."""
        names, body = self.rows[top], self.rows[top + 1 :]
        cells, units, end = names.cells, [], names.end
        if body and not body[0].numbers and len(body[0].cells) == len(cells):
            words = set(filter(is_name, self._over_numbers(top + 1)))
            is_ruled = body[0].end in self.rules and end not in self.rules
            is_void = set(body[0].cells) <= {"", "-"}
            are_units = is_ruled or is_void or (bool(words) and _are_units(body[0].cells))
            if len(words) > 1 and not (are_units or self.stated):
                self._refuse([names, body[0]])
            if len(words) > 1 or are_units:
                units, end = self._units(body[0].cells), body[0].end
        if body and len(cells) == _usual_width(body) - 1 and any(row.cells[-1] for row in body):
            # R's write.table and pandas give the row labels no name.
            starts = {self.lines[row.line][0] for row in [names, *body]}
            is_count = all(row.cells[0] == str(number) for number, row in enumerate(body))
            if self.stated or starts == {'"'} or (is_count and self.lines[names.line][0] == " "):
                cells = [_ROW_LABEL, *cells]
        return cells, units, end + (end in self.rules)

    def _over_numbers(self, top: int, pattern: str = "") -> list[str]:
        """A row's cells that stand over columns of numbers, which match `pattern`."""
        cells, below = self.rows[top].cells, self.rows[top + 1 :]
        rows = [row.cells for row in below if len(row.cells) == len(cells) and row.numbers]
        return [
            cell
            for cell, column in zip(cells, zip(*rows, strict=True), strict=False)
            if (numbers := list(filter(is_number, column)))
            and len(numbers) > sum(map(is_word, column))
            and all(re.search(pattern, number) for number in numbers)
        ]

    def _is_title(self, top: int) -> bool:
        """Whether a row over the names is padded with delimiters, or set apart by a gap."""
        row, below = self.rows[top], self.rows[min(top + 1, len(self.rows) - 1)]
        is_padded = not row.cells[-1] and sum(map(bool, row.cells)) < sum(map(bool, below.cells))
        return (
            (is_padded or below.line > row.end)
            and not below.numbers
            and 2 * sum(map(is_name, cells := self._over_numbers(top + 1))) > len(cells)
            and not _are_units(below.cells)
        )

    def _commented(self, first: _Row, delimiter: str) -> list[_Row]:
        """The comments above a row that could name its cells."""
        return [
            _Row(number, number + 1, row.cells)
            for number, text in self.comments.items()
            if number < first.line
            for row in _rows([text], delimiter)
            if len(row.cells) == len(first.cells)
            and any(map(is_name, row.cells))
            and not is_number(row.cells[0])
            and not (
                first.numbers and list(map(is_name, row.cells)) == list(map(is_name, first.cells))
            )
            and not (delimiter == BLANKS and any(map(PROSE.fullmatch, row.cells)))
        ]

    def _units(self, cells: list[str]) -> list[str]:
        """The units without their brackets, which in VizieR's files mean a logarithm."""
        bare = (re.sub(r"^\[(.*)\]$", r"dex(\1)" if self.is_vizier else r"\1", c) for c in cells)
        return [re.sub(r"^\((.*)\)$|\(-\)", r"\1", cell).strip("-") for cell in bare]

    def _refuse(self, rows: list[_Row]) -> NoReturn:
        readings = [f"{option('header', row.line + 1)} for {listed(row.cells)}" for row in rows]
        raise ReadError(
            f"{self.location} is ambiguous about which line names the columns. Pass "
            f"{'; or '.join(readings)}; or {option('header', 'none')} if none does."
        )

    def _fitness(self, rows: list[_Row], delimiter: str) -> tuple[float, ...]:
        """How well a delimiter explains the rows; the largest is best."""
        if (width := _usual_width(rows)) < 2:
            return (0, delimiter == "," and bool(rows))
        regular = [row for row in rows if len(row.cells) == width]
        has_names = not regular[0].numbers or bool(self._commented(regular[0], delimiter))
        numbers = [row.numbers for row in regular[:20]]
        share = sum(numbers) / len(numbers) / width * len(regular) / len(rows)
        return (1, any(numbers), has_names, delimiter != BLANKS, share)


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[_Row]:
    # Under the wrong delimiter, a long line is one cell that exceeds csv's limit.
    with suppress(csv.Error):
        yield from (_Row(*row) for row in split_rows(lines, delimiter))


def _usual_width(rows: Sequence[_Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0] if rows else 0


def _are_units(cells: list[str]) -> bool:
    """Whether most words are in brackets or are units. Single letters may well be names."""
    from astropy.units import Unit, UnrecognizedUnit

    words = list(filter(is_name, cells))
    units = [word for word in words if re.search(r"[a-zA-Z]{2}|[/[(]", word)]
    with ignoring_warnings():
        known = [not isinstance(Unit(u, parse_strict="silent"), UnrecognizedUnit) for u in units]
    return 2 * sum(ok or u[0] in "[(" for u, ok in zip(units, known, strict=True)) > len(words)


def _decimal_mark(body: list[_Row], delimiter: str, location: Location) -> str | None:
    numbers = [(row, cell) for row in body for cell in row.cells if "," in cell or "." in cell]
    commas = [(row, cell) for row, cell in numbers if "," in cell and is_number(cell)]
    points = sum("." in cell and is_number(cell) for _, cell in numbers)
    if len(commas) <= points:
        return None if delimiter == ";" and not points else "."
    if delimiter != ";" and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", c) for _, c in commas):
        row, cell = commas[0]
        raise ReadError(
            f"{location} is ambiguous: the comma of {cell!r} on line {row.line + 1} may mark "
            "decimals or thousands. Write the numbers with a decimal point."
        )
    return ","
