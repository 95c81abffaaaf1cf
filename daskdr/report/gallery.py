"""Which figures a report has, in which order, and what their captions say."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from daskdr.estimators.index_model import IndexPredictor
from daskdr.report import plot
from daskdr.report.figures.directions import MOST_NAMED
from daskdr.report.observed import Observed, pipeline_of
from daskdr.report.wording import is_flat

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


def sections(
    summary: Mapping[str, Any],
    model: IndexPredictor,
    training: Observed,
    scored: Observed,
    paper: IndexPredictor | None,
) -> dict[str, list[Panel]]:
    """The panels under each heading."""
    rows = "Held-out rows" if summary["scored_on"] == "test" else "Training rows"
    accuracy, choices = list(_accuracy(model, scored, rows)), list(_choices(model, paper))
    if is_flat(summary):  # Figures of an index that the model ignores would mislead.
        return {"Accuracy": accuracy[-1:], "How the model was chosen": choices[:1]}
    return {
        "The link": list(_link(model, training)),
        "Accuracy": accuracy,
        "How the model was chosen": choices,
        "The columns": list(_columns(summary, model, training)),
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


def _accuracy(model: IndexPredictor, scored: Observed, rows: str) -> Iterator[Panel]:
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
            caption = "Those of SIR on all columns, whose first direction the paper uses."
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
    caption = "How far one standard deviation of a column moves an index."
    if errors is not None and len(summary["selected"]) <= MOST_NAMED:
        caption += " Bars are standard errors."
    yield Panel(partial(plot.coefficients, model, errors=errors), "Coefficients", caption)
    if len(summary["selected"]) < len(summary["features"]):
        caption = "Training rows. Near the diagonal, selection has lost little."
        yield Panel(of_rows(plot.simplified_against_full), "Simplified against full index", caption)
    target = " and the target" if training.classes is None else ", coloured by class"
    caption = f"Training rows, for the weightiest selected columns{target}."
    yield Panel(of_rows(plot.pairs), "Pairs", caption)


def _of_rows(
    model: IndexPredictor, rows: Observed, figure: Callable[..., Any], **options: Any
) -> partial[Any]:
    return partial(figure, model, rows, **options)
