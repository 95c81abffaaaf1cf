"""Which figures a report has, in which order, and what their captions say."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.equation.estimators import EquationModel
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.predictors import Predictor
from daskdr.report import equations, plot
from daskdr.report.observed import Observed, pipeline_of
from daskdr.report.wording import is_flat, model_name

_UNUSED_DIRECTION = (
    "The next direction, which the model does not use. Structure suggests trying it."
)
# With more columns, finding that direction would take a large share of the whole fit's time.
_MOST_FOR_UNUSED = 200


class Panel(NamedTuple):
    """One figure. `draw` takes ``ax``."""

    draw: partial[Any]
    title: str
    caption: str


class Fit(NamedTuple):
    """All that a report is made from. `paper` is a search's rival."""

    summary: Mapping[str, Any]
    model: IndexPredictor | EquationModel
    training: Observed
    scored: Observed
    paper: IndexPredictor | None
    equation: Equation | None
    equation_search: EquationModel | None


def opening(fit: Fit) -> Iterator[Panel]:
    """The panels beside the equation."""
    summary, search = fit.summary, fit.equation_search
    if fit.equation is None or not equations.shown(summary):
        return
    by = summary["options"]["by"] if summary["equations_by"] else None
    caption = "Training rows. The classes divide at zero."
    if fit.training.classes is None:
        caption = "Training rows. Dashes mark the intrinsic scatter."
        caption = "Training rows of the largest classes." if by else caption
    draw = partial(plot.equation, search or fit.equation, fit.training, by=by)
    yield Panel(draw, "The data against the equation", caption)
    if search and len(search.front_) > 1:
        caption = (
            "The best equation of each size; the simplest that ties with the best is chosen. The "
            "forms were found in these rows, so the test errors below are the honest ones."
        )
        draw = partial(plot.error_by_constants, search)
        yield Panel(draw, "Error by number of constants", caption)


def sections(fit: Fit) -> dict[str, list[Panel]]:
    """The panels under each further heading."""
    summary, model = fit.summary, fit.model
    rows = "Held-out rows" if summary["scored_on"] == "test" else "Training rows"
    accuracy, heading = (
        list(_accuracy(model, fit.scored, rows)),
        f"Accuracy of the {model_name(summary)}",
    )
    if isinstance(model, EquationModel):
        return {heading: accuracy}
    choices = list(_choices(model, fit.paper))
    if is_flat(summary):  # Figures of an index that the model ignores would mislead.
        return {heading: accuracy[-1:], "How the index model was chosen": choices[:1]}
    return {
        "The link": list(_link(model, fit.training)),
        heading: accuracy,
        "How the index model was chosen": choices,
        "The columns": list(_columns(summary, model, fit.training)),
    }


def _link(model: IndexPredictor, training: Observed) -> Iterator[Panel]:
    of_rows = partial(_of_rows, model, training)
    n_indices, numeric = pipeline_of(model).n_components_, training.classes is None
    if n_indices > 2:
        caption = "The prediction, averaged over the other indices of the training rows."
    elif n_indices == 2:
        caption = "The prediction, wherever there are training rows."
    elif numeric:
        caption = "The mean of the target given the index, drawn over the training rows."
    else:
        caption = "Each class's probability. Dots are its share in bins of training rows."
    yield Panel(of_rows(plot.link), "The link", caption)
    if n_indices > 1:
        yield Panel(of_rows(plot.index_plane), "The data", "Training rows, coloured by the target.")
    if n_indices > 1 or not numeric:
        yield Panel(of_rows(plot.target_against_index), "First index", "Training rows.")
    narrow = model.n_features_in_ <= _MOST_FOR_UNUSED
    if n_indices > 1 or (narrow and training.next_index is not None):
        caption = "Training rows." if n_indices > 1 else _UNUSED_DIRECTION
        yield Panel(of_rows(plot.target_against_index, component=1), "Second index", caption)


