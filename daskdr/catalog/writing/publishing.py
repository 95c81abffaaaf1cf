"""Putting a finished output in place, so that a kill at any moment leaves the old or the new."""

import ctypes
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice

from daskdr.catalog.locations import Location, local_tree
from daskdr.catalog.writing.ownership import PARTIAL, ROOT, checksum_file, entries

_JOURNAL = f"{PARTIAL}moves"
_MOST_LINKED_FILES = 10_000
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def publish_file(stage: Location, target: Location) -> None:
    """Move a file into place, after its list of checksums, which keeps the old file's too."""
    moves = [(stage, target)]
    if checksum := checksum_file(stage).read_bytes():
        earlier = (checksum_file(target).read_bytes() or b"").replace(checksum, b"")
        stage.fs.pipe_file(checksum_file(stage).path, earlier + checksum)
        moves.insert(0, (checksum_file(stage), checksum_file(target)))
    for origin, destination in moves:
        if target.is_local and target.info():
            _copy_permissions(target.path, origin.path)
        _move(origin, destination)


def publish_folder(
    stage: Location, target: Location, replaced: list[str], workplace: Location
) -> None:
    """Put the stage's entries in place of the `replaced` ones. The target keeps all others."""
    if not target.is_local:
        _move_entries(stage, target, replaced, workplace)
    elif not target.info():
        _move(stage, target)
    else:
        _inherit_permissions(stage, target, replaced)
        with _behind_linked_copy(target, replaced, workplace / "linked") as folder:
            _move_entries(stage, folder, replaced, workplace)


def unfinished_moves(folder: Location) -> tuple[list[str], bool] | None:
    """The entries that a killed process was moving, and whether they replaced any."""
    journal = (folder / _JOURNAL).read_bytes()
    return tuple(json.loads(journal)) if journal else None


@contextmanager
def _behind_linked_copy(
    target: Location, replaced: list[str], spare: Location
) -> Iterator[Location]:
    """Yield the folder for changing, while a copy made of hard links stands in its place.

    So the changes appear all at once, and the folder stays the one in which a shell may be. If the
    system cannot swap folders, or other files are too many to link, it is changed where it is.
    """
    kept = (target / name for name in os.listdir(target.path) if name not in replaced)
    files = (file for entry in kept for file in local_tree(entry.path))
    is_swapped = False
    if not spare.path.startswith(f"{target.path}/") and not any(
        islice(files, _MOST_LINKED_FILES, None)
    ):
        with suppress(OSError):
            shutil.copytree(target.path, spare.path, symlinks=True, copy_function=os.link)
            _copy_permissions(target.path, spare.path)
            _swap(target, spare)
            is_swapped = True
    try:
        yield spare if is_swapped else target
    finally:
        if is_swapped:
            _swap(target, spare)


def _swap(one: Location, other: Location) -> None:
    """Exchange two folders in one step, which Linux can do and `os` does not offer."""
    library = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
    if not hasattr(library, "renameat2") or library is None:
        raise OSError("This system cannot exchange folders.")
    first, second = os.fsencode(one.path), os.fsencode(other.path)
    if library.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _move_entries(
    stage: Location, target: Location, replaced: list[str], workplace: Location
) -> None:
    """Move entry by entry, under a journal by which a later run knows them for daskdr's."""
    new, old = entries(stage), workplace / "old"
    journal = json.dumps([sorted({*new, *replaced}), bool(replaced)])
    workplace.fs.pipe_file((workplace / _JOURNAL).path, journal.encode())
    was_unfinished = unfinished_moves(target) is not None
    if target.is_local:
        os.mkdir(old.path)
    else:
        # An object store has no folders to move, only files.
        new = list(stage.files())
        replaced = [name for name in target.files() if name.partition("/")[0] in replaced]
    rounds = [[(target / n, old / n) for n in names] for names in _rounds(replaced)[::-1]]
    rounds += [[(stage / n, target / n) for n in names] for names in _rounds(new)]
    started = []

    def move(pair: tuple[Location, Location]) -> None:
        started.append(pair)
        _move(*pair)

    _move(workplace / _JOURNAL, target / _JOURNAL)
    try:
        for moves in rounds:
            target.map(move, moves)
    except BaseException:
        for origin, destination in reversed(started):
            if destination.info():
                _move(destination, origin)
        if not was_unfinished:
            target.fs.rm_file((target / _JOURNAL).path)
        raise
    target.fs.rm_file((target / _JOURNAL).path)


def _rounds(names: list[str]) -> list[list[str]]:
    """Group the names so that the documents that tell a reader an output is whole come last."""

    def rank(name: str) -> float:
        return 1 / (1 + name.count("/")) if name.endswith((ROOT, "summary.json")) else 0

    return [list(group) for _, group in groupby(sorted(names, key=rank), rank)]


def _move(origin: Location, destination: Location) -> None:
    if origin.is_local:
        os.replace(origin.path, destination.path)
    else:
        origin.fs.cp_file(origin.path, destination.path)
        origin.fs.rm_file(origin.path)


def _inherit_permissions(stage: Location, target: Location, replaced: list[str]) -> None:
    """Give each file and folder those of its namesake, or else of the most private of its kind."""
    old = {
        path: status.st_mode
        for name in replaced
        for path, status in local_tree((target / name).path)
    }
    by_privacy = sorted(old, key=lambda path: old[path] & 0o077, reverse=True)
    most_private = {stat.S_IFMT(old[path]): path for path in by_privacy}
    for path, status in list(local_tree(stage.path))[:0:-1]:
        namesake, kind = target.path + path.removeprefix(stage.path), stat.S_IFMT(status.st_mode)
        has_namesake = stat.S_IFMT(old.get(namesake, 0)) == kind
        if model := namesake if has_namesake else most_private.get(kind):
            _copy_permissions(model, path)


def _copy_permissions(model: str, path: str) -> None:
    """Copy the owner, group, mode and access list, but keep the dates."""
    old, new = os.stat(model), os.stat(path)
    is_same_group = old.st_gid == new.st_gid
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        with suppress(OSError):  # Users may choose among their groups; only root picks the owner.
            os.chown(path, -1, old.st_gid)
            is_same_group = True
            os.chown(path, old.st_uid, -1)
    with suppress(PermissionError):  # Some file systems have no permissions.
        shutil.copystat(model, path)
        os.utime(path, ns=(new.st_atime_ns, new.st_mtime_ns))
        if not is_same_group:
            os.chmod(path, stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
