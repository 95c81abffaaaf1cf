"""The table of predictions for one block of rows. This runs inside the tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskdr.catalog.levels import UNSEEN
from daskdr.catalog.source import Column, Table
from daskdr.core.arrays import Array, spread_rows
from daskdr.core.link import cell_densities, cell_edges, row_batches
from daskdr.passes.blocks import Roles
from daskdr.passes.mapping import with_gaps
from daskdr.passes.model import FittedModel

KEPT = "keep"
"""The role of the columns that are copied."""

# The rows that are counted.
UNPREDICTED = "without a prediction"
GUESSED = "predicted only by imputing"
NEW_GAP = "with a kind of gap that training lacks"
NEW_LEVEL = "with a level that training lacks"
OUTSIDE = "far from the training rows"
OFF_GRID = "with most of their probability beyond the grid"


@dataclass(frozen=True)
class Request:
    """What is wanted besides the prediction and the indices."""

    levels: Array
    grid: Array | None
    mode: bool
    flag_outside: bool
    impute: bool


@dataclass(frozen=True)
class TargetColumns:
    """The output of one model, from the features of its `role`.

    Names end in the `suffix`. `class_names` spell the model's classes, if it has any.
    """

    model: FittedModel
    request: Request
    role: str
    suffix: str
    class_names: Sequence[str]

    @property
    def columns(self) -> list[Column]:
        """The columns, in the order in which `values` gives them."""
        request, classes = self.request, self.model.inputs.classes
        unit = self.model.inputs.targets[0].unit
        described = [
            ("prediction", float if classes is None else classes.dtype, unit),
            *((f"probability_{name}", float, None) for name in self.class_names),
            *((name, float, None) for name in self.model.index_names),
            *((f"quantile_{level!r}", float, unit) for level in request.levels.tolist()),
            *[("mode", float, unit)] * request.mode,
        ]
        flags = ["outside"] * request.flag_outside + ["imputed"] * request.impute
        return [
            *(Column(name + self.suffix, np.dtype(kind), unit=u) for name, kind, u in described),
            *([] if request.grid is None else [self._density_column(request.grid)]),
            *(Column(name + self.suffix, np.dtype(bool)) for name in flags),
        ]

    def values(self, x: Array) -> tuple[list[Array], Counter[Any]]:
        """The values of the `columns` for rows that may have gaps, and what is notable in them."""
        model, request, classes = self.model, self.request, self.model.inputs.classes
        taken = model.predictable(x)
        guessed = ~taken
        if model.inputs.fits_gaps:
            guessed[guessed] = ~np.isnan(x[guessed]).all(axis=1)
        imputed = guessed & request.impute
        taken = taken | imputed
        counts = Counter[Any]({UNPREDICTED: int((~taken).sum()), GUESSED: int(guessed.sum())})
        counts += self._novelties(x, guessed, taken)

        x = x if taken.all() else x[taken]
        indices = model.indices(x)
        mean, outside = model.link.mean(indices), model.link.outside(indices)
        counts[OUTSIDE] = int(outside.sum())
        summaries, densities = self._from_distribution(x, indices)
        numbers = [*np.atleast_2d(mean.T), *indices.T[: len(model.index_names)], *summaries.T]
        if request.grid is not None:
            numbers.append(densities)
            counts[OFF_GRID] = int((densities @ np.diff(cell_edges(request.grid)) < 0.5).sum())

        values = [spread_rows(each, taken) for each in numbers]
        if classes is not None:
            values.insert(0, _labelled(mean.argmax(axis=1), classes, taken))
        if request.flag_outside:
            flags = outside | imputed[taken]
            values.append(_labelled(flags.astype(int), np.array([False, True]), taken))
        return values + [imputed] * request.impute, counts

    def _novelties(self, x: Array, guessed: Array, taken: Array) -> Counter[Any]:
        """The rows with an unseen level; and by column, those with an unseen level or gap."""
        names, levels = self.model.used_names, self.model.inputs.levels
        gaps = self.model.unseen_gaps(x[guessed]).sum(axis=0).tolist()
        counts = Counter[Any]({(NEW_GAP, name): n for name, n in zip(names, gaps, strict=True)})
        unseen = {
            name: taken & (x[:, j] == UNSEEN) for j, name in enumerate(names) if name in levels
        }
        counts.update({(NEW_LEVEL, name): int(rows.sum()) for name, rows in unseen.items()})
        counts[NEW_LEVEL] = int(np.any(list(unseen.values()), axis=0).sum())
        return counts

    def _from_distribution(self, x: Array, indices: Array) -> tuple[Array, Array]:
        """The quantiles followed by the mode, and the densities."""
        levels, grid, mode = self.request.levels, self.request.grid, self.request.mode
        summaries = np.empty((len(indices), len(levels) + mode))
        densities = np.empty((len(indices), 0 if grid is None else len(grid)), np.float32)
        if width := summaries.shape[1] + densities.shape[1]:
            for rows in row_batches(len(indices), width):
                distribution = self.model.distribution(x[rows], indices[rows])
                if len(levels):
                    summaries[rows, : len(levels)] = distribution.quantiles(levels)
                if mode:
                    summaries[rows, -1] = distribution.mode()
                if grid is not None:
                    densities[rows] = cell_densities(distribution, grid)
        return summaries, densities

    def _density_column(self, grid: Array) -> Column:
        """Its labels and its description each give the grid, since no format keeps both."""
        name, points = f"density{self.suffix}", grid.tolist()
        texts = [f"{point:.14g}" for point in points]
        if len(set(texts)) < len(texts):
            texts = list(map(repr, points))
        even = np.array_equal(grid, np.linspace(grid[0], grid[-1], len(grid)))
        spelt = f"{points[0]!r}:{points[-1]!r}:{len(grid)}" if even else ",".join(texts)
        return Column(
            name,
            np.dtype(np.float32),
            width=len(grid),
            labels=tuple(f"{name}_{text}" for text in texts),
            description=f"Probability density on the grid {spelt}",
            grid=tuple(points),
        )


@dataclass(frozen=True)
class PredictionTable:
    """Turns a block's features and kept columns into rows of output.

    With several targets, the first column repeats the first one's prediction, without its suffix.
    Counts are by a target's role, and what is counted.
    """

    targets: Sequence[TargetColumns]

    @property
    def columns(self) -> list[Column]:
        """The columns that follow the kept ones."""
        columns = [column for target in self.targets for column in target.columns]
        first = Column("prediction", columns[0].dtype, unit=columns[0].unit)
        return [first] * (len(self.targets) > 1) + columns

    def __call__(self, roles: Roles) -> Callable[[slice], tuple[Table, Counter[Any]]]:
        kept = roles[KEPT].columns() if KEPT in roles else {}
        return partial(self._rows, kept, [with_gaps(roles[each.role]) for each in self.targets])

    def _rows(self, kept: Table, features: list[Array], rows: slice) -> tuple[Table, Counter[Any]]:
        values, total = [], Counter[Any]()
        for target, x in zip(self.targets, features, strict=True):
            own, counts = target.values(x[rows])
            values += own
            total.update({(target.role, name): count for name, count in counts.items()})
        values = values[:1] * (len(self.targets) > 1) + values
        computed = {column.name: each for column, each in zip(self.columns, values, strict=True)}
        return {name: each[rows] for name, each in kept.items()} | computed, total


def _labelled(numbers: Array, labels: Array, present: Array) -> Array:
    """The label of each number in the rows that are `present`, and a null in the others."""
    found = np.full(len(present), labels[0], labels.dtype)
    found[present] = labels[numbers]
    if present.all():
        return found
    if labels.dtype.kind in "biu":
        return np.ma.array(found, mask=~present)
    return np.where(present, found, np.array(np.nan if labels.dtype.kind == "f" else None))
