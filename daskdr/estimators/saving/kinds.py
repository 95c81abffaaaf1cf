"""The terms in which `schema` is written, and the walk that it steers, from objects to groups."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn import config_context

from daskdr.errors import InputError
from daskdr.estimators.saving.store import Group, Labelled

Convert = Callable[[Any], Any]


class UnknownKindError(Exception):
    """A store names a kind or a member that the schema lacks."""


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Member:
    """How one thing is kept: a plain value, an object of some kind, or a list or dict of those.

    Attributes
    ----------
    dims
        The dimensions of its arrays. Those that end in "?" are dropped, last first, for an array
        that has fewer. Without any, an array is kept as JSON.
    of
        The attribute that holds it, if that is named differently. It may be a dotted path. If it
        is a cached property, it is computed on saving and filled in on loading.
    when
        Given the owner, whether to write it.
    write, read
        Convert it on the way out and on the way in.
    """

    dims: tuple[str, ...] = ()
    of: str | None = None
    when: Callable[[Any], bool] = lambda owner: True
    write: Convert = _same
    read: Convert = _same


def value(**options: Any) -> Member:
    """A member that is JSON, or an object of a kind in the schema."""
    return Member(**options)


def array(*dims: str, **options: Any) -> Member:
    """A member that is an array, or a list or dict of arrays."""
    return Member(dims, **options)


def tuples(**options: Any) -> Member:
    """A member whose sequences are all tuples, so that plain JSON lists can stand for them."""
    return Member(
        write=lambda v: _sequences(list, v), read=lambda v: _sequences(tuple, v), **options
    )


def records(kind: Kind, **options: Any) -> Member:
    """A small object, or a tuple of them, kept as JSON. What is None is left to its default."""

    def write(item: Any) -> Any:
        if isinstance(item, tuple):
            return list(map(write, item))
        return {name: each for name, each, _ in kind.contents(item) if each is not None}

    def read(item: Any) -> Any:
        return tuple(map(read, item)) if isinstance(item, list) else kind.build(item)

    return Member(write=write, read=read, **options)


class Kind:
    """What is stored of a dataclass: its `name` in a store, and its members by their names there.

    A member that a store lacks takes the field's default.
    """

    _suffix = ""

    def __init__(self, name: str, cls: type, /, **members: Member) -> None:
        self.name, self.cls, self.members = name, cls, members
        self.attributes = {key: each.of or key + self._suffix for key, each in members.items()}

    def contents(self, owner: Any) -> Iterable[tuple[str, Any, tuple[str, ...]]]:
        """The name, the value and the dimensions of each member that `owner` has."""
        for name, member in self.members.items():
            if member.when(owner) and self._has(owner, self.attributes[name]):
                found = attrgetter(self.attributes[name])(owner)
                yield name, None if found is None else member.write(found), member.dims

    def build(self, contents: Mapping[str, Any]) -> Any:
        """The object with these members."""
        state = self._state(contents)
        names = [field.name for field in dataclasses.fields(self.cls) if field.name in state]
        return _filled(self.cls(**{name: state.pop(name) for name in names}), state)

    def _has(self, owner: Any, attribute: str) -> bool:
        return True

    def _state(self, contents: Mapping[str, Any]) -> dict[str, Any]:
        for name in contents.keys() - self.members.keys():
            raise UnknownKindError(f"a {self.name} with {name!r}")
        return {
            self.attributes[name]: None if each is None else self.members[name].read(each)
            for name, each in contents.items()
        }


class EstimatorKind(Kind):
    """What is stored of an estimator. A member called `mean` is its attribute `mean_`.

    All estimators also keep their parameters, their inputs, what scikit-learn's `set_output` and
    `set_…_request` were told, and any attribute that a user gave them.
    """

    _suffix = "_"

    def __init__(self, name: str, cls: type, /, **members: Member) -> None:
        shared = {"inputs": value(of="_inputs"), "output": value(of="_sklearn_output_config")}
        super().__init__(name, cls, **shared, **members)

    def contents(self, owner: Any) -> Iterable[tuple[str, Any, tuple[str, ...]]]:
        """Its members, and then what all estimators keep."""
        yield from super().contents(owner)
        parameters = owner.get_params(deep=False)
        yield "parameters", {k: _labelled_parameter(k, v) for k, v in parameters.items()}, ()
        if requests := _requests(owner):
            yield "requests", requests, ()
        public = (name for name in vars(owner) if name == name.strip("_"))
        if notes := {name: getattr(owner, name) for name in public if name not in parameters}:
            yield "notes", notes, ()

    def build(self, contents: Mapping[str, Any]) -> Any:
        """The estimator with these members. A parameter that a store lacks takes its default."""
        members = dict(contents)
        parameters, requests = members.pop("parameters"), members.pop("requests", {})
        estimator = self.cls()
        for name in parameters.keys() - estimator.get_params(deep=False).keys():
            raise UnknownKindError(f"a {self.name} with the parameter {name!r}")
        vars(estimator).update(members.pop("notes", {}), **parameters)
        with config_context(enable_metadata_routing=True):
            for method, wanted in requests.items():
                getattr(estimator, f"set_{method}_request")(**wanted)
        _filled(estimator, self._state(members))
        if "inputs" in members:
            estimator._remember(members["inputs"])
        return estimator

    def _has(self, owner: Any, attribute: str) -> bool:
        return hasattr(owner, attribute)


class Schema:
    """Turns objects of the given kinds into groups, and back. It builds nothing else."""

    def __init__(self, *kinds: Kind) -> None:
        self.kinds = {kind.name: kind for kind in kinds}
        self._of_class = {kind.cls: kind for kind in kinds}
        assert len(self.kinds) == len(self._of_class) == len(kinds)

    def to_group(self, model: Any) -> Group:
        """All that is stored of `model`. An object that it holds twice gives one group."""
        root = self._written(model, (), {})
        if not isinstance(root, Group):
            raise InputError(
                f"Only daskdr's own estimators and summaries can be saved, not a "
                f"{type(model).__name__}."
            )
        return root

    def from_group(self, root: Any) -> Any:
        """The inverse of `to_group`."""
        return self._built(root, {})

    def _written(self, item: Any, dims: tuple[str, ...], done: dict[int, Any]) -> Any:
        if (kind := self._of_class.get(type(item))) is not None:
            if id(item) not in done:
                members = {n: self._written(v, d, done) for n, v, d in kind.contents(item)}
                # The object is kept alive, so that no other takes its id.
                done[id(item)] = Group(kind=kind.name, **members), item
            return done[id(item)][0]
        if isinstance(item, np.ndarray) and dims and item.dtype.kind in "biufU":
            return Labelled(_fitting(dims, item.ndim), item)
        if isinstance(item, Labelled) or not isinstance(item, list | tuple | dict):
            return item
        named = item if isinstance(item, dict) else {str(j): each for j, each in enumerate(item)}
        members = {name: self._written(each, dims, done) for name, each in named.items()}
        if not any(isinstance(each, Group | Labelled) for each in members.values()):
            return item
        if not isinstance(item, dict):
            return Group({"$length": len(item), **members})
        if all(isinstance(name, str) and name.isidentifier() for name in members):
            return Group({"$order": list(members), **members})
        numbered = {str(j): each for j, each in enumerate(members.values())}
        return Group({"$keys": list(members), **numbered})

    def _built(self, item: Any, done: dict[int, Any]) -> Any:
        if isinstance(item, list | tuple):
            return type(item)(self._built(each, done) for each in item)
        if not isinstance(item, dict):
            return item
        if not isinstance(item, Group):
            return {key: self._built(each, done) for key, each in item.items()}
        if id(item) not in done:
            members = {name: self._built(each, done) for name, each in item.items()}
            match members:
                case {"$length": length}:
                    done[id(item)] = [members[str(j)] for j in range(length)]
                case {"$order": names}:
                    done[id(item)] = {name: members[name] for name in names}
                case {"$keys": keys}:
                    done[id(item)] = {key: members[str(j)] for j, key in enumerate(keys)}
                case _:
                    if (name := members.pop("kind")) not in self.kinds:
                        raise UnknownKindError(f"a {name!r}")
                    done[id(item)] = self.kinds[name].build(members)
        return done[id(item)]


def _filled(owner: Any, state: Mapping[str, Any]) -> Any:
    """Set attributes directly, which a frozen dataclass allows for its cached properties."""
    for path, content in state.items():
        parent, _, name = path.rpartition(".")
        holder = attrgetter(parent)(owner) if parent else owner
        if not isinstance(getattr(type(holder), name, None), property):
            vars(holder)[name] = content
    return owner


def _fitting(dims: tuple[str, ...], ndim: int) -> tuple[str, ...]:
    optional = [name for name in dims if name.endswith("?")]
    dropped = optional[ndim - len(dims) + len(optional) :]
    return tuple(name.removesuffix("?") for name in dims if name not in dropped)


def _sequences(sequence: type, item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _sequences(sequence, each) for key, each in item.items()}
    if isinstance(item, list | tuple):
        return sequence(_sequences(sequence, each) for each in item)
    return item


def _labelled_parameter(name: str, item: Any) -> Any:
    if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
        return Labelled(tuple(f"{name}_axis_{j}" for j in range(item.ndim)), item)
    return item


def _requests(estimator: Any) -> dict[str, dict[str, Any]]:
    """For each method, the metadata that it was told to ask for or to refuse."""
    routing = estimator.get_metadata_routing()
    setters = (
        name for name in dir(estimator) if name.startswith("set_") and name.endswith("_request")
    )
    methods = [name.removeprefix("set_").removesuffix("_request") for name in setters]
    told = {
        method: {k: v for k, v in getattr(routing, method).requests.items() if v is not None}
        for method in methods
    }
    return {method: wanted for method, wanted in told.items() if wanted}
