"""A tree as text: an expression, NumPy, ADQL or LaTeX. Names and labels stay text in each."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import ClassVar

from daskdr.catalog.syntax import quote, quote_text
from daskdr.errors import InputError
from daskdr.estimators.equation.tree import Node, call, without_sign

_LOOSEST, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_BINDING = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "//": _PRODUCT, "%": _PRODUCT}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_GAP_TESTS = ("isnull", "iscode")

Written = tuple[str, int]
"""Text, and how tightly it binds."""


def plain_number(value: float) -> str:
    """The shortest text that reads back as the same number."""
    if float(short := f"{value:g}") == value:
        return short
    return str(int(value)) if float(value).is_integer() and abs(value) < 1e15 else repr(value)


class Language:
    """The expression language of catalogs, and the rules of arithmetic that all four share.

    `constant` writes a fitted constant, given its name and its size.
    """

    def __init__(self, constant: Callable[[str, float], str] | None = None) -> None:
        self._constant = constant or (lambda name, value: repr(value))

    def write(self, node: Node, least: int = _LOOSEST) -> str:
        """The node's text, in brackets if it binds less tightly than `least`."""
        text, binding = self._written(node)
        return text if binding >= least else self._bracketed(text)

    def _written(self, node: Node) -> Written:
        kind, operands = node.kind, node.operands
        if positive := without_sign(node):
            text = self.write(positive, _PRODUCT)
            # Two minus signs would start a comment in SQL.
            return "-" + (self._bracketed(text) if text.startswith("-") else text), _SUM
        if kind == "number":
            return self._number(node)
        if kind == "+" and len(operands) == 1:
            return self._written(operands[0])
        if kind in ("+", "-"):
            return self._sum(node), _SUM
        return self._other(node)

    def _sum(self, node: Node) -> str:
        # A loop: an index of a spectrum has more terms than Python allows nested calls.
        terms = []
        while node.kind in ("+", "-") and len(node.operands) == 2:
            sign, (node, term) = node.kind, node.operands
            if positive := without_sign(term):
                sign, term = "+" if sign == "-" else "-", positive
            terms.append((sign, term))
        return self.write(node, _SUM) + "".join(
            f" {sign} {self.write(term, _PRODUCT)}" for sign, term in reversed(terms)
        )

    def _bracketed(self, text: str) -> str:
        return f"({text})"

    def _number(self, node: Node) -> Written:
        text = self._constant(node.name, node.value) if node.name else plain_number(node.value)
        return text, _LOOSEST if "±" in text else _ATOM

    def _other(self, node: Node) -> Written:
        kind, operands = node.kind, node.operands
        if kind == "feature":
            return node.value.spelling, _ATOM
        if kind == "symbol":
            return node.value, _ATOM
        if kind in ("name", "text"):
            return (quote if kind == "name" else quote_text)(node.value), _ATOM
        if kind == "item":
            return f"{self.write(operands[0], _ATOM)}[{_subscript(node.value)}]", _ATOM
        if kind in _BINDING:
            return (
                f"{self.write(operands[0], _PRODUCT)}{kind}{self.write(operands[1], _SIGN)}",
                _PRODUCT,
            )
        if kind == "**":
            return "**".join(self.write(each, _ATOM) for each in operands), _POWER
        if kind == "~":
            return f"~{self.write(operands[0], _ATOM)}", _LOOSEST
        if not kind.isidentifier():
            return f" {kind} ".join(self.write(each, _SUM) for each in operands), _LOOSEST
        return f"{kind}({', '.join(map(self.write, operands))})", _ATOM


