"""The null law of the sum of all eigenvalues after the k-th, for each kind of reducer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from daskdr.core.arrays import Array, take_rows
from daskdr.core.reduction.inference import (
    Law,
    outer_rows,
    save_statistic,
    sliced_law,
    symmetric_rows,
    tail_sums,
)
from daskdr.estimators.reduction.slice_free import BasisReducer
from daskdr.estimators.reduction.summary_fit import SummaryFit, slice_terms
from daskdr.passes.blocks import RowBlock
from daskdr.passes.moments import read_summary
from daskdr.passes.opening import as_seed, rows_in_memory
from daskdr.passes.statistics import IDENTITY, Needs, block_tables, pooled_tables


def first_moment_laws(fit: SummaryFit, count: int, weighted: bool) -> tuple[Array, list[Law]]:
    """Li's χ² test, or Bura & Cook's weighted one, for k below `count`."""
    factor, terms = fit.response_terms()
    (p, r), dimensions = factor.shape, range(count)
    left, singular, right = np.linalg.svd(factor)
    statistics = fit.n * tail_sums(singular**2)[:count]
    if not weighted:
        return statistics, [Law.chi2((p - k) * (r - k)) for k in dimensions]
    if not isinstance(fit.reducer, BasisReducer):
        slices = fit.slices()
        scores = slice_terms(slices.shares)[1] @ right.T
        return statistics, [sliced_law(slices, left[:, k:], scores[:, k:]) for k in dimensions]
    z, g = fit.whitened_sample @ left, terms(fit.sample_y) @ right.T
    products = fit.covariance_of(lambda rows: outer_rows(z[rows], g[rows]))
    first = np.minimum.outer(np.arange(p), np.arange(r)).ravel()
    return statistics, [Law.of(products[np.ix_(first >= k, first >= k)]) for k in dimensions]


def save_laws(fit: SummaryFit, count: int, weighted: bool) -> tuple[Array, list[Law]]:
    """Shao, Cook & Weisberg's test for SAVE, for normal columns or for any."""
    slices, vectors = fit.slices(), fit.whitened(fit.spectrum.directions)
    statistics = np.array([fit.n * save_statistic(slices, vectors[:, k:]) for k in range(count)])
    n_terms = len(slices.shares) - 1
    if not weighted:
        return statistics, _symmetric_laws(len(vectors), count, n_terms)
    z = fit.whitened_sample @ vectors
    scale = 0.5 * fit.n / (fit.n - 1)
    return statistics, _weighted_symmetric_laws(
        fit, count, lambda rows: symmetric_rows(z[rows], z[rows]), scale, n_terms
    )


def hessian_laws(fit: SummaryFit, count: int, weighted: bool) -> tuple[Array, list[Law]]:
    """Li's test for principal Hessian directions, or Cook's weighted one."""
    reducer, summary = fit.reducer, fit.summary
    statistics = fit.n * tail_sums(reducer._sizes(summary, fit.spectrum))[:count]
    if not weighted:
        return statistics, _symmetric_laws(fit.whitening.rank, count, 1)
    joint, contrast = summary.joined(IDENTITY), reducer._contrast(summary)
    excess = (np.column_stack([fit.sample.x, fit.sample_y]) - joint.mean) @ contrast
    z = fit.whitened_sample @ fit.whitened(fit.spectrum.directions)
    trend = fit.spectrum.directions.T @ (joint.covariance @ contrast)[:-1]
    identity = np.equal(*np.triu_indices(len(trend)))

    def influence(rows: slice) -> Array:
        e = excess[rows, None]
        return np.asarray(symmetric_rows(z[rows], e * z[rows] - 2 * trend) - e * identity)

    scale = 0.5 / reducer._variance(summary)
    return statistics, _weighted_symmetric_laws(fit, count, influence, scale, 1)


def permuted_statistics(fit: SummaryFit, count: int, n_resamples: int) -> Array:
    """(1 + n_resamples, count): the statistics of the kept rows, then of each shuffle."""
    reducer, z, y, weight = (
        fit.reducer,
        fit.whitened_sample,
        fit.sample_y,
        fit.sample.weight,
    )
    needs = Needs(*reducer._needs(fit.whitening.rank).statistics)
    if classes := fit.summary.inputs.classes is not None:
        y = np.unique(y, return_inverse=True)[1].astype(float)
    whole = read_summary(rows_in_memory(z, y, weight, categorical=classes), needs)

    def statistics(x: Array) -> Array:
        if any(each.depends_on_features for each in needs.statistics):
            summary = read_summary(rows_in_memory(x, y, weight, categorical=classes), needs)
        else:
            block = RowBlock(x, y, weight, None, lambda: (fit.sample.key, fit.sample.rank))
            summary = replace(
                whole, tables=pooled_tables(block_tables(whole.statistics, 0, block), 0)[0]
            )
        sizes = reducer._sizes(summary, reducer._spectrum(summary, reducer._whiten(summary)))
        return np.asarray(whole.inputs.n_effective * np.pad(tail_sums(sizes), (0, count))[:count])

    whitening = reducer._whiten(whole)
    found = (
        whitening.matrix.T @ whole.total.covariance @ reducer._spectrum(whole, whitening).directions
    )
    indices = np.asfortranarray(z @ whitening.matrix @ np.linalg.qr(found, mode="complete")[0])
    generator = np.random.default_rng(as_seed(reducer.random_state))
    results = np.tile(statistics(z), (1 + n_resamples, 1))
    for row in results[1:]:
        mixed = take_rows(indices, generator.permutation(len(y)))
        for k in range(min(count, indices.shape[1])):
            row[k] = statistics(mixed)[k]
            mixed[:, k] = indices[:, k]
    return results


def _symmetric_laws(p: int, count: int, times: int) -> list[Law]:
    return [Law.chi2(times * (p - k) * (p - k + 1) / 2) for k in range(count)]


def _weighted_symmetric_laws(
    fit: SummaryFit, count: int, terms: Callable[[slice], Array], scale: float, times: int
) -> list[Law]:
    products, first = scale * fit.covariance_of(terms), np.triu_indices(fit.whitening.rank)[0]
    return [Law.of(products[np.ix_(first >= k, first >= k)], times) for k in range(count)]
