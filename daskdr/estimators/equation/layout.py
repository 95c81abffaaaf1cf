"""A form as the tree that a scientist would write: breaks, widths and exponents by name."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskdr.catalog.levels import Label
from daskdr.core.arrays import Array
from daskdr.core.equation.features import ONE, Feature
from daskdr.core.equation.forms import SHAPES, Form, Index, Term
from daskdr.estimators.equation.tree import Node, call, number, product, total

_LN10 = math.log(10)
# A centre further than this many spreads from the data is better written as a slope and an offset.
_FARTHEST_CENTRE = 20
# Without its pivots, an exponential that is larger than this there could overflow.
_LARGEST_EXPONENT = 200


@dataclass(frozen=True)
class Layout:
    """How to write a form on columns with these `names`, `leaves` and, for categories, `levels`.

    The `exact` tree has no pivots, and cannot overflow. The other is the one to print.
    """

    names: Sequence[str]
    leaves: Sequence[Node]
    levels: Mapping[str, Sequence[Label]]
    log_target: bool
    exact: bool

    def tree(self, form: Form) -> Node:
        """The equation's right-hand side."""
        return _Writer(self, form).tree()

    def abbreviated(self, form: Form) -> tuple[Node, dict[Node, Node]]:
        """The same with a symbol for each sum that several shapes take, and what those mean."""
        writer = _Writer(self, form, symbols={})
        return writer.tree(), writer.symbols or {}

    def constants(self, form: Form, covariance: Array) -> tuple[list[str], Array, Array]:
        """The names, values and covariance of the constants as they are written."""

        def written(constants: Array) -> dict[str, float]:
            nodes = self.tree(form.with_constants(constants)).walk()
            return {node.name: node.value for node in nodes if node.name}

        values = written(form.constants)
        steps = 1e-4 * np.fmin(np.sqrt(np.abs(covariance.diagonal())), 100 * np.abs(form.constants))
        steps += 1e-8 * np.abs(form.constants) + 1e-12 * (form.constants == 0)
        jacobian = np.zeros((len(values), len(steps)))
        for j, step in enumerate(np.diag(steps)):
            moved = written(form.constants + step)
            jacobian[:, j] = [(moved.get(k, v) - v) / steps[j] for k, v in values.items()]
        return list(values), np.array([*values.values()]), jacobian @ covariance @ jacobian.T


