"""Formats that astropy can only read whole: IPAC, VOTable, MRT and FITS ASCII tables."""

import re
from collections.abc import Callable, Sequence
from typing import IO, Any

from daskdr.catalog.containers.arrays import from_astropy
from daskdr.catalog.formats.tables import check_names, choose_numbered
from daskdr.catalog.locations import Location
from daskdr.catalog.source import RangeSource, Table
from daskdr.errors import ReadError, ignoring_warnings

MAX_BYTES = 2**30


class WholeSource(RangeSource):
    """The astropy table that `parse` makes of a file."""

    in_memory = True

    def __init__(
        self, location: Location, parse: Callable[[IO[bytes]], Any], choice: object
    ) -> None:
        if (location.info() or {})["size"] > MAX_BYTES:
            raise ReadError(
                f"{location} is over {MAX_BYTES >> 30} GiB, the limit for a format that must be "
                "read whole. Ask the archive for FITS, Parquet or CSV."
            )

        def load() -> Any:
            with location.open() as file, ignoring_warnings():
                # Archives' metadata often bends the standard in ways that do not touch the rows.
                return parse(file)

        table = location.attempt(load)
        check_names(table.colnames, location)
        self._table = from_astropy(table, str(location))
        self.label, self.columns, self.n_rows = str(location), self._table.columns, len(table)
        self._fingerprint = f"{location.fingerprint()}[{choice}]"

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        assert isinstance(self._table, RangeSource)
        return self._table.read(names, start, stop)

    def fingerprint(self) -> str:
        return self._fingerprint


def read_whole(location: Location, kind: str, **options: Any) -> RangeSource:
    """A file in the format that astropy calls `kind`."""
    import astropy.table

    def parse(file: IO[bytes]) -> Any:
        source = file if kind == "fits" else file.read().decode("utf-8-sig", "replace").splitlines()
        return astropy.table.Table.read(source, format=kind, **options)

    return WholeSource(location, parse, options)


def read_votable(location: Location, table: str | int | None) -> RangeSource:
    """The table of a VOTable that `table` names or numbers, or its only one."""
    from astropy.io import votable

    def parse(file: IO[bytes]) -> Any:
        # A STREAM element with an href would have astropy fetch whatever it points to.
        if re.search(rb"<(\w+:)?STREAM[^>]*\shref\s*=", file.read().replace(b"\0", b"")):
            raise ReadError(f"{location} only points to its rows. Open the file that holds them.")
        file.seek(0)
        document = votable.parse(file, verify="ignore")
        for info in (info for resource in document.resources for info in resource.infos):
            if info.name == "QUERY_STATUS" and info.value == "ERROR":
                raise ReadError(f"{location} records a query that failed: {info.content}")
        tables = list(document.iter_tables())
        names = {number: each.name or each.ID for number, each in enumerate(tables)}
        return tables[choose_numbered(names, table, location)].to_table(use_names_over_ids=True)

    return WholeSource(location, parse, table)