def _accuracy(model: Predictor, scored: Observed, rows: str) -> Iterator[Panel]:
    of_rows = partial(_of_rows, model, scored)
    if scored.classes is None:
        yield Panel(of_rows(plot.predicted_against_true), "Predicted against true", f"{rows}.")
        yield Panel(of_rows(plot.residuals), "Residuals", f"{rows}, with running quantiles.")
        caption = f"{rows}, in equally filled bins. Bars are standard errors."
        yield Panel(of_rows(plot.scores_in_bins), "Scores in bins", caption)
        caption = f"{rows}. Honest densities give a flat histogram, within the band."
        yield Panel(of_rows(plot.pit), "PIT histogram", caption)
        caption = f"{rows}. Honest prediction intervals lie on the diagonal."
        yield Panel(of_rows(plot.coverage), "Interval coverage", caption)
    else:
        caption = f"{rows}, as shares of each true class."
        yield Panel(of_rows(plot.predicted_against_true), "Predicted against true", caption)
        caption = f"{rows}. Honest probabilities lie on the diagonal."
        yield Panel(of_rows(plot.calibration), "Calibration", caption)


def _choices(model: IndexPredictor, paper: IndexPredictor | None) -> Iterator[Panel]:
    pipeline = pipeline_of(model)
    if pipeline is not model:
        caption = "The best candidate of each size; zero is the mean. Ties go to the simpler model."
        yield Panel(partial(plot.error_by_components, model), "Error by number of indices", caption)
        if len(model.error_by_columns_["n_columns"]) > 1:
            caption = (
                "The fewest columns that cost no accuracy beyond noise are kept. Models are "
                "compared on the same rows, so their differences are surer than the bars suggest."
            )
            yield Panel(
                partial(plot.error_by_columns, model), "Error by number of columns", caption
            )
        if paper is not None:
            caption = "Those of SIR on all the numeric columns, for comparison."
            yield Panel(partial(plot.eigenvalues, paper), "Eigenvalues", caption)
    else:
        caption = "The strength of each direction before selection. Those in use are coloured."
        yield Panel(partial(plot.eigenvalues, model), "Eigenvalues", caption)
    if hasattr(pipeline.selector_, "counts_"):
        caption = "The most counted columns. Selected ones are coloured; the dashes mark chance."
        yield Panel(partial(plot.selection_counts, model), "CSS counts", caption)
    if len(getattr(pipeline.smoother_, "cv_results_", {}).get("score", ())) > 1:
        caption = "Of the link alone. The indices have seen these rows, so it is optimistic."
        yield Panel(
            partial(plot.cross_validation, model), "Cross-validation of the bandwidth", caption
        )


def _columns(
    summary: Mapping[str, Any], model: IndexPredictor, training: Observed
) -> Iterator[Panel]:
    of_rows, errors = partial(_of_rows, model, training), summary["component_errors"]
    if summary["importances"]:
        caption = (
            "The rise in validated error when a column is removed and the rest are refitted, with "
            "its standard error. Near-duplicates are worth little alone, so each set of them, "
            "such as “a +2” for three columns, is also removed together."
        )
        yield Panel(partial(plot.importances, model), "Importance", caption)
    caption = "How far one standard deviation of a term moves an index. Any bars are errors."
    yield Panel(partial(plot.coefficients, model, errors=errors), "Coefficients", caption)
    if len(summary["selected"]) < len(summary["features"]):
        caption = "Training rows. Near the diagonal, selection has lost little."
        yield Panel(of_rows(plot.simplified_against_full), "Simplified against full index", caption)
    target = " and the target" if training.classes is None else ", coloured by class"
    caption = f"Training rows, for the weightiest selected columns{target}."
    yield Panel(of_rows(plot.pairs), "Pairs", caption)


def _of_rows(
    model: Predictor, rows: Observed, figure: Callable[..., Any], **options: Any
) -> partial[Any]:
    return partial(figure, model, rows, **options)
