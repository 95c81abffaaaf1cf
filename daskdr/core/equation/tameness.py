"""The check that an equation stays finite and tame over the range of the data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskdr.core.equation.features import Feature, FeatureTable
from daskdr.core.equation.fitting import Target
from daskdr.core.equation.forms import SHAPES, Evaluation, Form, Index

# How many times the target's span a term may reach anywhere within the features' ranges.
_MOST_SPANS = 100
# How many spans an equation may stray beyond the target's range in a real row.
_MOST_STRAY = 1.0
_LOG_ODDS_SPAN = 100.0


class Bounds:
    """The ranges of the features and the target, and the rows in which a feature is most extreme.

    They come from more rows than a search fits, and so hold the outliers that it never sees.
    """

    def __init__(self, features: Sequence[Feature], table: FeatureTable, target: Target) -> None:
        ends = {f: [int(table[f].argmin()), int(table[f].argmax())] for f in features}
        self._ranges = {feature: table[feature][rows].tolist() for feature, rows in ends.items()}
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
            if not size <= self._span * _MOST_SPANS * 3 ** max(n_powers - 1, 0):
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
        return float(np.abs(SHAPES[shape].value(ends)).max())
