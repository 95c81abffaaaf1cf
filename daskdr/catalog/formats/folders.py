"""Folders of files as one catalog: HATS catalogs and collections, and plain or Hive partitions."""

import csv
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np

from daskdr.catalog.formats.detection import binary_format, format_by_suffix
from daskdr.catalog.formats.encoding import whole_numbers, with_nulls
from daskdr.catalog.locations import Location
from daskdr.core.arrays import Array
from daskdr.errors import ReadError, listed, warn

_HATS_PROPERTIES = ("hats.properties", "properties")
_HATS_PIXEL = re.compile(r"Norder=(\d+)/(?:Dir=\d+/)?Npix=(\d+)")
_HATS_KEYS = ("Norder", "Dir", "Npix")
_DEEPEST_ORDER = 29
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_REAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]+)?")
_NOTES = re.compile(
    r"(?i)(^|/)_?(readme|licen[cs]e|notes|([^/]*[._-])?(md5|sha\d*|check)(sums?)?)(\.txt)?$"
    r"|\.(md|crc)$"
)
_README = re.compile(r"(?i)(^|/)readme[^/]*$")
_UNDERSCORED = re.compile(r"^([^_.][^/]*/)*_[^/]*$")
_SIGNATURE_BYTES = 16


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
    found = list(folder.files())
    names = [name for name in found if not _is_hidden(name) and not _NOTES.search(name)]
    for name in names:
        parent, _, base = name.rpartition("/")
        if base in ("collection.properties", "zarr.json", *_HATS_PROPERTIES):
            raise ReadError(f"{folder} is not a catalog itself. Did you mean {folder / parent}?")
    kinds = {name: format_by_suffix(name) or _format_by_start(folder, name) for name in names}
    readmes = set(filter(_README.search, names))
    names = [name for name in names if kinds[name] or name not in readmes]
    # Text that is named like a ReadMe is a part only if its suffix marks the other parts too.
    usual = {PurePosixPath(name).suffix for name in {*names} - readmes or names} - {".txt"}
    kinds |= {
        n: None for n in readmes if kinds[n] == "text" and PurePosixPath(n).suffix not in usual
    }
    examples = {kind: name for name, kind in reversed(kinds.items()) if kind}
    if not examples:
        raise ReadError(f"{folder} is not a zarr store, and holds no catalog files.")
    if len(examples) > 1:
        mixed = " and ".join(reversed(examples.values()))
        raise ReadError(f"{folder} mixes formats ({mixed}). Choose files with a glob pattern.")
    (kind,) = examples
    skipped = [name for name in names if not kinds[name]]
    skipped += [n for n in found if _UNDERSCORED.search(n) and format_by_suffix(n) == kind]
    if skipped := [name for name in skipped if not _NOTES.search(name)]:
        warn(f"Not read from {folder}: {listed(skipped)}. To read any, give a list of files.")
    return [name for name in names if kinds[name]]


def hive_columns(paths: Sequence[str]) -> dict[str, Array]:
    """The columns that folders named ``key=value`` stand for, with a value per file."""
    keys = [dict(re.findall(r"([^/=]+)=([^/]*)/", path)) for path in paths]
    return {
        unquote(key): _typed([unquote(each.get(key, "")).replace(_HIVE_NULL, "") for each in keys])
        for key in dict.fromkeys(key for each in keys for key in each)
        if key not in _HATS_KEYS
    }


def _format_by_start(folder: Location, name: str) -> str | None:
    """The format of a part with no telling suffix. ``a.fits.bak`` is a copy, and no part."""
    if format_by_suffix(name.rstrip("~")) or format_by_suffix(name.rpartition(".")[0]):
        return None
    start = (folder / name).read_bytes(0, _SIGNATURE_BYTES)
    if start is None:
        raise ReadError(f"{folder / name} is a link to nothing. Restore its target, or remove it.")
    return binary_format(start)


def _listed_partitions(folder: Location, properties: dict[str, str]) -> list[str]:
    lines = ((folder / "partition_info.csv").read_bytes() or b"").decode().splitlines()
    suffix = properties.get("hats_npix_suffix", ".parquet")
    pixels = ((row["Norder"], int(row["Npix"])) for row in csv.DictReader(lines))
    return [f"Norder={order}/Dir={p - p % 10_000}/Npix={p}{suffix}" for order, p in pixels]


def _typed(texts: list[str]) -> Array:
    """Numbers, unless that would alter a label such as 007, or merge 1.1 with 1.10."""
    labels = set(texts) - {""}
    if all(_WHOLE.fullmatch(label) for label in labels):
        values = whole_numbers([int(text or 0) for text in texts])
    elif all(map(_REAL.fullmatch, labels)) and len(set(map(float, labels))) == len(labels):
        values = np.array([float(text or 0) for text in texts])
    else:
        values = np.array(texts)
    return with_nulls(values, np.array(texts) == "")


def _is_hidden(path: str) -> bool:
    return any(part.startswith(("_", ".")) and "=" not in part for part in path.split("/"))


def _properties(file: Location) -> dict[str, str]:
    if file.is_web and file.info() is None:  # A bucket may forbid the names that it lacks.
        return {}
    text = (file.read_bytes() or b"").decode(errors="replace")
    return dict(re.findall(r"^([\w.]+)\s*=\s*(.*?)\s*$", text, re.MULTILINE))
