"""What the first read of a fit learns about its rows, and what a fitted model keeps of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskdr.catalog.missing import Codes, Findings, merge_findings
from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.core.extremes import MANY_DISTINCT
from daskdr.core.storable import storable

_FEW_DISTINCT_ROWS = 1000


@storable
@dataclass(frozen=True)
class Census:
    """Counts of the rows that pass the filter. Dictionaries are by role: "X", "y" and so on."""

    n_rows: int
    n_dropped: int
    """Rows that lack a value. Rows of zero weight are neither dropped nor used."""
    n_train: int
    n_test: int
    weight: float
    squared_weight: float
    missing: dict[str, Array]
    findings: dict[str, Findings]
    target_sums: Array
    """Count, sum and sum of squares of the target, over complete rows and over dropped ones."""

    def guessed_right(self) -> bool:
        """Whether the blocks masked exactly the codes that the whole catalog shows."""
        return all(findings.guessed_right() for findings in self.findings.values())

    def few_distinct_rows(self) -> bool:
        """Whether the used columns allow so few rows that equal values do not mean copies."""
        used = [self.findings[role].extremes for role in ("X", "y") if role in self.findings]
        n_possible = 1
        for profile in used:
            for values, count in zip(profile.values, (profile.counts > 0).sum(axis=1), strict=True):
                # Keys see values in float32, in which a column near 1e9 may have only one.
                seen = len(set(values[:count].clip(-3e38, 3e38).astype(np.float32).tolist()))
                n_possible *= max(seen, 1)
                if seen == MANY_DISTINCT or n_possible >= _FEW_DISTINCT_ROWS:
                    return False
        return True


def merge_censuses(parts: Sequence[Census]) -> Census:
    """The census of all the blocks behind `parts`."""
    first = parts[0]
    added: dict[str, Any] = {
        name: sum(vars(part)[name] for part in parts)
        for name, value in vars(first).items()
        if not isinstance(value, dict)
    }
    return Census(
        missing={role: np.sum([p.missing[role] for p in parts], axis=0) for role in first.missing},
        findings={
            role: merge_findings([p.findings[role] for p in parts]) for role in first.missing
        },
        **added,
    )


def target_sums(y: Array, complete: Array, has_target: Array) -> Array:
    """One block's share of `Census.target_sums`."""
    sums = np.zeros((2, 3))
    y = y.astype(float, copy=False)
    for k, part in enumerate([y] if complete.all() else [y[complete], y[has_target & ~complete]]):
        sums[k] = len(part), part.sum(), np.einsum("i,i", part, part)
    return sums


@storable
@dataclass(frozen=True)
class Inputs:
    """What a fit was given: enough to find the same columns, and codes, in another catalog."""

    features: tuple[Variable, ...]
    targets: tuple[Variable, ...]
    named: bool
    codes: Codes
    target_codes: Codes
    sample_dims: tuple[str, ...] | None
    classes: Array | None
    n_samples: int
    n_effective: float
    """(Σw)² / Σw²: the number of rows that tests and criteria count."""
    missing_counts: dict[str, int]
    units: dict[str, str] | None = None
    """The unit of each stored column behind the features and the targets, where it has one."""

    @property
    def names(self) -> list[str]:
        """The names of the features."""
        return [feature.name for feature in self.features]

    def columns(self, positions: Sequence[int] | Array) -> Inputs:
        """The same, for some of the features."""
        return replace(self, features=tuple(self.features[j] for j in positions))
