"""A link that is a plane plus a sum of curves, each along one direction among the indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit, logit

from daskdr.core.arrays import Array
from daskdr.core.search.splines import (
    evaluate_curves,
    fill_basis,
    fill_products,
    locate,
    pieces,
    roughness,
)

RIGID = 1e30
"""The stiffness of a part that is held at zero."""
LEAST_STIFFNESS = 1e-4

_TILE_ROWS = 1024
_FIRST_STIFFNESS = 3.0
_MOST_STIFFNESS = 1e12
# How far beyond the targets' range a prediction may go, as a share of that range.
_MARGIN = 0.05


@dataclass(frozen=True)
class CurveSum:
    """For each output, ``intercept + slopes @ u + sum(curve(u @ axis - centre))``.

    A regression has one output, the standardised target. With `logistic`, an output is the
    log odds of one class.

    Attributes
    ----------
    axes : (indices, curves)
    centres : (curves,)
    coefficients : (outputs, curves * n_knots + 1 + indices)
        The splines, then the intercept, then the plane.
    stiffness : (outputs, curves + 1)
        The prior precision of each curve, then that of the plane.
    limits : (2,)
        The least and the greatest prediction of a regression whose link is not straight.
    """

    axes: Array
    centres: Array
    n_knots: int
    coefficients: Array
    stiffness: Array
    logistic: bool
    limits: Array

    @staticmethod
    def constant(targets: Array, weights: Array, n_knots: int, logistic: bool) -> CurveSum:
        """The link of no index, which gives the targets' means."""
        means = weights @ targets / weights.sum()
        intercepts = logit(np.clip(means, 1e-9, 1 - 1e-9)) if logistic else means
        low, high = targets.min(), targets.max()
        limits = np.array([low, high]) + _MARGIN * (high - low) * np.array([-1, 1])
        stiffness = np.full((len(means), 1), _FIRST_STIFFNESS)
        return CurveSum(
            np.zeros((0, 0)), np.zeros(0), n_knots, intercepts[:, None], stiffness, logistic, limits
        )

    @property
    def n_curves(self) -> int:
        """How many curves are summed."""
        return len(self.centres)

    @property
    def outputs(self) -> range:
        """The numbers of the outputs."""
        return range(len(self.coefficients))

    @property
    def intercept_at(self) -> int:
        """The intercept's position among an output's coefficients."""
        return self.n_curves * self.n_knots

    @property
    def is_line(self) -> bool:
        """Whether the curves are held at zero."""
        return bool((self.stiffness[:, :-1] == RIGID).all())

    def positions(self, indices: Array) -> Array:
        """Where each row falls along each curve."""
        positions: Array = indices @ self.axes
        positions -= self.centres
        return positions

    def curves(self, positions: Array, output: int) -> tuple[Array, Array]:
        """The value and the slope of each curve."""
        values, slopes = self._places(positions)
        splines = self.coefficients[output, : self.intercept_at].reshape(-1, self.n_knots)
        evaluate_curves(pieces(splines), values, slopes)
        return values, slopes

    def plane(self, output: int) -> Array:
        """The slope of the straight part along each index."""
        return self.coefficients[output, self.intercept_at + 1 :]

    def scores(self, indices: Array) -> Array:
        """The sum for each row and output."""
        at = self.intercept_at
        scores: Array = indices @ self.coefficients[:, at + 1 :].T + self.coefficients[:, at]
        positions, ones = self.positions(indices), np.ones(self.n_curves)
        for output in self.outputs if self.n_curves else ():
            scores[:, output] += self.curves(positions, output)[0] @ ones
        return scores

    def parts(self, indices: Array) -> Array:
        """Each curve, with its share of the plane, for the last output and up to a constant."""
        positions, output = self.positions(indices), self.outputs[-1]
        slopes = np.linalg.lstsq(self.axes, self.plane(output))[0]
        return np.asarray(self.curves(positions, output)[0] + positions * slopes)

    def means(self, scores: Array) -> Array:
        """The expected outputs for these scores."""
        return np.asarray(expit(scores)) if self.logistic else scores

    def predict(self, indices: Array) -> Array:
        """The expected targets. Those of several classes add up to one."""
        means = self.means(self.scores(indices))
        if not self.logistic:
            return means if self.is_straight() else np.clip(means, *self.limits)
        if means.shape[1] == 1:
            return means
        means = np.maximum(means, 1e-12)
        return np.asarray(means / means.sum(axis=1, keepdims=True))

    def is_straight(self) -> bool:
        """Whether the curves are so slight that the plane can be trusted beyond the data."""
        splines = self.coefficients[0, : self.intercept_at].reshape(-1, self.n_knots)
        return bool(np.ptp(splines, axis=1).sum() < 0.1 * np.linalg.norm(self.plane(0)))

    def gradients(self, indices: Array, output: int) -> Array:
        """The slope of one output's sum along each index."""
        slopes = self.curves(self.positions(indices), output)[1]
        return np.asarray(slopes @ self.axes.T + self.plane(output))

    def in_terms_of(self, mixing: Array, shift: Array) -> CurveSum:
        """The same function of new indices v, where the old ones are ``v @ mixing + shift``."""
        at, coefficients = self.intercept_at, self.coefficients.copy()
        coefficients[:, at] += coefficients[:, at + 1 :] @ shift
        coefficients = np.hstack([coefficients[:, : at + 1], coefficients[:, at + 1 :] @ mixing.T])
        axes, centres = mixing @ self.axes, self.centres - shift @ self.axes
        return replace(self, axes=axes, centres=centres, coefficients=coefficients)

    def with_curve(self, at: int, axis: Array, indices: Array, noise: float) -> CurveSum:
        """One more curve, zero for now, along `axis` and in position `at`."""
        (centre,), (spread,) = centre_and_spread(indices @ axis[:, None])
        # Curves that were shut off get another chance beside the new one.
        stiffness = np.minimum(self.stiffness, 1e3 / noise)
        return replace(
            self,
            axes=np.insert(self.axes, at, axis / spread, axis=1),
            centres=np.insert(self.centres, at, centre / spread),
            coefficients=np.insert(self.coefficients, [at * self.n_knots] * self.n_knots, 0, 1),
            stiffness=np.insert(stiffness, at, 10 / noise, axis=1),
        )

    def times(self, factor: float) -> CurveSum:
        """The sum multiplied by a factor from 0 to 1, and no less stiff for its size."""
        stiffness = np.minimum(self.stiffness / (factor or 1) ** 2, RIGID)
        return replace(self, coefficients=factor * self.coefficients, stiffness=stiffness)

    def laid_over(self, indices: Array) -> CurveSum:
        """The same axes, shifted and stretched so that the knots cover these rows."""
        centres, spreads = centre_and_spread(indices @ self.axes)
        return replace(self, axes=self.axes / spreads, centres=centres / spreads)

    def prior(self, output: int) -> Array:
        """The precision matrix of one output's coefficients."""
        stiffness, size = self.stiffness[output], self.coefficients.shape[1]
        precision, shape = np.zeros((size, size)), roughness(self.n_knots)
        for curve in range(self.n_curves):
            own = slice(curve * self.n_knots, (curve + 1) * self.n_knots)
            precision[own, own] = stiffness[curve] * shape
        rest = np.arange(self.intercept_at, size)
        precision[rest, rest] = stiffness[-1]
        precision[rest[0], rest[0]] = 1e-2
        return precision

    def sizes(self, coefficients: Array) -> Array:
        """The roughness of each curve with these coefficients, then the plane's squared slope."""
        splines = coefficients[: self.intercept_at].reshape(-1, self.n_knots)
        plane = coefficients[self.intercept_at + 1 :]
        return np.append(((splines @ roughness(self.n_knots)) * splines).sum(axis=1), plane @ plane)

    def restiffened(self, output: int, coefficients: Array, covariance: Array) -> Array:
        """The stiffness that makes the data likelier, given a posterior (MacKay 1992)."""
        at, n, knots = self.intercept_at, self.n_curves, self.n_knots
        blocks = covariance[:at, :at].reshape(n, knots, n, knots)
        spent = np.einsum("aiaj,ij->a", blocks, roughness(knots))
        spent = np.append(spent, covariance.diagonal()[at + 1 :].sum())
        counts = np.append(np.full(n, knots), len(self.axes))
        freedom = np.maximum(counts - self.stiffness[output] * spent, 1e-9)
        stiffness = freedom / (self.sizes(coefficients) + 1e-18)
        # A curve that is shut off in one step could not come back when its direction improves.
        stiffness = np.minimum(stiffness, 5 * self.stiffness[output])
        stiffness = stiffness.clip(LEAST_STIFFNESS, _MOST_STIFFNESS)
        return np.where(self.stiffness[output] < RIGID, stiffness, RIGID)

    def gram(
        self,
        indices: Array,
        positions: Array,
        scales: Array,
        residuals: Array,
        products: Sequence[tuple[Array, Array]] = (),
        precise: bool = False,
    ) -> Array:
        """Cross-products of the scaled rows (basis, each pair's outer product, residual)."""
        ones = np.ones((len(indices), 1))
        last = np.array(residuals).reshape(-1, 1)
        pairs = [(ones, ones), (ones, indices), *products, (ones, last)]
        widths = [left.shape[1] * right.shape[1] for left, right in pairs]
        size = self.intercept_at + sum(widths)
        gram, places = np.zeros((size, size)), self._places(positions)[0]
        tile = np.empty((min(_TILE_ROWS, len(indices)), size), float if precise else np.float32)
        for first in range(0, len(indices), _TILE_ROWS):
            rows = slice(first, first + _TILE_ROWS)
            design, start = tile[: len(scales[rows])], self.intercept_at
            fill_basis(places[rows], scales[rows], self.n_knots, design)
            for (left, right), width in zip(pairs, widths, strict=True):
                fill_products(left[rows], right[rows], scales[rows], start, design)
                start += width
            gram += design.T @ design
        # Single precision halves the time. This damps what it blurs; later steps make that up.
        gram[np.diag_indices(size)] *= 1 if precise else 1 + 5e-6
        return gram

    def _places(self, positions: Array) -> tuple[Array, Array]:
        places, rates = np.empty(positions.shape), np.empty(positions.shape)
        locate(positions.ravel(), self.n_knots, places.ravel(), rates.ravel())
        return places, rates


def centre_and_spread(values: Array) -> tuple[Array, Array]:
    """Each column's middle and its scale, both from the central 90% of the rows."""
    ordered = np.sort(values[:: max(1, len(values) // 4096)].T, axis=1)
    last = ordered.shape[1] - 1
    low, middle, high = (ordered[:, round(share * last)] for share in (0.05, 0.5, 0.95))
    spread = np.where(high > low, high - low, ordered[:, -1] - ordered[:, 0]) / 3.29
    return (low + 2 * middle + high) / 4, np.where(spread > 1e-100, spread, 1.0)


def invert(matrix: Array) -> Array:
    """The inverse of a positive definite matrix, even if rounding has spoilt it slightly."""
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if not failed:
        root, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
        return np.asarray(root.T @ root)
    scale = 1 / np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1e-300))
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    vectors = vectors * scale[:, None]
    return np.asarray(vectors / np.maximum(np.abs(values), 1e-12) @ vectors.T)
