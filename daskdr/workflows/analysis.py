"""The main job: split a catalog, fit, score on the held-out rows, and write a report."""

from __future__ import annotations

import html
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sklearn.base import clone, is_classifier

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.writing.staging import check_output, staged_output
from daskdr.core.arrays import Array
from daskdr.engine.progress import announce
from daskdr.engine.resume import resuming
from daskdr.errors import holding_warnings, warn
from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.equation.estimators import EquationModel
from daskdr.estimators.index_model import IndexModel, IndexPredictor
from daskdr.estimators.saving import save
from daskdr.passes.assessment import assess, class_losses, regression_losses
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_size
from daskdr.report.observed import Observed
from daskdr.report.sampled_scores import SampledScores
from daskdr.workflows.equations import ClosedForms, fit_equation
from daskdr.workflows.importance import importances_by_name, leading_sentence, leak_sentence
from daskdr.workflows.models import Model, announced_method, chosen_method, given_model, new_model
from daskdr.workflows.notes import note_dropped_rows, noting
from daskdr.workflows.options import FitOptions
from daskdr.workflows.preparation import Prepared, prepare
from daskdr.workflows.reading import (
    EQUATION,
    MODEL,
    OTHER_TARGETS,
    STORAGE_OPTIONS,
    folder_of_target,
    opened_catalog,
)
from daskdr.workflows.rivals import Rival, fit_rivals
from daskdr.workflows.scores import clearly_beats, exact_scores
from daskdr.workflows.summary import as_plain_data, describe_model, describe_rows, describe_run
from daskdr.workflows.uncertainty import coefficient_errors, note_curved_columns

SUMMARY, REPORT = "summary.json", "report.html"
FILES = (MODEL, EQUATION, SUMMARY, REPORT, OTHER_TARGETS)

_READING = ("where", "derive", "missing", *STORAGE_OPTIONS)


@dataclass(frozen=True, repr=False)
class Analysis:
    """What `analyze` found. In a notebook it displays as its report.

    Attributes
    ----------
    model : estimator
        The fitted estimator; of the first target, if there are several.
    summary : dict
        The contents of summary.json.
    training, scored : Observed
        Samples of the training rows and of the scored ones. Either can be passed as ``X`` to the
        functions of `daskdr.plot`.
    rivals : dict
        The fitted models of the scores ``all_columns`` (before selection) and ``paper``.
    other_targets : tuple of Analysis
        The same for each target after the first.
    equation : Equation or None
        The closed form of the target or, for a pipeline, of its link. If there is none,
        ``summary["equation_remark"]`` says why.
    equation_search : estimator or None
        The `EquationRegression` or `EquationClassifier` that chose it, which holds the plane.

    Examples
    --------
    >>> import daskdr
    >>> analysis = daskdr.analyze(daskdr.simulate(rows=500, columns=5), "ssfr", method="sir")
    >>> analysis.summary["selected"]
    ['log_mass', 'g_r', 'd4000']
    """

    model: Model
    summary: dict[str, Any]
    training: Observed
    scored: Observed
    rivals: dict[str, IndexPredictor]
    other_targets: tuple[Analysis, ...] = ()
    equation: Equation | None = None
    equation_search: EquationModel | None = None

    @cached_property
    def report(self) -> str:
        """The report, as one self-contained page of HTML."""
        from daskdr.report.gallery import Fit
        from daskdr.report.page import render

        others = self.rivals.get("paper"), self.equation, self.equation_search
        return render(Fit(self.summary, self.model, self.training, self.scored, *others))

    def write(self, output: PathLike, *, overwrite: bool = False) -> None:
        """Write the model, the equation, the summary and the report to a folder, all or none.

        Parameters
        ----------
        output : str or path
            The folder, or its URL.
        overwrite : bool, default False
            Replace what an earlier fit wrote there.
        """
        with staged_output(output, overwrite=overwrite, names=FILES) as folder:
            write_files(self, folder)

    def __repr__(self) -> str:
        return f"<Analysis of {self.summary['target']} in {self.summary['catalog']}>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 50em; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'


