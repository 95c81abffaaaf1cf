"""HDF5 and NetCDF-4: a compound dataset, or a group with a dataset or a vaex group per column."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import h5py
import numpy as np

from daskdr.catalog.formats.array_groups import ArrayGroup, ArrayGroupSource, StoredArray
from daskdr.catalog.formats.astropy_meta import annotate, parse_header
from daskdr.catalog.formats.detection import choose_table
from daskdr.catalog.formats.encoding import (
    CF_ATTRIBUTES,
    NETCDF_FILLS,
    NETCDF_FLOAT_FILL,
    as_text,
    plain_text,
    with_nulls,
)
from daskdr.catalog.formats.hdf5_datasets import DatasetReader, open_file
from daskdr.catalog.locations import Location, digest
from daskdr.catalog.source import Unusable
from daskdr.core.arrays import Array
from daskdr.errors import ReadError

_ASTROPY_HEADER = ".__table_column_meta__"
_BARE_DIMENSION = "This is a netCDF dimension but not"
_ATTRIBUTES = (
    *("units", "unit", "description", "long_name", "standard_name", "columns"),
    *("coordinates", "calendar", *CF_ATTRIBUTES),
)


@dataclass(frozen=True)
class _Hdf5Group(ArrayGroup):
    files: set[Location]
    astropy_header: dict[str, Any]
    is_compound: bool


class Hdf5Source(ArrayGroupSource):
    """The dataset or group that `table` names, or the file's only table."""

    def __init__(self, location: Location, table: str | int | None = None) -> None:
        group = open_group(location, table)
        super().__init__(location, group)
        if group.is_compound and not group.astropy_header:
            # Unless it is asked for its header, astropy writes the masks and does not declare them.
            self.columns = {
                name: replace(column, is_mask=name.endswith(".mask"))
                for name, column in self.columns.items()
            }
        self.columns = annotate(self.columns, group.astropy_header)
        self._linked = sorted(group.files - {location}, key=str)

    def fingerprint(self) -> str:
        return digest([super().fingerprint(), *(file.fingerprint() for file in self._linked)])


def open_group(location: Location, table: str | int | None) -> _Hdf5Group:
    """The arrays of the dataset or group that `table` names, or of the file's only table."""
    files: set[Location] = set()

    def describe(name: str, node: Any) -> StoredArray:
        if isinstance(node, h5py.Group):
            return _vaex_column(name, node, describe)
        if node is None:
            raise LookupError("it links to something that is missing or out of reach")
        reader = DatasetReader(node, location)
        files.update(reader.files)
        dtype, dims, attrs = _usable_type(node.dtype), _dims(name, node), _attributes(node)
        return StoredArray(name, node.shape, dtype, node.chunks, dims, attrs, reader.read_region)

    def load() -> _Hdf5Group:
        arrays, unusable = [], {}
        with open_file(location) as file:
            path, node = _choose_node(file, table, location)
            for name, member in _columns(node, location).items():
                try:
                    arrays.append(describe(name, member))
                except (LookupError, TypeError) as error:  # The latter if NumPy lacks the type.
                    unusable[name] = Unusable(error)
            lines = file.get(path + _ASTROPY_HEADER)
            header = {} if lines is None else parse_header(as_text(lines[()]))
            is_compound = _is_compound(node)
        label = f"{location}[{path.strip('/')}]".removesuffix("[]")
        return _Hdf5Group(label, arrays, unusable, files, header, is_compound)

    return location.attempt(load)


def _choose_node(file: Any, table: str | int | None, location: Location) -> tuple[str, Any]:
    if isinstance(table, str) and (node := _member(file, table, location)) is not None:
        return table, node
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    paths = [path for path, link in links.items() if not isinstance(link, h5py.SoftLink)]
    nodes = {path: node for path in paths if (node := _member(file, path, location)) is not None}
    if any("pandas_type" in node.attrs for node in nodes.values()):
        raise ReadError(f"{location} is in pandas' own layout. Read it with pandas.read_hdf.")
    in_vaex = tuple(f"{path}/columns" for path, node in nodes.items() if _vaex_columns(node))
    tables = {
        path: columns
        for path, node in {"/": file, **nodes}.items()
        if (isinstance(node, h5py.Group) or _is_compound(node))
        and not path.startswith(in_vaex)
        and (columns := _columns(node, location))
    }
    lengths = {
        path: max(
            (len(each) for each in columns.values() if isinstance(each, h5py.Dataset)),
            default=np.inf,
        )
        for path, columns in tables.items()
    }
    is_root = len(tables.get("/", ())) > 1 and lengths["/"] == max(lengths.values())
    path = "/" if table is None and is_root else choose_table(list(tables), table, location)
    return path, file[path]


def _member(group: Any, name: str, location: Location) -> Any:
    """A group's member, or None. Through a stream, an external link would lead to its own file."""
    is_elsewhere = not location.is_local or location.original
    if is_elsewhere and isinstance(group.get(name, getlink=True), h5py.ExternalLink):
        return None
    return group.get(name)


