"""Expression text as a flat program. The language only computes: it cannot call Python."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from daskdr.errors import InputError

MAX_DEPTH = 100
MAX_LENGTH = 2_000_000
_LONGEST_REPEATED = 200

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<word>[^\W\d]\w*)
      | (?P<quoted>`(?:[^`]|``)+`)
      | (?P<text>"(?:[^"]|"{2})*"|'(?:[^']|'{2})*')
      | (?P<label>@[0-9a-f]{16})
      | (?P<symbol>\*\*|//|[<>=!:]=|[-+*/%<>&|~(),:;\[\]])
      | (?P<stray>\S)""",
    re.VERBOSE,
)
_KEYWORDS = {"and": "&", "or": "|", "not": "~"}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# Logic binds loosest, as in SQL, so `a < 1 & b < 2` needs no brackets.
_BINDING = {"|": 1, "&": 2, **dict.fromkeys(_COMPARISONS, 4), "+": 5, "-": 5}
_BINDING |= {"*": 6, "/": 6, "//": 6, "%": 6, "**": 8}
_PREFIX_BINDING = {"~": 3, "-": 7, "+": 7}
_HINTS = {"=": "write == to compare", "^": "write ** for a power"}
_LIST_MARKS = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[][(),]""")


class Token(NamedTuple):
    """A number, name, function, text or symbol, and where it stands."""

    kind: str
    value: Any
    start: int
    stop: int


class Step(NamedTuple):
    """Push a "constant", a "name" or a "label", or replace the top operands by a result.

    That is an "item" or a "call". A "definition" takes the top operand off and labels it.
    """

    kind: str
    value: Any
    n_operands: int = 0


def quote(name: str) -> str:
    """A column's name as an expression writes it."""
    plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in _KEYWORDS
    return name if plain else "`" + name.replace("`", "``") + "`"


def quote_text(text: str) -> str:
    """A label as an expression writes it. A quotation mark inside it is doubled."""
    return '"' + text.replace('"', '""') + '"'


def unquote(text: str) -> str:
    """A name without the backticks that `quote` may have put around it."""
    is_quoted = len(text) > 1 and text[0] == text[-1] == "`"
    return text[1:-1].replace("``", "`") if is_quoted else text


def as_operand(formula: str, definitions: dict[str, None]) -> str:
    """How another formula, which will start with the `definitions`, refers to this one.

    A long formula is defined once, as ``@label := formula;``. Written out at each use, a chain
    of derived columns that each use the last twice would double at every step.
    """
    if len(formula) <= _LONGEST_REPEATED:
        return f"({formula})"
    start = depth = 0
    for token in tokenize(formula):
        if token.kind == "symbol":
            depth += (token.value == "(") - (token.value == ")")
            if token.value == ";" and not depth:
                definitions[formula[start : token.stop].strip()] = None
                start = token.stop
    label = "@" + hashlib.sha256(formula.encode()).hexdigest()[:16]
    definitions[f"{label} := {formula[start:].strip()};"] = None
    return label


def shorten(text: str) -> str:
    """An expression, cut to a length that suits a message."""
    return repr(text if len(text) <= 120 else text[:117] + "...")


