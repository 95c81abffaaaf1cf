"""Checks of an estimator's options. Each error gives the option, its range and its value."""

import math
import reprlib
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from daskdr.errors import InputError, on_command_line, option

# The parameters that an option of the command line sets.
_OPTIONS = {
    **{name: name for name in ("subset_size", "keep_fraction", "kernel", "degree", "bandwidth")},
    **{f"n_{name}": name for name in ("components", "slices", "submodels")},
    "max_components": "components",
}


def parameter_name(name: str) -> str:
    """An estimator's parameter for a message: on the command line, the option that sets it."""
    return option(_OPTIONS[name]) if on_command_line.get() and name in _OPTIONS else name


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """`value`, if it is an integer from `least` to `most`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | Integral)
        or not least <= int(value) <= most
    ):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{parameter_name(name)} must be a whole number {span}, not {value!r}.")
    return int(value)


def number(
    name: str, value: Any, low: float, high: float = math.inf, *, closed: bool = True
) -> float:
    """`value`, if it is a finite number from `low` (or above it, unless `closed`) to `high`."""
    real = isinstance(value, Real) and math.isfinite(value)
    if not (real and (low <= value if closed else low < value) and value <= high):
        span = f"{'at least' if closed else 'above'} {low:g}"
        span += "" if high == math.inf else f" and at most {high:g}"
        raise InputError(f"{parameter_name(name)} must be a number {span}, not {value!r}.")
    return float(value)


def instance_of(name: str, value: Any, kind: type, example: str) -> Any:
    """`value`, if it is an estimator of that `kind`, and not the class itself."""
    if not isinstance(value, kind):
        raise InputError(
            f"{parameter_name(name)} must be one such as {example}, not {reprlib.repr(value)}."
        )
    return value


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    """`value`, if it is among the `choices`."""
    if not isinstance(value, str | int | None) or value not in choices:
        raise InputError(
            f"{parameter_name(name)} must be one of {', '.join(map(repr, choices))}; not {value!r}."
        )
    return value
