"""The `crossent` command. Each subcommand parses its options, calls the library and prints."""

import atexit
import gc
import importlib
import io
import logging
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from crossent.cli.options import as_option
from crossent.errors import CrossentError
from crossent.report import visible

# Each is a function in the module of the same name, which imports the library only when called.
COMMANDS = (
    "score",
    "compare",
    "recalibrate",
    "explain",
    "columns",
    "text",
    "code",
    "questions",
    "compress",
    "decompress",
)
# These take arguments such as -1.2,0.3, which are not options.
TAKE_NUMBERS = ("explain", "code")


class _Command(TyperCommand):
    """Refuses an option that is given twice, unless it is a list. Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, uses in Counter(given).items():
            if uses > 1 and not option.multiple:
                raise CrossentError(
                    f"{' or '.join(option.opts)} is given {uses} times. Give it once."
                )
        return super().parse_args(ctx, args)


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


def _app(first_argument: str | None = None) -> typer.Typer:
    """The command, with only the subcommand that is named, if one is: each takes time to build."""
    app = typer.Typer(
        callback=_overview,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        command = getattr(importlib.import_module(f"crossent.cli.{name}"), name)
        settings = {"ignore_unknown_options": name in TAKE_NUMBERS}
        app.command(cls=_Command, context_settings=settings)(command)
    return app


def _skip_last_collection() -> None:
    """Skip the garbage collection at exit, which only delays it."""
    # Triton's bindings would report all that is left uncollected as leaked, on standard error.
    if "triton" not in sys.modules:
        gc.freeze()


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Exit on SIGTERM and SIGHUP by an exception, as on Ctrl-C, so that temporary files go."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [each for each in signal.Signals if is_main and each.name in ("SIGTERM", "SIGHUP")]
    # One that is ignored, as under nohup, stays so.
    numbers = [each for each in numbers if signal.getsignal(each) == signal.SIG_DFL]
    status = 0

    def handle_all(handler: Any) -> None:
        for number in numbers:
            signal.signal(number, handler)

    def stop(number: int, frame: object) -> None:
        nonlocal status
        handle_all(signal.SIG_IGN)  # A second signal must not cut the cleaning up short.
        status = 128 + number
        sys.exit(status)

    handle_all(stop)
    try:
        yield
    finally:
        if status:
            sys.exit(status)  # DuckDB replaces the first exception with one of its own.
        handle_all(signal.SIG_DFL)


def main(args: Sequence[str] | None = None) -> None:
    """Run the command and exit: with 0, or with 2 and a message on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # At the default threshold, garbage collection during imports takes a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    # A thread that reads a file needs the GIL often and briefly, and by default waits 5 ms for it.
    sys.setswitchinterval(2e-4)
    # Dask would log a traceback for a lost scheduler, before the error that says so.
    logging.getLogger("distributed.client").disabled = True
    try:
        with _unwinding_on_signals():
            _app(*(sys.argv[1:] if args is None else args)[:1])(args, prog_name="crossent")
    except (CrossentError, OSError) as error:
        text = error.message.spelled(as_option) if isinstance(error, CrossentError) else str(error)
        print(*map(visible, text.split("\n")), sep="\n", file=sys.stderr)
        sys.exit(2)
