"""Closest submodel selection: how near the index of each subset of columns is to the full one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel, summing_routine
from daskdr.core.reduction.whitening import LEAST_VARIANCE, unit_scale

_LANES = 64
# Larger subsets go to LAPACK, as their characteristic polynomials could underflow.
_LARGEST_IN_LANES = 64


@dataclass(frozen=True)
class Problem:
    """A first-moment fit on the correlation scale."""

    spread: Array
    correlation: Array
    factor: Array
    """(p, r): the method's matrix is ``factor @ factor.T``."""
    loadings: Array
    """(p, K): the correlation of each column with each of the full fit's orthonormal indices."""

    @classmethod
    def of(cls, covariance: Array, factor: Array, components: Array) -> Problem:
        """From moments in the columns' own units, and the full fit's K × p directions."""
        spread = np.sqrt(np.maximum(np.diag(covariance), 0))
        scale = unit_scale(covariance)[:, None]
        loadings = covariance @ components.T
        variances, axes = np.linalg.eigh(components @ loadings)
        loadings = loadings @ axes / np.sqrt(variances)
        if factor.shape[1] > len(factor):
            factor = np.linalg.qr(factor.T).R.T
        return cls(spread, covariance * scale * scale.T, factor * scale, loadings * scale)


def draw_subsets(n_columns: int, size: int, count: int, random: np.random.Generator) -> Array:
    """`count` independent, uniform subsets, each a sorted row (Floyd's algorithm)."""
    chosen = np.empty((size, count), np.int32)
    for k, last in enumerate(range(n_columns - size, n_columns)):
        drawn = random.integers(last + 1, size=count, dtype=np.int32)
        chosen[k] = np.where((chosen[:k] == drawn).any(axis=0), last, drawn)
    return np.sort(np.ascontiguousarray(chosen.T), axis=1)


