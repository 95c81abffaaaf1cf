"""A sum of curves as the final link: in the target's units, and fitted to any number of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.link import Distribution, QuantileDistribution, TypicalRows
from daskdr.core.search import growth
from daskdr.core.search.curves import CurveSum, centre_and_spread, invert
from daskdr.core.search.neighbors import Neighbors, window_shape
from daskdr.core.search.problem import IndexFit, Problem
from daskdr.core.search.refine import refine, with_fresh_knots
from daskdr.core.search.scaling import Observations, TargetScale
from daskdr.core.smoothing.noise import Noise
from daskdr.core.smoothing.points import Points
from daskdr.core.smoothing.support import Support

_SCATTER_ROWS = 2**15
_STEPS = 15
_BATCH_ROWS = 2**15


@dataclass(frozen=True)
class CurveLink:
    """Curves of the indices, the scale of their target, and its standardised noise variance."""

    curves: CurveSum
    target: TargetScale
    noise: float

    @staticmethod
    def of(observations: Observations, n_curves: int) -> CurveLink:
        """Fit a curve of each column, then oblique ones until there are `n_curves`."""
        x = np.ascontiguousarray(observations.x, np.float64)
        centres, spreads = centre_and_spread(x)
        problem = observations.problem((x - centres) / spreads)
        fit = IndexFit.empty(problem, growth.knots_for(len(x)))
        for axis in np.eye(x.shape[1]):
            fit = growth.add_index(problem, fit, axis[:, None])
        fit = refine(problem, fit, _STEPS, move=False, tolerance=0)
        while fit.link.n_curves < n_curves and fit.n_indices > 1:
            fit = growth.add_curves(problem, fit, min(fit.link.n_curves + 4, n_curves))
            fit = refine(problem, with_fresh_knots(problem, fit), _STEPS)
        mixing = fit.directions / spreads[:, None]
        return CurveLink(
            fit.link.in_terms_of(mixing, -centres @ mixing), observations.target, fit.noise
        )

    def means(self, indices: Array) -> Array:
        """The expected targets."""
        starts = range(0, max(len(indices), 1), _BATCH_ROWS)
        return np.vstack([self.curves.predict(indices[at : at + _BATCH_ROWS]) for at in starts])

    def parts(self, indices: Array) -> Array:
        """Each curve, with its share of the plane, for the last output and up to a constant."""
        return np.asarray(self.curves.parts(indices) * self.target.spread)

    def equations(self, indices: Array, y: Array, weights: Array) -> Array:
        """The normal equations of these rows for a correction to the curves. They add up."""
        n_outputs, size = self.curves.coefficients.shape
        total, curves = np.zeros((n_outputs, size + 1, size + 1)), self.curves
        fit = IndexFit(np.eye(indices.shape[1]), curves, np.ones(indices.shape[1]), self.noise)
        for start in range(0, len(y), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            x = np.array(indices[rows], float, order="C")
            problem = Problem(x, self.target.targets(y[rows]), weights[rows], self.target.loss)
            scores, positions = curves.scores(x), curves.positions(x)
            for output in curves.outputs:
                working = problem.working(scores, output, fit)
                total[output] += curves.gram(x, positions, *working, precise=True)
        return total

    def corrected(self, equations: Array) -> CurveLink:
        """The link after the Newton step that the summed `equations` give."""
        coefficients = self.curves.coefficients.copy()
        for output, gram in enumerate(equations):
            prior = self.curves.prior(output)
            pull = gram[:-1, -1] - prior @ coefficients[output]
            coefficients[output] += invert(gram[:-1, :-1] + prior) @ pull
        return replace(self, curves=replace(self.curves, coefficients=coefficients))


@dataclass(frozen=True, eq=False)
class SampledLink:
    """A `Link` of curves, with a sample that tells how y scatters and where the data end.

    With `n_neighbors`, predictions are the mean of the link's and those of a local linear fit.
    """

    link: CurveLink
    indices: Array
    y: Array
    weights: Array
    n_neighbors: float | None

    @staticmethod
    def of(link: CurveLink, observations: Observations, n_neighbors: float | None) -> SampledLink:
        """Keep as many of the `observations`, whose x are the indices, as will be needed."""
        kept = observations if n_neighbors else observations.head(_SCATTER_ROWS)
        indices = np.array(kept.x, float, order="C")
        return SampledLink(link, indices, kept.y.copy(), kept.weights.copy(), n_neighbors)

    def mean(self, indices: Array, omit: Array | None = None) -> Array:
        """Values of y, or one probability per class. `omit` names sampled rows to leave out."""
        means = self.link.means(indices)
        if self.n_neighbors:
            means = (means + self._neighbors.predict(indices, omit)) / 2
        return self.link.target.predictions(means)

    def distribution(self, indices: Array) -> Distribution:
        """The spread of the sample's residuals near each row."""
        return QuantileDistribution(
            lambda levels: self._noise.quantiles(indices, self.mean(indices), levels),
            lambda: self._noise.deviation(indices),
        )

    def typical_rows(self) -> TypicalRows:
        """The sample."""
        return TypicalRows(self.indices, self.y, self.weights)

    def curves(self, indices: Array) -> Array:
        """What each curve adds to the prediction, centred on the sample."""
        return np.asarray(self.link.parts(indices) - self.link.parts(self.indices).mean(axis=0))

    def outside(self, indices: Array) -> Array:
        """Which rows are far from the sample."""
        return self._support.is_far(indices)

    @cached_property
    def _noise(self) -> Noise:
        indices, y, weights = (
            part[:_SCATTER_ROWS] for part in (self.indices, self.y, self.weights)
        )
        residuals = y - self.mean(indices, np.arange(len(y)))
        rows = Points.of_rows(indices, y, weights / weights.mean())
        return Noise.fit(rows, residuals, self._window_shape)

    @cached_property
    def _window_shape(self) -> Array:
        return window_shape(self.link.curves, self.indices)

    @cached_property
    def _neighbors(self) -> Neighbors:
        targets, count = self.link.target.targets(self.y), self.n_neighbors or 0.0
        return Neighbors(self._window_shape, self.indices, targets, self.weights, count)

    @cached_property
    def _support(self) -> Support:
        return Support.of(self.indices, *centre_and_spread(self.indices))
