"""FITS tables. astropy reads the headers; the rows are fixed-size records."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from astropy.io import fits

from daskdr.catalog.formats.astropy_meta import annotate, parse_header
from daskdr.catalog.formats.encoding import Encoding, with_nulls
from daskdr.catalog.formats.records import read_fields
from daskdr.catalog.formats.tables import check_names, choose_numbered
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, RangeSource, Table
from daskdr.core.arrays import Array
from daskdr.errors import ReadError, ignoring_warnings

_UNREADABLE = dict.fromkeys("PQ", "its length varies by row") | dict.fromkeys("CM", "it is complex")
_GREATEST = {"B": 2**8 - 1, "I": 2**15 - 1, "J": 2**31 - 1, "K": 2**63 - 1}
_RECORD_BYTES = 2880
_YAML_BEGIN = "--BEGIN-ASTROPY-SERIALIZED-COLUMNS--"
_YAML_END = "--END-ASTROPY-SERIALIZED-COLUMNS--"


def open_fits(location: Location, table: str | int | None) -> RangeSource:
    """The table in the extension named or numbered `table`, or the file's only one."""

    def open_table() -> RangeSource:
        with location.open() as file, fits.open(file, memmap=False) as hdus:
            number = _choose_extension(hdus, table, location)
            if isinstance(hdus[number], fits.TableHDU):
                from astropy.table import Table as AstropyTable

                from daskdr.catalog.formats.whole import WholeSource

                return WholeSource(
                    location,
                    lambda file: AstropyTable.read(file, format="fits", hdu=number),
                    number,
                )
            return FitsSource(location, hdus[number], number)

    with ignoring_warnings():
        # Archives' headers often bend the standard in ways that do not touch the rows.
        return location.attempt(open_table)


class FitsSource(RangeSource):
    """A binary table."""

    def __init__(self, location: Location, hdu: Any, number: int) -> None:
        header = hdu.header
        self.label, self.n_rows = str(location), header["NAXIS2"]
        self._location, self._number = location, number
        self._offset: int = hdu.fileinfo()["datLoc"]
        check_names(hdu.columns.names, location)
        self._record = hdu.columns.dtype.newbyteorder(">")
        if self._record.itemsize != header["NAXIS1"]:
            raise ReadError(f"{location} is damaged: its columns do not add up to a row's length.")
        self._formats: dict[str, tuple[str, int]] = {}
        self._encodings: dict[str, Encoding] = {}
        columns, left_out = {}, {}
        for position, stored in enumerate(hdu.columns, 1):
            name, code = stored.name, stored.format.format
            if code in _UNREADABLE or not self._record[name].itemsize:
                left_out[name] = _UNREADABLE.get(code, "it is empty")
                continue
            self._formats[name] = code, stored.format.repeat
            self._encodings[name] = _encoding(header, position, code)
            empty = self._decode(name, np.empty(0, self._record[name].newbyteorder("=")))
            width = empty.shape[1] if empty.ndim == 2 else None
            unit, description = stored.unit or None, _description(header, position)
            columns[name] = Column(name, empty.dtype, width, None, unit, description)
        self.columns, self.left_out = annotate(columns, _astropy_header(header)), left_out

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        offset = self._offset + start * self._record.itemsize
        fields = read_fields(self._location, offset, self._record, stop - start, names)
        return {name: self._decode(name, fields[name]) for name in names}

    def fingerprint(self) -> str:
        return f"{self._location.fingerprint()}[{self._number}]"

    def _decode(self, name: str, stored: Array) -> Array:
        code, repeat = self._formats[name]
        if stored.ndim > 2:
            stored = stored.reshape(len(stored), prod(stored.shape[1:]))
        if code == "L":
            return with_nulls(stored == ord("T"), stored == 0)
        if code == "X":
            octets = stored.reshape(len(stored), -(-repeat // 8))
            bits = np.unpackbits(octets, axis=1, count=repeat).view(bool)
            return bits[:, 0] if repeat == 1 else bits
        if code == "A":
            stored = _cut_at_nul(stored)
        return self._encodings[name].decode(stored)


def _cut_at_nul(text: Array) -> Array:
    """What follows a NUL in a FITS string is undefined."""
    octets = np.ascontiguousarray(text).view(np.uint8).reshape(-1, text.itemsize)
    kept: Array = octets * np.logical_and.accumulate(octets, axis=1)
    return kept.view(text.dtype).reshape(text.shape)


def _choose_extension(hdus: Any, table: str | int | None, location: Location) -> int:
    size = (location.info() or {})["size"]
    last = hdus[len(hdus) - 1]
    end = last.fileinfo()["datLoc"] + last.size
    # astropy passes over an extension whose header is cut short.
    following = -(-end // _RECORD_BYTES) * _RECORD_BYTES
    if size < end or (size > following and location.read_bytes(following, following + 1) == b"X"):
        raise ReadError(f"{location} is truncated: it ends after {size:,} bytes. Fetch it again.")
    kinds = (fits.BinTableHDU, fits.TableHDU)
    names = {number: hdu.name for number, hdu in enumerate(hdus) if type(hdu) in kinds}
    return choose_numbered(names, table, location)


def _encoding(header: Any, position: int, code: str) -> Encoding:
    scale, offset = header.get(f"TSCAL{position}", 1), header.get(f"TZERO{position}", 0)
    declared = str(header.get(f"TNULL{position}")).strip()
    if code not in _GREATEST or not declared.lstrip("-").isdecimal():
        return Encoding((), scale, offset)
    null, greatest = int(declared), _GREATEST[code]
    # Of an unsigned column, astropy declares the value after the offset. The standard declares
    # the stored one, which its followers take from an end of the range.
    if scale == 1 and offset == greatest + 1 and 0 <= null != greatest:
        null -= int(offset)
    return Encoding((null,), scale, offset)


def _description(header: Any, position: int) -> str | None:
    text = header.get(f"TCOMM{position}") or header.comments[f"TTYPE{position}"]
    return None if not text or str(text).startswith("label for field") else str(text)


def _astropy_header(header: Any) -> dict[str, Any]:
    comments = list(header.get("COMMENT", ()))
    if _YAML_BEGIN not in comments or _YAML_END not in comments:
        return {}
    cards = comments[comments.index(_YAML_BEGIN) + 1 : comments.index(_YAML_END)]
    # A card of 71 characters ends in a backslash and continues on the next.
    text = "".join(card[:70] if len(card) == 71 else card + "\n" for card in cards)
    return parse_header([text])
