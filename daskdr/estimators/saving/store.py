"""Groups of named arrays and plain values, to and from a zarr store that xarray can open."""

from __future__ import annotations

import hashlib
import json
import math
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from daskdr.catalog.locations import Location
from daskdr.core.arrays import Array
from daskdr.errors import InputError, ignoring_warnings

if TYPE_CHECKING:
    import zarr

_CHUNK_BYTES = 64 * 2**20


class Group(dict[str, Any]):
    """Members by name: groups, arrays and plain values. One group may appear in several places."""


class Labelled(NamedTuple):
    """An array of numbers or text to be written, with the names of its dimensions."""

    dims: tuple[str, ...]
    values: Array


def write(root: Group, folder: Path, heading: Mapping[str, Any]) -> None:
    """Write a store, whose root's attributes also hold the `heading` and a checksum."""
    import zarr

    contents = _Contents(root)
    arrays = {path: each.values for path, each in contents.arrays.items()}
    heading = {**heading, "checksum": checksum(contents.attributes, arrays)}
    # zarr looks for a node and its parents before it makes one, which is slow on a disk.
    files: dict[str, Any] = {}
    for path, attributes in contents.attributes.items():
        marked = attributes if path else {**heading, **attributes}
        zarr.create_group(files, path=path, zarr_format=3, attributes=marked)
    for path, (dims, values) in contents.arrays.items():
        chunks = [max(size, 1) for size in values.shape]
        if values.nbytes > _CHUNK_BYTES:
            chunks[0] = max(1, _CHUNK_BYTES // values[0].nbytes)
        values = values.astype("T") if values.dtype.kind == "U" else values
        zarr.create_array(files, name=path, data=values, chunks=tuple(chunks), dimension_names=dims)
    # Consolidated metadata is not yet in zarr's specification, but xarray looks for it.
    with ignoring_warnings(UserWarning, "Consolidated metadata"):
        zarr.consolidate_metadata(files)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.to_bytes())


def read(store: zarr.Group, location: Location) -> Group:
    """What `write` wrote. A damaged store raises KeyError, TypeError or ValueError."""
    import zarr

    nodes = {"": store, **dict(store.members(max_depth=None))}
    attributes = {path: dict(n.attrs) for path, n in nodes.items() if isinstance(n, zarr.Group)}
    arrays = read_arrays({path: n for path, n in nodes.items() if path not in attributes}, location)
    expected = attributes[""].pop("checksum")
    attributes[""] = {k: v for k, v in attributes[""].items() if not k.startswith("daskdr_")}
    verify(expected, attributes, arrays)
    groups = {path: Group() for path in attributes}
    for path, group in groups.items():
        group.update({name: _from_json(value, groups) for name, value in attributes[path].items()})
    for path, member in {**groups, **arrays}.items():
        if path:
            groups[posixpath.dirname(path)][posixpath.basename(path)] = member
    return groups[""]


def read_arrays(nodes: Mapping[str, Any], location: Location) -> dict[str, Array]:
    """The whole of each zarr array."""

    def whole(node: Any) -> Array:
        values = np.asarray(node[...])
        return np.array(values.tolist(), str) if values.dtype.kind == "T" else values

    return dict(zip(nodes, location.map(whole, list(nodes.values())), strict=True))


def checksum(document: Any, arrays: Mapping[str, Array]) -> str:
    """SHA-256 of some JSON and some arrays. Stores of every format use it, so it cannot change."""
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name}{array.shape}".encode())
        if array.dtype.kind == "U":
            digest.update(json.dumps(array.tolist()).encode())
        else:
            digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def verify(expected: object, document: Any, arrays: Mapping[str, Array]) -> None:
    """zarr reads a lost chunk as zeros, so only the checksum shows that one is lost."""
    if checksum(document, arrays) != expected:
        raise ValueError("its contents do not match their checksum")


class _Contents:
    """The attributes of each group and each array, by path."""

    def __init__(self, root: Group) -> None:
        self.attributes: dict[str, dict[str, Any]] = {}
        self.arrays: dict[str, Labelled] = {}
        self._paths = {id(root): ""}
        # Going level by level puts a shared group where it is nearest to the root.
        waiting: list[tuple[str, Group, dict[str, int]]] = [("", root, {})]
        for path, group, inherited in waiting:
            self.attributes[path], sizes = {}, dict(inherited)
            for name, member in group.items():
                place = posixpath.join(path, name)
                if isinstance(member, Labelled):
                    self.arrays[place] = _aligned(member, sizes, posixpath.basename(path))
                elif not isinstance(member, Group):
                    self.attributes[path][name] = _to_json(member, name)
                elif (first := self._paths.setdefault(id(member), place)) == place:
                    waiting.append((place, member, sizes))
                else:
                    self.attributes[path][name] = {"$group": first}


def _aligned(array: Labelled, sizes: dict[str, int], owner: str) -> Labelled:
    """xarray allows a dimension one length in a group and below it, so others get a prefix."""
    dims = []
    for name, size in zip(array.dims, array.values.shape, strict=True):
        while sizes.setdefault(name, size) != size:
            name = f"{owner or 'other'}_{name}"
        dims.append(name)
    return Labelled(tuple(dims), array.values)


def _to_json(value: Any, name: str) -> Any:
    """Strict JSON. What JSON lacks is an object whose key starts with a dollar sign."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_to_json(item, name) for item in value]
    if isinstance(value, tuple | range):
        return {"$tuple": _to_json(list(value), name)}
    if isinstance(value, np.ndarray):
        items = value.astype(str) if value.dtype.kind in "SM" else value
        return {"$array": _to_json(items.tolist(), name), "dtype": value.dtype.str}
    if isinstance(value, dict) and not isinstance(value, Group):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _to_json(item, key) for key, item in value.items()}
        return {"$pairs": _to_json([list(pair) for pair in value.items()], name)}
    raise InputError(
        f"`{name}` holds a {type(value).__name__}, which cannot be saved: a saved file holds "
        "numbers, text and daskdr's own classes, never code."
    )


def _from_json(value: Any, groups: Mapping[str, Group]) -> Any:
    if isinstance(value, list):
        return [_from_json(item, groups) for item in value]
    if not isinstance(value, dict):
        return value
    match decoded := {key: _from_json(item, groups) for key, item in value.items()}:
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(items)
        case {"$array": items, "dtype": dtype}:
            return np.array(items, dtype)
        case {"$pairs": pairs}:
            return dict(pairs)
        case {"$group": path}:
            return groups[path]
    return decoded