def _is_compound(node: Any) -> bool:
    return (
        isinstance(node, h5py.Dataset)
        and node.ndim == 1
        and node.id.get_type().get_class() == h5py.h5t.COMPOUND
        and node.dtype.kind != "c"
    )


def _columns(node: Any, location: Location) -> dict[str, Any]:
    """The datasets that make a table of this node, with None for each broken link."""
    if not isinstance(node, h5py.Group):
        return {_name(node): node}
    members = {name: _member(node, name, location) for name in node}
    return _vaex_columns(node) or {
        name: member
        for name, member in members.items()
        if member is None
        or (
            isinstance(member, h5py.Dataset)
            and member.ndim
            and not _is_compound(member)
            and not name.endswith(_ASTROPY_HEADER)
            and not plain_text(member.attrs.get("NAME")).startswith(_BARE_DIMENSION)
        )
    }


def _name(node: Any) -> str:
    return str(node.name).rpartition("/")[2]


def _usable_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type, with ragged arrays and references made opaque so that they do not pass for text."""
    if dtype.names:
        return np.dtype([(name, _usable_type(dtype[name])) for name in dtype.names])
    is_text = h5py.check_string_dtype(dtype.base) is not None
    return np.dtype("V1") if dtype.base.kind == "O" and not is_text else dtype


def _dims(name: str, dataset: Any) -> tuple[str, ...] | None:
    if dataset.is_scale and dataset.ndim == 1:
        return (name,)
    if "DIMENSION_LIST" in dataset.attrs and all(len(axis) for axis in dataset.dims):
        return tuple(_name(axis[0]) for axis in dataset.dims)
    return None


def _attributes(node: Any) -> dict[str, Any]:
    found = {key: node.attrs[key] for key in _ATTRIBUTES if key in node.attrs}
    # NetCDF stores a lone value as an array of one.
    found |= {key: v[0] for key, v in found.items() if np.shape(v) == (1,) and key != "columns"}
    attrs = {
        key: plain_text(value) if isinstance(value, bytes) else value
        for key, value in found.items()
        if not isinstance(value, h5py.Empty)
    }
    if isinstance(node, h5py.Dataset) and node.dtype.kind in "iuf":
        default = NETCDF_FILLS.get(node.dtype.str[1:], NETCDF_FLOAT_FILL)
        if node.fillvalue.item() == default:
            attrs.setdefault("_FillValue", node.fillvalue)
        elif node.dtype.str[1:] in ("f4", "f8") and "_NCProperties" in node.file.attrs:
            # h5netcdf and NetCDF's no-fill mode do not give HDF5 the default.
            attrs.setdefault("_FillValue", NETCDF_FLOAT_FILL)
    return attrs


def _vaex_columns(node: Any) -> dict[str, Any]:
    """The group of each column, in order, if vaex wrote this table."""
    columns = node.get("columns") if isinstance(node, h5py.Group) else None
    groups = dict(columns.items()) if isinstance(columns, h5py.Group) else {}
    if not all(
        isinstance(g, h5py.Group) and {"data", "dictionary"} & {*g} for g in groups.values()
    ):
        return {}
    order = plain_text(columns.attrs.get("column_order")).split(",") if columns and groups else []
    return {name: groups[name] for name in [*order, *groups] if name in groups}


def _vaex_column(name: str, group: Any, describe: Callable[[str, Any], StoredArray]) -> StoredArray:
    """vaex lays a column out as Arrow does, with a dataset for each buffer."""
    parts = {key: describe(name, member) for key, member in group.items()}
    if "dictionary" in parts:
        rows, dtype = parts["indices"], parts["dictionary"].dtype
    elif "indices" in parts:
        rows, dtype = (
            replace(parts["data"], shape=(parts["indices"].shape[0] - 1,)),
            np.dtype(object),
        )
    else:
        rows, dtype = parts["data"], parts["data"].dtype
    attrs, read = {**rows.attrs, **_attributes(group)}, partial(_read_vaex, parts)
    return replace(rows, dtype=dtype, chunks=None, attrs=attrs, read_region=read)


def _read_vaex(parts: dict[str, StoredArray], region: list[range], axis: int) -> Array:
    start, stop = region[0].start, region[0].stop
    if labels := parts.get("dictionary"):
        return labels.read(0, 0, labels.shape[0])[parts["indices"].read(0, start, stop)]
    if "indices" in parts:
        ends = parts["indices"].read(0, start, stop + 1).tolist()
        text = parts["data"].read(0, ends[0], ends[-1]).tobytes()
        values = as_text(
            np.array([text[a - ends[0] : b - ends[0]] for a, b in pairwise(ends)], object)
        )
    else:
        values = parts["data"].read_region(region, axis)
    if "null_bitmap" in parts:
        octets = parts["null_bitmap"].read(0, start // 8, -(-stop // 8))
        present = np.unpackbits(octets, bitorder="little")[start % 8 :][: stop - start]
        return with_nulls(values, present == 0)
    return (
        with_nulls(values, parts["mask"].read_region(region, axis)) if "mask" in parts else values
    )
