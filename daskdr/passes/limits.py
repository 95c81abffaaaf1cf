"""Rows whose target has limits or errors, seen as ordinary rows of its real value."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.censored import CensoredFit, IntrinsicLink, Recorded, counted
from daskdr.core.keys import uniform
from daskdr.core.link import Link
from daskdr.core.projection import Directions
from daskdr.core.quantiles import in_order, tally
from daskdr.core.sample import Sample
from daskdr.errors import InputError
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_rows

_MOST_ROWS, _MOST_VALUES, _ROWS_PER_COLUMN = 50_000, 2_000_000, 10
_SPARE_ROWS = 5


@dataclass(frozen=True, eq=False)
class RealTarget:
    """A censored fit to a sample of some `rows`, by which passes complete the limits of all."""

    rows: Rows
    sample: Sample
    fit: CensoredFit

    @staticmethod
    def of(rows: Rows, n_indices: int) -> RealTarget:
        """Draw the sample, in one read, and fit it."""
        p = rows.n_features
        sample = sample_rows(rows, min(max(_MOST_VALUES // p, _ROWS_PER_COLUMN * p), _MOST_ROWS))
        known = _recorded(sample)
        if (n_measured := np.count_nonzero(known.limit == 0)) < p + _SPARE_ROWS:
            raise InputError(
                f"A fit with limits or errors of the target needs {p + _SPARE_ROWS:,} measured "
                f"rows for {p:,} column(s), but {n_measured:,} of the {len(sample):,} that it "
                "starts from are. Use fewer columns, or filter out some of the limits."
            )
        if not np.ptp(known.y):
            raise InputError(
                f"The target {rows.targets[0].name!r} is constant: nothing to predict."
            )
        return RealTarget(rows, sample, CensoredFit.of(sample.x.astype(float), known, n_indices))

    def drawn(self) -> Rows:
        """For reducers: each limit is shared among values beyond it. The sample places slices."""
        known = _recorded(self.sample)
        _, y, weight = self.fit.draws(self.sample.x, known, _uniform(self.sample.rank))
        measured = known._replace(weight=self.fit.weights(known) * (known.limit == 0))
        information = counted(measured).weight.sum() / counted(known).weight.sum()
        rows = self.rows.completed(partial(_drawn, self.fit), min(information, 1.0))
        rows.cache.tallies[rows.target_view] = [tally(*in_order(y, weight), len(y) + 1)]
        return rows

    def expected(self) -> Rows:
        """For a smoother: each limit is replaced by the mean of the values beyond it."""
        return self.rows.completed(partial(_expected, self.fit), 1.0)

    def intrinsic(self, link: Link, directions: Directions) -> IntrinsicLink:
        """A link that was fitted to the `expected` rows, with the scatter of the real value."""
        indices = directions.project(self.sample.x)
        return IntrinsicLink.around(link, indices, _recorded(self.sample), self.fit)


def _recorded(rows: Sample | RowBlock) -> Recorded:
    assert rows.y is not None
    return Recorded.of(rows.y, rows.limit, rows.y_error, rows.weight)


def _uniform(rank: Array) -> Array:
    """From 0 up to 1. A sample holds the least ranks, so they are hashed again."""
    return uniform(rank, 1)


def _drawn(fit: CensoredFit, block: RowBlock) -> RowBlock:
    known = _recorded(block)
    if block.limit is None:
        return replace(block, weight=fit.weights(known), y_error=None)
    rows, y, weight = fit.draws(block.x, known, _uniform(block.rank))
    return replace(block.take(rows), y=y, weight=weight, limit=None, y_error=None)


def _expected(fit: CensoredFit, block: RowBlock) -> RowBlock:
    known = _recorded(block)
    weight = block.weight if block.y_error is None else fit.weights(known)
    return replace(block, y=fit.expected(block.x, known), weight=weight, limit=None, y_error=None)
