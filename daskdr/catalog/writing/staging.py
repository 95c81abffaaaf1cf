"""Outputs that appear whole or not at all. They are built in a hidden folder, then moved."""

import errno
import glob
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Literal, TypeAlias
from uuid import uuid4

from daskdr.catalog.locations import Location, PathLike, describe
from daskdr.catalog.scratch import Scratch, claim, remove_abandoned
from daskdr.catalog.writing.inputs import check_apart
from daskdr.catalog.writing.ownership import (
    PARTIAL,
    ROOT,
    add_folder_checksums,
    check_file,
    entries,
    replaceable,
)
from daskdr.catalog.writing.publishing import publish_file, publish_folder, unfinished_moves
from daskdr.errors import InputError, OutputError, ReadError, option

Kind: TypeAlias = Literal["file", "table store", "folder"]

_WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_INSIDE = "/.daskdr-new/"


def check_output(
    location: PathLike | Location,
    *,
    overwrite: bool = False,
    kind: Kind = "folder",
    names: Collection[str] = (),
    inputs: Sequence[object] = (),
) -> list[str]:
    """Raise `OutputError` now if the output would be refused later, or overlaps the `inputs`.

    `names` are the entries that a folder will hold, as far as they are known. Returns the entries
    that they would replace.
    """
    with _as_output_error():
        target = _resolve(location)
        if target.is_local:
            parent = _existing_folder(target.path)
            if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
                raise OutputError(f"Cannot write {target}: {parent} is not a writable folder.")
        is_shared = kind == "folder" and ROOT not in names
        check_apart(target, [target / name for name in names] if is_shared else [target], inputs)
        if (info := target.info()) is None:
            return []
        if info["type"] != ("file" if kind == "file" else "directory"):
            wanted = "file" if kind == "file" else "folder"
            raise OutputError(f"{target} exists and is not a {wanted}. Choose another name.")
        exists = (
            f"{target} already exists. Choose another name, or pass {option('overwrite', True)}."
        )
        if kind == "file":
            if not overwrite:
                raise OutputError(exists)
            if info["size"]:
                check_file(target)
            return []
        present = entries(target)
        moved, was_replacing = unfinished_moves(target) or ([], False)
        others = [name for name in present if name not in moved]
        if (others or was_replacing) and not overwrite:
            raise OutputError(exists)
        if not moved:
            return replaceable(target, names, is_table=kind == "table store")
        for name in set(others).intersection(names):
            raise OutputError(f"{target} holds {name}, which daskdr did not write. Remove it.")
        return [name for name in present if name in moved]


@contextmanager
def staged_output(
    location: PathLike | Location, *, overwrite: bool = False, names: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a local folder to fill, and publish it on success.

    With `overwrite`, the output keeps every entry that daskdr did not write. An earlier entry
    among `names` goes even if none takes its place, as it would pass for a part of the new output.
    """
    check_output(location, overwrite=overwrite, names=names)
    with staged(location, overwrite=overwrite, kind="folder", names=names) as stage:
        scratch = None if stage.is_local else Scratch()
        folder = scratch.path if scratch else Path(stage.path)
        yield folder
        add_folder_checksums(Location.of(folder))

        def upload(file: Path) -> None:
            copy = stage / file.relative_to(folder).as_posix()
            with file.open("rb") as source, created(copy) as destination:
                shutil.copyfileobj(source, destination)

        if scratch:
            stage.map(upload, list(filter(Path.is_file, folder.rglob("*"))))


@contextmanager
def staged(
    location: PathLike | Location, *, overwrite: bool, kind: Kind, names: Collection[str] = ()
) -> Iterator[Location]:
    """Like `staged_output`, but on the output's own file system, where workers can write too.

    The output is checked only when it is published. The siblings of the yielded location are free
    for temporary files.
    """
    target = _resolve(location)
    try:
        with _workplace(target) as workplace:
            stage = replace(workplace, path=f"{workplace.path}{_INSIDE}{target.name}")
            if target.is_local:
                with _writing(target):
                    os.makedirs(os.path.dirname(stage.path) if kind == "file" else stage.path)
            yield stage
            with _as_output_error(), _writing(target):
                if kind == "table store":
                    add_folder_checksums(stage)
                names = [] if kind == "file" else {*names, *entries(stage)}
                replaced = check_output(target, overwrite=overwrite, kind=kind, names=names)
                if target.is_local:
                    os.makedirs(os.path.dirname(target.path), exist_ok=True)
                if kind == "file":
                    publish_file(stage, target)
                else:
                    publish_folder(stage, target, replaced, workplace)
    except OSError as error:
        if error.errno not in _WRITE_FAULTS:
            raise
        raise OutputError(f"Cannot write {target}: {describe(error)}.") from error


@contextmanager
def created(file: Location) -> Iterator[IO[bytes]]:
    """A new file within a stage, open for writing. It replaces any earlier attempt."""
    with _writing(file):
        if not file.is_local:
            with file.fs.open(file.path, "wb") as stream:
                yield stream
            return
        # A task that outlives a failed job must not bring the stage back, so only the folders
        # below it are made. On a worker that does not share the disk, this fails too.
        stage, mark, inside = file.path.rpartition(_INSIDE)
        os.stat(stage + mark)
        os.makedirs(os.path.dirname(stage + mark + inside), exist_ok=True)
        with open(file.path, "wb") as stream:
            yield stream


def _resolve(location: PathLike | Location) -> Location:
    target = Location.of(location)
    return Location("", os.path.realpath(target.path), target.label) if target.is_local else target


@contextmanager
def _workplace(target: Location) -> Iterator[Location]:
    """A hidden, private folder on the target's file system, which is removed afterwards."""
    prefix = f".{target.name[:100]}{PARTIAL}"
    name = prefix + uuid4().hex[:12]
    if not target.is_local:
        workplace = replace(target, path=target.sibling(name).path)
        try:
            yield workplace
        finally:
            with suppress(Exception):
                workplace.fs.rm(workplace.path, recursive=True)
        return
    parent, above = _existing_folder(target.path), _existing_folder(os.path.dirname(target.path))
    for folder in {parent, above}:
        remove_abandoned(folder, f"{glob.escape(prefix)}*")
    # Only from beside a folder can it be swapped.
    if os.access(above, os.W_OK) and not os.path.ismount(target.path):
        parent = above
    with _writing(target):
        (parent / name).mkdir(0o700)
    with claim(parent / name):
        yield replace(target, path=str(parent / name))


def _existing_folder(path: str) -> Path:
    """The path if it is a folder, or else the nearest of its parents that exists."""
    if os.path.isdir(path):
        return Path(path)
    return next(parent for parent in Path(path).parents if os.path.exists(parent))


@contextmanager
def _as_output_error() -> Iterator[None]:
    try:
        yield
    except ReadError as error:
        raise OutputError(str(error).replace("Cannot read", "Cannot write", 1)) from None


@contextmanager
def _writing(target: Location) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if target.is_local and not isinstance(error, OSError):
            raise
        cause = error if target.is_local else None
        raise OutputError(f"Cannot write {target}: {describe(error).rstrip('.')}.") from cause
