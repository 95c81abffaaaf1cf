"""What all estimators share: any input becomes rows, and results return in the input's kind."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from daskdr.catalog.alignment import Aligned
from daskdr.catalog.catalog import Catalog, is_location
from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.engine.scheduling import one_blas_thread
from daskdr.engine.verbs import collect, to_array
from daskdr.errors import InputError, warn
from daskdr.passes.mapping import RowFunction, in_double, match_features, match_target
from daskdr.passes.opening import open_rows
from daskdr.passes.rows import Inputs, Rows

AnyEstimator = TypeVar("AnyEstimator", bound="Estimator")


class Estimator(BaseEstimator):
    """A scikit-learn estimator over any input. Subclasses write `_fit_rows`."""

    _categorical: ClassVar[bool | None] = False
    """Whether y holds classes; None if text does and numbers do not."""
    _needs_target: ClassVar[bool] = True
    _takes_single: ClassVar[bool] = False
    """Whether the functions given to `_apply` accept float32, which saves a copy."""

    _inputs: Inputs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Read the rows and fit, now. Rows that lack a value are left out and counted.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The columns. The inputs may be of different kinds and chunkings.
        y : Catalog or array-like, optional
            The target. Only an estimator that has none may omit it.
        sample_weight : Catalog or array-like, optional
            A weight for each row.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, None)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, **roles: Any) -> Self:
        self._check_parameters()
        rows = X if isinstance(X, Rows) else self._open_rows(X, y, sample_weight, groups, **roles)
        has_several = rows is not X and len(rows.targets) > 1
        if has_several and not self.__sklearn_tags__().target_tags.multi_output:
            raise InputError(f"{type(self).__name__} takes one target, not {len(rows.targets)}.")
        final = self._fit_rows(rows)
        final = final if isinstance(final, Rows) else rows
        self._remember(final.inputs)
        if rows is not X:
            final.announce_zeros()
        return self

    def _open_rows(self, X: Any, y: Any, sample_weight: Any, groups: Any, **split: Any) -> Rows:
        if y is None and self._needs_target:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        if self._needs_target and isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            if not self.__sklearn_tags__().target_tags.multi_output:
                message = "A column-vector y was passed when a 1d array was expected."
                warn(message, DataConversionWarning)
            y = y[:, 0]
        return open_rows(
            X,
            y if self._needs_target else None,
            sample_weight,
            groups,
            categorical=self._categorical,
            side=self._side_columns(),
            **{"random_state": getattr(self, "random_state", 0), **split},
        )

    def _check_parameters(self) -> None:
        """Refuse bad options, before anything is read."""

    def _side_columns(self) -> Sequence[str]:
        """Names of columns to read beside the features, as `RowBlock.side`."""
        return ()

    def _fit_rows(self, rows: Rows) -> object:
        """Fit. A fit that ends on other rows than these returns them."""
        raise NotImplementedError

    def _remember(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self.n_features_in_ = len(inputs.features)
        self.n_samples_ = inputs.n_samples
        self.missing_counts_ = inputs.missing_counts
        if inputs.named:
            self.feature_names_in_ = np.array(inputs.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _used_features(self) -> Sequence[int]:
        """The positions of the features that new rows must have."""
        return range(self.n_features_in_)

    def _accepts_gaps(self) -> Callable[[Array], Array] | None:
        """What tells the rows with gaps that get a result, if any can."""
        return None

    def _match(self, X: Any) -> Catalog:
        """The used features of X."""
        check_is_fitted(self)
        return match_features(X, self._inputs, self._used_features(), type(self).__name__)

    def _apply(
        self,
        X: Any,
        function: Callable[..., Array],
        name: str | Variable,
        columns: tuple[str, Any] | None = None,
        *,
        dtype: Any = float,
        fill: object = np.nan,
        y: Catalog | None = None,
    ) -> Any:
        """Map a function of complete rows over X. It is lazy if X is, and `fill` marks gaps.

        `function` takes the used features in float64 (or float32, with `_takes_single`), and
        returns a value per row, or one for each label of `columns`: (dimension, labels). With `y`,
        that column is its second argument.
        """
        catalog = self._match(X)
        function = function if self._takes_single else partial(in_double, function)
        by_row = RowFunction(function, fill, accepts=self._accepts_gaps())
        labelled = isinstance(X, Catalog) or is_location(X) or catalog.source.layout is not None
        is_lazy = labelled or not catalog.source.in_memory
        width = len(columns[1]) if columns else None
        if y is None:
            bounds = catalog.bounds(8 * width if width and is_lazy else 0)
            blocks = catalog.blocks(bounds).map(by_row)
        else:
            aligned = Aligned({"X": catalog, "y": y})
            bounds = aligned.bounds["X"]
            blocks = aligned.blocks(aligned.readers).map(by_row.with_target)
        if not is_lazy:
            # A link's products are too small to share, so further threads would only spin.
            with one_blas_thread():
                parts = collect(blocks, label="Applying the model")
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        lengths: Sequence[float] = [math.nan] * (len(bounds) - 1)
        if labelled or catalog.source.counted:
            lengths = (X if isinstance(X, Catalog) else catalog).counted(bounds)[1]
        dtype = np.result_type(dtype, np.asarray(fill).dtype)
        variable = Variable(name) if isinstance(name, str) else name
        array = to_array(
            blocks.map(partial(np.asarray, dtype=dtype)),
            lengths,
            dtype=dtype,
            width=width,
            label=variable.name,
        )
        return catalog.labelled(array, variable, columns) if labelled else array

    def _scored_rows(self, X: Any, y: Any, sample_weight: Any, **limits: Any) -> Rows:
        """The usable rows of new, labelled data, with the used features as x."""
        features = self._match(X)
        y = match_target(y, self._inputs)
        return open_rows(features, y, sample_weight, categorical=self._categorical, **limits)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = self._needs_target
        return tags


def checked(estimator: AnyEstimator) -> AnyEstimator:
    """The estimator, if its options are valid. This tells before any data are read."""
    estimator._check_parameters()
    return estimator


class GroupedEstimator(Estimator):
    """An estimator that cross-validates, and can keep groups of rows together when it does."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Read the rows and fit, now. Rows that lack a value are left out and counted.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The columns. The inputs may be of different kinds and chunkings.
        y : Catalog or array-like, optional
            The target. Only an estimator that has none may omit it.
        sample_weight : Catalog or array-like, optional
            A weight for each row.
        groups : Catalog or array-like, optional
            A label for each row. Rows that share one stay together in folds and resamples.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, groups)


class LimitsEstimator(GroupedEstimator):
    """An estimator whose numeric target may have limits and errors of measurement."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        upper_limit: Any = None,
        lower_limit: Any = None,
        y_error: Any = None,
    ) -> Self:
        """Read the rows and fit, now. Any row that is left out is counted.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The columns. The inputs may be of different kinds and chunkings.
        y : Catalog or array-like, optional
            The target.
        sample_weight : Catalog or array-like, optional
            A weight for each row.
        groups : Catalog or array-like, optional
            A label for each row. Rows that share one stay together in the folds.
        upper_limit, lower_limit : Catalog or array-like of bool, optional
            True where the real value of a numeric target lies below, or above, its `y`.
        y_error : Catalog or array-like, optional
            The standard errors of a numeric target. They weight the rows, and are left out of
            the predicted distributions.

        Returns
        -------
        self
            The fitted estimator.
        """
        roles = {"upper_limit": upper_limit, "lower_limit": lower_limit, "y_error": y_error}
        return self._fit(X, y, sample_weight, groups, **roles)
