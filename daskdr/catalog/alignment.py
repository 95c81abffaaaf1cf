"""Several catalogs that describe the same rows, read side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from daskdr.catalog.catalog import Catalog, as_catalog
from daskdr.catalog.missing import Codes, Findings, merge_findings
from daskdr.catalog.reader import Reader, Values
from daskdr.catalog.scanning import block_bounds, settle_codes
from daskdr.catalog.source import Table
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks, zip_blocks
from daskdr.engine.scheduling import active_client, block_bytes
from daskdr.engine.verbs import collect, scan
from daskdr.errors import InputError

Result = TypeVar("Result")

_HELD_BLOCKS = 2


class Aligned:
    """Catalogs by role, cut into corresponding blocks. The first one sets the cuts.

    Catalogs over one source share its reads.
    """

    def __init__(self, catalogs: Mapping[str, Catalog], verbatim: Sequence[str] = ()) -> None:
        self.catalogs = dict(catalogs)
        (first, leader), *_ = catalogs.items()
        others = [role for role, catalog in catalogs.items() if not _same_cuts(catalog, leader)]
        self.catalogs.update({role: _with_known_rows(catalogs[role]) for role in others})
        self.readers = {
            role: catalog.reader(verbatim=role in verbatim)
            for role, catalog in self.catalogs.items()
        }
        alike = {role: reader for role, reader in self.readers.items() if role not in others}
        bounds = block_bounds(
            (self.catalogs[roles[0]].source, names) for roles, names in self._reads(alike)
        )
        self.bounds = dict.fromkeys(alike, bounds)
        if others:
            kept = np.cumsum([0, *leader.counted(bounds)[1]])
            for role in others:
                _require_equal({first: kept[-1], role: self.catalogs[role].source.n_rows})
                self.bounds[role] = kept
        self.n_blocks = len(bounds) - 1
        self._held: dict[int, list[Table]] = {}

    def with_role(self, role: str, catalog: Catalog) -> Aligned:
        """With a role, new or replaced, whose columns are of the first catalog's table."""
        other = copy(self)
        other.catalogs = self.catalogs | {role: catalog}
        other.readers = self.readers | {role: catalog.reader()}
        other.bounds = self.bounds | {role: next(iter(self.bounds.values()))}
        return other

    def scan(
        self,
        role: str,
        reader: Reader,
        summarize: Callable[[Values], Result],
        merge: Callable[[list[Result]], Result],
        *,
        label: str,
    ) -> Result:
        """A pass over some columns of one role, under the codes that all their rows show."""

        def read(readers: dict[str, Reader], again: bool) -> tuple[dict[str, Findings], Result]:
            pairs = self.blocks(readers, profiled=True).map(partial(_with_findings, summarize))
            findings, result = scan(pairs, partial(_merge_with_findings, merge), label=label)
            return {role: findings}, result

        return settle_codes({role: reader}, read)[2]

    def hold(self, readers: Mapping[str, Reader], label: str) -> None:
        """Read the columns of these roles once for all passes, if they take little memory."""
        for roles, names in self._reads(readers):
            source, bounds = self.catalogs[roles[0]].source, self.bounds[roles[0]]
            if source.in_memory or id(source) in self._held or active_client():
                continue
            blocks = partial(source.blocks, names or source.narrowest(), bounds)
            n_bytes = source.n_rows * sum(source.columns[name].row_bytes for name in names)
            if self.n_blocks == 1:
                self._held[id(source)] = collect(blocks(), label=label)
            elif source.counted and is_small(n_bytes):
                self._held[id(source)] = collect(blocks().map(_compact), label=label)

    def blocks(
        self, readers: Mapping[str, Reader], *, profiled: bool = False
    ) -> Blocks[dict[str, Values]]:
        """For each block, the values of each role that has a reader here."""
        if self.n_blocks == 1:
            self.hold(self.readers, "Reading the rows")
        reads = self._reads(readers)
        tables = [self._stored(roles[0], names) for roles, names in reads]
        role_reads = [
            (role, k, readers[role], self.bounds[role])
            for k, (roles, _) in enumerate(reads)
            for role in roles
        ]
        return zip_blocks(*tables).numbered().map(partial(_read_roles, role_reads, profiled))

    def _reads(self, readers: Mapping[str, Reader]) -> list[tuple[list[str], list[str]]]:
        """For each source, the roles that it serves and the stored columns that they need."""
        by_source: dict[int, list[str]] = {}
        for role in readers:
            by_source.setdefault(id(self.catalogs[role].source), []).append(role)
        return [
            (roles, list(dict.fromkeys(name for role in roles for name in readers[role].stored)))
            for roles in by_source.values()
        ]

    def _stored(self, role: str, names: Sequence[str]) -> Blocks[Table]:
        source, bounds = self.catalogs[role].source, self.bounds[role]
        names = names or source.narrowest()
        if not (held := self._held.get(id(source))):
            return source.blocks(names, bounds)
        if not (others := [name for name in names if name not in held[0]]):
            return Blocks.of(*held)
        return zip_blocks(source.blocks(others, bounds), Blocks.of(*held)).map(_joined)


def is_small(n_bytes: float) -> bool:
    """Whether so much may be held in this process from one pass to the next."""
    return n_bytes <= _HELD_BLOCKS * block_bytes()


def _with_findings(
    summarize: Callable[[Values], Result], roles: dict[str, Values]
) -> tuple[Findings, Result]:
    (values,) = roles.values()
    return values.findings, summarize(values)


def _merge_with_findings(
    merge: Callable[[list[Result]], Result], parts: list[tuple[Findings, Result]]
) -> tuple[Findings, Result]:
    findings, results = zip(*parts, strict=True)
    return merge_findings(findings), merge(list(results))


def _compact(table: Table) -> Table:
    """Copies, since a view would keep alive the whole rows that it was cut from."""
    return {name: values.copy(order="K") for name, values in table.items()}


def _joined(tables: tuple[Table, Table]) -> Table:
    return tables[0] | tables[1]


def _same_cuts(catalog: Catalog, leader: Catalog) -> bool:
    ours, theirs = catalog.source, leader.source
    if catalog.where != leader.where:
        return False
    return ours is theirs or (
        (ours.counted, ours.n_rows) == (theirs.counted, theirs.n_rows)
        and (catalog.where is None or ours.label == theirs.label)
    )


def _with_known_rows(catalog: Catalog) -> Catalog:
    """The catalog over a source that can be cut at any of the rows that it keeps."""
    if catalog.where is None and catalog.source.counted:
        # A copy, so that it shares no read with a role that is cut elsewhere.
        return replace(catalog, source=copy(catalog.source))
    clean = as_catalog(catalog.to_dask(), "X")
    clean.source.named = catalog.source.named
    return replace(clean, codes=Codes(elsewhere=()))


def _read_roles(
    role_reads: list[tuple[str, int, Reader, Array]],
    profiled: bool,
    block: tuple[int, tuple[Table, ...]],
) -> dict[str, Values]:
    number, tables = block
    values = {
        role: reader.read(tables[k], int(bounds[number]), profiled=profiled)
        for role, k, reader, bounds in role_reads
    }
    _require_equal({role: each.n_rows for role, each in values.items()}, f" in block {number}")
    return values


def _require_equal(lengths: Mapping[str, int], place: str = "") -> None:
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{role} has {length:,} rows" for role, length in lengths.items())
        raise InputError(f"The inputs have unequal lengths{place}: {listed}.")
