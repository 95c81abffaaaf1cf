"""The array type of signatures, and the forms of it that kernels are compiled for."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def for_kernel(x: Array) -> Array:
    """A contiguous, read-only view of `x`. Numba compiles anew for each other form."""
    view = (x if x.flags.forc else np.ascontiguousarray(x)).view()
    view.flags.writeable = False
    return view


def shared_matrix(columns: Sequence[Array]) -> Array | None:
    """The vectors as the columns of a view, if they already lie end to end in one array."""
    first = columns[0]
    if first.base is None or first.ndim > 1:
        return None
    start = first.ctypes.data
    for k, each in enumerate(columns):
        is_alike = (
            each.base is first.base and each.dtype == first.dtype and each.shape == first.shape
        )
        if not (is_alike and type(each) is np.ndarray and each.flags.c_contiguous):
            return None
        if each.ctypes.data != start + k * first.nbytes:
            return None
    shape, strides = (len(first), len(columns)), (first.itemsize, first.nbytes)
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def take_rows(x: Array, rows: Array) -> Array:
    """``x[rows]`` for row numbers, by the fast route for either memory order."""
    if x.ndim == 2 and x.flags.f_contiguous:
        return x.T.take(rows, axis=1, mode="clip").T
    return x.take(rows, axis=0, mode="clip")


def true_cells(mask: Array | None) -> tuple[Array, Array]:
    """The rows and columns at which a mask is true, by the fast route for either memory order."""
    if mask is None:
        return np.zeros(0, int), np.zeros(0, int)
    if mask.flags.f_contiguous:
        columns, rows = np.divmod(np.flatnonzero(mask.T), max(len(mask), 1))
        return rows, columns
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def spread_rows(values: Array, present: Array) -> Array:
    """The `values` in the rows where `present` is true, and NaN in the others."""
    if len(values) == len(present):
        return values
    spread = np.full((len(present), *values.shape[1:]), np.nan, np.result_type(values, np.float32))
    spread[present] = values
    return spread
