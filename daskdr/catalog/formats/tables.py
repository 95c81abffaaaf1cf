"""Choosing among the tables of a file, and checking a table's column names."""

from collections import Counter
from collections.abc import Mapping, Sequence

from daskdr.errors import ReadError, listed, option

MAX_COLUMNS = 100_000


def choose_table(names: Sequence[str], table: str | int | None, file: object) -> str:
    """The name that `table` asks for, in any letter case or by position; or the only one."""
    if not names:
        raise ReadError(f"{file} holds no table.")
    listing = listed(names, 20)
    if table is None:
        if len(names) == 1:
            return names[0]
        raise ReadError(
            f"{file} holds {len(names)} tables: {listing}. Choose one with {option('table')}."
        )
    wanted = str(table).strip("/")
    matches = [name for name in names if name == wanted] or [
        name for name in names if name.casefold() == wanted.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if not matches and wanted.isdecimal() and int(wanted) < len(names):
        return names[int(wanted)]
    raise ReadError(f"{file} has no table {table!r}. Its tables are: {listing}.")


def choose_numbered(names: Mapping[int, str | None], table: str | int | None, file: object) -> int:
    """The number of the table that `table` asks for, where names may be absent or repeated."""
    if str(table).isdecimal() and int(str(table)) not in names:
        raise ReadError(f"{file} has no table numbered {table}; try one of {list(names)}.")
    if str(table).isdecimal():
        return int(str(table))
    counts = Counter(names.values())
    numbers = {name if name and counts[name] == 1 else str(n): n for n, name in names.items()}
    return numbers[choose_table(list(numbers), table, file)]


def check_names(names: Sequence[str], file: object) -> None:
    """Refuse a table with no columns, too many, or two of one name."""
    if not names:
        raise ReadError(f"{file} has no columns.")
    if len(names) > MAX_COLUMNS:
        raise ReadError(f"{file} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ReadError(f"{file} has {count} columns named {name!r}. Rename all but one.")
