"""Stored catalogs, each read block by block. A format's library loads when it is first needed."""

from __future__ import annotations

import os
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial

from daskdr.catalog.formats.archives import cds_description, vizier_table, with_tabs
from daskdr.catalog.formats.astropy_meta import apply_masks
from daskdr.catalog.formats.detection import (
    DELIMITED,
    READ_WHOLE,
    FileOptions,
    HeaderOption,
    detect,
    format_by_suffix,
)
from daskdr.catalog.formats.folders import catalog_files, hats_partitions, hive_columns
from daskdr.catalog.formats.parts import PartsSource
from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.source import RangeSource, Source
from daskdr.engine.blocks import Blocks
from daskdr.engine.verbs import collect
from daskdr.errors import ReadError, option

_MANY_FILES = 4
_HELD_TEXT_BYTES = 32 * 2**20


def open_source(
    location: PathLike | Sequence[PathLike],
    table: str | int | None = None,
    sample_dims: tuple[str, ...] | None = None,
    *,
    format: str | None = None,
    delimiter: str | None = None,
    header: HeaderOption = None,
) -> Source:
    """Open a file, folder, glob or URL, or several of them in turn, as one table.

    The options are those of `open_catalog`. With `sample_dims`, the one file or store is a cube.
    """
    options = FileOptions.checked(table, format, delimiter, header)
    given = [location] if isinstance(location, str | os.PathLike) else location
    patterns = tuple(Location.of(each) for each in given)
    if not patterns:
        raise ReadError("The list of catalog files is empty.")
    label = f"{patterns[0]}" + f" and {len(patterns) - 1} more" * (len(patterns) > 1)
    found = [match for pattern in patterns for match in _matches(pattern)]
    if sample_dims:
        source = _open_cube(found, label, table, sample_dims)
    else:
        parts = _open_each(found, options, 1)
        source = parts[0] if len(parts) == 1 else PartsSource(label, parts)
    source.locations = patterns
    return source


def _matches(pattern: Location) -> list[Location]:
    # A web server shows no folders, so there a store is known by its name.
    if not (pattern.is_web and pattern.name.endswith(".zarr")):
        has_no_page = _may_be_hats_on_web(pattern) and pattern.info() is None
        return [pattern] if has_no_page and hats_partitions(pattern) else pattern.matches()
    if _is_zarr(pattern):
        return [pattern]
    if pattern.query:
        raise ReadError(
            f"Cannot read {pattern}: the store is absent, or the URL's signature does not cover "
            "the files in it. A presigned S3 or Google Cloud URL opens one file only: give the "
            "store as s3://... or gs://... with credentials, or sign a Parquet or FITS file."
        )
    raise ReadError(f"Cannot read {pattern}: the server has no zarr store there, or forbids it.")


def _may_be_hats_on_web(location: Location) -> bool:
    """Not an archive's query, which would be run again for each name that is tried below it."""
    is_unnamed = location.is_web and not format_by_suffix(location.name)
    return is_unnamed and not (location.query and location.info())


def _open_cube(
    found: list[Location], label: str, table: str | int | None, sample_dims: tuple[str, ...]
) -> Source:
    from daskdr.catalog.formats.cubes import cube_source

    if len(found) == 1 and _is_zarr(found[0]):
        from daskdr.catalog.formats import zarr_store

        return cube_source(found[0], zarr_store.open_group(found[0], table), label, sample_dims)
    if len(found) == 1 and not found[0].is_folder() and (file := detect(found[0]))[0] == "hdf5":
        from daskdr.catalog.formats import hdf5

        return cube_source(file[1], hdf5.open_group(file[1], table), label, sample_dims)
    raise ReadError(f"{option('sample_dims')} needs one zarr store or NetCDF-4 file, not {label}.")


