"""zarr stores, formats 2 and 3."""

import base64
from typing import Any

import numpy as np
import zarr

from daskdr.catalog.formats.arrays import ArrayGroupSource, ArrayHeader
from daskdr.catalog.formats.tables import choose_table
from daskdr.catalog.formats.zarr_chunks import ChunkReader, zarr_store
from daskdr.catalog.locations import Location, natural_order
from daskdr.catalog.writing.ownership import listed_columns
from daskdr.core.arrays import Array
from daskdr.errors import ReadError, ignoring_warnings


class ZarrSource(ArrayGroupSource):
    """A group of arrays, or a single array, which is then called ``X``."""

    def __init__(self, location: Location, table: str | int | None = None) -> None:
        label, headers, self._readers = open_arrays(location, table)
        super().__init__(location, label, headers)

    def read_array(self, name: str, axis: int, start: int, stop: int) -> Array:
        return self._readers[name].read(axis, start, stop)


def open_arrays(
    location: Location, table: str | int | None
) -> tuple[str, list[ArrayHeader], dict[str, ChunkReader]]:
    """The label of the chosen group, and the header and the reader of each of its arrays."""
    with ignoring_warnings():
        # zarr warns of every stray file and of data types that its format has yet to specify.
        node, arrays = location.attempt(lambda: _find_arrays(location, table))
    listed = listed_columns(node.attrs)
    if _is_rewritten(node, [arrays[name] for name in listed if name in arrays]):
        listed = {}
    for name in listed.keys() - arrays.keys():
        raise ReadError(f"{location} has lost its column {name!r}. Write the store again.")
    headers = [_header(name, array) for name, array in arrays.items()]
    readers = {
        header.name: ChunkReader(
            header.name,
            array,
            location / array.path if array.path else location,
            complete=header.name in listed,
            fill_is_null=np.array_equal(header.attrs.get("_FillValue", ()), array.fill_value),
        )
        for header, array in zip(headers, arrays.values(), strict=True)
    }
    return f"{location}[{node.path}]" if node.path else str(location), headers, readers


def _find_arrays(location: Location, table: str | int | None) -> tuple[Any, dict[str, Any]]:
    """The chosen group or array, and its arrays by column name."""
    store = zarr_store(location)
    node: Any = zarr.open(store, mode="r")
    if isinstance(node, zarr.Group) and location.query and not node.metadata.consolidated_metadata:
        raise ReadError(
            f"The arrays of {location} cannot be listed through a signed URL. "
            "Run zarr.consolidate_metadata on the store."
        )
    if isinstance(node, zarr.Group) and not location.is_web:
        # Consolidated metadata may predate the rows or the arrays that were added last.
        node = zarr.open_group(store, mode="r", use_consolidated=False)
    if isinstance(node, zarr.Group):
        arrays = dict(node.arrays())
        if table is None and arrays:
            return node, _in_order(node, arrays)
        members = dict(sorted(node.members(max_depth=None)))
        groups = {path.rpartition("/")[0] for path, m in members.items() if hasattr(m, "shape")}
        node = members.get(str(table).strip("/")) if isinstance(table, str) else None
        if node is None:
            node = members[choose_table(sorted(groups - {""}), table, location)]
    if isinstance(node, zarr.Array):
        return node, {node.basename or "X": node}
    return node, _in_order(node, dict(node.arrays()))


def _in_order(group: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    listed = listed_columns(group.attrs)
    ordered = {name: arrays.pop(key) for name, key in listed.items() if key in arrays}
    return ordered | {name: arrays[name] for name in sorted(arrays, key=natural_order)}


def _is_rewritten(node: Any, arrays: list[Any]) -> bool:
    """Whether xarray wrote this store, and merely copied the attributes of one of daskdr's."""
    has_xarray_nulls = any(a.dtype.kind == "f" and "_FillValue" in a.attrs for a in arrays)
    return node.metadata.zarr_format != 3 or has_xarray_nulls


def _header(name: str, array: Any) -> ArrayHeader:
    attrs = array.attrs.asdict()
    if array.metadata.zarr_format == 3:
        dims = array.metadata.dimension_names
        if isinstance(attrs.get("_FillValue"), str) and array.dtype.kind == "f":
            attrs["_FillValue"] = _decode_float(attrs["_FillValue"])
    else:
        dims = attrs.pop("_ARRAY_DIMENSIONS", None)
        # xarray declares its null as the fill value, but zero is just zarr's default.
        if dims and array.fill_value is not None and (array.fill_value or "scale_factor" in attrs):
            attrs.setdefault("_FillValue", array.fill_value)
    named = tuple(dims) if dims and all(dims) else None
    return ArrayHeader(name, array.shape, np.dtype(array.dtype), array.chunks, named, attrs)


def _decode_float(text: str) -> float:
    """xarray spells a float attribute in base64; other writers use "NaN" or digits."""
    is_base64 = len(text) == 12 and text.endswith("=")
    return float(np.frombuffer(base64.b64decode(text), "<f8")[0] if is_base64 else text)
