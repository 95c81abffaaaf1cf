"""zarr stores, formats 2 and 3."""

import base64
import json
from contextlib import suppress
from typing import Any

import numpy as np
import zarr

from daskdr.catalog.formats.array_groups import ArrayGroup, ArrayGroupSource, StoredArray
from daskdr.catalog.formats.detection import choose_table
from daskdr.catalog.formats.zarr_chunks import ChunkReader, zarr_store
from daskdr.catalog.locations import Location, describe, natural_order
from daskdr.catalog.source import Unusable
from daskdr.catalog.writing.ownership import entries, listed_columns
from daskdr.errors import ReadError, ignoring_warnings


class ZarrSource(ArrayGroupSource):
    """A group of arrays, or a single array, which is then called ``X``."""

    def __init__(self, location: Location, table: str | int | None = None) -> None:
        super().__init__(location, open_group(location, table))


def open_group(location: Location, table: str | int | None) -> ArrayGroup:
    """The arrays of the group that `table` names, or of the store's only table."""
    # zarr warns of every stray file and of data types that its format has yet to specify.
    with ignoring_warnings():
        node, members = location.attempt(lambda: _choose_node(location, table))
    listed = listed_columns(node.attrs)
    arrays = {name: members.pop(key) for name, key in listed.items() if key in members}
    if not _is_as_written(node, listed):
        listed = {}
    for name in listed.keys() - arrays.keys():
        raise ReadError(f"{location} has lost its column {name!r}. Write the store again.")
    arrays |= {name: members[name] for name in sorted(members, key=natural_order)}
    return ArrayGroup(
        f"{location}[{node.path}]" if node.path else str(location),
        [
            _describe(name, array, location, complete=name in listed)
            for name, array in arrays.items()
            if isinstance(array, zarr.Array)
        ],
        {name: reason for name, reason in arrays.items() if isinstance(reason, Unusable)},
    )


def _choose_node(location: Location, table: str | int | None) -> tuple[Any, dict[str, Any]]:
    """The chosen group or array, and what it holds by name."""
    root: Any = zarr.open(zarr_store(location), mode="r")
    if isinstance(root, zarr.Array):
        return root, {"X": root}
    if location.query and not root.metadata.consolidated_metadata:
        raise ReadError(
            f"The arrays of {location} cannot be listed through a signed URL. "
            "Run zarr.consolidate_metadata on the store."
        )
    nodes, tables = [root], {}
    for node in nodes:
        members = _members(node, location) if isinstance(node, zarr.Group) else {}
        if table is not None and node.path == str(table).strip("/") and isinstance(table, str):
            return node, members if isinstance(node, zarr.Group) else {node.basename: node}
        if not all(isinstance(member, zarr.Group) for member in members.values()):
            if node is root and table is None:
                return root, members
            tables[node.path] = node, members
        nodes += [member for member in members.values() if not isinstance(member, Unusable)]
    return tables[choose_table(sorted(tables.keys() - {""}), table, location)]


def _members(group: Any, location: Location) -> dict[str, Any]:
    """Each member by its own metadata, since a consolidated copy may predate the last changes."""
    store, version = group.store, group.metadata.zarr_format

    def open_member(name: str) -> Any:
        path = f"{group.path}/{name}".lstrip("/")
        try:
            member = zarr.open(store, mode="r", path=path, zarr_format=version)
        except (FileNotFoundError, NotADirectoryError, zarr.errors.NodeNotFoundError):
            return None
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            return Unusable(f"zarr cannot open it: {describe(error)}")
        # A web server shows no folders, so there the consolidated copy must give the names.
        is_listed = location.is_web and isinstance(member, zarr.Group)
        return group[name] if is_listed else member

    if location.is_web:
        names = list(group)
    else:
        # Opening them together is quicker, but fails if zarr does not know the type of one.
        with suppress(ValueError):
            options = {"path": group.path, "zarr_format": version, "use_consolidated": False}
            return dict(zarr.open_group(store, mode="r", **options).members())
        names = entries(location / group.path if group.path else location)
    members = zip(names, location.map(open_member, names), strict=True)
    return {name: member for name, member in members if member is not None}


def _is_as_written(node: Any, listed: dict[str, str]) -> bool:
    """Whether daskdr wrote this store. xarray copies its attributes to a store of its own."""
    written = getattr(node.metadata, "consolidated_metadata", None)
    if node.metadata.zarr_format != 3 or not written or {*listed.values()} - {*written.metadata}:
        return False
    attributes = (written.metadata[key].attributes for key in listed.values())
    return not any(
        "dtype" in each or isinstance(each.get("_FillValue"), str) for each in attributes
    )


def _describe(name: str, array: Any, store: Location, *, complete: bool) -> StoredArray:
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
    fill_is_null = np.array_equal(attrs.get("_FillValue", ()), array.fill_value)
    location = store / array.path if array.path else store
    reader = ChunkReader(name, array, location, complete=complete, fill_is_null=fill_is_null)
    dtype = np.dtype(array.dtype)
    return StoredArray(name, array.shape, dtype, array.chunks, named, attrs, reader.read_region)


def _decode_float(text: str) -> float:
    """xarray spells a float attribute in base64; other writers use "NaN" or digits."""
    is_base64 = len(text) == 12 and text.endswith("=")
    return float(np.frombuffer(base64.b64decode(text), "<f8")[0] if is_base64 else text)
