"""What an expression computes. A missing operand gives a missing result."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from daskdr.catalog.syntax import Step, parse, shorten
from daskdr.core.arrays import Array
from daskdr.core.gaps import NULL, kind_of
from daskdr.errors import InputError

CONSTANTS = {"pi": np.pi, "nan": np.nan, "true": 1.0, "false": 0.0}

_GAP_TESTS = {("isnull", 1), ("iscode", 2)}


class Origin(NamedTuple):
    """A stored column behind a value: all of it, or the `element` that the value follows."""

    name: str
    element: int | None = None


class Columns(Protocol):
    """Where an expression finds its names."""

    def stored(self, name: str) -> Array:
        """The column as it is stored, codes included."""

    def numbers(self, name: str) -> Array:
        """The column in float64, with NaN for all that is missing."""

    def gap_kinds(self, origins: Sequence[Origin], rows: Array) -> Array:
        """The kind of gap in the first of `origins` that each row lacks; `NULL` if it has all."""


class Expression:
    """A parsed expression."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._steps = parse(text)
        self.names = tuple(dict.fromkeys(step.value for step in self._steps if step.kind == "name"))

    def evaluate(self, columns: Columns, n_rows: int) -> Array:
        """One float64 value, or vector, per row. True is 1, false is 0, and missing is NaN."""
        stack: list[Any] = []
        defined: dict[str, Any] = {}
        try:
            with np.errstate(all="ignore"):
                for at, step in enumerate(self._steps):
                    if step.kind == "definition":
                        defined[step.value] = stack.pop()
                    elif step.kind == "label":
                        stack.append(defined[step.value])
                    elif _is_gap_test(step):
                        first = len(stack) - step.n_operands
                        stack[first:] = [_has_gap(self._origins[at], columns, *stack[first:])]
                    else:
                        first = len(stack) - step.n_operands
                        stack[first:] = [_run(step, stack[first:], columns)]
                result = _numbers(stack[0], columns)
        except InputError as error:
            raise InputError(f"Cannot compute {shorten(self.text)}: {error}.") from None
        return result if result.ndim else np.full(n_rows, result)

    def origins(self, element: int | None = None) -> list[Origin]:
        """The columns whose gaps the result, or one element of it, inherits, in that order."""
        whole = self._origins[len(self._steps) - 1]
        return whole if element is None else _of_element(whole, element)

    @cached_property
    def _origins(self) -> dict[int, list[Origin]]:
        """Those of the last step and of each test for a gap, by the step's position."""
        found, defined = {}, dict[str, list[Origin]]()
        stack: list[dict[Origin, None]] = []
        for at, step in enumerate(self._steps):
            first = len(stack) - step.n_operands
            own, *others = stack[first:] or [{}]
            del stack[first:]
            for other in others:
                own |= other
            if step.kind == "definition":
                defined[step.value] = list(own)
                continue
            if step.kind == "name":
                own = {Origin(step.value): None}
            elif step.kind == "label":
                own = dict.fromkeys(defined[step.value])
            elif step.kind == "item" and isinstance(step.value, int):
                own = dict.fromkeys(_of_element(list(own), step.value))
            elif _is_gap_test(step):
                found[at] = list(own)
            stack.append(own)
        return found | {len(self._steps) - 1: list(stack[0])}


def is_missing(values: Array) -> Array:
    """Where a stored column declares a null, or holds NaN or an infinity."""
    plain = np.ma.getdata(values)
    if plain.dtype.kind in "UO":
        absent = (plain == "") | np.equal(plain.astype(object, copy=False), None)  # type: ignore[call-overload]
    else:
        absent = ~np.isfinite(plain)
    return np.asarray(absent | np.ma.getmask(values))


class _Name(NamedTuple):
    """A column that is not read until its use shows whether codes count."""

    name: str


def _run(step: Step, operands: list[Any], columns: Columns) -> Any:
    if step.kind == "constant":
        return step.value
    if step.kind == "name":
        return _Name(step.value)
    call = step.value, step.n_operands
    if call in (("==", 2), ("!=", 2)):
        return _equality(step.value == "==", operands, columns)
    if call == ("-", 1) and isinstance(operands[0], int | float):
        return -operands[0]  # Stays a Python number, to be compared exactly.
    values = [_numbers(operand, columns) for operand in operands]
    if step.kind == "item":
        return _item(values[0], step.value)
    if call in _ROW_REDUCTIONS:
        if values[0].ndim < 2:
            raise InputError(f"{step.value}() works within each row, so it needs a vector column")
        return _finite(_ROW_REDUCTIONS[call](values[0], axis=1))
    if call not in _FUNCTIONS:
        calls = [*_FUNCTIONS, *_ROW_REDUCTIONS, *_GAP_TESTS]
        known = sorted({name for name, _ in calls if name[0].isalpha()})
        if step.value in known:
            raise InputError(f"{step.value}() does not take {step.n_operands} argument(s)")
        raise InputError(f"there is no function {step.value}(); there are {', '.join(known)}")
    return _finite(_FUNCTIONS[call](*_aligned(values)))


