"""Add an index or a curve to a fit, or take an index away."""

from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from daskdr.core.arrays import Array
from daskdr.core.search.curves import LEAST_STIFFNESS, RIGID, centre_and_spread
from daskdr.core.search.problem import IndexFit, Problem
from daskdr.core.search.refine import refine, with_fresh_knots

_BINS = 10
_SCORED_ROWS = 4000
_AXES_TRIED = 24
# Three knots to a period, two deviations out, where they are sparser.
_KNOTS_PER_RADIAN = 5.3
_MOST_KNOTS = 156


def knots_for(n_rows: int) -> int:
    """How many B-splines make a curve."""
    return int(np.clip(round(2.8 * n_rows**0.16), 6, 16))


def tame_residuals(problem: Problem, fit: IndexFit) -> Array:
    """The centred residuals of the output that errs most, cut at three deviations."""
    residuals = _residuals(problem, fit)
    residuals = residuals[:, np.argmax(residuals.var(axis=0))]
    return np.asarray(
        np.clip(residuals - residuals.mean(), -3 * residuals.std(), 3 * residuals.std())
    )


def residual_directions(problem: Problem, fit: IndexFit) -> Array:
    """Directions along which the residuals slope or bend most, and the columns themselves."""
    residuals = tame_residuals(problem, fit)
    whitening, rows = tame_whitening(problem.x, fit.column_precision * residuals.var())
    bends = np.linalg.eigh((rows.T * residuals) @ rows)[1]
    found = whitening @ np.column_stack([rows.T @ residuals, bends[:, :2], bends[:, -2:]])
    return np.hstack([found, np.eye(len(found))])


def tame_whitening(x: Array, ridge: Array) -> tuple[Array, Array]:
    """A regularised whitening, and the whitened rows with the wildest drawn in."""
    n_rows, n_columns = x.shape
    rows = drawn_in(x, 10 * np.sqrt(n_columns))
    values, vectors = np.linalg.eigh((rows.T @ rows + np.diag(ridge)) / n_rows)
    whitening = vectors / np.sqrt(np.maximum(values, 1e-10))
    return whitening, drawn_in(x @ whitening, np.sqrt(2 * n_columns + 6))


def add_index(problem: Problem, fit: IndexFit, candidates: Array) -> IndexFit:
    """Add the column of `candidates` along which a curve explains most of the residuals."""
    direction = candidates[:, _most_telling(problem, fit, candidates)]
    return refine(problem, with_index(problem, fit, direction), 1, move=False)


def with_index(problem: Problem, fit: IndexFit, direction: Array) -> IndexFit:
    """One more index, along `direction`. Its curve is zero so far."""
    direction = direction[:, None] / centre_and_spread(problem.x @ direction[:, None])[1]
    directions, n_old = np.hstack([fit.directions, direction]), fit.n_indices
    link = fit.link.in_terms_of(np.eye(n_old + 1, n_old), np.zeros(n_old))
    link = link.with_curve(n_old, np.eye(n_old + 1)[n_old], problem.x @ directions, fit.noise)
    return replace(fit, directions=directions, link=link)


def along_wave(problem: Problem, wave: Array) -> IndexFit:
    """One index along `wave`, whose curve is supple enough to follow ``sin(x @ wave)``."""
    needed = _KNOTS_PER_RADIAN * (problem.x @ wave).std()
    empty = IndexFit.empty(problem, int(min(needed, len(problem.x) / 8, _MOST_KNOTS)) + 4)
    fit = add_index(problem, empty, wave[:, None])
    fit.link.stiffness[:, 0] = LEAST_STIFFNESS
    return fit


def add_curves(problem: Problem, fit: IndexFit, n_curves: int) -> IndexFit:
    """Add oblique curves, which let the indices interact, until there are `n_curves`."""
    indices = problem.x @ fit.directions
    whitening = tame_whitening(indices, np.full(fit.n_indices, 1e-3))[0]
    while (number := fit.link.n_curves) < n_curves:
        axes = whitening @ np.random.default_rng(number).normal(size=(fit.n_indices, _AXES_TRIED))
        axis = axes[:, _most_telling(problem, fit, fit.directions @ axes)]
        link = fit.link.with_curve(number, axis, indices, fit.noise)
        fit = refine(problem, replace(fit, link=link), 1, move=False)
    return fit


