"""What the names that a user types refer to: stored columns, vector elements, derived columns."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from daskdr.catalog.expression import CONSTANTS, Expression, Origin
from daskdr.catalog.source import Column, Source, Unusable
from daskdr.catalog.syntax import as_operand, parse, quote, tokenize, unquote
from daskdr.core.arrays import Array
from daskdr.core.storable import storable
from daskdr.errors import ColumnError, InputError, listed, warn

ROW_NUMBER = "row_number"

_UNNAMED = "(unnamed)"
_ELEMENT = re.compile(r"(.+)\[(-?[0-9]+)\]", re.DOTALL)


class Field(NamedTuple):
    """Where a name's values are stored: a column, or one element of a vector column."""

    column: Column
    element: int | None = None


@storable
@dataclass(frozen=True)
class Variable:
    """A column of a catalog. Its `formula` uses stored names only; a bare name copies one."""

    name: str
    formula: str | None = None
    """None for a column that is stored under this very name."""
    element: int | None = None
    """Which element of a formula that gives a vector."""
    width: int | None = None
    unit: str | None = None
    description: str | None = None

    @property
    def spelling(self) -> str:
        """How an expression refers to the variable."""
        item = "" if self.element is None else f"[{self.element}]"
        if self.formula and self.name == f"{self.description}{item}":
            return f"({self.description}){item}"  # It was typed as an expression, with no name.
        element = _ELEMENT.fullmatch(self.name)
        return self.name if element and quote(element[1]) == element[1] else quote(self.name)

    def scalars(self) -> list[Variable]:
        """The variable itself, or each element of a vector."""
        return [self] if self.width is None else [self.at(k) for k in range(self.width)]

    def at(self, element: int) -> Variable:
        """One element of a vector."""
        place = None if self.formula is None else element
        name = f"{self.name}[{element}]"
        return Variable(name, self.formula, place, None, self.unit, self.description)


