"""The result of a pass as plain data, for checkpoints. Reading it back runs no code."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from daskdr.core.arrays import Array

Class = TypeVar("Class", bound=type)

STORABLE: dict[str, type] = {}

# Smaller arrays sit in the tree: a file apiece would cost more than it saves.
_MOST_INLINE = 64


def storable(cls: Class) -> Class:
    """Let a checkpoint hold instances. Only the version that wrote one reads it."""
    if STORABLE.setdefault(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"Two storable classes are called {cls.__name__}.")
    return cls


def to_tree(value: Any) -> tuple[Any, dict[str, Array]]:
    """Split `value` into JSON and the large numeric arrays that it refers to."""
    arrays: dict[str, Array] = {}
    return _encode(value, arrays), arrays


def from_tree(tree: Any, arrays: Mapping[str, Array]) -> Any:
    """The inverse of `to_tree`. A malformed tree raises KeyError, TypeError or ValueError."""
    if isinstance(tree, list):
        return [from_tree(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    match tree["type"]:
        case "tuple":
            return tuple(from_tree(tree["items"], arrays))
        case "dict":
            return dict(from_tree(tree["items"], arrays))
        case "array":
            return arrays[tree["name"]]
        case "inline":
            return np.array(from_tree(tree["items"], arrays), tree["dtype"]).reshape(tree["shape"])
        case "object":
            instance: Any = object.__new__(STORABLE[tree["class"]])
            for name, item in tree["state"].items():
                vars(instance)[name] = from_tree(item, arrays)
            return instance
    raise ValueError(f"unknown type {tree['type']!r}")


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple | range):
        return {"type": "tuple", "items": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"type": "dict", "items": _encode(list(map(list, value.items())), arrays)}
    if isinstance(value, np.ndarray):
        if value.size > _MOST_INLINE and value.dtype.kind in "biuf":
            name = f"array_{len(arrays)}"
            arrays[name] = value
            return {"type": "array", "name": name}
        items = _encode(value.ravel().tolist(), arrays)
        return {"type": "inline", "dtype": value.dtype.str, "shape": value.shape, "items": items}
    if STORABLE.get(type(value).__name__) is type(value):
        # A dataclass's other attributes are caches.
        names = [field.name for field in fields(value)] if is_dataclass(value) else vars(value)
        state = {name: _encode(getattr(value, name), arrays) for name in names}
        return {"type": "object", "class": type(value).__name__, "state": state}
    raise TypeError(f"A checkpoint cannot hold a {type(value).__name__}.")
