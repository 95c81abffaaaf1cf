"""From stored values to the values that they stand for: nulls, scaling and text."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdr.core.arrays import Array

# An unsigned byte's default, 255, is too often a real value.
NETCDF_FILLS = {"i1": -127, "i2": -32767, "i4": -2147483647, "i8": -9223372036854775806}
NETCDF_FILLS |= {"u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2}
NETCDF_FLOAT_FILL = 9.969209968386869e36
EXACT_IN_FLOAT = 2**53
"""A float64 holds every integer up to this one."""
CF_ATTRIBUTES = (
    *("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"),
    *("scale_factor", "add_offset", "_Unsigned", "dtype"),
)

_NOT_A_TIME = -(2**63)
_TIME_UNITS = re.compile(r"(days|hours|minutes|\w*seconds)( since .*)?|(datetime|timedelta)64.*")


@dataclass(frozen=True)
class Encoding:
    """How a column is packed: ``stored * scale + offset``.

    A stored value that is one of `nulls`, or lies outside `low` to `high`, is missing.
    """

    nulls: tuple[Any, ...] = ()
    scale: float = 1
    offset: float = 0
    cast: np.dtype[Any] | None = None
    low: float | None = None
    high: float | None = None

    @property
    def is_scaled(self) -> bool:
        """Whether decoding takes arithmetic."""
        return self.scale != 1 or self.offset != 0

    def dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """The type of the decoded values."""
        return self.decode(np.empty(0, stored)).dtype

    def decode(self, stored: Array) -> Array:
        """The values, in the conventions of a `Table`."""
        if stored.dtype.kind not in "biuf":
            return as_text(stored)
        values = stored if self.cast is None else stored.astype(self.cast)
        # Python's numbers take the array's precision, and are never wrapped into its range.
        missing = [stored == null for null in self.nulls]
        missing += [] if self.low is None else [values < self.low]
        missing += [] if self.high is None else [values > self.high]
        if self.is_scaled:
            values = self._rescale(values)
        return with_nulls(values, np.logical_or.reduce(missing)) if missing else values

    def _rescale(self, values: Array) -> Array:
        kind, size = values.dtype.kind, values.dtype.itemsize
        half_range = 1 << (8 * size - 1)
        if self.scale == 1 and self.offset == {"i": half_range, "u": -half_range}.get(kind):
            # The other signedness, as FITS stores it. A float would round 64-bit identifiers.
            flipped: Array = values.astype(f"u{size}") ^ np.array(half_range, f"u{size}")
            return flipped.view(f"{'u' if kind == 'i' else 'i'}{size}")
        if kind != "f" and self.scale == 1 and isinstance(self.offset, int):
            return values.astype(np.int64) + self.offset
        return values.astype(np.float64) * self.scale + self.offset


def cf_encoding(attrs: Mapping[str, Any], stored: np.dtype[Any]) -> Encoding:
    """The packing that an array's attributes describe, by the CF conventions and xarray's."""
    if stored.kind not in "biuf":
        return Encoding()
    declared = {key: np.ravel(attrs.get(key, ())) for key in CF_ATTRIBUTES}
    numbers = {key: v if v.dtype.kind in "iuf" else np.empty(0) for key, v in declared.items()}
    nulls = [*numbers["_FillValue"].tolist(), *numbers["missing_value"].tolist()]
    is_time = any(_TIME_UNITS.fullmatch(plain_text(attrs.get(key))) for key in ("units", "dtype"))
    if is_time and stored.kind == "i":
        nulls.append(_NOT_A_TIME)
    cast = None
    if plain_text(attrs.get("dtype")) == "bool":
        cast = np.dtype(bool)
    elif plain_text(attrs.get("_Unsigned")) == "true" and stored.kind == "i":
        cast = np.dtype(f"u{stored.itemsize}")
    scale, offset = float([*numbers["scale_factor"], 1][0]), float([*numbers["add_offset"], 0][0])

    def limit(key: str, end: int) -> Any:
        for value in (*numbers["valid_range"][end : end + 1], *numbers[key]):
            if value.dtype.kind == "f" and stored.kind != "f" and (scale, offset) != (1, 0):
                # A limit of the unpacked type is in unpacked units.
                return round((value - offset) / scale) if scale > 0 and np.isfinite(value) else None
            return (value.astype(cast) if cast is not None and value < 0 else value).item()
        return None

    finite = tuple(null for null in nulls if np.isfinite(float(null)))
    return Encoding(finite, scale, offset, cast, limit("valid_min", 0), limit("valid_max", 1))


def whole_numbers(values: Sequence[int]) -> Array:
    """Integers of any size, exactly: in 64 bits if they fit, and otherwise as text."""
    for dtype in (np.int64, np.uint64):
        with suppress(OverflowError):
            return np.array(values, dtype)
    return np.array([str(value) for value in values])


def with_nulls(values: Array, nulls: Array) -> Array:
    """`values` with the marked entries missing: NaN, masked or empty, as suits their type."""
    if not nulls.any():
        return values
    if values.dtype.kind in "biu":
        return np.ma.masked_array(values, nulls)
    return np.where(nulls, np.nan if values.dtype.kind == "f" else "", values)


def as_text(stored: Array) -> Array:
    """Bytes, dates and anything else that is not a number, as an array of `str`."""
    if stored.dtype.kind == "U":
        return stored
    if stored.dtype.kind == "S":
        trimmed: Array = np.strings.rstrip(stored)
        return np.strings.decode(trimmed, "utf-8", "replace")
    if stored.dtype.kind in "mM":
        return with_nulls(stored.astype("U40"), np.isnat(stored))
    return np.array([plain_text(value) for value in stored.flat], object).reshape(stored.shape)


def plain_text(value: Any) -> str:
    """One cell or attribute as text."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def null_value(dtype: np.dtype[Any]) -> int:
    """The value that stands for a masked one: the type's least, or if unsigned its greatest."""
    limits = np.iinfo(dtype)
    return int(limits.min or limits.max)
