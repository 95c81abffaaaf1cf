"""The levels of a categorical predictor, and each row's level as a number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from daskdr.core.arrays import Array
from daskdr.errors import ColumnError, listed, option, warn

Label: TypeAlias = str | int | float

MAX_LEVELS = 1000
UNSEEN = -1
"""The number of a level that the training rows lacked."""


def level_numbers(values: Array, levels: Sequence[Label]) -> Array:
    """The position of each value among `levels`, as floats: `UNSEEN` if absent, NaN for a null."""
    # Compared as text, since a CSV file may have only numbers where the training rows had text.
    number_of = {str(label): k for k, label in enumerate(levels)}
    places, labels = _factorized(values)
    numbers = [np.nan if each == "" else number_of.get(str(each), UNSEEN) for each in labels]
    return np.asarray(np.array([*numbers, np.nan])[places])


def count_labels(values: Array) -> dict[Label, int]:
    """How many rows have each label. Nulls are left out."""
    places, labels = _factorized(values)
    counts: Counter[Label] = Counter()
    for label, count in zip(labels, np.bincount(places + 1)[1:].tolist(), strict=True):
        counts[label] += count
    del counts[""]
    return counts


def require_few_levels(name: str, counts: dict[Label, int]) -> None:
    """Refuse a column with more levels than the limit."""
    if len(counts) > MAX_LEVELS:
        refuse_numbers_as_text(name, counts)
        raise ColumnError(
            f"{name!r} has over {MAX_LEVELS:,} levels, which is the limit for a category. "
            "Leave it out, or join its rare levels."
        )


def refuse_numbers_as_text(name: str, counts: dict[Label, int]) -> None:
    """Refuse text that mostly spells numbers: it is a measurement with some words in it."""
    texts = {label: count for label, count in counts.items() if isinstance(label, str)}
    if looks_like_numbers(texts):
        words = listed(repr(label) for label in sorted(texts) if not _is_number(label))
        raise ColumnError(
            f"{name!r} holds text that mostly looks like numbers, so it cannot be a predictor. "
            f"Store it as numbers{f', without {words}' if words else ''}; or, if those are a few "
            f"labels, pass {option('categorical', [name])}."
        )


def looks_like_numbers(counts: dict[str, int]) -> bool:
    """Whether most of the rows behind these counts of labels spell a number."""
    return 2 * sum(n for label, n in counts.items() if _is_number(label)) > sum(counts.values())


def sorted_levels(name: str, counts: dict[Label, int]) -> tuple[Label, ...]:
    """The levels in order. Those that differ only in case stay apart, and are named."""
    levels = tuple(sorted(counts))
    folded = Counter(str(label).casefold() for label in levels)
    if alike := sorted((str(x) for x in levels if folded[str(x).casefold()] > 1), key=str.casefold):
        warn(
            f"In {name!r}, labels that differ only in case are kept as separate levels: "
            f"{listed(map(repr, alike), 12)}."
        )
    return levels


def _factorized(values: Array) -> tuple[Array, list[Label]]:
    """Each row's place among the distinct labels, or -1 for None, NaN and what is masked."""
    import pandas as pd

    present = ~np.ma.getmaskarray(values)
    places = np.full(len(values), -1)
    places[present], distinct = pd.factorize(np.ma.getdata(values)[present])
    return places, [_label(value) for value in np.asarray(distinct).tolist()]


def _label(value: str | float) -> Label:
    if isinstance(value, str):
        return value.strip()
    # A fraction is spelt as float32, so that either precision gives the same label.
    return int(value) if value == int(value) else float(str(np.float32(value)))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