def score_subsets(problem: Problem, subsets: Array) -> Array:
    """The trace correlation of each subset's indices with the full fit's."""
    size, n_indices = subsets.shape[1], problem.loadings.shape[1]
    right = np.ascontiguousarray(np.hstack([problem.loadings, problem.factor]))
    padded = np.resize(subsets.astype(np.uint32), (-(-len(subsets) // _LANES), _LANES, size))
    scores = np.empty(padded.shape[:2])
    # The last axis runs over subsets, so every inner loop is a plain vector operation.
    work = np.empty((size, size + right.shape[1], _LANES))
    matrix = np.zeros((size, size, _LANES))
    correlation = np.ascontiguousarray(problem.correlation)
    if n_indices == 1 and size <= _LARGEST_IN_LANES:
        _score_one_index(correlation, right, padded, work, matrix, scores)
    else:
        for batch, out in zip(padded, scores, strict=True):
            _whiten(correlation, right, batch, n_indices, work, matrix)
            values, vectors = np.linalg.eigh(matrix.transpose(2, 0, 1))
            leading = vectors[..., -n_indices:] * (values[:, None, -n_indices:] > 1e-14)
            overlap = work[:, size : size + n_indices].T @ leading
            out[:] = (overlap**2).sum(axis=(1, 2)) / n_indices
    return scores.ravel()[: len(subsets)]


def score_solved(solve: Callable[[Array], Array], problem: Problem, subsets: Array) -> Array:
    """The same, for a method whose `solve` gives the (K, size) directions of each subset."""
    directions = solve(subsets) * problem.spread[subsets][:, None, :]
    correlation = problem.correlation[subsets[:, :, None], subsets[:, None, :]]
    inverse = np.linalg.pinv(directions @ correlation @ directions.mT, hermitian=True)
    overlap = directions @ problem.loadings[subsets]
    return np.asarray((overlap * (inverse @ overlap)).sum(axis=(1, 2)) / overlap.shape[2])


@summing_kernel
def _score_one_index(
    correlation: Array, right: Array, subsets: Array, work: Array, matrix: Array, scores: Array
) -> None:
    """The squared projection of the whitened loadings on the leading eigenvector of the matrix.

    Reflections turn the loadings into the first axis, and the matrix into a tridiagonal one.
    """
    size = len(matrix)
    normal, image, beside = (
        np.empty((size, _LANES)),
        np.empty((size, _LANES)),
        np.zeros((size + 1, _LANES)),
    )
    minors = np.zeros((3, size + 2, _LANES))
    for batch in range(len(subsets)):
        _whiten(correlation, right, subsets[batch], 1, work, matrix)
        for k in range(size):
            for i in range(k, size):
                column = matrix[i, k - 1] if k else work[i, size]
                for lane in range(_LANES):
                    normal[i, lane] = column[lane]
            _reflect(matrix, k, normal, image, beside[k])
        _leading_share(matrix, beside, minors, scores[batch])


@summing_routine
def _reflect(matrix: Array, k: int, normal: Array, image: Array, squares: Array) -> None:
    """Householder's reflection of the lower triangle from k on, which puts `normal` on axis k.

    `squares` receives that vector's squared length.
    """
    size = len(matrix)
    scale, along = np.empty(_LANES), np.zeros(_LANES)
    for lane in range(_LANES):
        squares[lane] = 0.0
    for i in range(k, size):
        for lane in range(_LANES):
            squares[lane] += normal[i, lane] ** 2
    for lane in range(_LANES):
        length = np.copysign(np.sqrt(squares[lane]), normal[k, lane])
        normal[k, lane] += length
        scale[lane] = 1 / (length * normal[k, lane]) if squares[lane] > 1e-200 else 0.0
    for i in range(k, size):
        for lane in range(_LANES):
            image[i, lane] = 0.0
        for j in range(k, size):
            row, column = max(i, j), min(i, j)
            for lane in range(_LANES):
                image[i, lane] += matrix[row, column, lane] * normal[j, lane]
        for lane in range(_LANES):
            image[i, lane] *= scale[lane]
            along[lane] += image[i, lane] * normal[i, lane]
    for i in range(k, size):
        for lane in range(_LANES):
            image[i, lane] -= along[lane] * scale[lane] / 2 * normal[i, lane]
        for j in range(k, i + 1):
            for lane in range(_LANES):
                matrix[i, j, lane] -= (
                    normal[i, lane] * image[j, lane] + image[i, lane] * normal[j, lane]
                )


@summing_routine
def _leading_share(matrix: Array, beside: Array, minors: Array, out: Array) -> None:
    """``beside[0]`` times the squared first entry of a tridiagonal matrix's leading eigenvector.

    `beside` holds the squares beside the diagonal. Laguerre's method descends to the greatest root
    of the characteristic polynomial, where that entry is the next minor over the slope.
    """
    n = len(matrix)
    value, slope, bend = minors[0], minors[1], minors[2]
    scale, root = np.zeros(_LANES), np.empty(_LANES)
    for i in range(n):
        for lane in range(_LANES):
            scale[lane] += matrix[i, i, lane] ** 2 + 2 * beside[i + 1, lane]
    for lane in range(_LANES):  # At Frobenius norm 1, no eigenvalue exceeds 1.
        scale[lane] = 1 / np.sqrt(scale[lane]) if scale[lane] > 1e-200 else 0.0
        root[lane] = value[n, lane] = 1.0
    unsettled = True
    for _ in range(60):
        for i in range(n - 1, -1, -1):
            for lane in range(_LANES):
                a = root[lane] - matrix[i, i, lane] * scale[lane]
                b = beside[i + 1, lane] * scale[lane] ** 2
                v, s = value[i + 1, lane], slope[i + 1, lane]
                value[i, lane], slope[i, lane], bend[i, lane] = (
                    a * v - b * value[i + 2, lane],
                    a * s - b * slope[i + 2, lane] + v,
                    a * bend[i + 1, lane] - b * bend[i + 2, lane] + 2 * s,
                )
        if not unsettled:
            break
        unsettled = False
        for lane in range(_LANES):
            v, s = value[0, lane], slope[0, lane]
            spread = np.sqrt(abs((n - 1) * ((n - 1) * s * s - n * v * bend[0, lane])))
            step = n * v / (s + spread) if (s > 0) & (scale[lane] > 0) else 0.0
            root[lane] -= step
            unsettled |= step > 1e-12
    for lane in range(_LANES):
        is_defined = slope[0, lane] > 0 and scale[lane] > 0
        share = value[1, lane] / slope[0, lane] if is_defined else 0.0
        out[lane] = beside[0, lane] * min(max(share, 0.0), 1.0)


@summing_kernel
def _whiten(
    correlation: Array, right: Array, subsets: Array, n_indices: int, work: Array, matrix: Array
) -> None:
    """Cholesky elimination on [correlation | right]; then the lower half of the method's matrix."""
    size, width = work.shape[0], work.shape[1]
    for i in range(size):
        for j in range(i, size):
            for lane in range(_LANES):
                work[i, j, lane] = correlation[subsets[lane, i], subsets[lane, j]]
        for j in range(width - size):
            for lane in range(_LANES):
                work[i, size + j, lane] = right[subsets[lane, i], j]
    scale = np.zeros(_LANES)
    for i in range(size):
        for lane in range(_LANES):
            pivot = work[i, i, lane]
            scale[lane] = 1 / np.sqrt(pivot) if pivot > LEAST_VARIANCE else 0.0
        for j in range(i + 1, width):
            for lane in range(_LANES):
                work[i, j, lane] *= scale[lane]
        for k in range(i + 1, size):
            for j in range(k, width):
                for lane in range(_LANES):
                    work[k, j, lane] -= work[i, k, lane] * work[i, j, lane]
    for i in range(size):
        for j in range(i + 1):
            for lane in range(_LANES):
                matrix[i, j, lane] = 0.0
            for k in range(size + n_indices, width):
                for lane in range(_LANES):
                    matrix[i, j, lane] += work[i, k, lane] * work[j, k, lane]