class NumPy(Language):
    """Python. Vector columns are transposed, so that a row's single values meet each element."""

    _FUNCTIONS: ClassVar = {"&": "logical_and", "|": "logical_or", "~": "logical_not"}
    _REDUCTIONS = ("sum", "mean", "median", "std", "min", "max", "all", "any")

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[tuple[str, bool], str] = {}

    def function(self, name: str, tree: Node, gives: str) -> str:
        """The source of a module that defines the function, and says what it `gives`."""
        result = self.write(tree)
        lines = [
            f"{local} = np.char.strip(np.asarray(table[{column!r}]).astype(str))"
            if is_text
            else f"{local} = np.ma.filled(np.ma.asarray(table[{column!r}], float), np.nan).T"
            for (column, is_text), local in self.variables.items()
        ]
        docstring = f'"""The {gives}, for a DataFrame, an astropy Table or a dict of columns."""'
        body = "".join(f"    {line}\n" for line in [docstring, *lines, f"return {result}"])
        return f"import numpy as np\n\n\ndef {name}(table):\n{body}"

    def _variable(self, column: str, is_text: bool) -> str:
        return self.variables.setdefault((column, is_text), f"x{len(self.variables) + 1}")

    def _other(self, node: Node) -> Written:
        kind, operands = node.kind, node.operands
        if kind in _GAP_TESTS:
            return self._other(_with_stored_codes(node))
        if kind == "name":
            return self._variable(node.value, False), _ATOM
        if kind == "text":
            return repr(node.value), _ATOM
        if kind == "item":
            return f"{self.write(operands[0], _ATOM)}[{_subscript(node.value)}]", _ATOM
        if kind in _COMPARISONS:
            of_text = any(each.kind == "text" for each in operands)
            left, right = (
                self._variable(each.value, of_text)
                if each.kind == "name"
                else self.write(each, _SUM)
                for each in operands
            )
            return f"np.float64({left} {kind} {right})", _ATOM
        if kind in _BINDING or kind == "**":
            return super()._other(node)
        arguments = ", ".join(map(self.write, operands))
        if kind in self._REDUCTIONS and len(operands) == 1:
            return f"np.float64(np.{kind}({arguments}, axis=0))", _ATOM
        if kind in ("isnan", "isfinite", *self._FUNCTIONS):
            return f"np.float64(np.{self._FUNCTIONS.get(kind, kind)}({arguments}))", _ATOM
        return f"np.{kind}{'imum' * (kind in ('min', 'max'))}({arguments})", _ATOM


class Adql(Language):
    """SQL with the functions of ADQL 2.0 alone. A comparison needs CASE, which ADQL lacks."""

    _FUNCTIONS: ClassVar = {
        **{
            name: f"{name.upper()}({{0}})"
            for name in ["abs", "exp", "log", "log10", "sqrt", "floor"]
        },
        **{
            name: f"{name.upper()}({{0}})"
            for name in ["round", "sin", "cos", "tan", "degrees", "radians"]
        },
        **{f"arc{name}": f"A{name.upper()}({{0}})" for name in ("sin", "cos", "tan")},
        "arctan2": "ATAN2({0}, {1})",
        "ceil": "CEILING({0})",
        "**": "POWER({0}, {1})",
        "square": "POWER({0}, 2)",
        "hypot": "SQRT(POWER({0}, 2) + POWER({1}, 2))",
        "log2": "(LOG({0})/LOG(2.0))",
        "log1p": "LOG(1.0 + ({0}))",
        "expm1": "(EXP({0}) - 1.0)",
        "//": "FLOOR(1.0*({0})/({1}))",
        "%": "(({0}) - ({1})*FLOOR(1.0*({0})/({1})))",
        **dict.fromkeys(["maximum", "max"], "((({0}) + ({1}) + ABS(({0}) - ({1})))/2.0)"),
        **dict.fromkeys(["minimum", "min"], "((({0}) + ({1}) - ABS(({0}) - ({1})))/2.0)"),
        "sinh": "((EXP({0}) - EXP(-({0})))/2.0)",
        "cosh": "((EXP({0}) + EXP(-({0})))/2.0)",
        # These two hold for large values of either sign, where the usual formulas fail.
        "tanh": "((EXP(({0}) - ABS({0})) - EXP(-({0}) - ABS({0})))/(1.0 + EXP(-2.0*ABS({0}))))",
        "arcsinh": "(LOG(ABS({0}) + SQRT(POWER({0}, 2) + 1.0))*({0})/(ABS({0}) + 1E-30))",
        "isnan": "(CASE WHEN ({0}) IS NULL THEN 1.0 ELSE 0.0 END)",
        "isfinite": "(CASE WHEN ({0}) IS NULL THEN 0.0 ELSE 1.0 END)",
        "where": "(CASE WHEN ({0}) <> 0 THEN {1} WHEN ({0}) = 0 THEN {2} END)",
    }
    _CONDITIONS: ClassVar = {
        **{kind: f"{{0}} {kind} {{1}}" for kind in _COMPARISONS},
        "==": "{0} = {1}",
        "!=": "{0} <> {1}",
        "&": "({0}) <> 0 AND ({1}) <> 0",
        "|": "({0}) <> 0 OR ({1}) <> 0",
        "~": "({0}) = 0",
    }

    def _number(self, node: Node) -> Written:
        return repr(float(node.value)).upper(), _ATOM

    def _other(self, node: Node) -> Written:
        kind, operands = node.kind, node.operands
        if kind in ("name", "text"):
            mark = '"' if kind == "name" else "'"
            return mark + node.value.replace(mark, 2 * mark) + mark, _ATOM
        if kind in _GAP_TESTS:
            return self._other(_with_stored_codes(node))
        if kind == "clip":
            return self._other(call("minimum", call("maximum", *operands[:2]), operands[2]))
        if kind == "/" and not any(each.kind == "number" for each in operands):
            # SQL would round the ratio of two integer columns.
            return super()._other(call("/", call("*", 1, operands[0]), operands[1]))
        if kind in ("*", "/"):
            return super()._other(node)
        texts = list(map(self.write, operands))
        if kind in self._CONDITIONS:
            test = self._CONDITIONS[kind].format(*texts)
            return f"(CASE WHEN {test} THEN 1.0 WHEN NOT ({test}) THEN 0.0 END)", _ATOM
        if kind not in self._FUNCTIONS or (kind in ("min", "max") and len(operands) == 1):
            what = "the elements of a vector column" if kind == "item" else f"{kind}()"
            raise InputError(
                f"ADQL cannot write {what}. Store the equation's columns as plain ones and fit "
                "again, or use the NumPy function."
            )
        return self._FUNCTIONS[kind].format(*texts), _ATOM


