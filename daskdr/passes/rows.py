"""`Rows`: the clean rows of one fit, and the passes over them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from daskdr.catalog.missing import Codes
from daskdr.catalog.schema import Variable
from daskdr.catalog.units import stored_units
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks, zip_blocks
from daskdr.engine.scheduling import active_client
from daskdr.engine.verbs import scan
from daskdr.passes.blocks import Cleaning, Marks, Roles, RowBlock
from daskdr.passes.census import Census, Inputs
from daskdr.passes.ledger import Ledger

Summary = TypeVar("Summary")
Plan = TypeVar("Plan")

_TARGET_ROWS = 500_000
_LEAST_TARGET_TASKS = 4


@dataclass(frozen=True)
class Rows:
    """A view of a fit's rows: its training or test part, with chosen or projected columns."""

    ledger: Ledger
    features: tuple[Variable, ...]
    """The columns of `RowBlock.x`."""
    stored_columns: tuple[int, ...] | None = None
    """The positions in X that are read; None for all."""
    functions: tuple[Callable[[Array], Array], ...] = ()
    standardized: bool = False
    """Whether every column of x has mean 0 and variance 1."""
    test: bool = False
    first_target_only: bool = False
    target_limits: tuple[float, float] | None = None

    @property
    def names(self) -> list[str]:
        """The names of the features."""
        return [feature.name for feature in self.features]

    @property
    def n_features(self) -> int:
        """The number of columns of x."""
        return len(self.features)

    @property
    def targets(self) -> tuple[Variable, ...]:
        """The responses; none for a fit without y."""
        read = self.ledger.readers["y"].variables if "y" in self.ledger.readers else ()
        return read[:1] if self.first_target_only else read

    @property
    def classes(self) -> Array | None:
        """The sorted labels of a categorical target."""
        return self.ledger.classes

    @property
    def weighted(self) -> bool:
        """Whether rows have weights."""
        return "sample_weight" in self.ledger.readers

    @property
    def grouped(self) -> bool:
        """Whether keys come from groups."""
        return "groups" in self.ledger.readers

    @property
    def n_blocks(self) -> int:
        """The number of blocks. A pass over one block runs inline, and reads nothing again."""
        return self.ledger.aligned.n_blocks

    @property
    def most_rows(self) -> int | None:
        """An upper bound on the number of rows that costs no read; exact after the first pass."""
        if census := self.ledger.census:
            return census.n_test if self.test else census.n_train
        source = self.ledger.aligned.catalogs["X"].source
        return source.n_rows if source.counted else None

    @property
    def census(self) -> Census:
        """The counts of used, dropped and held-out rows. Costs a read if no pass has run."""
        return self.ledger.settled()

    @cached_property
    def inputs(self) -> Inputs:
        """What a model fitted on these rows keeps about them."""
        ledger, census = self.ledger, self.census
        source = ledger.aligned.catalogs["X"].source
        return Inputs(
            features=self.features,
            targets=self.targets,
            named=source.named and not self.functions,
            codes=Codes(elsewhere=()) if self.functions else ledger.codes("X"),
            target_codes=ledger.codes("y"),
            sample_dims=source.layout.dims if source.layout else None,
            classes=self.classes,
            n_samples=census.n_train,
            n_effective=census.weight**2 / census.squared_weight,
            missing_counts=ledger.missing_counts(census),
            units={
                name: unit
                for role, catalog in ledger.aligned.catalogs.items()
                if role in ("X", "y")
                for name, unit in stored_units(catalog.schema, catalog.variables).items()
            },
        )

    @property
    def target_view(self) -> Hashable:
        """The same for all views whose responses are the same."""
        return self.test, self.first_target_only, self.target_limits

    def held_out(self) -> Rows:
        """The test rows."""
        return replace(self, test=True)

    def first_target(self) -> Rows:
        """The same rows with only the first of their responses."""
        return replace(self, first_target_only=True) if len(self.targets) > 1 else self

    def within(self, low: float, high: float) -> Rows:
        """Those rows whose one response is from `low` to `high`. The census still counts all."""
        return replace(self, target_limits=(low, high))

    def columns(self, positions: Sequence[int] | Array) -> Rows:
        """The same rows with some of the features. The others are no longer read."""
        chosen = [int(j) for j in positions]
        if chosen == list(range(self.n_features)):
            return self
        features = tuple(self.features[j] for j in chosen)
        if self.functions:
            pick = partial(np.take, indices=chosen, axis=1)
            return replace(self, features=features, functions=(*self.functions, pick))
        stored = self.stored_columns or range(self.n_features)
        return replace(self, features=features, stored_columns=tuple(stored[j] for j in chosen))

    def project(
        self,
        function: Callable[[Array], Array],
        names: Sequence[str],
        *,
        standardized: bool = False,
    ) -> Rows:
        """The same rows with ``function(x)`` as their features. The function goes to workers."""
        features = tuple(map(Variable, names))
        functions = (*self.functions, function)
        return replace(self, features=features, functions=functions, standardized=standardized)

    def scan(
        self,
        summarize: Callable[[RowBlock], Summary],
        merge: Callable[[list[Summary]], Summary],
        *,
        label: str,
        summary_bytes: int = 0,
    ) -> Summary:
        """One pass: summarise each block, and merge. No rows at all is an error."""
        summary: Summary | None = None
        if self._can_settle():
            task = partial(_view_and_summarize, self._view, summarize)
            summary = self.ledger.first_pass(task, merge, label, summary_bytes)
        if summary is not None:
            return summary
        return scan(self.blocks().map(summarize), merge, label=label, summary_bytes=summary_bytes)

    def scan_target(
        self,
        summarize: Callable[[RowBlock], Summary],
        merge: Callable[[list[Summary]], Summary],
        *,
        label: str,
    ) -> Summary:
        """A pass that reads y and the weights alone. It must not use x or the keys."""
        ledger = self.ledger
        readers = {role: r for role, r in ledger.readers.items() if role in ("y", "sample_weight")}
        if self.n_blocks > 1:
            ledger.aligned.hold(readers, "Reading the target")
        if ledger.census is None and ledger.hoping:
            roles = ledger.aligned.blocks(readers, profiled=True)
            blocks = roles.map(partial(_screened, ledger.cleaning))
        else:
            blocks = self._at_hand() or self._marked(readers)
        blocks = blocks.map(replace(self, functions=())._view)
        many = blocks.count > _LEAST_TARGET_TASKS and not blocks.inputs
        if many and ledger.aligned.blocks(readers).in_memory:
            # Blocks are sized for whole rows, so their targets are too short to be worth a merge.
            by_size = _TARGET_ROWS * blocks.count // (self.most_rows or 1)
            length = min(by_size, blocks.count // _LEAST_TARGET_TASKS)
            blocks = blocks.grouped(max(length, 1)).map(_joined_targets)
        return scan(blocks.map(summarize), merge, label=label)

    def scan_after(
        self,
        prepare: Callable[[], Plan],
        summarize: Callable[[Plan, RowBlock], Summary],
        merge: Callable[[list[Summary]], Summary],
        *,
        label: str,
        summary_bytes: int = 0,
    ) -> tuple[Plan, Summary]:
        """A pass that needs a plan, such as slice edges, which `prepare` makes by `scan_target`.

        If no feature is missing, X is read once. Otherwise that read finds the incomplete rows,
        and the plan and the pass are made again without them.
        """
        ledger = self.ledger
        rereads = self.n_blocks > 1 or active_client()
        if self._can_settle() and not ledger.holds_out and rereads:
            ledger.hoping = True
            try:
                plan = prepare()
                task = partial(_view_and_summarize, self._view, partial(summarize, plan))
                if ledger.census is None:
                    summary = ledger.first_pass(task, merge, label, summary_bytes)
                    if summary is not None:
                        return plan, summary
            finally:
                ledger.hoping = False
            ledger.tallies.clear()
        plan = prepare()
        return plan, self.scan(
            partial(summarize, plan), merge, label=label, summary_bytes=summary_bytes
        )

    def blocks(self) -> Blocks[RowBlock]:
        """The blocks themselves, for work that is not a scan."""
        ledger = self.ledger
        if self.stored_columns is None and (blocks := self._at_hand()):
            return blocks.map(self._view)
        ledger.settled()
        readers = {role: reader for role, reader in ledger.readers.items() if role != "test"}
        if self.stored_columns is not None:
            catalog = ledger.aligned.catalogs["X"]
            narrow = catalog.of(catalog.variables[j] for j in self.stored_columns)
            readers["X"] = narrow.reader().with_codes(readers["X"].codes)
        return self._marked(readers).map(self._view)

    @property
    def _view(self) -> Callable[[RowBlock], RowBlock]:
        return partial(_viewed, self.functions, self.first_target_only, self.target_limits)

    def _can_settle(self) -> bool:
        return self.ledger.census is None and self.stored_columns is None and not self.test

    def _at_hand(self) -> Blocks[RowBlock] | None:
        self.ledger.settled()
        block = self.ledger.only_block
        return None if block is None or self.test else Blocks.of(block)

    def _marked(self, readers: dict[str, Any]) -> Blocks[RowBlock]:
        ledger = self.ledger
        census = ledger.settled()
        readers = {role: r.with_codes(ledger.readers[role].codes) for role, r in readers.items()}
        roles = ledger.aligned.blocks(readers)
        if census.n_train == census.n_rows:
            return roles.map(partial(ledger.cleaning.marked, marks=None, test=self.test))
        assert ledger.marks is not None
        return zip_blocks(roles, ledger.marks).map(partial(_pick, ledger.cleaning, self.test))


def _pick(cleaning: Cleaning, test: bool, pair: tuple[Roles, Marks]) -> RowBlock:
    return cleaning.marked(*pair, test)


def _screened(cleaning: Cleaning, roles: Roles) -> RowBlock:
    return cleaning.block(roles, cleaning.screen(roles)[2])


def _joined_targets(blocks: list[RowBlock]) -> RowBlock:
    parts: list[list[Any]] = [[each.y for each in blocks], [each.weight for each in blocks]]
    y, weight = (None if part[0] is None else np.concatenate(part) for part in parts)
    return replace(blocks[0], y=y, weight=weight)


def _viewed(
    functions: Sequence[Callable[[Array], Array]],
    first_target_only: bool,
    target_limits: tuple[float, float] | None,
    block: RowBlock,
) -> RowBlock:
    for function in functions:
        block = replace(block, x=function(block.x))
    if first_target_only and block.y is not None:
        block = replace(block, y=block.y[:, 0].copy())
    if target_limits and block.y is not None:
        inside = (target_limits[0] <= block.y) & (block.y <= target_limits[1])
        block = block if inside.all() else block.take(inside)
    return block


def _view_and_summarize(
    view: Callable[[RowBlock], RowBlock],
    summarize: Callable[[RowBlock], Summary],
    block: RowBlock,
) -> Summary:
    return summarize(view(block))
