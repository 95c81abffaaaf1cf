"""Text whose header declares its columns, and whose rows are parsed in parallel like any other."""

import json
import re
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from yaml import YAMLError

from daskdr.catalog.formats.astropy_meta import annotate, parse_header
from daskdr.catalog.formats.detection import BLANKS, FileOptions, check_names, first_lines
from daskdr.catalog.formats.text.header import find_header
from daskdr.catalog.formats.text.lines import Header, split_rows
from daskdr.catalog.locations import Location, describe
from daskdr.catalog.source import Column
from daskdr.errors import ReadError, ignoring_warnings


def ecsv_header(location: Location) -> Header:
    """What the YAML at the top of an ECSV file declares."""
    lines, offsets = first_lines(location)
    end = _first_row(lines)
    comments = (line.rstrip("\r\n") for line in lines[:end] if not line.startswith("##"))
    try:
        meta = parse_header(line[2:] for line in comments if "%ECSV" not in line[:8])
        columns = list(map(_ecsv_column, meta["datatype"]))
    except (YAMLError, KeyError, TypeError, ValueError) as error:
        raise ReadError(f"{location}: the ECSV header is damaged ({describe(error)}).") from error
    check_names(names := [column.name for column in columns], location)
    delimiter = meta.get("delimiter", BLANKS)
    _, length, cells = next(split_rows(lines[end:], delimiter), (0, 0, []))
    if cells != [name.strip() for name in names]:
        raise ReadError(f"{location}, line {end + 1}: the names differ from the ECSV header's.")
    described = tuple(annotate(dict(zip(names, columns, strict=True)), meta).values())
    return Header(described, delimiter, offsets[end + length], end + length + 1, is_typed=True)


def sextractor_header(location: Location) -> Header:
    """The columns that astropy finds in the header of a SExtractor catalog."""
    from astropy.table import Table

    lines = [line.strip() for line in first_lines(location)[0]]
    end = _first_row(lines)
    # astropy would take a row that is commented out for one more column.
    top = [*filter(re.compile(r"#\s*\d+\s+[^-+.\d\s]").match, lines[:end]), *lines[end : end + 1]]
    with ignoring_warnings():
        table = Table.read(top, format="ascii.sextractor", guess=False)
    names = tuple(table.colnames)
    header = find_header(location, FileOptions(delimiter=BLANKS, header=names))
    columns = (
        replace(column, unit=str(noted.unit or "") or None, description=noted.description)
        for column, noted in zip(header.columns, table.itercols(), strict=True)
    )
    return replace(header, columns=tuple(columns))


def _first_row(lines: list[str]) -> int:
    return next((n for n, line in enumerate(lines) if line.strip() and line[0] != "#"), len(lines))


def _ecsv_column(entry: dict[str, Any]) -> Column:
    vector = re.fullmatch(r"(\w+)(\[[\d, ]+\])", entry.get("subtype", ""))
    kind = vector[1] if vector else entry["datatype"]
    kind = {"float16": "float32", "float128": "float64"}.get(kind, kind)
    dtype = np.dtype(kind if re.fullmatch(r"bool|(u?int|float)\d+", kind) else object)
    return Column(entry["name"], dtype, prod(json.loads(vector[2])) if vector else None)
