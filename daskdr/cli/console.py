"""The terminal or the log. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from daskdr.catalog.locations import without_secrets
from daskdr.engine.progress import announce, listening
from daskdr.errors import DaskdrWarning

# A column's name or a cell must not send escape codes to the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LOG_LINES = 30
_COMPILING = "Compiling numerical code. Only the first run after installing waits for this."


def say(text: str) -> None:
    """Print a result."""
    encoding = sys.stdout.encoding or "utf-8"  # A pipe on Windows, for one, has no minus sign.
    print(_CONTROL.sub("?", text).encode(encoding, "replace").decode(encoding), flush=True)


def complain(text: str) -> None:
    """Print a message, without the credentials of any URL in it."""
    print(_CONTROL.sub("?", without_secrets(text)), file=sys.stderr, flush=True)


@contextmanager
def progress(quiet: bool) -> Iterator[None]:
    """Show phases, as a bar on a terminal and as lines elsewhere, and show warnings plainly."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("always", DaskdrWarning)
        warnings.showwarning = _show_warning
        if not quiet:
            shown = stack.enter_context(_bar()) if sys.stderr.isatty() else _Log()
            stack.enter_context(listening(shown))
            announce("Loading the libraries")
            stack.enter_context(_announcing_compilation())
        yield


class _Log:
    """A line for each phase, and now and then for a long one."""

    def __init__(self) -> None:
        self.started = self.last_line = time.monotonic()
        self.label = ""

    def begin(self, label: str) -> None:
        if label != self.label:
            self.label = label
            self._write(label)

    def advance(self, done: int, total: int) -> None:
        if time.monotonic() - self.last_line > _SECONDS_BETWEEN_LOG_LINES:
            self._write(f"{self.label}: {done:,} of {total:,} tasks")

    def _write(self, text: str) -> None:
        self.last_line = time.monotonic()
        complain(f"[{self.last_line - self.started:6.1f} s] {text}")


class _Bar:
    """One bar, which each phase takes over."""

    def __init__(self, display: Any) -> None:
        self.display, self.task = display, display.add_task("Starting", total=None)

    def begin(self, label: str) -> None:
        self.display.remove_task(self.task)
        self.task = self.display.add_task(_CONTROL.sub("?", without_secrets(label)), total=None)

    def advance(self, done: int, total: int) -> None:
        self.display.update(self.task, completed=done, total=total, refresh=done == total)


@contextmanager
def _bar() -> Iterator[_Bar]:
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        yield _Bar(display)


@contextmanager
def _announcing_compilation() -> Iterator[None]:
    """Numba sends this event only when its cache does not hold the code."""
    from numba.core import event

    class Announcer(event.Listener):
        announced = False

        def on_start(self, _: object) -> None:
            if not self.announced:
                self.announced = True
                complain(_COMPILING)

        def on_end(self, _: object) -> None:
            """Numba requires this method."""

    with event.install_listener("numba:compile", Announcer()):
        yield


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    complain(f"{'Note' if issubclass(category, DaskdrWarning) else 'Warning'}: {message}")