def straightened(problem: Problem, fit: IndexFit) -> IndexFit:
    """The nearest fit whose link is a plane, and stays one."""
    stiffness = np.full_like(fit.link.stiffness, RIGID)
    stiffness[:, -1] = 0.1
    line = replace(fit, link=replace(fit.link, stiffness=stiffness))
    return with_fresh_knots(problem, line, fit.scores(problem.x))


def with_more_knots(problem: Problem, fit: IndexFit) -> IndexFit:
    """The same predictions from curves that can bend twice as sharply."""
    link, n_knots = fit.link, 2 * fit.link.n_knots - 3
    shape = len(link.coefficients), link.n_curves * n_knots + 1 + fit.n_indices
    finer = replace(link, n_knots=n_knots, coefficients=np.zeros(shape))
    return with_fresh_knots(problem, replace(fit, link=finer), fit.scores(problem.x))


def principal_axes(problem: Problem, fit: IndexFit) -> tuple[Array, Array]:
    """Mix the indices into uncorrelated ones of unit variance, the steepest first.

    Returns the share of the link's squared slope along each, and the mixing.
    """
    indices = problem.x @ fit.directions
    covariance = np.atleast_2d(np.cov(indices.T, aweights=problem.weights, bias=True))
    values, vectors = np.linalg.eigh(covariance)
    spreads = np.sqrt(np.maximum(values, 1e-12 * values[-1] + 1e-300))
    scores, steepness = fit.link.scores(indices), np.zeros_like(covariance)
    for output in range(scores.shape[1]):
        scales = problem.working(scores, output, fit)[0]
        slopes = scales[:, None] * fit.link.gradients(indices, output) @ (vectors * spreads)
        steepness += slopes.T @ slopes
    shares, rotation = np.linalg.eigh(steepness)
    shares = np.maximum(shares[::-1], 1e-300)
    return shares / shares.sum(), vectors / spreads @ rotation[:, ::-1]


def drop_index(problem: Problem, fit: IndexFit) -> IndexFit:
    """Give up the combination of indices that matters least, and keep every curve."""
    mixing, n_kept = principal_axes(problem, fit)[1], fit.n_indices - 1
    axes = np.linalg.solve(mixing, fit.link.axes)[:n_kept]
    # The most distinct curves become the new indices.
    order = qr(axes, mode="r", pivoting=True)[1]
    own = axes[:, order[:n_kept]]
    stiffness = np.hstack([fit.link.stiffness[:, order], fit.link.stiffness[:, -1:]])
    link = replace(
        fit.link,
        axes=np.linalg.pinv(own) @ axes[:, order],
        coefficients=fit.link.coefficients[:, :-1],
        stiffness=np.minimum(stiffness, 1e2 / fit.noise),
    )
    smaller = replace(fit, directions=fit.directions @ mixing[:, :n_kept] @ own, link=link)
    return with_fresh_knots(problem, smaller, fit.scores(problem.x))


def explained_by_bins(values: Array, residuals: Array) -> Array:
    """For each column of `values`, the sum of squares that a step function of it removes."""
    centres, spreads = centre_and_spread(values)
    scaled = (values - centres) / spreads
    bins = np.minimum((scaled / np.sqrt(scaled**2 + 4) + 1) * _BINS / 2, _BINS - 1).astype(np.intp)
    n_columns = values.shape[1]
    cells, size = (bins + _BINS * np.arange(n_columns)).ravel(), _BINS * n_columns
    squares = sum(np.bincount(cells, each.repeat(n_columns), size) ** 2 for each in residuals.T)
    means = squares / (np.bincount(cells, minlength=size) + 3)
    return np.asarray(means.reshape(n_columns, _BINS).sum(axis=1))


def _most_telling(problem: Problem, fit: IndexFit, directions: Array) -> int:
    if directions.shape[1] == 1:
        return 0
    problem = problem.take(slice(None, None, -(-len(problem.x) // _SCORED_ROWS)))
    return int(np.argmax(explained_by_bins(problem.x @ directions, _residuals(problem, fit))))


def _residuals(problem: Problem, fit: IndexFit) -> Array:
    residuals = problem.residuals(fit.predict(problem.x), fit.noise)[0]
    return np.asarray(residuals * problem.weights[:, None])


def drawn_in(rows: Array, reach: float) -> Array:
    """The rows, with any that is longer than `reach` shortened to that."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return np.asarray(rows * (reach / np.maximum(lengths, reach))[:, None])