class Schema:
    """The names of one catalog."""

    def __init__(self, source: Source) -> None:
        self.label = source.label
        self._left_out = source.left_out
        _announce_unusable(source)
        self.fields = {name or _UNNAMED: Field(column) for name, column in source.columns.items()}
        self.stored: dict[str, Variable] = {}
        self._labelled: dict[str, list[Variable]] = {}
        for column in source.columns.values():
            self._add_stored(column)
        self.fields.setdefault(ROW_NUMBER, Field(Column(ROW_NUMBER, np.dtype(np.int64))))
        self.virtual_row_number = ROW_NUMBER not in source.columns
        self.variables = self.stored

    def extended(self, derive: Mapping[str, str]) -> Schema:
        """With derived columns. One that takes a stored column's name hides it from then on."""
        if not isinstance(derive, Mapping):
            raise InputError(f'`derive` maps names to expressions: {{"c": "a-b"}}, not {derive!r}.')
        other = copy(self)
        other.variables = dict(self.variables)
        for name, text in derive.items():
            if not (isinstance(name, str) and name.strip() and isinstance(text, str)):
                raise InputError(f"`derive` maps new names to expressions, not {name!r}: {text!r}.")
            other.variables[name] = other.define(name, text)
        return other

    def condition(self, text: str) -> str:
        """The formula of a filter."""
        if not isinstance(text, str):
            raise InputError(f'`where` is text, such as "z < 0.2"; not a {type(text).__name__}.')
        parse(text)
        formula = self._inline(text, self.variables)
        if Expression(formula).evaluate(_NoRows(self.fields), 0).ndim > 1:
            raise InputError(f"{text!r} gives a vector for each row; wrap it in all() or any().")
        return formula

    def _add_stored(self, column: Column) -> None:
        name = column.name or _UNNAMED
        whole = Variable(name, None, None, column.width, column.unit, column.description)
        labels = column.labels or ()
        if labels and len(set(labels)) == column.width and self.fields.keys().isdisjoint(labels):
            parts = [Variable(n, None, None, None, column.unit, column.description) for n in labels]
            self._labelled[name] = parts
            self.stored.update(zip(labels, parts, strict=True))
        else:
            self.stored[name] = whole
            labels = tuple(part.name for part in whole.scalars()) if column.width else ()
        self.fields.update((name, Field(column, k)) for k, name in enumerate(labels))

    def find(self, name: str, among: Mapping[str, Variable] | None = None) -> list[Variable]:
        """The variables that `name` selects, or none. Case is ignored if that is unambiguous."""
        among = self.variables if among is None else among
        if name in among:
            return [among[name]]
        if name in self._labelled:
            return self._labelled[name]
        if (match := _ELEMENT.fullmatch(name)) and (found := self.find(match[1], among)):
            parts = found if match[1] in self._labelled else found[0].scalars()
            if parts is found or found[0].width:
                if not -len(parts) <= int(match[2]) < len(parts):
                    raise ColumnError(f"{match[1]!r} has elements 0 to {len(parts) - 1}: {name}.")
                return [parts[int(match[2])]]
        alike = [other for other in [*among, *self._labelled] if other.lower() == name.lower()]
        if len(alike) > 1:
            raise ColumnError(
                f"{name!r} could be {' or '.join(map(repr, alike))}; type it exactly."
            )
        return self.find(alike[0], among) if alike else []

    def unknown(self, name: str, among: Iterable[str] | None = None) -> NoReturn:
        """Refuse a name, and suggest the nearest."""
        if name in self._left_out:
            raise ColumnError(f"{name!r} in {self.label} is no column: {self._left_out[name]}.")
        names = {other.lower(): other for other in (self.variables if among is None else among)}
        near = [repr(names[n]) for n in difflib.get_close_matches(name.lower(), names, cutoff=0.5)]
        has = listed(names.values(), 12) or "none"
        hint = f"Did you mean {' or '.join(near)}?" if near else f"It has {has}."
        raise ColumnError(f"There is no column {name!r} in {self.label}. {hint}")

    def define(self, name: str, text: str, among: Mapping[str, Variable] | None = None) -> Variable:
        """The variable that `text` computes from those `among` (by default, all so far)."""
        parse(text)  # So that a syntax error points into the user's own text.
        formula = self._inline(text, self.variables if among is None else among)
        if copied := self.copied_field(formula):
            column, element = self.fields[copied]
            width = column.width if element is None else None
            alias = None if copied == name else quote(copied)
            return Variable(name, alias, None, width, column.unit, column.description)
        shape = Expression(formula).evaluate(_NoRows(self.fields), 0).shape
        return Variable(name, formula, None, shape[1] if len(shape) > 1 else None, None, text)

    def copied_field(self, formula: str) -> str | None:
        """The stored name that a formula merely repeats, if that is all it does."""
        name = unquote(formula)
        return name if name in self.fields and quote(name) == formula else None

    def field_of(self, variable: Variable) -> str | None:
        """The stored name that holds a variable's values, unless they are computed."""
        if variable.formula is None:
            return variable.name
        copied = self.copied_field(variable.formula)
        if copied is None or variable.element is None:
            return copied
        return self.elements(copied)[variable.element]

    def positions(self, variables: Iterable[Variable]) -> dict[str, dict[str, float]]:
        """For each coordinate, where on it lie the variables that are, or follow, its elements."""
        found: dict[str, dict[str, float]] = {}
        for each in variables:
            names = Expression(each.formula).names if each.formula else [each.name]
            places = {
                (coordinate.label, coordinate.values[place])
                for column, element in (self.fields[name] for name in names if name in self.fields)
                if (coordinate := column.coordinate)
                and (place := each.element if element is None else element) is not None
                and place < len(coordinate.values)
            }
            if len(places) == 1:  # A ratio of two elements lies at neither.
                label, value = places.pop()
                found.setdefault(label, {})[each.name] = value
        return found

    def elements(self, field: str) -> list[str]:
        """The names of a stored vector's elements, or the name of a scalar."""
        column, element = self.fields[field]
        if element is not None or column.width is None:
            return [field]
        return [part.name for part in self._labelled.get(field) or self.stored[field].scalars()]

    def _inline(self, text: str, among: Mapping[str, Variable]) -> str:
        """Rewrite `text` in exact stored names, so it means the same in a saved model."""
        tokens, pieces, done = tokenize(text), [], 0
        definitions: dict[str, None] = {}
        for k, token in enumerate(tokens):
            if token.kind != "name":
                continue
            name, stop = token.value, token.stop
            after = [each.value for each in tokens[k + 1 : k + 4]]
            if after[::2] == ["[", "]"] and self.find(element := f"{name}[{after[1]}]", among):
                name, stop = element, tokens[k + 3].stop
            pieces += [text[done : token.start], self._spell(name, among, definitions)]
            done = stop
        return " ".join([*definitions, "".join([*pieces, text[done:]]).strip()])

    def _spell(self, name: str, among: Mapping[str, Variable], definitions: dict[str, None]) -> str:
        found = self.find(name, among)
        if len(found) > 1:
            return quote(self.fields[found[0].name].column.name)
        if found:
            (variable,) = found
            if field := self.field_of(variable):
                return quote(field)
            operand = as_operand(str(variable.formula), definitions)
            return operand if variable.element is None else f"({operand}[{variable.element}])"
        if name == ROW_NUMBER:
            return name
        if name.lower() in CONSTANTS:
            return "(0/0)" if name.lower() == "nan" else repr(CONSTANTS[name.lower()])
        return self.unknown(name, among)

    def rebind(self, variables: Iterable[Variable]) -> list[Variable]:
        """Find here the variables of the catalog that a model was fitted on.

        A column derived here wins; then the model's own formula; then a column of that name.
        """
        found, defined = [], {}
        for variable in variables:
            own, formula = self.find(variable.name), variable.formula
            if formula is None or (own and own[0].formula is not None):
                found.append(own[0] if own else self.unknown(variable.name))
                continue
            try:
                if formula not in defined:
                    defined[formula] = self.define(variable.name, formula, self.uncomputed())
            except ColumnError:
                if not own:
                    raise
                found.append(own[0])
            else:
                whole = defined[formula]
                found.append(whole if variable.element is None else whole.at(variable.element))
        return found

    def uncomputed(self) -> dict[str, Variable]:
        """The stored variables, and those that only rename one."""
        return self.stored | {n: each for n, each in self.variables.items() if self.field_of(each)}


def _announce_unusable(source: Source) -> None:
    reasons = {name: why for name, why in source.left_out.items() if isinstance(why, Unusable)}
    listing = listed(f"{name!r} ({why})" for name, why in reasons.items())
    if reasons and not source.columns:
        raise InputError(f"No column of {source.label} can be used: {listing}.")
    if reasons:
        warn(f"Left out of {source.label}: {listing}.")


@dataclass
class _NoRows:
    """Columns of the right kinds and widths, on which to try an expression."""

    fields: Mapping[str, Field]

    def stored(self, name: str) -> Array:
        column, element = self.fields[name]
        shape = (0,) if element is not None or column.width is None else (0, column.width)
        return np.empty(shape, object if column.is_text else float)

    def numbers(self, name: str) -> Array:
        return self.stored(name)

    def gap_kinds(self, origins: Sequence[Origin], rows: Array) -> Array:
        return np.empty(0, int)
