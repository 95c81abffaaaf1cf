"""Which values stand for "missing" in a survey column, judged by the column's extremes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.extremes import MANY_DISTINCT, Extremes

_NINES = {
    sign * float(f"{'9' * whole}.{'9' * decimals}")
    for sign in (-1, 1)
    for whole in range(1, 13)
    for decimals in range(7)
    if whole + decimals <= 15
}
_POWERS = {sign * float(f"1e{power}") for sign in (-1, 1) for power in [*range(2, 39), 99]}
_LIMITS = {
    float(limit)
    for bits in (8, 16, 32, 64)
    for limit in (-(2 ** (bits - 1)), 1 - 2 ** (bits - 1), 2 ** (bits - 1) - 1, 2**bits - 1)
} | {sign * float(np.finfo(dtype).max) for sign in (-1, 1) for dtype in ("f4", "f8")}
_VISTA_NULL = -9.999995e8
# A stored value, and the code that it spells.
_SPELT = sorted({*_NINES, *_POWERS, *_LIMITS, _VISTA_NULL}, key=lambda code: -len(str(code)))
_CODE_OF = {float(np.float32(code)): code for code in _SPELT if abs(code) < 3.5e38}
_CODE_OF |= {code: code for code in _SPELT}
_SPELLINGS = np.array(sorted(_CODE_OF))
_SUSPECTS = frozenset([*_CODE_OF, 0, -1])
# Nines that float32 can tell from a power of ten are a code at a glance.
_PLAIN_NINES = {c for c in _NINES if str(c).count("9") <= 7}
# One row with a power of ten may be a deliberate extrapolation. 1e20 is what astropy fills in.
_LARGE_CODES = np.array(
    sorted(
        {code for code in _NINES if abs(code) >= 99 and np.float32(code) % 10}
        | {code for code in _LIMITS if abs(code) > 255}
        | {_VISTA_NULL, 1e20}
    )
)

# How far a repeated value must lie from the data to be a code, in spans of the data.
_FAR = 4
"""If it is spelt like one."""
_REMOTE, _REMOTE_FROM_FEW = 50, 200
"""If not. Continuous data span several times their spread, so 50 is hundreds of spreads."""
_FEW_ZEROS = 0.2


@dataclass
class Verdict:
    """What the extreme values of one column are."""

    low: float
    """The data span `low` to `high`, apart from the values named below."""
    high: float
    codes: dict[float, int] = field(default_factory=dict)
    """How often each code occurs."""
    doubtful: dict[float, int] = field(default_factory=dict)
    """The values that may be codes, but are kept as data."""
    n_lone_zeros: int = 0
    """How often 0 occurs, if it lies beyond a clear gap. It is also a code or doubtful."""


def verdicts(seen: Extremes, real_zeros: Sequence[int] = ()) -> dict[int, Verdict]:
    """The verdict on each column that may hold a code. In `real_zeros`, 0 is never one."""
    values, counts = seen.values, seen.counts
    if counts.max(initial=0) < 2 and _SUSPECTS.isdisjoint(values.ravel().tolist()):
        return {}  # As for most continuous columns: a code is repeated, or spelt like one.
    is_varied = counts[:, -1:] > 0
    spelt = _SPELLINGS.take(np.searchsorted(_SPELLINGS, values), mode="clip") == values
    steps = np.diff(values / 2)
    steps[:, MANY_DISTINCT // 2 - 1] *= ~is_varied[:, 0]
    has_gap = (steps > (seen.high / 8 - seen.low / 8)[:, None]).any(axis=1, keepdims=True)
    suspects = spelt | (is_varied & ((values == 0) | (values == -1)))
    suspects |= has_gap & (counts > 1) & (is_varied | (abs(values) > _REMOTE_FROM_FEW))
    return {
        j: _Column(seen, j, j not in real_zeros).judged()
        for j in np.flatnonzero(suspects.any(axis=1)).tolist()
    }


class _Column:
    """Grows the range of the data from the middle outwards, taking the nearest value first.

    Each value is so judged against those within it, and no outlier beyond it can hide it.
    """

    def __init__(self, seen: Extremes, j: int, zero_may_be_code: bool) -> None:
        filled = seen.counts[j] > 0
        pairs = zip(seen.values[j, filled].tolist(), seen.counts[j, filled].tolist(), strict=True)
        self.counts: dict[float, int] = dict(pairs)
        self.n_values = seen.n_rows - int(seen.n_nonfinite[j])
        self.is_varied = len(self.counts) == MANY_DISTINCT
        self.zero_may_be_code = zero_may_be_code

    def judged(self) -> Verdict:
        values = list(self.counts)
        if self.is_varied:
            inner = values[MANY_DISTINCT // 2 - 1 : MANY_DISTINCT // 2 + 1]
        else:
            inner = [min(values, key=lambda value: (value in _CODE_OF, abs(value)))]
        self.data, verdict = inner, Verdict(inner[0], inner[-1])
        waiting = [value for value in values if value not in inner]
        while waiting:
            value = min(waiting, key=lambda each: _gap(each, verdict))
            waiting.remove(value)
            if verdict.low == verdict.high or not self._is_set_apart(value, verdict):
                self.data.append(value)
                verdict.low, verdict.high = min(verdict.low, value), max(verdict.high, value)
        return verdict

    def _is_set_apart(self, value: float, verdict: Verdict) -> bool:
        """Whether the value is no part of the data's range. Enters it in the verdict."""
        count, low, high = self.counts[value], verdict.low, verdict.high
        if not self._stands_out(value, value < low) or self._is_new_bit(value, low, high):
            return False
        code, spans = _CODE_OF.get(value, value + 0.0), _gap(value, verdict) / (high - low)
        is_small = self.is_varied and code in (0, -1)
        if is_small or (self.is_varied and code in _PLAIN_NINES):
            is_code = bool(is_separated(code, low, high))
            is_doubtful = self._is_odd(value, verdict)
        else:
            is_code = self._is_far(value, spans, low)
            is_doubtful = value in _CODE_OF and spans >= _FAR and count > 1
        if is_small and code == -1 and low >= 0:
            # Among whole numbers that start at 0, as types do, -1 is just the next one.
            is_code, is_doubtful = is_code or (count > 1 and (low > 0 or not self._is_whole)), True
        if is_lone_zero := code == 0 and is_code:
            verdict.n_lone_zeros, is_doubtful = count, True
            is_code = self.zero_may_be_code and count <= _FEW_ZEROS * self.n_values
        if is_code or is_doubtful:
            found = verdict.codes if is_code else verdict.doubtful
            found[code] = found.get(code, 0) + count
        return is_code or is_lone_zero

    def _is_odd(self, value: float, verdict: Verdict) -> bool:
        """Whether it lies a little apart or piles up, as the next of rounded values would not."""
        gap, count = _gap(value, verdict), self.counts[value]
        if gap > max((verdict.high - verdict.low) / 50, self._is_whole and value.is_integer()):
            return True
        usual = float(np.median(list(self.counts.values())))
        return not self._is_whole and count >= max(10, 3 * usual)

    def _is_far(self, value: float, spans: float, low: float) -> bool:
        is_spelt, is_repeated = value in _CODE_OF, self.counts[value] > 1
        if spans >= (_REMOTE if self.is_varied else _REMOTE_FROM_FEW):
            return is_spelt or is_repeated
        if not (is_spelt and is_repeated):
            return False
        if self.is_varied or value < 0:
            return spans >= _FAR or (not self.is_varied and low >= 0)
        # Among a few round settings, such as exposure times, a power of ten is one more.
        return spans >= _FAR and _CODE_OF[value] not in _POWERS

    def _stands_out(self, value: float, is_below: bool) -> bool:
        """Whether whatever lies beyond the value is codes, and outliers fewer than its rows."""
        beyond = [
            count
            for other, count in self.counts.items()
            if (other < value if is_below else other > value)
            if other not in _CODE_OF and other not in (0, -1)
        ]
        # Among few values, a repeated one beyond shows a second group of real ones.
        is_in_group = not self.is_varied and value not in _CODE_OF and sum(beyond) > len(beyond)
        return self.counts[value] > len(beyond) and not is_in_group

    def _is_new_bit(self, value: float, low: float, high: float) -> bool:
        """Whether the column could be a bit mask, and the value sets just one bit more."""
        if not (self._is_whole and value.is_integer() and 0 <= low < value < 2**63):
            return False
        return (int(value) >> int(high).bit_length()).bit_count() == 1 and value not in _PLAIN_NINES

    @property
    def _is_whole(self) -> bool:
        return all(value.is_integer() for value in self.data)


