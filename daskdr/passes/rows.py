"""`Rows`: the clean rows of one fit, and the passes over them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from daskdr.catalog.alignment import Aligned, is_small
from daskdr.catalog.catalog import Catalog
from daskdr.catalog.levels import Label
from daskdr.catalog.missing import Codes
from daskdr.catalog.reader import Reader
from daskdr.catalog.schema import Variable
from daskdr.catalog.units import stored_units
from daskdr.core.arrays import Array
from daskdr.core.quantiles import Tally
from daskdr.core.sample import Sample
from daskdr.core.storable import storable
from daskdr.core.ties import Ties, merge_ties
from daskdr.engine.blocks import Blocks, zip_blocks
from daskdr.engine.scheduling import active_client
from daskdr.engine.verbs import scan
from daskdr.errors import listed, warn
from daskdr.passes.blocks import LIMIT_ROLES, Marks, Roles, RowBlock, RowRules
from daskdr.passes.screening import (
    TARGET_ROLES,
    Pass,
    RowCounts,
    Selection,
    screen_block,
    screen_rows,
)
from daskdr.passes.split import Split

Summary = TypeVar("Summary")
Plan = TypeVar("Plan")

_TARGET_ROWS = 500_000
_LEAST_TARGET_TASKS = 4
_TIE_BUCKETS = 4096
_MOST_COMPARED_VALUES = 2**22
_RARE_TIES = 0.01


@storable
@dataclass(frozen=True)
class Inputs:
    """What a fit was given: enough to find the same columns, and codes, in another catalog."""

    features: tuple[Variable, ...]
    targets: tuple[Variable, ...]
    named: bool
    codes: Codes
    target_codes: Codes
    sample_dims: tuple[str, ...] | None
    classes: Array | None
    n_samples: int
    n_effective: float
    """(Σw)² / Σw²: the number of rows that tests and criteria count."""
    missing_counts: dict[str, int]
    units: dict[str, str] | None = None
    """The unit of each stored column behind the features and the targets, where it has one."""
    levels: dict[str, tuple[Label, ...]] = field(default_factory=dict)
    """The sorted labels of each categorical feature. A row holds the position of its own."""
    fits_gaps: bool = False
    """Whether rows that lack a feature were used, and so whether new ones arrive tagged."""
    gap_counts: dict[str, dict[int, int]] = field(default_factory=dict)
    """For each feature, how many training rows have each kind of gap."""
    upper_limit: Variable | None = None
    lower_limit: Variable | None = None
    y_error: Variable | None = None
    """These three are the columns that qualified the target, if they came from its catalog."""
    positions: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each coordinate, such as a wavelength, where on it some of the features lie."""

    @property
    def names(self) -> list[str]:
        """The names of the features."""
        return [feature.name for feature in self.features]

    def columns(self, positions: Sequence[int] | Array) -> Inputs:
        """The same, for some of the features."""
        return replace(self, features=tuple(self.features[j] for j in positions))


@dataclass
class _Cache:
    """Results that cost a read, which all views of one table share."""

    selection: Selection | None = None
    tallies: dict[Hashable, list[Tally]] = field(default_factory=dict)
    rules: dict[Hashable, RowRules] = field(default_factory=dict)
    """For each view whose equal rows have been judged, the rules of its keys."""


