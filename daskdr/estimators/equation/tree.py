"""An expression as a tree, in the vocabulary of the catalogs' expression language."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from daskdr.catalog.schema import Variable
from daskdr.catalog.syntax import parse


@dataclass(frozen=True)
class Node:
    """An operator or function and its operands, or a leaf.

    The leaves are "number" (with the `name` of a constant, if it is fitted), "text", "name" (a
    stored column), "feature" (a `Variable`, not written out) and "symbol" (a sum that is printed
    apart). An "item" is a vector's element.
    """

    kind: str
    operands: tuple[Node, ...] = ()
    value: Any = None
    name: str | None = None

    def walk(self) -> Iterator[Node]:
        """The node, and all below it, from left to right."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending.extend(reversed(node.operands))


def call(kind: str, *operands: Node | float) -> Node:
    """An operator or a function of nodes and plain numbers."""
    return Node(kind, tuple(each if isinstance(each, Node) else number(each) for each in operands))


def number(value: float, name: str | None = None) -> Node:
    """A fitted constant if it has a `name`, and otherwise a number that the form needs."""
    return Node("number", (), float(value), name)


def total(parts: Iterable[Node]) -> Node:
    """The sum of any number of parts."""
    parts = list(parts)
    return reduce(lambda left, right: call("+", left, right), parts) if parts else number(0)


def product(parts: Iterable[Node], divisors: Iterable[Node] = ()) -> Node:
    """The product of some parts, over that of the `divisors`."""
    parts, divisors = list(parts), list(divisors)
    top = reduce(lambda left, right: call("*", left, right), parts) if parts else number(1)
    return call("/", top, product(divisors)) if divisors else top


def without_sign(node: Node) -> Node | None:
    """The negative of a node that would be written with a leading minus sign; otherwise None."""
    if node.kind == "number":
        return number(-node.value, node.name) if node.value < 0 else None
    if node.kind == "-" and len(node.operands) == 1:
        return node.operands[0]
    if node.kind in ("*", "/") and (first := without_sign(node.operands[0])):
        return call(node.kind, first, node.operands[1])
    return None


def written_out(variable: Variable) -> Node:
    """A column in terms of stored ones, if it is derived."""
    stack: list[Node] = []
    defined: dict[str, Node] = {}
    for step in parse(variable.formula or variable.spelling):
        first = len(stack) - step.n_operands
        operands, stack[first:] = tuple(stack[first:]), []
        if step.kind == "definition":
            defined[step.value] = operands[0]
        elif step.kind == "label":
            stack.append(defined[step.value])
        elif step.kind == "call":
            stack.append(Node(step.value, operands))
        elif step.kind == "constant":
            stack.append(Node("text" if isinstance(step.value, str) else "number", (), step.value))
        else:
            stack.append(Node(step.kind, operands, step.value))
    return stack[0] if variable.element is None else Node("item", (stack[0],), variable.element)
