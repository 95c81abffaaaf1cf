"""The check that an equation stays finite and tame over the range of the data."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import Feature, FeatureTable
from daskdr.core.equation.fitting import Target
from daskdr.core.equation.forms import SHAPES, Evaluation, Form, Index

# How many times the target's span a term may reach anywhere within the features' ranges.
_MOST_SPANS = 100
# The same in faulty data, for a term that grows faster than a line.
_MOST_FAULTY_SPANS = 2
_GROWTH = {"sigmoid": 0, "bump": 0, "square": 2, "cube": 3, "exp": 3}
# How many spans an equation may stray beyond the target's range in a real row.
_MOST_STRAY = 1.0
_LOG_ODDS_SPAN = 100.0
# A value this many spreads from the middle of its column is wild.
_WILD = 6.0
_LEAST_FAULTS, _COPIES_PER_COLUMN = 3, 12


def wild_copies(
    features: Sequence[Feature], table: FeatureTable, misfits: Array
) -> tuple[Array, Array, float]:
    """Copies of ordinary rows in which one column is wild, if the data have such faults.

    A fault is a row that is far out in some column and is one of the `misfits`, as after failed
    photometry. New rows will have faults in other columns, so a search that also fits these copies
    prefers forms that level off. Returns the copies, their rows, and the share of faulty rows.
    """
    x = table.x
    scales: dict[int, tuple[Array, Feature]] = {}
    for feature in features:
        if feature.kind in ("plain", "log"):
            distances = np.abs(table[feature] - np.median(table[feature])) / feature.spread
            if feature.column not in scales or distances.max() < scales[feature.column][0].max():
                scales[feature.column] = distances, feature
    farthest = np.max([np.zeros(len(x)), *(distances for distances, _ in scales.values())], axis=0)
    faults = (farthest > _WILD) & misfits
    if faults.sum() < _LEAST_FAULTS:
        return x[:0], np.zeros(0, int), 0.0
    sources = np.resize(np.flatnonzero(farthest <= _WILD), _COPIES_PER_COLUMN * len(scales))
    copies = x[sources]
    moves = np.resize([1, -1], _COPIES_PER_COLUMN) * np.linspace(1, 3, _COPIES_PER_COLUMN) * _WILD
    for block, (_, feature) in zip(np.split(copies, len(scales)), scales.values(), strict=True):
        if feature.kind == "log":
            block[:, feature.column] *= 10 ** (moves * feature.spread)
        else:
            block[:, feature.column] += moves * feature.spread
    defined = np.isfinite([feature.values(copies) for feature in features]).all(axis=0)
    return copies[defined], sources[defined], float(faults.mean())


class Bounds:
    """The ranges of the features and the target, and the rows in which a feature is most extreme.

    They come from more rows than a search fits, and so hold the outliers that it never sees.
    If the data are `faulty`, any column may be wild in new rows.
    """

    def __init__(
        self, features: Sequence[Feature], table: FeatureTable, target: Target, faulty: bool
    ) -> None:
        ends = {f: [int(table[f].argmin()), int(table[f].argmax())] for f in features}
        self._ranges = {feature: table[feature][rows].tolist() for feature, rows in ends.items()}
        self._faulty = faulty
        for feature, (low, high) in self._ranges.items() if faulty else ():
            reach = 2 * _WILD * feature.spread * (feature.kind == "plain")
            self._ranges[feature] = [min(low, -reach), max(high, reach)]
        self._extreme = FeatureTable(table.x[sorted({i for rows in ends.values() for i in rows})])
        self._middle = float(target.y.max() + target.y.min()) / 2
        self._span = _LOG_ODDS_SPAN if target.logistic else float(np.ptp(target.y))

    def admit(self, form: Form) -> bool:
        """Whether a form is tame. A plane always is."""
        if not form.terms:
            return True
        for term in form.terms:
            size = abs(term.amplitude)
            for shape, number in term.factors:
                size *= self._greatest(shape, form.indices[number])
            # A power law of many columns rightly exceeds its data where all are extreme at once.
            features = [f for _, number in term.factors for f in form.indices[number].features]
            n_powers = sum(feature.kind == "log" for feature in features)
            most = _MOST_SPANS
            if self._faulty and sum(_GROWTH.get(shape, 1) for shape, _ in term.factors) > 1:
                most = _MOST_FAULTY_SPANS
            if not size <= self._span * most * 3 ** max(n_powers - 1, 0):
                return False
        evaluation = Evaluation(form, self._extreme)
        strays = np.abs(evaluation.scores(form.constants) - self._middle)
        return bool(strays.max() <= (0.5 + _MOST_STRAY) * self._span)

    def _greatest(self, shape: str, index: Index) -> float:
        if shape in ("sigmoid", "bump"):
            return 1.0
        ends = np.full(2, index.at_pivots)
        for feature in index.features:
            ends += sorted(index.slopes[feature] * end for end in self._ranges[feature])
        if shape == "reciprocal" and ends[0] <= 0 <= ends[1]:
            return math.inf
        return float(np.abs(SHAPES[shape].value(ends)).max())
