"""A fitted model: the one value that predictions, figures and saved files are made from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdr.core.arrays import Array, spread_rows
from daskdr.core.gaps import gap_kinds
from daskdr.core.link import Distribution, Link, cell_densities, row_batches
from daskdr.core.projection import Directions, Treatment, index_names, indices_of
from daskdr.core.search.state_noise import StateNoise
from daskdr.passes.rows import Inputs


@dataclass(frozen=True, eq=False)
class FittedModel:
    """y ≈ link(directions(treatment(x))). It runs inside tasks, and needs no scikit-learn.

    Methods take the used features of some rows, as a matrix of float32 or float64.

    Attributes
    ----------
    inputs : Inputs
        The features, target and codes of the fit, by which other catalogs are read.
    used : ndarray of int
        The positions among the features of those that new rows must have.
    treatment : Treatment or None
        Turns the used features into terms. None leaves them as they are.
    directions : Directions or None
        Turns the terms into indices. None, as in a plain smoother, leaves them as they are.
    link : Link
        The target's mean and distribution given the indices.
    state_noise : StateNoise or None
        Widens the distributions of rows with a gap or a level that the link knows little about.
    index_labels : list of str or None
        The names of the indices, if they are only some of another model's.
    """

    inputs: Inputs
    used: Array
    treatment: Treatment | None
    directions: Directions | None
    link: Link
    state_noise: StateNoise | None = None
    index_labels: list[str] | None = None

    @staticmethod
    def of_link(inputs: Inputs, link: Link) -> FittedModel:
        """The model whose link takes all the features, as they are."""
        return FittedModel(inputs, np.arange(len(inputs.features)), None, None, link)

    @property
    def used_names(self) -> list[str]:
        """The names of the used features."""
        return [self.inputs.features[j].name for j in self.used]

    @property
    def term_features(self) -> Array:
        """For each term, the position of its feature among all those of the fit."""
        return self.used if self.treatment is None else self.used[self.treatment.predictors]

    @property
    def index_names(self) -> list[str]:
        """What the indices are called. A model without directions has none to show."""
        count = 0 if self.directions is None else len(self.directions.components)
        return list(self.index_labels or index_names(count))

    def terms(self, names: list[str] | None = None) -> list[str]:
        """Each term as an expression, in the used features' own spelling or in these `names`."""
        names = names or [self.inputs.features[j].spelling for j in self.used]
        return names if self.treatment is None else self.treatment.expressions(names)

    def formula(self, component: int, digits: int | None = None) -> str:
        """An index as an expression, with each coefficient rounded to `digits` if that is given."""
        assert self.directions is not None
        parts, constant = [], 0.0
        coefficients, means = self.directions.components[component], self.directions.mean
        for exact, mean, term in zip(
            coefficients.tolist(), means.tolist(), self.terms(), strict=True
        ):
            if exact:
                coefficient = exact if digits is None else float(f"{exact:.{digits}g}")
                parts.append(f"{'-' if coefficient < 0 else '+'} {abs(coefficient)!r}*{term}")
                constant -= coefficient * mean
        constant = constant if digits is None else round(constant, digits - 1)
        text = " ".join([*parts, f"{'-' if constant < 0 else '+'} {abs(constant)!r}"])
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def predictable(self, x: Array) -> Array:
        """(n,): whether the model predicts each row without a guess. NaN in `x` is a gap."""
        able = np.asarray(~np.isnan(x).any(axis=1))
        if self.inputs.fits_gaps and not able.all():
            holed = x[~able]
            # The gaps of a model's only column were fitted on rows that had other predictors.
            is_lone = len(self.used) == 1 < len(self.inputs.features)
            able[~able] = (is_lone | ~np.isnan(holed).all(axis=1)) & ~self.unseen_gaps(holed).any(
                axis=1
            )
        return able

    def unseen_gaps(self, x: Array) -> Array:
        """(n, used): whether each cell is a gap of a kind that its column never had in training."""
        kinds = gap_kinds(x)
        unseen: Array = kinds > 0
        for j, name in enumerate(self.used_names):
            for kind in self.inputs.gap_counts.get(name, ()):
                unseen[:, j] &= kinds[:, j] != kind
        return unseen

    def where_predictable(self, function: Callable[[Array], Array], x: Array) -> Array:
        """`function` of the `predictable` rows, and NaN for the others."""
        able = self.predictable(x)
        return function(x) if able.all() else spread_rows(function(x[able]), able)

    def mean_or_nan(self, x: Array) -> Array:
        """`mean`, for rows of which some may not be `predictable`."""
        return self.where_predictable(self.mean, x)

    def indices(self, x: Array) -> Array:
        """(n, K): what the link takes."""
        return indices_of(self.treatment, self.directions, x)

    def mean(self, x: Array) -> Array:
        """(n,): the conditional mean. For classes, (n, classes): their probabilities."""
        return self.link.mean(self.indices(x))

    def distribution(self, x: Array, indices: Array | None = None) -> Distribution:
        """The conditional distribution of a numeric target. It allows for gaps and levels.

        Pass the rows' `indices` if they are at hand.
        """
        indices = self.indices(x) if indices is None else indices
        distribution, guessed = self.link.distribution(indices), ~self.predictable(x)
        if self.state_noise:
            terms, means = indices_of(self.treatment, None, x), partial(self.link.mean, indices)
            distribution = distribution.widened(self.state_noise.variances(terms, means))
        if not guessed.any():
            return distribution
        assert self.directions is not None
        at, terms = indices[guessed], indices_of(self.treatment, None, x[guessed])
        centres, variances = self.link.mean(at), np.zeros(len(x))
        for move in self.directions.doubts(terms).transpose(1, 0, 2):
            for sign in (-1, 1):
                variances[guessed] += (self.link.mean(at + sign * move) - centres) ** 2 / 2
        return distribution.widened(variances)

    def quantiles(self, x: Array, levels: Array) -> Array:
        """(n, levels): conditional quantiles."""
        return self.distribution(x).quantiles(levels)

    def deviation(self, x: Array) -> Array:
        """(n,): the conditional standard deviation."""
        return self.distribution(x).deviation()

    def density(self, x: Array, grid: Array) -> Array:
        """(n, grid): the conditional density, averaged over the cell of each point."""
        densities = np.empty((len(x), len(grid)))
        for rows in row_batches(len(x), len(grid)):
            densities[rows] = cell_densities(self.distribution(x[rows]), grid)
        return densities

    def cdf(self, x: Array, y: Array) -> Array:
        """(n,): the probability of a value up to y, which is (n, 1) or, for all rows, (1, 1)."""
        probabilities = self.distribution(x).cdf(np.nan_to_num(y))
        return np.where(np.isnan(y), np.nan, probabilities)[:, 0]

    def mode(self, x: Array) -> Array:
        """(n,): the likeliest value."""
        return self.distribution(x).mode()

    def outside(self, x: Array) -> Array:
        """(n,): 1 for a row that is far from the training rows or was imputed, else 0."""
        return np.asarray(self.link.outside(self.indices(x)) | ~self.predictable(x), float)
