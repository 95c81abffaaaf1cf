"""An output is replaced only with proof that daskdr wrote it and that nobody has changed it.

The proof is a checksum. A file holds its own in its metadata, or has it in a hidden file beside
it. A zarr store lists those of its arrays, and of the files that were written beside it.
"""

import json
import re
import zlib
from collections.abc import Collection
from typing import Any

from daskdr.catalog.locations import Location, digest
from daskdr.errors import OutputError, option

BLANK_CHECKSUM = "daskdr checksum --------"
"""A writer puts this in a file's metadata, and `add_file_checksum` fills it in."""

COLUMNS = "daskdr_columns"
"""The attribute that tells a store of rows from a saved model."""

COORDINATES = "daskdr_coordinates"
"""The attribute that lists the arrays of a map that are not columns."""

CHECKSUMS = "daskdr_checksums"
"""The attribute that `add_folder_checksums` adds to a store."""

PARTIAL = ".daskdr-partial-"
"""Is in the name of whatever belongs to an output that is being built."""

ROOT = "zarr.json"

_CHECKSUM_TEXT = re.compile(rb"daskdr checksum ([-0-9a-f]{8})")
# Version 0.1.0 named itself in FITS, ECSV and Parquet metadata, but recorded no checksums.
_FIRST_MARK = re.compile(rb"CREATOR = 'daskdr  '|\n# # Written by daskdr\n|written_by.\x06daskdr")
_ARRAY_FILE = re.compile(r"zarr\.json|c(/\d+)*")
_HEAD_BYTES = 2880
_READ_BYTES = 2**20


def listed_columns(attributes: Any) -> dict[str, str]:
    """The array of each column, in order, if these are the attributes of a table of daskdr's."""
    return dict(json.loads(attributes.get(COLUMNS, "{}")))


def entries(folder: Location) -> list[str]:
    """The names in a folder, unfinished outputs aside."""
    paths = folder.attempt(lambda: folder.fs.ls(folder.path, detail=False))
    names = (p.rstrip("/").rpartition("/")[2] for p in paths if p.rstrip("/") != folder.path)
    return sorted(name for name in names if PARTIAL not in name)


def checksum_file(file: Location) -> Location:
    """The hidden file that lists the checksums of what daskdr has written under this name."""
    return file.sibling(f".{file.name[:200]}.daskdr-checksum")


def add_file_checksum(file: Location, *, has_metadata: bool) -> None:
    """Record a new file's checksum: within it, unless it is CSV or cannot be edited in place."""
    if not (has_metadata and file.is_local):
        file.fs.pipe_file(checksum_file(file).path, _checksum(file) + b"\n")
        return
    start, metadata = _metadata(file)
    place = start + list(_CHECKSUM_TEXT.finditer(metadata))[-1].start(1)
    checksum = _checksum(file, place)
    with open(file.path, "r+b") as stream:
        stream.seek(place)
        stream.write(checksum)


def check_file(file: Location) -> None:
    """Raise `OutputError` unless the file is as daskdr wrote it."""
    start, metadata = _metadata(file)
    embedded = list(_CHECKSUM_TEXT.finditer(metadata))
    if embedded and embedded[-1][1] == _checksum(file, start + embedded[-1].start(1)):
        return
    listed = (checksum_file(file).read_bytes() or b"").split()
    if listed and _checksum(file) in listed:
        return
    if embedded or listed:
        raise _refusal(f"{file} has changed since daskdr wrote it")
    if not _FIRST_MARK.search(metadata):
        raise _refusal(f"{file} bears no sign that daskdr wrote it")


def add_folder_checksums(folder: Location) -> None:
    """Record checksums in a new store, or in the stores of a new folder."""
    names = entries(folder)
    stores = (
        [folder] if ROOT in names else [folder / n for n in names if (folder / n).is_zarr_node()]
    )
    files = [] if ROOT in names else [n for n in names if not (folder / n).is_zarr_node()]
    beside = {f"../{name}": _entry_checksum(folder, name, {}) for name in files}
    for store in stores:
        document = _document(store)
        attributes = document.setdefault("attributes", {})
        own = {name: _entry_checksum(store, name, attributes) for name in entries(store)}
        attributes[CHECKSUMS] = json.dumps(own | beside)
        store.fs.pipe_file((store / ROOT).path, json.dumps(document, indent=1).encode())


def replaceable(folder: Location, new: Collection[str], *, is_table: bool) -> list[str]:
    """The entries that give way to the `new` ones, which make a table's store if `is_table`.

    Raises `OutputError` if anything else would be lost, or would pass for a part of the output.
    """
    present = entries(folder)
    if folder.is_zarr_node():
        attributes = _attributes(folder)
        if _is_marked(attributes) and (ROOT not in new or is_table != (COLUMNS in attributes)):
            content = "a catalog" if COLUMNS in attributes else "a model"
            raise _refusal(f"{folder} holds {content}, which would be lost")
        ours = _store_entries(folder)
    else:
        ours = [] if ROOT in new else _folder_entries(folder, [n for n in present if n in new])
    for name in present:
        if name not in ours and (name in new or (ROOT in new and not ours)):
            raise _refusal(f"{folder} holds {name}, which daskdr did not write")
    return ours


