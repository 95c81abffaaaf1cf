"""The program: its commands, and how each way of failing ends."""

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from daskdr import __version__
from daskdr.cli import applying, catalogs, fitting
from daskdr.cli.running import with_shared_options
from daskdr.errors import InputError, on_command_line, setting

_MISTAKE, _FAILURE = 2, 1

app = typer.Typer(
    help="Find the few combinations of a catalog's columns that predict a quantity, and the curve "
    "that links them to it. Try: daskdr demo",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    fitting.demo,
    catalogs.inspect,
    fitting.fit,
    applying.predict,
    applying.evaluate,
    applying.export,
    catalogs.convert,
    catalogs.simulate,
):
    app.command()(with_shared_options(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"daskdr {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Takes the options that come before a command."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, by default that of `sys.argv`, and exit with its status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with setting(on_command_line, True):
            status = app(arguments or ["--help"], prog_name="daskdr", standalone_mode=False)
    except InputError as error:
        _fail(str(error), _MISTAKE)
    except typer.TyperException as error:
        asked = [word for word in arguments[:1] if word in typer.main.get_group(app).commands]
        hint = " ".join(["daskdr", *asked, "--help"])
        _fail(f"{error.format_message()}\nSee: {hint}", _MISTAKE)
    except MemoryError:
        _fail("Out of memory. Use fewer columns or --threads, or a larger machine.", _FAILURE)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    from daskdr.cli.console import complain

    complain(f"Error: {message}")
    sys.exit(status)
