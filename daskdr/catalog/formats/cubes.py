"""A stored cube as a lazy xarray dataset, whose dimensions then say what counts as a row."""

from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from daskdr.catalog.containers.labelled import from_xarray
from daskdr.catalog.formats.array_groups import ArrayGroup, StoredArray
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Source, Unusable
from daskdr.core.arrays import Array
from daskdr.engine.graphs import task_name
from daskdr.engine.scheduling import block_bytes
from daskdr.errors import ReadError, option


def cube_source(
    location: Location, group: ArrayGroup, label: str, sample_dims: tuple[str, ...]
) -> Source:
    """The arrays of a zarr or NetCDF-4 group, with `sample_dims` flattened into rows."""
    named = [(array, array.dims) for array in group.arrays if array.dims]
    # The last of the sorted pairs gives each dimension its greatest length.
    sizes = dict(sorted(pair for a, dims in named for pair in zip(dims, a.shape, strict=True)))
    variables, left_out = {}, dict[str, str](group.unusable)
    for array, dims in named:
        if array.shape == tuple(sizes[dim] for dim in dims):
            variables[array.name] = dims, _lazy(array, sample_dims[0]), array.attrs
        else:
            left_out[array.name] = Unusable("it stops short of the other variables")
    if not variables:
        raise ReadError(
            f"The arrays of {group.label} have no dimension names for {option('sample_dims')}."
        )
    # xarray's own unpacking would pass identifiers through floats.
    kept: dict[str, Any] = {"mask_and_scale": False, "decode_times": False}
    dataset = location.attempt(
        lambda: xr.decode_cf(xr.Dataset(variables), decode_timedelta=False, **kept)
    )
    source = from_xarray(dataset, label, sample_dims)
    source.label, source.left_out = label, {**left_out, **source.left_out}
    return source


def _lazy(array: StoredArray, outer_dim: str) -> Any:
    """A Dask array with the stored chunks, or with slabs of about a block along `outer_dim`."""
    share = block_bytes() / max(prod(array.shape) * array.dtype.itemsize, 1)
    axes = zip(array.dims or (), array.shape, strict=True)
    chunks = array.chunks or [max(int(n * share) if dim == outer_dim else n, 1) for dim, n in axes]
    most_chunked = int(np.argmax(np.divide(array.shape, chunks)))
    return da.map_blocks(
        partial(_read_chunk, array, most_chunked),
        chunks=da.core.normalize_chunks(tuple(chunks), array.shape),
        name=task_name("cube"),
        dtype=array.dtype,
        meta=np.empty((0,) * len(array.shape), array.dtype),
    )


def _read_chunk(array: StoredArray, axis: int, block_info: Any = None) -> Array:
    values = array.read_region([range(*ends) for ends in block_info[None]["array-location"]], axis)
    return values.astype(array.dtype, copy=False)
