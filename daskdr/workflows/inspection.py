"""`inspect`: what is in a catalog, before any fit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskdr.catalog.catalog import Catalog, open_catalog
from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.errors import listed
from daskdr.report.wording import aligned_lines, counted
from daskdr.workflows.column_roles import linear_combinations
from daskdr.workflows.column_scan import ColumnScan, count_incomplete, scan_columns
from daskdr.workflows.features import affordable, identifiers, uncertainties


@dataclass(frozen=True)
class ColumnSummary:
    """One column of an `Inspection`. A vector's entry covers all its elements.

    Attributes
    ----------
    name, type : str
        As stored. A type reads like ``float32``, ``float32[5]`` or ``text``.
    unit, description : str or None
        As stored, if the file has them.
    minimum, maximum : float or None
        The range of the values that are not missing; None for text.
    n_missing : int
        The rows in which the column is missing, by a null or by a code.
    codes, doubtful : tuple of float
        The values taken for "missing", and those that may be but are kept as data.
    rows_cost : int
        The rows that a fit of the default columns loses by having this one too. It is estimated
        from a sample if more than 5,000 rows are incomplete.
    notes : tuple of str
        Whether it is constant, an identifier, an uncertainty or a combination of other columns.

    Examples
    --------
    >>> import daskdr
    >>> found = daskdr.inspect({"g": [18.5, 19.0, 20.5], "r": [17.5, float("nan"), 19.0]})
    >>> r = found.columns[1]
    >>> r.name, r.minimum, r.maximum, r.n_missing
    ('r', 17.5, 19.0, 1)
    """

    name: str
    type: str
    unit: str | None
    description: str | None
    minimum: float | None
    maximum: float | None
    n_missing: int
    codes: tuple[float, ...]
    doubtful: tuple[float, ...]
    rows_cost: int
    notes: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` found. It prints as a table.

    Attributes
    ----------
    label : str
        The catalog's name.
    n_rows, n_complete : int
        The rows that pass the filter, and those of them that have every numeric value.
    columns : tuple of ColumnSummary
        A summary of each column.
    unread : dict
        What else the file holds, and why it cannot be read as a column.

    Examples
    --------
    >>> import daskdr
    >>> found = daskdr.inspect({"g": [18.5, 19.0, 20.5], "r": [17.5, float("nan"), 19.0]})
    >>> found.n_rows, found.n_complete
    (3, 2)
    """

    label: str
    n_rows: int
    n_complete: int
    columns: tuple[ColumnSummary, ...]
    unread: dict[str, str]

    def __repr__(self) -> str:
        headings = ["Column", "Type", "Unit", "Minimum", "Maximum", "Missing", "Cost", "Notes"]
        return "\n".join(
            [
                f"{self.label}: {counted(self.n_rows, 'row')} ({self.n_complete:,} complete), "
                f"{counted(len(self.columns), 'column')}",
                "",
                *aligned_lines([headings, *map(_cells, self.columns)], right=(3, 4, 5, 6)),
                "",
                "Cost is the number of rows that a fit of complete rows loses by using the column.",
                *(f"Not a column: {name} ({why})" for name, why in self.unread.items()),
            ]
        )


def inspect(source: Any, **options: Any) -> Inspection:
    """Describe each column of a catalog: its range, what it lacks, and whether a fit can use it.

    Parameters
    ----------
    source : str, path-like, list or table
        Anything that `open_catalog` takes.
    **options : dict
        The keywords of `open_catalog`, such as `where` and `missing`.

    Returns
    -------
    Inspection
        What was found. It prints as a table.

    Examples
    --------
    >>> import daskdr
    >>> found = daskdr.inspect(daskdr.simulate(rows=1000, columns=3, missing_fraction=0.1))
    >>> {column.name: column.codes for column in found.columns if column.codes}
    {'g_r': (-9999.0,)}
    """
    catalog = open_catalog(source, **options)
    unread = {**catalog.source.left_out, **catalog.source.faults}
    columns = [v for v in catalog.variables if v.name not in catalog.source.faults]
    numeric = catalog.of(v for v in columns if catalog.dtype_of(v).kind != "O")
    summaries = {column.name: _blank_summary(catalog, column) for column in columns}
    if numeric.variables:
        scanned, codes = scan_columns(numeric.scalars())
        catalog, n_rows, n_incomplete = (
            replace(catalog, codes=codes),
            scanned.n_rows,
            scanned.n_holed,
        )
        summaries |= _numeric_summaries(replace(numeric, codes=codes), scanned, summaries)
    else:
        n_rows, n_incomplete = len(catalog), 0
    recounted = [
        column
        for column in columns
        if catalog.dtype_of(column).kind == "O"
        or (column.width and summaries[column.name].n_missing)
    ]
    if recounted:
        for column, count in zip(recounted, count_incomplete(catalog.of(recounted)), strict=True):
            summaries[column.name] = replace(summaries[column.name], n_missing=int(count))
    label = catalog.source.label
    return Inspection(label, n_rows, n_rows - n_incomplete, tuple(summaries.values()), unread)


