"""From the names, patterns and expressions that a user types to a catalog's columns."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Sequence

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.schema import ROW_NUMBER, Variable
from daskdr.catalog.syntax import split_list, tokenize
from daskdr.errors import ColumnError, InputError, listed, option

_QUOTED_NAME = r"`(?:[^`]|``)+`"
_OPERATORS = re.compile(r"[-+*/%<>=!&|~(`]|\b(and|or|not)\b|\[\d*:")
_PLAIN_PATTERN = re.compile(r"[\w*?]*\*|\*[\w*?]*|.*\?.*|\w*[_*]\*\w*|\w*\*_\w*")


def require_text(option: str, value: object) -> None:
    """Refuse values, or an object, where a name or an expression is expected."""
    if not isinstance(value, str):
        raise InputError(f"{option} is given by name, as text, not as {reprlib.repr(value)}.")


def named_column(catalog: Catalog, text: str) -> Catalog:
    """The column called `text`, or else the one that it computes."""
    if text in catalog or not (text == ROW_NUMBER or _OPERATORS.search(text)):
        return catalog[text]
    if re.fullmatch(_QUOTED_NAME, text):
        return catalog[tokenize(text)[0].value]
    return catalog.of([catalog.schema.define(text, text)])


def single_column(catalog: Catalog, text: str, keyword: str) -> Catalog:
    """`named_column`, for an option that takes one value per row."""
    require_text(option(keyword), text)
    column = named_column(catalog, text).scalars()
    if len(column.variables) > 1:
        raise ColumnError(
            f"{option(keyword)} takes one value per row, and {text!r} has {len(column.variables)}. "
            f"Choose one, such as {column.columns[0]}; for a cube, pass {option('sample_dims')}."
        )
    return column


def chosen_columns(catalog: Catalog, items: Sequence[str] | str) -> Catalog:
    """The columns that a list of names, patterns, ranges and expressions stands for, in order."""
    items = split_list(items) if isinstance(items, str) else items
    if not items:
        raise ColumnError("The list of columns is empty.")
    found = {each.name: each for item in items for each in _variables(catalog, item)}
    return catalog.of(found.values())


def is_wildcard(catalog: Catalog, item: str) -> bool:
    """Whether `item` picks columns by pattern or range, without naming each."""
    return item not in catalog and bool(_span(catalog, item) or _matches(catalog, item))


def _variables(catalog: Catalog, item: str) -> Sequence[Variable]:
    if item in catalog:
        return catalog[item].variables
    if found := _span(catalog, item) or _matches(catalog, item):
        return found
    if _PLAIN_PATTERN.fullmatch(item):
        raise ColumnError(
            f"No column of {catalog.source.label} matches {item!r}. "
            f"It has {listed(catalog.columns, 12)}."
        )
    return named_column(catalog, item).variables


def _span(catalog: Catalog, item: str) -> Sequence[Variable]:
    """The columns from FIRST to LAST, for ``FIRST..LAST``."""
    first, dots, last = item.partition("..")
    if not dots:
        return []
    scalars = catalog.scalars()
    start = scalars.columns.index(catalog[first.strip()].scalars().columns[0])
    stop = scalars.columns.index(catalog[last.strip()].scalars().columns[-1])
    if stop < start:
        raise ColumnError(f"{last!r} comes before {first!r}: write {last}..{first}.")
    return scalars.variables[start : stop + 1]


def _matches(catalog: Catalog, pattern: str) -> list[Variable]:
    """Only * and ? are special, since brackets are common in names."""
    if not {"*", "?"} & set(pattern):
        return []
    expression = re.escape(re.sub(r"\*+", "*", pattern)).replace(r"\*", ".*").replace(r"\?", ".")
    for flags in (re.NOFLAG, re.IGNORECASE):
        if found := [v for v in catalog.variables if re.fullmatch(expression, v.name, flags)]:
            return found
    return []
