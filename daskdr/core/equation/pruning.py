"""Smaller forms worth fitting, found by Wald tests on the constants of a fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import ONE, Feature, FeatureTable
from daskdr.core.equation.fitting import Fit, Target, solve
from daskdr.core.equation.forms import SHAPES, Evaluation, Form, Index

_LN10 = math.log(10)
_MOST_EXPONENT = 4
_ALGEBRAIC = {"identity", "square", "cube", "reciprocal"}
# A constant becomes a whole number only if it lies this near to one, and is known as well.
_WHOLE_WITHIN = 0.15

Constraint = tuple[Array, float, partial[Form]]
"""Weights of the constants, the value of their sum in the smaller form, and the edit to that."""


def reductions(
    fit: Fit, table: FeatureTable, target: Target, most: float
) -> Iterator[tuple[float, Form]]:
    """Forms with fewer constants, and the deviance that each is expected to lose per constant.

    They come from the least loss up to `most`, with the other constants moved to make up for it.
    """
    form = fit.form
    evaluation = Evaluation(form, table)
    evaluation.scores(form.constants)
    jacobian = evaluation.jacobian(target.working(fit.scores, fit.variance)[0])
    information = jacobian @ jacobian.T
    covariance = solve(information, np.eye(len(information)), 1e-8)
    options: list[tuple[float, Array, partial[Form]]] = []
    for weights, value, edit in _constraints(form):
        direction, excess = covariance @ weights, weights @ form.constants - value
        variance = weights @ direction + 1e-300
        if edit.func is _fixed and variance > (_WHOLE_WITHIN * value) ** 2:
            continue
        options.append((excess**2 / variance, direction * (excess / variance), edit))

    # A term's own constants cannot make up for its loss, so only linear ones are moved.
    linear = form.linear
    of_linear = solve(information[np.ix_(linear, linear)], np.eye(len(linear)), 1e-10)
    for number, term in enumerate(form.terms):
        position = len(form.plane.free) + number
        ratio = term.amplitude / (of_linear[position, position] + 1e-300)
        step = np.zeros(form.n_constants)
        step[linear] = of_linear[position] * ratio
        saved = 1 + sum(len(form.indices[i].free) for _, i in term.factors)
        options.append(
            (term.amplitude * ratio / saved, step, partial(Form.without_term, number=number))
        )

    for loss, step, edit in sorted(options, key=lambda option: option[0]):
        if not loss <= most:
            return
        # Far from the fit, the linear estimate of the step can do more harm than good.
        starts = [edit(form.with_constants(form.constants - step)), edit(form)]
        yield loss, min(starts, key=partial(_start_deviance, table, target, fit.variance))


def with_whole_exponents(form: Form) -> Iterator[Form]:
    """The logarithm of a product of several powers, with whole exponents if all are near to some.

    A single exponent is a measurement, and keeps its error.
    """
    plane = form.plane
    wholes = {f: _whole_slope(f, plane.slopes[f] * _LN10, {"exp"}) for f in plane.features}
    if len(wholes) > 1 and all(wholes.values()) and not form.terms:
        slopes = {feature: float(round(whole / _LN10)) for feature, whole in wholes.items()}
        yield Form((Index({**slopes, ONE: plane.at_pivots}, frozenset(slopes)),))


def _start_deviance(table: FeatureTable, target: Target, variance: float, form: Form) -> float:
    scores = Evaluation(form, table).scores(form.constants)
    deviance = float(target.weights @ target.deviances(scores, variance))
    return deviance if math.isfinite(deviance) else math.inf


def _constraints(form: Form) -> Iterator[Constraint]:
    unit = iter(np.eye(form.n_constants))
    for number, index in enumerate(form.indices):
        rows = {feature: next(unit) for feature in index.free}
        shapes = set(form.shapes_of(number))
        for feature, row in rows.items():
            if feature != ONE:
                yield row, 0.0, partial(_dropped, number, feature)
                whole = _whole_slope(feature, index.slopes[feature], shapes)
                if whole:
                    yield row, whole, partial(_fixed, number, feature, whole)
        # A plane keeps its intercept, and so does a break or a bump.
        may_lose = shapes <= _ALGEBRAIC if number else not index.features
        if ONE in rows and may_lose and form.terms:
            weights = rows[ONE] - sum(row * feature.pivot for feature, row in rows.items())
            value = sum(index.slopes[feature] * feature.pivot for feature in index.fixed)
            yield weights, value, partial(_dropped, number, ONE)


def _whole_slope(feature: Feature, slope: float, shapes: set[str]) -> float:
    """The whole exponent, or the unit slope in a sum, that this slope is near. Otherwise zero."""
    if shapes == {"exp"} and feature.kind == "log":
        unit, most = _LN10, _MOST_EXPONENT
    elif shapes and all(SHAPES[shape].degree for shape in shapes):
        unit, most = 1.0, 1
    else:
        return 0.0
    whole = np.rint(slope / unit)
    near = abs(whole) <= most and abs(slope / unit - whole) < _WHOLE_WITHIN
    return float(whole * unit) if near else 0.0


def _dropped(number: int, feature: Feature, form: Form) -> Form:
    index = form.indices[number].without(feature)
    smaller = form.with_index(number, index)
    used = {f: stretch for f, stretch in form.stretches.items() if f in smaller.features}
    return Form(smaller.indices, smaller.terms, used)


def _fixed(number: int, feature: Feature, value: float, form: Form) -> Form:
    index = form.indices[number]
    return form.with_index(number, Index({**index.slopes, feature: value}, index.fixed | {feature}))
