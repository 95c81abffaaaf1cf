"""Python objects as sources: arrays, frames and tables, in memory or lazy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from daskdr.catalog.containers import frames
from daskdr.catalog.containers.array_sources import from_array, from_astropy, from_columns
from daskdr.catalog.containers.column_values import is_instance
from daskdr.catalog.source import Source
from daskdr.errors import InputError

__all__ = ["as_source", "is_instance"]


def as_source(data: Any, role: str, sample_dims: tuple[str, ...] | None) -> Source:
    """Wrap `data` without reading it. `role`, such as "X" or "y", names what has no name."""
    if isinstance(data, Source):
        return data
    if isinstance(data, np.ndarray):
        return from_array(data, role)
    if is_instance(data, "xarray", "DataArray", "Dataset"):
        from daskdr.catalog.containers.labelled import from_xarray

        return from_xarray(data, role, sample_dims)
    if is_instance(data, "pandas", "DataFrame", "Series"):
        return frames.from_pandas(data, role)
    if is_instance(data, "lsdb", "Catalog"):
        data = data.to_dask_dataframe()
    if is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        return frames.DaskFrameSource(data, role)
    if is_instance(data, "astropy.table", "Table"):
        return from_astropy(data, f"the table given as {role}")
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return frames.from_arrow(data, role)
    if is_instance(data, "zarr", "Array") or is_instance(data, "h5py", "Dataset"):
        import dask.array as da

        data = da.from_array(data, name=False)
    if is_instance(data, "scipy.sparse", "sparray", "spmatrix"):
        raise InputError(f"{role} is sparse, and daskdr needs dense rows: pass {role}.toarray().")
    if isinstance(data, Mapping):
        return from_columns({str(name): data[name] for name in data}, f"the table {role}")
    return from_array(data, role)
