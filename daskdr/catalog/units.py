"""A catalog's columns, expressed in the units that a model was fitted in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from daskdr.catalog.expression import Expression
from daskdr.catalog.missing import Codes
from daskdr.catalog.schema import Schema, Variable
from daskdr.catalog.syntax import parse, quote
from daskdr.errors import ColumnError, InputError, ignoring_warnings, option

_STANDARDS = ("generic", "fits", "cds", "ogip")


def stored_units(schema: Schema, variables: Iterable[Variable]) -> dict[str, str]:
    """The unit of each stored column that the variables are, or are computed from."""
    names = (
        name
        for each in variables
        for name in (Expression(each.formula).names if each.formula else [each.name])
    )
    return {n: unit for n in names if n in schema.fields and (unit := schema.fields[n].column.unit)}


def in_fitted_units(
    schema: Schema, found: Variable, original: Variable, units: Mapping[str, str]
) -> tuple[Variable, dict[str, UnitConversion]]:
    """`found` in the units of the model's `original`, and the conversion of each stored column.

    `units` are the `stored_units` of the fit. A column with no unit on either side is left alone,
    and so is one that the user has derived in another way than the model did.
    """
    conversions: dict[str, UnitConversion] = {}

    def converted(variable: Variable, wanted: str | None) -> Variable:
        given, field = variable.unit, schema.field_of(variable)
        if not (given and wanted and field) or given == wanted:
            return variable
        try:
            conversion = UnitConversion.between(given, wanted)
        except ValueError:
            raise InputError(
                f"{field!r} is in {given} in {schema.label}, which cannot be converted to the "
                f"{wanted} that the model was fitted in. Correct the unit, or compute "
                f"{original.name!r} yourself with {option('derive')}."
            ) from None
        if conversion == UnitConversion():
            return variable
        conversions.update(dict.fromkeys(schema.elements(field), conversion))
        return replace(variable, formula=conversion.applied(field), element=None, unit=wanted)

    if schema.field_of(found):
        return converted(found, original.unit), conversions
    if not (units and original.formula and found.formula):
        return found, conversions
    among = schema.uncomputed()
    try:
        own = schema.define(found.name, original.formula, among).formula
    except ColumnError:
        return found, conversions
    if parse(str(own)) != parse(found.formula):
        return found, conversions
    operands = {
        name: converted(schema.define(name, quote(name), among), units[name])
        for name in Expression(original.formula).names
        if name in units
    }
    formula = schema.define(found.name, original.formula, among | operands).formula
    return replace(found, formula=formula), conversions


def in_stored_units(codes: Codes, conversions: Mapping[str, UnitConversion]) -> Codes:
    """A model's codes and ranges, for columns that are screened before they are converted."""
    by_field, spans = dict(codes.by_field), dict(codes.spans)
    for name, conversion in conversions.items():
        # Whoever changed the unit may have scaled the codes too, or have kept them.
        known = by_field.get(name, codes.elsewhere or ())
        if not (conversion.given_dex or conversion.wanted_dex):
            by_field[name] = (*known, *map(conversion.undone, known))
        if name in spans:
            low, high = sorted(map(conversion.undone, spans[name]))
            spans[name] = low, high
    return replace(codes, by_field=by_field, spans=spans)


@dataclass(frozen=True)
class UnitConversion:
    """From one unit to another, either of which may be logarithmic."""

    scale: float = 1.0
    """The ratio of the physical units."""
    given_dex: float | None = None
    """The decades in one step of a logarithmic unit: 1 for dex, −0.4 for magnitudes."""
    wanted_dex: float | None = None

    @staticmethod
    @lru_cache(maxsize=256)
    def between(given: str, wanted: str) -> UnitConversion:
        """The conversion that astropy knows between two units' texts, or `ValueError`."""
        from astropy import units

        old, new = _parsed(given), _parsed(wanted)
        if old is None or new is None:
            if given.lower().split() == wanted.lower().split():
                return UnitConversion()
            raise ValueError("astropy does not know the unit")
        # A bare "mag" says less than "mag(AB)" does, and nothing else.
        if old == getattr(new, "function_unit", new) or new == getattr(old, "function_unit", old):
            return UnitConversion()
        decades = [
            float(each.function_unit.to(units.dex)) if isinstance(each, units.LogUnit) else None
            for each in (old, new)
        ]
        old, new = (_in_ab_flux(getattr(each, "physical_unit", each)) for each in (old, new))
        return UnitConversion(float(old.to(new)), *decades)

    def applied(self, field: str) -> str:
        """The formula that converts a stored column."""
        text = quote(field)
        if self.given_dex and self.wanted_dex:  # The power of ten alone might overflow.
            return f"({text}*{self.given_dex!r} + log10({self.scale!r}))/{self.wanted_dex!r}"
        if self.given_dex:
            text = f"10**({text}*{self.given_dex!r})"
        text = f"{text}*{self.scale!r}"
        return f"log10({text})/{self.wanted_dex!r}" if self.wanted_dex else text

    def undone(self, value: float) -> float:
        """A value of the wanted unit in the given one. What has no logarithm gives an infinity."""
        with np.errstate(all="ignore"):
            if self.wanted_dex:
                value = np.power(10.0, value * self.wanted_dex)
            value /= self.scale
            return float(np.log10(max(value, 0)) / self.given_dex if self.given_dex else value)


def _in_ab_flux(unit: Any) -> Any:
    """With each maggy as the flux of AB magnitude 0, also within a unit such as 1/nanomaggy²."""
    from astropy.units import AB, maggy

    plain = unit.decompose()
    power = dict(zip(plain.bases, plain.powers, strict=True)).get(maggy)
    return unit * (AB / maggy) ** power if power else unit


def _parsed(text: str) -> Any:
    from astropy.units import Unit

    text = re.sub(r"(?i)nano-?magg(y|ies)|nmgy", "nmgy", text)  # Surveys spell it in many ways.
    for standard in _STANDARDS:
        with ignoring_warnings(), suppress(ValueError):
            return Unit(text, format=standard)
    return None
