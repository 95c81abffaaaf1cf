"""The few columns of a wide table that are worth a search."""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata

from daskdr.core.arrays import Array

_MOST_PAIRED = 300


def promising_columns(x: Array, y: Array, weights: Array, count: int) -> list[int]:
    """Half by forward selection; the others for a bend, or a product, in what that leaves."""
    roots = np.sqrt(weights / weights.sum())
    ranks = _standardized(rankdata(x, axis=0), roots)
    low, high = np.quantile(x, [0.01, 0.99], axis=0)
    # Ranks stand in for any rising transform, and values keep the differences of similar columns.
    left = np.hstack([_standardized(x.clip(low, high), roots), ranks]) * roots[:, None]
    residuals = _standardized(y[:, None], roots)[:, 0] * roots
    chosen: dict[int, None] = {}
    for _ in range(count // 2):
        norms = np.einsum("ij,ij->j", left, left)
        best = int(np.argmax((residuals @ left) ** 2 / (norms + 1e-6)))
        chosen[best % x.shape[1]] = None
        unit = left[:, best] / np.sqrt(norms[best] + 1e-12)
        residuals = residuals - unit * (unit @ residuals)
        left -= np.outer(unit, unit @ left)

    pulls = residuals * roots
    bends = np.abs(pulls @ _standardized(ranks**2, roots))
    # A column that acts only in a product still changes the size of the residuals.
    spreads = np.abs((np.abs(residuals) * roots) @ _standardized(ranks**2, roots))
    paired = np.union1d(np.argsort(-spreads)[:_MOST_PAIRED], list(chosen))
    products = np.abs((ranks[:, paired].T * pulls) @ ranks[:, paired]).max(axis=1)
    bends[paired] = np.maximum(bends[paired], products)
    chosen |= dict.fromkeys(np.argsort(-bends).tolist())
    return list(chosen)[:count]


def _standardized(x: Array, roots: Array) -> Array:
    centred = x - roots**2 @ x
    return np.asarray(centred / (np.sqrt(roots**2 @ centred**2) + 1e-300))
