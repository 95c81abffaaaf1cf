"""What residuals still depend on, from sums that merge over any number of rows.

The residuals are multiplied by many features: each column and index, polynomials of it, its
products with the others, and its products with the link's slopes. The rows are dealt into parts,
whose scatter tells which sums are beyond chance even if the noise varies or rows come in groups.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import eval_chebyt, stdtrit

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel, summing_routine

N_PARTS = 64
MOST_SCANNED_COLUMNS = 2000

_DEGREES = 7
_MOST_PAIRED = 100
_FALSE_ALARMS = 0.002
_MOST_LISTED, _MOST_CHOSEN = 300, 40
_TILE_ROWS = 2048
# Moving an index is simpler than adding one, so it wins unless it explains this much less.
_SIMPLER = 1.03


def parts_of(keys: Array) -> Iterator[tuple[int, Array]]:
    """The number and the rows of each part that has any. Rows with equal keys share a part."""
    parts = (keys % N_PARTS).astype(np.uint8)
    ends = np.cumsum(np.bincount(parts, minlength=N_PARTS))
    for part, rows in enumerate(np.split(np.argsort(parts, kind="stable"), ends[:-1])):
        if len(rows):
            yield part, rows


@dataclass(frozen=True)
class Features:
    """Functions of some rows' `indices`, `columns` and `slopes` (the link's, along each index).

    The features are numbered as a table, row by row. It has a column for each index and column.
    Its rows are: the value, its polynomials, its products with each slope, then with each value.
    """

    indices: Array
    columns: Array
    slopes: Array

    @cached_property
    def values(self) -> Array:
        """(rows, indices + columns), cut so that no row can swamp a sum."""
        values = np.hstack([self.indices, self.columns], dtype=np.float32)
        return np.ascontiguousarray(values.clip(-6, 6, out=values))

    @cached_property
    def factors(self) -> Array:
        """What the values are multiplied by, after the polynomials."""
        paired = self.values[:, : self.values.shape[1] * (self.values.shape[1] <= _MOST_PAIRED)]
        return np.hstack([self.slopes, paired], dtype=np.float32)

    def sums(self, pulls: Array) -> Array:
        """The sum of `pulls` times each feature, and last that of the pulls alone."""
        table = np.zeros((1 + _DEGREES + self.factors.shape[1], self.values.shape[1]))
        for start in range(0, len(pulls), _TILE_ROWS):
            rows = slice(start, min(start + _TILE_ROWS, len(pulls)))
            values, own = self.values[rows], pulls[rows].astype(np.float32)
            _add_polynomials(values, own, table)
            table[1 + _DEGREES :] += (self.factors[rows] * own[:, None]).T @ values
        return np.append(table, pulls.sum())

    def matrix(self, numbers: Array) -> Array:
        """(rows, numbers): some of the features."""
        kinds, places = np.divmod(numbers, self.values.shape[1])
        found, later = self.values[:, places].astype(float), kinds > _DEGREES
        bent = (kinds > 0) & ~later
        found[:, bent] = eval_chebyt(kinds[bent] + 1, _squeezed(found[:, bent]))
        found[:, later] *= self.factors[:, kinds[later] - _DEGREES - 1]
        return found


@dataclass(frozen=True)
class Findings:
    """What a model lacks: the `columns` that it should use, and `directions` that need a curve.

    `directions` is (indices + columns, findings). `bends` says that its own curves are too stiff.
    """

    columns: Array
    directions: Array
    bends: bool


def findings(sums: Array, sample: Features, weights: Array, allowed: Array) -> Findings | None:
    """What the `sums` of each part (parts, features + 1) show beyond chance, if anything.

    The features of a `sample` of the rows tell which stand in for one another. `allowed` says
    which columns may be used.
    """
    n_indices, n_values = sample.indices.shape[1], sample.values.shape[1]
    means, sums = sample.sums(weights / weights.sum()), sums[sums.any(axis=1)]
    if len(sums) < 4:
        return None
    sums = sums[:, :-1] - sums[:, -1:] * means[:-1]
    needed = -stdtrit(len(sums) - 1, _FALSE_ALARMS / (2 * sums.shape[1]))
    strengths = _strengths(sums)
    listed = np.argsort(-strengths, kind="stable")[:_MOST_LISTED]
    listed = listed[strengths[listed] > needed]
    kinds, places = np.divmod(listed, n_values)
    partners = kinds - (1 + _DEGREES + sample.slopes.shape[1])
    usable = np.append(np.ones(n_indices, bool), allowed)
    kept = usable[places] & ((partners < 0) | usable[partners.clip(0)])
    if not kept.any():
        return None
    listed, kinds, places, partners = (each[kept] for each in (listed, kinds, places, partners))
    moves = (kinds > _DEGREES) & (partners < 0)
    matrix = (sample.matrix(listed) - means[listed]) * np.sqrt(weights)[:, None]
    favour = np.where(moves | ((places < n_indices) & (kinds <= _DEGREES)), _SIMPLER, 1)
    chosen, sizes = _forward(sums[:, listed], matrix.T @ matrix, favour, needed)
    kinds, places, partners = kinds[chosen], places[chosen], partners[chosen]

    is_pair, is_column = (partners >= 0) & (partners != places), places >= n_indices
    is_bent = ((kinds > 0) & (kinds <= _DEGREES)) | (partners == places)
    bent = np.unique(places[is_bent & is_column])
    is_line = (kinds == 0) & is_column & ~np.isin(places, bent)
    directions = [np.arange(n_values) == each for each in bent]
    if is_line.any():
        directions.append(np.bincount(places[is_line], sizes[is_line], n_values))
    if is_pair.any():
        form = np.zeros((n_values, n_values))
        np.add.at(form, (places[is_pair], partners[is_pair]), sizes[is_pair])
        amounts, axes = np.linalg.eigh(form + form.T)
        largest = np.argsort(-np.abs(amounts), kind="stable")[:6]
        directions += list(axes[:, largest[np.abs(amounts[largest]) > np.abs(amounts).max() / 8]].T)
    named = np.union1d(places, partners[partners >= 0]) - n_indices
    found = np.reshape(np.array(directions, float), (-1, n_values)).T
    return Findings(named[named >= 0], found, bool((~is_column).any()))


@summing_routine
def _squeezed(values: Array) -> Array:
    """Within (-1, 1), as Chebyshev's polynomials need."""
    squeezed: Array = values / np.sqrt(values * values + np.float32(4))
    return squeezed


