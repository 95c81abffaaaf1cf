"""One fit of an equation: search a sample, finish on every row, and wrap the results."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskdr.catalog.levels import Label
from daskdr.core.equation.discovery import (
    Candidate,
    Discovery,
    Request,
    SampledRows,
    common_form,
    discover,
    validated,
)
from daskdr.core.equation.finish import Finished
from daskdr.core.equation.forms import tidy
from daskdr.core.equation.link import EquationLink
from daskdr.core.sample import Sample
from daskdr.errors import InputError, option, warn
from daskdr.estimators.equation.equation import Equation
from daskdr.passes.equation import Job, finish_on_rows, finish_on_sample, sampled_rows
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Rows

LEAST_ROWS = 3
_TYPICAL_ROWS = 100
# Beside all classes together, this many of the largest may each propose the common form.
_PROPOSING_CLASSES, _LEAST_PROPOSING_ROWS = 3, 30


class Found(NamedTuple):
    """What the search found, as finished equations. `by_class` is empty unless it was asked for."""

    discovery: Discovery
    front: list[Equation]
    chosen: Equation
    plane: Equation
    by_class: dict[Label, Equation]


@dataclass(frozen=True)
class EquationFit:
    """The rows, their sample, the side column of each noisy column, and a column of classes."""

    rows: Rows
    sample: SampledRows
    errors: Mapping[int, int]
    by: int | None = None

    def run(self, request: Request) -> Found:
        """Search and finish. If a row beyond the sample forbids a logarithm, search again."""
        self._require_rows(request)
        discovery = (
            discover(self.sample, request) if self.by is None else self._discover_by(request)
        )
        # The sample holds no errors of predictors, so with those every form needs the rows.
        on_rows = discovery.front if self.errors else [discovery.chosen]
        shared = list({id(each): each for each in [*on_rows, discovery.plane]}.values())
        jobs = [*map(Job, shared), *self._class_jobs(discovery.chosen)]
        results = finish_on_rows(self.rows, jobs, self.errors)
        narrower = _within_domain(request, jobs, results)
        if narrower != request:
            if request.log_target and not narrower.log_target:
                raise self._not_positive()
            return self.run(narrower)

        others = [each for each in discovery.front if not any(each is one for one in shared)]
        finished = [
            *results[: len(shared)],
            *finish_on_sample(self.sample, others, self.rows.grouped),
        ]
        equations = {
            id(each): self._equation(each, result, self.sample)
            for each, result in zip([*shared, *others], finished, strict=True)
        }
        return Found(
            discovery,
            [equations[id(each)] for each in discovery.front],
            equations[id(discovery.chosen)],
            equations[id(discovery.plane)],
            self._class_equations(jobs[len(shared) :], results[len(shared) :]),
        )

    def _require_rows(self, request: Request) -> None:
        target = self.sample.target
        usable = self.sample.complete(sorted(request.always))
        n_rows = int((usable if target.limit is None else usable & (target.limit == 0)).sum())
        if n_rows < (least := LEAST_ROWS + len(request.always)):
            kept = f" and all the columns of {option('always')}" if request.always else ""
            raise InputError(
                f"An equation needs at least {least} rows with a measured target{kept}, but there "
                f"{'is 1 sample' if n_rows == 1 else f'are {n_rows}'}."
            )
        if self.rows.grouped and not self.sample.groups.any():
            raise InputError(f"All rows are in one group, so {option('groups')} allows no errors.")
        if request.log_target and target.y.min() <= 0:
            raise self._not_positive()

    def _not_positive(self) -> InputError:
        return InputError(
            f"{option('log_target', True)} needs a positive target, and "
            f"{self.rows.targets[0].name!r} is not always so. Filter out the other rows."
        )

    def _equation(self, candidate: Candidate, result: Finished, sample: SampledRows) -> Equation:
        logistic = sample.target.logistic
        # A constant reads one column all the same, to know how many rows there are.
        used = candidate.form.columns or [int(np.isnan(sample.x).sum(axis=0).argmin())]
        typical = np.flatnonzero(sample.complete(used))[:_TYPICAL_ROWS]
        ends = [result.low[:-1], result.high[:-1]]
        low, high = ends if candidate.form.columns else np.array([[-np.inf], [np.inf]])
        link = EquationLink(
            result.form,
            "log odds" if logistic else "logarithm" if candidate.log_target else "value",
            result.covariance,
            math.nan if logistic else result.scatter,
            low,
            high,
            sample.x[typical][:, used],
            sample.target.y[typical],
        )
        inputs = replace(self.rows.inputs, n_samples=result.n_rows, fits_gaps=False, gap_counts={})
        model = FittedModel(inputs, np.array(used), None, None, link)
        return Equation(model, math.nan if logistic else result.scatter_error, candidate.error)

    @property
    def _labels(self) -> tuple[Label, ...]:
        return () if self.by is None else self.rows.levels[self.rows.names[self.by]]

    def _of_class(self, level: int) -> SampledRows | None:
        members = self.sample.x[:, self.by] == level
        return self.sample.take(members) if members.any() else None

    def _discover_by(self, request: Request) -> Discovery:
        """The form that suits all classes best, when each has constants of its own."""
        assert self.by is not None
        classes = [rows for level in range(len(self._labels)) if (rows := self._of_class(level))]
        classes.sort(key=lambda rows: -len(rows.x))
        # With an offset for each class, no column is chosen merely because it tells them apart.
        size = request.max_constants + len(classes)
        pooled = discover(self.sample, replace(request, max_constants=size))
        within = replace(
            request, excluded=frozenset([self.by]), log_target=pooled.chosen.log_target
        )
        forms = [
            each._replace(form=tidy(each.form.without_column(self.by)))
            for each in [pooled.chosen, *pooled.front]
        ]
        for rows in classes[:_PROPOSING_CLASSES]:
            if rows.complete(sorted(request.always)).sum() >= _LEAST_PROPOSING_ROWS:
                forms.append(discover(rows, within).chosen)
        allowed = [each for each in forms if each.form.n_constants <= request.max_constants]
        chosen = validated(self.sample, *common_form(classes, allowed)[:3])
        pooled.frequencies[self.by] = 0.0
        return pooled._replace(front=[chosen], chosen=chosen)

    def _class_jobs(self, chosen: Candidate) -> list[Job]:
        jobs = []
        for level in range(len(self._labels)):
            assert self.by is not None
            rows, start = self._of_class(level), chosen._replace(error=math.nan)
            if rows and rows.complete(chosen.form.columns).sum() >= 2 * chosen.form.n_constants + 2:
                start = validated(rows, *chosen[:3])
            jobs.append(Job(start, (self.by, level)))
        return jobs

    def _class_equations(self, jobs: list[Job], results: list[Finished]) -> dict[Label, Equation]:
        equations, too_small = {}, []
        for level, (job, result) in enumerate(zip(jobs, results, strict=True)):
            if result.n_rows > result.form.n_constants + 1:
                rows = self._of_class(level) or self.sample
                equations[self._labels[level]] = self._equation(job.candidate, result, rows)
            else:
                too_small.append(repr(self._labels[level]))
        if too_small:
            warn(f"These classes have too few rows for the equation: {', '.join(too_small)}.")
        return equations


def refitted(equation: Equation, sample: Sample, grouped: bool) -> Equation:
    """The same form of columns, fitted to those rows of a sample in which it is defined."""
    model, link = equation.model, equation.model.link
    assert isinstance(link, EquationLink)
    rows = sampled_rows(replace(sample, x=sample.x[:, model.used]), link.gives == "log odds")
    is_defined = np.isfinite(model.mean_or_nan(rows.x).reshape(len(rows.x), -1)[:, 0])
    rows = rows.take(is_defined & ((rows.target.y > 0) | (not equation.log_target)))
    variance = 1.0 if math.isnan(link.scatter) else link.scatter**2
    start = validated(rows, link.form, equation.log_target, variance)
    (result,) = finish_on_sample(rows, [start], grouped)
    scatter, scatter_error = (
        (math.nan, math.nan) if rows.target.logistic else (result.scatter, result.scatter_error)
    )
    link = replace(link, form=result.form, covariance=result.covariance, scatter=scatter)
    inputs = replace(model.inputs, n_samples=result.n_rows)
    return Equation(replace(model, inputs=inputs, link=link), scatter_error, start.error)


def _within_domain(request: Request, jobs: list[Job], results: list[Finished]) -> Request:
    """The request without the logarithms that some row has shown to be undefined."""
    for (candidate, _), result in zip(jobs, results, strict=True):
        lows = dict(zip(candidate.form.columns, result.low, strict=False))
        banned = {
            f.column for f in candidate.form.features if f.kind == "log" and lows[f.column] <= 0
        }
        request = replace(request, not_positive=request.not_positive | banned)
        if candidate.log_target and result.low[-1] <= 0:
            request = replace(request, log_target=False)
    return request
