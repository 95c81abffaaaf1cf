"""How a source is read: where it is cut into blocks, and the read that settles its codes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from daskdr.catalog.missing import Findings, merge_findings
from daskdr.catalog.reader import Reader, Values
from daskdr.catalog.source import Source, Table
from daskdr.core.arrays import Array
from daskdr.core.storable import storable
from daskdr.engine.blocks import Blocks
from daskdr.engine.scheduling import block_bytes
from daskdr.engine.verbs import scan

Result = TypeVar("Result")

# Keys, slice numbers and the like, which a pass adds to each row.
_WORKING_BYTES = 32
_FEW_BLOCKS = 8


def block_bounds(reads: Iterable[tuple[Source, Sequence[str]]], result_bytes: int = 0) -> Array:
    """The row numbers at which to cut, when these columns of equally long sources are read.

    A result of `result_bytes` for each row sets the size instead, if it is the larger.
    """
    grids: dict[bytes, Array] = {}
    weights: dict[bytes, int] = {}
    row_bytes, n_values = _WORKING_BYTES, 0
    for source, names in reads:
        source.prepare(names)
        n_rows = source.n_rows
        if not source.counted:
            return np.arange(n_rows + 1)
        for name in names:
            column = source.columns[name]
            row_bytes += column.row_bytes
            n_values += column.width or 1
            if (grid := source.chunk_bounds(name)) is not None:
                grids[key := grid.tobytes()] = grid
                weights[key] = weights.get(key, 0) + column.row_bytes
    row_bytes = max(row_bytes, result_bytes)
    # A wide block must have enough rows to be worth its p × p summary.
    target = max(block_bytes() // row_bytes, min(2 * n_values, 8192) * (n_values > 200), 1)
    if n_rows <= target:
        return np.array([0, n_rows])
    count = -(-n_rows // target)
    if count < _FEW_BLOCKS:  # A power of two leaves no thread idle in the last round.
        count = min(1 << (count - 1).bit_length(), n_rows)
    cuts = np.linspace(0, n_rows, count + 1).round().astype(np.int64)
    if not grids:
        return cuts
    grid = np.unique(grids[max(weights, key=weights.__getitem__)])
    shared = reduce(np.intersect1d, grids.values(), grid)
    if np.diff(shared).max() <= max(4 * target, np.diff(grid).max()):
        grid = shared
    if 4 * n_rows >= target * len(grid):
        return grid  # Joining chunks this large would only add a copy.
    return np.unique(grid[np.searchsorted(grid, cuts)])


def read_blocks(
    source: Source, reader: Reader, bounds: Array, *, profiled: bool = False
) -> Blocks[Values]:
    """The blocks of a source under one reader."""
    names = reader.stored or source.narrowest()
    return source.blocks(names, bounds).numbered().map(partial(_read, reader, bounds, profiled))


def settle_codes(
    readers: Mapping[str, Reader],
    read: Callable[[dict[str, Reader], bool], tuple[Mapping[str, Findings], Result]],
    *,
    depends_on_codes: bool = True,
) -> tuple[dict[str, Reader], Mapping[str, Findings], Result]:
    """Read while each block guesses its own codes, and read again only if a guess was wrong.

    ``read(readers, again)`` makes a profiled pass, and returns each reader's findings beside its
    result. Returns the readers with their codes settled, the findings that settled them, and the
    result under those codes.
    """
    findings, result = read(dict(readers), False)
    settled = {
        role: reader.with_codes(reader.codes.settled(findings[role]))
        for role, reader in readers.items()
    }
    if depends_on_codes and not all(each.guessed_right() for each in findings.values()):
        result = read(settled, True)[1]
    return settled, findings, result


@storable
@dataclass(frozen=True)
class CodeScan:
    """The findings about codes, and each block's number of rows."""

    findings: Findings
    lengths: list[int]


def scan_codes(source: Source, reader: Reader, bounds: Array) -> tuple[Reader, CodeScan]:
    """The reader with its codes settled, and what the read found."""

    def read(readers: dict[str, Reader], again: bool) -> tuple[dict[str, Findings], CodeScan]:
        blocks = read_blocks(source, readers["X"], bounds, profiled=True)
        found = scan(blocks.map(_scan_block), _merge, label="Checking the rows")
        return {"X": found.findings}, found

    filtered = reader.where is not None
    readers, findings, found = settle_codes({"X": reader}, read, depends_on_codes=filtered)
    return readers["X"], CodeScan(findings["X"], found.lengths)


def _read(reader: Reader, bounds: Array, profiled: bool, block: tuple[int, Table]) -> Values:
    return reader.read(block[1], int(bounds[block[0]]), profiled=profiled)


def _scan_block(values: Values) -> CodeScan:
    return CodeScan(values.findings, [values.n_rows])


def _merge(parts: list[CodeScan]) -> CodeScan:
    lengths = [length for part in parts for length in part.lengths]
    return CodeScan(merge_findings([part.findings for part in parts]), lengths)