def split_list(text: str) -> list[str]:
    """The items between those commas that are outside quotes and brackets."""
    found, depth, start = [], 0, 0
    for mark in _LIST_MARKS.finditer(text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and depth <= 0:
            found.append(text[start : mark.start()])
            start = mark.end()
    return [item.strip() for item in [*found, text[start:]] if item.strip()]


def tokenize(text: str) -> list[Token]:
    """The tokens of `text`."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"An expression may have at most {MAX_LENGTH:,} characters.")
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        kind, word = str(match.lastgroup), match.group()
        value: Any = word
        if kind == "stray":
            hint = _HINTS.get(word, "put a name with unusual characters in `backticks`")
            _refuse(text, f"{word!r} at character {match.start() + 1} has no meaning; {hint}")
        elif kind == "number":
            value = int(word) if word.isdigit() and len(word) <= 20 else float(word)
        elif kind == "word":
            kind, value = (
                ("symbol", _KEYWORDS[key]) if (key := word.lower()) in _KEYWORDS else ("name", word)
            )
        elif kind == "quoted":
            kind, value = "name", unquote(word)
        elif kind == "text":
            value = word[1:-1].replace(2 * word[0], word[0])
        if word == "(" and tokens and tokens[-1].kind == "name":
            tokens[-1] = tokens[-1]._replace(kind="function")
        tokens.append(Token(kind, value, *match.span()))
    return tokens


def parse(text: str) -> list[Step]:
    """The steps that compute `text` on a stack."""
    parser = _Parser(text, [Token("end", None, len(text), len(text)), *tokenize(text)[::-1]], [])
    parser.formula(0)
    if parser.remaining[-1].kind != "end":
        parser.expected("an operator")
    return parser.steps


def _refuse(text: str, reason: str) -> NoReturn:
    raise InputError(f"Cannot read the expression {shorten(text)}: {reason}.")


@dataclass
class _Parser:
    text: str
    remaining: list[Token]
    steps: list[Step]
    labels: set[str] = field(default_factory=set)

    def formula(self, depth: int) -> None:
        while self.remaining[-1].kind == "label" and self.remaining[-2].value == ":=":
            label = self.remaining[-1].value
            del self.remaining[-2:]
            self.expression(0, depth + 1)
            self.require(";")
            self.steps.append(Step("definition", label, 1))
            self.labels.add(label)
        self.expression(0, depth)

    def expression(self, tighter_than: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            _refuse(self.text, f"it is nested more than {MAX_DEPTH} deep")
        self.operand(depth)
        compared: list[Step] = []
        while _BINDING.get(symbol := self.symbol(), 0) > tighter_than:
            self.remaining.pop()
            # In `a < b < c`, b is the left side of the second comparison too.
            chained = compared if symbol in _COMPARISONS else []
            self.steps += chained
            start = len(self.steps)
            self.expression(_BINDING[symbol] - 2 * (symbol == "**"), depth + 1)
            compared = self.steps[start:] if symbol in _COMPARISONS else []
            self.steps += [Step("call", symbol, 2), Step("call", "&", 2)][: 1 + bool(chained)]
            if len(self.steps) > MAX_LENGTH:
                _refuse(self.text, f"it takes more than {MAX_LENGTH:,} steps")

    def operand(self, depth: int) -> None:
        token = self.remaining[-1]
        if (symbol := self.symbol()) in _PREFIX_BINDING:
            self.remaining.pop()
            self.expression(_PREFIX_BINDING[symbol], depth + 1)
            self.steps.append(Step("call", symbol, 1))
            return
        if self.accept("("):
            self.formula(depth + 1)
            self.require(")")
        elif token.kind == "label" and token.value in self.labels:
            self.steps.append(Step("label", self.remaining.pop().value))
        elif token.kind == "function":
            del self.remaining[-2:]
            n_operands = 0
            while n_operands == 0 or self.accept(","):
                self.expression(0, depth + 1)
                n_operands += 1
            self.require(")")
            self.steps.append(Step("call", token.value.lower(), n_operands))
        elif token.kind in ("name", "number", "text"):
            self.remaining.pop()
            self.steps.append(Step("name" if token.kind == "name" else "constant", token.value))
        else:
            self.expected("a column or a value")
        if self.accept("["):
            first = self.integer()
            item = slice(first, self.integer()) if self.accept(":") else first
            if item is None:
                self.expected("a whole number")
            self.require("]")
            self.steps.append(Step("item", item, 1))

    def integer(self) -> int | None:
        sign = -1 if self.accept("-") else 1
        if isinstance(self.remaining[-1].value, int):
            return int(sign * self.remaining.pop().value)
        return None if sign > 0 else self.expected("a whole number")

    def symbol(self) -> str:
        token = self.remaining[-1]
        return str(token.value) if token.kind == "symbol" else ""

    def accept(self, symbol: str) -> bool:
        return self.symbol() == symbol and bool(self.remaining.pop())

    def require(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.expected(repr(symbol))

    def expected(self, what: str) -> NoReturn:
        token = self.remaining[-1]
        place = "the end" if token.kind == "end" else f"character {token.start + 1}"
        _refuse(self.text, f"expected {what} at {place}")
