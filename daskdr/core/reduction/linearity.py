"""The bias of first-moment directions where the columns' mean is not linear in the indices."""

from itertools import combinations, product

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.responses import rank_terms
from daskdr.core.reduction.whitening import whiten

# The degree of the curves in one index, in two, and in more.
_DEGREES = (7, 4, 2)


def curvature_bias(x: Array, indices: Array, slices: Array, weight: Array) -> tuple[Array, Array]:
    """(K, p): the bias of each coefficient times its index's eigenvalue, and its standard error.

    SIR's direction is the regression on x of each row's slice mean of the index. What of that mean
    is curved in the indices adds nothing to the regression, unless some column is curved too.
    """
    weight = weight / weight.sum()
    totals = np.maximum(np.bincount(slices, weight), 1e-300)
    means = np.array([np.bincount(slices, weight * each) / totals for each in indices.T]).T[slices]
    straight = np.column_stack([np.ones(len(x)), indices])

    def fitted(terms: Array, values: Array) -> Array:
        root = np.sqrt(weight)[:, None]
        return np.asarray(terms @ np.linalg.lstsq(terms * root, values * root)[0])

    curved = fitted(np.column_stack([straight, _curves(indices)]), means) - fitted(straight, means)
    x = x - weight @ x
    whitening = whiten((x.T * weight) @ x).matrix
    pulls = (x - fitted(straight, x)) @ whitening @ whitening.T
    curved *= weight[:, None]
    return curved.T @ pulls, np.sqrt((curved**2).T @ pulls**2)


def _curves(indices: Array) -> Array:
    """Polynomials in the ranks of the indices, which extreme rows cannot dominate."""
    n, count = indices.shape
    degree = _DEGREES[min(count, len(_DEGREES)) - 1]
    places = [np.sort(each).searchsorted(each) / n for each in indices.T]
    terms = [rank_terms("legendre", each, degree) for each in places]
    pairs = [
        terms[j][:, a] * terms[k][:, b]
        for j, k in combinations(range(count), 2)
        for a, b in product(range(degree), repeat=2)
        if a + b + 2 <= degree
    ]
    return np.column_stack([*terms, *pairs])
