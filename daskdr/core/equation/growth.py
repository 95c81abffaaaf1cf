"""Larger or different forms worth fitting, found by score tests on the residuals of a fit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import ONE, Feature, FeatureTable
from daskdr.core.equation.fitting import Fit, Target
from daskdr.core.equation.forms import SHAPES, Evaluation, Factor, Form, Index

MOST_FACTORS = 3
# Where a new shape may start: its slope in standard deviations, and the quantiles of its centre.
_STARTS = [
    (shape, slope, quantile)
    for shape, slopes, quantiles in [
        ("hinge", (1, -1), (15, 50, 85)),
        ("sigmoid", (3, -3), (15, 50, 85)),
        ("bump", (2,), (15, 50, 85)),
        ("bump", (0.8,), (50,)),
        ("softplus", (3, -3), (50,)),
        ("exp", (0.8, -0.8), (50,)),
        ("square", (1,), (50,)),
        ("cube", (1,), (50,)),
    ]
    for slope in slopes
    for quantile in quantiles
]
_SHARED_SHAPES = [shape for shape in SHAPES if shape != "reciprocal"]
_START_COSTS = np.array([2 if SHAPES[s].degree or s == "exp" else 3 for s, _, _ in _STARTS])


class Proposal(NamedTuple):
    """A form, and the deviance that it is expected to gain for each constant that it adds."""

    rate: float
    form: Form


class Candidates:
    """Values that might join an equation, one row each, in single precision for speed."""

    def __init__(self, values: Array) -> None:
        self.sizes = np.abs(values).max(axis=1) + 1e-30
        scaled = (values / self.sizes[:, None]).astype(np.float32, copy=False)
        self.values = _without_specks(scaled)
        self.squares = self.values**2


class ShapeStarts(Candidates):
    """Each starting shape of each of some indices."""

    def __init__(self, indices: Sequence[Index], table: FeatureTable) -> None:
        self.indices = indices
        self._lines = []
        values = np.empty((len(indices) * len(_STARTS), len(table.x)), np.float32)
        for index, block in zip(indices, np.split(values, len(indices)), strict=True):
            u = index.values(table)
            ordered = np.sort(u[:500])
            knots = {q: float(ordered[q * len(ordered) // 100]) for q in (15, 50, 85)}
            spread = (knots[85] - knots[15]) / 2 or float(u.std()) or 1.0
            centred = {q: ((u - knot) / spread).astype(np.float32) for q, knot in knots.items()}
            for row, (shape, slope, q) in zip(block, _STARTS, strict=True):
                row[:] = SHAPES[shape].value(np.clip(slope * centred[q], -30, 30))
            self._lines.append((knots, spread))
        super().__init__(values)
        lengths = np.array([len(index.features) - 1 for index in indices])
        self.costs = (lengths[:, None] + _START_COSTS).ravel()

    def start(self, row: int) -> tuple[str, Index]:
        """The shape and the scaled index behind a row."""
        number, start = divmod(row, len(_STARTS))
        (shape, slope, q), (knots, spread) = _STARTS[start], self._lines[number]
        return shape, self.indices[number].scaled(slope / spread, -slope * knots[q] / spread)


class SearchSpace:
    """The features that a search may use, on its rows."""

    def __init__(
        self, features: Sequence[Feature], table: FeatureTable, target: Target, groups: Array
    ) -> None:
        self.features, self.table, self.target, self.groups = features, table, target, groups
        self.numeric = [feature for feature in features if feature.kind != "level"]
        self.centred = Candidates(np.array([table[f] for f in [*features, ONE]]))
        self.raw = Candidates(np.array([table[f] + f.pivot for f in [*features, ONE]]))
        self.logarithms = {f.column: f for f in features if f.kind == "log"}
        self.n_columns = len({feature.column for feature in features})
        self.plain = {f.column: f for f in features if f.kind == "plain"}

    @cached_property
    def shapes(self) -> ShapeStarts:
        """The starting shapes of every numeric feature."""
        return ShapeStarts([Index({feature: 1.0}) for feature in self.numeric], self.table)

    @cached_property
    def standardized(self) -> Array:
        """The numeric features in standard deviations from their means, with tails clipped."""
        values = np.array([self.table[f] / f.spread for f in self.numeric])
        values = np.clip(values - np.median(values, axis=1, keepdims=True), -3, 3)
        return np.asarray(values - values.mean(axis=1, keepdims=True), np.float32)

    def in_logarithms(self, index: Index) -> Index:
        """The index with the same slopes at the pivots, in logarithms wherever there are any."""
        result = Index({ONE: 0.0})
        for feature in index.features:
            slope = index.slopes[feature]
            if feature.kind == "plain" and feature.column in self.logarithms:
                feature = self.logarithms[feature.column]
                slope *= 10**feature.pivot * math.log(10)
            result = result.plus(Index({feature: slope}))
        return result


class Tangent:
    """What some constants can already change, and the residuals that they leave."""

    def __init__(self, jacobian: Array, roots: Array, residuals: Array) -> None:
        unit = jacobian / (np.sqrt(np.einsum("ij,ij->i", jacobian, jacobian))[:, None] + 1e-300)
        lower = np.linalg.cholesky(unit @ unit.T + 1e-9 * np.eye(len(unit)))
        basis = np.linalg.inv(lower) @ unit
        self.roots, self.residuals = roots, residuals - (basis @ residuals) @ basis
        self._rows = _without_specks(np.vstack([basis, self.residuals]).astype(np.float32))

    def gains(self, candidates: Candidates, multiplier: Array | float = 1.0) -> Array:
        """The deviance that each candidate, times `multiplier`, would gain as a linear term."""
        weights = self.roots * multiplier
        weights = _without_specks((weights / (np.abs(weights).max() + 1e-300)).astype(np.float32))
        parts = (candidates.values @ (self._rows * weights).T).astype(float) ** 2
        norms = candidates.squares @ weights**2
        left = norms - parts[:, :-1].sum(axis=1)
        # What is left of a redundant candidate is rounding error.
        return np.asarray(np.nan_to_num(parts[:, -1] / left) * (left > 3e-5 * norms))


class Growth:
    """The proposals that follow from one fit."""

    def __init__(self, space: SearchSpace, fit: Fit) -> None:
        self.space, self.form = space, fit.form
        self.evaluation = Evaluation(fit.form, space.table)
        self.evaluation.scores(fit.form.constants)
        self.roots, self.residuals = space.target.working(fit.scores, fit.variance)
        self.jacobian = self.evaluation.jacobian(self.roots)
        self.tangent = Tangent(self.jacobian, self.roots, self.residuals)

    def proposals(self) -> list[Proposal]:
        """The few best of each kind, less those that promise far less than another."""
        scored = [*self.slopes(2), *self.terms(2), *self.products(1), *self.factors(1)]
        least = max(2.0, max((rate for rate, _ in scored), default=0) / 10)
        return [
            *(p for p in scored if p.rate > least),
            *self.rewritten(),
            *self.power_law(),
            *self.ratios(),
        ]

    def slopes(self, count: int) -> list[Proposal]:
        """Another feature, or an offset, in one of the indices."""
        form, features = self.form, [*self.space.features, ONE]
        rates = []
        for number, pull in enumerate(self.evaluation.pulls()):
            slopes = form.indices[number].slopes
            candidates = self.space.centred if ONE in slopes else self.space.raw
            allowed = [f not in slopes and not (number and f.kind == "level") for f in features]
            rates.append(self.tangent.gains(candidates, pull) * allowed)
        proposals = []
        for rate, number, row in _best(np.array(rates), count):
            index, feature = form.indices[number], features[row]
            slopes = {**index.slopes, feature: index.at_pivots if feature == ONE else 0.0}
            proposals.append(Proposal(rate, form.with_index(number, Index(slopes, index.fixed))))
        return proposals

    def terms(self, count: int) -> Iterator[Proposal]:
        """Another term: a shape of one feature or of several, or of an index that is in use."""
        form, space = self.form, self.space
        directions = [*form.indices, *self._curved_directions()]
        several = [index for index in map(_numeric, directions) if len(index.features) > 1]
        for starts in [space.shapes, *([ShapeStarts(several, space.table)] if several else [])]:
            rates = (self.tangent.gains(starts) / starts.costs**0.7).reshape(-1, len(_STARTS))
            for rate, number, row in _best(rates * (rates == rates.max(axis=1)[:, None]), count):
                start = starts.start(number * len(_STARTS) + row)
                yield Proposal(rate, form.with_term(0.0, (), start))
        shared = [
            Factor(shape, number)
            for number in range(1, len(form.indices))
            for shape in _SHARED_SHAPES
            if shape not in form.shapes_of(number) and len(form.indices[number].features) > 1
        ]
        if shared:
            values = [SHAPES[s].value(self.evaluation.indices[i].clip(-50, 50)) for s, i in shared]
            for rate, row in _best(self.tangent.gains(Candidates(np.array(values))), 2):
                yield Proposal(rate, form.with_term(0.0, [shared[row]]))

    def products(self, count: int) -> Iterator[Proposal]:
        """Another term that is the product of two features, from zero or from their middles."""
        space = self.space
        pairs = [(space.numeric[i], space.numeric[j]) for i, j in self._interactions()]
        firsts = dict.fromkeys([*(a for a, _ in pairs[:3]), *self._plane_features()[:3]])
        rates = [self._per_feature(space.raw, space.table[f] + f.pivot) for f in firsts]
        for rate, i, j in _best(np.array(rates), count) if rates else ():
            first, second = [*firsts][i], space.features[j]
            factors = [("identity", Index({f: 1.0})) for f in (first, second)]
            factors = [("square", factors[0][1])] if first == second else factors
            yield Proposal(rate, self.form.with_term(0.0, (), *factors))
        rates = [self._per_feature(space.centred, space.table[a]) for a, _ in pairs[:3]]
        for rate, i, j in _best(np.array(rates), 1) if rates else ():
            pair = pairs[i][0], space.features[j]
            factors = [("identity", Index({f: 1.0, ONE: 0.0})) for f in pair]
            yield Proposal(rate / 2, self.form.with_term(0.0, (), *factors))

    def factors(self, count: int) -> Iterator[Proposal]:
        """Another factor in a term: an exponential, a power or a line, which starts out flat."""
        form, space = self.form, self.space
        if not form.terms:
            return
        rates = [
            self._per_feature(space.centred, product) * (len(term.factors) < MOST_FACTORS)
            for term, product in zip(form.terms, self.evaluation.products, strict=True)
        ]
        for rate, number, row in _best(np.array(rates), count):
            term, feature = form.terms[number], space.features[row]
            rest = form.without_term(number)
            power = "exp", Index({feature: 0.0, ONE: 0.0})
            yield Proposal(rate, rest.with_term(term.amplitude, term.factors, power))
            line = "identity", Index({feature: 1.0, ONE: feature.pivot})
            yield Proposal(rate, rest.with_term(0.0, term.factors, line))

    def rewritten(self) -> Iterator[Proposal]:
        """The plane inside a shape, or a factor with another shape. Gains are not known."""
        form, space, evaluation = self.form, self.space, self.evaluation
        plane = _numeric(form.plane)
        if plane.features:
            levels = {f: slope for f, slope in form.plane.slopes.items() if f.kind == "level"}
            rest = form.with_index(0, Index({**levels, ONE: form.plane.at_pivots}))
            wanted = self.residuals + self.roots * plane.values(space.table)
            tangent = Tangent(self.roots[None], self.roots, wanted)
            for start in self._best_shapes(plane, tangent, 1.0, "", 3):
                yield Proposal(math.inf, rest.with_term(0.0, (), start))
        for number, term in enumerate(form.terms):
            values = evaluation.factors[number]
            wanted = self.residuals + self.roots * term.amplitude * evaluation.products[number]
            others = np.delete(form.linear, len(form.plane.free) + number)
            tangent = Tangent(self.jacobian[others], self.roots, wanted)
            rest = form.without_term(number)
            rest = rest.with_index(0, rest.plane.scaled(1.0, 0.0))
            for i, (shape, index) in enumerate(term.factors):
                multiplier = reduce(np.multiply, values[:i] + values[i + 1 :], np.ones(1))
                kept = term.factors[:i] + term.factors[i + 1 :]
                for start in self._best_shapes(form.indices[index], tangent, multiplier, shape, 2):
                    yield Proposal(math.inf, rest.with_term(0.0, kept, start))

    def power_law(self) -> Iterator[Proposal]:
        """One power law in place of everything, with the slopes that the fit has on average."""
        space, target = self.space, self.space.target
        features = [space.logarithms.get(c) or space.plain.get(c) for c in self.form.columns]
        used = [feature for feature in features if feature]
        signed = target.y * np.sign(np.median(target.y))
        rows = signed > 0
        if used and not target.logistic and rows.mean() > 0.5:
            design = np.array([space.table[f][rows] / f.spread for f in [*used, ONE]]).T
            weights = np.sqrt(signed[rows])
            slopes = np.linalg.lstsq(design * weights[:, None], np.log(signed[rows]) * weights)[0]
            index = Index({f: slope / f.spread for f, slope in zip(used, slopes, strict=False)})
            empty = Form((Index({ONE: 0.0}),))
            yield Proposal(math.inf, empty.with_term(0.0, (), ("exp", index.scaled(1.0, 0.0))))

    def ratios(self) -> Iterator[Proposal]:
        """A sum of columns as a divisor, in place of their negative powers in a term."""
        form = self.form
        for number, term in enumerate(form.terms):
            for shape, i in term.factors:
                index = form.indices[i]
                falling = [f for f in index.features if f.kind == "log" and index.slopes[f] < 0]
                if shape == "exp" and falling and len(term.factors) < MOST_FACTORS:
                    slopes = {
                        self.space.plain[f.column]: -index.slopes[f] / 10**f.pivot for f in falling
                    }
                    divisor = Index(slopes).scaled(1.0, 0.0)
                    rest = form.without_term(number).with_index(
                        i, reduce(Index.without, falling, index)
                    )
                    yield Proposal(
                        math.inf, rest.with_term(0.0, term.factors, ("reciprocal", divisor))
                    )

    def _best_shapes(
        self, index: Index, tangent: Tangent, multiplier: Array | float, old: str, count: int
    ) -> list[tuple[str, Index]]:
        """The best start of each of the `count` best shapes, on the index or on its logarithms."""
        logged = self.space.in_logarithms(index)
        differs = set(logged.features) != set(index.features)
        starts = ShapeStarts([index, logged][: 1 + differs], self.space.table)
        best: dict[tuple[str, int], int] = {}
        for row in np.argsort(-tangent.gains(starts, multiplier)).tolist():
            number, start = divmod(row, len(_STARTS))
            best.setdefault((_STARTS[start][0], number), row)
        best.pop((old, 0), None)
        return [starts.start(row) for row in list(best.values())[:count]]

    def _per_feature(self, candidates: Candidates, multiplier: Array) -> Array:
        numeric = [feature.kind != "level" for feature in self.space.features]
        return np.asarray(self.tangent.gains(candidates, multiplier)[:-1] * numeric)

    def _plane_features(self) -> list[Feature]:
        plane = _numeric(self.form.plane)
        return sorted(plane.features, key=lambda f: -abs(plane.slopes[f]) * f.spread)

    @cached_property
    def _curvature(self) -> Array:
        """The mean second derivatives of the residuals, by the standardised features."""
        z = self.space.standardized
        return np.asarray((z * (self.roots * self.tangent.residuals).astype(np.float32)) @ z.T)

    def _interactions(self) -> list[tuple[int, int]]:
        """The pairs of features whose products follow the residuals most closely."""
        return [(i, j) for _, i, j in _best(np.abs(np.triu(self._curvature, 1)), 4)]

    def _curved_directions(self) -> Iterator[Index]:
        """The sum and the difference of two features, along which their product bends."""
        numeric = self.space.numeric
        for i, j in self._interactions():
            for sign in (1, -1):
                first, second = numeric[i], numeric[j]
                yield Index({first: 1 / first.spread, second: sign / second.spread})


def _numeric(index: Index) -> Index:
    """The index without its offset and its levels."""
    return Index({f: index.slopes[f] for f in index.features if f.kind != "level"})


def _best(rates: Array, count: int) -> list[tuple[Any, ...]]:
    """The greatest positive rates, each followed by its position."""
    order = np.argsort(-rates, axis=None, kind="stable")[:count]
    places = np.transpose(np.unravel_index(order, rates.shape)).tolist()
    return [(rate, *place) for place in places if (rate := float(rates[tuple(place)])) > 0]


def _without_specks(values: Array) -> Array:
    """Zero in place of numbers whose products would be subnormal, on which arithmetic is slow."""
    return np.multiply(values, np.abs(values) > 1e-9, out=values)
