"""The pipeline of Girard & Saracco (2014): reduce, select, refit, and smooth on the indices."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from sklearn.base import TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from daskdr.core.arrays import Array
from daskdr.core.link import ProjectedLink, WidenedLink, along_axes
from daskdr.core.moments import Moments
from daskdr.core.projection import MAX_IMPUTED_COLUMNS, Directions, index_names, indices_of
from daskdr.core.reduction.spectrum import unit_variance
from daskdr.errors import InputError, holding_warnings
from daskdr.estimators.base import GroupedEstimator, LimitsEstimator
from daskdr.estimators.options import instance_of, whole_number
from daskdr.estimators.predictors import Classifier, Predictor, Regressor
from daskdr.estimators.reduction.base import Reading, Reducer, warn_unused
from daskdr.estimators.reduction.sliced import new_reducer
from daskdr.estimators.search.columns import ColumnTreatment
from daskdr.estimators.selection.base import Selector
from daskdr.passes.limits import RealTarget
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_rows
from daskdr.passes.summary import Summary

if TYPE_CHECKING:
    import xarray as xr

_TYPICAL_ROWS = 2000


class IndexPredictor(TransformerMixin, GroupedEstimator, Predictor):
    """A predictor whose model has indices. Its fitted attributes are views of that model."""

    @property
    def n_components_(self) -> int:
        """The number of indices."""
        return len(self._model.index_names)

    @property
    def support_(self) -> Array:
        """For each feature, whether new rows must have it."""
        return np.isin(np.arange(len(self._model.inputs.features)), self._model.used)

    @property
    def components_(self) -> Array:
        """The coefficient of each feature in each index; zero for one that is not used."""
        return self._by_feature(self._directions.components)

    @property
    def mean_(self) -> Array:
        """What is subtracted from each treated feature before it is projected."""
        return self._by_feature(self._directions.mean)

    def transform(self, X: Any) -> Any:
        """The indices of each row.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows, n_components)
            NaN for a row that has no prediction.
        """
        columns = ("component", self.get_feature_names_out())
        return self._apply(X, self._model.indices, "index", columns)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the indices.

        Parameters
        ----------
        input_features : array-like of str, optional
            Not used. scikit-learn's pipelines pass it.

        Returns
        -------
        ndarray of shape (n_components,)
            The names, as objects.
        """
        return np.array(self._model.index_names, object)

    def formula(self, component: int = 0, *, digits: int | None = None) -> str:
        """An index as an expression in the columns' names and units, which `derive` accepts.

        Parameters
        ----------
        component : int, default 0
            Which index, counted from 0.
        digits : int, optional
            Round each coefficient to this many digits. By default they are exact.

        Returns
        -------
        str
            The expression.
        """
        whole_number("component", component, 0, self.n_components_ - 1)
        return self._model.formula(component, digits)

    @property
    def _directions(self) -> Directions:
        directions = self._model.directions
        assert directions is not None
        return directions

    def _by_feature(self, by_term: Array) -> Array:
        """The values of each feature's first term, which stands for its measured value."""
        features, first = np.unique(self._model.term_features, return_index=True)
        values = np.zeros((*by_term.shape[:-1], len(self._model.inputs.features)))
        values[..., features] = by_term[..., first]
        return values


