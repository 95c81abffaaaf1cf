"""The form of an equation: a plane, plus terms that are products of shapes of sparse indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import ONE, Feature, FeatureTable


class Shape(NamedTuple):
    """A function of an index u, and its derivative given u and the value.

    A shape with a `degree` is homogeneous, so the scale of its index is not a constant of its own.
    """

    value: Callable[[Array], Array]
    derivative: Callable[[Array, Array], Array | float]
    degree: int | None = None


def _sigmoid(u: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-np.maximum(u, -80))))


def _softplus(u: Array) -> Array:
    return np.asarray(np.maximum(u, 0) + np.log1p(np.exp(-np.abs(u))))


SHAPES = {
    "identity": Shape(lambda u: u, lambda u, value: 1.0, 1),
    "square": Shape(np.square, lambda u, value: 2 * u, 2),
    "cube": Shape(lambda u: u * u * u, lambda u, value: 3 * u * u, 3),
    "hinge": Shape(lambda u: np.maximum(u, 0), lambda u, value: np.sign(value), 1),
    "reciprocal": Shape(np.reciprocal, lambda u, value: -value * value, -1),
    "exp": Shape(np.exp, lambda u, value: value),
    "sigmoid": Shape(_sigmoid, lambda u, value: value * (1 - value)),
    "softplus": Shape(_softplus, lambda u, value: np.exp(u - value)),
    # The floor keeps the tails clear of subnormal numbers, on which arithmetic is slow.
    "bump": Shape(lambda u: np.exp(np.maximum(-0.5 * u * u, -80)), lambda u, value: -u * value),
}
# The factor that an even or an odd shape gains when its index is negated.
_PARITIES = {"identity": -1, "square": 1, "cube": -1, "reciprocal": -1, "bump": 1}


@dataclass(frozen=True)
class Index:
    """A sum of features, each times its slope. The `fixed` slopes are not fitted.

    The slope of `ONE` is the offset. With an offset, features are taken from their pivots;
    without one, from zero.
    """

    slopes: dict[Feature, float]
    fixed: frozenset[Feature] = frozenset()

    @property
    def features(self) -> list[Feature]:
        """The features that vary."""
        return [feature for feature in self.slopes if feature != ONE]

    @property
    def free(self) -> list[Feature]:
        """The features whose slopes are constants of the equation."""
        return [feature for feature in self.slopes if feature not in self.fixed]

    @property
    def at_pivots(self) -> float:
        """Its value where every feature is at its pivot."""
        if ONE in self.slopes:
            return self.slopes[ONE]
        return sum(slope * feature.pivot for feature, slope in self.slopes.items())

    @property
    def leading(self) -> Feature:
        """The feature that moves it most."""
        return max(self.features, key=lambda each: abs(self.slopes[each]) * each.spread)

    def scaled(self, factor: float, shift: float | None = None) -> Index:
        """The index times `factor`, with every slope free. With a `shift`, it has an offset."""
        slopes = {feature: slope * factor for feature, slope in self.slopes.items()}
        return Index(slopes if shift is None else {**slopes, ONE: self.at_pivots * factor + shift})

    def plus(self, other: Index) -> Index:
        """The sum of two indices, with an offset and with every slope free."""
        slopes = self.scaled(1.0, other.at_pivots).slopes
        for feature in other.features:
            slopes[feature] = slopes.get(feature, 0.0) + other.slopes[feature]
        return Index(slopes)

    def without(self, feature: Feature) -> Index:
        """The index with one feature fewer."""
        slopes = {other: slope for other, slope in self.slopes.items() if other != feature}
        return Index(slopes, self.fixed - {feature})

    def values(self, table: FeatureTable) -> Array:
        """Its value in each row, with every width as it starts."""
        parts = (self.slopes[feature] * table[feature] for feature in self.features)
        return sum(parts, np.full(len(table.x), self.at_pivots))


class Factor(NamedTuple):
    """A shape, and the number of the index that it takes."""

    shape: str
    number: int


class Term(NamedTuple):
    """An amplitude times a product of factors."""

    amplitude: float
    factors: tuple[Factor, ...]


@dataclass(frozen=True)
class Form:
    """An equation on numbered columns. The first index is the plane; terms may share the others.

    `stretches` holds, for each "asinh" feature, the logarithm of its width over its first width.
    """

    indices: tuple[Index, ...]
    terms: tuple[Term, ...] = ()
    stretches: dict[Feature, float] = field(default_factory=dict)

    @property
    def plane(self) -> Index:
        """The linear part."""
        return self.indices[0]

    @cached_property
    def features(self) -> list[Feature]:
        """The distinct features that vary."""
        return list(dict.fromkeys(each for index in self.indices for each in index.features))

    @cached_property
    def columns(self) -> list[int]:
        """The columns that it reads, in order."""
        return sorted({column for feature in self.features for column in feature.columns})

    @cached_property
    def constants(self) -> Array:
        """The free slopes of each index in turn, then the amplitudes, then the stretches."""
        slopes = [index.slopes[feature] for index in self.indices for feature in index.free]
        amplitudes = [term.amplitude for term in self.terms]
        return np.array([*slopes, *amplitudes, *self.stretches.values()], float)

    @property
    def n_constants(self) -> int:
        """How many numbers are fitted."""
        return len(self.constants)

    @cached_property
    def linear(self) -> Array:
        """The positions of the constants that enter linearly: the plane's, and the amplitudes."""
        stop = self.n_constants - len(self.stretches)
        return np.array([*range(len(self.plane.free)), *range(stop - len(self.terms), stop)], int)

    @cached_property
    def structure(self) -> Hashable:
        """The same for forms that differ only in their constants or in the order of their parts."""
        keys = [
            sorted((f, index.slopes[f] if f in index.fixed else 0.0) for f in index.slopes)
            for index in self.indices
        ]
        terms = [sorted((shape, keys[i]) for shape, i in term.factors) for term in self.terms]
        shapes = tuple(tuple((shape, *key) for shape, key in term) for term in sorted(terms))
        return len(keys), tuple(keys[0]), shapes

    def shapes_of(self, number: int) -> list[str]:
        """The shape of each factor that takes an index."""
        return [shape for term in self.terms for shape, i in term.factors if i == number]

    def with_constants(self, constants: Array) -> Form:
        """The same form with other constants."""
        values = iter(constants.tolist())
        indices = tuple(
            Index({**index.slopes, **{each: next(values) for each in index.free}}, index.fixed)
            for index in self.indices
        )
        terms = tuple(Term(next(values), term.factors) for term in self.terms)
        return Form(indices, terms, dict(zip(self.stretches, values, strict=True)))

    def with_index(self, number: int, index: Index) -> Form:
        """The form with one index replaced."""
        return replace(self, indices=(*self.indices[:number], index, *self.indices[number + 1 :]))

    def with_term(
        self, amplitude: float, kept: Iterable[Factor], *added: tuple[str, Index]
    ) -> Form:
        """The form with another term, made of factors on its own indices and on new ones."""
        new = (Factor(shape, len(self.indices) + i) for i, (shape, _) in enumerate(added))
        indices = (*self.indices, *(index for _, index in added))
        return replace(self, indices=indices, terms=(*self.terms, Term(amplitude, (*kept, *new))))

    def without_term(self, number: int) -> Form:
        """The form with one term fewer."""
        return replace(self, terms=self.terms[:number] + self.terms[number + 1 :])

    def without_column(self, column: int) -> Form:
        """The form with every feature of a column held at its pivot."""
        indices = [index.scaled(1.0, 0.0) for index in self.indices]
        for feature in self.features:
            if column in feature.columns:
                indices = [index.without(feature) for index in indices]
        return replace(self, indices=tuple(indices))

    def renumbered(self, columns: Iterable[int]) -> Form:
        """The same equation on a matrix that holds only these `columns`."""
        numbers = {column: i for i, column in enumerate(columns)}
        moved = {ONE: ONE}
        for feature in self.features:
            other = numbers[feature.other] if feature.kind == "difference" else feature.other
            moved[feature] = feature._replace(column=numbers[feature.column], other=other)
        indices = tuple(
            Index(
                {moved[feature]: slope for feature, slope in index.slopes.items()},
                frozenset(moved[feature] for feature in index.fixed),
            )
            for index in self.indices
        )
        return Form(indices, self.terms, {moved[f]: s for f, s in self.stretches.items()})

    def scores(self, x: Array) -> Array:
        """The equation's value in each row."""
        with np.errstate(all="ignore"):
            return Evaluation(self, FeatureTable(x)).scores(self.constants)


