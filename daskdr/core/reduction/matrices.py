"""The matrix of each method. First-moment methods give a factor C of theirs, Γ = CCᵀ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.moments import Moments
from daskdr.core.reduction.whitening import whiten


def slice_factor(slices: Moments) -> Array:
    """(p, H): each slice's mean less the overall one, times the root of its share."""
    shares = slices.weight / slices.weight.sum()
    return np.asarray((slices.offset - shares @ slices.offset).T * np.sqrt(shares))


def pooled_factor(factors: Sequence[Array]) -> Array:
    """The factor of the mean of several Γ."""
    return np.asarray(np.concatenate(factors, axis=1) / np.sqrt(len(factors)))


def basis_factor(joint: Moments, n_features: int) -> tuple[Array, Array]:
    """Cov(x, g) and the matrix that whitens f into g, from the moments of (x, f)."""
    covariance = joint.covariance
    whitening = whiten(covariance[n_features:, n_features:], joint.mean[n_features:]).matrix
    return covariance[:n_features, n_features:] @ whitening, whitening


def midranks(weight: Array) -> Array:
    """The middle of each bin, on a scale where the bins fill 0 to 1."""
    cumulative = np.cumsum(weight)
    return np.asarray((cumulative - weight / 2) / cumulative[-1])


def kernel_factor(bins: Moments, bandwidth: float) -> tuple[Array, float]:
    """The factor of Gaussian-smoothed bin means, and the smoother's degrees of freedom."""
    shares, places = bins.weight / bins.weight.sum(), midranks(bins.weight)
    smoother = np.exp(-0.5 * ((places[:, None] - places) / bandwidth) ** 2) * shares
    smoother /= smoother.sum(axis=1, keepdims=True)
    smoothed = smoother @ (bins.offset - shares @ bins.offset)
    return smoothed.T * np.sqrt(shares), float((smoother * smoother.T).sum())


def signed_product(pair: Moments, total: Moments) -> Array:
    """Cross-products about the overall mean: those of one set of rows, less the other's."""
    assert pair.cross is not None
    apart = pair.offsets_from(total)
    signed = apart.T * (pair.weight * [1, -1])
    return np.asarray(pair.cross[0] - pair.cross[1] + signed @ apart)


def hessian(pair: Moments, total: Moments) -> Array:
    """The mean of (e − ē)(x − μ)(x − μ)ᵀ, from the rows of each sign of e, weighted by |e|."""
    excess = (pair.weight[0] - pair.weight[1]) * total.covariance
    return np.asarray((signed_product(pair, total) - excess) / total.weight)


class Slices(NamedTuple):
    """Slices in whitened coordinates."""

    shares: Array
    means: Array
    covariances: Array

    @classmethod
    def of(cls, slices: Moments, whitening: Array) -> "Slices":
        """Whiten slices that kept their covariances."""
        shares = slices.weight / slices.weight.sum()
        means = (slices.offset - shares @ slices.offset) @ whitening
        return cls(shares, means, whitening.T @ slices.covariance @ whitening)

    def sir(self) -> Array:
        """The covariance of the slice means."""
        return np.asarray((self.means.T * self.shares) @ self.means)

    def save(self) -> Array:
        """The mean square of each slice's covariance less the identity."""
        return self._mean_square(self.covariances)

    def sir_alpha(self, alpha: float) -> Array:
        """(1 − α) SIR² + α SIR-II, where SIR-II is SAVE − SIR²."""
        first = self.sir()
        return np.asarray((1 - 2 * alpha) * first @ first + alpha * self.save())

    def hybrid(self, alpha: float) -> Array:
        """(1 − α) SIR + α SAVE."""
        return (1 - alpha) * self.sir() + alpha * self.save()

    def directional(self) -> Array:
        """The matrix of directional regression."""
        first = self.sir()
        spread = self._mean_square(self.second_moments())
        return np.asarray(2 * (spread + first @ first + np.trace(first) * first))

    def second_moments(self) -> Array:
        """The mean of zzᵀ in each slice."""
        return np.asarray(self.covariances + self.means[:, :, None] * self.means[:, None, :])

    def _mean_square(self, matrices: Array) -> Array:
        p = matrices.shape[-1]
        stacked = ((matrices - np.eye(p)) * np.sqrt(self.shares)[:, None, None]).reshape(-1, p)
        return np.asarray(stacked.T @ stacked)


def neighbour_means(x: Array, y: Array, weight: Array) -> Array:
    """For each row, the weighted mean of x over the other rows at the least distance in y."""
    values, cell, counts = np.unique(y, return_inverse=True, return_counts=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    tied = counts > 1
    below, above = ~tied & (gaps[:-1] <= gaps[1:]), ~tied & (gaps[1:] <= gaps[:-1])

    def total(shares: Array) -> Array:
        sums = np.pad(np.bincount(cell, shares), 1)
        around = below * sums[:-2] + tied * sums[1:-1] + above * sums[2:]
        return np.asarray(around[cell] - tied[cell] * shares)

    means, mass = np.empty(x.shape, order="F"), total(weight)
    for j in range(x.shape[1]):
        means[:, j] = total(weight * x[:, j]) / np.where(mass > 0, mass, np.inf)
    return means
