"""A stored cube as a lazy xarray dataset, whose dimensions then say what counts as a row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from daskdr.catalog.formats.zarr_store import open_arrays
from daskdr.catalog.locations import Location
from daskdr.core.arrays import Array
from daskdr.engine.graphs import task_name
from daskdr.engine.scheduling import block_bytes
from daskdr.errors import ReadError, option

_NO_DATES: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}


def open_zarr(location: Location, table: str | int | None) -> xr.Dataset:
    """The arrays of a group. They are read as a table's are, so that a lost chunk is noticed."""
    label, headers, readers = open_arrays(location, table)
    variables = {}
    for header in headers:
        if header.dims:
            most_chunked = int(np.argmax(np.divide(header.shape, header.chunks or header.shape)))
            read = partial(readers[header.name].read_region, axis=most_chunked)
            values = _lazy(read, header.shape, header.chunks, header.dtype)
            variables[header.name] = header.dims, values, header.attrs
    if not variables:
        raise ReadError(
            f"The arrays of {label} have no dimension names for {option('sample_dims')} to pick."
        )
    return location.attempt(lambda: xr.decode_cf(xr.Dataset(variables), **_NO_DATES))


def open_netcdf(location: Location, table: str | int | None, outer_dim: str) -> xr.Dataset:
    """The dataset in a NetCDF-4 file, or in its group `table`.

    A variable that is not stored in chunks is cut along `outer_dim`.
    """

    def load() -> xr.Dataset:
        file = location.path if location.is_local else location.open()
        group = None if table is None else str(table)
        return xr.open_dataset(file, engine="h5netcdf", group=group, cache=False, **_NO_DATES)

    dataset = location.attempt(load)
    for name, array in dict(dataset.data_vars).items():
        if outer_dim in array.dims and array.size:
            steps = max(block_bytes() * array.sizes[outer_dim] // array.nbytes, 1)
            slabs = tuple({**array.sizes, outer_dim: steps}.values())
            read = partial(_read_variable, location, array.variable)
            values = _lazy(
                read, array.shape, array.encoding.get("chunksizes") or slabs, array.dtype
            )
            dataset[name] = array.dims, values, array.attrs
    return dataset


def _read_variable(location: Location, variable: xr.Variable, region: list[range]) -> Array:
    box = tuple(slice(span.start, span.stop) for span in region)
    return location.attempt(lambda: variable[box].to_numpy())


def _lazy(
    read: Callable[[list[range]], Array],
    shape: tuple[int, ...],
    chunks: tuple[int, ...] | None,
    dtype: np.dtype[Any],
) -> Any:
    """A Dask array whose chunks are the regions that `read` gives."""
    return da.map_blocks(
        partial(_read_chunk, read, dtype),
        chunks=da.core.normalize_chunks(chunks or shape, shape),
        name=task_name("cube"),
        dtype=dtype,
        meta=np.empty((0,) * len(shape), dtype),
    )


def _read_chunk(
    read: Callable[[list[range]], Array], dtype: np.dtype[Any], block_info: Any = None
) -> Array:
    values = read([range(*ends) for ends in block_info[None]["array-location"]])
    return values.astype(dtype, copy=False)
