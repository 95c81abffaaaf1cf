"""Folders of files as one catalog: HATS catalogs and collections, and plain or Hive partitions."""

import csv
import re
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np

from daskdr.catalog.formats.detection import format_by_suffix
from daskdr.catalog.locations import Location
from daskdr.core.arrays import Array
from daskdr.errors import ReadError

_HATS_PROPERTIES = ("hats.properties", "properties")
_HATS_PIXEL = re.compile(r"Norder=(\d+)/(?:Dir=\d+/)?Npix=(\d+)")
_HATS_KEYS = ("Norder", "Dir", "Npix")
_DEEPEST_ORDER = 29
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_NOTES = re.compile(r"(readme|licen[cs]e|notes|.*sums?)\b", re.IGNORECASE)


def hats_partitions(folder: Location) -> tuple[list[Location], int | None] | None:
    """The files of a HATS catalog in sky order, and the rows that it claims; None if it is none.

    Of a collection only the primary catalog counts: margins repeat its rows.
    """
    if primary := _properties(folder / "collection.properties").get("hats_primary_table_url"):
        folder = folder / primary.rstrip("/").rpartition("/")[2]
    found = (_properties(folder / name) for name in _HATS_PROPERTIES)
    properties = next((each for each in found if "dataproduct_type" in each), None)
    if properties is None:
        if primary:
            raise ReadError(f"The collection's catalog {folder} is missing or has no properties.")
        return None
    dataset = folder / "dataset"
    names = _listed_partitions(folder, properties) if folder.is_web else dataset.files()
    pixels = {name: _HATS_PIXEL.match(name) for name in names if not _is_hidden(name)}
    starts = {n: int(p[2]) << 2 * (_DEEPEST_ORDER - int(p[1])) for n, p in pixels.items() if p}
    if not starts:
        raise ReadError(f"{dataset} holds no partitions.")
    claimed = properties.get("hats_nrows", "")
    files = [dataset / name for name in sorted(starts, key=starts.__getitem__)]
    return files, int(claimed) if claimed.isdecimal() else None


def catalog_files(folder: Location) -> list[str]:
    """The relative paths of the catalog files in a folder, which must be of one format."""
    names = [name for name in folder.files() if not _is_hidden(name)]
    for name in names:
        parent, _, base = name.rpartition("/")
        if base in ("collection.properties", "zarr.json", *_HATS_PROPERTIES):
            raise ReadError(f"{folder} is not a catalog itself. Did you mean {folder / parent}?")
    formats: dict[str, list[str]] = {}
    for name in names:
        if (kind := format_by_suffix(name)) and not _NOTES.match(name.rpartition("/")[2]):
            formats.setdefault(kind, []).append(name)
    if not formats:
        raise ReadError(f"{folder} is not a zarr store, and holds no catalog files.")
    if len(formats) > 1:
        examples = " and ".join(files[0] for files in formats.values())
        raise ReadError(f"{folder} mixes formats ({examples}). Choose files with a glob pattern.")
    return formats.popitem()[1]


def hive_columns(paths: Sequence[str]) -> dict[str, Array]:
    """The columns that folders named ``key=value`` stand for, with a value per file."""
    keys = [dict(re.findall(r"([^/=]+)=([^/]*)/", path)) for path in paths]
    shared = [key for key in keys[0] if key not in _HATS_KEYS and all(key in k for k in keys)]
    return {unquote(key): _typed([unquote(each[key]) for each in keys]) for key in shared}


def _listed_partitions(folder: Location, properties: dict[str, str]) -> list[str]:
    lines = ((folder / "partition_info.csv").read_bytes() or b"").decode().splitlines()
    suffix = properties.get("hats_npix_suffix", ".parquet")
    pixels = ((row["Norder"], int(row["Npix"])) for row in csv.DictReader(lines))
    return [f"Norder={order}/Dir={p - p % 10_000}/Npix={p}{suffix}" for order, p in pixels]


def _typed(texts: list[str]) -> Array:
    nulls = np.array([text == _HIVE_NULL for text in texts])
    for dtype in (np.int64, np.float64):
        try:
            values = np.where(nulls, "0", texts).astype(dtype)
        except (ValueError, OverflowError):
            continue
        return np.ma.masked_array(values, nulls) if nulls.any() else values
    return np.where(nulls, "", texts)


def _is_hidden(path: str) -> bool:
    return any(part.startswith(("_", ".")) and "=" not in part for part in path.split("/"))


def _properties(file: Location) -> dict[str, str]:
    if file.is_web and file.info() is None:  # A bucket may forbid the names that it lacks.
        return {}
    text = (file.read_bytes() or b"").decode(errors="replace")
    return dict(re.findall(r"^([\w.]+)\s*=\s*(.*?)\s*$", text, re.MULTILINE))
