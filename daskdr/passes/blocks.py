"""From aligned values to the clean rows that a pass summarises. This runs inside the tasks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from daskdr.catalog.expression import is_missing
from daskdr.catalog.reader import Values
from daskdr.core.accumulate import accumulate
from daskdr.core.arrays import Array
from daskdr.core.keys import scramble, value_keys
from daskdr.core.moments import Moments
from daskdr.core.ties import in_buckets
from daskdr.errors import InputError, option

Roles: TypeAlias = dict[str, Values]
Marks: TypeAlias = tuple[Array, Array] | None
"""Packed bits: which rows are training rows, and which of the others are test rows. The second
repeats, so one byte can say "all" or "none". None if every row is a training row."""

LIMIT_ROLES = ("upper_limit", "lower_limit")

_PARTITION_BITS = 40


@dataclass
class RowBlock:
    """Usable rows of positive weight. A block may be empty."""

    x: Array
    """(n, p) float32 or float64, in either memory order. Never written to.

    If gaps are fitted, each is the NaN of its kind. A category is a column of level numbers.
    """
    y: Array | None
    """(n,) float64, or (n, q) for several responses. Class numbers if the target is categorical."""
    weight: Array | None
    side: Array | None
    """Columns that are read beside the features, such as their errors."""
    make_keys: Callable[[], tuple[Array, Array]]
    limit: Array | None = None
    """int8: -1 where the real value is below y, +1 above, and 0 where it was measured."""
    y_error: Array | None = None
    """The standard error of y. It is 0 for a limit that has none."""
    keys: list[Array] = field(default_factory=list)
    """Filled on first use, and shared with the block's projections."""
    held_out: Callable[[], RowBlock] | None = None
    """Makes the block's test rows, as they were read. Only the screening pass has them."""

    @property
    def target(self) -> Array:
        """y, for a pass that cannot do without it."""
        assert self.y is not None
        return self.y

    @property
    def weights(self) -> Array:
        """The weights, which are ones if none were given."""
        return np.ones(len(self.x)) if self.weight is None else self.weight

    def moments(self) -> Moments:
        """The moments of x, followed by the responses."""
        return accumulate(self.x, self.weight, extra=np.atleast_2d(self.target.T).T)[0]

    @property
    def key(self) -> Array:
        """The uint64 row key: the same for copies, and for the rows of one group."""
        self.keys[:] = self.keys or self.make_keys()
        return self.keys[0]

    @property
    def rank(self) -> Array:
        """The row key as it would be without groups."""
        self.keys[:] = self.keys or self.make_keys()
        return self.keys[1]

    def take(self, rows: Array) -> RowBlock:
        """Some of the rows."""
        fields = self.y, self.weight, self.side, self.limit, self.y_error
        y, weight, side, limit, error = (None if each is None else each[rows] for each in fields)
        return RowBlock(
            self.x[rows], y, weight, side, lambda: (self.key[rows], self.rank[rows]), limit, error
        )


