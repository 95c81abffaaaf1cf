"""What a user should know about a fit: said as warnings, and kept for the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from daskdr.catalog.expression import Expression
from daskdr.core.arrays import Array
from daskdr.engine.progress import prefixing
from daskdr.errors import InputError, ReadError, diverting_warnings, listed, option, warn
from daskdr.passes.overview import Overview
from daskdr.passes.rows import Rows
from daskdr.report.wording import counted

_FEWEST_COMPARED = 5
_FEWEST_CORRELATED = 10
_ALL_BUT_EQUAL = 0.97


@contextmanager
def noting(notes: list[str]) -> Iterator[None]:
    """Add this job's warnings to `notes`, whatever the filters say, then pass on the new ones."""
    caught: list[str] = []
    try:
        with diverting_warnings(caught.append):
            yield
    finally:
        for message in caught:
            if message not in notes:
                notes.append(message)
                warn(message)


@contextmanager
def supporting_fit(purpose: str) -> Iterator[None]:
    """A rival or a bootstrap, which is skipped if the rows do not allow it.

    Its refusals and doubts say nothing about the user's model. A failed read still ends the job.
    """
    with prefixing(purpose), diverting_warnings(lambda message: None):
        try:
            yield
        except ReadError:
            raise
        except InputError:
            return


def doubtful_values(rows: Rows) -> dict[str, dict[float, int]]:
    """The values that may be codes but were kept as data, in the columns not under the filter."""
    filtered = Expression(rows.catalog.where).names if rows.catalog.where else ()
    doubts = rows.selection.doubtful_codes
    return {name: counts for name, counts in doubts.items() if name not in filtered}


def note_oddities(rows: Rows, seen: Overview) -> None:
    """Point out doubtful values, dropped rows unlike the kept ones, and echoes of the target."""
    target = rows.targets[0].name
    _note_doubts(doubtful_values(rows))
    _note_dropped_rows(target, rows.counts.target_sums)
    is_ordered = rows.classes is None or len(rows.classes) == 2
    if is_ordered and rows.counts.n_train >= _FEWEST_CORRELATED:
        _note_echoes(target, rows.names, seen.moments.covariance)


def _note_doubts(doubts: dict[str, dict[float, int]]) -> None:
    found = [
        f"{value:.15g} in {name} ({counted(count, 'row')})"
        for name, counts in doubts.items()
        for value, count in counts.items()
    ]
    if found:
        warn(
            f"Kept as data, though they may stand for missing values: {listed(found)}. "
            f"If they do, pass {option('missing', {'COLUMN': -99})}."
        )


def _note_dropped_rows(target: str, target_sums: Array) -> None:
    """Speaks only of a difference that is beyond chance, and more than a trifle."""
    counts, sums, squares = target_sums.T
    if counts.min() < _FEWEST_COMPARED:
        return
    kept, dropped = means = sums / counts
    variances = np.maximum(squares / counts - means**2, 0)
    chance = np.sqrt((variances / (counts - 1)).sum())
    if abs(kept - dropped) > max(3 * chance, 0.1 * np.sqrt(variances[0])):
        warn(
            f"The dropped rows differ from the kept ones: {target} averages {dropped:.4g} in the "
            f"{counts[1]:,.0f} that have it, against {kept:.4g}. The model may not hold for them."
        )


def _note_echoes(target: str, features: Sequence[str], covariance: Array) -> None:
    """`covariance` is that of the features followed by the target."""
    spreads = np.sqrt(np.diag(covariance))
    correlations = covariance[-1, :-1] / np.where(spreads > 0, spreads, np.inf)[:-1] / spreads[-1]
    close = [
        f"{features[j]} (correlation {correlations[j]:.3f})"
        for j in np.argsort(-abs(correlations))
        if abs(correlations[j]) >= _ALL_BUT_EQUAL
    ]
    if close:
        warn(
            f"The target {target} all but equals {listed(close, 5)}. "
            f"Use {option('exclude')} on any that is computed from the target."
        )
