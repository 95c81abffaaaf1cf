"""What a search tried, as tables: dictionaries of equally long arrays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search.scaling import Observations
from daskdr.estimators.search.ranking import Outcome, Ranking


class ResultTables:
    """States errors as RMSE in the target's units, on the validation rows among these `rows`."""

    def __init__(self, ranking: Ranking, rows: Observations) -> None:
        self._ranking = ranking
        self._held_out = replace(rows, x=rows.x[:, :0]).take(
            np.concatenate(ranking.folds.validation)
        )

    def everything(self, outcomes: Sequence[Outcome], chosen: Outcome) -> dict[str, Array]:
        """The mean, then each of the `outcomes`."""
        listed = [self._ranking.mean, *outcomes]
        names = self._ranking.mean.parameters
        table = {name: np.array([each.parameters[name] for each in listed]) for name in names}
        flags = np.array([each is chosen for each in listed])
        return table | self._errors(listed) | {"chosen": flags}

    def best_by(self, name: str, outcomes: Sequence[Outcome]) -> dict[str, Array]:
        """The best of the `outcomes` for each value of one of their parameters."""
        values = sorted({each.parameters[name] for each in outcomes})
        rivals = [[each for each in outcomes if each.parameters[name] == v] for v in values]
        return {name: np.array(values)} | self._errors(list(map(self._ranking.best, rivals)))

    def rises(self, before: Array, after: Sequence[Array]) -> tuple[Array, Array]:
        """How much the error rises from one set of predictions to each other, and how surely."""
        folds, least = self._ranking.folds, self._held_out.squared_errors(before)
        squares = [self._held_out.squared_errors(each) for each in after]
        errors, start = np.sqrt([folds.mean(each) for each in squares]), np.sqrt(folds.mean(least))
        of_squares = np.array([folds.standard_error(each - least) for each in squares])
        return errors - start, of_squares / np.maximum(errors + start, 1e-150)

    def _errors(self, outcomes: Sequence[Outcome]) -> dict[str, Array]:
        folds = self._ranking.folds
        squares = [self._held_out.squared_errors(each.means) for each in outcomes]
        errors = np.sqrt([folds.mean(each) for each in squares])
        of_squares = np.array([folds.standard_error(each) for each in squares])
        return {"error": errors, "error_se": of_squares / (2 * np.maximum(errors, 1e-150))}
