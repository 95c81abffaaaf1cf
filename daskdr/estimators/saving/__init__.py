"""Fitted estimators and summaries as versioned zarr stores: arrays and JSON, never a pickle.

`schema` says what is stored of each class, `kinds` follows it, and `store` reads and writes zarr.
`format_1` turns the stores of version 0.1.0 into the same groups.
"""

from __future__ import annotations

from typing import Any

import daskdr
from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.writing.staging import staged_output
from daskdr.errors import ReadError
from daskdr.estimators.saving import format_1, store
from daskdr.estimators.saving.kinds import UnknownKindError

FORMAT_VERSION = 2


def save(model: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write an estimator or a `Summary` to a zarr store, which appears whole or not at all.

    Parameters
    ----------
    model : estimator or Summary
        Any of daskdr's, fitted or not.
    path : str or path-like
        A local path or a URL.
    overwrite : bool, default False
        Replace a store that daskdr wrote there. Nothing else is ever replaced.

    See Also
    --------
    load : Read it back.

    Examples
    --------
    >>> import daskdr
    >>> daskdr.save(daskdr.SIR(n_slices=5), "sir.zarr")
    >>> daskdr.load("sir.zarr")
    SIR(n_slices=5)
    """
    from daskdr.estimators.saving.schema import SCHEMA

    root = SCHEMA.to_group(model)
    heading = {"daskdr_format": FORMAT_VERSION, "daskdr_version": daskdr.__version__}
    with staged_output(path, overwrite=overwrite, names=["zarr.json"]) as folder:
        store.write(root, folder, heading)


def load(path: PathLike) -> Any:
    """Read what `save` wrote, in this version or an earlier one. No code in the store is run.

    Parameters
    ----------
    path : str or path-like
        A local path or a URL: the store, or a folder that ``daskdr fit`` wrote.

    Returns
    -------
    estimator or Summary
        What was saved.

    Raises
    ------
    ReadError
        If the store is damaged, or a newer daskdr wrote it.

    Examples
    --------
    >>> import daskdr
    >>> daskdr.save(daskdr.CSS(subset_size=3), "css.zarr")
    >>> daskdr.load("css.zarr").subset_size
    3
    """
    location = Location.of(path)
    if (location / "model.zarr").is_folder():
        location = location / "model.zarr"
    return location.attempt(lambda: _load(location))


def _load(location: Location) -> Any:
    from daskdr.estimators.saving.schema import SCHEMA

    if location.info() is None:
        raise FileNotFoundError
    if not location.is_folder() or (location / "zarr.json").info() is None:
        raise ReadError(f"{location} is not a saved daskdr model, or it was not finished.")
    try:
        return SCHEMA.from_group(_read(location))
    except ReadError:
        raise
    except UnknownKindError as error:
        raise ReadError(
            f"{location} holds {error}, which this daskdr does not know: upgrade daskdr."
        ) from None
    except (LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ReadError(f"{location} is damaged: {cause}.") from None


def _read(location: Location) -> Any:
    import zarr

    from daskdr.catalog.formats.zarr_chunks import zarr_store

    root = zarr.open(zarr_store(location), mode="r", zarr_format=3)
    version = root.attrs.get("daskdr_format")
    if not (isinstance(root, zarr.Group) and isinstance(version, int)):
        raise ReadError(f"{location} is a zarr store, but not a saved daskdr model.")
    if version > FORMAT_VERSION:
        raise ReadError(
            f"{location} is in format {version}, from a newer daskdr "
            f"({root.attrs.get('daskdr_version')}). This one reads formats up to "
            f"{FORMAT_VERSION}: upgrade daskdr."
        )
    return format_1.read(root, location) if version == 1 else store.read(root, location)
