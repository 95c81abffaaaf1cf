"""Folds that keep groups whole, and comparisons of the errors measured on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search import tuning

N_FOLDS = 5

# More folds are run only until this many rows have been validated.
_ENOUGH_ROWS = 3000
_MOST_PER_FOLD = 16_000


@dataclass(frozen=True)
class Folds:
    """Each fold's training and validation rows, and what is needed to score the latter.

    `weights` and `groups` follow the validation rows of all folds, end to end.
    """

    training: list[Array]
    validation: list[Array]
    weights: Array
    groups: Array

    @staticmethod
    def of(keys: Array, weights: Array, most_training: int, scored: Array | None = None) -> Folds:
        """Split rows that are in random order, so that equal `keys` share a fold.

        If a mask of the `scored` rows is given, the others are only trained on.
        """
        groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)[1:]
        n_folds = min(N_FOLDS, len(sizes))
        # Dealing the groups by size gives folds of like size, even when groups are few.
        dealt = np.argsort(np.argsort(-sizes, kind="stable"), kind="stable") % n_folds
        folds = dealt[groups]
        training: list[Array] = []
        validation: list[Array] = []
        for fold in range(n_folds):
            training.append(np.flatnonzero(folds != fold)[:most_training])
            validation.append(
                np.flatnonzero((folds == fold) & (True if scored is None else scored))[
                    :_MOST_PER_FOLD
                ]
            )
            rows = np.concatenate(validation)
            if len(rows) >= _ENOUGH_ROWS and len(np.unique(groups[rows])) >= _ENOUGH_ROWS // 10:
                break
        numbers = np.unique(groups[rows], return_inverse=True)[1]
        return Folds(training, validation, weights[rows] / weights[rows].sum(), numbers)

    def __len__(self) -> int:
        return len(self.training)

    def mean(self, losses: Array) -> float:
        """The mean loss."""
        return float(self.weights @ losses)

    def standard_error(self, losses: Array) -> float:
        """The standard error of the mean loss, counting each group once."""
        sums = np.bincount(self.groups, self.weights * (losses - self.mean(losses)))
        return float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)))

    def ties(self, losses: Array, best: Array) -> bool:
        """Whether `losses` exceed the `best` by no more than noise."""
        parts = self.weights * best + 1e-100
        n_telling = parts.sum() ** 2 / (parts @ parts)
        shares = np.array([tuning.NEGLIGIBLE, tuning.MOST_TIE + tuning.TIE_ROWS / n_telling])
        allowed = np.clip(self.standard_error(losses - best), *(self.mean(best) * shares))
        return bool(self.mean(losses - best) <= allowed + 1e-9)

    def beats(self, losses: Array, other: Array, sigmas: float, share: float = 0.0) -> bool:
        """Whether `losses` are below `other` by `sigmas` standard errors and by a `share`."""
        needed = max(sigmas * self.standard_error(other - losses), share * self.mean(other))
        return self.mean(other - losses) > needed + 1e-9
