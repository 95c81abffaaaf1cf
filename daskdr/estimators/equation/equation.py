"""`Equation`: a fitted closed form, its constants, and every way to write it down."""

from __future__ import annotations

import keyword
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskdr.catalog.schema import Variable
from daskdr.core.equation.fitting import solve
from daskdr.core.equation.link import EquationLink
from daskdr.errors import InputError
from daskdr.estimators.equation.languages import (
    Adql,
    Language,
    Latex,
    NumPy,
    latex_name,
    latex_number,
    to_precision,
)
from daskdr.estimators.equation.layout import Layout
from daskdr.estimators.equation.tree import Node, written_out
from daskdr.estimators.options import whole_number
from daskdr.estimators.predictors import Classifier, Predictor, Regressor
from daskdr.passes.model import FittedModel


@dataclass(frozen=True, eq=False, repr=False)
class Equation:
    """A closed form for a target, with the errors of its constants. It needs no daskdr to be used.

    `EquationRegression` and `EquationClassifier` make these. ``print(equation)`` shows each
    constant with its error. For classes, the equation gives the log odds of the second. `save`
    and `load` take an equation as they do an estimator.

    Parameters
    ----------
    model : FittedModel
        The columns that it reads, and the form with its constants.
    scatter_error : float
        The standard error of `scatter`.
    validated_error : float
        The cross-validated root-mean-square error, in the target's units. For classes, it is that
        of the probability.

    Examples
    --------
    >>> import numpy as np, pandas as pd, daskdr
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"mass": rng.uniform(9, 11, 500), "angle": rng.uniform(0, 90, 500)})
    >>> y = 0.8 * (X["mass"] - 10) + 0.3 + rng.normal(0, 0.01, 500)
    >>> equation = daskdr.EquationRegression().fit(X, y).equation_
    >>> equation.expression(digits=2)
    '0.8*(mass - 10) + 0.3'
    >>> list(equation.constants.index)
    ['mass', 'intercept']
    """

    model: FittedModel
    scatter_error: float
    validated_error: float

    @property
    def columns(self) -> list[str]:
        """The names of the columns in the equation."""
        return [variable.name for variable in self._variables]

    @property
    def target(self) -> str:
        """The name of the target."""
        return self.model.inputs.targets[0].name

    @property
    def log_target(self) -> bool:
        """Whether the logarithm was fitted. The equation then gives the median of the target."""
        return self._link.gives == "logarithm"

    @property
    def n_constants(self) -> int:
        """How many numbers were fitted. Round pivots and whole exponents are not."""
        return self._link.form.n_constants

    @property
    def n_samples(self) -> int:
        """The number of rows that the constants were fitted to."""
        return self.model.inputs.n_samples

    @property
    def scatter(self) -> float:
        """The intrinsic scatter: in the target's units, or in dex. NaN for classes."""
        return self._link.scatter

    @property
    def constants(self) -> pd.DataFrame:
        """The `value` and standard `error` of each constant of the printed form, in its order.

        A slope of the plane has its column's name. Those inside the terms start with u1, u2, ...
        """
        names, values, covariance = self._constants
        errors = np.sqrt(np.abs(covariance.diagonal()))
        return pd.DataFrame({"value": values, "error": errors}, index=names)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the `constants`. It allows for weights, groups and uneven noise."""
        names, _, covariance = self._constants
        return pd.DataFrame(covariance, index=names, columns=names, copy=True)

    def expression(self, digits: int | None = None) -> str:
        """The right-hand side, as an expression that `derive` accepts.

        Parameters
        ----------
        digits : int, optional
            Give the form to print, with pivots and with this many significant digits. By default
            it has full precision and no pivots, and derived columns are written out.

        Returns
        -------
        str
            The expression.
        """
        if digits is None:
            return Language().write(self._exact)
        count = whole_number("digits", digits, 1, 17)
        return Language(lambda _, value: f"{value:.{count}g}").write(self._printed)

    def latex(self, errors: bool = False) -> str:
        """The equation as LaTeX mathematics, with digits that follow the errors.

        Parameters
        ----------
        errors : bool, default False
            Write each constant with its standard error.

        Returns
        -------
        str
            Both sides, with no dollar signs around them.
        """
        left = latex_name(self.target)
        if (classes := self.model.inputs.classes) is not None:
            left = rf"\mathrm{{logit}}\,P\left({left} = {latex_name(str(classes[1]))}\right)"
        language = Latex(self._with_error if errors else self._rounded)
        return r",\quad ".join(self._sides(left, language))

    def sql(self) -> str:
        """The right-hand side in full precision, with the functions of ADQL alone.

        Returns
        -------
        str
            An expression in quoted column names. A category needs an archive that accepts CASE.
        """
        return Adql().write(self._exact)

    def python(self, name: str = "equation") -> str:
        """The source of a function that needs only NumPy.

        Parameters
        ----------
        name : str, default "equation"
            The function's name. It takes a DataFrame, an astropy Table or a dict of columns.

        Returns
        -------
        str
            A whole module.
        """
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise InputError(f"name must be a Python identifier, such as 'sfr'; not {name!r}.")
        gives = "equation" if self.model.inputs.classes is None else "log odds"
        return NumPy().function(name, self._exact, gives)

    def latex_table(self) -> str:
        """The constants, their errors and the scatter, for a paper.

        Returns
        -------
        str
            A LaTeX ``tabular`` environment.
        """
        cells = [
            (latex_name(name), self._with_error(name, value))
            for name, value in self.constants["value"].items()
        ]
        if not math.isnan(self.scatter):
            cells.append((latex_name("scatter" + " (dex)" * self.log_target), self._scatter_text))
        rows = [rf"${name}$ & ${latex_number(value)}$ \\" for name, value in cells]
        heading = [r"\begin{tabular}{lr}", r"\hline", r"Constant & Value \\", r"\hline"]
        return "\n".join([*heading, *rows, r"\hline", r"\end{tabular}", ""])

    def predict(self, X: Any) -> Any:
        """The equation's value in each row. For classes, the probability of the second.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows,)
            NaN for a row that lacks one of the equation's columns.
        """
        predictor: Predictor = Regressor() if self.model.inputs.classes is None else Classifier()
        predictor.model_ = self.model
        predictor._remember(self.model.inputs)
        if isinstance(predictor, Classifier):
            return predictor.predict_proba(X)[:, 1]
        return predictor.predict(X)

    def __str__(self) -> str:
        left, scatter = self.target, ""
        if (classes := self.model.inputs.classes) is not None:
            left = f"log odds of {left} == {classes.tolist()[1]!r}"
        else:
            scatter = f", scatter {self._scatter_text}{' dex' * self.log_target}"
        return ", with ".join(self._sides(left, Language(self._with_error))) + scatter

    def __repr__(self) -> str:
        return f"<Equation {Language(self._rounded).write(self._printed)}>"

    @property
    def _link(self) -> EquationLink:
        assert isinstance(self.model.link, EquationLink)
        return self.model.link

    @property
    def _variables(self) -> list[Variable]:
        """The link's inputs: columns, or the indices of an index model as derived columns."""
        model = self.model
        if model.directions is not None:
            return [Variable(name, model.formula(k)) for k, name in enumerate(model.index_names)]
        return [model.inputs.features[model.used[j]] for j in self._link.form.columns]

    def _layout(self, exact: bool) -> Layout:
        leaves = [written_out(v) if exact else Node("feature", (), v) for v in self._variables]
        return Layout(self.columns, leaves, self.model.inputs.levels, self.log_target, exact)

    def _sides(self, left: str, language: Language) -> list[str]:
        """The equation, and then one for each sum that it takes more than once."""
        tree, symbols = self._layout(False).abbreviated(self._link.form)
        sides = [(left, tree), *((language.write(name), each) for name, each in symbols.items())]
        return [f"{name} = {language.write(each)}" for name, each in sides]

    @cached_property
    def _exact(self) -> Node:
        return self._layout(True).tree(self._link.form)

    @cached_property
    def _printed(self) -> Node:
        return self._layout(False).tree(self._link.form)

    @cached_property
    def _constants(self) -> tuple[list[str], Any, Any]:
        return self._layout(False).constants(self._link.form, self._link.covariance)

    @cached_property
    def _precisions(self) -> dict[str, tuple[float, float]]:
        """Each constant's error, and how finely it is rounded.

        Constants that depend on one another need more digits than their errors suggest, or the
        printed equation would not be the fitted one.
        """
        names, _, covariance = self._constants
        with np.errstate(all="ignore"):
            errors = np.sqrt(np.abs(covariance.diagonal()))
            alone = 1 / np.sqrt(np.abs(solve(covariance, np.eye(len(names))).diagonal()))
        return dict(zip(names, zip(errors, np.fmin(errors, 5 * alone), strict=True), strict=True))

    def _rounded(self, name: str, value: float) -> str:
        return to_precision(value, self._precisions[name][1])

    def _with_error(self, name: str, value: float) -> str:
        error, precision = self._precisions[name]
        return f"{to_precision(value, precision)} ± {to_precision(error, precision)}"

    @property
    def _scatter_text(self) -> str:
        error = self.scatter_error
        return f"{to_precision(self.scatter, error)} ± {to_precision(error, error)}"
