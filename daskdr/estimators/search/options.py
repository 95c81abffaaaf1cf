"""The options that a search and the model that it chooses have in common."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.errors import InputError, option
from daskdr.estimators.base import LimitsEstimator
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.search.drawing import FEWEST_ROWS
from daskdr.passes.rows import Rows

MOST_COMPONENTS = 64


class EveryRowPredictor(IndexPredictor, LimitsEstimator):
    """An index model that fits gaps, categories, limits and the target's errors."""

    max_components: int | None
    max_rows: int | None
    gaps: str
    categorical: Sequence[str | int] | None
    always: Sequence[str | int] | None

    def _open_rows(self, X: Any, y: Any, sample_weight: Any, groups: Any, **options: Any) -> Rows:
        options |= {"fit_gaps": self.gaps == "fit", "categories": _listed(self.categorical)}
        return super()._open_rows(X, y, sample_weight, groups, **options)

    def _check_parameters(self) -> None:
        if self.max_components is not None:
            whole_number("max_components", self.max_components, 1, MOST_COMPONENTS)
        if self.max_rows is not None:
            whole_number("max_rows", self.max_rows, 2 * FEWEST_ROWS)
        one_of("gaps", self.gaps, ("fit", "drop"))

    @property
    def _most_indices(self) -> int:
        return self.max_components or MOST_COMPONENTS


def positions(parameter: str, columns: Any, names: Sequence[str]) -> Array:
    """The positions, in rising order, of `columns` that are given by name or by position."""
    found = []
    for each in _listed(columns):
        if isinstance(each, str) and each in names:
            found.append(names.index(each))
        elif (
            isinstance(each, Integral)
            and not isinstance(each, bool)
            and 0 <= int(each) < len(names)
        ):
            found.append(int(each))
        else:
            raise InputError(
                f"{option(parameter)} names {each!r}, which is not among the {len(names):,} "
                "predictors. Give a predictor's name, or its position from 0."
            )
    return np.unique(np.array(found, np.intp))


def _listed(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
