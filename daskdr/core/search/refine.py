"""Move directions and curves together to lower the prediction error.

Each step is a damped Gauss-Newton step on the posterior. The priors, one per curve and one per
column, are re-estimated from the same matrices, so few rows and many columns do not overfit.
"""

from dataclasses import replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search.curves import centre_and_spread, invert
from daskdr.core.search.problem import IndexFit, Problem
from daskdr.core.search.step import grams, linearise

_LEAST_NOISE = 1e-10


def refine(
    problem: Problem, fit: IndexFit, n_steps: int, *, move: bool = True, tolerance: float = 1e-3
) -> IndexFit:
    """Take at most `n_steps` steps, until one gains less than `tolerance` of the error.

    Unless `move`, only the curves change.
    """
    scores, damping = fit.scores(problem.x), 0.01
    for number in range(n_steps):
        fit, step = linearise(problem, fit, grams(problem, fit, scores, move), move)
        before = problem.deviance(scores, fit) + fit.penalty()
        for attempt in range(5):
            trial = step.take(fit, damping, 0.5**attempt)
            trial_scores = trial.scores(problem.x)
            gain = before - problem.deviance(trial_scores, trial) - trial.penalty()
            if gain > 0:
                fit, scores, damping = trial, trial_scores, damping / 4
                break
            damping = max(damping * 8, 0.01)
        if not problem.classifies:
            n_rows = problem.weights.sum()
            squares = n_rows * problem.noise(scores, fit.noise)
            noise = squares / max(n_rows - step.freedom, n_rows / 10)
            fit = replace(fit, noise=max(float(noise), _LEAST_NOISE))
        settled = gain < max(0.5, tolerance * before) and damping < 0.1
        if number and (settled or not gain > 0):
            break
    return fit


def with_fresh_knots(problem: Problem, fit: IndexFit, scores: Array | None = None) -> IndexFit:
    """Rescale the indices, lay the knots afresh, and bend the curves to give `scores`.

    By default these are the fit's own scores, so that its predictions hardly change.
    """
    scores = fit.scores(problem.x) if scores is None else scores
    indices = problem.x @ fit.directions
    spreads = centre_and_spread(indices)[1]
    indices /= spreads
    link = replace(fit.link, axes=fit.link.axes * spreads[:, None]).laid_over(indices)
    positions, coefficients = link.positions(indices), np.empty_like(link.coefficients)
    for output, score in enumerate(scores.T):
        gram = link.gram(indices, positions, problem.working(scores, output, fit)[0], score)
        coefficients[output] = invert(gram[:-1, :-1] + 0.1 * link.prior(output)) @ gram[:-1, -1]
    link = replace(link, coefficients=coefficients)
    return replace(fit, directions=fit.directions / spreads, link=link)