def _folder_entries(folder: Location, names: list[str]) -> list[str]:
    """Those of the names that are daskdr's stores, or files that it wrote beside them."""
    stores = [name for name in names if (folder / name).is_zarr_node()]
    for store in (folder / name for name in stores):
        for name in set(entries(store)) - set(_store_entries(store)):
            raise _refusal(f"{store} holds {name}, which daskdr did not write")
    records = [json.loads(_attributes(folder / name).get(CHECKSUMS, "{}")) for name in stores]
    ours = []
    for name in (name for name in names if name not in stores):
        if checksums := [record[f"../{name}"] for record in records if f"../{name}" in record]:
            _check_entry(folder, name, {}, checksums)
            ours.append(name)
        elif {} in records and b"daskdr" in ((folder / name).read_bytes() or b""):
            ours.append(name)  # It lies beside a store of version 0.1.0.
    return stores + ours


def _store_entries(store: Location) -> list[str]:
    """The entries that daskdr wrote. All others must be plain files, which no reader minds."""
    attributes, present = _attributes(store), entries(store)
    if not _is_marked(attributes):
        raise _refusal(f"{store} is a store that daskdr did not write")
    if CHECKSUMS in attributes:
        recorded = json.loads(attributes[CHECKSUMS])
        ours = [name for name in present if name in recorded]
        for name in ours:
            _check_entry(store, name, attributes, [recorded[name]])
    else:
        arrays = [*attributes.get("arrays", ()), *attributes.get(COORDINATES, ())]
        columns = listed_columns(attributes).values()
        ours = [n for n in present if n in arrays or (n in columns and _is_first_column(store / n))]
        ours = [ROOT, *(n for n in ours if all(map(_ARRAY_FILE.fullmatch, (store / n).files())))]
    for name in present:
        if name not in ours and (store / name).is_zarr_node():
            raise _refusal(f"{store} holds {name}, which daskdr did not write")
    return ours


def _is_first_column(array: Location) -> bool:
    """Whether an array is as version 0.1.0 wrote it. xarray's copies spell their null as text."""
    document = _document(array)
    is_copy = isinstance(document.get("attributes", {}).get("_FillValue"), str)
    codec = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
    return codec in document.get("codecs", ()) and not is_copy


def _check_entry(
    folder: Location, name: str, attributes: dict[str, Any], checksums: list[str]
) -> None:
    if _entry_checksum(folder, name, attributes) not in checksums:
        raise _refusal(f"{folder / name} has changed since daskdr wrote it")


def _entry_checksum(folder: Location, name: str, attributes: dict[str, Any]) -> str:
    """The checksum of a file or an array, in a folder that has these attributes."""
    if name == ROOT:
        return digest(sorted(item for item in attributes.items() if item[0] != CHECKSUMS))[:16]
    entry = folder / name

    def summarize(file: str) -> tuple[str, int]:
        # A table's chunk ends in the checksum of its values, so the rest need not be read.
        start = -8 if COLUMNS in attributes and file.startswith("c/") else 0
        return file, zlib.crc32((entry / file if file else entry).read_bytes(start) or b"")

    return digest(entry.map(summarize, sorted(entry.files())))[:16]


def _checksum(file: Location, place: int | None = None) -> bytes:
    """The CRC-32 of a file, without the eight digits at `place`."""

    def read() -> bytes:
        with file.open() as stream:
            checksum, before = 0, place or 0
            while before > 0 and (chunk := stream.read(min(before, _READ_BYTES))):
                checksum, before = zlib.crc32(chunk, checksum), before - len(chunk)
            stream.read(0 if place is None else 8)
            while chunk := stream.read(_READ_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        return b"%08x" % checksum

    return file.attempt(read)


def _metadata(file: Location) -> tuple[int, bytes]:
    """The offset and the bytes of the part that names a file's writer."""
    head = file.read_bytes(0, _HEAD_BYTES) or b""
    if not head.startswith(b"PAR1"):
        return 0, head if head.startswith((b"SIMPLE  =", b"# %ECSV", b"<!--")) else b""
    # Parquet ends with its metadata, the length of that, and four letters.
    length = int.from_bytes((file.read_bytes(-8) or b"")[:4], "little") + 8
    start = (file.info() or {})["size"] - length
    return start, (file.read_bytes(start) or b"") if start > 0 else b""


def _refusal(reason: str) -> OutputError:
    overwrite = option("overwrite", True)
    return OutputError(f"{reason}, so {overwrite} leaves it. Remove it, or choose another name.")


def _document(node: Location) -> dict[str, Any]:
    try:
        return dict(json.loads((node / ROOT).read_bytes() or b"{}"))
    except ValueError:
        return {}


def _attributes(store: Location) -> dict[str, Any]:
    return dict(_document(store).get("attributes", {}))


def _is_marked(attributes: dict[str, Any]) -> bool:
    return COLUMNS in attributes or "daskdr_format" in attributes or CHECKSUMS in attributes
