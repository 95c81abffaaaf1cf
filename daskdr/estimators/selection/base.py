"""What selectors share: they work from a reducer's summary, and keep some of the columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from daskdr.core.arrays import Array
from daskdr.estimators.base import Estimator
from daskdr.estimators.reduction.base import Reducer, refuse_beside_summary, warn_unused
from daskdr.estimators.reduction.sliced import SIR, new_reducer
from daskdr.passes.rows import Rows
from daskdr.passes.summary import Summary

if TYPE_CHECKING:
    import xarray as xr


class Selector(TransformerMixin, Estimator):
    """Subclasses have a `reducer` option and write `_solve`, which may use `reducer_`."""

    _categorical: ClassVar[bool | None] = None
    reducer: Any

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        upper_limit: Any = None,
        lower_limit: Any = None,
        y_error: Any = None,
    ) -> Self:
        """Choose columns. This takes the reducer's reads, or none if X is a `Summary`.

        Parameters
        ----------
        X : Catalog, Summary, array, DataFrame, or a Dask or xarray object
            The columns. A `Summary` is given alone.
        y : Catalog or array-like, optional
            The target, unless X is a `Summary`.
        sample_weight : Catalog or array-like, optional
            A weight for each row.
        groups : Catalog or array-like, optional
            A label for each row. Rows that share one stay together in folds and resamples.
        upper_limit, lower_limit : Catalog or array-like of bool, optional
            True where the real value lies below, or above, its `y`. First-moment reducers take
            limits, for one more read of X.
        y_error : Catalog or array-like, optional
            The standard errors of `y`, which weight the rows. The same reducers take them.

        Returns
        -------
        self
            The fitted estimator.
        """
        roles = {"upper_limit": upper_limit, "lower_limit": lower_limit, "y_error": y_error}
        if not isinstance(X, Summary):
            return self._fit(X, y, sample_weight, groups, **roles)
        self._check_parameters()
        refuse_beside_summary(y, sample_weight, groups, *roles.values())
        return self._finish(X, self._new_reducer()._fit_summary(X))._announced()

    def get_support(self, indices: bool = False) -> Array:
        """Which columns were chosen: a mask, or their positions.

        Parameters
        ----------
        indices : bool, default False
            Return the positions of the columns in place of a mask.

        Returns
        -------
        ndarray
            A mask of shape (n_features,), or the positions.
        """
        check_is_fitted(self)
        return np.flatnonzero(self.support_) if indices else self.support_.copy()

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the chosen columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of all the columns. By default, those seen in the fit.

        Returns
        -------
        ndarray of shape (n_selected,)
            The names, as objects.
        """
        check_is_fitted(self)
        names = self._inputs.names if input_features is None else input_features
        return np.array(names, object)[self.get_support()]

    def transform(self, X: Any) -> Any:
        """The chosen columns.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows, n_selected)
            NaN throughout for a row that lacks one of them.
        """
        check_is_fitted(self)
        return self._apply(X, np.array, "selected", ("feature", self.get_feature_names_out()))

    def to_xarray(self) -> xr.Dataset:
        """The selection, with labels.

        Returns
        -------
        xarray.Dataset
            The mask ``selected``.
        """
        import xarray as xr

        return xr.Dataset(
            {"selected": ("feature", self.get_support())}, {"feature": self._inputs.names}
        )

    def _solve(self, summary: Summary) -> Array:
        """The mask of the chosen columns."""
        raise NotImplementedError

    def _keeps_each_target(self) -> bool:
        """Whether the columns that any one of several responses needs are added to the choice."""
        return True

    def _new_reducer(self) -> Any:
        return new_reducer(self.reducer)

    def _check_parameters(self) -> None:
        self._new_reducer()._check_parameters()

    def _side_columns(self) -> Sequence[str]:
        return tuple(self._new_reducer()._side_columns())

    def _fit_rows(self, rows: Rows) -> Rows:
        reducer: Reducer = self._new_reducer()
        also = reducer._needs_of_each_target() if len(rows.targets) > 1 else None
        rows, _, summarized, summary = reducer._read(rows, also)
        self._finish(summary, reducer._fit_summary(summary, summarized))._announced()
        return rows

    def _announced(self) -> Self:
        chosen = set(self.get_feature_names_out())
        warn_unused([name for name in self.reducer_.redundant_ if name not in chosen])
        return self

    def _select(self, summary: Summary, rows: Rows, fitted_reducer: Any) -> Self:
        """Fit within a pipeline, whose own reducer serves unless another was asked for."""
        if self.reducer is None:
            return self._finish(summary, fitted_reducer)
        reducer = self._new_reducer()
        summary = reducer._served(summary, rows)
        return self._finish(summary, reducer._fit_summary(summary, rows))

    def _finish(self, summary: Summary, reducer: Any) -> Self:
        needed = []
        for each, own, found in reducer._alone(summary) if self._keeps_each_target() else ():
            self.reducer_ = own
            needed += [self._solve(each)] if found else []
        self.reducer_ = reducer
        self.support_ = np.any([self._solve(summary), *needed], axis=0)
        self._remember(summary.inputs)
        return self

    def _used_features(self) -> Sequence[int]:
        return list(np.flatnonzero(self.support_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = getattr(self.reducer or SIR, "_several_targets", False)
        return tags


def candidate_names(selector: Selector) -> Array:
    """The names of all the columns that a fitted selector chose among."""
    return np.array(selector._inputs.names)
