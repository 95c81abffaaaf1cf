"""Which rows are held out for testing, whatever the features are.

A row is split by its target's value if such values are nearly all distinct, which keeps copies and
small sets of ties on one side. Any other row is split by its number, or by that of its first copy.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdr.catalog.alignment import Aligned
from daskdr.catalog.catalog import Catalog
from daskdr.catalog.expression import Expression
from daskdr.catalog.reader import Values
from daskdr.core.arrays import Array
from daskdr.core.keys import in_share, least_keys, scramble, value_keys
from daskdr.core.ties import Ties, in_buckets, merge_ties
from daskdr.passes.blocks import Roles, RowRules

IDENTITY = "identity"
"""The role of the catalog's columns by which copies are told."""

_LABEL = "Looking for copies"
_BUCKETS = 2**14
_IDENTITY_COLUMNS = 8
_MOST_LISTED = 2**19


@dataclass(frozen=True)
class Split:
    """How a block finds its test rows."""

    by_target: Array | None = None
    """The buckets of the target's values that are split by value."""
    copied: Array | None = None
    """If the catalog has copies, the buckets of the rows that stay with theirs."""
    first_copies: tuple[Array, Array] | None = None
    """The sorted keys of the copied rows, and the number of the first of each, if they are few."""

    def test_rows(self, rules: RowRules, roles: Roles) -> Array:
        """A mask of the rows to hold out. It means nothing for a row that lacks its target."""
        if "groups" in roles:
            return in_share(rules.group_keys(roles, None), rules.test_fraction)
        keys = rules.row_numbers(roles["X"]).astype(np.uint64)
        if self.copied is not None:
            own = value_keys(roles[IDENTITY].matrix(), None, 0)
            shared, is_copied = own, in_buckets(own, self.copied)
            if self.first_copies:
                listed, numbers = self.first_copies
                places = np.searchsorted(listed, own).clip(max=len(listed) - 1)
                shared, is_copied = numbers[places], is_copied & (listed[places] == own)
            keys = np.where(is_copied, shared, keys)
        if self.by_target is not None:
            own = value_keys(roles["y"].matrix()[:, :1], None, 0)
            keys = np.where(in_buckets(own, self.by_target), own, keys)
        return in_share(scramble(keys, rules.seed), rules.test_fraction)


def plan_split(aligned: Aligned, rules: RowRules) -> tuple[Aligned, Split]:
    """The split, and the roles that it needs. This reads the target, and may read a few columns."""
    split = Split()
    if not rules.test_fraction or aligned.readers.keys() & {"groups", "test"}:
        return aligned, split
    if "y" in aligned.readers and not rules.classes:
        if aligned.n_blocks > 1:
            aligned.hold({"y": aligned.readers["y"]}, "Reading the target")
        ties = aligned.scan("y", aligned.readers["y"], _target_ties, merge_ties, label=_LABEL)
        by_target = ties.small_sets()
        split = Split(by_target if by_target.any() else None)
        if by_target.all():
            return aligned, split
    if not (identity := _identity(aligned.catalogs["X"])).variables:
        return aligned, split
    wider = aligned.with_role(IDENTITY, identity)
    reader = wider.readers[IDENTITY]
    ties = wider.scan(IDENTITY, reader, _row_ties, merge_ties, label=_LABEL)
    if not ties.repeated_share or ties.one_rounded_quantity() or ties.by_chance():
        return aligned, split
    keys, numbers, counts = wider.scan(
        IDENTITY, reader, partial(_listed, rules), partial(least_keys, _MOST_LISTED), label=_LABEL
    )
    # A row number, unlike a key, is the same in any units.
    first_copies = (keys[counts > 1], numbers[counts > 1]) if len(keys) < _MOST_LISTED else None
    return wider, replace(split, copied=~ties.common(), first_copies=first_copies)


def _identity(catalog: Catalog) -> Catalog:
    """A few stored columns, of floats if there are such: copies often differ in an identifier."""
    source, schema = catalog.source, catalog.schema
    stored = [each.scalars()[:_IDENTITY_COLUMNS] for _, each in sorted(schema.stored.items())]
    scalars = [
        each
        for parts in stored
        for each in parts
        if (name := schema.fields[each.name].column.name) not in source.faults
        and name not in source.coordinates
    ]
    floats = [each for each in scalars if catalog.dtype_of(each).kind == "f"]
    numbers = floats or [each for each in scalars if catalog.dtype_of(each).kind != "O"]
    chosen = catalog.of(numbers[:_IDENTITY_COLUMNS])
    source.prepare(chosen.reader().stored)
    chosen = chosen.of(each for each in chosen.variables if chosen.dtype_of(each).kind != "O")
    filtered = Expression(catalog.where).names if catalog.where else ()
    in_filter = {element for name in filtered for element in schema.elements(name)}
    no_codes = dict.fromkeys(set(chosen.columns) - in_filter, ())
    codes = replace(catalog.codes, by_field=catalog.codes.by_field | no_codes)
    return replace(chosen, codes=codes, levels={}, tags_gaps=False)


def _target_ties(values: Values) -> Ties:
    y, gaps = values.matrix()[:, :1], values.gaps()
    y = y if gaps is None else y[~gaps[:, 0]]
    return Ties.of(value_keys(y, None, 0), _BUCKETS, y)


def _row_ties(values: Values) -> Ties:
    x = values.matrix()
    return Ties.of(value_keys(x, None, 0), _BUCKETS, x)


def _listed(rules: RowRules, values: Values) -> tuple[Array, Array, Array]:
    keys, numbers = value_keys(values.matrix(), None, 0), rules.row_numbers(values)
    return least_keys(_MOST_LISTED, [(keys, numbers.astype(np.uint64), np.ones(len(keys)))])
