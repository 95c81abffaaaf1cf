"""Which format a file is in, and which of its tables to read.

The first bytes decide the format, since archives' suffixes often mislead.
"""

import bz2
import gzip
import lzma
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import IO, Any, Self, TypeAlias

from daskdr.catalog.locations import Location
from daskdr.catalog.scratch import Scratch
from daskdr.errors import InputError, ReadError, listed, option

HeaderOption: TypeAlias = int | str | Sequence[str] | None

BLANKS = " "
"""The delimiter that stands for any run of spaces and tabs."""
PROSE = re.compile(r"by|of|the|in|on|at|to|for|from|with|and|are|is|=|\w+:")
"""Words that show a comment to be a remark, and no line of names."""
MAX_LINE_BYTES = 16 * 2**20
LINE_TOO_LONG = f"is over {MAX_LINE_BYTES >> 20} MiB long, the limit"
DELIMITED = ("text", "csv", "tsv", "fixed_width_two_line")
READ_WHOLE = ("cds", "daophot", "ipac", "mesa", "mrt")
FORMATS = (*DELIMITED, "ecsv", "sextractor", *READ_WHOLE, "votable", "fits", "hdf5", "parquet")

_HEAD_BYTES = 2**16
_MAX_HEAD_BYTES = 4 * MAX_LINE_BYTES
_COPY_BYTES = 2**22
_FEW_ROWS = 20
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_BINARY_SIGNATURES = {"parquet": b"PAR1", "fits": b"SIMPLE  =", "hdf5": b"\x89HDF"}
_TEXT_SIGNATURES = {
    "ecsv": rb"\s*# %ECSV",
    "votable": rb"(?s)\s*(?=<).*?<(\w+:)?VOTABLE",
    "ipac": rb"(\\.*\n| *\n)*+\|.*\| *\n(\|.*\n)*+ ",
    "daophot": rb"(#.*\n)*?#N .*\n#U .*\n#F ",
    "mesa": rb" *1( +\d+)* *\n.*\n.*\n *\n *1( +\d+)* *\n *[A-Za-z]",
    "cds": rb"(?s)(.*?\n)?Byte-by-byte Description",
}
_SEXTRACTOR = re.compile(
    rb"(#.*\n)*?(?P<numbered># *1 +[A-Za-z].*\n(# *\d+ +[A-Za-z].*\n)++)"
    rb"(?P<remarks>(#.*\n|[-= ]*\n)*+)(?!.*[,;|])(?P<row>(.* )?[-+.\d].*)"
)
_NUMBERED_SENTENCE = re.compile(r"# *\d+ +[A-Za-z][a-z]* [A-Za-z]")
_SUFFIXES = {
    "parquet": ("parquet", "pq", "parq"),
    "fits": ("fits", "fit", "fts"),
    "hdf5": ("h5", "hdf5", "hdf", "he5", "nc", "nc4"),
    "votable": ("vot", "votable", "xml"),
    "text": ("csv", "tsv", "ecsv", "tab", "txt", "dat", "tbl", "ipac", "cat"),
}
# Parquet compresses within the file, and some writers name the codec last.
_CODEC_SUFFIX = r"\.(gz|bz2|xz)$|(?<=\.parquet)\.(gzip|snappy|zstd?|lz4|brotli)$"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": BLANKS, "\\s+": BLANKS}
MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class FileOptions:
    """What the user stated about a file. `header` is a line, the names, or False for no names."""

    table: str | int | None = None
    format: str | None = None
    delimiter: str | None = None
    header: int | tuple[str, ...] | None = None
    texts: frozenset[str] = frozenset()
    """Columns of delimited text that stay as they are spelt."""

    @classmethod
    def checked(
        cls, table: str | int | None, format: str | None, delimiter: Any, header: HeaderOption
    ) -> Self:
        """The options of `open_catalog`, each in one spelling."""
        kind = None if format is None else str(format).lower().removeprefix("ascii.")
        if kind not in (None, *FORMATS):
            raise InputError(f"{option('format')} is one of {', '.join(FORMATS)}; not {format!r}.")
        is_stated = delimiter is not None or header is not None
        if is_stated and (kind := kind or "text") not in DELIMITED:
            raise InputError(
                f"{option('delimiter')} and {option('header')} do not apply to {kind} files."
            )
        mark = _DELIMITER_NAMES.get(str(delimiter), delimiter)
        if mark is not None and not (isinstance(mark, str) and re.fullmatch(r"[\t -!#-~]", mark)):
            raise InputError(
                f"{option('delimiter')} is one character, 'tab' or 'space'; not {delimiter!r}."
            )
        return cls(table, kind, mark or {"csv": ",", "tsv": "\t"}.get(str(kind)), _header(header))

    @property
    def has_comments(self) -> bool:
        """Whether a line that begins with # is a comment."""
        return self.format not in ("csv", "tsv")


