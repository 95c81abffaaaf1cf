"""Kernel regression."""

from __future__ import annotations

from functools import partial
from typing import Any

from sklearn.utils.validation import check_is_fitted

from daskdr.core.smoothing.likelihood import FAMILY_RANGE
from daskdr.errors import InputError
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.predictors import Regressor
from daskdr.estimators.smoothing.local import LocalEstimator
from daskdr.passes.mapping import in_double
from daskdr.passes.rows import Rows


class KernelRegression(LocalEstimator, Regressor):
    """Local polynomial regression, with a leave-one-out bandwidth from one read of any catalog.

    One or two inputs use all the rows, kept as cells. More inputs use a sample of `max_rows` rows.

    Parameters
    ----------
    kernel : {"gaussian", "uniform", "epanechnikov", "biweight", "tricube"}, default "gaussian"
        The radial weight function.
    degree : {0, 1, 2}, default 1
        Of the local polynomial. 0 is the Nadaraya–Watson estimator.
    bandwidth : "cv", "neighbors", float or one float per input, default "cv"
        The Gaussian's standard deviation, or a compact kernel's half-width. A number is used as
        given. "neighbors" widens the window where rows are sparse; "cv" chooses one fixed width for
        one or two inputs, and is "neighbors" for more.
    candidates : sequence of bandwidths or "paper", optional
        The fixed bandwidths that "cv" chooses among. "paper" is the grid of Girard and Saracco,
        scored as R's `ksmooth` would score it.
    n_neighbors : float, optional
        About how many rows each window holds, instead of choosing that by cross-validation.
    metric : array of shape (n_features, n_features), optional
        A positive semi-definite A. Distances become √((x - u)ᵀA(x - u)), with one bandwidth.
    family : {"gaussian", "bernoulli", "poisson"}, default "gaussian"
        The local likelihood: least squares, logit for proportions, or log for counts.
    exact : "auto" or bool, default "auto"
        Whether to sum over the rows themselves, all held in memory. "auto" does for small tables.
    guard : bool, default True
        Lower the degree where rows are thin, and answer in gaps from the nearest rows. False gives
        the plain formulas, which are NaN where they are singular.
    truncate : float, optional
        Cut the Gaussian at this many bandwidths. R's `ksmooth` and `locpoly` cut at 4.
    max_rows : int, optional
        The size of the saved sample: by default 32,768 for one or two inputs, else 200,000.
    random_state : int, default 0
        Seeds the sample and the folds.

    Attributes
    ----------
    bandwidth_ : float or ndarray of shape (n_features,)
        The bandwidth in use. With neighbours, the usual half-width of a window.
    n_neighbors_ : float or None
        The rows in a window, if that is what sets its width.
    cv_results_ : dict of ndarray
        Each "bandwidth" tried and its "score", the cross-validated mean squared error; also
        "neighbors" or "ksmooth_bandwidth" where they apply.

    References
    ----------
    Fan & Gijbels (1996), Local Polynomial Modelling and Its Applications.

    Girard & Saracco (2014), EAS Publications Series.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> model = daskdr.KernelRegression().fit(x[:, None], np.sin(x) + 0.1 * noise)
    >>> model.predict([[0.5], [1.0]]).round(1)
    array([0.5, 0.8])
    """

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        degree: int = 1,
        bandwidth: Any = "cv",
        candidates: Any = None,
        n_neighbors: float | None = None,
        metric: Any = None,
        family: str = "gaussian",
        exact: bool | str = "auto",
        guard: bool = True,
        truncate: float | None = None,
        max_rows: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.bandwidth = bandwidth
        self.candidates = candidates
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.family = family
        self.exact = exact
        self.guard = guard
        self.truncate = truncate
        self.max_rows = max_rows
        self.random_state = random_state

    def standard_error(self, X: Any) -> Any:
        """The standard error of each prediction. It leaves out the bias that smoothing causes.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows,)
            NaN for a row that has no prediction.
        """
        function = partial(in_double, self._link.standard_error)
        return self._in_target_units(X, function, "standard_error")

    def predict_derivative(self, X: Any, order: int = 1) -> Any:
        """The derivative of the local polynomial along each input.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.
        order : int, default 1
            The order of the derivative. It may not exceed `degree`.

        Returns
        -------
        array of shape (n_rows, n_features)
            NaN where too few rows were near to fit that degree.
        """
        check_is_fitted(self)
        if whole_number("order", order, 1) > self._curve.window.degree:
            raise InputError(f"A derivative of order {order} needs degree={order} or more.")
        if self._curve.family != "gaussian":
            raise InputError('Derivatives are available only for family="gaussian".')
        function = partial(in_double, partial(self._link.derivative, order=order))
        return self._apply(X, function, "derivative", ("feature", self._inputs.names))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("family", self.family, FAMILY_RANGE)

    def _fit_rows(self, rows: Rows) -> None:
        training = self._read(rows, max(self.degree + 2, 3), centered=self.family == "gaussian")
        least, greatest = training.bounds[:, -1]
        if self.family == "poisson" and least < 0:
            raise InputError(f'family="poisson" cannot fit negative counts; one is {least:g}.')
        if self.family == "bernoulli" and (least < 0 or greatest > 1):
            raise InputError(
                f'family="bernoulli" needs y from 0 to 1, not from {least:g} to {greatest:g}. '
                "For labels, use KernelClassifier."
            )
        self._fit_curve(rows, training, self.family)
