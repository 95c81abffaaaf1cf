"""Writing comma-separated rows: ECSV, which keeps types and units, and plain CSV."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from pyarrow import csv

from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, Table
from daskdr.catalog.writing.job import Job, arrow_values, part
from daskdr.catalog.writing.ownership import BLANK_CHECKSUM
from daskdr.catalog.writing.staging import created
from daskdr.core.arrays import Array
from daskdr.errors import OutputError

_COPY_BYTES = 2**22
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
# Bare signs, and signed numbers or angles, name no function or cell and hold no operator.
_HARMLESS = r"""^ *([+-]+|[+-]\.?\d[\d:. dhms°'"′″]*([eE][+-]?\d+)?)$"""
# A YAML comment, unlike an entry of `meta`, is not handed on to the tables made from this one.
_ECSV_OPENING = f"# %ECSV 1.0\n# ---\n# # {BLANK_CHECKSUM}\n"


def write_csv(job: Job) -> None:
    """Write the rows. A vector column becomes a column per element, named by its label if any."""
    names = [
        name
        for column in job.columns
        for name in column.labels
        or [f"{column.name}[{position}]" for position in range(column.width or 0)]
        or [column.name]
    ]
    names = _disarmed(pa.array(names)).to_pylist()
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise OutputError(f"As CSV, the output would have two columns {name!r}. Rename one.")
    _write_text(job, _names_line(names), partial(_csv_cells, job.columns))


def write_ecsv(job: Job) -> None:
    """Write the header and the rows."""
    header = {"delimiter": ",", "datatype": [_entry(column) for column in job.columns]}
    described = yaml.safe_dump(header, sort_keys=False, default_flow_style=None).splitlines()
    comments = "".join(f"# {line}\n" for line in described)
    names = _names_line([column.name for column in job.columns])
    _write_text(job, _ECSV_OPENING + comments + names, partial(_ecsv_cells, job.columns))


def _csv_cells(columns: list[Column], table: Table) -> list[Any]:
    cells = []
    for column in columns:
        for values in table[column.name].T if column.width else [table[column.name]]:
            cell = _scalar_cells(values, column)
            cells.append(_disarmed(cell) if column.is_text else cell)
    return cells


def _disarmed(text: Any) -> Any:
    """Text with an apostrophe before whatever a spreadsheet would run as a formula."""
    is_suspect = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(is_suspect).as_py():
        return text
    is_formula = pc.and_not(is_suspect, pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _ecsv_cells(columns: list[Column], table: Table) -> list[Any]:
    return [
        pa.array(map(json.dumps, table[column.name].tolist()), pa.string())
        if column.width
        else _scalar_cells(table[column.name], column)
        for column in columns
    ]


def _entry(column: Column) -> dict[str, str]:
    datatype = "string" if column.is_text else column.dtype.name
    entry = {"name": column.name, "unit": column.unit, "datatype": datatype}
    if column.width:
        element = "str" if column.is_text else datatype
        entry |= {"datatype": "string", "subtype": f"{element}[{column.width}]"}
    entry["description"] = column.description
    return {key: value for key, value in entry.items() if value}


def _write_text(job: Job, header: str, cells: Callable[[Table], list[Any]]) -> None:
    """Write the header, then the Arrow columns that `cells` makes of each block."""
    job.write_blocks(partial(_save, job.stage, cells))
    job.finish(partial(_join, job.stage, header, len(job.lengths)))


def _names_line(names: list[str]) -> str:
    """The names, quoted unless they are plain in any dialect."""
    for name in names:
        if len(f"{name}.".splitlines()) > 1:
            raise OutputError(f"The column name {name!r} has a line break. Rename it.")
    # Names such as 4861 would pass for a row, unless every name is in quotes.
    plain = (
        set()
        if any(re.fullmatch(r"[-+.\d][-+.\deE]*", n) for n in names)
        else set(filter(str.isidentifier, names))
    )
    quoted = (n if n in plain else '"' + n.replace('"', '""') + '"' for n in names)
    return ",".join(quoted) + "\n"


def _scalar_cells(values: Array, column: Column) -> Any:
    """A flat array as an Arrow array that prints as other programs expect."""
    cells = arrow_values(values, column)
    if column.is_text:
        return pc.if_else(pc.equal(cells, ""), None, cells)
    if column.dtype.kind == "b":
        return pc.if_else(cells, "True", "False")
    return cells.cast(pa.float32()) if column.dtype == np.float16 else cells


def _save(
    stage: Location, cells_of: Callable[[Table], list[Any]], number: int, table: Table
) -> None:
    cells = cells_of(table)
    with created(part(stage, number)) as stream:
        may_be_blank = all(each.null_count for each in cells)
        if may_be_blank and pc.any(blank := reduce(pc.and_, (c.is_null() for c in cells))).as_py():
            stream.write(_marked_lines(cells, blank))
        else:
            rows = pa.Table.from_arrays(cells, list(map(str, range(len(cells)))))
            csv.write_csv(rows, stream, csv.WriteOptions(include_header=False))


def _marked_lines(cells: list[Any], is_blank: Any) -> bytes:
    """The lines, where a row of nulls begins with empty quotes so as not to pass for padding.

    Arrow's writer could do that only by quoting the whole first column, which would make it text.
    """
    spelt = [
        pc.binary_join_element_wise('"', pc.replace_substring(each, '"', '""'), '"', "")
        if each.type == pa.string()
        else each.cast(pa.string())
        for each in cells
    ]
    spelt[0] = pc.if_else(is_blank, '""', spelt[0])
    lines = pc.binary_join_element_wise(*spelt, ",", null_handling="replace")
    return "\n".join([*lines.to_pylist(), ""]).encode()


def _join(stage: Location, header: str, count: int) -> None:
    with created(stage) as stream:
        stream.write(header.encode())
        for number in range(count):
            with part(stage, number).open() as rows:
                shutil.copyfileobj(rows, stream, _COPY_BYTES)
