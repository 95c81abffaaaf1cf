"""The estimators that find a closed form: for a number, for two classes, or for a fitted link."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from daskdr.core.equation.discovery import SAMPLE_ROWS, Request
from daskdr.core.sample import Sample
from daskdr.engine.scheduling import one_blas_thread
from daskdr.errors import ColumnError, InputError, option
from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.equation.fitting import EquationFit
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.predictors import Classifier, Predictor, Regressor
from daskdr.estimators.reduction.base import check_errors
from daskdr.passes.equation import sampled_rows
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Inputs, Rows
from daskdr.passes.sample import sample_rows, stratified_sample
from daskdr.passes.statistics import error_positions

MAX_CONSTANTS = 100
# The choice of columns is uncertain if fewer of the resamples than this make the same one.
_LEAST_AGREEMENT = 0.8

Columns = Sequence[str | int] | str | None


@dataclass(eq=False, repr=False, kw_only=True)
class EquationModel(Predictor):
    """What the equations for numbers and for classes share."""

    max_constants: int = 24
    form: str = "auto"
    always: Columns = None
    categorical: Columns = None
    random_state: Any = 0

    @property
    def model_(self) -> FittedModel:  # type: ignore[override]
        """The model of `equation_`."""
        return self.equation_.model

    @property
    def column_frequencies_(self) -> pd.Series:
        """For each column, the share of resamples that choose it."""
        return pd.Series(self._frequencies, self._inputs.names, name="frequency", copy=True)

    @property
    def uncertain_(self) -> bool:
        """Whether other rows of the same kind might well lead to other columns."""
        return self._agreement < _LEAST_AGREEMENT

    @property
    def constants_by_(self) -> pd.DataFrame:
        """After `fit_by`, a row for each class: its size, scatter, constants and their errors."""
        rows = {}
        for label, equation in self.equations_.items():
            constants = equation.constants
            cells = [("n_samples", equation.n_samples), ("scatter", equation.scatter)]
            cells.append(("scatter_error", equation.scatter_error))
            for name, value, error in constants.itertuples():
                name += "'" * (name in dict(cells))
                cells += [(name, value), (f"{name}_error", error)]
            rows[label] = dict(cells)
        return pd.DataFrame.from_dict(rows, orient="index")

    def fit_by(
        self,
        X: Any,
        y: Any,
        by: str | int,
        sample_weight: Any = None,
        groups: Any = None,
        **of_target: Any,
    ) -> Self:
        """Find one form, and fit its constants in each class of a column, in shared reads.

        This also sets `equations_`, the `Equation` of each class by its label, and `constants_by_`.
        `equation_` is the same form fitted to all classes together.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The columns, `by` among them.
        y : Catalog or array-like
            The target.
        by : str or int
            The name or position of the column that holds the classes.
        sample_weight : Catalog or array-like, optional
            A weight for each row.
        groups : Catalog or array-like, optional
            A label for each row. Rows that share one are not independent.
        **of_target : Catalog or array-like
            `upper_limit`, `lower_limit` and `y_error`, as in `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not isinstance(by, str | int):
            raise InputError(f"{option('by')} is the name of a column of X, not the column itself.")
        return self._fit_equation(X, y, sample_weight, groups, by, **of_target)

    def _fit_equation(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        by: str | int | None = None,
        sample: Sample | None = None,
        **of_target: Any,
    ) -> Self:
        self._check_parameters()
        rows = X
        if not isinstance(X, Rows):
            categories = [*_listed(self.categorical), *([] if by is None else [by])]
            rows = self._open_rows(
                X, y, sample_weight, groups, fit_gaps=True, categories=categories, **of_target
            )
        if len(rows.targets) > 1:
            raise InputError(f"{type(self).__name__} takes one target, not {len(rows.targets)}.")
        if rows.classes is not None and (count := len(rows.classes)) != 2:
            raise InputError(
                f"Only binary classification is supported: an equation gives the log odds of one "
                f"class, and the target has {count} class{'es' * (count > 1)}. Use a comparison."
            )
        request, errors = self._request(rows), self._errors(rows)
        position = None if by is None else _positions(rows, [by], "by")[0]
        if position is not None and (
            position not in request.categories or position in request.always
        ):
            raise InputError(
                f"{option('by')} must name a category that is not in {option('always')}."
            )
        if sample is None:
            has_rare = rows.classes is not None or rows.levels
            sample = (stratified_sample if has_rare else sample_rows)(rows, SAMPLE_ROWS)
        first = sample.take(np.arange(min(len(sample), SAMPLE_ROWS)))
        fit = EquationFit(rows, sampled_rows(first, rows.classes is not None), errors, position)
        with one_blas_thread():
            found = fit.run(request)
        self.equation_, self.plane_, self.front_ = found.chosen, found.plane, found.front
        self._frequencies, self._agreement = found.discovery.frequencies, found.discovery.agreement
        if by is not None:
            self.equations_ = found.by_class
        elif hasattr(self, "equations_"):
            del self.equations_
        self._remember(self.equation_.model.inputs)
        return self

    def _check_parameters(self) -> None:
        whole_number("max_constants", self.max_constants, 1, MAX_CONSTANTS)
        one_of("form", self.form, ("auto", "plane"))

    def _request(self, rows: Rows) -> Request:
        always = frozenset(_positions(rows, _listed(self.always), "always"))
        least = 1 + sum(len(rows.levels.get(rows.names[j], range(2))) - 1 for j in always)
        if least > self.max_constants:
            raise InputError(
                f"The columns of {option('always')} need {least} constants; raise "
                f"{option('max_constants')} from {self.max_constants}."
            )
        categories = frozenset(j for j, name in enumerate(rows.names) if name in rows.levels)
        return Request(self.max_constants, self.form == "plane", always, categories, seed=rows.seed)

    def _errors(self, rows: Rows) -> dict[int, int]:
        """For each noisy column, the position of its errors among the side columns."""
        return {}


@dataclass(eq=False, repr=False, kw_only=True)
class EquationRegression(Regressor, EquationModel):
    """Find a closed form for a numeric target, with errors on its constants.

    The equation is a plane in columns and their logarithms, plus a few products of powers, breaks,
    sigmoids, exponentials and bumps. Its form is chosen on a sample. Its constants are fitted to
    every row that has its own columns, in flat memory.

    Parameters
    ----------
    max_constants : int, default 24
        The most numbers that an equation may fit, up to 100.
    form : {"auto", "plane"}, default "auto"
        With "plane", the equation is linear in the columns or their logarithms.
    always : list of str or int, optional
        Names or positions of columns that must stay in the equation.
    categorical : list of str or int, optional
        Numeric columns whose values are labels. Text and pandas categoricals always are.
    random_state : int, default 0
        Seeds the sample, the folds and the resamples. The search itself is not random.
    errors : dict, optional
        For each noisy column, the column of X that holds its standard errors. The correction is
        exact for a plane, and of first order otherwise.
    log_target : "auto" or bool, default "auto"
        Fit the target's logarithm. "auto" does if the scatter is multiplicative.

    Attributes
    ----------
    equation_ : Equation
        The simplest equation whose validated error ties with the best. `predict` uses it.
    front_ : list of Equation
        The best equation of each size, from the fewest constants to the most. Beyond 16,000 rows,
        all but `equation_` are fitted to the sample.
    plane_ : Equation
        The best plane.
    column_frequencies_ : pandas.Series
        For each column, the share of resamples that choose it.
    uncertain_ : bool
        Whether resamples often choose other columns.
    n_samples_ : int
        The number of rows that `equation_` was fitted to.

    See Also
    --------
    Equation : The constants, and the equation as LaTeX, ADQL or NumPy.
    IndexRegressionCV : More accurate where no short equation holds.

    Examples
    --------
    >>> import numpy as np, pandas as pd, daskdr
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.uniform(1, 5, (500, 3)), columns=["a", "b", "c"])
    >>> y = 3 * X["a"] ** 2 / X["b"] + rng.normal(0, 0.5, 500)
    >>> daskdr.EquationRegression().fit(X, y).equation_.expression(digits=2)
    '3*a**2/b'
    """

    errors: Mapping[str, str] | None = None
    log_target: bool | str = "auto"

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
        """Find the equation and fit its constants, now.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The columns. A gap costs a row only if the equation uses that column.
        y : Catalog or array-like, optional
            The target, which is required.
        sample_weight : Catalog or array-like, optional
            A weight for each row.
        groups : Catalog or array-like, optional
            A label for each row. Rows that share one are not independent.
        upper_limit : Catalog or array-like, optional
            True where the real value lies below y.
        lower_limit : Catalog or array-like, optional
            True where the real value lies above y.
        y_error : Catalog or array-like, optional
            The standard errors of y. They weight the rows, and are taken out of the scatter.

        Returns
        -------
        self
            The fitted estimator.
        """
        of_target = {"upper_limit": upper_limit, "lower_limit": lower_limit, "y_error": y_error}
        return self._fit_equation(X, y, sample_weight, groups, **of_target)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("log_target", self.log_target, ("auto", True, False))
        check_errors(self.errors)

    def _side_columns(self) -> Sequence[str]:
        return list(dict.fromkeys((self.errors or {}).values()))

    def _request(self, rows: Rows) -> Request:
        log_target = None if self.log_target == "auto" else bool(self.log_target)
        return replace(super()._request(rows), log_target=log_target)

    def _errors(self, rows: Rows) -> dict[int, int]:
        sides = error_positions(rows, self.errors) if self.errors else {}
        return {j: sides[name] for j, name in enumerate(rows.names) if name in sides}


@dataclass(eq=False, repr=False, kw_only=True)
class EquationClassifier(Classifier, EquationModel):
    """Find a closed form for the log odds of the second of two classes, such as a colour cut.

    The classes divide where the equation is zero. It is found as in `EquationRegression`.

    Parameters
    ----------
    max_constants : int, default 24
        The most numbers that an equation may fit, up to 100.
    form : {"auto", "plane"}, default "auto"
        With "plane", the log odds are linear in the columns or their logarithms.
    always : list of str or int, optional
        Names or positions of columns that must stay in the equation.
    categorical : list of str or int, optional
        Numeric columns whose values are labels. Text and pandas categoricals always are.
    random_state : int, default 0
        Seeds the sample, the folds and the resamples. The search itself is not random.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels.
    equation_ : Equation
        The simplest equation whose validated log-loss ties with the best.
    front_ : list of Equation
        The best equation of each size, from the fewest constants to the most.
    plane_ : Equation
        The best plane.
    column_frequencies_ : pandas.Series
        For each column, the share of resamples that choose it.
    uncertain_ : bool
        Whether resamples often choose other columns.

    Examples
    --------
    >>> import numpy as np, pandas as pd, daskdr
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(800, 3)), columns=["colour", "size", "angle"])
    >>> is_red = 3 * X["colour"] + rng.logistic(size=800) > 1
    >>> daskdr.EquationClassifier().fit(X, is_red).equation_.columns
    ['colour']
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Find the equation and fit its constants, now.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The columns. A gap costs a row only if the equation uses that column.
        y : Catalog or array-like, optional
            The classes, which are required. There must be two.
        sample_weight : Catalog or array-like, optional
            A weight for each row.
        groups : Catalog or array-like, optional
            A label for each row. Rows that share one are not independent.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit_equation(X, y, sample_weight, groups)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def fit_with_sample(
    estimator: EquationModel, rows: Rows, sample: Sample, by: str | None = None
) -> EquationModel:
    """Fit the estimator, and save it a read by giving it an ordered sample of the same rows."""
    return estimator._fit_equation(rows, None, None, None, by, sample)


def closed_form(
    estimator: Any, X: Any, y: Any = None, sample_weight: Any = None, *, max_constants: int = 8
) -> Equation:
    """An equation in the indices of a fitted index model, to stand for its link.

    Parameters
    ----------
    estimator : IndexRegression, IndexClassifier, or their CV forms
        The fitted model. Its directions are held fixed, so the errors leave theirs out.
    X : Catalog, array, DataFrame, or a Dask or xarray object
        The rows that it was fitted to.
    y : Catalog or array-like, optional
        Their target, which is required.
    sample_weight : Catalog or array-like, optional
        A weight for each row.
    max_constants : int, default 8
        The most numbers that the equation may fit.

    Returns
    -------
    Equation
        It is printed in the model's ``index_1``, ``index_2``, ...; its exact forms and `predict`
        take the catalog's own columns.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 3))
    >>> y = np.exp(X[:, 0] / 2 - X[:, 1] / 2) + rng.normal(0, 0.1, 500)
    >>> model = daskdr.IndexRegression(reducer=daskdr.SIR(n_components=1)).fit(X, y)
    >>> daskdr.closed_form(model, X, y).columns
    ['index_1']
    """
    check_is_fitted(estimator)
    model = getattr(estimator, "model_", None)
    if model is None or model.directions is None:
        raise InputError(f"A {type(estimator).__name__} has no link of indices to write down.")
    rows = (
        X.columns(model.used)
        if isinstance(X, Rows)
        else estimator._scored_rows(X, y, sample_weight)
    )
    kind = EquationRegression if model.inputs.classes is None else EquationClassifier
    indices = rows.project(model.indices, model.index_names)
    found = kind(max_constants=max_constants, random_state=rows.seed).fit(indices).equation_
    directions = model.directions
    directions = replace(directions, components=directions.components[found.model.used])
    inputs: Inputs = replace(model.inputs, n_samples=found.n_samples)
    model = replace(model, inputs=inputs, directions=directions, link=found.model.link)
    return replace(found, model=replace(model, index_labels=found.model.used_names))


def _listed(columns: Columns) -> list[str | int]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def _positions(rows: Rows, columns: Sequence[str | int], name: str) -> list[int]:
    """The positions of features that are given by name or position. A vector gives all its own."""
    found = []
    for column in columns:
        own = [
            j for j, each in enumerate(rows.names) if column in (j, each, each.partition("[")[0])
        ]
        if not own:
            raise ColumnError(f"{option(name)} names {column!r}, which is not a predictor.")
        found += own
    return found
