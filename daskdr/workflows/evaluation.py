"""Score a model on another labelled catalog."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.schema import Variable
from daskdr.catalog.syntax import quote
from daskdr.core.arrays import Array
from daskdr.errors import ColumnError, InputError, listed, option, warn
from daskdr.estimators.options import number
from daskdr.estimators.predictors import grid_points
from daskdr.passes.assessment import (
    MOST_SAMPLED,
    assess,
    class_columns,
    class_losses,
    on_columns,
    regression_losses,
)
from daskdr.passes.mapping import match_target, match_target_error
from daskdr.passes.model import FittedModel
from daskdr.passes.opening import open_rows, require_numbers
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_size
from daskdr.report.observed import Observed
from daskdr.report.sampled_scores import PREDICTION, SampledScores, checked_edges
from daskdr.report.wording import class_names
from daskdr.workflows.choosing import single_column
from daskdr.workflows.reading import GivenModel, model_features, opened_catalog, opened_models
from daskdr.workflows.scores import exact_scores
from daskdr.workflows.summary import as_plain_data

# The roles that qualify a target, and the options that name their columns.
_QUALIFIERS = {
    "upper_limit": "upper_limit",
    "lower_limit": "lower_limit",
    "y_error": "target_error",
}


@dataclass(frozen=True)
class _Scoring:
    """The options of `evaluate`, once checked. `qualifiers` are expressions, by role."""

    target: str | None
    qualifiers: dict[str, str]
    weights: str | None
    groups: str | None
    relative: bool
    median: bool
    outlier_threshold: float | None
    coverage: float
    bins: dict[str, Array | None]
    grid: Array | None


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
    bins: Mapping[str, Sequence[float] | None] | None = None,
    density: Any = None,
    upper_limit: str | None = None,
    lower_limit: str | None = None,
    target_error: str | None = None,
    rename: Mapping[str, str] | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Score a model on a labelled catalog: one read for each target, or two if it has limits.

    Parameters
    ----------
    model : estimator, Analysis or path
        A fitted model, its saved store, or what `analyze` returned or wrote.
    source : anything that `open_catalog` opens
        The labelled rows.
    target : str, optional
        The column or expression with the true values, if it is not the one the model was fitted to.
    weights, groups : str, optional
        Each row's weight; and its group, which widens the standard errors.
    relative : bool, default False
        Divide each residual by 1 + the true value, as is usual for redshifts.
    median : bool, default False
        Score the conditional median, which suits a target with several modes, and not the mean.
    outlier_threshold : float, optional
        The residual beyond which a row is an outlier: by default 3 × ``nmad``, or 0.15 if relative.
    coverage : float, default 0.9
        The nominal coverage of the intervals that are checked.
    bins : dict, optional
        Maps a column, an expression or "prediction" to the edges of the bins to score, or to None
        for equally filled bins. By default a numeric target is scored in bins of the prediction.
    density : tuple (start, stop, count), or list or array of points, optional
        The grid of the CDE loss. By default it has 301 points, and spans the true values.
    upper_limit, lower_limit : str, optional
        An expression that is true where the real value lies below, or above, the target.
    target_error : str, optional
        The target's standard errors. Unless `target` is given, these three default to the fit's.
    rename : dict, optional
        Maps the catalog's names to the model's.
    **reading
        The options of `open_catalog`.

    Returns
    -------
    dict
        ``rmse``, ``bias`` (prediction less truth), ``nmad`` (robust scatter), ``outlier_share``,
        ``coverage``, ``cde_loss``, ``likelihood_loss`` and the ``pit_`` figures; for classes
        ``accuracy``, ``log_loss`` and ``calibration``. Names that end in ``_se`` are standard
        errors. ``bins`` and ``with_gaps`` score parts of the rows. Means are over all
        ``rows_used``; the other figures come from ``rows_sampled`` of them. With several targets
        these are the first's, and ``other_targets`` lists the same for the others.

    Examples
    --------
    >>> import daskdr, numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> table = daskdr.open_catalog({"x": x, "y": np.tanh(x) + 0.1 * noise})
    >>> model = daskdr.IndexRegression().fit(table["x"], table["y"])
    >>> scores = daskdr.evaluate(model, table, bins={"x": [0]})
    >>> [round(each["rmse"], 1) for each in scores["bins"]["x"]]
    [0.1, 0.1]
    """
    if not (isinstance(coverage, float) and 0 < coverage < 1):
        raise InputError(
            f"{option('coverage')} must lie strictly between 0 and 1, not {coverage!r}."
        )
    if outlier_threshold is not None:
        number(option("outlier_threshold"), outlier_threshold, 0, closed=False)
    if not isinstance(bins or {}, Mapping):
        raise InputError(f"bins must map columns to edges, as in {{'i': [20, 22]}}, not {bins!r}.")
    given = zip(_QUALIFIERS, (upper_limit, lower_limit, target_error), strict=True)
    scoring = _Scoring(
        target,
        {role: text for role, text in given if text is not None},
        weights,
        groups,
        relative,
        median,
        outlier_threshold,
        coverage,
        {name: checked_edges(name, edges) for name, edges in (bins or {}).items()},
        None if density is None else grid_points(density),
    )
    first, *others = models = opened_models(model)
    numeric = {"relative": relative, "median": median, "outlier_threshold": outlier_threshold}
    for name, value in (numeric | {"density": density is not None}).items():
        if value and all(each.inputs.classes is not None for each in models):
            raise InputError(f"This model predicts classes: it takes no {option(name)}.")
    catalog = opened_catalog(source, rename, **reading)
    scores = _scores(first, catalog, scoring)
    if others:
        # These options describe the first target's values.
        scoring = replace(scoring, target=None, qualifiers={}, outlier_threshold=None, grid=None)
        labelled = [each for each in others if _has_target(each, catalog)]
        scores["other_targets"] = [_scores(each, catalog, scoring) for each in labelled]
    return scores


