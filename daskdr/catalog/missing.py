"""A catalog's missing-value codes: stated, guessed block by block, then settled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from daskdr.catalog.schema import Schema
from daskdr.core.codes import MANY_DISTINCT, Profile, merge_profiles, unmistakable_codes
from daskdr.core.storable import storable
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

    def guesses(self, name: str) -> bool:
        """Whether this field's codes are still to be found."""
        return self.elsewhere is None and name not in self.by_field

    def settled(self, findings: Findings, *, for_new_rows: bool = False) -> Codes:
        """With the guessing ended by what a whole read has found."""
        by_field, spans, profile = dict(self.by_field), dict(self.spans), findings.profile
        for name, found in findings.codes().items():
            if self.guesses(name):
                by_field[name] = tuple(found)
        if for_new_rows:
            ranges = zip(profile.low.tolist(), profile.high.tolist(), strict=True)
            for name, span, count in zip(findings.fields, ranges, profile.n_distinct, strict=True):
                if self.guesses(name) and count >= MANY_DISTINCT and span[0] < span[1]:
                    spans[name] = span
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
    """The profile of the fields that were read, and how the blocks guessed."""

    fields: tuple[str, ...]
    profile: Profile
    masked: tuple[tuple[int, float], ...] = ()
    """The (field, code) pairs that some block took for missing, by its own rows alone."""
    spared: tuple[tuple[int, float], ...] = ()
    """The pairs that some block took for data."""

    def guessed_right(self) -> bool:
        """Whether every block did what the whole catalog's profile asks for."""
        codes = self.profile.codes().keys()
        return codes >= set(self.masked) and codes.isdisjoint(self.spared)

    def codes(self) -> dict[str, dict[float, int]]:
        """For each field, the codes that its profile shows and how often they occur."""
        return self._by_name(self.profile.codes())

    def doubtful(self) -> dict[str, dict[float, int]]:
        """For each field, the values that look like codes but are not clear enough."""
        return self._by_name(self.profile.doubtful())

    def _by_name(self, counts: dict[tuple[int, float], int]) -> dict[str, dict[float, int]]:
        named: dict[str, dict[float, int]] = {}
        for (j, code), count in counts.items():
            named.setdefault(self.fields[j], {})[code] = count
        return named


def merge_findings(parts: Sequence[Findings]) -> Findings:
    """The findings of all the blocks behind `parts`."""
    return replace(
        parts[0],
        profile=merge_profiles([part.profile for part in parts]),
        masked=tuple({pair for part in parts for pair in part.masked}),
        spared=tuple({pair for part in parts for pair in part.spared}),
    )


def _numbers(stated: Stated) -> tuple[float, ...]:
    try:
        values = list(stated) if isinstance(stated, set | frozenset) else stated
        return tuple(np.asarray(values, float).ravel().tolist())
    except (TypeError, ValueError):
        raise InputError(f"Missing-value codes must be numbers, not {stated!r}.") from None
