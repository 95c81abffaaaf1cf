"""What a user should know about a fit: said as warnings, and kept for the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.sample import Sample
from daskdr.engine.progress import prefixing
from daskdr.errors import InputError, ReadError, diverting_warnings, listed, option, warn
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
    filtered, selection = rows.catalog.filter_sources, rows.selection
    # A model of gaps gives a predictor's lone 0 a state of its own, which is right either way.
    states = set(selection.lone_zeros if rows.fits_gaps else ()) - rows.catalog.sources(
        rows.targets
    )
    doubts = {
        name: {value: n for value, n in counts.items() if value or name not in states}
        for name, counts in selection.doubtful_codes.items()
    }
    return {name: counts for name, counts in doubts.items() if counts and name not in filtered}


def note_oddities(rows: Rows, sample: Sample) -> None:
    """Point out doubtful values, and echoes of the target."""
    target = rows.targets[0].name
    _note_doubts(doubtful_values(rows))
    if rows.classes is None or len(rows.classes) == 2:
        _note_echoes(target, rows.names, sample)


def correlations(x: Array, y: Array) -> Array:
    """That of `y` with each column of `x`, over the rows that have it; 0 if those are few."""
    present = ~np.isnan(x)
    counts = present.sum(axis=0)
    with np.errstate(all="ignore"):
        x = np.where(present, x - np.nansum(x, axis=0, dtype=float) / counts, 0)
        y = y - y.mean()
        squares = (y * y) @ present - (y @ present) ** 2 / counts
        found = y @ x / np.sqrt(np.einsum("ij,ij->j", x, x) * squares)
    return np.where((counts >= _FEWEST_CORRELATED) & np.isfinite(found), found, 0.0)


def _note_doubts(doubts: dict[str, dict[float, int]]) -> None:
    found = [
        f"{value:.15g} in {name} ({counted(count, 'row')})"
        for name, counts in doubts.items()
        for value, count in counts.items()
    ]
    if found:
        name, counts = next(iter(doubts.items()))
        example = {name: next(int(v) if v == int(v) and abs(v) < 1e15 else v for v in counts)}
        warn(
            f"Kept as data, though they may stand for missing values: {listed(found)}. "
            f"If they do, pass {option('missing', example)}."
        )


def note_dropped_rows(rows: Rows) -> None:
    """Count them, and say if they differ from the kept ones by more than chance or a trifle."""
    if rows.selection.note:
        warn(rows.selection.note)
    target, (counts, sums, squares) = rows.targets[0].name, rows.counts.target_sums.T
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


def _note_echoes(target: str, features: Sequence[str], sample: Sample) -> None:
    assert sample.y is not None
    found = correlations(sample.x, sample.y)
    close = [
        f"{features[j]} (correlation {found[j]:.3f})"
        for j in np.argsort(-abs(found))
        if abs(found[j]) >= _ALL_BUT_EQUAL
    ]
    if close:
        warn(
            f"The target {target} all but equals {listed(close, 5)}. "
            f"Use {option('exclude')} on any that is computed from the target."
        )
