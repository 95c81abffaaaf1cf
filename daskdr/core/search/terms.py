"""From predictors with gaps and categories to terms: the numbers that an index adds up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr

from daskdr.core.arrays import Array, true_cells
from daskdr.core.gaps import gap_kinds
from daskdr.core.search.curves import centre_and_spread
from daskdr.core.search.treatments import Transforms, fit_treatment

VALUE, ZERO, LEVEL, GAP = range(4)
"""The kinds of term. All but the first are 1 or 0."""

# Zero stands apart if the other values, of which there are at least so many different ones, begin
# more than this share of their range away.
_APART, _FEWEST_VALUES = 1 / 3, 10
_FILL_ROWS, _MOST_COMPARED = 8192, 500
# A gap's fill lies this many times as far out as the other columns suggest, up to these deviations.
_LEAN, _MOST_LEAN = 3.0, 1.7


@dataclass(frozen=True)
class States:
    """What predictors hold besides measured values, by their positions.

    `levels` gives a category's labels, as an expression would write them. `gaps` gives the code
    behind each kind of gap that a predictor has in training, or None for a null.
    """

    levels: Mapping[int, Sequence[str]] = field(default_factory=dict)
    gaps: Mapping[int, Mapping[int, float | None]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Terms:
    """A number gives its treated value, and a category a term for each level.

    Each kind of gap, and a zero that stands apart, has a term too. The value then gives way to a
    constant. An unseen level has no term, and an unseen kind of gap makes the rest NaN.

    Attributes
    ----------
    transforms : Transforms
        One for each predictor.
    fills : (predictors,)
        The treated value of a row that has none.
    predictors, kinds : (terms,) of int
        Each term's predictor, in rising order, and its kind.
    keys : (terms,) of int
        The number of its level, or its kind of gap.
    labels : tuple of str
        Its level or code as an expression would write it; otherwise empty.
    """

    transforms: Transforms
    fills: Array
    predictors: Array
    kinds: Array
    keys: Array
    labels: tuple[str, ...]

    @staticmethod
    def of(x: Array, method: str, states: States | None) -> Terms:
        """The terms of these rows, for one of `TREATMENTS`. Without `states`, values only."""
        zeros = np.zeros(x.shape[1], bool) if states is None else _zeros_apart(x)
        states, listed = states or States(), []
        for j in range(x.shape[1]):
            if j in states.levels:
                listed += [(j, LEVEL, k, each) for k, each in enumerate(states.levels[j])]
            else:
                listed += [(j, VALUE, 0, ""), (j, ZERO, 0, "")][: 1 + zeros[j]]
            codes = sorted(states.gaps.get(j, {}).items())
            listed += [
                (j, GAP, kind, "" if code is None else repr(float(code))) for kind, code in codes
            ]
        head = x[:_FILL_ROWS]
        if (absent := np.isnan(x) | ((x == 0) & zeros)).any() or states.levels:
            absent[:, list(states.levels)] = True
            x = x.copy()
            # Measured values are repeated in place of the absent, which keeps their quantiles.
            for j in np.flatnonzero(absent.any(axis=0)).tolist():
                x[:, j] = np.resize(x[~absent[:, j], j], len(x))
        transforms = fit_treatment(x, method)
        fills = _fills(transforms.apply(x[:_FILL_ROWS]), np.isnan(head))
        predictors, kinds, keys, labels = zip(*listed, strict=True)
        return Terms(
            transforms, fills, np.array(predictors), np.array(kinds), np.array(keys), labels
        )

    def __len__(self) -> int:
        return len(self.kinds)

    @property
    def names(self) -> list[str]:
        """What each term is called, whatever the columns' names and units: ``3`` or ``3:gap99``."""
        words = ["", ":zero", ":", ":gap"]
        listed = zip(self.predictors.tolist(), self.kinds.tolist(), self.labels, strict=True)
        return [f"{j}{words[kind]}{label}" for j, kind, label in listed]

    def of_predictors(self, positions: Array) -> Array:
        """For each term, whether it belongs to one of these predictors."""
        return np.isin(self.predictors, positions)

    def take(self, positions: Array) -> Terms:
        """The terms of some predictors, whose `positions` rise."""
        own = np.flatnonzero(self.of_predictors(positions))
        return replace(
            self,
            transforms=self.transforms.take(positions),
            fills=self.fills[positions],
            predictors=np.searchsorted(positions, self.predictors[own]),
            kinds=self.kinds[own],
            keys=self.keys[own],
            labels=tuple(self.labels[at] for at in own),
        )

    def apply(self, x: Array) -> Array:
        """(n, terms)"""
        values = self.transforms.apply(x)
        if (self.kinds == VALUE).all():
            return values
        padded = np.column_stack([values, np.zeros(len(x))])
        terms = padded.take(np.where(self.kinds == VALUE, self.predictors, -1), axis=1)
        firsts = self.predictors.searchsorted(np.arange(x.shape[1]))
        for j in np.flatnonzero(self.kinds[firsts] == LEVEL).tolist():
            known = np.flatnonzero(x[:, j] >= 0)
            terms[known, firsts[j] + x[known, j].astype(np.intp)] = 1
        for j in self.predictors[self.kinds == ZERO].tolist():
            terms[x[:, j] == 0, firsts[j] : firsts[j] + 2] = self.fills[j], 1
        rows, columns = true_cells(np.isnan(x))
        own = self._gap_terms(columns, gap_kinds(x[rows, columns]))
        terms[rows[own >= 0], own[own >= 0]] = 1
        filled = self.kinds[firsts[columns]] == VALUE
        terms[rows[filled], firsts[columns[filled]]] = self.fills[columns[filled]]
        for j in np.unique(columns[own < 0]).tolist():
            unseen = rows[(own < 0) & (columns == j)]
            terms[np.ix_(unseen, (self.predictors == j) & (self.kinds != GAP))] = np.nan
        return terms

    def expressions(self, names: Sequence[str]) -> list[str]:
        """Each term as text, given the predictors' names."""
        values = self.transforms.expressions(names)
        n_gaps = np.bincount(self.predictors[self.kinds == GAP], minlength=len(names))
        categories, zeros = (set(self.predictors[self.kinds == kind]) for kind in (LEVEL, ZERO))
        texts = []
        for j, kind, label in zip(self.predictors, self.kinds, self.labels, strict=True):
            name, fill = names[j], repr(float(self.fills[j]))
            is_text = j in categories and self.labels[self.predictors.searchsorted(j)][0] == '"'
            absent = f"isnan({name} == '')" if is_text else f"isnan({name})"
            if kind == VALUE:
                text = f"where({name} == 0, {fill}, {values[j]})" if j in zeros else values[j]
                texts.append(f"where({absent}, {fill}, {text})" if n_gaps[j] else text)
            elif kind == GAP and n_gaps[j] == 1:
                texts.append(absent)
            elif kind == GAP:
                texts.append(f"iscode({name}, {label})" if label else f"isnull({name})")
            else:
                equal = f"{name} == {label or 0}"
                texts.append(f"where(isnan({equal}), 0, {equal})" if n_gaps[j] else f"({equal})")
        return texts

    def _gap_terms(self, predictors: Array, kinds: Array) -> Array:
        """The term of each of these gaps, or -1 if training had no such gap."""
        wanted = predictors.astype(np.int64) << 32 | kinds
        gaps = np.flatnonzero(self.kinds == GAP)
        known = self.predictors[gaps].astype(np.int64) << 32 | self.keys[gaps]
        at = known.searchsorted(wanted)
        return np.where(np.append(known, -1)[at] == wanted, np.append(gaps, -1)[at], -1)


