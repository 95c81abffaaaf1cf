"""A bounded, repeatable sample of the rows, for methods that need more than moments."""

from functools import partial
from typing import TypeAlias

from daskdr.core.sample import Sample, merge_samples
from daskdr.core.strata import RareRows, Strata
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows

_Drawn: TypeAlias = tuple[Sample, RareRows | None, Sample | None]
"""The sample, and if they were asked for, the rare rows and the sample of the test rows."""

_HIGHEST_RANK = 2**64 - 1
_SAMPLE_VALUES, _LEAST_SAMPLE = 2_000_000, 1000


def sample_size(n_features: int, most: int = 10_000, n_values: int = _SAMPLE_VALUES) -> int:
    """How many rows a figure or a median draws on: `most`, or fewer of a wide catalog."""
    return min(most, max(n_values // n_features, _LEAST_SAMPLE))


def sample_rows(rows: Rows, max_rows: int) -> Sample:
    """The `max_rows` rows of least rank, in order of rank, from one read."""
    return _draw(rows, max_rows, None)[0].ordered()


def sample_both_parts(rows: Rows, max_rows: int) -> tuple[Sample, Sample | None]:
    """`sample_rows` of newly opened rows, and of their test rows if they have any.

    One read serves both, if it is the one that screens the rows.
    """
    training, _, held_out = _draw(rows, max_rows, None, with_test=True)
    if not rows.counts.n_test:
        return training.ordered(), None
    held_out = sample_rows(rows.held_out(), max_rows) if held_out is None else held_out.ordered()
    return training.ordered(), held_out


def stratified_sample(rows: Rows, max_rows: int) -> Sample:
    """The same and more of the rows with a rare class, limit, flag, level or gap, from one read.

    Weights undo the excess, in the whole sample and in any leading part of it.
    """
    if rows.most_rows is not None and rows.most_rows <= max_rows:
        return sample_rows(rows, max_rows)
    categories = frozenset(j for j, name in enumerate(rows.names) if name in rows.levels)
    strata = Strata(max_rows // 4, rows.classes is not None, rows.fits_gaps, categories)
    uniform, rare, _ = _draw(rows, max_rows, strata)
    assert rare is not None
    return strata.added_to(uniform, rare, rows.most_rows or 1).ordered()


def sample_block(max_rows: int, block: RowBlock, ceiling: int = _HIGHEST_RANK) -> Sample:
    """One block's share of the sample. Merge with `merge_samples`."""
    return _as_sample(block).least(max_rows, ceiling)


def _draw(rows: Rows, max_rows: int, strata: Strata | None, with_test: bool = False) -> _Drawn:
    # Ranks are uniform, so blocks can discard nearly all the rows that will not make it.
    ceiling = _HIGHEST_RANK * (max_rows * 3 // 2 + 1000) // max(rows.most_rows or 1, 1)
    for limit in (min(ceiling, _HIGHEST_RANK), _HIGHEST_RANK):
        is_small = limit < _HIGHEST_RANK and not with_test
        drawn: _Drawn = rows.scan(
            partial(_draw_block, max_rows, limit, strata, with_test),
            partial(_merge, max_rows, strata),
            label="Drawing the sample",
            summary_bytes=0 if is_small else 8 * max_rows * rows.n_features,
        )
        if len(drawn[0]) == min(max_rows, rows.most_rows or 0):
            break
    return drawn


def _as_sample(block: RowBlock) -> Sample:
    return Sample(block.x, block.y, block.weight, block.key, block.rank, block.limit, block.y_error)


def _draw_block(
    max_rows: int, ceiling: int, strata: Strata | None, with_test: bool, block: RowBlock
) -> _Drawn:
    rare = strata.of_block(_as_sample(block)) if strata else None
    test = sample_block(max_rows, block.held_out()) if with_test and block.held_out else None
    return sample_block(max_rows, block, ceiling), rare, test


def _merge(max_rows: int, strata: Strata | None, parts: list[_Drawn]) -> _Drawn:
    rare = strata.merge([each for _, each, _ in parts if each]) if strata else None
    tests = [each for _, _, each in parts if each is not None]
    test = merge_samples(max_rows, tests) if tests else None
    return merge_samples(max_rows, [each for each, _, _ in parts]), rare, test
