"""Which columns, or combinations of them, a fit is given, and which it can do without."""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from daskdr.core.arrays import Array
from daskdr.core.search.curves import invert
from daskdr.core.search.growth import explained_by_bins
from daskdr.core.search.problem import IndexFit, Problem
from daskdr.core.search.refine import with_fresh_knots

# Beyond this many predictors, or this many columns with their levels and gaps, a fit is given
# `NARROWED` combinations of them or choices among them.
MOST_DIRECT, _MOST_DIRECT_COLUMNS = 80, 200
NARROWED = 48
_COMPARED_ROWS, _SLAB_COLUMNS = 4000, 256
_RIDGES = np.geomspace(1e-7, 10, 33)


def is_wide(problem: Problem) -> bool:
    """Whether too many columns are in use to fit directly. Excluded columns are zero."""
    owners = problem.predictors[problem.x.any(axis=0)]
    return len(owners) > _MOST_DIRECT_COLUMNS or len(np.unique(owners)) > MOST_DIRECT


def selection(problem: Problem, columns: Array) -> Array:
    """The basis that picks out `columns`."""
    return np.asarray(np.arange(problem.x.shape[1])[:, None] == columns, np.float64)


def regularised_basis(problem: Problem, ridged: bool) -> Array:
    """The leading principal components; if `ridged`, fewer, after each target's ridge fit."""
    x, targets = _weighted(problem, problem.x), _weighted(problem, problem.targets)
    is_short = len(x) < x.shape[1]
    values, vectors = eigh(x @ x.T if is_short else x.T @ x)
    kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1]
    if not len(kept):
        return np.eye(x.shape[1], 1)
    # The axes of a wide table would be as large as itself, so only the rows' scores are held.
    values = values[kept]
    scores = vectors[:, kept] if is_short else x @ (vectors[:, kept] / np.sqrt(values))
    # Minor components keep a smaller scale, so that the prior starts by trusting them less.
    scales = (values[:NARROWED] * values[0]) ** 0.25 / np.sqrt(len(x))
    components: Array = x.T @ scores[:, :NARROWED] / (np.sqrt(values[:NARROWED]) * scales)
    if not ridged:
        return components
    projected, errors = scores.T @ targets, []
    for ridge in values[0] * _RIDGES:
        shrinkage = values / (values + ridge)
        left = np.maximum(1 - scores**2 @ shrinkage - 1 / len(x), 1e-9)
        residuals = (targets - scores @ (shrinkage[:, None] * projected)) / left[:, None]
        errors.append(np.abs(residuals).sum())
    ridge = values[0] * _RIDGES[np.argmin(errors)]
    slopes = x.T @ (scores @ (projected / (values + ridge)[:, None]))
    slopes /= np.maximum((problem.x @ slopes).std(axis=0), 1e-12)
    return np.hstack([slopes, components[:, : NARROWED // 4]])


def screened_columns(problem: Problem) -> Array:
    """Columns that predict the targets together in a line, or alone along any curve."""
    together = _forward(problem, problem.targets, min(NARROWED // 2, len(problem.x) // 8 + 1))
    centred = problem.targets - problem.targets.mean(axis=0)
    slabs = np.array_split(problem.x, problem.x.shape[1] // _SLAB_COLUMNS + 1, axis=1)
    explained = np.concatenate([explained_by_bins(slab, centred) for slab in slabs])
    alone = np.argsort(-explained, kind="stable")
    return np.union1d(np.append(together, np.flatnonzero(problem.held)), alone[: NARROWED // 4])


def standing_in_columns(problem: Problem, indices: Array) -> Array:
    """A few of many columns that reproduce `indices`."""
    chosen = _forward(problem, indices, min(NARROWED, len(problem.x) // 3 + 1))
    return np.union1d(chosen, np.flatnonzero(problem.held))


def missed_columns(problem: Problem, fit: IndexFit, basis: Array) -> Array:
    """Columns outside a selection that would move its indices by more than chance."""
    indices = problem.x @ basis @ fit.directions
    scores, pulls = fit.link.scores(indices), np.zeros_like(indices)
    for output in fit.link.outputs:
        scales, residuals = problem.working(scores, output, fit)
        pulls += (scales**2 * residuals)[:, None] * fit.link.gradients(indices, output)
    inside = np.linalg.qr(np.column_stack([np.ones(len(indices)), problem.x @ basis]))[0]
    outside = -inside @ (inside.T @ problem.x)
    outside += problem.x
    sums, variances = outside.T @ pulls, np.square(outside, out=outside).T @ pulls**2
    variances += 1e-9 * variances.max() + 1e-300
    strengths = (sums**2 / variances).max(axis=1)
    strongest: Array = np.argsort(-strengths, kind="stable")[: NARROWED // 8]
    return np.asarray(strongest[strengths[strongest] > 2 * np.log(len(strengths))])


def carried_over(problem: Problem, fit: IndexFit, indices: Array, precision: Array) -> IndexFit:
    """The fit on other predictors, as near as they allow to its `indices` on the same rows."""
    scores = fit.link.scores(indices)
    weights = _influence(problem, fit, indices)
    x, wanted = _centred(problem.x, weights), _centred(indices, weights)
    directions = invert(x.T @ x + np.diag(precision)) @ (x.T @ wanted)
    return with_fresh_knots(problem, IndexFit(directions, fit.link, precision, fit.noise), scores)


def predictor_order(problem: Problem, fit: IndexFit) -> Array:
    """The predictors from most to least needed by the linearised fit."""
    indices = problem.x @ fit.directions
    x = _centred(problem.x, _influence(problem, fit, indices))
    metric = fit.directions @ _steepness(fit, indices) @ fit.directions.T
    return elimination_order(problem, x.T @ x + np.diag(fit.column_precision), metric)


def elimination_order(problem: Problem, products: Array, metric: Array) -> Array:
    """The predictors from most to least needed, by backward elimination.

    `products` are those of the centred columns, and `metric` says how much the model depends on
    each combination of them. What is lost with a predictor is the part that the rest cannot give.
    """
    covariance, metric, owners = invert(products), metric.copy(), problem.predictors
    left = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners).tolist()}
    held, order = set(owners[problem.held].tolist()), []
    while left:
        costs = metric.diagonal() / np.maximum(covariance.diagonal(), 1e-300)
        ranks = {owner: costs[own[0]] for owner, own in left.items()}
        for owner, own in left.items():
            if len(own) > 1:
                # Many columns take up more by chance alone.
                both = np.ix_(own, own)
                together = np.vdot(invert(covariance[both]), metric[both]) / np.sqrt(len(own))
                ranks[owner] = max(together, costs[own].max())
        order.append(min(left, key=lambda owner: (owner in held, ranks[owner])))
        own = left.pop(order[-1])
        shares = covariance[:, own] @ invert(covariance[np.ix_(own, own)])
        metric -= shares @ metric[own]
        metric -= metric[:, own] @ shares.T
        covariance -= shares @ covariance[own]
    return np.array(order[::-1])


def better_columns(problem: Problem, fit: IndexFit, indices: Array, chosen: Array) -> Array:
    """As many columns, picked afresh, if they reproduce `indices` clearly better than `chosen`.

    Elimination can never come back to ``g - r`` once it has kept ``g`` and ``r`` instead.
    """
    head = replace(problem, weights=_influence(problem, fit, indices)).take(slice(_COMPARED_ROWS))
    values, vectors = np.linalg.eigh(_steepness(fit, indices))
    wanted = indices[:_COMPARED_ROWS] @ (vectors * np.sqrt(np.abs(values)))
    fresh = np.sort(_forward(head, wanted, len(chosen)))
    x, wanted = _weighted(head, head.x), _weighted(head, wanted)
    left = [
        wanted - x[:, each] @ np.linalg.lstsq(x[:, each], wanted)[0] for each in (fresh, chosen)
    ]
    return fresh if np.linalg.norm(left[0]) < 0.7 * np.linalg.norm(left[1]) else chosen


def column_counts(most: int, least: int) -> list[int]:
    """The numbers of columns worth trying, from `most` down to `least`."""
    ladder = [*range(1, 13), 14, 17, 21, 26, 32, 39, NARROWED, 62]
    return [count for count in ladder[::-1] if least <= count <= most]


def _steepness(fit: IndexFit, indices: Array) -> Array:
    slopes = np.vstack([fit.link.gradients(indices[:_COMPARED_ROWS], k) for k in fit.link.outputs])
    return np.asarray(slopes.T @ slopes)


def _influence(problem: Problem, fit: IndexFit, indices: Array) -> Array:
    """How much each row says about the directions: most where the link is steep."""
    scores, total = fit.link.scores(indices), np.zeros(len(indices))
    for output in range(scores.shape[1]):
        steepness = (fit.link.gradients(indices, output) ** 2).mean(axis=1)
        total += problem.working(scores, output, fit)[0] ** 2 * steepness
    return np.asarray(total + 0.05 * total.mean() + 1e-12)


def _centred(values: Array, weights: Array) -> Array:
    centred: Array = values - weights @ values / weights.sum()
    centred *= np.sqrt(weights)[:, None]
    return centred


def _weighted(problem: Problem, values: Array) -> Array:
    return _centred(values, problem.weights / problem.weights.mean())


def _forward(problem: Problem, targets: Array, count: int) -> Array:
    """Greedy least squares: each column chosen removes most of what the earlier ones left."""
    x = _weighted(problem, problem.x)
    products, lengths = x.T @ _weighted(problem, targets), np.einsum("ij,ij->j", x, x)
    floor, factor, chosen = 1e-9 * lengths + 1e-300, np.zeros((x.shape[1], count)), []
    for number in range(count):
        gains = np.where(lengths > floor, (products**2).sum(axis=1) / np.maximum(lengths, floor), 0)
        column = int(np.argmax(gains))
        if number and gains[column] <= 0:
            break
        chosen.append(column)
        root = np.sqrt(max(lengths[column], floor[column]))
        factor[:, number] = (x.T @ x[:, column] - factor @ factor[column]) / root
        products -= np.outer(factor[:, number], products[column] / root)
        lengths -= factor[:, number] ** 2
    return np.array(chosen)
