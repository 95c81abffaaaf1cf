"""Closest submodel selection: how near the index of each subset of columns is to the full one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel
from daskdr.core.moments import ratio
from daskdr.core.reduction.whitening import LEAST_VARIANCE, unit_scale

_LANES = 128
# So many values of the subsets' matrices stay in cache from one kernel to the next.
_GROUP_VALUES = 2**17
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
        drawn[(chosen[:k] == drawn).any(axis=0)] = last
        chosen[k] = drawn
    subsets = np.ascontiguousarray(chosen.T)
    subsets.sort(axis=1)
    return subsets


def score_subsets(problem: Problem, subsets: Array) -> Array:
    """The trace correlation of each subset's indices with the full fit's."""
    size, n_indices = subsets.shape[1], problem.loadings.shape[1]
    right = np.ascontiguousarray(np.hstack([problem.loadings, problem.factor]))
    correlation = np.ascontiguousarray(problem.correlation)
    # The last axis runs over subsets, so every inner loop is a plain vector operation.
    n_groups = math.ceil(len(subsets) / max(_GROUP_VALUES // size**2, _LANES))
    n_batches = math.ceil(len(subsets) / (n_groups * _LANES))
    groups = np.resize(subsets.astype(np.uint32), (n_groups, n_batches, _LANES, size))
    work = np.empty((size, size + right.shape[1], _LANES))
    matrices = np.zeros((n_batches, size, size, _LANES))
    loadings = np.empty((n_batches, size, n_indices, _LANES))
    scores = []
    for group in groups:
        _whiten(correlation, right, group, work, matrices, loadings)
        by_lanes = n_indices == 1 and size <= _LARGEST_IN_LANES
        scores.append((_score_in_lanes if by_lanes else _score_by_lapack)(matrices, loadings))
    return np.ravel(scores)[: len(subsets)]


def score_solved(solve: Callable[[Array], Array], problem: Problem, subsets: Array) -> Array:
    """The same, for a method whose `solve` gives the (K, size) directions of each subset."""
    directions = solve(subsets) * problem.spread[subsets][:, None, :]
    correlation = problem.correlation[subsets[:, :, None], subsets[:, None, :]]
    inverse = np.linalg.pinv(directions @ correlation @ directions.mT, hermitian=True)
    overlap = directions @ problem.loadings[subsets]
    return np.asarray((overlap * (inverse @ overlap)).sum(axis=(1, 2)) / overlap.shape[2])


def _score_by_lapack(matrices: Array, loadings: Array) -> Array:
    n_indices = loadings.shape[2]
    values, vectors = np.linalg.eigh(np.moveaxis(matrices, 3, 1))
    leading = vectors[..., -n_indices:] * (values[..., None, -n_indices:] > 1e-14)
    overlap = np.moveaxis(loadings, 3, 1).mT @ leading
    return np.asarray((overlap**2).sum(axis=(2, 3)) / n_indices)


def _score_in_lanes(matrices: Array, loadings: Array) -> Array:
    """The squared projection of the loadings on the leading eigenvector.

    Reflections turn the loadings into the first axis, and the matrix into a tridiagonal one. The
    eigenvector's first entry, squared, is then a ratio of two polynomials at the eigenvalue.
    """
    n_batches, size = matrices.shape[:2]
    beside = np.zeros((n_batches, size + 1, _LANES))
    _tridiagonalize(matrices, loadings[:, :, 0], beside, np.empty((size + 2, _LANES)))
    diagonal = np.einsum("biil->bil", matrices).copy()
    # At Frobenius norm 1, no eigenvalue exceeds 1.
    norms = np.sqrt((diagonal**2 + 2 * beside[:, 1:]).sum(axis=1))
    has_signal = norms > 1e-100
    scale = ratio(has_signal, norms)[:, None]
    minor, slope = np.empty((2, n_batches, _LANES))
    minors = np.zeros((3, size + 2, _LANES))
    minors[0, size] = 1
    _descend(diagonal * scale, beside * scale**2, has_signal.astype(float), minors, minor, slope)
    return np.asarray(has_signal * beside[:, 0] * ratio(minor, slope).clip(0, 1))


@summing_kernel
def _whiten(
    correlation: Array, right: Array, subsets: Array, work: Array, matrices: Array, loadings: Array
) -> None:
    """Cholesky elimination on [correlation | right]; then the lower half of the method's matrix."""
    size, width, n_lanes = work.shape
    first = size + loadings.shape[2]
    for b in range(len(subsets)):
        for i in range(size):
            for j in range(i, size):
                for lane in range(n_lanes):
                    work[i, j, lane] = correlation[subsets[b, lane, i], subsets[b, lane, j]]
            for j in range(width - size):
                for lane in range(n_lanes):
                    work[i, size + j, lane] = right[subsets[b, lane, i], j]
        for i in range(size):
            for lane in range(n_lanes):
                pivot = work[i, i, lane]
                work[i, i, lane] = 1 / np.sqrt(pivot) if pivot > LEAST_VARIANCE else 0.0
            for j in range(i + 1, width):
                for lane in range(n_lanes):
                    work[i, j, lane] *= work[i, i, lane]
            for k in range(i + 1, size):
                for j in range(k, width):
                    for lane in range(n_lanes):
                        work[k, j, lane] -= work[i, k, lane] * work[i, j, lane]
            for k in range(size, first):
                for lane in range(n_lanes):
                    loadings[b, i, k - size, lane] = work[i, k, lane]
            for j in range(i + 1):
                for lane in range(n_lanes):
                    matrices[b, i, j, lane] = 0.0
                for k in range(first, width):
                    for lane in range(n_lanes):
                        matrices[b, i, j, lane] += work[i, k, lane] * work[j, k, lane]


