"""The errors and warnings that daskdr raises on purpose, and how they reach their caller."""

import inspect
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

T = TypeVar("T")

_OUR_FRAMES = ("daskdr", "contextlib", "functools")

on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)
"""Whether the job was typed in a shell. Tasks take this to their workers."""
_warning_handler: ContextVar[Callable[[str], object] | None] = ContextVar("handler", default=None)
_ignored: ContextVar[tuple[type, ...]] = ContextVar("ignored", default=())


class InputError(ValueError):
    """A mistake in the data or the options. The message names the cause and the remedy.

    Examples
    --------
    >>> import daskdr
    >>> try:
    ...     daskdr.simulate(rows=-1)
    ... except daskdr.InputError as error:
    ...     print(error)
    `rows` must be ...
    """


class ColumnError(InputError):
    """A column is absent, ambiguous or of the wrong kind.

    Examples
    --------
    >>> import daskdr
    >>> try:
    ...     daskdr.open_catalog({"mass": [1.0, 2.0]})["mas"]
    ... except daskdr.ColumnError as error:
    ...     print(error)
    There is no column 'mas'...
    """


class ReadError(InputError):
    """A file is absent, damaged or ambiguous.

    Examples
    --------
    >>> import daskdr
    >>> try:
    ...     daskdr.open_catalog("absent.fits")
    ... except daskdr.ReadError as error:
    ...     print("absent.fits" in str(error))
    True
    """


class OutputError(InputError):
    """An output cannot be written, or would replace something.

    Examples
    --------
    >>> import daskdr
    >>> daskdr.save(daskdr.SIR(), "sir.zarr")
    >>> try:
    ...     daskdr.save(daskdr.SIR(), "sir.zarr")
    ... except daskdr.OutputError:
    ...     daskdr.save(daskdr.SIR(), "sir.zarr", overwrite=True)
    >>> daskdr.load("sir.zarr")
    SIR()
    """


class ClusterError(RuntimeError):
    """The scheduler or the workers were lost. The message names the cause and the remedy.

    Examples
    --------
    >>> import daskdr
    >>> try:  # doctest: +SKIP
    ...     with daskdr.cluster(scheduler_file="scheduler.json"):
    ...         daskdr.convert("survey.fits", "survey.zarr")
    ... except daskdr.ClusterError as error:
    ...     print(error)
    >>> issubclass(daskdr.ClusterError, daskdr.InputError)  # The same job may succeed next time.
    False
    """


class DaskdrWarning(UserWarning):
    """Something about the data or the fit that the user should know.

    Examples
    --------
    >>> import warnings, daskdr
    >>> catalog = daskdr.simulate(rows=2000, columns=3, missing_fraction=0.1)
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", daskdr.DaskdrWarning)  # Of the code -9999 in g_r.
    ...     model = daskdr.SIR().fit(catalog[["log_mass", "g_r"]], catalog["ssfr"])
    >>> list(model.missing_counts_)
    ['g_r']
    """


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable a value for the length of a block. Other threads keep their own."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def option(name: str, value: Any = None) -> str:
    """An option, with its value if one is given, as the caller of this job would type it.

    Call it where the message is made: its result depends on the job.

    >>> option("test_fraction"), option("method", "sir"), option("overwrite", True)
    ('`test_fraction`', "method='sir'", 'overwrite=True')
    >>> with setting(on_command_line, True):
    ...     option("test_fraction"), option("rename", {"OLD": "NEW"}), option("overwrite", True)
    ('--test-fraction', '--rename OLD=NEW', '--overwrite')
    """
    if not on_command_line.get():
        return f"`{name}`" if value is None else f"{name}={value!r}"
    if value is None or value is True:
        return flag(name)
    if isinstance(value, Mapping):
        value = [f"{key}={typed(item)}" for key, item in value.items()]
    return f"{flag(name)} {shlex.quote(typed(value))}"


def typed(value: Any) -> str:
    """A value, or a list of them, as it is typed on the command line."""
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return ",".join(map(typed, value)) or "none"


def flag(name: str) -> str:
    """A keyword's name on the command line."""
    return "--" + name.replace("_", "-")


def warn(message: str, category: type[Warning] = DaskdrWarning) -> None:
    """Warn, and name the line that called daskdr, however deep the cause was found."""
    if issubclass(category, DaskdrWarning) and (handler := _warning_handler.get()):
        handler(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OUR_FRAMES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def diverting_warnings(handler: Callable[[str], object]) -> AbstractContextManager[None]:
    """Hand this job's `DaskdrWarning` messages to `handler`, whatever the filters say."""
    return setting(_warning_handler, handler)


@contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Keep this job's `DaskdrWarning` messages until the end, so that some can be withdrawn."""
    held: list[str] = []
    try:
        with diverting_warnings(held.append):
            yield held
    finally:
        for message in held:
            warn(message)


@contextmanager
def ignoring_warnings(category: type[Warning] = Warning, message: str = "") -> Iterator[None]:
    """Hide this job's warnings of a category, whose text starts with the pattern `message`.

    `warnings.catch_warnings` would hide those of other threads too, and two threads that overlap
    in it leave their filters behind.
    """

    class InThisJob(type):
        def __subclasscheck__(cls, other: type) -> bool:
            return cls in _ignored.get() and issubclass(other, category)

    ignored: Any = InThisJob("Ignored", (Warning,), {})
    warnings.filterwarnings("ignore", message, ignored)
    filters_then = warnings.filters
    handler = None if issubclass(DaskdrWarning, category) else _warning_handler.get()
    try:
        with setting(_ignored, (*_ignored.get(), ignored)), setting(_warning_handler, handler):
            yield
    finally:
        # A library in another thread may have swapped the list for a copy meanwhile.
        for filters in (filters_then, warnings.filters):
            for entry in [each for each in tuple(filters) if each[2] is ignored]:
                with suppress(ValueError):
                    cast(list[Any], filters).remove(entry)


def listed(names: Iterable[str], most: int = 8) -> str:
    """The first few names and a count of the others, for a message."""
    names = list(names)
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
