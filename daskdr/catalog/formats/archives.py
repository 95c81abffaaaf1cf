"""What archives put around a table: other tables, a ReadMe, or a rule that marks its columns."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, islice, pairwise
from typing import IO

from daskdr.catalog.formats.detection import choose_numbered, scratch_copy
from daskdr.catalog.locations import Location
from daskdr.errors import ReadError, warn

_HEAD_BYTES = 2**16
_LINES_PER_WRITE = 10_000
_TABLE = re.compile(rb"(?m)^#Table\t(.*?):?\s*$")
_DESCRIPTION = re.compile(
    r"(?im)^Byte-(?:by|per)-byte Description of[ a-z]*:(.*(?:\n(?![-=]{6}).*)*)"
    r"((?:\n[-=]{6}.*(?:\n(?![-=]{6}).*)+){2}\n[-=]{6}.*)"
)


def warn_of_overflow(location: Location) -> None:
    """Say that a query's result is incomplete."""
    warn(
        f"{location} is incomplete: the archive cut the result off at its limit on rows "
        "(OVERFLOW). Ask again with a higher limit."
    )


def vizier_table(location: Location, table: str | int | None) -> Location | None:
    """The chosen table of a VizieR export, as a file. None if this is no such export."""
    if not _TABLE.search(location.read_bytes(0, _HEAD_BYTES) or b""):
        return None

    def comments() -> dict[int, bytes]:
        with location.open(seekable=False) as file:
            return {number: line for number, line in enumerate(file) if line.startswith(b"#")}

    found = location.attempt(comments)
    if any(re.match(rb"#INFO.*(OVERFLOW|truncated)", line) for line in found.values()):
        warn_of_overflow(location)
    starts = {number: match[1] for number, line in found.items() if (match := _TABLE.match(line))}
    names = dict(enumerate(name.decode(errors="replace") for name in starts.values()))
    # VizieR writes the table J/A+A/1/2/main as J_A_A_1_2_main.
    if table is not None and table not in names.values():
        table = re.sub(r"\W", "_", str(table))
    chosen = choose_numbered(names, table, location)
    if len(starts) == 1:
        return location
    start, stop = [*starts, None][chosen : chosen + 2]
    return scratch_copy(location, partial(_lines, start, stop))


def with_tabs(location: Location) -> Location:
    """A copy with tabs between the columns that the dashes on the second line mark out."""

    def blocks(file: IO[bytes]) -> Iterator[bytes]:
        lines = (line.decode("utf-8-sig", "replace").rstrip() for line in file)
        top = list(islice(lines, 2))
        starts = [dashes.start() for dashes in re.finditer(r"[-=]+", top[-1])]
        spans = list(pairwise([0, *starts[1:], None]))
        rows = ("\t".join(line[a:b].strip() for a, b in spans) + "\n" for line in chain(top, lines))
        return _joined(map(str.encode, rows))

    return scratch_copy(location, blocks)


def cds_description(location: Location) -> str | None:
    """The part of the ReadMe beside a file that gives its columns, if there is one."""
    file = location.original or location
    if file.query or re.search(r"\.[ct]sv\b", file.name):
        return None
    name = re.sub(r"(\.\d{2,3})?(\.(gz|bz2|xz))?$", "", file.name)  # CDS numbers a table's parts.
    # A store may refuse to say whether a file that we did not ask for exists.
    with suppress(ReadError):
        stored = file.sibling("ReadMe").read_bytes() or file.sibling("ReadMe.txt").read_bytes()
        readme = (stored or b"").decode(errors="replace")
        for files, columns in _DESCRIPTION.findall(readme.replace("\r\n", "\n")):
            if any(fnmatchcase(name, each) for each in re.split(r"[\s,]+", files)):
                return f"Byte-by-byte Description of file: {name}{columns}\n"
    return None


def _lines(start: int | None, stop: int | None, file: IO[bytes]) -> Iterator[bytes]:
    yield b"\n" * (start or 0)  # Messages then give the line numbers of the whole file.
    yield from _joined(islice(file, start, stop))


def _joined(lines: Iterator[bytes]) -> Iterator[bytes]:
    while block := b"".join(islice(lines, _LINES_PER_WRITE)):
        yield block
