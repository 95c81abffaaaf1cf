"""Writing a FITS binary table."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskdr.catalog.formats.encoding import null_value
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column
from daskdr.catalog.writing.fixed_width import save_parts, stored_values
from daskdr.catalog.writing.job import Job, load_part, part
from daskdr.catalog.writing.ownership import BLANK_CHECKSUM
from daskdr.catalog.writing.staging import created
from daskdr.errors import OutputError

_MAX_COLUMNS = 999
_RECORD_BYTES = 2880
_TOP_BIT = 2**63
_MAX_NAME = 68
_CODES = {"b1": "L", "u1": "B", "i2": "I", "i4": "J", "i8": "K", "u8": "K", "f4": "E", "f8": "D"}
_NEAREST_TYPES = {"i1": "i2", "u2": "i4", "u4": "i8", "f2": "f4"}


def write_fits(job: Job) -> None:
    """Write the table to the first extension. Its header needs what only the rows can tell."""
    columns = job.columns
    if len(columns) > _MAX_COLUMNS:
        raise OutputError(f"FITS holds at most {_MAX_COLUMNS} columns. Write Parquet or zarr.")
    for name in (column.name for column in columns):
        # A name must fit on one card, where a quote is doubled and trailing blanks mean nothing.
        fits_card = 0 < len(name) + name.count("'") <= _MAX_NAME and not name.endswith(" ")
        if not (fits_card and name.isascii() and name.isprintable()):
            raise OutputError(
                f"FITS cannot name a column {name!r}: a name is 1 to {_MAX_NAME} ASCII characters, "
                "with no blank at the end. Rename it, or write Parquet or zarr."
            )
    columns = [replace(c, dtype=np.dtype(_NEAREST_TYPES.get(_key(c), c.dtype))) for c in columns]
    # Booleans with nulls become integers too, since astropy reads FITS's null logical as False.
    columns, masked = save_parts(job, columns)
    header = _headers(columns, masked, int(sum(job.lengths)))
    job.finish(partial(_join, job.stage, header, columns, len(job.lengths)))


def _key(column: Column) -> str:
    return f"{column.dtype.kind}{column.dtype.itemsize}"


def _record(columns: list[Column]) -> np.dtype[Any]:
    stored = ("u1" if c.dtype.kind == "b" else c.dtype.newbyteorder(">") for c in columns)
    return np.dtype([(c.name, t, c.width or ()) for c, t in zip(columns, stored, strict=True)])


def _headers(columns: list[Column], masked: set[str], n_rows: int) -> bytes:
    from astropy.io import fits

    header = fits.BinTableHDU().header
    header.update(NAXIS1=_record(columns).itemsize, NAXIS2=n_rows, TFIELDS=len(columns))
    for position, column in enumerate(columns, 1):
        width, size = column.width or 1, column.dtype.itemsize
        cards = {
            "TTYPE": column.name,
            "TFORM": f"{width * size}A" if column.is_text else f"{width}{_CODES[_key(column)]}",
            "TDIM": column.width and (f"({size},{width})" if column.is_text else f"({width})"),
            "TZERO": _TOP_BIT if _key(column) == "u8" else None,
            # astropy compares this with the values after TZERO is added.
            "TNULL": null_value(column.dtype) if column.name in masked else None,
            "TUNIT": _printable(column.unit),
            "TCOMM": _printable(column.description),
        }
        header.extend((f"{k}{position}", v) for k, v in cards.items() if v is not None)
    primary = fits.PrimaryHDU().header
    primary["CREATOR"] = BLANK_CHECKSUM
    return str(primary.tostring() + header.tostring()).encode()


def _printable(text: str | None) -> str | None:
    return " ".join(text.split()).encode("ascii", "backslashreplace").decode() if text else None


def _join(stage: Location, header: bytes, columns: list[Column], count: int) -> None:
    with created(stage) as stream:
        stream.write(header)
        for number in range(count):
            rows = load_part(part(stage, number))
            records = np.empty(len(rows), _record(columns))
            for column in columns:
                records[column.name] = _stored(rows, column, stage)
            stream.write(records.view(np.uint8).data)
        stream.write(bytes(-stream.tell() % _RECORD_BYTES))


def _stored(rows: Any, column: Column, stage: Location) -> Any:
    values = stored_values(rows, column, stage)
    if column.dtype.kind == "b":
        return np.where(values, ord("T"), ord("F"))
    return values ^ np.uint64(_TOP_BIT) if _key(column) == "u8" else values
