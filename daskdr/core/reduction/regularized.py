"""SIR for ill-conditioned covariances: shrunken whitenings, a minute ridge, and sparse ridges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.moments import Moments
from daskdr.core.reduction.matrices import basis_factor
from daskdr.core.reduction.spectrum import Spectrum, unit_variance

QZ_RIDGE = 1e-6
_LEAST_FALL = 1e-6


class Axes(NamedTuple):
    """The principal axes of a covariance that have any variance, widest first."""

    variances: Array
    vectors: Array

    @classmethod
    def of(cls, covariance: Array, n_rows: float = np.inf) -> "Axes":
        """Decompose a covariance of `n_rows` rows."""
        spread = np.sqrt(np.maximum(covariance.diagonal(), 0))
        graded = spread.max() > 1e3 * spread.min()
        if not graded and len(covariance) <= 2 * n_rows:
            variances, vectors = np.linalg.eigh(covariance)
            rank = int((variances > 1e-15 * len(covariance) * variances[-1]).sum())
            return cls(variances[::-1][:rank], vectors[:, ::-1][:, :rank])
        from scipy.linalg.lapack import dpstrf

        # A pivoted Cholesky factor stops at the rank, and finds it whatever the columns' units.
        unit = np.where(spread > 0, spread, np.inf)
        upper, pivots, rank, _ = dpstrf(covariance / unit / unit[:, None], tol=1e-12)
        factor = np.triu(upper[:rank])[:, np.argsort(pivots)] * spread
        vectors, singular, _ = np.linalg.svd(factor.T, full_matrices=False)
        return cls(singular[singular > 0] ** 2, vectors[:, singular > 0])

    def leading(self, count: int | None) -> "Axes":
        """The `count` widest axes."""
        return Axes(self.variances[:count], self.vectors[:, :count])


def axis_weights(penalty: str, variances: Array, strength: float) -> Array:
    """What stands in for 1/variance on each axis. For "pca", the strength is a number of axes."""
    if penalty == "pca":
        return np.asarray((np.arange(len(variances)) < strength) / variances)
    if penalty == "tikhonov":
        return np.asarray(variances / (variances**2 + strength))
    return np.asarray(1 / (variances + strength))


def shrunken_solution(axes: Axes, weights: Array, factor: Array, rank: int) -> Spectrum:
    """SIR with these weights on the axes. `factor` is Qᵀ C, the slices along the axes."""
    root = np.sqrt(weights)[:, None]
    vectors, singular, _ = np.linalg.svd(root * factor, full_matrices=False)
    rank = min(rank, int(np.count_nonzero(weights)))
    return Spectrum(singular[:rank] ** 2, axes.vectors @ (root * vectors[:, :rank]))


def qz_solution(
    axes: Axes, factors: Sequence[Array], n_components: int
) -> tuple[Array, Array, Array]:
    """SIR-QZ, for one factor C per slicing. All arguments may be stacks of problems.

    Returns the slicings' mean eigenvalues, the (…, p, K) directions and the ridge. A direction
    that the problem cannot give is zero.
    """
    variances, (p, rank) = axes.variances, axes.vectors.shape[-2:]
    ridge = QZ_RIDGE * ((rank < p) | (variances.min(axis=-1, keepdims=True) < QZ_RIDGE))
    root = ((variances > 0) / np.sqrt(variances + ridge))[..., None]
    eigenvalues, leading = np.zeros(variances.shape), []
    for factor in factors:
        whitened = root * (axes.vectors.mT @ factor)
        values, mixtures = _leading_pairs(whitened, min(rank, factor.shape[-1] - 1))
        eigenvalues[..., : values.shape[-1]] += values / len(factors)
        vectors = axes.vectors @ (root * (whitened @ mixtures[..., :n_components]))
        leading.append(vectors / np.maximum(abs(vectors).max(axis=-2, keepdims=True), 1e-300))
    stacked = np.concatenate(leading, axis=-1)
    indices = np.sqrt(axes.variances)[..., None] * (axes.vectors.mT @ stacked)
    return eigenvalues, stacked @ _leading_pairs(indices, n_components)[1], ridge[..., 0]


def qz_subsets(
    covariance: Array,
    factors: Sequence[Array],
    scale: Array,
    n_components: int,
    subsets: Array,
) -> Array:
    """(m, K, size): the SIR-QZ directions of each subset of the columns, once they are scaled."""
    scales = scale[subsets][:, :, None]
    own = covariance[subsets[:, :, None], subsets[:, None, :]] * scales * scales.mT
    variances, vectors = np.linalg.eigh(own)
    axes = Axes(variances * (variances > 1e-14 * variances[:, -1:]), vectors)
    scaled = [factor[subsets] * scales for factor in factors]
    return np.asarray(qz_solution(axes, scaled, n_components)[1] * scales).mT


def _leading_pairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The leading eigenpairs of MᵀM. The vector of an eigenvalue that is only rounding is zero."""
    values, vectors = (each[..., ::-1][..., :count] for each in np.linalg.eigh(matrix.mT @ matrix))
    return values, vectors * (values > 1e-14 * values[..., :1])[..., None, :]