@dataclass(frozen=True)
class Rows:
    """A view of a fit's rows: its training or test part, with chosen or projected columns.

    Only `screen` and the scans read. The first of them to read x also screens the rows, after which
    `selection`, `counts` and `inputs` are known.
    """

    aligned: Aligned
    rules: RowRules
    classes: Array | None
    """The sorted labels of a categorical target."""
    features: tuple[Variable, ...]
    """The columns of `RowBlock.x`."""
    stored_columns: tuple[int, ...] | None = None
    """The positions in X that are read; None for all."""
    functions: tuple[Callable[[Array], Array], ...] = ()
    standardized: bool = False
    """Whether every column of x has mean 0 and variance 1."""
    test: bool = False
    target_position: int | None = None
    """The one response that is seen, if there are several."""
    target_limits: tuple[float, float] | None = None
    presumed_complete: bool = False
    """Whether a pass over the target may precede the screening. See `scan_planned`."""
    blanks: frozenset[str] = frozenset()
    """The columns that are read as constants."""
    completion: Callable[[RowBlock], RowBlock] | None = None
    """Makes ordinary rows of those with limits or errors. It precedes the `functions`."""
    information: float = 1.0
    """The share of their count that the completed rows are worth in tests and criteria."""
    sample: Sample | None = None
    """The rows themselves, if they are only a sample."""
    cache: _Cache = field(default_factory=_Cache)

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
        every = self.variables("y")
        return every if self.target_position is None else (every[self.target_position],)

    def variables(self, role: str) -> tuple[Variable, ...]:
        """What is read for a role, whatever this view takes of it; nothing if it was not given."""
        return self.aligned.readers[role].variables if role in self.aligned.readers else ()

    @property
    def blank_features(self) -> list[int]:
        """The positions of the features that `blanked` made constant."""
        return [j for j, name in enumerate(self.names) if name in self.blanks]

    @property
    def catalog(self) -> Catalog:
        """The catalog of X."""
        return self.aligned.catalogs["X"]

    @property
    def seed(self) -> int:
        """The seed of the row keys."""
        return self.rules.seed

    @property
    def weighted(self) -> bool:
        """Whether rows have weights."""
        return "sample_weight" in self.aligned.readers

    @property
    def grouped(self) -> bool:
        """Whether keys come from groups."""
        return "groups" in self.aligned.readers

    @property
    def has_limits(self) -> bool:
        """Whether blocks carry `limit`."""
        return not (self.completion or self.aligned.readers.keys().isdisjoint(LIMIT_ROLES))

    @property
    def has_errors(self) -> bool:
        """Whether blocks carry `y_error`."""
        return "y_error" in self.aligned.readers and not self.completion

    @property
    def fits_gaps(self) -> bool:
        """Whether x may hold gaps."""
        return self.catalog.tags_gaps and not self.functions

    @property
    def levels(self) -> dict[str, tuple[Label, ...]]:
        """The sorted labels of each categorical feature."""
        known = {} if self.functions else self.catalog.levels
        return {name: known[name] for name in self.names if name in known}

    @property
    def n_blocks(self) -> int:
        """The number of blocks. A pass over one block runs inline, and reads nothing again."""
        return self.aligned.n_blocks if self.sample is None else 1

    @property
    def most_rows(self) -> int | None:
        """An upper bound on the number of rows; exact once they are screened."""
        if self.cache.selection:
            return self.counts.n_test if self.test else self.counts.n_train
        return self.catalog.source.n_rows if self.catalog.source.counted else None

    @property
    def selection(self) -> Selection:
        """The outcome of the screening, which must have run."""
        if self.cache.selection is None:
            raise RuntimeError("The rows are not screened yet: scan them, or call `screen`.")
        return self.cache.selection

    @property
    def counts(self) -> RowCounts:
        """The counts of used, dropped and held-out rows."""
        return self.selection.counts

    @cached_property
    def inputs(self) -> Inputs:
        """What a model fitted on these rows keeps about them."""
        selection, counts, source = self.selection, self.counts, self.catalog.source
        gaps = selection.gap_counts if self.fits_gaps else {}
        catalogs = self.aligned.catalogs
        qualifiers: dict[str, Any] = {
            role: self.variables(role)[0]
            for role in (*LIMIT_ROLES, "y_error")
            if role in catalogs and catalogs[role].source is catalogs["y"].source
        }
        return Inputs(
            features=self.features,
            targets=self.targets,
            named=source.named and not self.functions,
            codes=Codes(elsewhere=()) if self.functions else selection.codes("X"),
            target_codes=selection.codes("y"),
            sample_dims=source.layout.dims if source.layout else None,
            classes=self.classes,
            n_samples=counts.n_train,
            n_effective=self.information * counts.weight**2 / counts.squared_weight,
            missing_counts=selection.missing_counts,
            levels=self.levels,
            fits_gaps=self.fits_gaps,
            gap_counts={name: gaps[name] for name in self.names if name in gaps},
            **qualifiers,
            positions=self.catalog.schema.positions(self.features),
            units={
                name: unit
                for role, catalog in self.aligned.catalogs.items()
                if role in ("X", "y")
                for name, unit in stored_units(catalog.schema, catalog.variables).items()
            },
        )

    @property
    def target_view(self) -> Hashable:
        """The same for all views whose responses are the same."""
        return self.test, self.target_position, self.target_limits, self.completion

    def held_out(self) -> Rows:
        """The test rows."""
        return replace(self, test=True)

    def one_target(self, position: int = 0) -> Rows:
        """The same rows with only one of the responses that are read."""
        return replace(self, target_position=position) if len(self.variables("y")) > 1 else self

    def within(self, low: float, high: float) -> Rows:
        """Those rows whose one response is from `low` to `high`. The counts still include all."""
        return replace(self, target_limits=(low, high))

    def columns(self, positions: Sequence[int] | Array) -> Rows:
        """The same rows with some of the features. The others are no longer read."""
        chosen = [int(j) for j in positions]
        if chosen == list(range(self.n_features)):
            return self
        features = tuple(self.features[j] for j in chosen)
        if self.functions or self.completion:
            pick = partial(np.take, indices=chosen, axis=1)
            return replace(self, features=features, functions=(*self.functions, pick))
        stored = self.stored_columns or range(self.n_features)
        return replace(self, features=features, stored_columns=tuple(stored[j] for j in chosen))

    def of_sample(self, sample: Sample, *, gaps: bool = True) -> Rows:
        """Only a `sample` of these rows, which passes then take from memory.

        Without `gaps`, the sample has none and a model of it expects none.
        """
        weight = np.ones(len(sample)) if sample.weight is None else sample.weight
        sums = {"weight": weight.sum(), "squared_weight": weight @ weight}
        counts = replace(self.counts, n_train=len(sample), n_test=0, **sums)
        cache = _Cache(replace(self.selection, counts=counts))
        aligned = (
            self.aligned
            if gaps
            else self.aligned.with_role("X", replace(self.catalog, tags_gaps=False))
        )
        return replace(self, aligned=aligned, sample=sample, test=False, cache=cache)

    def announce_zeros(self) -> None:
        """Say where a 0 that lies beyond a gap is data. A model of gaps needs no such word."""
        zeros = self.selection.piled_target_zeros if self.fits_gaps else self.selection.lone_zeros
        if named := [
            f"{name} ({n:,} rows)"
            for name, n in zeros.items()
            if n > 1 and name not in self.catalog.filter_sources
        ]:
            warn(
                f"Kept 0 as a real value, though it lies apart, in {listed(named)}. If it stands "
                "for a missing value, make it NaN, or give it to open_catalog as `missing`."
            )

    def blanked(self, constants: Mapping[str, float]) -> Rows:
        """With these features and side columns made constant, and every feature in its place.

        The rows are to be screened anew, and gaps in those columns then cost none of them.
        A row that was held out still is.
        """
        aligned = self.aligned
        for role in aligned.catalogs.keys() & {"X", "side"}:
            catalog = aligned.catalogs[role]
            variables = (
                Variable(each.name, repr(float(constants[each.name])))
                if each.name in constants
                else each
                for each in catalog.variables
            )
            aligned = aligned.with_role(role, catalog.of(variables))
        return replace(self, aligned=aligned, blanks=self.blanks.union(constants), cache=_Cache())

    def completed(self, step: Callable[[RowBlock], RowBlock], information: float) -> Rows:
        """The rows that `step` makes of this view's blocks, free of limits and errors."""
        completion = partial(_in_turn, self._view, step)
        return replace(self, completion=completion, information=information, functions=())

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

    def screen(self) -> Selection:
        """The selection, from a read of its own if no pass has made it."""
        if self.cache.selection is None:
            self.cache.selection, _ = screen_rows(self.aligned, self.rules)
        return self.cache.selection

    def scan(
        self,
        summarize: Callable[[RowBlock], Summary],
        merge: Callable[[list[Summary]], Summary],
        *,
        label: str,
        summary_bytes: int = 0,
    ) -> Summary:
        """One pass: summarise each block, and merge. No rows at all is an error."""
        if self.sample is not None:
            return merge([summarize(self._view(self._sampled_block(self.sample)))])
        work = Pass(summarize, merge, label, summary_bytes)
        watched = _watched(self._view, work)
        return self._under_right_keys(work, *(self._while_screening(watched) or self._run(watched)))

    def scan_target(
        self,
        summarize: Callable[[RowBlock], Summary],
        merge: Callable[[list[Summary]], Summary],
        *,
        label: str,
    ) -> Summary:
        """A pass that reads y, its limits and errors, and the weights. It must not use the keys."""
        if self.completion:  # A completed target depends on x.
            return self.scan(summarize, merge, label=label)
        if self.sample is not None:
            return replace(self, functions=()).scan(summarize, merge, label=label)
        return scan(self._target_blocks().map(summarize), merge, label=label)

    def can_hold_target(self) -> bool:
        """Whether the target is several blocks in this process, and small enough to be copied."""
        if self.n_blocks == 1 or self.completion or not self._target_blocks().in_memory:
            return False
        n_values = (self.most_rows or math.inf) * len(self.targets) * (1 + self.weighted)
        return is_small(8 * n_values)

    def scan_planned(
        self,
        make_plan: Callable[[Rows], Plan],
        summarize: Callable[[Plan, RowBlock], Summary],
        merge: Callable[[list[Summary]], Summary],
        *,
        label: str,
        summary_bytes: int = 0,
    ) -> tuple[Plan, Summary]:
        """A pass that needs a plan, such as slice edges, which is made by `scan_target`.

        The plan first presumes that no feature is missing, and then X is read once. If that read
        finds otherwise, the plan and the pass are made again without the incomplete rows.
        """
        holds_out = self.rules.test_fraction or "test" in self.aligned.readers
        presumes = self._may_screen and not holds_out and (self.n_blocks > 1 or active_client())
        plan = make_plan(replace(self, presumed_complete=True) if presumes else self)
        if presumes and self._may_screen:  # Planning may itself have screened the rows.
            first = Pass(partial(summarize, plan), merge, label, summary_bytes, True)
            if (found := self._while_screening(_watched(self._view, first))) is not None:
                return plan, self._under_right_keys(first, *found)
            self.cache.tallies.clear()
            plan = make_plan(self)
        summary = self.scan(
            partial(summarize, plan), merge, label=label, summary_bytes=summary_bytes
        )
        return plan, summary

    @property
    def _view(self) -> Callable[[RowBlock], RowBlock]:
        view = partial(_viewed, self.functions, self.target_position, self.target_limits)
        return partial(_in_turn, self.completion, view) if self.completion else view

    @property
    def _may_screen(self) -> bool:
        return self.cache.selection is None and self.stored_columns is None and not self.test

    def _while_screening(
        self, first: Pass[tuple[Summary, Ties | None]]
    ) -> tuple[Summary, Ties | None] | None:
        if not self._may_screen:
            return None
        self.cache.selection, summary = screen_rows(self.aligned, self.rules, first)
        # Keys from values are of no use once the columns prove to allow few rows.
        return (
            None
            if summary and summary[1] and self.selection.rules.numbered is not None
            else summary
        )

    def _run(self, work: Pass[Summary]) -> Summary:
        summaries = self._blocks().map(work.summarize)
        return scan(summaries, work.merge, label=work.label, summary_bytes=work.summary_bytes)

    @property
    def _key_rules(self) -> RowRules:
        return self.cache.rules.get((self.stored_columns, self.test), self.selection.rules)

    def _under_right_keys(
        self, work: Pass[Summary], summary: Summary, ties: Ties | None
    ) -> Summary:
        """A pass that used keys took equal rows for copies. It is made again if they are not."""
        rules, view = self._key_rules, (self.stored_columns, self.test)
        if ties is None or rules.numbered is not None or view in self.cache.rules:
            return summary
        numbered = ties.common()
        if ties.repeated_share > _RARE_TIES:
            width = len(self.stored_columns or self.variables("X")) + len(self.variables("y"))
            n_buckets = min(_TIE_BUCKETS, 1 << (_MOST_COMPARED_VALUES // width).bit_length())
            compare = Pass(partial(_ties_with_values, n_buckets), merge_ties, "Looking for copies")
            numbered |= self._run(compare._replace(summary_bytes=4 * width * n_buckets)).by_chance()
        self.cache.rules[view] = replace(rules, numbered=numbered) if numbered.any() else rules
        return self._run(_watched(self._view, work))[0] if numbered.any() else summary

    def _blocks(self) -> Blocks[RowBlock]:
        if self.stored_columns is None and (blocks := self._at_hand()):
            return blocks
        readers = {role: each for role, each in self.aligned.readers.items() if role != "test"}
        if self.stored_columns is not None:
            narrow = self.catalog.of(self.catalog.variables[j] for j in self.stored_columns)
            readers["X"] = narrow.reader()
        return self._marked(readers)

    def _target_blocks(self) -> Blocks[RowBlock]:
        aligned = self.aligned
        readers = {role: each for role, each in aligned.readers.items() if role in TARGET_ROLES}
        if self.n_blocks > 1:
            aligned.hold(readers, "Reading the target")
        if self.presumed_complete and not self.cache.selection:
            blocks = aligned.blocks(readers, profiled=True).map(partial(_screened, self.rules))
        else:
            blocks = self._at_hand() or self._marked(readers)
        blocks = blocks.map(partial(_viewed, (), self.target_position, self.target_limits))
        many = blocks.count > _LEAST_TARGET_TASKS and not blocks.inputs
        if not (many and aligned.blocks(readers).in_memory):
            return blocks
        # Blocks are sized for whole rows, so their targets are too short to be worth a merge.
        by_size = _TARGET_ROWS * blocks.count // (self.most_rows or 1)
        length = max(min(by_size, blocks.count // _LEAST_TARGET_TASKS), 1)
        runs = (*range(0, blocks.count, length), blocks.count)
        return replace(blocks, runs=runs).by_run().map(list).map(_joined_targets)

    def _sampled_block(self, sample: Sample) -> RowBlock:
        x = sample.x if self.stored_columns is None else sample.x[:, self.stored_columns]
        keys = sample.key, sample.rank
        return RowBlock(
            x, sample.y, sample.weight, None, lambda: keys, sample.limit, sample.y_error
        )

    def _at_hand(self) -> Blocks[RowBlock] | None:
        block = self.screen().only_block
        own_keys = self._key_rules.numbered is self.selection.rules.numbered
        return None if block is None or self.test or not own_keys else Blocks.of(block)

    def _marked(self, readers: dict[str, Reader]) -> Blocks[RowBlock]:
        selection = self.screen()
        readers = {role: r.with_codes(selection.readers[role].codes) for role, r in readers.items()}
        roles = self.aligned.blocks(readers)
        if selection.counts.n_train == selection.counts.n_rows:
            return roles.map(partial(self._key_rules.marked, marks=None, test=self.test))
        return zip_blocks(roles, selection.marks).map(partial(_pick, self._key_rules, self.test))


def _pick(rules: RowRules, test: bool, pair: tuple[Roles, Marks]) -> RowBlock:
    return rules.marked(*pair, test)


def _screened(rules: RowRules, roles: Roles) -> RowBlock:
    return rules.block(roles, screen_block(rules, Split(), roles)[2])


def _joined_targets(blocks: list[RowBlock]) -> RowBlock:
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in blocks])
        for name in ("x", "y", "weight", "limit", "y_error")
        if getattr(blocks[0], name) is not None
    }
    return replace(blocks[0], **joined)


def _in_turn(
    first: Callable[[RowBlock], RowBlock], second: Callable[[RowBlock], RowBlock], block: RowBlock
) -> RowBlock:
    return second(first(block))


def _viewed(
    functions: Sequence[Callable[[Array], Array]],
    target_position: int | None,
    target_limits: tuple[float, float] | None,
    block: RowBlock,
) -> RowBlock:
    for function in functions:
        block = replace(block, x=function(block.x))
    if target_position is not None and block.y is not None and block.y.ndim > 1:
        block = replace(block, y=block.y[:, target_position].copy())
    if target_limits and block.y is not None:
        inside = (target_limits[0] <= block.y) & (block.y <= target_limits[1])
        block = block if inside.all() else block.take(inside)
    return block


def _watched(
    view: Callable[[RowBlock], RowBlock], work: Pass[Summary]
) -> Pass[tuple[Summary, Ties | None]]:
    """The pass over a view, which also counts equal keys if it uses any."""
    summarize = partial(_summary_and_ties, view, work.summarize)
    merge = partial(_merge_with_ties, work.merge)
    return Pass(summarize, merge, work.label, work.summary_bytes, work.presumes_complete)


def _summary_and_ties(
    view: Callable[[RowBlock], RowBlock], summarize: Callable[[RowBlock], Summary], block: RowBlock
) -> tuple[Summary, Ties | None]:
    summary = summarize(view(block))
    return summary, Ties.of(block.rank, _TIE_BUCKETS) if block.keys else None


def _merge_with_ties(
    merge: Callable[[list[Summary]], Summary], parts: list[tuple[Summary, Ties | None]]
) -> tuple[Summary, Ties | None]:
    ties = [each for _, each in parts if each]
    return merge([summary for summary, _ in parts]), merge_ties(ties) if ties else None


def _ties_with_values(n_buckets: int, block: RowBlock) -> Ties:
    values = block.x if block.y is None else np.column_stack([block.x, block.y])
    return Ties.of(block.rank, n_buckets, values)