def _scores(model: FittedModel, catalog: Catalog, scoring: _Scoring) -> dict[str, Any]:
    classes, n_used = model.inputs.classes, len(model.used)
    binned = [name for name in scoring.bins if name != PREDICTION or name in catalog]
    rows = _labelled_rows(model, catalog, scoring, binned)
    target, predictor = rows.targets[0].name, model.mean_or_nan
    if classes is None:
        losses = partial(regression_losses, relative=scoring.relative)
        if scoring.median:
            halfway = partial(model.quantiles, levels=np.array([0.5]))
            predictor = partial(model.where_predictable, halfway)
    else:
        assert rows.classes is not None
        scoring = replace(scoring, relative=False, median=False)
        columns = class_columns(rows.classes, classes)
        if unknown := listed(class_names(rows.classes[columns < 0])):
            warn(f"Rows of a class that the model lacks count as wrong: {unknown}.")
        losses = partial(class_losses, columns=columns)
    of_rows = partial(on_columns, list(range(n_used)), predictor)
    size = sample_size(rows.n_features, MOST_SAMPLED)
    assessment = assess(rows, [of_rows], losses, size, "Scoring")
    if not np.isfinite(assessment.means).all():
        by_zero = f"is -1, and {option('relative')} divides by 1 + y"
        cause = by_zero if scoring.relative else "is too large"
        raise InputError(f"The errors are infinite: some {target} {cause}.")
    if n_unpredicted := assessment.n_rows - assessment.n_shared:
        warn(
            f"{n_unpredicted:,} of {assessment.n_rows:,} rows lack a predictor that the model of "
            f"{target} needs, so they are not scored."
        )

    sample = assessment.sample.ordered()
    observed = Observed.of_sample(model, replace(sample, x=sample.x[:, :n_used]), rows.classes)
    sampled = SampledScores(
        observed,
        predictor(observed.x).ravel() if scoring.median else None,
        scoring.relative,
        scoring.outlier_threshold,
        scoring.coverage,
    )
    # Classes are binned by the probability of the likeliest.
    values = {PREDICTION: sampled.predicted.reshape(len(sample), -1).max(axis=1)}
    values.update(zip(binned, sample.x[:, n_used:].T.astype(float), strict=True))
    bins = {name: (values[name], edges) for name, edges in scoring.bins.items()}
    described = {
        "catalog": catalog.source.label,
        "target": target,
        "rows_used": assessment.n_shared,
        "rows_dropped": rows.counts.n_dropped + n_unpredicted,
        "relative": scoring.relative,
        "median": scoring.median,
        **{
            name: next((each.spelling for each in rows.variables(role)), None)
            for role, name in _QUALIFIERS.items()
        },
    }
    figures = exact_scores(assessment, 0) | sampled.summary(bins, scoring.grid)
    return dict(as_plain_data(described | figures))