@dataclass(frozen=True)
class RowRules:
    """What a task must know to pick a block's rows."""

    seed: int
    test_fraction: float
    classes: dict[Any, int] | None = None
    counted: bool = True
    """Whether a block knows the number of its first row, or only its own number."""
    numbered: Array | None = None
    """The buckets of value keys whose equal rows are no copies, and get keys from their numbers."""

    def block(self, roles: Roles, rows: Array | None) -> RowBlock:
        """The given rows (by default all), which must be complete."""
        y = None
        if "y" in roles:
            y = self._class_numbers(roles["y"], rows) if self.classes else floats(roles["y"], rows)
        any_role = next(iter(roles.values()))
        n_rows = any_role.n_rows if rows is None else len(rows)
        x = roles["X"].matrix(rows) if "X" in roles else np.empty((n_rows, 0))

        def make_keys() -> tuple[Array, Array]:
            if self.numbered is not None and self.numbered.all():
                rank = scramble(_at(self.row_numbers(any_role), rows), self.seed)
            else:
                rank = value_keys(x, y, self.seed)
                if self.numbered is not None:
                    own = in_buckets(rank, self.numbered)
                    rank[own] = scramble(_at(self.row_numbers(any_role), rows)[own], self.seed)
            return (self.group_keys(roles, rows) if "groups" in roles else rank), rank

        weight = floats(roles["sample_weight"], rows) if "sample_weight" in roles else None
        side = roles["side"].matrix(rows) if "side" in roles else None
        limit = y_error = None
        if not roles.keys().isdisjoint(LIMIT_ROLES):
            below, above = (_at(limit_mask(roles, role), rows) for role in LIMIT_ROLES)
            limit = above.astype(np.int8) - below
        if "y_error" in roles:
            y_error = np.fmax(_at(roles["y_error"].scalar(), rows), 0)
        return RowBlock(x, y, weight, side, make_keys, limit, y_error)

    def row_numbers(self, values: Values) -> Array:
        """A number of its own for each row that passes the filter."""
        return values.row_numbers() + (0 if self.counted else values.first_row << _PARTITION_BITS)

    def group_keys(self, roles: Roles, rows: Array | None) -> Array:
        """The key of each row's group."""
        return scramble(_hash_labels(_at(labels_of(roles["groups"]), rows)), self.seed)

    def marked(self, roles: Roles, marks: Marks, test: bool) -> RowBlock:
        """The training or test rows, as an earlier pass marked them."""
        if marks is None:
            return self.block(roles, np.zeros(0, int) if test else None)
        train = np.unpackbits(marks[0], count=next(iter(roles.values())).n_rows).view(bool)
        if not test:
            return self.block(roles, np.flatnonzero(train))
        others = np.flatnonzero(~train)
        return self.block(roles, others[np.resize(np.unpackbits(marks[1]), len(others)) > 0])

    def _class_numbers(self, values: Values, rows: Array | None) -> Array:
        assert self.classes is not None
        labels = np.ma.getdata(_at(labels_of(values), rows))
        if labels.dtype.kind in "biuf":
            return np.searchsorted(list(self.classes), labels).astype(float)
        return np.array([self.classes.get(label, -1) for label in labels.tolist()], float)


def limit_mask(roles: Roles, role: str) -> Array:
    """Where a role of limits is true. Catalogs leave such a flag blank for measured values."""
    if role not in roles:
        return np.zeros(next(iter(roles.values())).n_rows, bool)
    flags = roles[role].scalar()
    if (strays := flags[(abs(flags) > 0) & (flags != 1)]).size:
        raise InputError(
            f"{option(role)} must be true or false in each row, but one is {strays[0]:g}. "
            "It marks the limits, whose values belong in the target."
        )
    return np.asarray(flags == 1)


def distinct_labels(most: int, roles: Roles) -> list[Any]:
    """Up to `most` + 1 different values of the target."""
    labels = labels_of(roles["y"])
    present = np.ma.getdata(labels)[~is_missing(labels)]
    distinct = set(present.tolist()) if present.dtype.kind in "UO" else np.unique(present).tolist()
    return sorted(distinct)[: most + 1]


def labels_of(values: Values) -> Array:
    """The one variable of a role, in its own type."""
    (labels,) = values.columns().values()
    return labels


def _at(values: Array, rows: Array | None) -> Array:
    return values if rows is None else values[rows]


def floats(values: Values, rows: Array | None) -> Array:
    """Some rows of a role in float64: a vector, or a matrix if it has several variables."""
    matrix = values.matrix(rows).astype(float, copy=False)
    return np.ascontiguousarray(matrix[:, 0]) if matrix.shape[1] == 1 else matrix


def _hash_labels(labels: Array) -> Array:
    """Integers as they are, whether stored as integers or as floats; other labels hashed."""
    labels = np.ma.getdata(labels)
    if labels.dtype.kind in "biu":
        return labels.astype(np.uint64)
    if labels.dtype.kind == "f":
        labels = labels.astype(float)
        whole = (labels == np.rint(labels)) & (abs(labels) < 2**63)
        return np.where(whole, np.where(whole, labels, 0).astype(np.int64), labels.view(np.int64))
    from pandas.util import hash_array

    return np.asarray(hash_array(labels.astype(object)))
