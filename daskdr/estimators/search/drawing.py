"""The sample that a search works on, and what its rows show before any model is fitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskdr.catalog.syntax import quote_text
from daskdr.core.accumulate import accumulate
from daskdr.core.arrays import Array
from daskdr.core.reduction.whitening import whiten
from daskdr.core.sample import Sample, merge_copies
from daskdr.core.search.columns import MOST_DIRECT
from daskdr.core.search.curves import centre_and_spread
from daskdr.core.search.growth import drawn_in
from daskdr.core.search.outliers import ANY_TARGET, are_explained, target_limits
from daskdr.core.search.scaling import Observations
from daskdr.core.search.terms import States
from daskdr.core.search.validation import N_FOLDS
from daskdr.errors import InputError, warn
from daskdr.estimators.reduction.base import warn_redundant
from daskdr.passes.completion import count_outside, sample_outside
from daskdr.passes.rows import Inputs, Rows
from daskdr.passes.sample import stratified_sample

FEWEST_ROWS = 5

# By default the sample takes this many values, within these numbers of rows.
_USUAL_VALUES, _USUAL_ROWS = 2**23, (100_000, 300_000)
_MOST_SAMPLED_VALUES = 2**24
# A network's own sample may be this many times as long, up to these rows.
_WORTH_A_READ, _NETWORK_MULTIPLE, _MOST_NETWORK_ROWS = 1.2, 10, 1_000_000
_COMPARED_ROWS = 16_000
_MOST_OUTLIERS_SEEN = 1000
_LARGEST = np.float64(1e150)


@dataclass(frozen=True)
class Drawn:
    """A fit's `rows` and their `sample`, both without `n_outliers` rows of outlying targets."""

    rows: Rows
    sample: Observations
    n_outliers: int
    is_whole: bool
    """Whether the sample holds every row."""

    @property
    def inputs(self) -> Inputs:
        """Those of the rows that are fitted."""
        inputs = self.rows.inputs
        return replace(inputs, n_samples=inputs.n_samples - self.n_outliers)

    @property
    def n_effective(self) -> float:
        """The effective number of rows."""
        return float(self.sample.weights.sum()) if self.is_whole else self.inputs.n_effective

    @property
    def states(self) -> States:
        """The predictors' levels and kinds of gap."""
        inputs, levels, gaps = self.rows.inputs, {}, {}
        codes = inputs.codes.by_kind()
        for j, name in enumerate(inputs.names):
            if name in inputs.levels:
                levels[j] = list(map(_spelling, inputs.levels[name]))
            if kinds := inputs.gap_counts.get(name):
                gaps[j] = {kind: codes.get(kind) for kind in kinds}
        return States(levels, gaps)


