"""Formats that astropy can only read whole: VOTable, CDS, MRT, IPAC, MESA and DAOPHOT."""

import re
from collections.abc import Callable
from io import BytesIO
from typing import IO, Any

import numpy as np

from daskdr.catalog.containers.array_sources import ArraySource, from_astropy
from daskdr.catalog.formats.archives import warn_of_overflow
from daskdr.catalog.formats.detection import check_names, choose_numbered
from daskdr.catalog.locations import Location, digest
from daskdr.catalog.source import RangeSource
from daskdr.errors import ReadError, ignoring_warnings, warn

MAX_BYTES = 2**30

_MESA_HEADER_LINES = 5
_OLD_VERSION = re.compile(rb"""(<(?:\w+:)?VOTABLE\b[^>]*\sversion\s*=\s*["'])v?1\.[012]""")


def read_whole(location: Location, kind: str, description: str = "") -> RangeSource:
    """Text in the format that astropy calls `kind`, under the `description` from a ReadMe."""

    def parse(file: IO[bytes]) -> Any:
        text = description + file.read().decode("utf-8-sig", "replace")
        if kind in ("cds", "mrt"):
            # The star that points to a note would hide the declared null from astropy.
            text = re.sub(r"(?m)^( *\d+(?: *- *\d+)?(?: +\S+){3} +)\*(?=[][?])", r"\1", text)
        lines = text.splitlines()
        if kind == "daophot":
            return _read(lines, kind)
        if kind == "mesa":
            table = _read(lines, kind)
            if n := sum(map(bool, map(str.strip, lines))) - _MESA_HEADER_LINES - len(table):
                warn(f"{n:,} rows of {location} are left out: a restart of MESA replaced them.")
            return table
        # Dashes are a null among numbers only. As text, one is the sign of a declination.
        numeric = [c.name for c in _read(lines, kind, data_end=0).itercols() if c.dtype.kind != "U"]
        dashes = [("-" * count, "0", *numeric) for count in range(1, 21) if numeric]
        return _read(lines, kind, fill_values=[("", "0"), *dashes])

    return _parsed_source(location, parse, (kind, description))


def read_votable(location: Location, table: str | int | None) -> RangeSource:
    """The table of a VOTable that `table` names or numbers, or its only one."""
    from astropy.io import votable

    def parse(file: IO[bytes]) -> Any:
        # A STREAM element with an href would have astropy fetch whatever it points to.
        text = file.read()
        if re.search(rb"<(\w+:)?STREAM[^>]*\shref\s*=", text.replace(b"\0", b"")):
            raise ReadError(f"{location} only points to its rows. Open the file that holds them.")
        # Before version 1.3, astropy would read an empty cell of integers as 0.
        text = _OLD_VERSION.sub(rb"\g<1>1.3", text, count=1)
        document = votable.parse(BytesIO(text), verify="ignore")
        statuses = {i.value: i.content for i in document.iter_info() if i.name == "QUERY_STATUS"}
        if "ERROR" in statuses:
            raise ReadError(f"{location} records a query that failed: {statuses['ERROR']}")
        if "OVERFLOW" in statuses:
            warn_of_overflow(location)
        tables = list(document.iter_tables())
        names = {number: each.name or each.ID for number, each in enumerate(tables)}
        return tables[choose_numbered(names, table, location)].to_table(use_names_over_ids=True)

    return _parsed_source(location, parse, table)


def _parsed_source(
    location: Location, parse: Callable[[IO[bytes]], Any], choice: object
) -> RangeSource:
    """The astropy table that `parse` makes of a file. `choice` is what else it depends on."""
    from astropy.utils.exceptions import AstropyWarning

    if (location.info() or {})["size"] > MAX_BYTES:
        raise ReadError(
            f"{location} is over {MAX_BYTES >> 30} GiB, the limit for a format that must be "
            "read whole. Ask the archive for FITS, Parquet or CSV."
        )

    def load() -> Any:
        # Archives' metadata often bends the standard in ways that do not touch the rows.
        with location.open() as file, ignoring_warnings(AstropyWarning):
            return parse(file)

    table = location.attempt(load)
    check_names(table.colnames, location)
    for name in table.colnames:
        _stack_arrays(table, name)
    source = from_astropy(table, str(location))
    assert isinstance(source, ArraySource)
    source.file_digest = digest([location.fingerprint(), choice])
    return source


def _stack_arrays(table: Any, name: str) -> None:
    """Make a vector column of equally long arrays, among which an empty one is a null."""
    column, cells = table[name], np.asarray(table[name])
    if cells.dtype.kind != "O":
        return
    filled = [cell for cell in cells if isinstance(cell, np.ndarray) and cell.ndim and cell.size]
    if len({cell.shape for cell in filled}) == 1:
        absent = np.ma.masked_all_like(filled[0])
        table[name] = np.ma.stack([c if np.shape(c) == absent.shape else absent for c in cells])
        table[name].unit, table[name].description = column.unit, column.description


def _read(lines: list[str], kind: str, **options: Any) -> Any:
    from astropy.io import ascii

    return ascii.read(lines, format=kind, guess=False, **options)
