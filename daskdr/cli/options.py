"""Options that several commands share."""

from typing import Annotated, Any

import typer

from daskdr.catalog.syntax import split_list
from daskdr.cli.parsing import missing_codes, pairs


def option(panel: str, metavar: str, help: str, *names: str) -> Any:
    """An option in one of the help's panels."""
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


Catalogs = Annotated[
    list[str],
    typer.Argument(metavar="CATALOG", help="A file, folder, glob or URL, or several parts."),
]
Model = Annotated[str, typer.Argument(metavar="DIR", help="The folder that `daskdr fit` wrote.")]
Where = Annotated[
    list[str] | None, option("Reading", "EXPR", "Use only the rows for which this is true.")
]
Derive = Annotated[
    list[str] | None, option("Reading", "NAME=EXPR", "Add a column. May be repeated.")
]
Missing = Annotated[
    list[str] | None,
    option(
        "Reading",
        "VALUE",
        "Codes for missing values, which are otherwise guessed: -99,0 for all columns, COL=-99 "
        "for one, or none. May be repeated.",
    ),
]
Table = Annotated[str | None, option("Reading", "NAME", "The extension, group or table to read.")]
Format = Annotated[
    str | None,
    option("Reading", "NAME", "The file's format, such as csv, cds, ipac or sextractor."),
]
Delimiter = Annotated[
    str | None, option("Reading", "CHAR", "What separates the cells: a character, tab or space.")
]
Header = Annotated[
    str | None,
    option("Reading", "LINE", "The line of names, from 1; or the names, as a,b,c; or none."),
]
SampleDims = Annotated[
    str | None, option("Reading", "DIMS", "The dimensions of a cube that count as rows: y,x.")
]
Reading = dict[str, Any]
Rename = Annotated[
    list[str] | None,
    option("Reading", "OLD=NEW", "Give a column the name that the model knows. May be repeated."),
]
Overwrite = Annotated[
    bool, option("Writing", "", "Replace what daskdr wrote there before.", "--overwrite")
]


def reading(
    *,
    where: Where = None,
    derive: Derive = None,
    missing: Missing = None,
    table: Table = None,
    format: Format = None,
    delimiter: Delimiter = None,
    header: Header = None,
    sample_dims: SampleDims = None,
) -> Reading:
    """The options of `open_catalog`. A command gets these in place of its parameter `reading`."""
    conditions = where or []
    return {
        "where": " & ".join(f"({c})" if len(conditions) > 1 else c for c in conditions) or None,
        "derive": pairs("--derive", "NAME=EXPR", derive),
        "missing": missing_codes(missing) if missing else None,
        "table": int(table) if table and table.isdecimal() else table,
        "format": format,
        "delimiter": delimiter,
        "header": _header(header),
        "sample_dims": split_list(sample_dims) if sample_dims else None,
    }


def _header(text: str | None) -> int | str | list[str] | None:
    if text is None or text == "none":
        return text
    return int(text) if text.isdecimal() else split_list(text)
