"""Score a model on another labelled catalog."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.schema import Variable
from daskdr.errors import ColumnError, InputError, listed, option, warn
from daskdr.estimators.options import number
from daskdr.passes.assessment import assess, class_losses, regression_losses
from daskdr.passes.mapping import match_target
from daskdr.passes.model import FittedModel
from daskdr.passes.opening import open_rows
from daskdr.passes.overview import sample_size
from daskdr.report.observed import Observed, class_columns
from daskdr.report.wording import class_names
from daskdr.workflows.choosing import single_column
from daskdr.workflows.reading import GivenModel, model_features, opened_catalog, opened_model
from daskdr.workflows.scores import exact_scores, sampled_scores
from daskdr.workflows.summary import as_plain_data

_MOST_SAMPLED = 200_000


def evaluate(
    model: GivenModel,
    source: Any,
    *,
    target: str | None = None,
    weights: str | None = None,
    groups: str | None = None,
    relative: bool = False,
    median: bool = False,
    outlier_threshold: float | None = None,
    coverage: float = 0.9,
    rename: Mapping[str, str] | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Score a model on a labelled catalog, in one read.

    Parameters
    ----------
    model
        A fitted index model, its saved store, or what `analyze` returned or wrote.
    source
        Anything that `open_catalog` opens.
    target
        The column or expression with the true values, if it is not the one the model was fitted to.
    weights, groups
        Each row's weight; and its group, which widens the standard errors.
    relative
        Divide each residual by 1 + the true value, as is usual for redshifts.
    median
        Score the conditional median, which suits a target with several modes, and not the mean.
    outlier_threshold
        The residual beyond which a row is an outlier: by default 3 × ``nmad``, or 0.15 if relative.
    coverage
        The nominal coverage of the intervals that are checked.
    rename
        Maps the catalog's names to the model's.
    **reading
        The options of `open_catalog`.

    Returns
    -------
    dict
        ``rmse``, ``bias`` (prediction less truth), ``nmad`` (robust scatter), ``outlier_share``
        and ``coverage``; for classes ``accuracy``, ``log_loss`` and ``calibration``. Names that end
        in ``_se`` are standard errors. Means are over all ``rows_used``; the other figures come
        from ``rows_sampled`` of them.
    """
    if not (isinstance(coverage, float) and 0 < coverage < 1):
        raise InputError(
            f"{option('coverage')} must lie strictly between 0 and 1, not {coverage!r}."
        )
    if outlier_threshold is not None:
        number(option("outlier_threshold"), outlier_threshold, 0, closed=False)
    fitted = opened_model(model)
    classes = fitted.inputs.classes
    if classes is not None and (relative or median or outlier_threshold):
        raise InputError(
            f"This model predicts classes: it takes no {option('relative')}, "
            f"{option('median')} or {option('outlier_threshold')}."
        )
    catalog = opened_catalog(source, rename, **reading)
    features = model_features(fitted, catalog)
    truth = _truth(fitted, catalog, features, target)
    # The model knows nothing of these columns, so their codes are found as a fit would find them.
    unseen = replace(truth.codes, elsewhere=truth.codes.elsewhere or catalog.codes.elsewhere)
    beside = replace(truth, codes=unseen)
    row_weights, row_groups = (
        None if text is None else beside.of(single_column(catalog, text, name).variables)
        for text, name in ((weights, "weights"), (groups, "groups"))
    )
    features = replace(features, codes=truth.codes)
    rows = open_rows(features, truth, row_weights, row_groups, categorical=classes is not None)

    if classes is None:
        losses = partial(regression_losses, relative=relative)
        halfway = partial(fitted.quantiles, levels=np.array([0.5]))
        predictor = halfway if median else fitted.mean
    else:
        assert rows.classes is not None
        columns = class_columns(rows.classes, classes)
        if unknown := listed(class_names(rows.classes[columns < 0])):
            warn(f"Rows of a class that the model lacks count as wrong: {unknown}.")
        losses = partial(class_losses, columns=columns)
        predictor = fitted.mean
    size = sample_size(rows.n_features, _MOST_SAMPLED)
    assessment = assess(rows, [predictor], losses, size, "Scoring")
    if not np.isfinite(assessment.means).all():
        cause = f"is -1, and {option('relative')} divides by 1 + y" if relative else "is too large"
        raise InputError(f"The errors are infinite: some {truth.columns[0]} {cause}.")
    observed = Observed.of_sample(fitted, assessment.sample, rows.classes)
    sampled = sampled_scores(
        observed,
        predictor(observed.x).ravel() if median else None,
        relative=relative,
        threshold=outlier_threshold,
        coverage=coverage,
    )
    described = {
        "catalog": catalog.source.label,
        "target": truth.columns[0],
        "rows_used": rows.counts.n_train,
        "rows_dropped": rows.counts.n_dropped,
        "relative": relative,
        "median": median,
    }
    return dict(as_plain_data(described | exact_scores(assessment, 0) | sampled))


def _truth(model: FittedModel, catalog: Catalog, features: Catalog, target: str | None) -> Catalog:
    """The true values, in the model's unit, under the codes of its features and its target."""
    originals = model.inputs.targets[:1]
    if target is not None:
        found: Sequence[Variable] = single_column(catalog, target, "target").variables
    else:
        try:
            found = catalog.schema.rebind(originals)
        except ColumnError as error:
            raise ColumnError(f"{error} Name the true values with {option('target')}.") from None
    truth: Catalog = match_target(features.of(found), model.inputs)
    return truth
