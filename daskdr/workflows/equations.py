"""The closed forms of a fit: the rungs below its index model, and their part of summary.json."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.discovery import SAMPLE_ROWS
from daskdr.core.sample import Sample, join_samples
from daskdr.engine.progress import announce, prefixing
from daskdr.errors import InputError, ReadError
from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.equation.estimators import EquationModel, closed_form, fit_with_sample
from daskdr.estimators.equation.fitting import refitted
from daskdr.passes.assessment import Assessment
from daskdr.passes.model import FittedModel
from daskdr.report.observed import pipeline_of
from daskdr.workflows.models import Model, equation_settings, new_equation
from daskdr.workflows.preparation import Prepared
from daskdr.workflows.rivals import Rival

# An equation is far from the index model if its error is this much larger, and beyond chance.
_FAR, _STANDARD_ERRORS = 1.1, 2.0
# A few wild predictions make a large error and a standard error to match, so this needs no test.
_PLAINLY_FAR = 2.0


@dataclass(frozen=True)
class ClosedForms:
    """The equation of a fit, and the `search` that chose it; or the reason that there is none.

    The closed form of a pipeline's link has no search.
    """

    equation: Equation | None = None
    search: EquationModel | None = None
    reason: str | None = None

    @staticmethod
    def of(model: Model, prepared: Prepared) -> ClosedForms:
        """Those that go with a fitted model. Only a failed read ends the job."""
        if isinstance(model, EquationModel):
            return ClosedForms(model.equation_, model)
        rows, options = prepared.rows, prepared.options
        if rows.classes is not None and len(rows.classes) != 2:
            return ClosedForms(
                reason="There is no equation, because an equation separates two classes and "
                f"{rows.targets[0].name} has {len(rows.classes):,}. For one class against the "
                "rest, make the target a comparison."
            )
        announce("Finding an equation")
        try:
            with prefixing("The equation"):
                if pipeline_of(model) is model:
                    sampled = rows.of_sample(prepared.sample.least(SAMPLE_ROWS))
                    return ClosedForms(
                        closed_form(model, sampled, **equation_settings(options, "sir"))
                    )
                search = new_equation(options, "auto", classify=rows.classes is not None)
                shared = ("always", "categorical")
                search.set_params(**{name: model.get_params()[name] for name in shared})
                return ClosedForms.of(fit_equation(search, prepared), prepared)
        except ReadError:
            raise
        except InputError as error:
            return ClosedForms(reason=f"There is no equation. {error}")

    def rungs(self, by: str | None) -> dict[str, Rival]:
        """The plane, the equation and the equations of the classes, as far as there are any."""
        equations = {"plane": self.search.plane_} if self.search else {}
        if self.equation and not (self.search and self.search.form == "plane"):
            equations["equation"] = self.equation
        rungs = {name: Rival.of(each) for name, each in equations.items()}
        if by is not None and self.equation and (classes := self.classes):
            inputs = self.equation.model.inputs
            models = {inputs.levels[by].index(label): each.model for label, each in classes.items()}
            rungs["equations_by"] = Rival(
                partial(_of_classes, inputs.names.index(by), models),
                len(self.equation.columns) + 1,
                n_constants=sum(each.n_constants for each in classes.values()),
                n_rows=sum(each.n_samples for each in classes.values()),
            )
        return rungs

    @property
    def classes(self) -> dict[Any, Equation]:
        """The equation of each class, if they were asked for."""
        return getattr(self.search, "equations_", {})

    def on_all_rows(self, prepared: Prepared, held_out: Sample) -> dict[str, Any] | None:
        """The equation with the held-out rows too, for a catalog so small that they matter."""
        counts, search = prepared.rows.counts, self.search
        is_at_hand = (
            counts.n_train == len(prepared.sample) and counts.n_test <= prepared.sample_size
        )
        if not (search and is_at_hand and 0 < counts.n_test <= SAMPLE_ROWS - counts.n_train):
            return None
        # A sample holds no errors of the predictors.
        if self.classes or not search.equation_.columns or getattr(search, "errors", None):
            return None
        sample = join_samples([prepared.sample, held_out])
        return _described(refitted(search.equation_, sample, prepared.rows.grouped))

    def described(self, compared: Assessment, names: list[str]) -> dict[str, Any]:
        """Their part of summary.json. `names` are those of the models that were `compared`."""
        search, equation = self.search, self.equation and _described(self.equation)
        if equation:
            front = search.front_ if search else ()
            equation["column_frequencies"] = search and search.column_frequencies_.to_dict()
            equation["uncertain"] = search and search.uncertain_
            equation["front"] = [_outline(each) for each in front]
        return {
            "equation": equation,
            "plane": search and _described(search.plane_),
            "equations_by": {str(k): _described(each) for k, each in self.classes.items()} or None,
            "equation_remark": self.reason or _distance(compared, names),
        }


def fit_equation(search: EquationModel, prepared: Prepared) -> EquationModel:
    """Fit on the sample that was read already, unless a class might be too rare in it."""
    rows, by = prepared.rows, prepared.options.by
    has_classes = by is not None or rows.classes is not None
    if has_classes and rows.counts.n_train > min(len(prepared.sample), SAMPLE_ROWS):
        return search.fit(rows) if by is None else search.fit_by(rows, None, by)
    return fit_with_sample(search, rows, prepared.sample, by)


def _of_classes(column: int, models: dict[int, FittedModel], x: Array) -> Array:
    """Each row's prediction by the equation of its own class."""
    classes = next(iter(models.values())).inputs.classes
    predictions = np.full(len(x) if classes is None else (len(x), len(classes)), np.nan)
    for level, model in models.items():
        own = x[:, column] == level
        predictions[own] = model.mean_or_nan(x[np.ix_(own, model.used)])
    return predictions


def _distance(compared: Assessment, names: list[str]) -> str | None:
    """A plain word, if the index model is far better than the equation."""
    if "equation" not in names:
        return None
    model, equation = names.index("model"), names.index("equation")
    ours, theirs = np.sqrt(compared.means[[equation, model], 0])
    is_clear = compared.gain(model, equation) > _STANDARD_ERRORS
    if not ours > (_FAR if is_clear else _PLAINLY_FAR) * theirs > 0:
        return None
    return (
        f"No equation comes near the index model: this one has {ours / theirs:.2f} times its "
        "error. Take it as a rough guide, and predict with the index model."
    )


def _outline(equation: Equation) -> dict[str, Any]:
    return {
        "expression": equation.expression(),
        "n_constants": equation.n_constants,
        "validated_error": equation.validated_error,
    }


def _described(equation: Equation) -> dict[str, Any]:
    model = equation.model
    indices = {
        name: model.formula(k, 4)
        for k, name in enumerate(model.index_names)
        if name in equation.columns
    }
    return _outline(equation) | {
        "latex": equation.latex(),
        "latex_with_errors": equation.latex(errors=True),
        "text": str(equation),
        "columns": model.used_names if indices else equation.columns,
        "indices": indices,
        "constants": equation.constants.to_dict("index"),
        "covariance": equation.covariance.to_numpy(),
        "scatter": equation.scatter,
        "scatter_error": equation.scatter_error,
        "log_target": equation.log_target,
        "rows_fitted": equation.n_samples,
    }
