"""Eigenvalues and directions, and how many of them stand out."""

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array

# At survey sizes every slight curvature of the columns is significant, so size counts too.
LEAST_SHARE = 0.025


@dataclass(frozen=True)
class Spectrum:
    """The solution of a method, best direction first."""

    eigenvalues: Array
    directions: Array
    """(p, m) in the columns' units: as many as the method can give."""
    floor: float | Array = 0.0
    """The size below which an eigenvalue is noise or too small to matter: one, or one for each."""

    def above(self, noise: float | Array, share: float = LEAST_SHARE) -> "Spectrum":
        """With a floor at the `noise`, or at a `share` of the first eigenvalue if higher."""
        return replace(self, floor=np.maximum(noise, share * abs(self.eigenvalues[:1]).sum()))

    def n_real(self) -> int:
        """The number of eigenvalues up to the last one that stands above its floor."""
        above = abs(self.eigenvalues[: self.directions.shape[1]]) > self.floor
        return int(np.flatnonzero(above).max(initial=-1)) + 1

    def dimension(self) -> int:
        """The same, but at least one."""
        return max(self.n_real(), 1)


def solve_factor(whitening: Array, factor: Array, rank: int, noise: float = 0.0) -> Spectrum:
    """The first `rank` solutions of CCᵀb = λΣb, where C is the `factor`."""
    vectors, singular, _ = np.linalg.svd(whitening.T @ factor, full_matrices=False)
    return Spectrum(singular[:rank] ** 2, whitening @ vectors[:, :rank]).above(noise)


def solve_matrix(whitening: Array, matrix: Array, *, by_size: bool = False) -> Spectrum:
    """The eigenpairs of a symmetric matrix in whitened coordinates, by value or by size."""
    values, vectors = np.linalg.eigh(matrix)
    order = np.argsort(-abs(values) if by_size else -values, kind="stable")
    return Spectrum(values[order], whitening @ vectors[:, order])


def largest_root(n_dimensions: float, n_terms: float, n_rows: float) -> float:
    """A bound, passed about once in 500 samples, on the noise eigenvalues after the first.

    They are those of ZZᵀ/n, where Z is a standard normal matrix with one row and column fewer.
    """
    rows, columns = max(n_dimensions - 1, 1), max(n_terms - 1, 1)
    return float((rows**0.5 + columns**0.5 + 1) ** 2 / n_rows)


def unit_variance(directions: Array, covariance: Array) -> Array:
    """Scale each direction so that its index has variance one, if it has any."""
    variance = (directions * (covariance @ directions)).sum(axis=-2, keepdims=True)
    return np.asarray(directions / np.sqrt(np.where(variance > 0, variance, 1)))


def oriented(directions: Array, covariance: Array) -> Array:
    """Flip each direction so that its largest standardised coefficient is positive."""
    sizes = abs(directions) * np.sqrt(covariance.diagonal())[:, None]
    leading = directions[sizes.argmax(axis=0), np.arange(directions.shape[1])]
    return np.asarray(directions * np.where(leading < 0, -1.0, 1.0) + 0.0)


def trace_correlation(first: Array, second: Array, covariance: Array) -> Array:
    """The agreement of (…, p, K) bases: 1 for the same span, 0 for uncorrelated indices."""
    cross = first.mT @ covariance @ second
    there = np.linalg.pinv(first.mT @ covariance @ first, hermitian=True) @ cross
    back = np.linalg.pinv(second.mT @ covariance @ second, hermitian=True) @ cross.mT
    return np.asarray(np.linalg.trace(there @ back) / first.shape[-1])
