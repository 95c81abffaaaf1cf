"""What the regularised reducers share: scaled columns, a penalty on their axes, and its tuning."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.regularized import Axes, axis_weights, shrunken_solution
from daskdr.core.reduction.spectrum import Spectrum, largest_root, unit_variance
from daskdr.core.reduction.whitening import Whitening
from daskdr.core.smoothing.metrics import trapezoid_weights
from daskdr.errors import InputError
from daskdr.estimators.options import number
from daskdr.estimators.reduction.base import Reducer
from daskdr.passes.moments import principal_summary
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Needs
from daskdr.passes.summary import Summary

FOLDS = 8
# A covariance per fold is too much past this many columns, so tuning uses that many axes.
MOST_TUNED = 300


@dataclass(frozen=True)
class ScaledColumns:
    """The `kept` columns of a summary times their `scale`, on which a penalty depends."""

    summary: Summary
    kept: Array
    scale: Array
    axes: Axes

    @staticmethod
    def of(summary: Summary, kept: Array, scale: Array) -> ScaledColumns:
        """Find their principal axes."""
        covariance = summary.total.columns(kept).covariance
        covariance *= scale
        covariance *= scale[:, None]
        return ScaledColumns(summary, kept, scale, Axes.of(covariance, summary.n_samples))

    def factor(self, whole: Array) -> Array:
        """A factor C of all the columns, as one of these."""
        return np.asarray(whole[self.kept] * self.scale[:, None])

    def unscaled(self, directions: Array) -> Array:
        """Directions among these columns, as ones among all in their own units."""
        whole = np.zeros((self.summary.n_features, directions.shape[1]))
        whole[self.kept] = directions * self.scale[:, None]
        return whole

    def in_columns(self, spectrum: Spectrum) -> Spectrum:
        """A solution among these columns, as one whose indices have variance one."""
        directions = self.unscaled(spectrum.directions)
        return replace(
            spectrum, directions=unit_variance(directions, self.summary.total.covariance)
        )

    def solve(
        self, inverse_mean: tuple[Array, int, float], weights: Array | None = None
    ) -> Spectrum:
        """SIR with these weights on the axes; by default, with no penalty."""
        (factor, rank, n_terms), axes = inverse_mean, self.axes
        weights = 1 / axes.variances if weights is None else weights
        spectrum = shrunken_solution(axes, weights, axes.vectors.T @ self.factor(factor), rank)
        n_rows = self.summary.inputs.n_effective
        noise = largest_root((weights * axes.variances).sum(), n_terms, n_rows)
        return self.in_columns(spectrum.above(noise))


def column_scale(summary: Summary, kept: Array, standardize: bool) -> Array:
    """What the `kept` columns are multiplied by."""
    return np.asarray(summary.total.covariance.diagonal()[kept] ** (-0.5 if standardize else 0))


def candidates_of(name: str, value: Any, automatic: str | None) -> Array | None:
    """A number or a list of numbers as an array, or None for the word that leaves them to us."""
    if value is automatic or (isinstance(value, str) and value == automatic):
        return None
    listed = isinstance(value, list | tuple | range | np.ndarray) and np.size(value) > 0
    values = np.ravel(value).tolist() if listed else [value]
    return np.array([number(f"{name} (unless {automatic!r})", each, 0) for each in values])


@dataclass(frozen=True)
class Penalty:
    """The options `penalty` and `strength` of a reducer."""

    kind: str
    given: Array | None
    """The strengths to choose among; None leaves them to us."""
    n_directions: int
    """How many directions tuning judges."""
    n_principal: int | None = None

    @staticmethod
    def of(kind: str, strength: Any, n_components: Any, n_principal: int | None = None) -> Penalty:
        """Check the options."""
        given = candidates_of("strength", strength, "cv")
        if kind == "pca" and given is not None and not given.all():
            raise InputError("With penalty='pca', strength counts axes and must be above 0.")
        return Penalty(kind, given, 1 if n_components == "auto" else int(n_components), n_principal)

    @property
    def is_tuned(self) -> bool:
        """Whether there is a strength to choose."""
        if self.given is None:
            return not (self.kind == "pca" and self.n_principal)
        return len(self.given) > 1

    def weights(self, axes: Axes, strength: float, summary: Summary) -> Array:
        """What stands in for 1/variance on each axis."""
        n = summary.inputs.n_effective
        variances = axes.variances * (n / (n - 1) if self.kind == "rsir" else 1)
        return axis_weights(self.kind, variances, strength)

    def candidates(self, variances: Array) -> Array:
        """Strengths, from the one that shrinks most to the one that shrinks least."""
        given = self.given
        if self.kind != "pca":
            # From a ridge above the widest axis to one far below the typical axis.
            high, low = 10 * variances[0], max(1e-3 * np.median(variances), 1e-10 * variances[0])
            power = 2 if self.kind == "tikhonov" else 1
            return np.geomspace(high, low, 25) ** power if given is None else np.sort(given)[::-1]
        if given is None:
            most = len(variances) if self.n_principal else min(len(variances), MOST_TUNED)
            return np.unique(np.geomspace(min(self.n_directions, most), most, 40).round())
        shares = np.cumsum(variances) / variances.sum()
        counts = np.where(given < 1, shares.searchsorted(given) + 1, given.round())
        return np.unique(np.minimum(counts, len(variances)))

    def path(self, summary: Summary, factor: Array, candidates: Array) -> Array:
        """(candidates, p, K) directions of a summary that is already scaled. Absent ones are 0."""
        axes = Axes.of(summary.total.covariance)
        along = axes.vectors.T @ factor
        path = np.zeros((len(candidates), summary.n_features, self.n_directions))
        for directions, strength in zip(path, candidates if along.size else [], strict=False):
            weights = self.weights(axes, strength, summary)
            found = shrunken_solution(axes, weights, along, self.n_directions).directions
            directions[:, : found.shape[1]] = found
        return path


class PenalizedReducer(Reducer):
    """A first-moment reducer with a `Penalty` whose strength it tunes. A `grid` makes curves."""

    standardize: bool
    grid: Any = None
    n_principal: int | None = None

    def _penalty(self) -> Penalty:
        raise NotImplementedError

    def _fold_score(self, train: Summary, test: Summary, candidates: Array) -> Array:
        """How well each strength's directions from `train` serve the rows of `test`."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_grid(self.grid)
        self._penalty()

    def _fit_rows(self, rows: Rows) -> Rows:
        quadrature(self.grid, rows.n_features)
        return super()._fit_rows(rows)

    def _spacings(self, summary: Summary) -> Array:
        return np.asarray(quadrature(self.grid, summary.n_read)[summary.positions])

    def _columns(self, summary: Summary, kept: Array) -> ScaledColumns:
        scale = np.sqrt(self._spacings(summary)[kept]) * column_scale(
            summary, kept, self.standardize
        )
        columns = ScaledColumns.of(summary, kept, scale)
        return replace(columns, axes=columns.axes.leading(self.n_principal))

    def _solve(self, columns: ScaledColumns) -> Spectrum:
        weights = self._penalty().weights(columns.axes, self.strength_, columns.summary)
        return columns.solve(self._inverse_mean(columns.summary), weights)

    def _path(self, summary: Summary, candidates: Array) -> Array:
        return self._penalty().path(summary, self._inverse_mean(summary)[0], candidates)

    def _tune(
        self, summary: Summary, whitening: Whitening, rows: Rows | None, needs: Needs
    ) -> Spectrum:
        """Choose `strength_` and solve. Tuning `needs` a summary of the principal axes."""
        columns = self._columns(summary, whitening.kept)
        candidates = self._penalty().candidates(columns.axes.variances)
        self.strength_ = float(candidates[-1])
        if self._penalty().is_tuned:
            basis = columns.unscaled(columns.axes.leading(MOST_TUNED).vectors)
            scores = self._scores(basis, principal_summary(summary, rows, basis, needs), candidates)
            self.cv_results_ = {"strength": candidates, "score": scores}
            self.strength_ = float(candidates[first_best(scores)])
        return self._solve(columns)

    def _scores(self, basis: Array, summary: Summary, candidates: Array) -> Array:
        """The mean `_fold_score` of each strength, on the `summary` of the axes in `basis`."""
        scores, folds = np.zeros(len(candidates)), np.arange(summary.n_groups) % FOLDS
        for fold in range(FOLDS):
            train, test = (summary.resampled(1.0 * each) for each in (folds != fold, folds == fold))
            if train.total.weight and test.total.weight:
                share = test.total.weight / summary.total.weight
                scores += share * self._fold_score(train, test, candidates)
        return scores


def first_best(scores: Array) -> int:
    """The first of the highest scores, so that rounding does not decide a tie."""
    return int(np.argmax(scores >= scores.max() - 1e-9 * abs(scores.max())))


def check_grid(grid: Any) -> None:
    """Refuse a `grid` that cannot be where curves are sampled."""
    if grid is None:
        return
    grid = np.asarray(grid)
    numeric = grid.ndim == 1 and len(grid) > 1 and grid.dtype.kind in "iuf"
    steps = np.diff(grid.astype(float)) if numeric else np.zeros(1)
    if not (np.isfinite(steps).all() and (steps * steps[0] > 0).all()):
        raise InputError("grid must list finite numbers that rise, or fall, strictly.")


def quadrature(grid: Any, n_columns: int) -> Array:
    """The weight of each column in the trapezoid rule; 1 without a grid."""
    if grid is None:
        return np.ones(n_columns)
    if len(grid) != n_columns:
        raise InputError(f"grid has {len(grid):,} points, but X has {n_columns:,} columns.")
    return abs(trapezoid_weights(np.asarray(grid, float)))
