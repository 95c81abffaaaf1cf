"""Formats that astropy can only read whole: VOTable, CDS, MRT, IPAC, MESA and DAOPHOT."""

import re
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from daskdr.catalog.containers.arrays import from_astropy
from daskdr.catalog.formats.archives import warn_of_overflow
from daskdr.catalog.formats.tables import check_names, choose_numbered
from daskdr.catalog.locations import Location, digest
from daskdr.catalog.source import RangeSource, Table
from daskdr.errors import ReadError, ignoring_warnings, warn

MAX_BYTES = 2**30

_MESA_HEADER_LINES = 5


class WholeSource(RangeSource):
    """The astropy table that `parse` makes of a file."""

    in_memory = True

    def __init__(
        self, location: Location, parse: Callable[[IO[bytes]], Any], choice: object
    ) -> None:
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
        self.left_out = {n: why for n in table.colnames if (why := _make_regular(table, n))}
        for name, why in self.left_out.items():
            warn(f"Column {name!r} of {location} is left out: {why}.")
        table.remove_columns(list(self.left_out))
        check_names(table.colnames, location)
        self._table = from_astropy(table, str(location))
        self.label, self.columns, self.n_rows = str(location), self._table.columns, len(table)
        self._fingerprint = digest([location.fingerprint(), choice])

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        assert isinstance(self._table, RangeSource)
        return self._table.read(names, start, stop)

    def fingerprint(self) -> str:
        return self._fingerprint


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

    return WholeSource(location, parse, (kind, description))


def read_votable(location: Location, table: str | int | None) -> RangeSource:
    """The table of a VOTable that `table` names or numbers, or its only one."""
    from astropy.io import votable

    def parse(file: IO[bytes]) -> Any:
        # A STREAM element with an href would have astropy fetch whatever it points to.
        if re.search(rb"<(\w+:)?STREAM[^>]*\shref\s*=", file.read().replace(b"\0", b"")):
            raise ReadError(f"{location} only points to its rows. Open the file that holds them.")
        file.seek(0)
        document = votable.parse(file, verify="ignore")
        statuses = {i.value: i.content for i in document.iter_info() if i.name == "QUERY_STATUS"}
        if "ERROR" in statuses:
            raise ReadError(f"{location} records a query that failed: {statuses['ERROR']}")
        if "OVERFLOW" in statuses:
            warn_of_overflow(location)
        tables = list(document.iter_tables())
        names = {number: each.name or each.ID for number, each in enumerate(tables)}
        return tables[choose_numbered(names, table, location)].to_table(use_names_over_ids=True)

    return WholeSource(location, parse, table)


def _read(lines: list[str], kind: str, **options: Any) -> Any:
    from astropy.io import ascii

    return ascii.read(lines, format=kind, guess=False, **options)


def _make_regular(table: Any, name: str) -> str | None:
    """Turn a column of equally long arrays into a vector column, or say why it cannot be used."""
    column = table[name]
    if column.dtype.kind == "O" and any(
        isinstance(cell, np.ndarray) for cell in np.asarray(column)
    ):
        cells = [np.ma.asarray(cell) for cell in np.asarray(column)]
        filled = [cell for cell in cells if cell.ndim and cell.size]
        if len({cell.shape for cell in filled}) != 1:
            return "its length varies from row to row"
        absent = np.ma.masked_all_like(filled[0])
        stacked = np.ma.stack([cell if cell.shape == absent.shape else absent for cell in cells])
        table[name] = stacked
        table[name].unit, table[name].description = column.unit, column.description
    if table[name].dtype.kind == "c":
        return "it holds complex numbers"
    return "it has more than two dimensions" if table[name].ndim > 2 else None