def _labelled_rows(
    model: FittedModel, catalog: Catalog, scoring: _Scoring, binned: list[str]
) -> Rows:
    """The rows that have a target. x holds the used features, then the `binned` columns."""
    features = model_features(model, catalog)
    truth = _truth(model, catalog, features, scoring.target)
    fields = [*features.reader().numeric, *truth.reader().numeric]
    # The model knows nothing of other columns, so their codes are found as a fit would find them.
    codes = replace(
        truth.codes,
        by_field=dict.fromkeys(fields, truth.codes.elsewhere or ()) | truth.codes.by_field,
        elsewhere=truth.codes.elsewhere or catalog.codes.elsewhere,
    )
    beside = replace(catalog, codes=codes)
    named = {"weights": scoring.weights, "groups": scoring.groups}
    weights, groups = (
        None if text is None else single_column(beside, text, name) for name, text in named.items()
    )
    extra, known = [], _with_derived(model, catalog) if binned else catalog
    for text in binned:
        require_numbers(column := single_column(known, text, "bins"), "binned")
        (found,) = column.variables
        name = f"{text}, to bin"
        extra.append(
            replace(found, name=name)
            if found.formula
            else catalog.schema.define(name, quote(found.name))
        )
    return open_rows(
        replace(features.of([*features.variables, *extra]), codes=codes),
        truth,
        weights,
        groups,
        categorical=model.inputs.classes is not None,
        fit_gaps=True,
        **_qualifiers(model, beside, truth, scoring),
    )


def _with_derived(model: FittedModel, catalog: Catalog) -> Catalog:
    """The catalog with those of the fit's derived columns that it lacks and can compute."""
    schema = catalog.schema.extended({})
    for each in (*model.inputs.features, *model.inputs.targets):
        if each.formula and each.name not in catalog:
            with suppress(ColumnError):
                (schema.variables[each.name],) = catalog.schema.rebind([each])
    return replace(catalog, schema=schema)


def _qualifiers(
    model: FittedModel, catalog: Catalog, truth: Catalog, scoring: _Scoring
) -> dict[str, Any]:
    """The columns of the target's limits and errors: those that are named, or else the fit's."""
    found = {
        role: single_column(catalog, text, _QUALIFIERS[role])
        for role, text in scoring.qualifiers.items()
    }
    for role in _QUALIFIERS:
        if role in found or (original := getattr(model.inputs, role)) is None:
            continue
        if scoring.target in (None, model.inputs.targets[0].name):
            with suppress(ColumnError):
                found[role] = catalog.of(catalog.schema.rebind([original]))
        if role not in found:
            warn(
                f"The model was fitted with {option(_QUALIFIERS[role])}, but {truth.columns[0]} is "
                "scored without. If these values need it too, pass it."
            )
    if "y_error" in found:
        found["y_error"] = match_target_error(found["y_error"], model.inputs)
    return found


def _has_target(model: FittedModel, catalog: Catalog) -> bool:
    try:
        catalog.schema.rebind(model.inputs.targets[:1])
    except ColumnError:
        warn(f"This catalog has no {model.inputs.targets[0].name}, so that target is not scored.")
        return False
    return True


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
