"""A catalog's missing-value codes: stated, guessed block by block, then settled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from daskdr.catalog.schema import Schema
from daskdr.core.arrays import Array
from daskdr.core.codes import Verdict, expected_span, unmistakable_codes, verdicts
from daskdr.core.extremes import Extremes, merge_extremes
from daskdr.core.gaps import kind_of
from daskdr.core.storable import storable
from daskdr.engine.blocks import lazy
from daskdr.errors import InputError

Stated: TypeAlias = float | Iterable[float]
Missing: TypeAlias = Stated | Mapping[str | None, Stated] | None


@storable
@dataclass(frozen=True)
class Codes:
    """The values that mean "missing", by stored name."""

    by_field: dict[str, tuple[float, ...]] = field(default_factory=dict)
    elsewhere: tuple[float, ...] | None = None
    """The codes of every other field. None means that they are to be guessed."""
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The range that a fit saw in each guessed field. Nines far beyond it are codes too."""
    real_zeros: tuple[str, ...] = ()
    """The fields in which 0 is never guessed to be a code: those behind a fit's target."""

    @classmethod
    def stated(cls, missing: Missing, schema: Schema) -> Codes:
        """From `open_catalog`'s option. In a mapping, the key None stands for all columns."""
        if not isinstance(missing, Mapping):
            return cls() if missing is None else cls(elsewhere=_numbers(missing))
        elsewhere = _numbers(missing[None]) if None in missing else None
        by_field = {}
        for name, values in missing.items():
            for variable in [] if name is None else schema.find(name) or schema.unknown(name):
                if (stored := schema.field_of(variable)) is None:
                    raise InputError(f"{name!r} is derived: give codes for the columns it uses.")
                for element in schema.elements(stored):
                    by_field[element] = (*_numbers(values), *(elsewhere or ()))
        return cls(by_field, elsewhere)

    def known(self, name: str, low: float, high: float) -> Sequence[float] | None:
        """The codes of a field whose values lie from `low` to `high`; None if to be guessed."""
        codes = self.by_field.get(name, self.elsewhere)
        span = self.spans.get(name)
        if span is None or ((low >= span[0] or low > -99) and (high <= span[1] or high < 99)):
            return codes
        margin = 1e-6 * max(-low, high)
        unseen = [c for c in unmistakable_codes(*span) if low - margin <= c <= high + margin]
        return [*(codes or ()), *unseen]

    def by_kind(self) -> dict[int, float]:
        """The code behind each kind of gap, in any field: a derived column inherits its gaps."""
        stated = [self.elsewhere or (), *self.by_field.values()]
        return {kind_of(code): code for each in stated for code in each if np.isfinite(code)}

    def guesses(self, name: str) -> bool:
        """Whether this field's codes are still to be found."""
        return self.elsewhere is None and name not in self.by_field

    def settled(self, findings: Findings, *, for_new_rows: bool = False) -> Codes:
        """With the guessing ended by what a whole read has found."""
        by_field, spans = dict(self.by_field), dict(self.spans)
        by_field |= {name: tuple(found) for name, found in findings.codes().items()}
        if for_new_rows:
            spans |= findings.spans()
        return Codes(by_field, self.elsewhere or (), spans)

    def joined(self, fitted: Codes, renamed: Mapping[str, str]) -> Codes:
        """Ours together with a model's, whose fields are `renamed` to ours. Nothing is guessed."""
        theirs = {renamed.get(name, name): codes for name, codes in fitted.by_field.items()}
        by_field = {
            name: (
                *self.by_field.get(name, self.elsewhere or ()),
                *theirs.get(name, fitted.elsewhere or ()),
            )
            for name in self.by_field | theirs
        }
        spans = self.spans | {renamed.get(name, name): span for name, span in fitted.spans.items()}
        return Codes(by_field, (*(self.elsewhere or ()), *(fitted.elsewhere or ())), spans)


@storable
@dataclass(frozen=True)
class Findings:
    """The extremes of the fields that were read, and what the blocks took for codes."""

    fields: tuple[str, ...]
    extremes: Extremes
    guessed: tuple[int, ...]
    """The positions of the fields whose codes are to be found."""
    real_zeros: tuple[int, ...]
    masked: dict[tuple[int, float], int] | None = None
    """How often blocks took each (field, code) for missing, by their own rows. None in a block."""

    @staticmethod
    def of(values: Array, fields: tuple[str, ...], codes: Codes) -> Findings:
        """Those of one block."""
        guessed = tuple(j for j, name in enumerate(fields) if codes.guesses(name))
        real_zeros = tuple(j for j in guessed if fields[j] in codes.real_zeros)
        return Findings(fields, Extremes.of(values), guessed, real_zeros)

    def pairs(self) -> dict[tuple[int, float], int]:
        """How often each (field, code) occurs."""
        return {
            (j, code): n for j, each in self._verdicts.items() for code, n in each.codes.items()
        }

    def guessed_right(self) -> bool:
        """Whether the blocks masked just what all the rows together show to be codes."""
        return self.masked is None or self.masked == self.pairs()

    def codes(self) -> dict[str, dict[float, int]]:
        """For each guessed field that has codes, how often each occurs."""
        found = self._verdicts.items()
        return {self.fields[j]: dict(sorted(v.codes.items())) for j, v in found if v.codes}

    def doubtful(self) -> dict[str, dict[float, int]]:
        """The same for values that look like codes, but are kept as data."""
        found = self._verdicts.items()
        return {self.fields[j]: dict(sorted(v.doubtful.items())) for j, v in found if v.doubtful}

    def lone_zeros(self) -> dict[str, int]:
        """For each guessed field in which 0 lies beyond a clear gap, how often it occurs."""
        found = self._verdicts.items()
        return {self.fields[j]: each.n_lone_zeros for j, each in found if each.n_lone_zeros}

    def spans(self) -> dict[str, tuple[float, float]]:
        """Where new data may lie, in each guessed field that varies."""
        spans = list(zip(self.extremes.low.tolist(), self.extremes.high.tolist(), strict=True))
        for j, verdict in self._verdicts.items():
            spans[j] = verdict.low, verdict.high
        is_varied = self.extremes.counts[:, -1].astype(bool).tolist()
        return {
            self.fields[j]: expected_span(*spans[j], is_varied[j])
            for j in self.guessed
            if spans[j][0] < spans[j][1]
        }

    @lazy
    def _verdicts(self) -> dict[int, Verdict]:
        if not (guessed := set(self.guessed)):
            return {}
        return {j: v for j, v in verdicts(self.extremes, self.real_zeros).items() if j in guessed}


def merge_findings(parts: Sequence[Findings]) -> Findings:
    """The findings of all the blocks behind `parts`."""
    if len(parts) == 1:
        return parts[0]
    masked: Counter[tuple[int, float]] = Counter()
    for part in parts:
        masked.update(part.pairs() if part.masked is None else part.masked)
    extremes = merge_extremes([part.extremes for part in parts])
    return replace(parts[0], extremes=extremes, masked=dict(masked))


def _numbers(stated: Stated) -> tuple[float, ...]:
    try:
        values = list(stated) if isinstance(stated, set | frozenset) else stated
        return tuple(np.asarray(values, float).ravel().tolist())
    except (TypeError, ValueError):
        raise InputError(f"Missing-value codes must be numbers, not {stated!r}.") from None
