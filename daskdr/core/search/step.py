"""The normal equations of one Gauss-Newton step, and the priors that they suggest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search.curves import invert
from daskdr.core.search.problem import IndexFit, Problem

# Each column's prior is drawn towards that of the others, as if by this many coefficients.
_POOLING = 0.3
# A predictor with more columns is a category. Its levels share a prior, which shrinks the rare.
_MOST_UNPOOLED = 4


@dataclass
class Step:
    """Equations for the geometry (directions, then oblique axes), with the curves eliminated.

    When the geometry changes by ``d``, an output's coefficients change by
    ``own_step - coupling @ d``. `freedom` counts the parameters that the data determine.
    """

    curvature: Array
    gradient: Array
    gauge: Array
    own_steps: list[Array]
    couplings: list[Array]
    freedom: float = 0.0

    def precision(self, fit: IndexFit) -> Array:
        """The prior precision of the geometry."""
        n_oblique = len(self.gradient) - fit.directions.size
        return np.append(np.tile(fit.column_precision, fit.n_indices), np.ones(n_oblique))

    def covariance(self, fit: IndexFit, damping: float = 0.0) -> Array:
        """The posterior covariance of the geometry, narrowed by `damping`."""
        diagonal = self.precision(fit) + 0.1 * damping * np.abs(self.curvature.diagonal())
        return invert((1 + damping) * self.curvature + np.diag(diagonal) + self.gauge)

    def take(self, fit: IndexFit, damping: float, share: float) -> IndexFit:
        """Move the geometry with `damping`, and the curves by a `share` of their own step."""
        n_indices, directions, axes = fit.n_indices, fit.directions, fit.link.axes.copy()
        change = np.zeros(0)
        if len(self.gradient):
            now = np.append(directions.T, axes[:, n_indices:].T)
            change = self.covariance(fit, damping) @ (self.gradient - self.precision(fit) * now)
            axes[:, n_indices:] += change[directions.size :].reshape(-1, n_indices).T
            directions = directions + change[: directions.size].reshape(n_indices, -1).T
        pairs = zip(self.own_steps, self.couplings, strict=True)
        steps = np.array([share * own - coupling @ change for own, coupling in pairs])
        link = replace(fit.link, axes=axes, coefficients=fit.link.coefficients + steps)
        return replace(fit, directions=directions, link=link)


def grams(
    problem: Problem, fit: IndexFit, scores: Array, move: bool, precise: bool = False
) -> Iterator[Array]:
    """For each output, the cross-products of (curves' basis, geometry's effect, residual)."""
    link, indices = fit.link, problem.x @ fit.directions
    positions = link.positions(indices)
    for output in link.outputs:
        products = []
        if move:
            slopes = link.curves(positions, output)[1]
            oblique = np.ascontiguousarray(slopes[:, fit.n_indices :])
            products = [(slopes @ link.axes.T + link.plane(output), problem.x), (oblique, indices)]
        yield link.gram(
            indices, positions, *problem.working(scores, output, fit), products, precise
        )


def linearise(
    problem: Problem, fit: IndexFit, equations: Iterable[Array], move: bool
) -> tuple[IndexFit, Step]:
    """The fit with its priors re-estimated, and the step from it.

    `equations` are the `grams` of the problem's rows, or of all that they are a sample of.
    """
    link = replace(fit.link, stiffness=fit.link.stiffness.copy())
    size = link.coefficients.shape[1]
    n_moving = fit.directions.size + link.axes[:, fit.n_indices :].size if move else 0
    square = (n_moving, n_moving)
    step = Step(np.zeros(square), np.zeros(n_moving), np.zeros(square), [], [])
    for output, gram in enumerate(equations):
        own, cross, pull = gram[:size, :size], gram[:size, size:-1], gram[:size, -1]
        now = link.coefficients[output]
        covariance = invert(own + link.prior(output))
        best = covariance @ (pull + own @ now)
        link.stiffness[output] = link.restiffened(output, best, covariance)
        prior = link.prior(output)
        covariance = invert(own + prior)
        step.own_steps.append(covariance @ (pull - prior @ now))
        step.couplings.append(covariance @ cross)
        step.curvature += gram[size:-1, size:-1] - cross.T @ step.couplings[-1]
        step.gradient += gram[size:-1, -1] - cross.T @ step.own_steps[-1]
        step.freedom += float(np.vdot(covariance, own))
    fit = replace(fit, link=link)
    if not move:
        return fit, step
    _forbid_stretching(problem, fit, step)
    freedom = np.clip(1 - step.precision(fit) * step.covariance(fit).diagonal(), 1e-9, 1)
    step.freedom += freedom.sum() - link.n_curves
    by_column = freedom[: fit.directions.size].reshape(fit.n_indices, -1).sum(axis=0)
    sizes = (fit.directions**2).sum(axis=1)
    slight = 0.1 * sizes.sum() / by_column.sum() + 1e-12
    owners = problem.predictors
    if (pooled := np.bincount(owners)[owners] > _MOST_UNPOOLED).any():
        for values in (by_column, sizes):
            values[pooled] = np.bincount(owners, values)[owners[pooled]]
    precision = (by_column + _POOLING) / (sizes + _POOLING * slight)
    return replace(fit, column_precision=precision), step


def _forbid_stretching(problem: Problem, fit: IndexFit, step: Step) -> None:
    """A curve can undo any stretch of its index, so the prior would shrink that for ever."""
    indices = problem.x @ fit.directions
    bounded = np.clip(fit.link.positions(indices), -2, 2)
    bounded = (bounded - bounded.mean(axis=0)).T / len(indices)
    stretches = [*(bounded[: fit.n_indices] @ problem.x), *(bounded[fit.n_indices :] @ indices)]
    strength, start = 10 * step.curvature.diagonal().max() + 1e4, 0
    for stretch in stretches:
        own = slice(start, start + len(stretch))
        step.gauge[own, own] = strength * np.outer(stretch, stretch)
        start = own.stop