def _cells(column: ColumnSummary) -> list[str]:
    suspects = [
        f"{kind}: {', '.join(f'{value:.15g}' for value in values)}"
        for kind, values in (("codes", column.codes), ("doubtful", column.doubtful))
        if values
    ]
    ends = ["" if end is None else f"{end:.6g}" for end in (column.minimum, column.maximum)]
    counts = [f"{column.n_missing:,}", f"{column.rows_cost:,}"]
    notes = "; ".join([*suspects, *column.notes])
    return [column.name, column.type, column.unit or "", *ends, *counts, notes]


def _blank_summary(catalog: Catalog, column: Variable) -> ColumnSummary:
    dtype = catalog.dtype_of(column)
    kind = ("text" if dtype.kind == "O" else dtype.name) + f"[{column.width}]" * bool(column.width)
    return ColumnSummary(
        column.name, kind, column.unit, column.description, None, None, 0, (), (), 0, ()
    )


def _numeric_summaries(
    catalog: Catalog, scanned: ColumnScan, blanks: Mapping[str, ColumnSummary]
) -> dict[str, ColumnSummary]:
    scalars = catalog.scalars().variables
    position = {variable.name: j for j, variable in enumerate(scalars)}
    places = {c.name: [position[each.name] for each in c.scalars()] for c in catalog.variables}
    columns = [name for name, own in places.items() for _ in own]
    errors, labels = (
        uncertainties(catalog, columns, scanned),
        identifiers(catalog, scalars, scanned),
    )
    not_default = [*labels, *(j for name in errors for j in places.get(name, ()))]
    gaps, counts = scanned.patterns()
    default = np.setdiff1d(np.arange(len(scalars)), not_default)
    default = default[affordable(gaps[:, default], counts)]
    n_lacked = gaps[:, default].sum(axis=1)
    notes = _notes(catalog.scalars(), scanned, labels, default)
    doubts = scanned.findings.doubtful()
    summaries = {}
    for column in catalog.variables:
        own = places[column.name]
        fields = [field for each in column.scalars() if (field := catalog.schema.field_of(each))]
        codes = {code for field in fields for code in catalog.codes.known(field, 0, 0) or ()}
        is_alone = n_lacked == gaps[:, np.intersect1d(own, default)].sum(axis=1)
        remarks = _vector_notes(notes, own, scalars) if column.width else notes[own[0]]
        if column.name in errors:
            remarks = [*remarks, f"uncertainty of {errors[column.name] or 'another column'}"]
        cost = counts[gaps[:, own].any(axis=1) & is_alone].sum()
        low, high = float(scanned.low[own].min()), float(scanned.high[own].max())
        summaries[column.name] = replace(
            blanks[column.name],
            minimum=low if low <= high else None,
            maximum=high if low <= high else None,
            n_missing=int(scanned.n_missing[own].max()),
            codes=tuple(sorted(codes)),
            doubtful=tuple(sorted({v for field in fields for v in doubts.get(field, ())} - codes)),
            rows_cost=min(round(cost), int(scanned.n_missing[own].sum())),
            notes=tuple(remarks),
        )
    return summaries


def _notes(
    catalog: Catalog, scanned: ColumnScan, labels: list[int], default: Array
) -> dict[int, list[str]]:
    notes = defaultdict(list, {j: ["identifier"] for j in labels})
    for j in np.flatnonzero(scanned.low >= scanned.high).tolist():
        notes[j] = ["constant" if scanned.low[j] == scanned.high[j] else "always missing"]
    x, names = scanned.sample.x, catalog.columns
    present = ~np.isnan(x)
    complete = present[:, default].all(axis=1)
    # A column with gaps of its own is tested on its own rows, against the columns that have them.
    varied = np.array([j for j in range(len(names)) if not notes[j]], int)
    row_sets = {(rows := complete & present[:, j]).tobytes(): rows for j in varied[:500]}
    found: dict[int, list[int]] = {}
    for rows in row_sets.values():
        tested = varied[present[rows][:, varied].all(axis=0)]
        dtypes = [catalog.dtype_of(catalog.variables[j]) for j in tested]
        for k, parts in linear_combinations(x[rows][:, tested], dtypes).items():
            involved = tested[[k, *parts]]
            # What holds on a part of the rows need not hold on all that have these columns.
            if parts and np.array_equal(complete & present[:, involved].all(axis=1), rows):
                found.setdefault(int(tested[k]), involved[1:].tolist())
    for j, parts in found.items():
        notes[j].append(f"linear combination of {listed((names[k] for k in parts), 6)}")
    return notes


def _vector_notes(
    notes: dict[int, list[str]], own: list[int], scalars: Sequence[Variable]
) -> list[str]:
    """Each note once, with the elements that it concerns unless it concerns all."""
    concerned = defaultdict(list)
    for j in own:
        for note in notes[j]:
            concerned[note].append(scalars[j].name)
    remarks = [
        note if len(names) == len(own) else f"{listed(names, 4)}: {note}"
        for note, names in concerned.items()
    ]
    more = [f"and {len(remarks) - 4} more like these"]
    return remarks if len(remarks) <= 5 else [*remarks[:4], *more]
