"""The methods that give a search its first directions."""

import numpy as np

from daskdr.core.accumulate import Labels, accumulate
from daskdr.core.arrays import Array
from daskdr.core.reduction.matrices import Slices
from daskdr.core.reduction.spectrum import solve_matrix
from daskdr.core.search import columns
from daskdr.core.search.growth import tame_whitening
from daskdr.core.search.problem import Problem

_SLICES = 10


def start_names(problem: Problem) -> list[str]:
    """The starting methods that suit a problem, first moments first."""
    if not columns.is_wide(problem):
        return ["sir", "save"]
    return ["principal sir", "ridge sir", "screened sir", "screened save"]


def starting_directions(problem: Problem, start: str, given: Array | None) -> tuple[Array, Array]:
    """A basis that makes the columns few enough to fit, and the first directions in it."""
    # Constant and excluded columns are zero. One must stay, even if a fold has no other.
    varies = np.asarray(problem.x.any(axis=0))
    varies[np.argmax(varies)] = True
    if not columns.is_wide(problem):
        basis = columns.selection(problem, np.flatnonzero(varies))
    elif start.startswith("screened"):
        basis = columns.selection(problem, columns.screened_columns(problem))
    else:
        basis = columns.regularised_basis(problem, start != "principal sir") * varies[:, None]
    x = problem.x @ basis
    if start == "given":
        assert given is not None
        return basis, np.linalg.lstsq(x, problem.x @ given)[0]
    whitening, rows = tame_whitening(x, np.full(x.shape[1], 0.1))
    slices = _slices(problem)
    moments = accumulate(rows, problem.weights, partition=Labels(slices, slices.max() + 1))[0]
    sliced = Slices.of(moments, np.eye(len(whitening)))
    if start.endswith("sir"):
        return basis, solve_matrix(whitening, sliced.sir()).directions
    # SAVE compares each slice with the identity, which taming has moved the whole away from.
    covariances = sliced.covariances + np.eye(len(whitening)) - moments.pool().covariance
    matrix = sliced._replace(covariances=covariances).save()
    return basis, solve_matrix(whitening, matrix).directions


def _slices(problem: Problem) -> Array:
    if problem.targets.shape[1] > 1:
        return np.asarray(problem.targets.argmax(axis=1))
    y = problem.targets[:, 0]
    return np.searchsorted(np.quantile(y, np.arange(1, _SLICES) / _SLICES), y, side="left")
