"""xarray objects. Some dimensions count as rows, and one more may hold columns."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from daskdr.catalog.containers.array_sources import from_columns
from daskdr.catalog.containers.column_values import is_lazy
from daskdr.catalog.formats.encoding import NETCDF_FLOAT_FILL, Encoding, cf_encoding
from daskdr.catalog.source import Coordinate, Layout, Source
from daskdr.errors import InputError, option


def from_xarray(data: Any, role: str, sample_dims: tuple[str, ...] | None) -> Source:
    """A `Dataset`'s variables, or a `DataArray`, with `sample_dims` flattened into rows."""
    whole = hasattr(data, "data_vars")
    label = f"the {type(data).__name__} {role}"
    if whole:  # Making a DataArray of each would take time in the square of their number.
        arrays = {name: data.variables[name] for name in data.data_vars}
    else:
        arrays = {data.name or role: data.variable}
    dims = sample_dims or _usual_sample_dims(list(arrays.values()), label)
    if absent := [dim for dim in dims if dim not in data.sizes]:
        raise InputError(f"{label} has no dimension {absent[0]!r}; it has {list(data.sizes)}.")
    shape = tuple(data.sizes[dim] for dim in dims)
    coords = {k: c.variable for k, c in data.coords.items() if c.dims and set(c.dims) <= set(dims)}

    columns, details, left_out = {}, {}, {}
    for name, array in arrays.items():
        others = [dim for dim in array.dims if dim not in dims]
        if len(others) > 1 or array.ndim - len(others) < len(dims):
            left_out[str(name)] = f"it has dimensions {array.dims}, and the rows have {dims}"
            continue
        columns[str(name)] = _flattened(array, dims, others)
        details[str(name)] = {
            "unit": array.attrs.get("units"),
            "description": array.attrs.get("long_name") or array.attrs.get("description"),
            "labels": _labels(data, others[0], whole) if others else None,
            "coordinate": _coordinate(data, others[0]) if others else None,
        }
    if not columns:
        reasons = "; ".join(f"{name}: {why}" for name, why in left_out.items())
        raise InputError(
            f"There are no columns in {label} ({reasons}). Set {option('sample_dims')}."
        )
    own = tuple(columns)
    for name, variable in coords.items():
        if variable.ndim == len(dims) and str(name) not in columns:
            columns[str(name)] = _flattened(variable, dims, [])
    source = from_columns(columns, label, details)
    source.layout = Layout(dims, shape, {name: _unpacked(c) for name, c in coords.items()})
    source.left_out = {**left_out, **source.left_out}
    source.coordinates = tuple(name for name in columns if name not in own)
    source.named = whole or (
        bool(data.name) if data.ndim == len(dims) else others[0] in data.coords
    )
    return source


def _usual_sample_dims(arrays: list[Any], label: str) -> tuple[str, ...]:
    if any(array.ndim > 2 for array in arrays):
        dims = max((array.dims for array in arrays), key=len)
        raise InputError(
            f"{label} has dimensions {dims}. Say which of them count as rows, as in "
            f"{option('sample_dims', dims[:-1])}."
        )
    firsts = Counter(array.dims[0] for array in arrays if array.ndim)
    sizes = {array.dims[0]: array.shape[0] for array in arrays if array.ndim}
    if not firsts:
        raise InputError(f"There are no columns in {label}.")
    return (max(firsts, key=lambda dim: (firsts[dim], sizes[dim])),)


def _flattened(variable: Any, dims: tuple[str, ...], others: list[str]) -> Any:
    if variable.chunks is None and variable.encoding.get("preferred_chunks"):
        # Opened from a file without Dask: asking for its data would load all of it.
        variable = variable.to_base_variable().chunk(variable.encoding["preferred_chunks"])
    values = variable.transpose(*dims, *others).data
    if isinstance(values.dtype, np.dtype) and (encoding := _encoding(variable)) != Encoding():
        meta = encoding.decode(np.empty((0,) * values.ndim, values.dtype))
        is_whole = not is_lazy(values)
        values = (
            encoding.decode(values) if is_whole else values.map_blocks(encoding.decode, meta=meta)
        )
    if len(dims) == 1:
        return values
    return values.reshape(math.prod(values.shape[: len(dims)]), *values.shape[len(dims) :])


def _encoding(variable: Any) -> Encoding:
    """What xarray has left to unpack. It moves the attributes that it applies to `encoding`."""
    attrs, applied = dict(variable.attrs), variable.encoding
    if "scale_factor" in applied or "add_offset" in applied:
        attrs = _with_unpacked_limits(attrs, applied)
    if "zlib" in applied and variable.dtype.kind == "f" and variable.dtype.itemsize > 2:
        attrs.setdefault("_FillValue", NETCDF_FLOAT_FILL)  # Only NetCDF's readers set that key.
    return cf_encoding(attrs, variable.dtype)


def _with_unpacked_limits(attrs: dict[str, Any], applied: dict[str, Any]) -> dict[str, Any]:
    """xarray scales the values, and leaves their valid range in the stored units."""
    packed = np.dtype(applied.get("dtype", float))
    scaling = {key: applied[key] for key in ("scale_factor", "add_offset") if key in applied}
    stored = cf_encoding(attrs | scaling, packed)
    if stored.low is None and stored.high is None:
        return attrs
    slack = 0.5 * (packed.kind != "f")  # Rounding must not push a limit itself out of range.
    low = -np.inf if stored.low is None else stored.low - slack
    high = np.inf if stored.high is None else stored.high + slack
    ends = sorted(end * stored.scale + stored.offset for end in (low, high))
    return attrs | {"valid_range": ends}


def _unpacked(coordinate: Any) -> Any:
    """A coordinate in its own units, to label results. Whole numbers are left exact."""
    import xarray as xr

    encoding = _encoding(coordinate) if coordinate.dtype.kind in "iuf" else Encoding()
    if not (encoding.is_scaled or (encoding.nulls and coordinate.dtype.kind == "f")):
        return coordinate
    dataset = xr.Dataset({"values": coordinate.to_base_variable()})
    return xr.decode_cf(dataset, decode_times=False, decode_timedelta=False).variables["values"]


def _coordinate(data: Any, dim: str) -> Coordinate | None:
    if dim not in data.coords:
        return None
    along = data.coords[dim]
    return Coordinate.of(str(dim), along.attrs.get("units"), along.to_numpy())


def _labels(data: Any, dim: str, in_dataset: bool) -> tuple[str, ...] | None:
    """Names for the elements of a vector. In a `Dataset`, only text is taken for names."""
    if dim not in data.coords:
        return None if in_dataset else tuple(f"x{j}" for j in range(data.sizes[dim]))
    values = data.coords[dim].to_numpy()
    if values.dtype.kind in "UOST":
        return tuple(values.astype(object if values.dtype.kind == "T" else str).tolist())
    return None if in_dataset else tuple(f"{dim}={value}" for value in values)
