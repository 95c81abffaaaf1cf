"""From the text of an option to its value."""

import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from daskdr.catalog.syntax import split_list, unquote
from daskdr.errors import InputError

_ASSIGNMENT = re.compile(r"\s*(`(?:[^`]|``)+`|[^=`]+?)\s*=(?!=)(.+)", re.DOTALL)
_EDGES = re.compile(r"(.*[^<>=!])=([^=`]*)", re.DOTALL)


def source(catalogs: list[str]) -> str | list[str]:
    """One catalog, from one location or several."""
    for word in catalogs[1:]:
        if not (re.search(r"/|\.[A-Za-z]", word) or glob.glob(word)):
            raise InputError(
                f"{word!r} is not a catalog, and belongs to no option. Separate a list by commas "
                "alone, as in --features u,g,r; put an expression with spaces in quotes."
            )
    return catalogs[0] if len(catalogs) == 1 else catalogs


def items(texts: Sequence[str] | None) -> list[str] | None:
    """The items of a list option, which may be repeated."""
    return None if texts is None else [item for text in texts for item in split_list(text)]


def pairs(flag: str, form: str, texts: Sequence[str] | None) -> dict[str, str] | None:
    """The names and values of a repeated option, in order."""
    found: dict[str, str] = {}
    for text in texts or ():
        if not (match := _ASSIGNMENT.fullmatch(text)):
            raise InputError(f"{flag} takes {form}, not {text!r}.")
        if (name := unquote(match[1])) in found:
            raise InputError(f"{flag} is given twice for {name!r}.")
        found[name] = match[2].strip()
    return found or None


def renaming(texts: Sequence[str] | None) -> dict[str, str]:
    """Old names to new."""
    given = pairs("--rename", "OLD=NEW", items(texts)) or {}
    return {old: unquote(new) for old, new in given.items()}


def numbers(flag: str, text: str) -> list[float]:
    """A list of numbers, separated by commas."""
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes numbers separated by commas, not {text!r}.") from None


def grid(flag: str, text: str | None) -> Any:
    """The tuple for START:STOP:COUNT, or the points of a list."""
    if text is None or ":" not in text:
        return None if text is None else numbers(flag, text)
    try:
        start, stop, count = text.split(":")
        return float(start), float(stop), int(count)
    except ValueError:
        raise InputError(f"{flag} takes START:STOP:COUNT, such as 0:3:301, not {text!r}.") from None


def bins(texts: Sequence[str] | None) -> dict[str, list[float] | None]:
    """The edges for each column or expression; None where it has none."""
    found: dict[str, list[float] | None] = {}
    for text in texts or ():
        match = _EDGES.fullmatch(text)
        column = (match[1] if match else text).strip()
        if column in found:
            raise InputError(f"--bins is given twice for {column!r}.")
        found[column] = numbers("--bins", match[2]) if match else None
    return found


def value(text: str | None) -> Any:
    """A number, truth value or list if the text reads as one, and else the text itself."""
    if text is None:
        return None
    if "," in text:
        return [value(item) for item in text.split(",")]
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        number = float(text)
        return int(number) if number.is_integer() else number  # So that 5e4 can be a count.
    return {"true": True, "false": False, "none": None}.get(text.strip().lower(), text.strip())


def missing_codes(texts: Sequence[str]) -> dict[str | None, list[float]]:
    """Each column's codes. Those of all columns are under None."""
    codes: dict[str | None, list[float]] = {}
    for text in texts:
        column = None
        for item in split_list(text) or [""]:
            name, _, code = item.rpartition("=")
            column = unquote(name.strip()) if name.strip() else column
            stated = [] if code.strip().lower() == "none" else numbers("--missing", code)
            codes.setdefault(column, []).extend(stated)
    return codes