def tidy(form: Form) -> Form:
    """The same function, written with no unused index and no constant that another absorbs."""
    indices, terms = list(form.indices), []
    for term in form.terms:
        amplitude, factors = term.amplitude, []
        exponential = None
        for factor in term.factors:
            index, shared = indices[factor.number], len(form.shapes_of(factor.number)) > 1
            if not index.features:
                amplitude *= float(SHAPES[factor.shape].value(np.array(index.at_pivots)))
            elif factor.shape != "exp" or shared:
                factors.append(factor)
            elif exponential is None:
                factors.append(factor)
                exponential = factor.number
            else:
                indices[exponential] = indices[exponential].plus(index)
        if not factors:
            indices[0] = indices[0].scaled(1.0, amplitude)
        elif factors == [("identity", i := factors[0].number)] and len(form.shapes_of(i)) == 1:
            indices[0] = indices[0].plus(indices[i].scaled(amplitude))
        else:
            factors.sort(key=lambda each: min(f.column for f in indices[each.number].features))
            terms.append(Term(amplitude, tuple(factors)))

    if ONE not in indices[0].slopes and (indices[0].features or not terms):
        indices[0] = indices[0].scaled(1.0, 0.0)  # A plane keeps its intercept.
    numbers = [0, *dict.fromkeys(i for term in terms for _, i in term.factors)]
    for i in numbers[1:]:
        shapes = {shape for term in terms for shape, number in term.factors if number == i}
        indices[i], gains = _without_freedom(indices[i], shapes)
        for t, term in enumerate(terms):
            gain = math.prod(gains[shape] for shape, number in term.factors if number == i)
            terms[t] = Term(term.amplitude * gain, term.factors)
    kept = tuple(indices[i] for i in numbers)
    soft = (each for index in kept for each in index.slopes if each.kind == "asinh")
    return Form(
        kept,
        tuple(Term(a, tuple(Factor(s, numbers.index(i)) for s, i in fs)) for a, fs in terms),
        {feature: form.stretches.get(feature, 0.0) for feature in soft},
    )