def _header(header: HeaderOption) -> int | tuple[str, ...] | None:
    if header is False or header == "none":
        return False
    if header is None or (isinstance(header, int) and header > 0):
        return header and int(header)
    if isinstance(header, list | tuple) and header and all(isinstance(n, str) for n in header):
        return tuple(header)
    raise InputError(
        f"{option('header')} is the number of the line of names, counted from 1; or a list of "
        f"names; or 'none'. It cannot be {header!r}."
    )


def format_by_suffix(name: str) -> str | None:
    """The format that a file's name suggests."""
    suffix = re.sub(_CODEC_SUFFIX, "", name.lower()).rpartition(".")[2]
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def binary_format(head: bytes) -> str | None:
    """The binary format whose signature these first bytes of a file begin with."""
    return next(
        (kind for kind, start in _BINARY_SIGNATURES.items() if head.startswith(start)), None
    )


def detect(location: Location) -> tuple[str, Location]:
    """A file's format, and the file itself or a scratch copy that can be read at any offset."""
    if not location.serves_ranges():
        location = scratch_copy(location, partial(_blocks, nullcontext))
    head = location.read_bytes(0, _HEAD_BYTES)
    if head and (opener := _COMPRESSIONS.get(head[:3])):
        location = scratch_copy(location, partial(_blocks, opener))
        head = location.read_bytes(0, _HEAD_BYTES)
    if not head:
        raise ReadError(f"{location} is {'missing' if head is None else 'empty'}.")
    if head.startswith((b"CDF\x01", b"CDF\x02", b"CDF\x05")):
        raise ReadError(f"{location} is classic NetCDF. Pass xarray.open_dataset(...) instead.")
    if kind := binary_format(head):
        return kind, location
    if len(head) == _HEAD_BYTES and not re.search(rb"[\r\n] *[-+.\d]+[,;\t]", head[-4096:]):
        # The rows may not have begun, and a format may show only at the end of its header.
        head = location.read_bytes(0, _COPY_BYTES) or b""
    text = head.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    for kind, signature in _TEXT_SIGNATURES.items():
        if re.match(signature, text):
            return kind, location
    if _is_sextractor(text):
        return "sextractor", location
    if re.match(rb"(?i)\s*<(!DOCTYPE +)?html\b", text):
        raise ReadError(
            f"{location} is a web page, such as a listing or a request to log in. Give the "
            "catalog's own file."
        )
    if _has_blank_cells(text[:_HEAD_BYTES].decode(errors="replace").split("\n")[:-1]):
        return "fixed_width_two_line", location
    return format_by_suffix((location.original or location).name) or "text", location


