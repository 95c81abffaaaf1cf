"""A text file's rows, cut at line starts into stretches that can be parsed side by side."""

import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

from daskdr.catalog.formats.detection import LINE_TOO_LONG, MAX_LINE_BYTES
from daskdr.catalog.formats.text.lines import Header, line_of_row, unclosed_quote, without_comments
from daskdr.catalog.locations import Location
from daskdr.engine.scheduling import block_bytes
from daskdr.errors import ReadError

_LINE_END = re.compile(rb"\r\n|\n|\r(?=.)", re.DOTALL)
_USUAL_LINE_BYTES = 2**14
_MOST_SAMPLES = 64
_SAMPLE_BYTES = 2**16


@dataclass(frozen=True)
class TextFile:
    """The rows between each two `cuts`, which are offsets, make a stretch."""

    location: Location
    header: Header
    cuts: list[int]
    info: dict[str, Any]
    """The file's size and dates when it was cut."""

    @classmethod
    def cut(cls, location: Location, header: Header) -> Self:
        """Cut evenly, up to half a block apart."""
        info = location.info() or {}
        start, size = header.offset, info["size"]
        count = -(-(size - start) // (block_bytes() // 2 + 1))
        guesses = [start + (size - start) * number // count for number in range(1, count)]
        inner = location.map(partial(_next_line, location, size), guesses)
        return cls(location, header, [start, *sorted(set(inner) - {start, size}), size], info)

    @property
    def count(self) -> int:
        """The number of stretches."""
        return len(self.cuts) - 1

    def check_unchanged(self) -> None:
        """Refuse a file that was written to after it was cut."""
        if self.location.info() != self.info:
            raise _changed(self.location)

    def stretch(self, number: int) -> bytes:
        """The text of a stretch."""
        return _read(self.location, *self.cuts[number : number + 2])

    def sample(self) -> bytes:
        """The first lines of stretches throughout the file."""

        def first_lines(span: tuple[int, int]) -> bytes:
            start, stop = span
            end = _next_line(self.location, stop, min(start + _SAMPLE_BYTES, stop))
            return _read(self.location, start, end)

        spans = list(pairwise(self.cuts))[:: -(-self.count // _MOST_SAMPLES)]
        return without_comments(b"".join(self.location.map(first_lines, spans)), self.header)[0]

    def outside_quotes(self) -> Self:
        """Without the cuts that fall within a quoted cell."""
        kept, is_open = self.cuts[:1], False
        for number, stop in enumerate(self.cuts[1:]):
            text = without_comments(b'"' * is_open + self.stretch(number), self.header)[0]
            is_open = unclosed_quote(text, self.header.delimiter) is not None
            if not is_open or stop == self.cuts[-1]:
                kept.append(stop)
        return replace(self, cuts=kept)

    def first_line(self, number: int) -> int:
        """The number of a stretch's first line."""
        before = (len(self.stretch(earlier).splitlines()) for earlier in range(number))
        return self.header.first_line + sum(before)

    def line_of(self, number: int, row: int) -> int:
        """The number of the line on which a row of a stretch begins."""
        text = without_comments(self.stretch(number), self.header)[0]
        return self.first_line(number) + line_of_row(text, self.header, row)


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