def oriented(form: Form) -> Form:
    """The same function, with each index's leading slope positive if its shapes allow that."""
    for number, index in enumerate(form.indices):
        # `tidy` has settled the sign of an index in which it fixed a slope.
        if number and not index.fixed and index.slopes[index.leading] < 0:
            form = _reflected(form, number) or form
    return form


def _reflected(form: Form, number: int) -> Form | None:
    """The same function with an index negated, or None if that would take more constants."""
    plane, terms = form.plane, []
    for amplitude, factors in form.terms:
        shapes = [shape for shape, i in factors if i == number]
        if shapes == ["sigmoid"] and len(factors) == 1 and ONE in plane.free:
            # A sigmoid of u is one minus that of -u.
            plane, amplitude = plane.scaled(1.0, amplitude), -amplitude
        elif set(shapes) <= _PARITIES.keys():
            amplitude *= math.prod(_PARITIES[shape] for shape in shapes)
        else:
            return None
        terms.append(Term(amplitude, factors))
    negated = form.indices[number].scaled(-1.0)
    return replace(form.with_index(0, plane).with_index(number, negated), terms=tuple(terms))


def _without_freedom(index: Index, shapes: set[str]) -> tuple[Index, dict[str, float]]:
    """Fix the offset or scale that amplitudes can absorb. Also returns what each shape absorbs."""
    if shapes == {"exp"}:
        fixed = frozenset(f for f in index.fixed if f.kind == "log") | {ONE}
        return Index({**index.slopes, ONE: 0.0}, fixed), {"exp": float(np.exp(index.at_pivots))}
    degrees = {shape: SHAPES[shape].degree or 0 for shape in shapes}
    if not all(degrees.values()):
        return Index(index.slopes), dict.fromkeys(shapes, 1.0)
    if len(index.fixed - {ONE}) > 1:
        return index, dict.fromkeys(shapes, 1.0)
    leading = index.leading
    scale = index.slopes[leading] or 1.0
    scale = abs(scale) if "hinge" in shapes else scale
    slopes = {feature: slope / scale for feature, slope in index.slopes.items()}
    gains = {shape: float(np.power(scale, degree)) for shape, degree in degrees.items()}
    return Index(slopes, frozenset([leading])), gains


