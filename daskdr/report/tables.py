"""The tables of the report and of the terminal, as cells of text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from daskdr.errors import listed
from daskdr.passes.model import FittedModel
from daskdr.report.terms import TermTable
from daskdr.report.wording import MOST_INDICES, MOST_TERMS, counted, with_error

_MOST_TABULATED, _WEIGHTIEST = 60, 12


class Table(NamedTuple):
    """`text` numbers the columns, from 1, whose cells are words that may wrap."""

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text: Sequence[int] = ()


def coefficients(summary: Mapping[str, Any], model: FittedModel) -> Table:
    """The weightiest terms of the first indices, each with its column's unit."""
    terms = TermTable.of(model, summary["component_errors"])
    names = model.index_names[:MOST_INDICES]
    shown = terms.order if len(terms.order) <= MOST_TERMS else terms.order[:_WEIGHTIEST]
    units = [model.inputs.features[j].unit or "" for j in model.term_features[shown]]
    rows = [
        [terms.labels[j], *[unit] * any(units)]
        + [with_error(terms.values[k, j], terms.errors[k, j]) for k in range(len(names))]
        for j, unit in zip(shown, units, strict=True)
    ]
    caption = "Coefficients of the indices"
    if len(names) < len(model.index_names):
        caption = f"Coefficients of the first {len(names)} indices"
    caption += " ± standard error" * (summary["component_errors"] is not None)
    caption += f": the {len(shown)} weightiest terms" * (len(shown) < len(terms.order))
    headings = ["Term", *["Unit of column"] * any(units), *names]
    return Table(caption, headings, rows, (2,) * any(units))


def states(summary: Mapping[str, Any]) -> Table:
    """The gaps and the levels of the selected columns."""
    rows = []
    for name in summary["selected"]:
        gaps = summary["gap_counts"].get(name, {})
        parts = [f"{kind} in {counted(count, 'row')}" for kind, count in gaps.items()]
        levels = listed([str(level) for level in summary["levels"].get(name, ())], 12)
        if parts or name in summary["levels"]:
            rows.append([name, "; ".join(parts), levels])
    headings = ["Column", "Gaps in the training rows", "Levels"]
    kept = [j for j in range(3) if any(row[j] for row in rows)]
    cells = [[row[j] for j in kept] for row in rows[:_MOST_TABULATED]]
    return Table("Gaps and categories", [headings[j] for j in kept], cells, (2, 3))


def other_targets(summary: Mapping[str, Any]) -> Table:
    """The fits of the targets after the first."""
    rows = [
        [
            each["target"],
            with_error(each["test_rmse"], None),
            listed(each["selected"], 8),
            each["folder"],
        ]
        for each in summary["other_targets"]
    ]
    headings = ["Target", "Test RMSE", "Columns", "Folder"]
    return Table("The other targets, each with a report of its own", headings, rows, (3, 4))


def losses(summary: Mapping[str, Any]) -> list[Table]:
    """The columns that lack most values, and the codes that were found."""
    counts = sorted(summary["missing_counts"].items(), key=lambda item: -item[1])
    lacking = [[name, f"{count:,}"] for name, count in counts[:_MOST_TABULATED]]
    codes = summary["missing_codes"]
    found = [[name, code, f"{n:,}"] for name in codes for code, n in codes[name].items()]
    return [
        Table("Missing values, by column", ["Column", "Rows without a value"], lacking),
        Table("Values read as missing", ["Column", "Code", "Times"], found[:_MOST_TABULATED]),
    ]