def analyze(
    source: Any,
    target: str | Sequence[str],
    *,
    estimator: Model | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Analysis:
    """Hold some rows out, fit an equation and an index model to the others, and score them.

    This is ``daskdr fit``. It runs on the active Dask client, or on local threads.

    Parameters
    ----------
    source : path, URL, Catalog or table
        Anything that `open_catalog` opens.
    target : str or list of str
        The column or expression to predict, or several.
    estimator : estimator, optional
        An index model or an equation's estimator, of which a copy is fitted in place of the model
        that the options describe.
    output : str or path, optional
        A folder for the model, the summary and the report. A run that is cut short keeps its
        finished passes beside that folder, and the same call then goes on from there.
    overwrite : bool, default False
        Replace what an earlier fit wrote there.
    **options
        Those of `FitOptions`.

    Returns
    -------
    Analysis
        The model, its scores and its report.

    Examples
    --------
    >>> import daskdr
    >>> survey = daskdr.simulate(rows=500, columns=5)
    >>> round(daskdr.analyze(survey, "ssfr", method="sir").summary["test_rmse"], 1)
    0.2
    """
    settings = FitOptions.of(target=target, **options)
    if output is not None:
        check_output(output, overwrite=overwrite, names=FILES, inputs=[source])
    if estimator is None:
        unfitted = new_model(settings, chosen_method(settings), classify=bool(settings.classify))
    else:
        unfitted = estimator = given_model(estimator, settings)
    notes: list[str] = []
    with noting(notes):
        catalog = opened_catalog(source, **{name: getattr(settings, name) for name in _READING})
    # A pipeline finds its indices for all targets together. A search fits each on its own.
    is_joint = "reducer" in unfitted.get_params(deep=False)
    target_sets = [settings.targets] if is_joint else [[each] for each in settings.targets]
    run, analyses = describe_run(source, output, settings, estimator), []
    with _resuming(output, catalog, settings, estimator):
        for targets in target_sets:
            for each in _analyses(catalog, settings, targets, unfitted, estimator, [*notes]):
                analyses.append(replace(each, summary=as_plain_data(each.summary | run)))
        analysis = _joined(analyses)
        if output is not None:
            analysis.write(output, overwrite=overwrite)
    return analysis


def write_files(analysis: Analysis, folder: Path) -> None:
    """Fill a staged folder."""
    announce("Drawing the report")
    (folder / REPORT).write_text(analysis.report, encoding="utf-8")
    announce("Writing the results")
    (folder / SUMMARY).write_text(json.dumps(analysis.summary, indent=1) + "\n")
    save(analysis.model, folder / MODEL)
    if analysis.equation is not None:
        save(analysis.equation, folder / EQUATION)
    for position, other in enumerate(analysis.other_targets, 1):
        other.write(folder / folder_of_target(position))


def _resuming(
    output: PathLike | None, catalog: Catalog, options: FitOptions, estimator: object
) -> AbstractContextManager[None]:
    if output is None or (stored := catalog.source.fingerprint()) is None:
        return nullcontext()
    target = Location.of(output)
    folder = target.sibling(f".{target.name}.resume")
    fingerprint = repr(
        (stored, catalog.variables, catalog.where, catalog.codes, options, estimator)
    )
    return resuming(folder.path if folder.is_local else folder, fingerprint)


def _analyses(
    catalog: Catalog,
    options: FitOptions,
    targets: Sequence[str],
    unfitted: Model,
    given: Model | None,
    notes: list[str],
) -> Iterator[Analysis]:
    """Fit the `targets` together, and score each. Their notes follow the `notes` so far."""
    with noting(notes), holding_warnings() as held:
        if given is not None:
            options = replace(options, classify=is_classifier(given))
        prepared = prepare(catalog, options, targets, unfitted)
        rows, options = prepared.rows, prepared.options
        rows.selection.withdraw_note(held)  # The fit may yet take back rows that lack a column.
        method = announced_method(options, rows) if given is None else type(given).__name__
    with noting(notes):  # A block of its own, so that the notes above come before the wait.
        if given is not None:
            model = clone(given)
        else:
            if rows.n_features == 1 and method != "auto":
                options = replace(options, select="none")
            model = new_model(options, method, classify=rows.classes is not None)
        fitted_rows = prepared.joint_rows
        if isinstance(model, IndexModel):
            fitted_rows = model.fit_and_keep_rows(fitted_rows)
        elif isinstance(model, EquationModel):
            fit_equation(model, prepared)
        else:
            model.fit(fitted_rows)
        note_dropped_rows(fitted_rows.one_target())
        has_indices = isinstance(model, IndexPredictor)
        errors = coefficient_errors(model, fitted_rows) if has_indices else None
    for position in range(len(targets)):
        with noting(own_notes := [*notes]):
            own = model.for_target(fitted_rows, position) if position else model
            analysis = _scored(
                own, prepared.for_target(position), fitted_rows.one_target(position), errors
            )
        if leak := analysis.summary["leak"]:
            warn(leak)
        analysis.summary.update(method=method, notes=[*filter(None, [leak]), *own_notes])
        yield analysis


def _scored(model: Model, prepared: Prepared, fitted_rows: Rows, errors: Array | None) -> Analysis:
    """Score the model on all held-out rows, and beside its rivals on a bounded sample of them.

    `fitted_rows` also hold any rows that lack only columns which the model ended without.
    """
    rows, forms = prepared.rows, ClosedForms.of(model, prepared)
    rivals = forms.rungs(prepared.options.by) | fit_rivals(model, prepared, prepared.options.seed)
    n_test, classify = fitted_rows.counts.n_test, rows.classes is not None
    entrants = {"model": Rival.of(model), **rivals}
    functions = [each.predict for each in entrants.values()]
    losses = class_losses if classify else regression_losses
    label = f"Scoring the {'held-out' if n_test else 'training'} rows"
    own_rows, common_rows = (
        each.held_out() if each.counts.n_test else each for each in (fitted_rows, rows)
    )
    assess_model = partial(
        assess,
        predictors=functions[:1],
        losses=losses,
        sample_size=prepared.sample_size,
        label=label,
    )
    whole = assess_model(rows.of_sample(prepared.scored_sample))
    common = whole.sample.ordered()
    if fitted_rows.blanks or whole.n_rows != own_rows.most_rows:
        whole = assess_model(own_rows.columns(model.model_.used))
    compared = assess(rows.of_sample(common), functions, losses, len(common), label)
    size = sample_size(rows.n_features)
    training, scored = (
        Observed.of_sample(model.model_, sample.least(size), rows.classes).with_reducer_of(model)
        for sample in (prepared.sample, common)
    )
    scores = {
        name: exact_scores(compared, k)
        | {"n_columns": each.n_columns, "n_constants": each.n_constants}
        | {"rows_fitted": each.n_rows or len(prepared.sample)}
        for k, (name, each) in enumerate(entrants.items())
    }
    on_all_rows = exact_scores(whole, 0)
    if compared.n_shared == whole.n_shared:
        scores["model"] |= on_all_rows  # The same, but for the order of their sums.
    scores["model"] |= SampledScores(scored).summary()
    found = getattr(model, "found_signal_", None)
    if isinstance(model, EquationModel):
        found = bool(model.equation_.columns or forms.classes)
    elif found is None and n_test:
        found = clearly_beats(compared, 0, list(entrants).index("mean"))
    if found is False:
        warn("Found nothing: the model predicts no better than the mean does, beyond chance.")

    note_curved_columns(model, prepared.sample.least(size), errors)
    headline = ["rmse", "rmse_se", *(["accuracy", "log_loss"] if classify else [])]
    importances, selected = importances_by_name(model), model.model_.used_names
    is_explained = found and prepared.options.features is None and importances
    summary = {
        **describe_rows(fitted_rows, prepared.left_out),
        **forms.described(compared, list(entrants)),
        "equation_all_rows": forms.on_all_rows(prepared, common),
        **describe_model(model, errors),
        **{f"test_{name}": on_all_rows[name] if n_test else None for name in headline},
        "found_signal": found,
        "scored_on": "test" if n_test else "training",
        "rows_compared": compared.n_shared,
        "share_compared": compared.n_shared
        / compared.n_rows
        * (common_rows.most_rows or 0)
        / whole.n_rows,
        "rows_outlying": getattr(model, "n_outliers_", 0),
        "scores": scores,
        "importances": importances,
        "leading_columns": leading_sentence(importances, model.best_error_)
        if is_explained
        else None,
        "leak": leak_sentence(prepared, scores, compared.n_shared, selected, importances),
        "other_targets": [],
    }
    estimators = {name: each.estimator for name, each in rivals.items() if each.estimator}
    return Analysis(model, summary, training, scored, estimators, (), forms.equation, forms.search)


def _joined(analyses: Sequence[Analysis]) -> Analysis:
    """The first target's analysis, with the others inside it."""
    first, *others = analyses
    headlines = [
        {name: each.summary[name] for name in ("target", "selected", "test_rmse", "leak")}
        | {"folder": folder_of_target(position)}
        for position, each in enumerate(others, 1)
    ]
    summary = first.summary | {"other_targets": headlines}
    return replace(first, summary=summary, other_targets=tuple(others))