@summing_kernel
def _tridiagonalize(matrices: Array, normals: Array, beside: Array, image: Array) -> None:
    """Householder's reflections of lower triangles, of which the first puts `normals` on axis 0.

    `beside` receives their squared lengths, and then the squares beside the diagonal.
    """
    n_batches, size, n_lanes = normals.shape
    scale, along = image[size], image[size + 1]
    for b in range(n_batches):
        matrix, normal = matrices[b], normals[b]
        for k in range(size):
            for i in range(k, size):
                for lane in range(n_lanes):
                    beside[b, k, lane] += normal[i, lane] * normal[i, lane]
                    image[i, lane] = 0.0
            for lane in range(n_lanes):
                squares = beside[b, k, lane]
                length = np.copysign(np.sqrt(squares), normal[k, lane])
                normal[k, lane] += length
                scale[lane] = 1 / (length * normal[k, lane]) if squares > 1e-200 else 0.0
                along[lane] = 0.0
            for i in range(k, size):
                for j in range(k, size):
                    row, column = (i, j) if j < i else (j, i)
                    for lane in range(n_lanes):
                        image[i, lane] += matrix[row, column, lane] * normal[j, lane]
                for lane in range(n_lanes):
                    along[lane] += image[i, lane] * normal[i, lane] * scale[lane] / 2
            for i in range(k, size):
                for lane in range(n_lanes):
                    image[i, lane] = scale[lane] * (image[i, lane] - along[lane] * normal[i, lane])
                for j in range(k, i + 1):
                    for lane in range(n_lanes):
                        change = normal[i, lane] * image[j, lane] + image[i, lane] * normal[j, lane]
                        matrix[i, j, lane] -= change
            for i in range(k + 1, size):
                for lane in range(n_lanes):
                    normal[i, lane] = matrix[i, k, lane]


@summing_kernel
def _descend(
    diagonal: Array, beside: Array, roots: Array, minors: Array, minor: Array, last_slope: Array
) -> None:
    """Laguerre's method, from `roots` down to the greatest root of the characteristic polynomial.

    There it gives the `minor` without the first row, and the polynomial's slope.
    """
    n_batches, n, n_lanes = diagonal.shape
    value, slope, bend = minors[0], minors[1], minors[2]
    for b in range(n_batches):
        unsettled = True
        for _ in range(60):
            for i in range(n - 1, -1, -1):
                for lane in range(n_lanes):
                    own, square = roots[b, lane] - diagonal[b, i, lane], beside[b, i + 1, lane]
                    v, s = value[i + 1, lane], slope[i + 1, lane]
                    value[i, lane] = own * v - square * value[i + 2, lane]
                    slope[i, lane] = own * s - square * slope[i + 2, lane] + v
                    bend[i, lane] = own * bend[i + 1, lane] - square * bend[i + 2, lane] + 2 * s
            if not unsettled:
                break
            unsettled = False
            for lane in range(n_lanes):
                v, s = value[0, lane], slope[0, lane]
                spread = np.sqrt(abs((n - 1) * ((n - 1) * s * s - n * v * bend[0, lane])))
                step = n * v / (s + spread) if s > 0 else 0.0
                roots[b, lane] -= step
                unsettled |= step > 1e-12
        for lane in range(n_lanes):
            minor[b, lane], last_slope[b, lane] = value[1, lane], slope[0, lane]
