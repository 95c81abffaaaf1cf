"""Directions that were moved to lower the prediction error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search.finish import polished, stated
from daskdr.core.search.starts import start_names
from daskdr.engine.scheduling import one_blas_thread
from daskdr.errors import InputError
from daskdr.estimators.options import whole_number
from daskdr.estimators.reduction.base import Reducer
from daskdr.estimators.reduction.sliced import new_reducer
from daskdr.estimators.search.drawing import FEWEST_ROWS, draw
from daskdr.estimators.search.results import ResultTables
from daskdr.estimators.search.sampled import LeadingRows, SampledSearch
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Needs
from daskdr.passes.summary import Summary


class RefinedIndices(Reducer):
    """Move a reducer's directions to where they predict the target best.

    The directions and a spline link are fitted together, by Gauss-Newton steps on a sample of the
    rows. Cross-validation chooses how flexible the link is, and takes a second-moment start
    instead of the reducer's if that predicts better. It costs the reducer's reads and one more.

    Parameters
    ----------
    reducer : reducer, optional
        Gives the first directions, and their number. The default is ``SIR()``.
    n_components : int, optional
        The number of indices, if not the reducer's. Any more start from the residuals.
    max_rows : int, default 100_000
        The size of the sample.
    random_state : int, default 0
        Seeds the sample and the folds.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The directions in the columns' units. In the sample, the indices are uncorrelated and
        have unit variance.
    component_errors_ : array of shape (n_components, n_features)
        Their standard errors.
    eigenvalues_ : array of shape (n_features,)
        The share of the link's squared slope that lies along each index, then zeros.
    cv_results_ : dict of arrays
        As in `IndexRegressionCV`.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> model = daskdr.RefinedIndices().fit(X, np.tanh(X[:, 0]))
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    _first_moment = False

    n_components: Any

    def __init__(
        self,
        *,
        reducer: Any = None,
        n_components: int | None = None,
        max_rows: int = 100_000,
        random_state: Any = 0,
    ) -> None:
        self.reducer = reducer
        self.n_components = n_components
        self.max_rows = max_rows
        self.random_state = random_state

    def _new_reducer(self) -> Any:
        return new_reducer(self.reducer)

    def _check_parameters(self) -> None:
        self._new_reducer()._check_parameters()
        whole_number("max_rows", self.max_rows, FEWEST_ROWS)
        if self.n_components is not None:
            whole_number("n_components", self.n_components, 1)

    def _side_columns(self) -> Sequence[str]:
        return tuple(self._new_reducer()._side_columns())

    def _all_needs(self, n_features: int) -> Needs:
        needs: Needs = self._new_reducer()._all_needs(n_features)
        return needs

    def _check_shape(self, n_features: int, n_targets: int, classes: Array | None) -> None:
        self._new_reducer()._check_shape(n_features, n_targets, classes)

    def _require_rows(self, n_rows: int | None, n_features: int) -> None:
        self._new_reducer()._require_rows(n_rows, n_features)

    def _fit_summary(self, summary: Summary, rows: Rows | None = None) -> Self:
        if rows is None:
            raise InputError("RefinedIndices needs the rows themselves, not their summary.")
        self.reducer_ = self._new_reducer()._fit_summary(summary, rows)
        kept = np.flatnonzero(self.reducer_.components_.any(axis=0))
        given = self.reducer_.components_.T
        count = whole_number("n_components", self.n_components or given.shape[1], 1, len(kept))
        sample = draw(rows, self.max_rows).sample
        with one_blas_thread():
            search = SampledSearch(LeadingRows(sample), ["raw"], kept, given)
            candidates = search.candidates
            starts = ["given", start_names(candidates.problem)[-1]]
            candidates.grow(candidates.begin(starts, allow_unrefined=False), count, count)
            candidates.sharpen()
            chosen = candidates.simplest(count)
            model, scale = search.refit(chosen, chosen.n_columns)[0], search.scales["raw"]
            fit, moves = polished(sample, scale, model, move=True)
            found = stated(sample, scale, replace(model, fit=fit), True, moves)
        tables = ResultTables(candidates.ranking, sample)
        self.cv_results_ = tables.everything(candidates.ranking.candidates, chosen)
        self.n_components_, self.components_ = len(found.shares), found.directions.T / scale.spreads
        self.component_errors_ = found.errors.T / scale.spreads
        self.eigenvalues_ = np.pad(found.shares, (0, rows.n_features - len(found.shares)))
        self.redundant_, self.mean_ = self.reducer_.redundant_, summary.total.mean
        self._remember(rows.inputs)
        return self