@summing_kernel
def _add_polynomials(values: Array, pulls: Array, sums: Array) -> None:
    """Add up `pulls` times the values, then times their polynomials from the second degree on."""
    for row in range(len(values)):
        pull, own = pulls[row], values[row]
        for j in range(len(own)):
            squeezed = _squeezed(own[j])
            before, current = pull, pull * squeezed
            sums[0, j] += pull * own[j]
            for degree in range(1, 1 + _DEGREES):
                before, current = current, (squeezed + squeezed) * current - before
                sums[degree, j] += current


def _strengths(sums: Array) -> Array:
    """Student's t of each column's total, without its sign."""
    errors = sums.std(axis=0, ddof=1) * np.sqrt(len(sums))
    return np.asarray(np.abs(sums.sum(axis=0)) / (errors + 1e-300))


def _forward(sums: Array, gram: Array, favour: Array, needed: float) -> tuple[Array, Array]:
    """Features that each stay beyond chance beside the earlier ones, and their coefficients."""
    # A feature may be too rare to vary in the sample.
    gram = gram + np.diag(np.where(gram.diagonal() > 0, 0, 1e-6 * gram.max() + 1e-12))
    left, remaining = sums.copy(), gram.copy()
    chosen: list[int] = []
    while len(chosen) < _MOST_CHOSEN:
        lengths = remaining.diagonal()
        able = (lengths > 1e-3 * gram.diagonal()) & (_strengths(left) > needed)
        if not able.any():
            break
        gains = favour * left.sum(axis=0) ** 2 / np.where(able, lengths, np.inf)
        chosen.append(best := int(np.argmax(gains)))
        shares = remaining[best] / lengths[best]
        left -= np.outer(left[:, best], shares)
        remaining -= np.outer(remaining[:, best], shares)
    return np.array(chosen), np.linalg.solve(gram[np.ix_(chosen, chosen)], sums.sum(axis=0)[chosen])
