"""FITS tables. astropy reads the headers; the rows are fixed-size records."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from astropy.io import fits

from daskdr.catalog.formats.astropy_meta import annotate, parse_header
from daskdr.catalog.formats.detection import check_names, choose_numbered
from daskdr.catalog.formats.encoding import Encoding, as_text, with_nulls
from daskdr.catalog.formats.records import read_fields
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, RangeSource, Table, Unusable
from daskdr.core.arrays import Array
from daskdr.errors import ReadError, ignoring_warnings

_ITEMS = {"L": "u1", "X": "u1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "A": "S1"}
_ITEMS |= {"E": ">f4", "D": ">f8", "C": ">c8", "M": ">c16", "P": "V8", "Q": "V16"}
_UNUSABLE = dict.fromkeys("PQ", "its length varies by row") | dict.fromkeys("CM", "it is complex")
_RECORD_BYTES = 2880
_YAML_BEGIN = "--BEGIN-ASTROPY-SERIALIZED-COLUMNS--"
_YAML_END = "--END-ASTROPY-SERIALIZED-COLUMNS--"


def open_fits(location: Location, table: str | int | None) -> RangeSource:
    """The table in the extension named or numbered `table`, or the file's only one."""

    def open_table() -> RangeSource:
        options = {"memmap": False, "disable_image_compression": True}
        with location.open() as file, fits.open(file, **options) as hdus:
            number = _choose_extension(hdus, table, location)
            return FitsSource(location, hdus, number)

    # Archives' headers often bend the standard in ways that do not touch the rows.
    with ignoring_warnings():
        return location.attempt(open_table)


