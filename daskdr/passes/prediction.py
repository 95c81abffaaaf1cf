"""The table of predictions for one block of rows. This runs inside the tasks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from daskdr.catalog.source import Column, Table
from daskdr.core.arrays import Array
from daskdr.passes.blocks import Roles
from daskdr.passes.mapping import RowFunction

IMPUTED = "imputed"


@dataclass(frozen=True)
class Result:
    """Output columns that one function of the features gives."""

    columns: Sequence[Column]
    function: Callable[[Array], Array]


@dataclass(frozen=True)
class PredictionTable:
    """Turns a block's features ("X") and kept columns ("keep") into rows of output."""

    results: Sequence[Result]
    labels: Mapping[str, Array]
    """For a column of classes or flags, the values that its function's numbers stand for."""
    impute: bool

    @property
    def columns(self) -> list[Column]:
        """The columns that follow the kept ones."""
        flag = [Column(IMPUTED, np.dtype(bool))] if self.impute else []
        return [column for result in self.results for column in result.columns] + flag

    def __call__(self, roles: Roles) -> Table:
        table = roles["keep"].columns() if "keep" in roles else {}
        features = roles["X"]
        values = RowFunction(self._side_by_side, takes_gaps=self.impute)(features)
        for column, numbers in zip(self.columns, np.ascontiguousarray(values.T), strict=False):
            table[column.name] = _labelled(numbers, self.labels.get(column.name))
        if self.impute:
            gaps = features.gaps()
            table[IMPUTED] = np.zeros(len(values), bool) if gaps is None else gaps.max(axis=1)
        return table

    def _side_by_side(self, x: Array) -> Array:
        parts = [each.function(x).reshape(len(x), len(each.columns)) for each in self.results]
        return np.vstack([part.T for part in parts], dtype=float).T


def with_likeliest(predict_proba: Callable[[Array], Array], x: Array) -> Array:
    """The number of each row's likeliest class, followed by the probabilities."""
    probabilities = predict_proba(x)
    return np.column_stack([probabilities.argmax(axis=1), probabilities])


def _labelled(values: Array, labels: Array | None) -> Array:
    if labels is None:
        return values
    absent = np.isnan(values)
    found = labels[np.where(absent, 0, values).astype(int)]
    if labels.dtype.kind in "biu":
        return np.ma.array(found, mask=absent) if absent.any() else found
    return np.where(absent, np.array(np.nan if labels.dtype.kind == "f" else None), found)