class Latex(Language):
    """Mathematics that both LaTeX and matplotlib's mathtext can typeset."""

    _FUNCTIONS: ClassVar = {
        "log10": r"\log_{10}",
        "log": r"\ln",
        "exp": r"\exp",
        "maximum": r"\max",
        "arcsinh": r"\mathrm{arsinh}",
    }

    def _bracketed(self, text: str) -> str:
        return rf"\left({text}\right)"

    def _number(self, node: Node) -> Written:
        text, binding = super()._number(node)
        written = latex_number(text)
        return written, min(binding, _PRODUCT) if "times" in written else binding

    def _other(self, node: Node) -> Written:
        kind, operands = node.kind, node.operands
        if kind == "symbol":
            return re.sub(r"\d+", r"_{\g<0>}", node.value), _ATOM
        if kind in ("feature", "text"):
            name = node.value.name if kind == "feature" else node.value
            # A name such as g-r must not be read as part of the arithmetic around it.
            whole = kind == "text" or re.fullmatch(r"[\w\[\]]+", name)
            return latex_name(name), _ATOM if whole else _LOOSEST
        if kind == "*":
            return (
                rf"{self.write(operands[0], _PRODUCT)}\,{self.write(operands[1], _SIGN)}",
                _PRODUCT,
            )
        if kind == "/":
            return r"\frac{{{}}}{{{}}}".format(*map(self.write, operands)), _SIGN
        if kind == "**":
            return f"{self.write(operands[0], _ATOM)}^{{{self.write(operands[1])}}}", _POWER
        if kind == "==":
            return r"\left[{} = {}\right]".format(*map(self.write, operands)), _ATOM
        arguments = self._bracketed(", ".join(map(self.write, operands)))
        return self._FUNCTIONS[kind] + arguments, _POWER


_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "_%$#{} "}
    | {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "&": r"\ and\ ", "`": "'", '"': "''"}
)


def latex_name(text: str) -> str:
    """Any text as upright mathematics, in which no character is a command."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return rf"\mathrm{{{printable.translate(_LATEX_ESCAPES)}}}"


def latex_number(text: str) -> str:
    """A number, or one with its error, with powers of ten written out."""
    text = re.sub(r"e([-+]?\d+)", lambda match: rf" \times 10^{{{int(match[1])}}}", text)
    return text.replace("±", r"\pm")


def to_precision(value: float, precision: float) -> str:
    """A number down to the second digit of `precision`, and with at least two digits of its own."""
    if not (0 < precision < math.inf and value and math.isfinite(value)):
        return f"{value:.12g}"
    size = math.floor(math.log10(abs(value)))
    digits = min(max(size - math.floor(math.log10(precision)) + 2, 2), 12)
    if -6 <= size < 5:
        return f"{round(value, digits - 1 - size):.{max(digits - 1 - size, 0)}f}"
    return f"{value:.{digits - 1}e}"


def _with_stored_codes(test: Node) -> Node:
    """A test for a gap, for a table outside daskdr, in which a code is an ordinary number."""
    operand = test.operands[0]
    if test.kind == "isnull":
        return call("isnan", operand)
    columns = dict.fromkeys(each for each in operand.walk() if each.kind == "name")
    matches = [call("where", call("isnan", c), 0, call("==", c, test.operands[1])) for c in columns]
    return reduce(partial(call, "|"), matches)


def _subscript(item: int | slice) -> str:
    if isinstance(item, int):
        return str(item)
    return ":".join("" if end is None else str(end) for end in (item.start, item.stop))
