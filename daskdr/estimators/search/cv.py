"""Index models whose every part is chosen by validated error."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskdr.core.link import WidenedLink
from daskdr.core.search.starts import start_names
from daskdr.core.search.treatments import TREATMENTS
from daskdr.engine.scheduling import one_blas_thread
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.predictors import Classifier, Regressor
from daskdr.estimators.search.assembly import assemble
from daskdr.estimators.search.ranking import Candidate
from daskdr.estimators.search.results import MEAN, ResultTables, parameters
from daskdr.estimators.search.sampled import (
    FEWEST_ROWS,
    SampledSearch,
    independent_columns,
    observe,
)
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Rows

if TYPE_CHECKING:
    import xarray as xr

_MOST_COMPONENTS = 16


class IndexSearch(IndexPredictor):
    """What `IndexRegressionCV` and `IndexClassifierCV` share."""

    def __init__(
        self,
        *,
        max_components: int = 4,
        max_rows: int = 100_000,
        select: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.max_components = max_components
        self.max_rows = max_rows
        self.select = select
        self.random_state = random_state

    @property
    def model_(self) -> FittedModel:  # type: ignore[override]
        """That of `best_estimator_`."""
        return self.best_estimator_.model_

    def to_xarray(self) -> xr.Dataset:
        """The chosen model, its coefficients' errors and every candidate, with labels."""
        check_is_fitted(self)
        result = self.best_estimator_.to_xarray()
        result["component_errors"] = (("component", "feature"), self.component_errors_)
        return result.assign({f"cv_{k}": ("candidate", v) for k, v in self.cv_results_.items()})

    def _check_parameters(self) -> None:
        whole_number("max_components", self.max_components, 1, _MOST_COMPONENTS)
        whole_number("max_rows", self.max_rows, 2 * FEWEST_ROWS)
        one_of("select", self.select, (True, False))

    def _fit_rows(self, rows: Rows) -> None:
        observations, rows = observe(rows, self.max_rows)
        with one_blas_thread():
            independent = independent_columns(observations, rows.names)
            allowed = None if self.select else independent
            search = SampledSearch(observations, TREATMENTS, allowed)
            grown, curves, chosen = self._choose(search, rows, len(independent))
            found, full, self.column_order_ = search.finish(
                grown, chosen.n_columns, orthogonal=chosen.link != "curves"
            )
            options = {"max_rows": self.max_rows, "random_state": self.random_state}
            best = assemble(rows, search, chosen, found, full, self.found_signal_, **options)
            if self.found_signal_ and rows.classes is None:
                link = WidenedLink(best.model_.link, search.optimism(curves, found))
                best.model_ = replace(best.model_, link=link) if link.factor > 1 else best.model_
        self.best_estimator_ = best
        self.component_errors_ = np.zeros_like(best.components_)
        self.component_errors_[:, found.used] = found.errors
        self.best_params_ = dict(MEAN)
        if self.found_signal_:
            self.best_params_ = parameters(chosen) | {"n_columns": len(found.used)}

    def _choose(self, search: SampledSearch, rows: Rows, rank: int) -> tuple[Candidate, ...]:
        """Search. Returns its winner, that on fewer columns, and that with its best link."""
        candidates, ranking = search.candidates, search.candidates.ranking
        tables = ResultTables(ranking, search.observations.target.spread)
        contenders = candidates.begin(start_names(rows.n_features), allow_unrefined=True)
        most = min(self.max_components, rank)
        candidates.grow(contenders, 1, most)
        candidates.follow_wave(most)
        candidates.sharpen()
        grown = candidates.simplest(1)
        self.found_signal_ = ranking.finds_something(grown)
        self.error_by_components_ = tables.by_components(ranking.candidates)
        grown = grown if self.found_signal_ else ranking.best(contenders)
        ladder = candidates.prune(grown) if self.select else [grown]
        self.error_by_columns_ = tables.by_columns(ladder)
        chosen = curves = ranking.fewest_columns(
            [c for c in ladder if c.n_columns <= rank] or ladder
        )
        if self.found_signal_ and not curves.is_line:
            # A blend rests on the sample, but one or two indices should use every row.
            may_blend = curves.n_indices > 2 or rows.counts.n_train <= self.max_rows
            chosen = candidates.best_link(curves, may_blend)
        self.cv_results_ = tables.everything(chosen if self.found_signal_ else None)
        self.best_error_ = float(self.cv_results_["error"][self.cv_results_["chosen"]][0])
        return grown, curves, chosen


class IndexRegressionCV(IndexSearch, Regressor):
    """Find the simplest index model that predicts y as well as any other that was tried.

    Cross-validation on a sample chooses the treatment of the columns, the starting method, whether
    to refine it, the number of indices, the columns to keep and the kind of link.

    Parameters
    ----------
    max_components : int
        The most indices that a model may have.
    max_rows : int
        The size of the sample on which indices are fitted.
    select : bool
        Whether to drop the columns that add no accuracy.
    random_state : int
        Seeds the sample and the folds.

    Attributes
    ----------
    best_estimator_ : IndexRegression
        The chosen model, which makes the predictions.
    best_params_ : dict
        Its choices: "columns", "start", "refined", "n_components", "n_curves", "n_knots", "link"
        ("line", "curves", "kernel", "blend" or "mean") and "n_columns".
    best_error_ : float
        Its validated RMSE.
    found_signal_ : bool
        False if no model beat the mean. The link is then flat, and its one index means nothing.
    n_components_ : int
        The number of indices.
    components_, component_errors_ : array of shape (n_components, n_features)
        The coefficients of the treated columns, and their standard errors.
    support_ : boolean array of shape (n_features,)
        The columns that new rows must have.
    column_order_ : array
        Positions of the columns, most useful first. Of more than 80, only the leading ones.
    cv_results_ : dict of arrays
        An entry per candidate: its choices, its "error" (RMSE), "error_se" and "chosen".
    error_by_components_, error_by_columns_ : dict of arrays
        "error" and "error_se" against "n_components" (0 is the mean) and against "n_columns".
    """


class IndexClassifierCV(IndexSearch, Classifier):
    """Find the simplest index model that predicts a class as well as any other that was tried.

    The options and attributes are those of `IndexRegressionCV`. An error is the root of half the
    Brier score, which for two classes is the RMSE of the probability. Labels may be text.
    """
