"""Index models whose every part is chosen by validated error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskdr.core.projection import Directions
from daskdr.core.search.index_link import IndexLink
from daskdr.engine.scheduling import one_blas_thread
from daskdr.estimators.options import one_of
from daskdr.estimators.predictors import Classifier, Regressor
from daskdr.estimators.search.choosing import ModelSearch, target_choices
from daskdr.estimators.search.chosen import (
    ChosenIndexClassifier,
    ChosenIndexModel,
    ChosenIndexRegression,
)
from daskdr.estimators.search.drawing import draw, independent_predictors
from daskdr.estimators.search.importance import importances
from daskdr.estimators.search.options import EveryRowPredictor, positions
from daskdr.estimators.search.sampled import LeadingRows
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Inputs, Rows

if TYPE_CHECKING:
    import xarray as xr


class IndexSearch(EveryRowPredictor):
    """What `IndexRegressionCV` and `IndexClassifierCV` share."""

    _chosen: ClassVar[type[ChosenIndexModel]]

    def __init__(
        self,
        *,
        max_components: int | None = None,
        max_rows: int | None = None,
        select: bool = True,
        gaps: str = "fit",
        categorical: Sequence[str | int] | None = None,
        always: Sequence[str | int] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.max_components = max_components
        self.max_rows = max_rows
        self.select = select
        self.gaps = gaps
        self.categorical = categorical
        self.always = always
        self.random_state = random_state

    @property
    def model_(self) -> FittedModel:  # type: ignore[override]
        """That of `best_estimator_`."""
        return self.best_estimator_.model_

    def to_xarray(self) -> xr.Dataset:
        """The chosen model, its coefficients' errors and every candidate, with labels.

        Returns
        -------
        xarray.Dataset
            That of `best_estimator_`, with ``component_errors`` and the ``cv_`` results.
        """
        check_is_fitted(self)
        result = self.best_estimator_.to_xarray()
        result["component_errors"] = (("component", "feature"), self.component_errors_)
        return result.assign({f"cv_{k}": ("candidate", v) for k, v in self.cv_results_.items()})

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("select", self.select, (True, False))

    def _fit_rows(self, rows: Rows) -> None:
        held = positions("always", self.always, rows.names)
        drawn = draw(rows, self.max_rows)
        with one_blas_thread():
            independent = independent_predictors(drawn, rows.names)
            choices = target_choices(LeadingRows(drawn.sample, drawn.states))
            leading = LeadingRows(drawn.sample.fitted_as(**choices), drawn.states, held.tolist())
            search = ModelSearch(leading, independent, self._most_indices, self.select)
            options = {name: v for name, v in self.get_params().items() if name != "select"}
            allowed = None if self.select else np.union1d(independent, held).tolist()
            best = self._chosen(features=allowed, **options, **choices, **search.choices)
            best._fit_drawn(drawn).set_params(features=best.model_.used.tolist())
            self._record(search, best)

    def _remember(self, inputs: Inputs) -> None:
        """Those of the model, which count no outlier."""
        super()._remember(self.model_.inputs)

    def _record(self, search: ModelSearch, best: ChosenIndexModel) -> None:
        self.best_estimator_ = best
        self.component_errors_, self.n_outliers_ = best.component_errors_, best.n_outliers_
        link = best.model_.link
        assert isinstance(link, IndexLink)
        self.found_signal_ = search.found_signal or link.splines.n_curves > 0
        self.best_params_ = dict(search.chosen.parameters)
        if self.found_signal_:
            # All the rows may have shown more than the folds did.
            self.best_params_ |= {
                "n_components": best.n_components_,
                "n_curves": link.splines.n_curves,
                "n_knots": link.splines.n_knots if link.splines.n_curves else 0,
                "n_columns": len(best.model_.used),
            }
            if not link.share:
                self.best_params_["link"] = "line" if link.splines.is_line else "curves"
        tables, outcomes = search.tables, search.outcomes
        self.cv_results_ = tables.everything(outcomes, search.chosen)
        self.best_error_ = float(self.cv_results_["error"][self.cv_results_["chosen"]][0])
        self.error_by_components_ = tables.best_by("n_components", [search.ranking.mean, *outcomes])
        self.error_by_columns_ = tables.best_by("n_columns", search.by_columns)
        order = [*search.order.tolist(), *best.model_.used.tolist()]
        self.column_order_ = np.array(
            sorted(dict.fromkeys(order), key=(~best.support_).__getitem__)
        )
        self.importances_ = importances(search, best.model_.inputs.names, self.best_error_)
        scale = search.search.scales[search.treatment]
        self.full_terms_ = scale.terms
        self.full_directions_ = Directions(scale.centres, search.full_directions.T / scale.spreads)


class IndexRegressionCV(IndexSearch, Regressor):
    """Find the index model that predicts y best, with a distribution for every row.

    Cross-validation on a sample chooses the treatment of the columns, those to keep, the number
    of indices and the link: a line, a sum of curves, small networks, or a blend. The model is then
    finished on every row. Gaps, categories, limits and the target's errors are all fitted.

    Parameters
    ----------
    max_components : int, optional
        The most indices that a model may have. By default it has as many as help, up to 64.
    max_rows : int, optional
        The size of the sample on which the model is chosen, before it is finished on every row.
        By default 300,000 rows, falling to 100,000 as the columns rise from 28 to 84.
    select : bool, default True
        Whether to drop the columns that add no accuracy.
    gaps : {"fit", "drop"}, default "fit"
        Whether rows that lack a predictor are fitted and predicted, or left out.
    categorical : sequence of str or int, optional
        The names or positions of numeric columns that are categories. Text always is.
    always : sequence of str or int, optional
        The names or positions of columns that must stay in the model.
    random_state : int, default 0
        Seeds the sample and the folds.

    Attributes
    ----------
    best_estimator_ : IndexRegression
        The chosen model, which makes the predictions. A clone of it repeats its fit.
    best_params_ : dict
        Its choices: "columns", "start", "refined", "n_components", "n_curves", "n_knots", "link"
        ("line", "curves", "network", "blend" or "mean") and "n_columns".
    best_error_ : float
        Its validated RMSE.
    found_signal_ : bool
        False if no model beat the mean, which is then predicted.
    n_components_ : int
        The number of indices.
    components_, component_errors_ : ndarray of shape (n_components, n_features)
        The coefficients of the treated columns, and their standard errors. A category shows its
        first level; `formula` gives every level and gap.
    support_ : ndarray of bool of shape (n_features,)
        The columns that new rows must have.
    importances_ : dict of arrays
        For each column, each set of near-duplicates and the leading columns together: "name",
        "kind", the validated "error" without it, and that error's rise, "importance", with its
        standard error, "importance_se".
    column_order_ : ndarray of int
        Positions of the columns, most useful first. Of more than 80, only the leading ones.
    cv_results_ : dict of arrays
        An entry per candidate: its choices, its "error", "error_se" and "chosen".
    error_by_components_, error_by_columns_ : dict of arrays
        "error" and "error_se" against "n_components" (0 is the mean) and against "n_columns".
    n_samples_ : int
        The number of rows used.
    n_outliers_ : int
        The number of rows left out for an outlying target.
    missing_counts_ : dict
        For each column that lacked values, how many rows did.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> y = X[:, 0] - X[:, 1] + np.random.default_rng(1).normal(size=300) / 10
    >>> model = daskdr.IndexRegressionCV().fit(X, y)
    >>> model.best_params_["link"], model.support_.tolist()
    ('line', [True, True, False])
    """

    _chosen = ChosenIndexRegression


class IndexClassifierCV(IndexSearch, Classifier):
    """Find the index model that predicts a class best. Labels may be text.

    The search is that of `IndexRegressionCV`.

    Parameters
    ----------
    max_components : int, optional
        The most indices that a model may have. By default it has as many as help, up to 64.
    max_rows : int, optional
        The size of the sample on which the model is chosen, before it is finished on every row.
        By default 300,000 rows, falling to 100,000 as the columns rise from 28 to 84.
    select : bool, default True
        Whether to drop the columns that add no accuracy.
    gaps : {"fit", "drop"}, default "fit"
        Whether rows that lack a predictor are fitted and predicted, or left out.
    categorical : sequence of str or int, optional
        The names or positions of numeric columns that are categories. Text always is.
    always : sequence of str or int, optional
        The names or positions of columns that must stay in the model.
    random_state : int, default 0
        Seeds the sample and the folds.

    Attributes
    ----------
    best_estimator_ : IndexClassifier
        The chosen model, which makes the predictions. A clone of it repeats its fit.
    best_params_ : dict
        Its choices: "columns", "start", "refined", "n_components", "n_curves", "n_knots", "link"
        ("line", "curves", "network", "blend" or "mean") and "n_columns".
    best_error_ : float
        The root of half its validated Brier score: for two classes, the probability's RMSE.
    found_signal_ : bool
        False if no model beat the mean, which is then predicted.
    n_components_ : int
        The number of indices.
    components_, component_errors_ : ndarray of shape (n_components, n_features)
        The coefficients of the treated columns, and their standard errors. A category shows its
        first level; `formula` gives every level and gap.
    support_ : ndarray of bool of shape (n_features,)
        The columns that new rows must have.
    importances_ : dict of arrays
        For each column, each set of near-duplicates and the leading columns together: "name",
        "kind", the validated "error" without it, and that error's rise, "importance", with its
        standard error, "importance_se".
    column_order_ : ndarray of int
        Positions of the columns, most useful first. Of more than 80, only the leading ones.
    cv_results_ : dict of arrays
        An entry per candidate: its choices, its "error", "error_se" and "chosen".
    error_by_components_, error_by_columns_ : dict of arrays
        "error" and "error_se" against "n_components" (0 is the mean) and against "n_columns".
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`.
    n_samples_ : int
        The number of rows used.
    missing_counts_ : dict
        For each column that lacked values, how many rows did.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> model = daskdr.IndexClassifierCV().fit(X, np.where(X[:, 0] > 0, "red", "blue"))
    >>> model.predict([[2.0, 0.0, 0.0], [-2.0, 0.0, 0.0]]).tolist()
    ['red', 'blue']
    """

    _chosen = ChosenIndexClassifier