def slices_score(path: Array, covariance: Array, fitted: Moments, held: Moments) -> Array:
    """For each (p, K) basis of `path`: how well held-out indices follow the training slice means.

    The score is the sum of squared canonical correlations, negative if the order is reversed.
    Unlike the held-out rows' own SIR criterion, it stays informative with a row or two per slice.
    """
    path = unit_variance(path, covariance)
    shares = held.weight / held.weight.sum()
    middle = fitted.weight @ fitted.offset / fitted.weight.sum()
    expected, found = (
        (means - shares @ means) * np.sqrt(shares)[:, None] @ path
        for means in (np.where(fitted.weight[:, None] > 0, fitted.offset, middle), held.offset)
    )
    return _signed_agreement(
        path.mT @ covariance @ path, found.mT @ expected, expected.mT @ expected
    )


def series_score(path: Array, fitted: Moments, held: Moments) -> Array:
    """The same for a series, from the moments of x and its terms in the two sets of rows."""
    p, joint = path.shape[1], held.covariance
    path = unit_variance(path, joint[:p, :p])
    factor, whitening = basis_factor(fitted, p)
    series = whitening @ factor.T @ path
    return _signed_agreement(
        path.mT @ joint[:p, :p] @ path,
        path.mT @ joint[:p, p:] @ series,
        series.mT @ joint[p:, p:] @ series,
    )


def _signed_agreement(found: Array, cross: Array, expected: Array) -> Array:
    """From the covariances of the found indices, of both kinds, and of the expected ones."""
    there = np.linalg.pinv(found, 1e-10, hermitian=True) @ cross
    # The small addition keeps rounding from scoring when the held-out rows share one response.
    back = np.linalg.solve(expected + 1e-10 * np.eye(cross.shape[-1]), cross.mT)
    return np.asarray(np.copysign(np.linalg.trace(there @ back), np.linalg.trace(cross)))


class RidgeFit(NamedTuple):
    """A fit of the slice factor D by Σ·A·E."""

    directions: Array
    """A, with columns of unit length."""
    n_iterations: int
    gcv: float


def ridge_stage(axes: Axes, factor: Array, count: int, strength: float, max_iter: int) -> RidgeFit:
    """Alternate between E and A, starting from the first columns of the identity."""
    variances, target = axes.variances[:, None], axes.vectors.T @ factor
    directions, previous, n_iterations = axes.vectors[:count].T, np.inf, 0
    while n_iterations < max_iter:
        n_iterations += 1
        mixing = np.linalg.lstsq(variances * directions, target)[0]
        spreads, turn = np.linalg.eigh(mixing @ mixing.T)
        gains = variances**2 * spreads
        directions = (variances * (target @ mixing.T @ turn) / (gains + strength)) @ turn.T
        error = ((target - (variances * directions) @ mixing) ** 2).sum()
        if previous - error <= _LEAST_FALL:
            break
        previous = error
    freedom = (gains / (gains + strength)).sum()
    directions = axes.vectors @ directions
    directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-300)
    return RidgeFit(
        directions, n_iterations, error / factor.size / (1 - freedom / factor.size) ** 2
    )


def shrinkage_problem(covariance: Array, factor: Array, directions: Array) -> tuple[Array, Array]:
    """G and c such that ‖D − Σ·diag(α)·A·E‖² is ‖D‖² + αᵀGα − 2αᵀc."""
    fitted = directions @ np.linalg.lstsq(covariance @ directions, factor)[0]
    gram = (covariance @ covariance) * (fitted @ fitted.T)
    return gram, ((covariance @ factor) * fitted).sum(axis=1)


def residual_criterion(shrinkage: Array, gram: Array, cross: Array, factor: Array) -> Array:
    """The residual information criterion of each row of `shrinkage`."""
    errors = (factor**2).sum() + ((shrinkage @ gram - 2 * cross) * shrinkage).sum(axis=1)
    size = np.count_nonzero(shrinkage, axis=1)
    left = factor.size - size
    with np.errstate(divide="ignore"):
        fit = left * np.log(np.maximum(errors, 1e-300) / left)
        return np.asarray(fit + size * (np.log(factor.size) - 1) + 4 / (left - 2))
