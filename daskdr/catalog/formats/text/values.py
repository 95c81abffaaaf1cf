"""What the cells of a text table spell: numbers, nulls or words."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT_NULLS = ("", "null", "NULL", "Null", "NA", "N/A", "n/a", "#N/A", "--", "nan", "NaN", "\\N")
_PLACEHOLDERS = ("None", "none", "na", "<NA>", "...", "?", "—", "–", "INDEF")
NUMBER_NULLS = (*TEXT_NULLS, *_PLACEHOLDERS, *("-" * count for count in range(1, 21)))

_ANY_NUMBER = re.compile(r"(?i)[-+−]?((\d+[.,]?\d*|[.,]\d+)([ed][-+]?\d+)?|inf(inity)?)")
_PLAIN_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"
# Only those marks of thousands that cannot be decimal marks.
_COMMA_GROUPS = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(,\d{3}|\.\d+)$"
_POINT_GROUPS = r"^[-+]?[1-9]\d{0,2}(\.\d{3})+,\d+$"
_BOOLEAN = r"(?i)^(true|false|0|1)$"
_PADDED = r"^0\d{2,}$"  # Hours and months, which have two digits, stay numbers.
_FEW_WORDS = 3


class NonNumbers(NamedTuple):
    """The cells of a column that are not numbers: how many, and the first with its row."""

    n_cells: int
    row: int
    value: str
    are_labels: bool  # Some are digits that a number would not keep.


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a null."""
    return cell not in NUMBER_NULLS and not is_number(cell)


def is_name(cell: str) -> bool:
    """Whether a cell is a word with a letter, unlike a limit such as <0.5 or a time of day."""
    return is_word(cell) and re.search(r"[^\W\d]", re.sub(r"\d[eE][-+]?\d", "", cell)) is not None


def guess_type(cells: list[str], is_quoted: bool, has_bare_numbers: bool) -> np.dtype[Any]:
    """The type that the first cells suggest. In a file that has bare numbers, quotes mark text."""
    is_label = is_number if has_bare_numbers else re.compile(r"[-+]?0\d+").fullmatch
    if is_quoted and any(map(is_label, cells)) and "," not in "".join(cells):
        return np.dtype(object)
    values = [cell for cell in cells if cell not in NUMBER_NULLS]
    grouped = re.compile(f"{_COMMA_GROUPS}|{_POINT_GROUPS}")
    numbers = [cell for cell in values if is_number(cell) or grouped.match(cell)]
    if values and all(cell.lower() in ("true", "false") for cell in values):
        return np.dtype(bool)
    # Numbers among limits such as <0.5, or among a few words that may mean "missing", are not
    # passed over as text.
    words = {cell for cell in {*values} - {*numbers} if re.search(r"[^\W\d_eE]", cell)}
    if 2 * len(numbers) < len(values) and (not numbers or len(words) > _FEW_WORDS):
        return np.dtype(object)
    numbers = [cell.replace(",", "") if grouped.match(cell) else cell for cell in numbers]
    if any(re.fullmatch(r"-?\d{16,20}(\.0*)?", cell) for cell in numbers):
        numbers = [re.sub(r"\.0*$", "", cell) for cell in numbers]
    if not all(cell.lstrip("+-").isdecimal() for cell in numbers):
        return np.dtype(float)
    return np.dtype(object if any(re.match(_PADDED, cell) for cell in numbers) else np.int64)


def arrow_type(dtype: np.dtype[Any]) -> Any:
    """The Arrow type into which cells of this type are parsed."""
    return pa.string() if dtype.kind == "O" else pa.from_numpy_dtype(dtype)


def trimmed(cells: Any, nulls: tuple[str, ...]) -> Any:
    """Text without its padding, and null where it spells one of `nulls`."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(nulls)), None, cells)


def to_numbers(cells: Any, expected: Any, decimal: str | None) -> tuple[Any, NonNumbers | None]:
    """Text as numbers of the expected type, or of a wider one if they need it."""
    spelt, is_whole = cells, pa.types.is_integer(expected)
    is_label = pc.match_substring_regex(cells, _PADDED) if is_whole else pa.scalar(False)
    has_labels = is_whole and bool(pc.any(is_label).as_py())
    if is_whole and pc.any(pc.match_substring_regex(cells, r"^[-−]0+$")).as_py():
        expected = pa.float64()  # Only a float keeps the sign of -00 degrees.
    if decimal == ",":
        # Beside decimal commas, a point may separate thousands: it must not pass as a number.
        spelt = pc.replace_substring(spelt, ".", "?")
    if decimal != ".":
        spelt = pc.replace_substring(spelt, ",", ".")
    if not has_labels and (numbers := _cast(spelt, [expected])) is not None:
        return numbers, None
    for groups, mark in [(_COMMA_GROUPS, ","), (_POINT_GROUPS, ".")]:
        if pc.any(is_grouped := pc.match_substring_regex(cells, groups)).as_py():
            plain = pc.replace_substring(pc.replace_substring(cells, mark, ""), ",", ".")
            spelt = pc.if_else(is_grouped, plain, spelt)
    spelt = pc.replace_substring(pc.utf8_ltrim(spelt, "+"), "−", "-")
    spelt = pc.replace_substring_regex(spelt, r"([\d.])[dD]([-+]?\d)", r"\1e\2")
    pattern = _BOOLEAN if expected == pa.bool_() else _PLAIN_NUMBER
    is_non_number = pc.or_(pc.invert(pc.match_substring_regex(spelt, pattern)), is_label)
    spelt, kinds = pc.if_else(is_non_number, None, spelt), [expected]
    if is_whole:
        spelt = pc.replace_substring_regex(spelt, r"\.0*$", "")
        kinds += [pa.int64(), pa.uint64()]
    if (numbers := _cast(spelt, kinds)) is None:
        # So many digits are an identifier, which a float would round.
        is_long = pc.match_substring_regex(spelt, r"^-?\d{16,}$")
        has_labels |= bool(pc.any(is_long).as_py())
        is_non_number = pc.or_kleene(is_non_number, is_long)
        numbers = pc.if_else(is_long, None, spelt).cast(pa.float64())
    if not (count := pc.sum(is_non_number).as_py()):
        return numbers, None
    row = pc.index(is_non_number, True).as_py()
    return numbers, NonNumbers(count, row, cells[row].as_py(), has_labels)


def _cast(cells: Any, kinds: list[Any]) -> Any:
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            cells[:64].cast(kind)  # Arrow is slow to give up on a whole column.
            return cells.cast(kind)
    return None


def to_vectors(cells: Any, dtype: np.dtype[Any], width: int) -> Any:
    """Cells that hold JSON arrays, as lists of one length."""
    rows = [json.loads(cell) if cell else [None] * width for cell in cells.to_pylist()]
    values = np.array([np.array(row, object).ravel() for row in rows]).reshape(len(rows) * width)
    return pa.FixedSizeListArray.from_arrays(pa.array(values, arrow_type(dtype)), width)