@dataclass(frozen=True)
class _Field:
    """One column as a row stores it: `shape` values of the type that `code` names."""

    column: Column
    code: str
    start: int
    item: np.dtype[Any]
    shape: tuple[int, ...]
    encoding: Encoding
    null_text: bytes | None = None
    """What stands for a null in an ASCII table; None in a binary one."""

    @cached_property
    def cell(self) -> np.dtype[Any]:
        return np.dtype(
            (self.item, (-(-prod(self.shape) // 8),) if self.code == "X" else self.shape)
        )

    def decode(self, stored: Array) -> Array:
        if self.null_text is not None:
            return self._parse(stored, self.null_text)
        if stored.ndim > 2:
            stored = stored.reshape(len(stored), prod(stored.shape[1:]))
        if self.code == "L":
            return with_nulls(stored == ord("T"), stored == 0)
        if self.code == "X":
            bits = np.unpackbits(stored, axis=1, count=prod(self.shape)).view(bool)
            return bits if self.shape else bits[:, 0]
        return self.encoding.decode(_cut_at_nul(stored) if self.code == "A" else stored)

    def _parse(self, stored: Array, null_text: bytes) -> Array:
        text = np.strings.strip(stored)
        nulls = (text == b"") | (text == null_text)
        if self.code == "A":
            return with_nulls(as_text(stored), nulls)
        text[nulls] = b"0"
        octets = text.view(np.uint8)
        octets[(octets == ord("D")) | (octets == ord("d"))] = ord("E")
        numbers = text.astype(np.int64 if self.code == "I" else np.float64)
        return with_nulls(self.encoding.decode(numbers), nulls)


class FitsSource(RangeSource):
    """A binary or ASCII table. In TOPCAT's colfits, each cell of the one row is a column."""

    def __init__(self, location: Location, hdus: Any, number: int) -> None:
        header = hdus[number].header
        self.label, self.n_rows = str(location), header["NAXIS2"]
        self._location, self._number = location, number
        self._offset: int = hdus[number].fileinfo()["datLoc"]
        if header.get("ZTABLE"):
            raise ReadError(f"{location} holds a tile-compressed table. Unpack it with funpack.")
        fields = list(_fields(header))
        check_names([field.column.name for field in fields], location)
        is_ours = str(hdus[0].header.get("CREATOR")).startswith("daskdr")
        self._is_by_column = not is_ours and _is_colfits(header, fields)
        if self._is_by_column:
            self.n_rows = fields[0].shape[0]
            fields = [replace(field, shape=field.shape[1:]) for field in fields]
        self._fields: dict[str, _Field] = {}
        columns, left_out = {}, {}
        for field in fields:
            name = field.column.name
            if field.code in _UNUSABLE or not field.cell.itemsize:
                left_out[name] = Unusable(_UNUSABLE.get(field.code, "it is empty"))
                continue
            self._fields[name] = field
            empty = field.decode(np.empty(0, field.cell.newbyteorder("=")))
            width = empty.shape[1] if empty.ndim == 2 else None
            columns[name] = replace(field.column, dtype=empty.dtype, width=width)
        self.columns, self.left_out = annotate(columns, _astropy_header(header)), left_out
        self._row_bytes: int = header["NAXIS1"]

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        def read_records(fields: list[_Field], first: int, size: int) -> Table:
            wanted = [field.column.name for field in fields]
            record: Any = {"names": wanted, "formats": [field.cell for field in fields]}
            record |= {"offsets": [field.start - first for field in fields], "itemsize": size}
            offset = self._offset + first + start * size
            return read_fields(self._location, offset, np.dtype(record), stop - start, wanted)

        fields = [self._fields[name] for name in dict.fromkeys(names)]
        if self._is_by_column:
            parts = (read_records([field], field.start, field.cell.itemsize) for field in fields)
            stored = {name: values for part in parts for name, values in part.items()}
        else:
            stored = read_records(fields, 0, self._row_bytes)
        return {name: self._decode(name, stored[name]) for name in names}

    def fingerprint(self) -> str:
        return f"{self._location.fingerprint()}[{self._number}]"

    def _decode(self, name: str, stored: Array) -> Array:
        try:
            return self._fields[name].decode(stored)
        except (ValueError, OverflowError) as error:
            raise ReadError(
                f"Column {name!r} of {self.label} holds what is no number ({error}). "
                "If that marks a null, declare it with TNULL."
            ) from None


def _choose_extension(hdus: Any, table: str | int | None, location: Location) -> int:
    size = (location.info() or {})["size"]
    last = hdus[len(hdus) - 1]
    end = last.fileinfo()["datLoc"] + last.size
    # astropy passes over an extension whose header is cut short.
    following = -(-end // _RECORD_BYTES) * _RECORD_BYTES
    if size < end or (size > following and location.read_bytes(following, following + 1) == b"X"):
        raise ReadError(f"{location} is truncated: it ends after {size:,} bytes. Fetch it again.")
    names = {
        number: hdu.name
        for number, hdu in enumerate(hdus)
        if isinstance(hdu, fits.BinTableHDU | fits.TableHDU) and not hdu.header.get("ZIMAGE")
    }
    return choose_numbered(names, table, location)


def _fields(header: Any) -> Iterator[_Field]:
    """The columns. astropy's own list of them refuses long names, and TOPCAT's wide tables."""
    start, first_extended = 0, header.get("XT_ICOL", header["TFIELDS"] + 1)
    for number in range(1, header.get("XT_NCOL", header["TFIELDS"]) + 1):
        key = ("{}" if number < first_extended else "XT {}") + str(number)
        value = {
            k: header.get(key.format(f"T{k}")) for k in ("TYPE", "FORM", "UNIT", "DIM", "NULL")
        }
        name, form = str(value["TYPE"] or f"col{number}"), str(value["FORM"]).strip().upper()
        scale, offset = header.get(key.format("TSCAL"), 1), header.get(key.format("TZERO"), 0)
        null = "" if value["NULL"] is None else str(value["NULL"]).strip()
        unit = str(value["UNIT"] or "") or None
        column = Column(name, np.dtype(object), unit=unit, description=_description(header, key))
        encoding = Encoding((), scale, offset)
        if header["XTENSION"] == "TABLE" and (match := re.match(r"([AIFED])(\d+)", form)):
            if re.fullmatch(r"[-+]?\d+(\.\d*)?", null):
                encoding = replace(encoding, nulls=(float(null) if "." in null else int(null),))
            start, item = header[f"TBCOL{number}"] - 1, np.dtype(f"S{match[2]}")
            yield _Field(column, match[1], start, item, (), encoding, null.encode())
            continue
        if not (match := re.match(r"(\d*)([A-Z])", form)) or match[2] not in _ITEMS:
            raise ValueError(f"column {name!r} has the unknown format {form!r}.")
        repeat, code = int(match[1] or 1), match[2]
        item = np.dtype(_ITEMS[code])
        size = -(-repeat // 8) if code == "X" else repeat * item.itemsize
        shape = tuple(int(length) for length in re.findall(r"\d+", str(value["DIM"] or "")))[::-1]
        if not shape or prod(shape) > repeat or code in "PQ":
            shape = (repeat,) if repeat != 1 or code == "A" else ()
        if code == "A" and shape[-1]:
            item, shape = np.dtype(f"S{shape[-1]}"), shape[:-1]
        if code in "BIJK" and re.fullmatch(r"[-+]?\d+", null):
            encoding = replace(encoding, nulls=(_stored_null(int(null), item, header, key),))
        yield _Field(column, code, start, item, shape, encoding)
        start += size
    if header["XTENSION"] != "TABLE" and start != header["NAXIS1"]:
        raise ValueError("it is damaged: its columns do not add up to a row's length.")


def _stored_null(null: int, item: np.dtype[Any], header: Any, key: str) -> int:
    """Of an unsigned column, the standard declares the stored null and astropy the shifted one."""
    shift, zero = np.iinfo(item).max + 1, key.format("TZERO")
    if null < 0 or header.get(zero) != shift or header.get(key.format("TSCAL"), 1) != 1:
        return null
    # Where either could be meant, astropy is known by its order of cards and its lack of comments.
    is_first = header.index(key.format("TNULL")) < header.index(zero)
    is_astropys = is_first and not header.comments[key.format("TFORM")]
    return null - shift if null >= shift or is_astropys else null


def _is_colfits(header: Any, fields: list[_Field]) -> bool:
    """Whether there is one row, whose several cells declare the same outermost dimension."""
    lengths = {field.shape[0] if field.shape and field.code != "X" else 0 for field in fields}
    return (
        header["NAXIS2"] == len(lengths) == 1 < len(fields)
        and 0 not in lengths
        and all(f"TDIM{number}" in header for number in range(1, min(len(fields), 998) + 1))
    )


def _cut_at_nul(text: Array) -> Array:
    """What follows a NUL in a FITS string is undefined."""
    octets = np.ascontiguousarray(text).view(np.uint8).reshape(-1, text.itemsize)
    kept: Array = octets * np.logical_and.accumulate(octets, axis=1)
    return kept.view(text.dtype).reshape(text.shape)


def _description(header: Any, key: str) -> str | None:
    name = key.format("TTYPE")
    text = header.get(key.format("TCOMM")) or (name in header and header.comments[name])
    return None if not text or str(text).startswith("label for ") else str(text)


def _astropy_header(header: Any) -> dict[str, Any]:
    comments = list(header.get("COMMENT", ()))
    if _YAML_BEGIN not in comments or _YAML_END not in comments:
        return {}
    cards = comments[comments.index(_YAML_BEGIN) + 1 : comments.index(_YAML_END)]
    # A card of 71 characters ends in a backslash and continues on the next.
    text = "".join(card[:70] if len(card) == 71 else card + "\n" for card in cards)
    return parse_header([text])