def _is_gap_test(step: Step) -> bool:
    return step.kind == "call" and (step.value, step.n_operands) in _GAP_TESTS


def _of_element(origins: list[Origin], element: int) -> list[Origin]:
    """An element of a vector most likely comes from the same element of its inputs."""
    return [Origin(each.name, element) for each in origins if each.element is None] + origins


def _has_gap(origins: list[Origin], columns: Columns, operand: Any, code: Any = None) -> Array:
    """1 where the operand is missing because of this code, or without one, of a null."""
    values = _numbers(operand, columns)
    if values.ndim != 1:
        raise InputError("isnull() and iscode() need a value for each row, such as flux[0]")
    if not (code is None or isinstance(code, int | float)):
        raise InputError("the code in iscode() must be a plain number")
    found, rows = np.zeros(len(values)), np.flatnonzero(np.isnan(values))
    found[rows] = columns.gap_kinds(origins, rows) == (NULL if code is None else kind_of(code))
    return found


def _numbers(operand: Any, columns: Columns) -> Array:
    if isinstance(operand, _Name) and columns.stored(operand.name).dtype.kind not in "UO":
        return columns.numbers(operand.name)
    if isinstance(operand, _Name | str):
        word = operand.name if isinstance(operand, _Name) else operand
        raise InputError(f"{word!r} is text, which can only be compared by == or !=")
    return np.asarray(operand, float)


def _finite(values: Any) -> Array:
    values = np.asarray(values, float)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else np.asarray(values)


def _aligned(values: list[Any]) -> list[Any]:
    """Let a row's single value meet each element of that row's vector."""
    widths = {value.shape[1] for value in values if np.ndim(value) == 2}
    if len(widths) > 1:
        raise InputError(f"its vectors have different lengths, {sorted(widths)}")
    return [value[:, None] if widths and np.ndim(value) == 1 else value for value in values]


def _item(vector: Array, item: int | slice) -> Array:
    if vector.ndim < 2:
        raise InputError("only a vector column takes [...]")
    width = vector.shape[1]
    if not (range(width)[item] if isinstance(item, slice) else -width <= item < width):
        raise InputError(f"the vector has elements 0 to {width - 1}")
    return vector[:, item]


def _equality(equal: bool, operands: list[Any], columns: Columns) -> Array:
    sides = _aligned([columns.stored(o.name) if isinstance(o, _Name) else o for o in operands])
    if len({np.asarray(side).dtype.kind in "UO" for side in sides}) > 1:
        raise InputError("it compares text with a number")
    arrays = [isinstance(side, np.ndarray) for side in sides]
    left, right = (np.ma.getdata(s) if array else s for s, array in zip(sides, arrays, strict=True))
    unknown = [is_missing(side) for side, array in zip(sides, arrays, strict=True) if array]
    return np.where(reduce(operator.or_, unknown, False), np.nan, (left == right) == equal)


def _strict(function: Callable[..., Any]) -> Callable[..., Array]:
    """Make the result missing wherever an operand is, which `function` alone would not."""

    def apply(*values: Array) -> Array:
        return np.where(reduce(operator.or_, map(np.isnan, values)), np.nan, function(*values))

    return apply


def _logic(decisive: bool, left: Array, right: Array) -> Array:
    """`and` (false decides) or `or` (true decides), where one known side may be enough."""
    decided = [(abs(side) > 0) if decisive else (side == 0) for side in (left, right)]
    otherwise = np.where(np.isnan(left) | np.isnan(right), np.nan, not decisive)
    return np.where(decided[0] | decided[1], decisive, otherwise)


def _where(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, if_true, if_false))


_NUMPY_UNARY = """abs sign sqrt cbrt square exp expm1 log log10 log2 log1p floor ceil round
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh radians degrees
    isnan isfinite"""
_NUMPY_BINARY = "arctan2 copysign hypot minimum maximum"
_FUNCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    **{(name, 1): getattr(np, name) for name in _NUMPY_UNARY.split()},
    **{(name, 2): getattr(np, name) for name in _NUMPY_BINARY.split()},
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
    ("clip", 3): np.clip,
    ("where", 3): _where,
    ("+", 1): np.positive,
    ("-", 1): np.negative,
    ("~", 1): _strict(np.logical_not),
    ("+", 2): np.add,
    ("-", 2): np.subtract,
    ("*", 2): np.multiply,
    ("/", 2): np.divide,
    ("//", 2): np.floor_divide,
    ("%", 2): np.mod,
    ("**", 2): _strict(np.power),
    ("<", 2): _strict(np.less),
    ("<=", 2): _strict(np.less_equal),
    (">", 2): _strict(np.greater),
    (">=", 2): _strict(np.greater_equal),
    ("&", 2): partial(_logic, False),
    ("|", 2): partial(_logic, True),
}
_ROW_REDUCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    **{(name, 1): getattr(np, name) for name in ("sum", "mean", "median", "std", "min", "max")},
    ("all", 1): lambda values, axis: np.minimum(np.ceil(abs(values)), 1).min(axis),
    ("any", 1): lambda values, axis: np.minimum(np.ceil(abs(values)), 1).max(axis),
}