class IndexModel(IndexPredictor):
    """What `IndexRegression` and `IndexClassifier` share."""

    def __init__(
        self,
        *,
        reducer: Any = None,
        selector: Any = None,
        smoother: Any = None,
        columns: Any = None,
        features: Sequence[int] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.reducer = reducer
        self.selector = selector
        self.smoother = smoother
        self.columns = columns
        self.features = features
        self.random_state = random_state

    @property
    def widening_(self) -> float:
        """The factor by which intervals are stretched about the median."""
        link = self._model.link
        return link.factor if isinstance(link, WidenedLink) else 1.0

    def to_xarray(self) -> xr.Dataset:
        """The directions, the selection and the formulas, with labels.

        Returns
        -------
        xarray.Dataset
            ``components``, ``mean``, ``selected`` and ``formula``, and the stages' ``eigenvalues``
            and ``counts`` if they have them.
        """
        import xarray as xr

        check_is_fitted(self)
        units = [feature.unit or "" for feature in self._inputs.features]
        result = xr.Dataset(
            {
                "components": (("component", "feature"), self.components_),
                "mean": ("feature", self.mean_),
                "selected": ("feature", self.support_),
                "formula": ("component", [self.formula(k) for k in range(self.n_components_)]),
            },
            {
                "component": self.get_feature_names_out(),
                "feature": self._inputs.names,
                "unit": ("feature", units),
            },
            {"n_samples": self.n_samples_},
        )
        if (eigenvalues := getattr(self.reducer_, "eigenvalues_", None)) is not None:
            result["eigenvalues"] = ("order", eigenvalues)
        if (counts := getattr(self.selector_, "counts_", None)) is not None:
            result["counts"] = ("feature", counts)
        return result

    def without_selection(self, rows: Rows) -> Self:
        """The same pipeline on all columns, given the rows of this fit. It takes one more read.

        Parameters
        ----------
        rows : Rows
            The rows that this model was fitted to, as `analyze` opens them.

        Returns
        -------
        IndexRegression or IndexClassifier
            A fitted copy, or this model if it uses every column.
        """
        if self.support_.all():
            return self
        other = copy(self)
        other.selector = other.selector_ = other.target_axes_ = None
        other._fit_link(rows, self.full_reducer_, np.arange(rows.n_features), None)
        return other

    def fit_and_keep_rows(self, rows: Rows) -> Rows:
        """Fit, and return the rows of the final model.

        Parameters
        ----------
        rows : Rows
            The rows, as `analyze` opens them.

        Returns
        -------
        Rows
            `rows`, unless columns that end unused have gaps. It is then every row that is complete
            in the others, with the same split, and with those columns made constant.
        """
        self._check_parameters()
        return self._fit_rows(rows)

    def for_target(self, rows: Rows, position: int) -> Self:
        """The same indices with the link of another target, given the rows of this fit.

        Parameters
        ----------
        rows : Rows
            Those that were fitted, with all their targets.
        position : int
            The target's place among them.

        Returns
        -------
        IndexModel
            A copy that predicts that target. Its link takes the reads that this one's did.
        """
        whole_number("position", position, 0, len(rows.variables("y")) - 1)
        other, used = copy(self), self._model.used
        other._fit_link(rows.one_target(position), self.reducer_, used, None)
        other.model_ = replace(other.model_, directions=self._directions)
        return other

    def _default_smoother(self) -> Predictor:
        raise NotImplementedError

    def _new_smoother(self) -> Predictor:
        default = self._default_smoother()
        if self.smoother is None:
            return default
        kind = Regressor if isinstance(default, Regressor) else Classifier
        instance_of("smoother", self.smoother, kind, f"{type(default).__name__}()")
        return cast(Predictor, clone(self.smoother))

    def _check_parameters(self) -> None:
        new_reducer(self.reducer)._check_parameters()
        self._new_smoother()._check_parameters()
        if self.selector is not None:
            instance_of("selector", self.selector, Selector, "CSS()")._check_parameters()
        if self.selector is not None and self.features is not None:
            raise InputError("features fixes the columns, so give no selector beside it.")
        if self.columns is not None:
            instance_of("columns", self.columns, ColumnTreatment, "ColumnTreatment()")

    def _side_columns(self) -> Sequence[str]:
        return () if self.reducer is None else tuple(self.reducer._side_columns())

    def _fit_rows(self, rows: Rows) -> Rows:
        reducer: Reducer = new_reducer(self.reducer)
        every = np.arange(rows.n_features)
        selects_for_each = self.selector is not None and len(rows.targets) > 1
        also = reducer._needs_of_each_target() if selects_for_each else None
        with holding_warnings() as held:
            self.columns_ = None if self.columns is None else clone(self.columns).fit(rows)
            first = reducer._read(rows, also, partial(self._treated, used=every))
            if first.rows is not rows:
                rows.selection.withdraw_note(held)
            self.full_reducer_ = clone(reducer)._fit_summary(first.summary, first.summarized)
            rows, used = first.rows, self._select(first)
            if idle := reducer._costly_columns(rows, first.summary, used):
                rows.selection.withdraw_note(held)
                # The other unused columns need not be read again either.
                rows = rows.blanked(dict.fromkeys(np.delete(rows.names, used).tolist(), 0.0) | idle)
        # New rows need not have a column that was set aside for its gaps.
        used = np.setdiff1d(used, rows.blank_features)
        real, summary = first.real_target, first.summary
        if len(used) == len(every):
            reducer = self.full_reducer_
        elif idle or real:
            real = reducer._real_target(narrow := self._treated(rows, used))
            summary = reducer._summarize(narrow := real.drawn() if real else narrow, also)
            reducer._fit_summary(summary, narrow)
        else:
            summary = summary.columns(used)
            reducer._fit_summary(summary, first.summarized.columns(used))
        unused = {*self.full_reducer_.redundant_} - {*summary.names} | {*reducer.redundant_}
        warn_unused([name for name in rows.names if name in unused])
        self.target_axes_ = _target_axes(reducer, summary)
        self._fit_link(
            rows.one_target(rows.target_position or 0), reducer, used, summary.total, real=real
        )
        return rows

    def _treated(self, rows: Rows, used: Array) -> Rows:
        rows = rows.columns(used)
        if not self.columns_:
            return rows
        treat = partial(indices_of, self.columns_.treatment_.take(used), None)
        return rows.project(treat, rows.names)

    def _select(self, reading: Reading) -> Array:
        """The positions of the chosen columns."""
        self.selector_, every = None, np.arange(reading.rows.n_features)
        if self.selector is not None:
            selector = clone(self.selector)
            self.selector_ = selector._select(
                reading.summary, reading.summarized, self.full_reducer_
            )
            return np.flatnonzero(self.selector_.get_support())
        if self.features is None:
            return every
        given = [whole_number("Each of the features", j, 0, len(every) - 1) for j in self.features]
        if not given:
            raise InputError("features is empty: give the position of at least one column.")
        return np.unique(given)

    def _fit_link(
        self,
        rows: Rows,
        reducer: Reducer,
        used: Array,
        moments: Moments | None,
        real: RealTarget | None = None,
    ) -> None:
        """Make the model from a `reducer` that was fitted to the `used` columns, and a smoother.

        `moments` are those of the used columns, as treated.
        `real` is the censored fit of those columns, if it is at hand.
        """
        treatment = self.columns_.treatment_.take(used) if self.columns_ else None
        directions = Directions(reducer.mean_, reducer.components_)
        names = index_names(len(reducer.components_))
        terms = self._treated(rows, used)
        if real := real or reducer._real_target(terms):
            terms = real.expected()
        indexed = terms.project(directions.project, names, standardized=True)
        every_axes = getattr(self, "target_axes_", None)
        axes = every_axes[rows.target_position or 0] if every_axes else np.eye(len(names))
        own = indexed
        if axes.shape[1] < len(names):
            own = indexed.project(
                partial(along_axes, axes), names[: axes.shape[1]], standardized=True
            )
        self.reducer_, self.smoother_ = reducer, self._new_smoother().fit(own)
        link = self.smoother_.model_.link
        if own is not indexed:
            shown = sample_rows(indexed, _TYPICAL_ROWS)
            assert shown.y is not None
            weights = np.ones(len(shown)) if shown.weight is None else shown.weight
            link = ProjectedLink(link, axes, shown.x, shown.y, weights)
        if real:
            link = real.intrinsic(link, directions)
        if moments is not None and len(used) <= MAX_IMPUTED_COLUMNS:
            directions = replace(directions, covariance=moments.covariance)
        self.model_ = FittedModel(rows.inputs, used, treatment, directions, link)
        self._remember(rows.inputs)


def _target_axes(reducer: Reducer, summary: Summary) -> list[Array] | None:
    """For each of several targets, the combinations of the joint indices that are its own.

    A smoother loses accuracy with each input, so it is spared those that serve other targets.
    """
    if reducer.n_components != "auto" or not (alone := reducer._alone(summary)):
        return None
    weighed = reducer.components_ @ summary.total.covariance
    among = weighed @ reducer.components_.T
    fitted = [np.linalg.lstsq(among, weighed @ own.components_.T)[0] for _, own, _ in alone]
    return [unit_variance(axes, among) for axes in fitted]


class IndexRegression(IndexModel, LimitsEstimator, Regressor):
    """Predict y as a smooth function of a few linear combinations of the columns.

    Clean predictors are read twice, the second time only if selected.

    Parameters
    ----------
    reducer : reducer, optional
        Finds the indices. The default is ``SIR()``.
    selector : CSS or LassoSelector, optional
        Chooses the columns on which the reducer is fitted again. By default all are kept.
    smoother : estimator, optional
        Estimates the link. The default is ``KernelRegression()``.
    columns : ColumnTreatment, optional
        Transforms single columns beforehand.
    features : sequence of int, optional
        The positions of the columns to keep, in place of a selector's choice.
    random_state : int, default 0
        Seeds the row keys, which decide samples and folds.

    Attributes
    ----------
    model_ : FittedModel
        All that predictions depend on, as one immutable value.
    reducer_, selector_, smoother_ : estimator
        The fitted stages. `reducer_` knows only the selected columns; `full_reducer_` knows all.
    components_ : ndarray of shape (n_components, n_features)
        The directions in the columns' units, with zero for a column that was not selected.
    support_ : ndarray of bool of shape (n_features,)
        The columns that new rows must have.
    target_axes_ : list of arrays of shape (n_components, n_axes), or None
        With several targets and ``n_components="auto"``: for each target, the combinations of the
        indices that its smoother takes.
    widening_ : float
        The factor by which intervals are stretched about the median.
    n_samples_ : int
        The number of rows used.
    missing_counts_ : dict
        For each column that lacked values, how many rows did.

    References
    ----------
    Girard & Saracco (2014), EAS Publications Series 66, 167.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> model = daskdr.IndexRegression().fit(X, np.tanh(X[:, 0]))
    >>> model.predict([[1.0, 0.0, 0.0]]).round(1)
    array([0.8])
    """

    def _default_smoother(self) -> Predictor:
        from daskdr.estimators.smoothing.regression import KernelRegression

        return KernelRegression()


class IndexClassifier(IndexModel, Classifier):
    """Predict a class from a few linear combinations of the columns.

    Labels may be text. Clean predictors are read twice, the second time only if selected.

    Parameters
    ----------
    reducer : reducer, optional
        Finds the indices. The default is ``SIR()``.
    selector : CSS or LassoSelector, optional
        Chooses the columns on which the reducer is fitted again. By default all are kept.
    smoother : estimator, optional
        Estimates the link. The default is ``KernelClassifier()``.
    columns : ColumnTreatment, optional
        Transforms single columns beforehand.
    features : sequence of int, optional
        The positions of the columns to keep, in place of a selector's choice.
    random_state : int, default 0
        Seeds the row keys, which decide samples and folds.

    Attributes
    ----------
    model_ : FittedModel
        All that predictions depend on, as one immutable value.
    reducer_, selector_, smoother_ : estimator
        The fitted stages. `reducer_` knows only the selected columns; `full_reducer_` knows all.
    components_ : ndarray of shape (n_components, n_features)
        The directions in the columns' units, with zero for a column that was not selected.
    support_ : ndarray of bool of shape (n_features,)
        The columns that new rows must have.
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`.
    n_samples_ : int
        The number of rows used.
    missing_counts_ : dict
        For each column that lacked values, how many rows did.

    References
    ----------
    Girard & Saracco (2014), EAS Publications Series 66, 167.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> model = daskdr.IndexClassifier().fit(X, np.where(X[:, 0] > 0, "red", "blue"))
    >>> model.predict([[2.0, 0.0, 0.0], [-2.0, 0.0, 0.0]]).tolist()
    ['red', 'blue']
    """

    def _default_smoother(self) -> Predictor:
        from daskdr.estimators.smoothing.classification import KernelClassifier

        return KernelClassifier()
