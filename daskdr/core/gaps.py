"""Gaps in a matrix of floats: NaNs whose spare bits tell why the value is missing.

A true null is the plain NaN. Each missing-value code has a tag of its own, held in the 22 bits that
a quiet NaN keeps when it is converted between float32 and float64. Copying and converting keep a
tag. Arithmetic need not, so read the kinds before computing anything.
"""

from __future__ import annotations

import zlib

import numpy as np

from daskdr.core.arrays import Array

NULL = 1
"""The kind of a gap that no code marks."""

_TAG_MASK = 2**22 - 1
_FLOAT64_SHIFT = 29
_FLOAT64_NAN = 0x7FF8 << 48
_WHOLE_TAGS = 2**21


def kind_of(code: float) -> int:
    """The kind of the gaps that a code marks: above `NULL`, and the same in every process.

    Whole codes below a million never share a kind. Any other is hashed, as the float32 that a
    catalog may have rounded it to.
    """
    if not np.isfinite(code):
        return NULL
    if abs(code) <= float(np.finfo(np.float32).max):
        code = float(np.float32(code))
    if code == int(code) and abs(code) < _WHOLE_TAGS // 2:
        return NULL + 1 + 2 * abs(int(code)) - int(code < 0)
    return NULL + _WHOLE_TAGS + zlib.crc32(float(code).hex().encode()) % _WHOLE_TAGS


def tagged(code: float) -> float:
    """The NaN that stands for a code."""
    return float(gaps_of(np.array([kind_of(code)]))[0])


def kinds_of_cells(stored: Array) -> Array:
    """The kind of each of these missing cells, from the code or null that is stored in it."""
    codes, places = np.unique(np.where(np.isfinite(stored), stored, np.inf), return_inverse=True)
    return np.array([kind_of(code) for code in codes.tolist()], np.int32)[places]


def gaps_of(kinds: Array) -> Array:
    """The float64 NaN of each of these kinds."""
    tags = (kinds.astype(np.int64) - NULL) << _FLOAT64_SHIFT
    return (tags | _FLOAT64_NAN).view(np.float64)


def gap_kinds(x: Array) -> Array:
    """For each cell of an array of floats, 0 if it has a value and otherwise its kind of gap."""
    kinds = np.zeros_like(x, np.int32)
    missing = np.isnan(x)
    bits = x[missing].astype(np.float64).view(np.int64)
    kinds[missing] = NULL + ((bits >> _FLOAT64_SHIFT) & _TAG_MASK)
    return kinds
