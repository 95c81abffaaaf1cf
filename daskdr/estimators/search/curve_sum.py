"""Links that add up curves, each of one index."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, cast

from sklearn.utils.validation import check_is_fitted

from daskdr.core.search.link import CurveLink, SampledLink
from daskdr.engine.scheduling import one_blas_thread
from daskdr.errors import InputError
from daskdr.estimators.base import GroupedEstimator
from daskdr.estimators.options import number, whole_number
from daskdr.estimators.predictors import Classifier, Predictor, Regressor
from daskdr.estimators.search.drawing import draw
from daskdr.passes.completion import fit_to_all_rows
from daskdr.passes.mapping import in_double
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Rows

if TYPE_CHECKING:
    import xarray as xr

_MOST_CURVES = 100


class CurveSumEstimator(GroupedEstimator, Predictor):
    """What `CurveSumRegression` and `CurveSumClassifier` share."""

    def __init__(
        self,
        *,
        n_curves: int | None = None,
        n_neighbors: float | None = None,
        max_rows: int = 100_000,
        random_state: Any = 0,
    ) -> None:
        self.n_curves = n_curves
        self.n_neighbors = n_neighbors
        self.max_rows = max_rows
        self.random_state = random_state

    @property
    def _link(self) -> SampledLink:
        return cast(SampledLink, self._model.link)

    def curves(self, X: Any) -> Any:
        """What each curve adds to the prediction: a column for each, centred on the sample.

        The first columns belong to the inputs, in order. For a classifier they are log odds of
        the last class.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows, n_curves)
            NaN for a row that lacks a value.
        """
        check_is_fitted(self)
        function = partial(in_double, self._link.curves)
        return self._apply(X, function, "curve", ("curve", self._curve_names()))

    def to_xarray(self) -> xr.Dataset:
        """The combination of the inputs that each curve runs along, with labels.

        Returns
        -------
        xarray.Dataset
            ``axes``, by curve and feature.
        """
        import xarray as xr

        check_is_fitted(self)
        return xr.Dataset(
            {"axes": (("curve", "feature"), self._link.link.curves.axes.T)},
            {"curve": self._curve_names(), "feature": self._inputs.names},
        )

    def _curve_names(self) -> list[str]:
        return [f"curve_{k + 1}" for k in range(self.n_curves_)]

    def _check_parameters(self) -> None:
        if self.n_curves is not None:
            whole_number("n_curves", self.n_curves, 1, _MOST_CURVES)
        if self.n_neighbors is not None:
            number("n_neighbors", self.n_neighbors, 1)
        whole_number("max_rows", self.max_rows, 10)

    def _fit_rows(self, rows: Rows) -> None:
        if rows.n_features > _MOST_CURVES:
            raise InputError(
                f"A sum of curves takes at most {_MOST_CURVES} inputs, not {rows.n_features:,}. "
                "Reduce them first, as IndexRegressionCV does."
            )
        drawn = draw(rows, self.max_rows)
        with one_blas_thread():
            curves = CurveLink.of(drawn.sample, self.n_curves or 0)
        if rows.n_features <= 2 and not drawn.is_whole:
            curves = fit_to_all_rows(drawn.rows, drawn.sample, curves)
        link = SampledLink.of(curves, drawn.sample, self.n_neighbors)
        self.model_ = FittedModel.of_link(rows.inputs, link)
        self.n_curves_ = link.link.curves.n_curves


class CurveSumRegression(CurveSumEstimator, Regressor):
    """Predict y as a sum of smooth curves, one of each input.

    The curves are cubic splines, each as stiff as the data suggest. They are fitted on a sample.
    With one or two inputs, a second read then brings in every row.

    Parameters
    ----------
    n_curves : int, optional
        Any curves beyond one per input run along fitted combinations of the inputs, which lets
        the inputs interact.
    n_neighbors : float, optional
        Average the curves with a local linear fit to about this many rows of the sample. The two
        err in different ways, so their mean often beats both.
    max_rows : int, default 100_000
        The size of the sample that shapes the curves.
    random_state : int, default 0
        Seeds the sample.

    Attributes
    ----------
    n_curves_ : int
        How many curves are summed.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> model = daskdr.CurveSumRegression().fit(X, X[:, 0] ** 2 + X[:, 1])
    >>> model.predict([[1.0, 1.0, 0.0]]).round(1)
    array([2.])
    """


class CurveSumClassifier(CurveSumEstimator, Classifier):
    """Predict the log odds of each class as a sum of smooth curves, one of each input.

    The curves are those of `CurveSumRegression`. Labels may be text.

    Parameters
    ----------
    n_curves : int, optional
        Any curves beyond one per input run along fitted combinations of the inputs, which lets
        the inputs interact.
    n_neighbors : float, optional
        Average the curves with a local linear fit to about this many rows of the sample. The two
        err in different ways, so their mean often beats both.
    max_rows : int, default 100_000
        The size of the sample that shapes the curves.
    random_state : int, default 0
        Seeds the sample.

    Attributes
    ----------
    n_curves_ : int
        How many curves are summed.
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> model = daskdr.CurveSumClassifier().fit(X, np.where(X[:, 0] > 0, "red", "blue"))
    >>> model.predict([[2.0, 0.0, 0.0], [-2.0, 0.0, 0.0]]).tolist()
    ['red', 'blue']
    """