def _gap(value: float, verdict: Verdict) -> float:
    return max(verdict.low - value, value - verdict.high)


def is_separated(code: float | Array, low: float, high: float) -> Array:
    """Whether a clear gap lies between 0, -1 or nines, and data that span `low` to `high`.

    The gap must be a third of that span. Nines also qualify by being twice as far from zero as
    the data on their side, since a long tail on the other side says nothing about them.
    """
    code = np.asarray(code)
    outward = np.where(code < 0, low - code, code - high)
    gap = np.maximum(low - code, code - high)
    return np.asarray((gap >= (high - low) / 3) | ((abs(code) >= 9) & (outward >= abs(code) / 2)))


def expected_span(low: float, high: float, is_varied: bool) -> tuple[float, float]:
    """Where the data of new rows may lie. A few values may be counts, which can grow far."""
    return low, high if is_varied else low + _REMOTE * (high - low)


def unmistakable_codes(low: float, high: float) -> list[float]:
    """The values that are codes even in a single new row, given a column's `expected_span`."""
    return list(_LARGE_CODES[is_separated(_LARGE_CODES, low, high)].tolist())


def is_code(values: Array, codes: Sequence[float]) -> Array:
    """Which values equal one of `codes`, as stored in either precision."""
    found = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        for code in codes:
            found |= values == code
            # A float32 column that was widened; but 1e9 is not the code 999999999.
            single = float(np.float32(code))
            is_same = not single.is_integer() or _CODE_OF.get(single) == code
            if values.dtype != np.float32 and single != code and is_same:
                found |= values == single
    return found
