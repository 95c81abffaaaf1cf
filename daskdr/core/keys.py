"""Row keys: seeded hashes that drive the sample, the test split, folds and bootstrap groups."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from daskdr.core.arrays import Array, for_kernel
from daskdr.core.jit import kernel

_GOLDEN = 0x9E3779B97F4A7C15


def scramble(values: Array, seed: int) -> Array:
    """A seeded, one-to-one hash of 64-bit integers (the SplitMix64 finaliser)."""
    keys = values.astype(np.uint64) + np.uint64((seed + 1) * _GOLDEN % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)
    return keys


def value_keys(x: Array, y: Array | None, seed: int) -> Array:
    """One key per row, the same for rows with the same values.

    Values are first rounded to float32, so that a table and its copy in text agree.
    """
    keys = np.zeros(len(x), np.uint64)
    factors = _factors(x.shape[1] + (0 if y is None else np.atleast_2d(y.T).shape[0]))
    if x.shape[1] >= 16 and not x.flags.f_contiguous:
        _add_row_hashes(for_kernel(x), factors, keys)
    else:
        _add_hashes(for_kernel(x).T, factors, keys)
    if y is not None:
        _add_hashes(for_kernel(np.atleast_2d(y.T)), factors[x.shape[1] :], keys)
    return scramble(keys, seed)


def uniform(keys: Array, seed: int) -> Array:
    """A number from 0 up to 1 for each key, independent of their order and of their remainders."""
    return np.asarray((scramble(keys, seed) >> np.uint64(11)) / 2.0**53)


def in_share(keys: Array, share: float) -> Array:
    """Pick about `share` of the keys."""
    return uniform(keys, 0) < share


def least_keys(
    most: int, parts: Sequence[tuple[Array, Array, Array]]
) -> tuple[Array, Array, Array]:
    """Of (keys, values, weights): the least keys, each with its first value and total weight."""
    keys, values, weights = map(np.concatenate, zip(*parts, strict=True))
    keys, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return keys[:most], values[first[:most]], np.bincount(places, weights)[:most]


@lru_cache(maxsize=8)
def _factors(count: int) -> Array:
    return scramble(np.arange(count), 0) | np.uint64(1)


@kernel
def _add_row_hashes(x: Array, factors: Array, keys: Array) -> None:
    for i in range(len(x)):
        total = np.uint64(0)
        for j in range(x.shape[1]):
            total += np.uint64(np.float32(x[i, j] + np.float32(0)).view(np.uint32)) * factors[j]
        keys[i] += total


@kernel
def _add_hashes(columns: Array, factors: Array, keys: Array) -> None:
    for first in range(0, len(keys), 256):
        out = keys[first : first + 256]
        for j in range(len(columns)):
            factor = factors[j]
            for i in range(len(out)):
                bits = np.float32(columns[j, np.uint64(first + i)] + np.float32(0)).view(np.uint32)
                out[i] += np.uint64(bits) * factor
