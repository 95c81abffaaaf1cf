"""The main job: split a catalog, fit, score on the held-out rows, and write a report."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.writing.staging import check_output, staged_output
from daskdr.engine.progress import announce
from daskdr.engine.resume import resuming
from daskdr.errors import warn
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.saving import save
from daskdr.passes.assessment import assess, class_losses, regression_losses
from daskdr.passes.overview import sample_size
from daskdr.report.observed import Observed
from daskdr.workflows.models import announced_method, chosen_method, new_model
from daskdr.workflows.notes import noting
from daskdr.workflows.options import FitOptions
from daskdr.workflows.preparation import Prepared, prepare
from daskdr.workflows.reading import MODEL, STORAGE_OPTIONS, opened_catalog
from daskdr.workflows.rivals import predictors, rival_models
from daskdr.workflows.scores import clearly_beats, exact_scores, sampled_scores
from daskdr.workflows.summary import as_plain_data, describe_model, describe_rows, describe_run
from daskdr.workflows.uncertainty import coefficient_errors, note_curved_columns

SUMMARY, REPORT = "summary.json", "report.html"
FILES = (MODEL, SUMMARY, REPORT)

_READING = ("where", "derive", "missing", *STORAGE_OPTIONS)


@dataclass(frozen=True, repr=False)
class Analysis:
    """What `analyze` found. In a notebook it displays as its report.

    Attributes
    ----------
    model
        The fitted estimator.
    summary
        The contents of summary.json.
    training, scored
        Samples of the training rows and of the scored ones. Either can be passed as ``X`` to the
        functions of `daskdr.plot`.
    rivals
        The fitted models of the scores ``all_columns`` (before selection) and ``paper``.
    """

    model: IndexPredictor
    summary: dict[str, Any]
    training: Observed
    scored: Observed
    rivals: dict[str, IndexPredictor]

    @cached_property
    def report(self) -> str:
        """The report, as one self-contained page of HTML."""
        from daskdr.report.page import render

        return render(
            self.summary, self.model, self.training, self.scored, self.rivals.get("paper")
        )

    def write(self, output: PathLike, *, overwrite: bool = False) -> None:
        """Write model.zarr, summary.json and report.html to a folder, all or none."""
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
    output: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Analysis:
    """Hold some rows out, fit an index model to the others, score it, and describe it.

    This is ``daskdr fit``. It runs on the active Dask client, or on local threads.

    Parameters
    ----------
    source
        Anything that `open_catalog` opens.
    target
        The column or expression to predict, or a list of responses that starts with it.
    output
        A folder for model.zarr, summary.json and report.html. A run that is cut short keeps its
        finished passes beside that folder, and the same call then goes on from there.
    overwrite
        Replace those three files.
    **options
        Those of `FitOptions`.
    """
    settings = FitOptions.of(target=target, **options)
    if output is not None:
        check_output(output, overwrite=overwrite, names=FILES, inputs=[source])
    new_model(settings, chosen_method(settings), classify=bool(settings.classify))  # Checks them.
    notes: list[str] = []
    with noting(notes):
        catalog = opened_catalog(source, **{name: getattr(settings, name) for name in _READING})
    with _resuming(output, catalog, settings):
        with noting(notes):
            prepared = prepare(catalog, settings)
            method = announced_method(settings, prepared.rows)
        with noting(notes):  # A block of its own, so that the notes above come before the wait.
            analysis = _fit_and_score(prepared, settings, method)
        summary = analysis.summary | {"notes": notes} | describe_run(source, output, settings)
        analysis = replace(analysis, summary=as_plain_data(summary))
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


def _resuming(
    output: PathLike | None, catalog: Catalog, options: FitOptions
) -> AbstractContextManager[None]:
    if output is None or (stored := catalog.source.fingerprint()) is None:
        return nullcontext()
    target = Location.of(output)
    folder = target.sibling(f".{target.name}.resume")
    fingerprint = repr((stored, catalog.variables, catalog.where, catalog.codes, options))
    return resuming(folder.path if folder.is_local else folder, fingerprint)


def _fit_and_score(prepared: Prepared, options: FitOptions, method: str) -> Analysis:
    rows = prepared.rows
    counts, classify = rows.counts, rows.classes is not None
    options = replace(options, errors=prepared.errors or None)
    if rows.n_features == 1 and method != "auto":
        options = replace(options, select="none")
    model = new_model(options, method, classify=classify).fit(prepared.joint_rows)

    rivals = rival_models(model, prepared, options.seed)
    functions = predictors({"model": model, **rivals}, prepared)
    assessment = assess(
        rows.held_out() if counts.n_test else rows,
        list(functions.values()),
        class_losses if classify else regression_losses,
        sample_size(rows.n_features),
        f"Scoring the {'held-out' if counts.n_test else 'training'} rows",
    )
    training, scored = (
        Observed.of_sample(model.model_, sample, rows.classes).with_reducer_of(model)
        for sample in (prepared.overview.sample, assessment.sample)
    )
    scores = {name: exact_scores(assessment, k) for k, name in enumerate(functions)}
    scores["model"] |= sampled_scores(scored)
    found = getattr(model, "found_signal_", None)
    if found is None and counts.n_test:
        found = clearly_beats(assessment, 0, list(functions).index("mean"))
    if found is False:
        warn("Found nothing: the model predicts no better than the mean does, beyond chance.")

    errors = coefficient_errors(model, prepared.joint_rows)
    note_curved_columns(model, prepared.overview.sample, errors)
    headline = ["rmse", "rmse_se", *(["accuracy", "log_loss"] if classify else [])]
    summary = {
        **describe_rows(prepared),
        "method": method,
        **describe_model(model, errors),
        **{f"test_{name}": scores["model"][name] if counts.n_test else None for name in headline},
        "found_signal": found,
        "scored_on": "test" if counts.n_test else "training",
        "scores": scores,
    }
    return Analysis(model, summary, training, scored, rivals)
