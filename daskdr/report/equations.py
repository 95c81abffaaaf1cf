"""What the report and the terminal say about an equation, from the contents of summary.json."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from daskdr.report.tables import Table
from daskdr.report.wording import counted, derived, scale_sentence, with_error

_LINE = 100
# In characters. In a longer equation errors would hide the form, and the table still has them.
_SHORT = 200
_MOST_FREQUENCIES, _LEAST_FREQUENCY = 20, 0.05


def shown(summary: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The equation, unless it is a constant and nothing was found."""
    equation = summary["equation"]
    return equation if equation and (equation["columns"] or summary["found_signal"]) else None


def latex(summary: Mapping[str, Any]) -> str:
    """The form to typeset."""
    equation = foremost(summary)[1]
    return str(equation["latex_with_errors" if len(equation["text"]) <= _SHORT else "latex"])


def lines(text: str, indent: str = "    ") -> list[str]:
    """An equation in lines, broken before a sign that stands outside all brackets."""
    terms, depth = [""], 0
    for word in re.split(r"(?= [+-] | scatter | with u\d)", text):
        if depth > 0:
            terms[-1] += word
        else:
            terms.append(word)
        depth += word.count("(") - word.count(")")
    broken = [terms[1]]
    for term in terms[2:]:
        if len(broken[-1] + term) > _LINE or term.startswith(" with "):
            broken.append(indent + term.lstrip())
        else:
            broken[-1] += term
    return broken


def definitions(summary: Mapping[str, Any]) -> dict[str, str]:
    """The indices of a link's closed form, and the derived columns that the equation names."""
    equation = summary["equation"]
    return {**equation["indices"], **derived(summary, equation["columns"])}


def sentences(summary: Mapping[str, Any]) -> list[str]:
    """What the equation was fitted to, and how to read it."""
    equation, target = foremost(summary)[1], summary["target"]
    kind = "training row" if summary["rows_test"] else "row"
    rows = counted(equation["rows_fitted"], kind)
    found = [f"{counted(equation['n_constants'], 'constant')}, fitted to {rows}."]
    if equation["log_target"]:
        found.append(f"It gives the median of {target}.")
    if summary["options"]["target_error"]:
        found.append("The scatter is intrinsic: the target's errors are taken out.")
    if equation["indices"]:
        found += ["Their errors leave out those of the indices.", scale_sentence(summary)]
    return found


def cautions(summary: Mapping[str, Any]) -> list[str]:
    """Why there is no equation, or why it should not be taken as it stands."""
    found = [summary["equation_remark"]] if summary["equation_remark"] else []
    if (equation := shown(summary)) and equation["uncertain"]:
        doubtful = [
            f"{name} in {share:.0%}"
            for name, share in _frequencies(equation)
            if 0.15 <= share <= 0.85
        ]
        shares = f": resamples choose {', '.join(doubtful[:6])}" if doubtful else ""
        found.append(f"The choice of columns is uncertain{shares}.")
    return found


def on_all_rows(summary: Mapping[str, Any]) -> list[str]:
    """A short equation once more, as the held-out rows change it."""
    again = summary["equation_all_rows"]
    if not again or len(again["text"]) > _SHORT:
        return []
    return [f"With the held-out rows too, {again['rows_fitted']:,} in all:", again["text"]]


def constants(summary: Mapping[str, Any]) -> Table:
    """Each constant and the scatter, with their errors."""
    own, again = _cells(summary["equation"]), summary["equation_all_rows"]
    headings, rows = ["Constant", "Value"], [[*pair] for pair in own.items()]
    if again:
        headings.append(f"On all {again['rows_fitted']:,} rows")
        rows = [[*row, cell] for row, cell in zip(rows, _cells(again).values(), strict=True)]
    return Table("Constants ± standard error", headings, [] if summary["equations_by"] else rows)


def foremost(summary: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """The words that introduce the equation to show first, and that equation.

    Classes that differ make the equation of them all mislead, so one class stands for them.
    """
    if not (classes := summary["equations_by"]):
        return "", summary["equation"]
    label = max(classes, key=lambda each: classes[each]["rows_fitted"])
    return f"Where {summary['options']['by']} is {label}, the largest class:", classes[label]


def constants_by(summary: Mapping[str, Any]) -> Table:
    """A row for each class."""
    classes, by = summary["equations_by"] or {}, summary["options"]["by"]
    cells = {label: _cells(equation) for label, equation in classes.items()}
    rows = [
        [label, f"{classes[label]['rows_fitted']:,}", *own.values()] for label, own in cells.items()
    ]
    names = next(iter(cells.values()), {})
    if rows:
        together = summary["equation"]
        rows.append(["(together)", f"{together['rows_fitted']:,}", *_cells(together).values()])
    return Table(f"The same form for each value of {by}", [str(by), "Rows", *names], rows)


def frequencies(summary: Mapping[str, Any]) -> Table:
    """How often resamples of the rows choose each column."""
    equation = summary["equation"]
    rows = [
        [name, f"{share:.0%}", "yes" if name in equation["columns"] else "no"]
        for name, share in _frequencies(equation)
    ]
    headings = ["Column", "Resamples", "In the equation"]
    return Table("How often resamples choose each column", headings, rows)


def _frequencies(equation: Mapping[str, Any]) -> list[tuple[str, float]]:
    shares = sorted((equation["column_frequencies"] or {}).items(), key=lambda pair: -pair[1])
    return [
        (name, share)
        for rank, (name, share) in enumerate(shares)
        if name in equation["columns"] or (share >= _LEAST_FREQUENCY and rank < _MOST_FREQUENCIES)
    ]


def _cells(equation: Mapping[str, Any]) -> dict[str, str]:
    cells = {name: with_error(**each) for name, each in equation["constants"].items()}
    if equation["scatter"] is not None:
        name = "Intrinsic scatter" + " [dex]" * equation["log_target"]
        cells[name] = with_error(equation["scatter"], equation["scatter_error"])
    return cells