def draw(rows: Rows, max_rows: int | None) -> Drawn:
    """Sample the rows in one read. Very wide rows get a smaller sample.

    Copies of a row say nothing new, so they become one.
    """
    max_rows = max_rows or int(np.clip(_USUAL_VALUES // rows.n_features, *_USUAL_ROWS))
    size = min(max_rows, max(_MOST_SAMPLED_VALUES // rows.n_features, 2000))
    sample = stratified_sample(rows, size)
    is_whole, sample, n_outliers = rows.counts.n_train <= size, merge_copies(sample), 0
    trusts_outliers = False
    if rows.classes is None:
        rows, sample, n_outliers, trusts_outliers = _without_outliers(rows, sample, is_whole)
    n_classes = 0 if rows.classes is None else len(rows.classes)
    observations = Observations.of(sample, n_classes, rows.grouped)
    observations = replace(observations, trusts_outliers=trusts_outliers)
    if (count := len(observations)) < FEWEST_ROWS:
        raise InputError(
            f"Validation needs at least {FEWEST_ROWS} different rows, but there "
            f"{'is 1 sample' if count == 1 else f'are {count} samples'}."
        )
    if observations.limit is not None and (count := np.sum(observations.limit == 0)) < FEWEST_ROWS:
        raise InputError(
            f"A fit needs at least {FEWEST_ROWS} rows with a measured target, but has {count}. "
            "The mask must be true only where the target is a limit."
        )
    if np.ptp(observations.y) == 0:
        kind = "is constant" if rows.classes is None else "has only one class"
        raise InputError(f"The target {kind} in the sampled rows, so there is nothing to predict.")
    if (n_groups := len(np.unique(observations.keys))) == 1:
        raise InputError(
            "All rows are in one group, so none can be held out for validation. "
            "Give finer groups, or none."
        )
    if n_groups < N_FOLDS:
        warn(f"With only {n_groups} groups, validation is unreliable. Give finer groups.")
    return Drawn(rows, observations, n_outliers, is_whole)


def network_sample(drawn: Drawn, predictors: Array) -> Drawn | None:
    """A sample of some predictors alone, from one more read, if it can hold many more rows."""
    if drawn.is_whole:
        return None
    rows, count = drawn.rows.columns(predictors), len(drawn.sample)
    size = min(_USUAL_VALUES // len(predictors), _NETWORK_MULTIPLE * count, _MOST_NETWORK_ROWS)
    if size < _WORTH_A_READ * count:
        return None
    sample = merge_copies(stratified_sample(rows, size))
    observations = Observations.of(sample, drawn.sample.target.n_classes, rows.grouped)
    return Drawn(rows, observations, drawn.n_outliers, rows.counts.n_train <= size)


def independent_predictors(drawn: Drawn, names: Sequence[str]) -> Array:
    """The predictors that are no constant and no combination of earlier ones. Names the others."""
    x, states = drawn.sample.x, drawn.states
    varies = (np.fmax.reduce(x) > np.fmin.reduce(x)) | (
        np.isnan(x).any(axis=0) & ~np.isnan(x).all(axis=0)
    )
    if not varies.any():
        raise InputError("Every predictor is constant, so there is no direction to find.")
    for column in np.flatnonzero(np.median(np.abs(x[:100]), axis=0) > _LARGEST).tolist():
        raise InputError(f"{names[column]!r} is too large to square in float64. Rescale it.")
    x = x[:_COMPARED_ROWS]
    is_plain = ~np.isin(np.arange(len(names)), [*states.levels, *states.gaps])
    plain = np.flatnonzero(is_plain & (np.ptp(x, axis=0) > 0))
    if 0 < len(plain) <= min(MOST_DIRECT, len(x) // 2):
        # Rows with an outlier would make every column look like a multiple of one.
        centres, spreads = centre_and_spread(x[:, plain])
        tame = drawn_in((x[:, plain] - centres) / spreads, 100.0 * len(plain))
        varies[np.delete(plain, whiten(accumulate(tame)[0].covariance).kept)] = False
    if others := np.array(names)[~varies].tolist():
        warn_redundant(others, "A model may use one in place of those.")
    return np.flatnonzero(varies)


def _spelling(label: object) -> str:
    if isinstance(label, str):
        return quote_text(label)
    return repr(int(label) if isinstance(label, bool) else label)


def _without_outliers(rows: Rows, sample: Sample, is_whole: bool) -> tuple[Rows, Sample, int, bool]:
    """Leave out the outlying targets that the predictors do not explain, and say so.

    Also gives their number, and whether there are outlying targets that are all explained.
    """
    assert sample.y is not None
    y, (low, high) = sample.y, target_limits(sample.y)
    is_tame = (low <= y) & (y <= high)
    if (low, high) == ANY_TARGET or (is_whole and is_tame.all()):
        return rows, sample, 0, False
    if not (count := count_outside(rows, low, high)):
        return rows, sample, 0, False
    far = sample_outside(rows, low, high, _MOST_OUTLIERS_SEEN)
    assert far.y is not None
    explained = are_explained(far.x, far.y, sample.x[is_tame], y[is_tame])
    if explained.all():
        return rows, sample, 0, True
    if explained.any():
        low, high = far.y[explained].min(initial=low), far.y[explained].max(initial=high)
        count = count_outside(rows, low, high)
    if count:
        example = far.y[np.argmax(np.abs(far.y - (low + high) / 2))]
        warn(
            f"Left out the rows whose target is outside {low:.6g} to {high:.6g}, far from all the "
            f"others: {count:,} of the {rows.counts.n_train:,}, such as {example:.6g}. "
            "If those values are real, fit the target's logarithm."
        )
    return (
        rows.within(low, high),
        sample.take(np.flatnonzero((low <= y) & (y <= high))),
        count,
        False,
    )