class Evaluation:
    """A form laid over some rows. `jacobian` and `pulls` are those of the last call of `scores`."""

    def __init__(self, form: Form, table: FeatureTable) -> None:
        self.form, self._table = form, table
        self._matrices, self._fixed, self._spans = [], [], []
        self._soft: dict[Feature, list[tuple[int, int]]] = {each: [] for each in form.stretches}
        start = 0
        for number, index in enumerate(form.indices):
            free = index.free
            fixed = [each for each in index.features if each in index.fixed]
            matrix = np.empty((len(free) + len(fixed), len(table.x)))
            for row, feature in enumerate([*free, *fixed]):
                np.add(table[feature], 0 if ONE in index.slopes else feature.pivot, out=matrix[row])
                if feature.kind == "asinh":
                    self._soft[feature].append((number, row))
            self._matrices.append(matrix)
            self._fixed.append([index.slopes[each] for each in fixed])
            self._spans.append(slice(start, start := start + len(free)))
        self._first_amplitude = start
        self._ratios: dict[Feature, Array] = {}

    def scores(self, constants: Array) -> Array:
        """The equation's value in each row, for these constants."""
        stop = self._first_amplitude + len(self.form.terms)
        for (feature, places), stretch in zip(self._soft.items(), constants[stop:], strict=True):
            width = feature.scale * np.exp(stretch)
            self._ratios[feature] = self._table.x[:, feature.column] / width
            values = np.arcsinh(self._ratios[feature])
            for number, row in places:
                self._matrices[number][row] = values
        self._slopes = [
            np.concatenate([constants[span], fixed]) if fixed else constants[span]
            for span, fixed in zip(self._spans, self._fixed, strict=True)
        ]
        self.indices = list(map(np.dot, self._slopes, self._matrices))
        self.factors = [
            [SHAPES[shape].value(self.indices[number]) for shape, number in term.factors]
            for term in self.form.terms
        ]
        self.products = [reduce(np.multiply, factors) for factors in self.factors]
        self._amplitudes = constants[self._first_amplitude : stop]
        return sum(map(np.multiply, self._amplitudes, self.products), self.indices[0])

    def pulls(self) -> list[Any]:
        """The derivative of the score by each index: a number, or one for each row."""
        pulls: list[Any] = [1.0, *[None] * (len(self.indices) - 1)]
        for amplitude, term, values in zip(
            self._amplitudes, self.form.terms, self.factors, strict=True
        ):
            for i, (shape, number) in enumerate(term.factors):
                pull = amplitude * SHAPES[shape].derivative(self.indices[number], values[i])
                pull = reduce(np.multiply, values[:i] + values[i + 1 :], pull)
                pulls[number] = pull if pulls[number] is None else pulls[number] + pull
        return pulls

    def jacobian(self, weights: Array | float = 1.0) -> Array:
        """The derivative of the score by each constant (constants x rows), times `weights`."""
        jacobian = np.empty((self.form.n_constants, len(self._table.x)))
        pulls = [pull * weights for pull in self.pulls()]
        for span, matrix, pull in zip(self._spans, self._matrices, pulls, strict=True):
            np.multiply(matrix[: span.stop - span.start], pull, out=jacobian[span])
        rows = iter(jacobian[self._first_amplitude :])
        for product in self.products:
            np.multiply(product, weights, out=next(rows))
        for feature, places in self._soft.items():
            pull = sum(pulls[number] * self._slopes[number][row] for number, row in places)
            ratios = self._ratios[feature]
            np.multiply(pull, -ratios / np.sqrt(1 + ratios * ratios), out=next(rows))
        return jacobian