def choose_table(names: Sequence[str], table: str | int | None, file: object) -> str:
    """The name that `table` asks for, in any letter case or by position; or the only one."""
    if not names:
        raise ReadError(f"{file} holds no table.")
    listing = listed(names, 20)
    if table is None:
        if len(names) == 1:
            return names[0]
        raise ReadError(
            f"{file} holds {len(names)} tables: {listing}. Choose one with {option('table')}."
        )
    wanted = str(table).strip("/")
    matches = [name for name in names if name == wanted] or [
        name for name in names if name.casefold() == wanted.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if not matches and wanted.isdecimal() and int(wanted) < len(names):
        return names[int(wanted)]
    raise ReadError(f"{file} has no table {table!r}. Its tables are: {listing}.")


def choose_numbered(names: Mapping[int, str | None], table: str | int | None, file: object) -> int:
    """The number of the table that `table` asks for, where names may be absent or repeated."""
    if str(table).isdecimal() and int(str(table)) not in names:
        raise ReadError(f"{file} has no table numbered {table}; try one of {list(names)}.")
    if str(table).isdecimal():
        return int(str(table))
    counts = Counter(names.values())
    numbers = {name if name and counts[name] == 1 else str(n): n for n, name in names.items()}
    return numbers[choose_table(list(numbers), table, file)]


def check_names(names: Sequence[str], file: object) -> None:
    """Refuse a table with no columns, too many, or two of one name."""
    if not names:
        raise ReadError(f"{file} has no columns.")
    if len(names) > MAX_COLUMNS:
        raise ReadError(f"{file} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ReadError(f"{file} has {count} columns named {name!r}. Rename all but one.")


def first_lines(location: Location, beyond: int = 0) -> tuple[list[str], list[int]]:
    """Enough lines to hold some rows after line `beyond`, and the offset at which each begins."""
    size = 2 * _HEAD_BYTES
    while True:
        head = location.read_bytes(0, size) or b""
        if b"\0" in head[:4096]:
            raise ReadError(f"{location} is neither a known format nor UTF-8 text.")
        lines = head.splitlines(keepends=True)
        if max(map(len, lines), default=0) > MAX_LINE_BYTES:
            raise ReadError(f"{location} has a line that {LINE_TOO_LONG}.")
        if len(head) == size:
            lines.pop()
        filled = sum(line.lstrip()[:1] not in b"#" for line in lines[beyond:])
        if len(head) < size or filled >= _FEW_ROWS or size >= _MAX_HEAD_BYTES:
            texts = [line.decode("utf-8-sig", "replace") for line in lines]
            return texts, list(accumulate(map(len, lines), initial=0))
        size *= 2


def scratch_copy(location: Location, blocks: Callable[[IO[bytes]], Iterable[bytes]]) -> Location:
    """A file in scratch space that holds the `blocks` of this one, and goes by its name."""
    scratch = Scratch(for_workers=True)
    copy = scratch.path / "copy"

    def write_copy() -> None:
        copy.unlink(missing_ok=True)
        with location.open(seekable=False) as stored:
            for number, block in enumerate(blocks(stored)):
                if number == 0 and binary_format(block):  # Of text, only the client reads the copy.
                    scratch.check_workers()
                with scratch.in_use(), copy.open("ab") as file:
                    file.write(block)
        copy.touch()

    location.attempt(write_copy)
    return Location("", str(copy), location.label, location.original or location, scratch)


def _blocks(opener: Callable[..., Any], stored: IO[bytes]) -> Iterator[bytes]:
    with opener(stored) as stream:
        while block := stream.read(_COPY_BYTES):
            yield block


def _is_sextractor(text: bytes) -> bool:
    """Whether numbered comments name the columns. If they are sentences, one below them may."""
    if not (found := _SEXTRACTOR.match(text)):
        return False
    numbered, remarks = (
        found[part].decode(errors="replace").splitlines() for part in ("numbered", "remarks")
    )
    declared = [line.lstrip("#").lower().split()[1] for line in numbered]
    are_sentences = 2 * sum(bool(_NUMBERED_SENTENCE.match(n)) for n in numbered) >= len(numbered)
    return not any(
        len(words) == len(found["row"].split())
        and words[0][:1].isalpha()
        and not any(map(PROSE.fullmatch, words))
        and (are_sentences or [word.lower() for word in words] == declared)
        for words in (line.lstrip("#").split() for line in remarks)
    )


def _has_blank_cells(lines: list[str]) -> bool:
    """Whether dashes under the names mark out columns, which counting words would not find."""
    if len(lines) < 3 or not re.fullmatch(r" *[-=]+( +[-=]+)+ *", rule := lines[1]):
        return False
    gaps = [place for place, mark in enumerate(f"{rule} ") if mark == " "]
    is_aligned = not any(line[place : place + 1].strip() for line in lines for place in gaps)
    return is_aligned and any(len(line.split()) not in (0, len(rule.split())) for line in lines)