class _Writer:
    def __init__(self, layout: Layout, form: Form, symbols: dict[Node, Node] | None = None) -> None:
        self.layout, self.form, self.symbols = layout, form, symbols
        self._names: dict[object, str] = {}

    def tree(self) -> Node:
        plane = self.form.plane
        pivots = not self.layout.exact and (len(plane.free) > 1 or self._overflows(plane, _LN10))
        terms = [self._term(i + 1, term) for i, term in enumerate(self.form.terms)]
        if not self.layout.log_target:
            slopes, offset = self._slopes(0, plane, pivots), self._offset(0, plane, pivots)
            return total([*slopes, *terms, *offset])
        pivots |= self._overflows(plane, _LN10)
        others = Index({f: s for f, s in plane.slopes.items() if f.kind != "log"})
        breaks = [self._broken_power(i + 1, term) for i, term in enumerate(self.form.terms)]
        terms = [term for term, broken in zip(terms, breaks, strict=True) if not broken]
        exponent = [*self._offset(0, plane, pivots), *self._slopes(0, others, pivots), *terms]
        powers, divisors = self._powers(0, plane, pivots, 1.0)
        powers += filter(None, breaks)
        scale = [call("**", 10, total(exponent))] if exponent else []
        return product([*scale, *powers], divisors)

    def _constant(self, key: object, name: str, value: float) -> Node:
        """A fitted constant, whose name is made unique even if a column has taken it."""
        while key not in self._names and name in self._names.values():
            name += "'"
        return number(value, self._names.setdefault(key, name))

    def _label(self, feature: Feature, index: Index) -> str:
        name = self.layout.names[feature.column]
        if feature.kind == "level":
            return f"{name} == {self.layout.levels[name][feature.other]!r}"
        if feature.kind == "difference":
            return f"{name} - {self.layout.names[feature.other]}"
        uses = Counter(each.column for each in index.features if each.kind != "difference")
        if feature.kind == "plain" or uses[feature.column] == 1:
            return name
        return f"{'log10' if feature.kind == 'log' else 'arcsinh'}({name})"

    def _feature(self, feature: Feature, origin: Node | None) -> Node:
        """The feature, less an `origin` that is in the column's own units."""
        column = self.layout.leaves[feature.column]
        name = self.layout.names[feature.column]
        if feature.kind == "log":
            return call("log10", call("/", column, origin) if origin else column)
        if feature.kind == "level":
            label = self.layout.levels[name][feature.other]
            return call(
                "==", column, Node("text" if isinstance(label, str) else "number", (), label)
            )
        if feature.kind == "difference":
            column = call("-", column, self.layout.leaves[feature.other])
        if feature.kind == "asinh":
            width = feature.scale * np.exp(self.form.stretches[feature])
            column = call(
                "arcsinh", call("/", column, self._constant(feature, f"{name} width", width))
            )
        return call("-", column, origin) if origin else column

    @staticmethod
    def _pivot(feature: Feature, pivots: bool) -> Node | None:
        if not (pivots and feature.pivot):
            return None
        return number(
            float(f"{10**feature.pivot:.12g}") if feature.kind == "log" else feature.pivot
        )

    def _slope(self, i: int, feature: Feature, value: float) -> Node:
        index = self.form.indices[i]
        if feature in index.fixed:
            return number(round(value, 12))
        label = self._label(feature, index)
        return self._constant((i, feature), f"u{i} {label}" if i else label, value)

    def _slopes(self, i: int, index: Index, pivots: bool, sign: float = 1.0) -> list[Node]:
        parts = []
        pivots &= ONE in self.form.indices[i].slopes
        order = sorted(index.features, key=lambda f: (f not in index.fixed, f.column, f.other))
        if i:
            order.sort(key=lambda feature: sign * index.slopes[feature] < 0)
        for feature in order:
            value = self._feature(feature, self._pivot(feature, pivots))
            slope = self._slope(i, feature, sign * index.slopes[feature])
            if slope.name or abs(slope.value) != 1:
                parts.append(call("*", slope, value))
            else:
                parts.append(value if slope.value > 0 else call("-", value))
        return parts

    def _offset(self, i: int, index: Index, pivots: bool, sign: float = 1.0) -> list[Node]:
        if ONE not in index.slopes:
            return []
        value = sign * (index.slopes[ONE] - (0 if pivots else _pivot_sum(index)))
        return [self._constant((i, ONE), f"u{i} offset" if i else "intercept", value)]

    def _powers(
        self, i: int, index: Index, pivots: bool, unit: float
    ) -> tuple[list[Node], list[Node]]:
        """The powers that the logarithms in an exponent amount to: those above a line and below."""
        powers: list[Node] = []
        divisors: list[Node] = []
        for feature in sorted(f for f in index.features if f.kind == "log"):
            base = self.layout.leaves[feature.column]
            pivot = self._pivot(feature, pivots and ONE in index.slopes)
            base = call("/", base, pivot) if pivot else base
            exponent = self._slope(i, feature, index.slopes[feature] / unit)
            divides = not exponent.name and exponent.value < 0
            exponent = number(-exponent.value) if divides else exponent
            is_one = not exponent.name and exponent.value == 1
            (divisors if divides else powers).append(base if is_one else call("**", base, exponent))
        return powers, divisors

    @staticmethod
    def _overflows(index: Index, unit: float) -> bool:
        sizes = (abs(slope * feature.pivot) for feature, slope in index.slopes.items())
        return unit * sum(sizes) > _LARGEST_EXPONENT

    def _centre(self, i: int) -> tuple[Feature, float, Node] | None:
        """For an index of one feature: it, its slope, and where the index is zero."""
        index = self.form.indices[i]
        if len(index.features) > 1 or ONE not in index.free:
            return None
        (feature,) = index.features
        slope, offset = index.slopes[feature], index.slopes[ONE]
        if abs(offset) >= _FARTHEST_CENTRE * abs(slope) * feature.spread:
            return None
        centre = feature.pivot - offset / slope
        centre = 10**centre if feature.kind == "log" else centre
        return feature, slope, self._constant((i, ONE), f"u{i} center", centre)

    def _argument(self, i: int, sign: float = 1.0) -> Node:
        """An index, times a sign that leaves its constants as they are if it is shared."""
        index = self.form.indices[i]
        shapes = self.form.shapes_of(i)
        if found := self._centre(i):
            feature, slope, centre = found
            shifted = self._feature(feature, centre)
            if feature in index.fixed:
                return shifted if sign * slope > 0 else _negative(shifted)
            width = self._constant((i, feature), f"u{i} width", 1 / abs(slope))
            falls = sign * slope < 0 and shapes != ["bump"]
            return call("/", _negative(shifted) if falls else shifted, width)
        # This sign must not turn with a slight change of the constants, as in a refit.
        falls = all(index.slopes[feature] < 0 for feature in index.features)
        if len(shapes) > 1 and (sign < 0) != falls:
            return call("-", self._argument(i, -sign))
        pivots = not self.layout.exact
        parts = [*self._slopes(i, index, pivots, sign), *self._offset(i, index, pivots, sign)]
        if self.symbols is None or len(shapes) == 1 or len(index.features) == 1:
            return total(parts)
        name = f"u{i}"
        while name in self.layout.names:
            name += "'"
        self.symbols[symbol := Node("symbol", (), name)] = total(parts)
        return symbol

    def _bent_power(self, i: int, sign: float) -> Node | None:
        """The exponential of an index of one logarithm, as a power, for print."""
        found = None if self.layout.exact or len(self.form.shapes_of(i)) > 1 else self._centre(i)
        if not found or found[0].kind != "log":
            return None
        feature, slope, centre = found
        exponent = self._constant((i, feature), f"u{i} exponent", sign * slope / _LN10)
        return call("**", call("/", self.layout.leaves[feature.column], centre), exponent)

    def _broken_power(self, position: int, term: Term) -> Node | None:
        """Ten to the power of a term, if that is a power law on one side of a break, for print."""
        (shape, i), *others = term.factors
        is_hinge = shape == "hinge" and not others and not self.layout.exact
        if not is_hinge or (argument := self._argument(i)).kind != "log10":
            return None
        exponent = self._constant(position, f"amplitude {position}", term.amplitude)
        return call("**", call("maximum", argument.operands[0], 1), exponent)

    def _term(self, position: int, term: Term) -> Node:
        amplitude, parts, divisors = term.amplitude, [], []
        for shape, i in term.factors:
            index = self.form.indices[i]
            if shape == "exp" and ONE in index.fixed:
                measured = bool(index.free) and not self.layout.exact
                pivots = measured or self._overflows(index, 1.0)
                amplitude *= 1.0 if pivots else math.exp(-_pivot_sum(index))
                powers, below = self._powers(i, index, pivots, _LN10)
                others = replace(
                    index, slopes={f: s for f, s in index.slopes.items() if f.kind != "log"}
                )
                rest = self._slopes(i, others, pivots)
                parts += [*powers, *([call("exp", total(rest))] if rest else [])]
                divisors += below
            elif shape == "sigmoid" and not self.layout.exact:
                power = self._bent_power(i, -1) or call("exp", self._argument(i, -1))
                divisors.append(call("+", 1, power))
            elif shape == "reciprocal":
                divisors.append(self._argument(i))
            elif shape == "softplus" and (bent := self._bent_power(i, 1)):
                amplitude *= _LN10
                parts.append(call("log10", call("+", 1, bent)))
            else:
                parts.append(self._shape(shape, self._argument(i)))
        return product(
            [self._constant(position, f"amplitude {position}", amplitude), *parts], divisors
        )

    def _shape(self, shape: str, u: Node) -> Node:
        if shape == "hinge":
            return call("maximum", u, 0)
        if degree := SHAPES[shape].degree:
            return u if degree == 1 else call("**", u, degree)
        if shape == "bump":
            return call("exp", call("*", -0.5, call("**", u, 2)))
        if shape == "sigmoid":
            return call("+", 0.5, call("*", 0.5, call("tanh", call("/", u, 2))))
        if shape == "softplus" and self.layout.exact:
            tail = call("log1p", call("exp", call("-", call("abs", u))))
            return call("+", call("maximum", u, 0), tail)
        return call("exp", u) if shape == "exp" else call("log", call("+", 1, call("exp", u)))


def _pivot_sum(index: Index) -> float:
    return sum(slope * feature.pivot for feature, slope in index.slopes.items())


def _negative(node: Node) -> Node:
    """The negative of a difference or of the logarithm of a ratio, by turning it round."""
    inner = node.operands[0] if node.kind == "log10" else node
    turned = call(inner.kind, *inner.operands[::-1])
    return call("log10", turned) if node.kind == "log10" else turned