def _fills(values: Array, gaps: Array) -> Array:
    """Each column's median or, if the others show that its gaps lie towards one end, that end.

    A band that was not detected is faint, and the model learns more easily from rows near it.
    """
    medians = np.median(values, axis=0)
    if not gaps.any() or values.shape[1] > _MOST_COMPARED:
        return np.asarray(medians)
    scaled = np.where(gaps, 0, (values - medians) / centre_and_spread(values)[1]).clip(-4, 4)
    precision = np.linalg.inv(scaled.T @ scaled / len(scaled) + 0.01 * np.eye(len(medians)))
    expected = scaled - scaled @ precision / precision.diagonal()
    leans = (expected * gaps).sum(axis=0) / (gaps.sum(axis=0) + 10)
    places = ndtr(np.clip(_LEAN * leans, -_MOST_LEAN, _MOST_LEAN)) * (len(values) - 1)
    return np.asarray(np.sort(values, axis=0)[places.round().astype(int), np.arange(len(places))])


def _zeros_apart(x: Array) -> Array:
    apart = np.zeros(x.shape[1], bool)
    for j in np.flatnonzero((x == 0).sum(axis=0) > 1):
        others = np.unique(x[np.abs(x[:, j]) > 0, j])
        if len(others) >= _FEWEST_VALUES:
            low, high = np.quantile(others, [0.005, 0.995])
            apart[j] = max(low, -high) > _APART * (high - low)
    return apart
