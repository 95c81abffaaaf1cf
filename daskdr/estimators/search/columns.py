"""Tame the tails of single columns, by transforms that a formula can state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from daskdr.core.search.treatments import TREATMENTS, fit_treatment
from daskdr.estimators.base import Estimator
from daskdr.estimators.options import one_of
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_rows

if TYPE_CHECKING:
    import xarray as xr

_SAMPLED_VALUES = 2**22


class ColumnTreatment(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Clip or straighten the columns that have long tails, and leave the others alone.

    Parameters
    ----------
    method : {"monotone", "clipped", "raw"}, default "monotone"
        ``"monotone"`` takes ``arcsinh((x - centre) / width)``, a logarithm that allows any sign,
        with the constants that make the column nearest to normal. ``"clipped"`` cuts a column
        at its 0.5% and 99.5% quantiles. ``"raw"`` changes nothing.
    random_state : int, default 0
        Seeds the sample from which quantiles are taken.

    Attributes
    ----------
    changed_ : boolean array of shape (n_features,)
        The columns that are transformed.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> X[:, 0] = np.exp(2 * X[:, 0])
    >>> daskdr.ColumnTreatment().fit(X).changed_
    array([ True, False, False])
    """

    _needs_target: ClassVar[bool] = False

    def __init__(self, *, method: str = "monotone", random_state: Any = 0) -> None:
        self.method = method
        self.random_state = random_state

    def transform(self, X: Any) -> Any:
        """The treated columns.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows, n_features)
            NaN throughout for a row that lacks a value.
        """
        check_is_fitted(self)
        columns = ("feature", self.get_feature_names_out())
        return self._apply(X, self.treatment_.apply, "treated", columns)

    def to_xarray(self) -> xr.Dataset:
        """Each treated column as an expression, with labels.

        Returns
        -------
        xarray.Dataset
            ``changed`` and ``formula``.
        """
        import xarray as xr

        check_is_fitted(self)
        formulas = self.treatment_.expressions([each.spelling for each in self._inputs.features])
        return xr.Dataset(
            {"changed": ("feature", self.changed_), "formula": ("feature", formulas)},
            {"feature": self._inputs.names},
        )

    def _check_parameters(self) -> None:
        one_of("method", self.method, TREATMENTS)

    def _fit_rows(self, rows: Rows) -> None:
        sample = sample_rows(rows, max(_SAMPLED_VALUES // rows.n_features, 2000))
        self.treatment_ = fit_treatment(np.asarray(sample.x, np.float64), self.method)
        self.changed_ = self.treatment_.changed
        self._remember(rows.inputs)
