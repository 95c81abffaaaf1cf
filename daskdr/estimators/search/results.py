"""A search's ranking as tables: dictionaries of equally long arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.estimators.search.ranking import Candidate, Ranking

MEAN = {
    "columns": "raw",
    "start": "none",
    "refined": False,
    "n_components": 0,
    "n_curves": 0,
    "n_knots": 0,
    "link": "mean",
    "n_columns": 0,
}


def parameters(candidate: Candidate) -> dict[str, Any]:
    """The choices that make a candidate."""
    return {
        "columns": candidate.recipe.columns,
        "start": candidate.recipe.start,
        "refined": candidate.recipe.refined,
        "n_components": candidate.n_indices,
        "n_curves": candidate.n_curves,
        "n_knots": candidate.n_knots,
        "link": "line" if candidate.is_line else candidate.link,
        "n_columns": candidate.n_columns,
    }


class ResultTables:
    """States errors as RMSE, in the units of a target that was divided by `spread`."""

    def __init__(self, ranking: Ranking, spread: float) -> None:
        self._ranking, self._spread = ranking, spread

    def everything(self, chosen: Candidate | None) -> dict[str, Array]:
        """The mean, then each candidate in the order tried. None has chosen the mean."""
        candidates = [None, *self._ranking.candidates]
        rows = [MEAN if each is None else parameters(each) for each in candidates]
        table = {name: np.array([row[name] for row in rows]) for name in MEAN}
        flags = np.array([each is chosen for each in candidates])
        return table | self._errors(candidates) | {"chosen": flags}

    def by_components(self, grown: Sequence[Candidate]) -> dict[str, Array]:
        """The mean, then the best of `grown` for each number of indices."""
        counts = sorted({each.n_indices for each in grown})
        best = [self._ranking.best([c for c in grown if c.n_indices == n]) for n in counts]
        return {"n_components": np.array([0, *counts])} | self._errors([None, *best])

    def by_columns(self, ladder: Sequence[Candidate]) -> dict[str, Array]:
        """One model on ever more columns."""
        steps = dict(sorted({each.n_columns: each for each in ladder[::-1]}.items()))
        return {"n_columns": np.array(list(steps))} | self._errors(list(steps.values()))

    def _errors(self, candidates: Sequence[Candidate | None]) -> dict[str, Array]:
        folds, of_mean = self._ranking.folds, self._ranking.losses_of_mean
        losses = [of_mean if each is None else each.losses for each in candidates]
        errors = np.sqrt([folds.mean(each) for each in losses])
        of_squares = np.array([folds.standard_error(each) for each in losses])
        standard_errors = of_squares / (2 * np.maximum(errors, 1e-150))
        return {"error": self._spread * errors, "error_se": self._spread * standard_errors}
