"""`convert`: a catalog in the format that is quickest to fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from daskdr.catalog.catalog import open_catalog
from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.missing import Codes
from daskdr.catalog.writing import check_table_output, write_table


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote.

    Attributes
    ----------
    output : str
        Where it is.
    n_rows : int
        The number of rows.
    columns : tuple of str
        The names of the columns.

    Examples
    --------
    >>> import daskdr
    >>> catalog = daskdr.simulate(rows=1000, columns=3)
    >>> written = daskdr.convert(catalog, "survey.csv", columns=["g_r", "ssfr"])
    >>> written.n_rows, written.columns
    (1000, ('g_r', 'ssfr'))
    """

    output: str
    n_rows: int
    columns: tuple[str, ...]


def convert(
    source: Any,
    output: PathLike,
    *,
    columns: Sequence[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Conversion:
    """Copy a catalog to a zarr store, or to Parquet, FITS, ECSV or CSV.

    Stored values are copied exactly, survey codes included, unless `missing` is given: then the
    codes become nulls.

    Parameters
    ----------
    source : str, path-like, list or table
        Anything that `open_catalog` takes.
    output : str or path-like
        A path or URL, whose extension picks the format.
    columns : list of str, optional
        The columns to copy; by default, all.
    overwrite : bool, default False
        Replace what daskdr wrote there before. Nothing else is ever replaced.
    **options : dict
        The keywords of `open_catalog`, such as `where` and `missing`.

    Returns
    -------
    Conversion
        What was written.

    Examples
    --------
    >>> import daskdr
    >>> catalog = daskdr.simulate(rows=1000, columns=3)
    >>> daskdr.convert(catalog, "survey.zarr").n_rows
    1000
    >>> daskdr.open_catalog("survey.zarr").columns
    ['objid', 'log_mass', 'g_r', 'd4000', 'ssfr']
    """
    check_table_output(output, overwrite=overwrite, inputs=[source])
    catalog = open_catalog(source, **options)
    if columns is not None:
        catalog = catalog[columns]
    described, blocks, lengths = catalog.tables(verbatim=catalog.codes == Codes())
    write_table(output, described, blocks, lengths, overwrite=overwrite)
    return Conversion(Location.of(output).label, sum(lengths), tuple(catalog.columns))
