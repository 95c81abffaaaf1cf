"""Slices and bases, placed exactly by reads of the responses alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskdr.core.accumulate import Labels, accumulate
from daskdr.core.arrays import Array
from daskdr.core.keys import least_keys, value_keys
from daskdr.core.moments import Moments, merge_moments
from daskdr.core.quantiles import Tally, in_order, merge_tallies, slice_edges, slice_shares, tally
from daskdr.core.reduction.matrices import basis_factor, midranks, slice_factor
from daskdr.core.reduction.responses import Basis, Slicer, call_basis, rank_terms
from daskdr.core.reduction.spectrum import oriented, solve_factor, trace_correlation
from daskdr.core.reduction.whitening import varying, whiten
from daskdr.core.sample import Sample
from daskdr.engine.blocks import Blocks
from daskdr.engine.verbs import scan
from daskdr.errors import InputError
from daskdr.passes.blocks import RowBlock
from daskdr.passes.opening import rows_in_memory
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_rows

# Two reads then place ten edges among about 1e8 rows, and three among 1e12.
EXACT_RANKS = 2**15
_LATER_CELLS = 2**19
_RANK_BINS = 1024
_CLUSTERED_VALUES = 20_000
_SPLINE_DEGREE = 2
_MOST_ROUNDS = 20
_SETTLED = 1 - 1e-4

Pieces = list[tuple[Array, Array | None]]


def tally_targets(rows: Rows, counts: Sequence[int]) -> list[Tally]:
    """A tally of each response, exact at the edges of each number of slices."""
    known, view = rows.cache.tallies, rows.target_view
    known[view] = tallies = _tally_pieces(rows, counts, _each_target, known.get(view, []))
    for found, variable in zip(tallies, rows.targets, strict=True):
        if len(found.low) == 1 and found.low[0] == found.high[0]:
            raise _constant(variable.name, found.low[0], found.n_rows)
    return tallies


def target_moments(rows: Rows) -> Moments:
    """The mean and covariance of the responses."""
    moments = rows.scan_target(_target_moments, merge_moments, label="Reading the target")
    if not moments.weight:
        rows.screen()  # This names the cause.
    for j in np.flatnonzero(~varying(moments.covariance, moments.mean)):
        raise _constant(rows.targets[j].name, moments.mean[j], rows.screen().counts.n_train)
    return moments


def distinct_count(values: Tally) -> int:
    """The number of distinct values, up to `EXACT_RANKS`, however the rows were chunked."""
    return EXACT_RANKS if values.shift else min(len(values.low), EXACT_RANKS)


def joint_slicer(rows: Rows, rule: str, count: Any) -> Slicer:
    """The slicer of several responses together, by a rule of `multivariate` or by alternating."""
    sample = sample_rows(rows, count[3]) if rule == "alternating" else None
    responses = target_moments(rows)
    if sample is not None:
        return nested_slicer(rows, _alternate(sample, *count[:3]), count[0])
    if rule == "kmeans":
        return clustered_slicer(rows, responses, count)
    each = np.eye(len(rows.targets))
    return nested_slicer(
        rows, leading_combination(responses) if rule == "marginal" else each, count
    )


def nested_slicer(rows: Rows, combinations: Array, counts: int | tuple[int, ...]) -> Slicer:
    """Slice the first combination of the responses, then the next inside each slice, and so on."""
    depth = combinations.shape[1]
    if isinstance(counts, int):
        counts = (max(math.ceil(counts ** (1 / depth) - 1e-9), 2),) * depth
    if len(counts) != depth:
        raise InputError(
            f"Complete slicing takes one number of slices for each of the {depth} responses, "
            f"or one for all; not {list(counts)}."
        )
    slicer = Slicer(combinations)
    for count in counts:
        tallies = _tally_pieces(rows, [count], partial(_each_cell, slicer), [])
        level = [slice_edges(found, count) for found in tallies]
        slicer = replace(slicer, levels=[*slicer.levels, level])
    return slicer


def leading_combination(responses: Moments) -> Array:
    """(q, 1): the first principal component of the standardised responses."""
    scale = responses.covariance.diagonal() ** -0.5
    vector = np.linalg.eigh(responses.covariance * np.outer(scale, scale))[1][:, -1]
    return np.asarray(vector * scale * np.copysign(1, vector[0]))[:, None]


def clustered_slicer(rows: Rows, responses: Moments, count: int) -> Slicer:
    """The k-means clusters of the standardised responses, from a sample of distinct ones."""
    seed, scale = rows.seed, responses.covariance.diagonal() ** -0.5
    _, points, weight = rows.scan_target(
        partial(_distinct_responses, seed),
        partial(least_keys, _CLUSTERED_VALUES),
        label="Clustering the responses",
    )
    centres = points * scale
    if len(points) > count:
        # This runs on the client, so workers still load no scikit-learn.
        from sklearn.cluster import KMeans

        clusters = KMeans(count, random_state=seed % 2**32).fit(centres, sample_weight=weight)
        centres = clusters.cluster_centers_
    return Slicer(np.diag(scale), centres=centres)


def basis_counts(kind: Any, n_terms: int) -> int:
    """The number of slices whose edges a basis needs."""
    if kind == "bspline":
        return max(n_terms - _SPLINE_DEGREE, 0) + 1
    return _RANK_BINS if kind in ("cosine", "legendre") else 1


def fit_basis(kind: Any, n_terms: int, tallies: Sequence[Tally]) -> Basis:
    """A basis for the tallied responses."""
    values = tallies[0]
    ends = np.array([[each.low[0], each.high[-1]] for each in tallies])
    if callable(kind):
        probe = ends[0] if len(tallies) == 1 else ends.T
        return Basis(kind, call_basis(kind, probe).shape[1], ends[0])
    if kind == "identity":
        return Basis(kind, len(tallies), ends[0])
    if kind == "polynomial":
        return Basis(kind, n_terms, ends[0])
    if kind == "bspline":
        degree = min(n_terms, _SPLINE_DEGREE)
        inner = np.setdiff1d(
            values.high[values.cells_at(slice_shares(basis_counts(kind, n_terms)))], ends
        )
        knots = np.sort(np.concatenate([np.repeat(ends[0], degree + 1), inner]))
        return Basis(kind, len(inner) + degree, knots)
    exact = distinct_count(values) < EXACT_RANKS
    edges = values.high if exact else slice_edges(values, _RANK_BINS)
    weight = np.bincount(np.searchsorted(edges, values.high), values.weight)
    return Basis("table", n_terms, edges, rank_terms(kind, midranks(weight), n_terms))


def _alternate(sample: Sample, n_slices: int, n_indices: int, n_combinations: int) -> Array:
    """The combinations of the responses that x predicts best, by slicing each on the other."""
    x, y, weight = sample.x, sample.y, sample.weight
    assert y is not None

    def sliced(predictors: Array, responses: Array, count: int) -> Array:
        slicer = joint_slicer(rows_in_memory(predictors, responses, weight), "complete", n_slices)
        cells = Labels(slicer(responses), slicer.size)
        total, (slices,) = accumulate(predictors, weight, binnings=[cells])
        return _leading(total, slice_factor(slices[slices.weight > 0]), count)

    joint = accumulate(x, weight, extra=y)[0]
    total = joint.columns(np.arange(x.shape[1]))
    directions = _leading(total, basis_factor(joint, x.shape[1])[0], n_indices)
    for _ in range(_MOST_ROUNDS):
        combinations = sliced(y, x @ directions, n_combinations)
        previous, directions = directions, sliced(x, y @ combinations, n_indices)
        if trace_correlation(previous, directions, total.covariance) > _SETTLED:
            break
    return combinations


def _leading(total: Moments, factor: Array, count: int) -> Array:
    whitening = whiten(total.covariance, total.mean)
    if not whitening.rank:
        raise InputError("Every predictor is constant, so there is no direction to find.")
    return oriented(solve_factor(whitening.matrix, factor, count).directions, total.covariance)


def _constant(name: str, value: float, n_rows: int) -> InputError:
    size = "1 sample" if n_rows == 1 else f"{n_rows:,} rows"
    return InputError(
        f"The target {name!r} is constant ({value:g} in {size}), so there is nothing to predict."
    )


def _tally_pieces(
    rows: Rows, counts: Sequence[int], pieces: Callable[[RowBlock], Pieces], known: list[Tally]
) -> list[Tally]:
    shares = np.concatenate([slice_shares(count) for count in counts])

    label, held = "Placing the slices", list[Pieces]()

    def read(most: int, ranges: Any) -> list[Tally]:
        if held:
            found = Blocks.of(held).map(partial(_tally_held, most, ranges))
            return scan(found, partial(_merge_each, most), label=label)
        summarize = partial(_tally_block, pieces, most, ranges, rows.can_hold_target())
        tallies, held[:] = rows.scan_target(summarize, partial(_merge_blocks, most), label=label)
        return list(tallies)

    tallies = list(known) or read(EXACT_RANKS if rows.n_blocks > 1 else 2**62, None)
    if tallies[0].n_rows == 0:
        rows.screen()  # This names the cause.
    while True:
        open_cells = {
            number: cells
            for number, found in enumerate(tallies)
            if len(cells := found.unresolved(shares))
        }
        if not open_cells:
            return tallies
        ranges = {k: (tallies[k].low[c], tallies[k].high[c]) for k, c in open_cells.items()}
        finer = read(max(_LATER_CELLS // len(ranges), EXACT_RANKS), ranges)
        for (number, cells), found in zip(open_cells.items(), finer, strict=True):
            tallies[number] = tallies[number].refined(cells, found)


def _tally_block(
    pieces: Callable[[RowBlock], Pieces], most: int, ranges: Any, hold: bool, block: RowBlock
) -> tuple[list[Tally], list[Pieces]]:
    """Also the sorted pieces, if they are to be held so that no later read sorts them again."""
    parts = [in_order(*part) for part in pieces(block)]
    return _tally_sorted(most, ranges, parts), [parts] if hold else []


def _tally_held(most: int, ranges: Any, held: list[Pieces]) -> list[Tally]:
    return _merge_each(most, [_tally_sorted(most, ranges, parts) for parts in held])


def _tally_sorted(most: int, ranges: Any, parts: Pieces) -> list[Tally]:
    if ranges is None:
        return [tally(*part, most) for part in parts]
    return [tally(parts[k][0], parts[k][1], most, within) for k, within in ranges.items()]


def _merge_blocks(
    most: int, parts: list[tuple[list[Tally], list[Pieces]]]
) -> tuple[list[Tally], list[Pieces]]:
    tallies, held = zip(*parts, strict=True)
    return _merge_each(most, list(tallies)), [pieces for each in held for pieces in each]


def _merge_each(most: int, parts: list[list[Tally]]) -> list[Tally]:
    return [merge_tallies(most, each) for each in zip(*parts, strict=True)]


def _each_target(block: RowBlock) -> Pieces:
    return [(column, block.weight) for column in np.atleast_2d(block.target.T)]


def _each_cell(slicer: Slicer, block: RowBlock) -> Pieces:
    values, cells = slicer.values(block.target)[len(slicer.levels)], slicer(block.target)
    inside = (cells == cell for cell in range(slicer.size))
    return [(values[rows], None if block.weight is None else block.weight[rows]) for rows in inside]


def _target_moments(block: RowBlock) -> Moments:
    return accumulate(np.ascontiguousarray(np.atleast_2d(block.target.T).T), block.weight)[0]


def _distinct_responses(seed: int, block: RowBlock) -> tuple[Array, Array, Array]:
    y = block.target
    # Keys round to float32, so the low bits are hashed beside the values.
    keys = value_keys(y, y - y.astype(np.float32), seed)
    return least_keys(_CLUSTERED_VALUES, [(keys, y, block.weights)])
