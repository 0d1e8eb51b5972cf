"""The `crossent` command. Each subcommand parses its options, calls the library and prints."""

import atexit
import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from crossent.cli.options import as_option
from crossent.errors import CrossentError
from crossent.report import visible

# Each is a function in the module of the same name, which imports the library only when called.
COMMANDS = ("score", "explain", "text", "code", "questions", "compress", "decompress")
# These take arguments such as -1.2,0.3, which are not options.
TAKE_NUMBERS = ("explain", "code")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"crossent {version('crossent')}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Cross-entropy: how surprised a model is, and how much of that is its own fault."""


def _app() -> typer.Typer:
    app = typer.Typer(
        callback=_overview,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in COMMANDS:
        command = getattr(importlib.import_module(f"crossent.cli.{name}"), name)
        app.command(context_settings={"ignore_unknown_options": name in TAKE_NUMBERS})(command)
    return app


def _skip_last_collection() -> None:
    # Triton's bindings would report all that is left uncollected as leaked, on standard error.
    """Skip the garbage collection at exit, which only delays it."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(args: Sequence[str] | None = None) -> None:
    """Run the command and exit: with 0, or with 2 and a message on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # At the default threshold, garbage collection during imports takes a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    # A thread that reads a file needs the GIL often and briefly, and by default waits 5 ms for it.
    sys.setswitchinterval(2e-4)
    try:
        _app()(args, prog_name="crossent")
    except (CrossentError, OSError) as error:
        text = error.message.spelled(as_option) if isinstance(error, CrossentError) else str(error)
        print(*map(visible, text.split("\n")), sep="\n", file=sys.stderr)
        sys.exit(2)
