"""The options that every command takes: where it runs, and how it talks."""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from daskdr.cli import options
from daskdr.errors import ClusterError, OutputError


class Outcome(NamedTuple):
    """A command's result, for programs and for people."""

    data: dict[str, Any]
    text: str


_option = partial(options.option, "Running")


def with_shared_options(command: Callable[..., Outcome]) -> Callable[..., None]:
    """`command` with the options of `_run`, and those of `options.reading` if it takes them."""
    own = list(inspect.signature(command).parameters.values())
    reading, running = _keywords(options.reading), _keywords(_run)

    @wraps(command)
    def run(**arguments: Any) -> None:
        if reading[0].name in arguments:
            arguments["reading"] = options.reading(**_taken(arguments, reading))
        _run(command, arguments, **_taken(arguments, running))

    shown = [each for one in own for each in (reading if one.name == "reading" else [one])]
    run.__signature__ = inspect.Signature([*shown, *running])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in [*shown, *running]}
    return run


def _keywords(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [each for each in parameters if each.kind is each.KEYWORD_ONLY]


def _taken(arguments: dict[str, Any], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    return {each.name: arguments.pop(each.name) for each in parameters}


def _run(
    command: Callable[..., Outcome],
    arguments: dict[str, Any],
    *,
    workers: Annotated[
        int | None, _option("N", "Start N worker processes on this machine.")
    ] = None,
    threads: Annotated[
        int | None, _option("N", "Threads of this process, or of each worker.")
    ] = None,
    memory_limit: Annotated[
        str | None, _option("SIZE", "Memory of each worker, such as 2GB.")
    ] = None,
    scheduler: Annotated[
        str | None,
        _option("ADDRESS", "Join this Dask scheduler (or DASK_SCHEDULER_ADDRESS)."),
    ] = None,
    scheduler_file: Annotated[
        str | None, _option("FILE", "Join the scheduler that wrote this file.")
    ] = None,
    wait: Annotated[float | None, _option("SECONDS", "How long to wait for the cluster.")] = None,
    performance_report: Annotated[
        str | None, _option("FILE", "Write Dask's performance report, as HTML.")
    ] = None,
    as_json: Annotated[bool, _option("", "Print the result as JSON.", "--json")] = False,
    quiet: Annotated[bool, _option("", "Show no progress.", "--quiet", "-q")] = False,
) -> None:
    import json

    from daskdr.cli.console import complain, progress, say
    from daskdr.engine.cluster import cluster
    from daskdr.engine.signals import Stopped

    staged_report = _staged_report(performance_report, arguments.get("overwrite"))
    running = partial(
        cluster,
        workers=workers,
        threads=threads,
        memory_limit=memory_limit,
        scheduler=scheduler,
        scheduler_file=scheduler_file,
        wait=wait,
    )
    try:
        with (
            _few_full_collections(),
            progress(quiet),
            staged_report as report,
            running(performance_report=report),
        ):
            outcome = command(**arguments)
    except Stopped as stop:
        complain(str(stop))
        raise typer.Exit(128 + stop.signal) from None
    except ClusterError as error:
        complain(f"Error: {error}")
        raise typer.Exit(1) from None
    say(json.dumps(outcome.data, indent=1) if as_json else outcome.text)


@contextmanager
def _few_full_collections() -> Iterator[None]:
    """Importing and compiling make a million lasting objects, which each full collection visits."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 20 * old)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


@contextmanager
def _staged_report(path: str | None, overwrite: bool | None) -> Iterator[str | None]:
    """Yield where Dask may write its report. `overwrite` is None if the command has none."""
    if not path:
        yield None
        return
    from daskdr.catalog.writing.ownership import BLANK_CHECKSUM, add_file_checksum
    from daskdr.catalog.writing.staging import check_output, staged

    if "://" in path:
        raise OutputError("The performance report must be a local file.")
    if (report := Path(path)).is_file():
        with report.open("rb") as file:
            is_report = b"<title>Dask Performance Report</title>" in file.read(1000)
        if overwrite is None or not is_report:
            raise OutputError(f"{report} already exists. Choose another name.")
    check_output(path, overwrite=bool(overwrite), kind="file")
    with staged(path, overwrite=bool(overwrite), kind="file") as stage:
        yield stage.path
        page = Path(stage.path)
        page.write_bytes(f"<!-- {BLANK_CHECKSUM} -->\n".encode() + page.read_bytes())
        add_file_checksum(stage, has_metadata=True)
