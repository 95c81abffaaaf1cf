"""One read that tells what each column is like, for `inspect` and the default column list."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.expression import is_missing
from daskdr.catalog.levels import count_labels
from daskdr.catalog.missing import Codes, Findings, merge_findings
from daskdr.catalog.reader import Reader, Values
from daskdr.catalog.scanning import read_blocks, settle_codes
from daskdr.core.arrays import Array
from daskdr.core.extremes import extremes
from daskdr.core.keys import scramble
from daskdr.core.sample import Sample, merge_samples
from daskdr.core.storable import storable
from daskdr.engine.blocks import Blocks
from daskdr.engine.verbs import scan

_SAMPLE_ROWS = 5000
_SAMPLE_VALUES = 2_000_000


@storable
@dataclass(frozen=True)
class ColumnScan:
    """Counts and ranges of scalar numeric columns, and two samples of their rows."""

    n_rows: int
    n_missing: Array
    low: Array
    high: Array
    findings: Findings
    sample: Sample
    """Values, with NaN for what is missing. Keys are row numbers."""
    n_holed: int
    """The number of rows that lack some value."""
    holed: Sample
    """Which values a sample of those rows lack."""

    def patterns(self) -> tuple[Array, Array]:
        """Which values rows lack, and about how many rows each such pattern stands for."""
        gaps = np.vstack([np.zeros((1, len(self.low)), bool), self.holed.x])
        counts = np.full(len(gaps), self.n_holed / max(len(self.holed), 1))
        counts[0] = self.n_rows - self.n_holed
        return gaps, counts


def scan_columns(catalog: Catalog, *, most_blocks: int | None = None) -> tuple[ColumnScan, Codes]:
    """What the columns are like, and their codes. `most_blocks` limits the blocks read."""
    bounds = catalog.bounds()
    size = int(np.clip(_SAMPLE_VALUES // max(len(catalog.variables), 1), 100, _SAMPLE_ROWS))

    def read(readers: dict[str, Reader], again: bool) -> tuple[dict[str, Findings], ColumnScan]:
        blocks = _spaced(
            catalog, read_blocks(catalog.source, readers["X"], bounds, profiled=True), most_blocks
        )
        scanned = scan(
            blocks.map(partial(_count_block, size)),
            partial(_merge, size),
            label="Examining the columns",
            summary_bytes=9 * size * len(catalog.variables),
        )
        return {"X": scanned.findings}, scanned

    readers, findings, scanned = settle_codes({"X": catalog.reader()}, read)
    return replace(scanned, findings=findings["X"]), readers["X"].codes


def scan_labels(catalog: Catalog, most_labels: int, most_blocks: int | None) -> list[Counter[str]]:
    """How often each label occurs in each text column, until it has over `most_labels`."""
    blocks = _spaced(catalog, catalog.blocks(catalog.bounds()), most_blocks)
    counts = blocks.map(partial(_count_labels, most_labels, _SAMPLE_ROWS if most_blocks else None))
    return scan(counts, partial(_merge_labels, most_labels), label="Examining the text columns")


def count_incomplete(catalog: Catalog) -> Array:
    """For each column, text or vector, the number of rows in which it lacks something."""
    counts = catalog.blocks(catalog.bounds()).map(_count_incomplete)
    return scan(counts, partial(np.sum, axis=0), label="Counting missing values")


def _spaced(catalog: Catalog, blocks: Blocks[Values], most: int | None) -> Blocks[Values]:
    # A filter may pass the rows of only a few blocks.
    if not most or blocks.count <= most or blocks.inputs or catalog.where:
        return blocks
    # The ends of a sorted catalog are unusual, so each stretch is judged by its middle.
    return blocks.take(((np.arange(most) + 0.5) * blocks.count / most).astype(int).tolist())


def _count_labels(most_labels: int, most_rows: int | None, values: Values) -> list[Counter[str]]:
    step = values.n_rows // most_rows + 1 if most_rows else 1
    counts = [count_labels(column[::step]) for column in values.columns().values()]
    return _merge_labels(
        most_labels, [[Counter({str(k): n * step for k, n in each.items()}) for each in counts]]
    )


def _merge_labels(most: int, parts: list[list[Counter[str]]]) -> list[Counter[str]]:
    merged = (sum(counts, Counter[str]()) for counts in zip(*parts, strict=True))
    return [Counter(dict(each.most_common(most + 1))) for each in merged]


def _count_block(size: int, values: Values) -> ColumnScan:
    matrix, gaps, numbers = values.matrix(), values.gaps(), values.row_numbers()
    ranks = scramble(numbers, 0)
    if gaps is None:
        gaps, holed = np.broadcast_to(False, matrix.shape), np.zeros(0, int)
    else:
        holed = np.flatnonzero(gaps.any(axis=1))
        matrix = np.where(gaps, np.nan, matrix)
    low, high, n_missing = extremes(matrix)
    sample = Sample(matrix, None, None, numbers, ranks).least(size)
    return ColumnScan(
        len(matrix),
        n_missing,
        low,
        high,
        values.findings,
        replace(sample, x=sample.x.astype(float)),
        len(holed),
        Sample(gaps[holed], None, None, numbers[holed], ranks[holed]).least(size),
    )


def _merge(size: int, parts: list[ColumnScan]) -> ColumnScan:
    return ColumnScan(
        sum(part.n_rows for part in parts),
        np.sum([part.n_missing for part in parts], axis=0),
        np.min([part.low for part in parts], axis=0),
        np.max([part.high for part in parts], axis=0),
        merge_findings([part.findings for part in parts]),
        merge_samples(size, [part.sample for part in parts]),
        sum(part.n_holed for part in parts),
        merge_samples(size, [part.holed for part in parts]),
    )


def _count_incomplete(values: Values) -> Array:
    gaps = map(is_missing, values.columns().values())
    return np.array([np.count_nonzero(g.any(axis=1) if g.ndim == 2 else g) for g in gaps])