def _open_each(found: list[Location], options: FileOptions, n_parts: int) -> list[RangeSource]:
    """Open each location. Together they are one of `n_parts` parts of the catalog."""

    def open_one(number: int) -> RangeSource:
        return _open(found[number], options, n_parts * len(found))

    kinds = {format_by_suffix(each.name) for each in found}
    if kinds == {"text"} and len(found) >= _MANY_FILES:
        parts = Blocks(len(found), open_one, in_memory=True)
        return _with_same_text(collect(parts, label=f"Parsing {len(found)} files"))
    if kinds == {"parquet"}:
        return found[0].map(open_one, range(len(found)))
    return _with_same_text(list(map(open_one, range(len(found)))))


def _with_same_text(parts: list[RangeSource]) -> list[RangeSource]:
    """Labels such as 0123 or 12A in one part make text of the numbers beside them in another."""
    texts = {name for part in parts for name, column in part.columns.items() if column.is_text}
    return [part.with_text(texts) for part in parts]


def _open(location: Location, options: FileOptions, n_parts: int) -> RangeSource:
    if _is_zarr(location):
        from daskdr.catalog.formats.zarr_store import ZarrSource

        return ZarrSource(location, options.table)
    is_folder = location.is_folder()
    may_be_hats = is_folder or _may_be_hats_on_web(location)
    if may_be_hats and (hats := hats_partitions(location)):
        files, claimed = hats
        source = PartsSource(str(location), _open_each(files, options, n_parts))
        if claimed not in (None, source.n_rows):
            raise ReadError(
                f"{location} should have {claimed:,} rows but its partitions hold "
                f"{source.n_rows:,}. Fetch the missing ones, or choose files with a glob pattern."
            )
        return source
    if not is_folder:
        return apply_masks(_open_file(location, options, n_parts))
    names = catalog_files(location)
    parts = _open_each([location / name for name in names], options, n_parts)
    return PartsSource(str(location), parts, hive_columns(names))


def _is_zarr(location: Location) -> bool:
    return (location.name.endswith(".zarr") or location.is_folder()) and location.is_zarr_node()


def _open_file(location: Location, options: FileOptions, n_parts: int) -> RangeSource:
    kind, file = detect(location)
    kind, table = options.format or kind, options.table
    if kind == "fits":
        from daskdr.catalog.formats.fits import open_fits

        return open_fits(file, table)
    if kind == "hdf5":
        from daskdr.catalog.formats.hdf5 import Hdf5Source

        return Hdf5Source(file, table)
    if kind == "votable":
        from daskdr.catalog.formats.astropy_formats import read_votable

        return read_votable(file, table)
    if kind in DELIMITED and (chosen := vizier_table(file, table)):
        file = chosen
    elif table is not None:
        raise ReadError(
            f"{location} holds a single table, so {option('table', table)} does not apply."
        )
    if kind == "parquet":
        from daskdr.catalog.formats.parquet import ParquetSource

        return ParquetSource(file)
    return _open_text(location, file, kind, options, n_parts)


def _open_text(
    location: Location, file: Location, kind: str, options: FileOptions, n_parts: int
) -> RangeSource:
    from daskdr.catalog.formats.astropy_formats import read_whole

    may_be_cds = options.format == "cds" or (options.format is None and kind == "text")
    if may_be_cds and (description := cds_description(file)):
        return read_whole(file, "cds", description)
    if kind in READ_WHOLE:
        return read_whole(file, kind)
    from daskdr.catalog.formats.declared import ecsv_header, sextractor_header
    from daskdr.catalog.formats.text import TextSource
    from daskdr.catalog.formats.text.header import find_header

    if kind == "fixed_width_two_line":
        file, options = with_tabs(file), replace(options, delimiter="\t")
    declared = {"ecsv": ecsv_header, "sextractor": sextractor_header}
    header = file.attempt(partial(declared.get(kind, partial(find_header, options=options)), file))
    held_bytes = _HELD_TEXT_BYTES // n_parts
    reopen = partial(_reopen, location, options, n_parts)
    return TextSource(
        file, header.with_text(options.texts), reopen, held_bytes, may_wait=n_parts == 1
    )


def _reopen(location: Location, options: FileOptions, n_parts: int, texts: Set[str]) -> RangeSource:
    return _open_file(location, replace(options, texts=options.texts | texts), n_parts)
