"""Tell whoever listens which phase is running and how far it has come."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from daskdr.errors import setting


class Listener(Protocol):
    """Receives the phases of a job."""

    def begin(self, label: str) -> None:
        """A phase is about to start."""

    def advance(self, done: int, total: int) -> None:
        """Of the current phase's `total` tasks, `done` have finished."""


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def listening(listener: Listener | None) -> AbstractContextManager[None]:
    """Send the phases that start inside this context to `listener`."""
    return setting(_listener, listener)


def prefixing(purpose: str) -> AbstractContextManager[None]:
    """Name the phases that start inside this context by their purpose."""
    outer = _listener.get()
    return listening(outer and _Prefixed(purpose, outer))


def current_listener() -> Listener | None:
    """The listener of this context, if it has one."""
    return _listener.get()


def announce(label: str) -> None:
    """Say that a phase is about to start."""
    if listener := _listener.get():
        listener.begin(label)


@dataclass(frozen=True)
class _Prefixed:
    purpose: str
    listener: Listener

    def begin(self, label: str) -> None:
        self.listener.begin(f"{self.purpose}: {label[0].lower()}{label[1:]}")

    def advance(self, done: int, total: int) -> None:
        self.listener.advance(done, total)
