"""From a fit's rows to a search on their sample, and from its winner to the final indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskdr.core.accumulate import accumulate
from daskdr.core.arrays import Array
from daskdr.core.moments import require_squarable
from daskdr.core.reduction.whitening import whiten
from daskdr.core.sample import Sample, merge_copies
from daskdr.core.search.columns import MOST_DIRECT
from daskdr.core.search.curves import centre_and_spread
from daskdr.core.search.finish import FoundIndices, polished, pruned, refitted, stated
from daskdr.core.search.growth import drawn_in
from daskdr.core.search.outliers import target_limits
from daskdr.core.search.scaling import ColumnScale, Observations
from daskdr.core.search.tasks import FoldProblems
from daskdr.core.search.treatments import fit_treatment
from daskdr.core.search.validation import N_FOLDS, Folds
from daskdr.engine.progress import announce
from daskdr.errors import InputError, warn
from daskdr.estimators.reduction.base import warn_redundant
from daskdr.estimators.search.candidates import CandidateSearch
from daskdr.estimators.search.ranking import Candidate
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_rows

FEWEST_ROWS = 5
_MOST_SAMPLED_VALUES = 2**24
_MOST_TRAINING_ROWS = 16_000
_MOST_OPTIMISM = 3.0
_HEADROOM = np.float64(1e4)


def observe(rows: Rows, max_rows: int) -> tuple[Observations, Rows]:
    """The sample of `rows`, from one read, and the rows themselves; both without outliers.

    Very wide rows get a smaller sample. Copies of a row say nothing new, so they become one.
    """
    size = min(max_rows, max(_MOST_SAMPLED_VALUES // rows.n_features, 2000))
    sample, n_classes = merge_copies(sample_rows(rows, size)), 0
    if rows.classes is None:
        sample, rows = _without_outliers(sample, rows)
    else:
        n_classes = len(rows.classes)
    observations = Observations.of(sample, n_classes, rows.grouped)
    if (count := len(observations.y)) < FEWEST_ROWS:
        raise InputError(
            f"Validation needs at least {FEWEST_ROWS} different rows, but there "
            f"{'is 1 sample' if count == 1 else f'are {count} samples'}."
        )
    if np.ptp(observations.y) == 0:
        kind = "is constant" if rows.classes is None else "has only one class"
        raise InputError(f"The target {kind} in the sampled rows, so there is nothing to predict.")
    if (n_groups := len(np.unique(observations.keys))) == 1:
        raise InputError(
            "All rows are in one group, so none can be held out for validation. "
            "Give finer groups, or none."
        )
    if n_groups < N_FOLDS:
        warn(f"With only {n_groups} groups, validation is unreliable. Give finer groups.")
    return observations, rows


def _without_outliers(sample: Sample, rows: Rows) -> tuple[Sample, Rows]:
    assert sample.y is not None
    low, high = target_limits(sample.x, sample.y)
    tame = (low <= sample.y) & (sample.y <= high)
    if not tame.all():
        wild = sample.y[~tame]
        warn(
            f"Left out the rows whose target is outside {low:.6g} to {high:.6g}, far from all the "
            f"others: {len(wild):,} of the {len(sample):,} sampled, such as {wild[0]:.6g}. "
            "If those values are real, fit the target's logarithm."
        )
        sample = sample.take(np.flatnonzero(tame))
    return sample, rows.within(low, high)


def independent_columns(observations: Observations, names: Sequence[str]) -> Array:
    """The columns that are no constant and no combination of earlier ones. Names the others."""
    x = observations.x[:_MOST_TRAINING_ROWS]
    kept = np.flatnonzero(np.ptp(x, axis=0) > 0)
    if not len(kept):
        raise InputError("Every predictor is constant, so there is no direction to find.")
    with np.errstate(over="ignore"):
        require_squarable((_HEADROOM * np.median(np.abs(x[:100]), axis=0)) ** 2, names)
    if len(kept) <= min(MOST_DIRECT, len(x) // 2):
        # Rows with an outlier would make every column look like a multiple of one.
        centres, spreads = centre_and_spread(x[:, kept])
        tame = drawn_in((x[:, kept] - centres) / spreads, 100.0 * len(kept))
        kept = kept[whiten(accumulate(tame)[0].covariance).kept]
    if others := np.delete(names, kept).tolist():
        warn_redundant(others, "A model may use one in place of those.")
    return kept


class SampledSearch:
    """A search on the leading `observations`, over those `treatments` that change a column.

    Only the `allowed` columns are used, by default all. `given` holds directions to start from,
    as columns, in the units of x.
    """

    def __init__(
        self,
        observations: Observations,
        treatments: Sequence[str],
        allowed: Array | None = None,
        given: Array | None = None,
    ) -> None:
        self.observations = observations
        n_outputs = observations.target.targets(observations.y[:1]).shape[1]
        cost_of_a_row = n_outputs * max(1, observations.x.shape[1] / 24)
        most = max(int(_MOST_TRAINING_ROWS / np.sqrt(cost_of_a_row)), 2000)
        self._n_refitted = most * 5 // 4
        x = np.ascontiguousarray(observations.x[: 3 * most], np.float64)
        fitted = {name: fit_treatment(x, name) for name in treatments}
        self.scales = {
            name: ColumnScale.of(x, treatment)
            for name, treatment in fitted.items()
            if name == treatments[0] or treatment.changed.any()
        }
        problems = {name: observations.problem(s.apply(x)) for name, s in self.scales.items()}
        if allowed is not None:
            for problem in problems.values():
                problem.x[:, ~np.isin(np.arange(x.shape[1]), allowed)] = 0
        folds = Folds.of(observations.keys[: len(x)], observations.weights[: len(x)], most)
        if given is not None:
            given = given * self.scales[treatments[0]].spreads[:, None]
        self.candidates = CandidateSearch(FoldProblems(problems, folds, given))

    def finish(
        self, grown: Candidate, n_columns: int, orthogonal: bool
    ) -> tuple[FoundIndices, FoundIndices, Array]:
        """Refit `grown`: on the `n_columns` it needs most, and on all. Also rank the columns."""
        announce("Refitting the chosen indices")
        recipe, folded, scale = (
            grown.recipe,
            self.candidates.folded,
            self.scales[grown.recipe.columns],
        )
        problem = folded.problems[recipe.columns].take(slice(self._n_refitted))
        full = refitted(problem, grown.models, recipe, folded.given)
        n_columns = n_columns if n_columns < grown.n_columns else problem.x.shape[1]
        model, order = pruned(problem, full, n_columns, recipe.refined)
        found = polished(self.observations, scale, model, recipe.refined, orthogonal)
        if model is full:
            return found, found, order
        head = self.observations.head(self._n_refitted)
        return found, stated(head, scale, full, orthogonal), order

    def optimism(self, validated: Candidate, found: FoundIndices) -> float:
        """How much larger the errors of new rows are than the residuals of `found`."""
        folds, observations = self.candidates.folded.folds, self.observations
        rows = np.concatenate(folds.validation)
        fitted = found.link.predict(found.project(found.treated(observations.x[rows])))
        residuals = (observations.target.targets(observations.y[rows]) - fitted)[:, 0]
        sizes = np.abs(residuals), np.sqrt(validated.losses)
        seen, unseen = (folds.mean(np.minimum(each, np.quantile(each, 0.95))) for each in sizes)
        # The folds' models had fewer rows than the final one, and so overfitted more.
        excess = (unseen / max(seen, 1e-9) - 1) * self.candidates.n_rows / len(observations.y)
        return 1 + float(np.clip(excess, 0, _MOST_OPTIMISM))
