"""An index model's terms and columns, as figures and tables name and order them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search.terms import GAP, LEVEL, VALUE, ZERO, Terms
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Inputs

# Fewer columns than this are easier to read by name than as a curve.
_FEWEST_IN_SPECTRUM = 25
_NUMBERED = re.compile(r"(.*?)\[?([0-9]+(?:\.[0-9]+)?)\]?")


@dataclass(frozen=True)
class TermTable:
    """The coefficients (indices, terms), their errors or NaN, and each term's label and spread."""

    labels: list[str]
    values: Array
    errors: Array
    spreads: Array

    @staticmethod
    def of(model: FittedModel, errors: Any) -> TermTable:
        """`errors` has a column for each feature, which belongs to the first of its terms."""
        assert model.directions is not None
        values = model.directions.components
        of_terms = np.full(values.shape, np.nan)
        if errors is not None:
            features, first = np.unique(model.term_features, return_index=True)
            of_terms[:, first] = np.array(errors, float)[:, features]
        return TermTable(term_labels(model), values, of_terms, model.directions.spreads)

    @property
    def are_scaled(self) -> bool:
        """Whether the spreads are known."""
        return bool(np.isfinite(self.spreads).all())

    @property
    def scales(self) -> Array:
        """The spreads, or ones."""
        return self.spreads if self.are_scaled else np.ones(len(self.labels))

    @property
    def order(self) -> Array:
        """The terms, by how far they move any index."""
        return np.argsort(-abs(self.values * self.scales).max(axis=0), kind="stable")


class Spectrum(NamedTuple):
    """Which of some columns lie along one axis, in its order, and where."""

    label: str
    order: Array
    places: Array


def term_labels(model: FittedModel) -> list[str]:
    """Such as "mass", "type = Sc" or "u missing (99)"."""
    names = column_labels(model.inputs)
    of_terms = [names[model.inputs.names[j]] for j in model.term_features]
    if not isinstance(terms := model.treatment, Terms):
        return of_terms
    labels = []
    for name, kind, text in zip(of_terms, terms.kinds, terms.labels, strict=True):
        level = text[1:-1] if text[:1] in "'\"" else text
        code = f" ({float(text):g})" if text and kind == GAP else ""
        forms = {VALUE: "", ZERO: " = 0", LEVEL: f" = {level}", GAP: f" missing{code}"}
        labels.append(name + forms[kind])
    return labels


def column_labels(inputs: Inputs) -> dict[str, str]:
    """Each feature's name, with its wavelength or the like if the name holds only a count."""
    places = {name: place for along in inputs.positions.values() for name, place in along.items()}
    return {
        name: f"{name} at {places[name]:.5g}" if name in places and name[-1] == "]" else name
        for name in inputs.names
    }


def spectrum_of(inputs: Inputs, names: Sequence[str]) -> Spectrum | None:
    """The axis along which most of these many columns lie, if there is one.

    It is the coordinate of their vector or, without one, the number in which their names end.
    """
    numbered: dict[str, dict[str, float]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        stem = match[1].rstrip("_= ")
        label = f"Element of {stem}" if match[0][-1] == "]" else f"Number in the name {stem}"
        numbered.setdefault(label.rstrip(), {})[match[0]] = float(match[2])
    # A column's first term is its value. Those that follow mark its gaps.
    first = {name: at for at, name in reversed(list(enumerate(names)))}
    for label, along in [*inputs.positions.items(), *numbered.items()]:
        placed = sorted((along[name], at) for name, at in first.items() if name in along)
        if len(placed) >= max(_FEWEST_IN_SPECTRUM, len(first) / 2):
            places, order = zip(*placed, strict=True)
            return Spectrum(label, np.array(order), np.array(places))
    return None
