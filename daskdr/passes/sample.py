"""A bounded, repeatable sample of the rows, for methods that need more than moments."""

from functools import partial

from daskdr.core.sample import Sample, merge_samples
from daskdr.core.strata import RareRows, Strata
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows

_HIGHEST_RANK = 2**64 - 1
_SAMPLE_VALUES, _LEAST_SAMPLE = 2_000_000, 1000


def sample_size(n_features: int, most: int = 10_000, n_values: int = _SAMPLE_VALUES) -> int:
    """How many rows a figure or a median draws on: `most`, or fewer of a wide catalog."""
    return min(most, max(n_values // n_features, _LEAST_SAMPLE))


def sample_rows(rows: Rows, max_rows: int) -> Sample:
    """The `max_rows` rows of least rank, in order of rank, from one read."""
    return _draw(rows, max_rows, None)[0].ordered()


def stratified_sample(rows: Rows, max_rows: int) -> Sample:
    """The same and more of the rows with a rare class, limit, flag, level or gap, from one read.

    Weights undo the excess, in the whole sample and in any leading part of it.
    """
    if rows.most_rows is not None and rows.most_rows <= max_rows:
        return sample_rows(rows, max_rows)
    categories = frozenset(j for j, name in enumerate(rows.names) if name in rows.levels)
    strata = Strata(max_rows // 4, rows.classes is not None, rows.fits_gaps, categories)
    uniform, rare = _draw(rows, max_rows, strata)
    assert rare is not None
    return strata.added_to(uniform, rare, rows.most_rows or 1).ordered()


def sample_block(max_rows: int, block: RowBlock, ceiling: int = _HIGHEST_RANK) -> Sample:
    """One block's share of the sample. Merge with `merge_samples`."""
    return _as_sample(block).least(max_rows, ceiling)


def _draw(rows: Rows, max_rows: int, strata: Strata | None) -> tuple[Sample, RareRows | None]:
    # Ranks are uniform, so blocks can discard nearly all the rows that will not make it.
    ceiling = _HIGHEST_RANK * (max_rows * 3 // 2 + 1000) // max(rows.most_rows or 1, 1)
    for limit in (min(ceiling, _HIGHEST_RANK), _HIGHEST_RANK):
        drawn: tuple[Sample, RareRows | None] = rows.scan(
            partial(_draw_block, max_rows, limit, strata),
            partial(_merge, max_rows, strata),
            label="Drawing the sample",
            summary_bytes=0 if limit < _HIGHEST_RANK else 8 * max_rows * rows.n_features,
        )
        if len(drawn[0]) == min(max_rows, rows.most_rows or 0):
            break
    return drawn


def _as_sample(block: RowBlock) -> Sample:
    return Sample(block.x, block.y, block.weight, block.key, block.rank, block.limit, block.y_error)


def _draw_block(
    max_rows: int, ceiling: int, strata: Strata | None, block: RowBlock
) -> tuple[Sample, RareRows | None]:
    rare = strata.of_block(_as_sample(block)) if strata else None
    return sample_block(max_rows, block, ceiling), rare


def _merge(
    max_rows: int, strata: Strata | None, parts: list[tuple[Sample, RareRows | None]]
) -> tuple[Sample, RareRows | None]:
    rare = strata.merge([each for _, each in parts if each]) if strata else None
    return merge_samples(max_rows, [each for each, _ in parts]), rare
