"""The options that commands share, their spelling in errors, and the output that they select."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from crossent.errors import CrossentError, Message, Parameter, import_extra
from crossent.files import check_output, write_text
from crossent.report import Block, Note, Result, strict_json

Json = Annotated[bool, Option("--json", help="Print strict JSON instead of the report.")]
Html = Annotated[
    Path | None, Option("--html", metavar="OUT", help="Also write a self-contained page.")
]
Bits = Annotated[bool, Option("--bits", help="Give figures in bits instead of nats.")]
AlwaysBits = Annotated[bool, Option("--bits", hidden=True)]
Dot = Annotated[bool, Option("--dot", help="Print the tree in Graphviz's DOT language.")]
Out = Annotated[
    Path | None,
    Option("-o", "--output", metavar="OUT", help="Write to a file (.json, .html or text)."),
]
Encoding = Annotated[
    str, Option("--encoding", metavar="NAME", help="The encoding of the text files read.")
]

# The keywords whose options have other names, and those that take a comma-separated list.
_OPTION_NAMES = {"client": "--scheduler", "class_column": "--class", "out": "-o"}
_COMMA_SEPARATED = {"classes"}


def as_option(parameter: Parameter) -> str:
    """A parameter that an error names, as it is typed on the command line.

    >>> as_option(Parameter("batch_size")), as_option(Parameter("prob", ["p cat", "p_dog"]))
    ('--batch-size', "--prob 'p cat' --prob p_dog")
    """
    if parameter.command:
        return parameter.command
    name, value = parameter.name, parameter.value
    option = _OPTION_NAMES.get(name, "--" + name.replace("_", "-"))
    if value is None or value is True:
        return option
    values = list(map(str, value if isinstance(value, list | tuple) else [value]))
    if name in _COMMA_SEPARATED:
        values = [",".join(values)]
    return " ".join(f"{option} {shlex.quote(each)}" for each in values)


def _spelled(value: Any) -> Any:
    return value.spelled(as_option) if isinstance(value, Message) else value


class _WithOptions(Result):
    """A result whose notes and warnings name options, where Python's name keywords."""

    def __init__(self, result: Result) -> None:
        self.result = result

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.result.title

    def blocks(self) -> Iterator[Block]:
        for block in self.result.blocks():
            yield replace(block, text=_spelled(block.text)) if isinstance(block, Note) else block

    def to_dict(self) -> dict[str, Any]:
        data = self.result.to_dict()
        return (
            data | {"warnings": [*map(_spelled, data["warnings"])]} if "warnings" in data else data
        )


def value_option(name: str, metavar: str, text: str) -> Any:
    """An option that takes a value, which the help calls `metavar`."""
    return Option(name, metavar=metavar, help=text)


@dataclass(frozen=True)
class Output:
    """Where a result goes. Make it before the work starts, so that a bad path fails at once.

    `inputs` are the paths or globs that the command reads (None is skipped), and `others` any
    further files that it writes.
    """

    json: bool
    html: Path | None
    out: Path | None
    inputs: Sequence[str | Path | None] = ()
    others: Sequence[Path | None] = ()
    dot: bool = False

    def __post_init__(self) -> None:
        if self.json and self.dot:
            raise CrossentError("the output is either --json or --dot. Give one of the two.")
        if self.format in ("csv", "tsv", "parquet", "xlsx"):
            raise CrossentError(
                f"-o writes the report, which is not a table, so it cannot be {self.out}. "
                "Name a .json, .html or .txt file; --help lists any options that write rows."
            )
        paths = [path for path in (self.html, self.out, *self.others) if path and str(path) != "-"]
        for index, path in enumerate(paths):
            check_output(path, filter(None, self.inputs))
            if os.path.realpath(path) in map(os.path.realpath, paths[:index]):
                raise CrossentError(f"two outputs are both {path}. Give each its own name.")
        if self.html or self.format == "html":
            import_extra("jinja2", "report")

    @property
    def format(self) -> str:
        """The output format: `json` or `dot` if asked for, or else the extension given to -o."""
        suffix = self.out.suffix.lower().removeprefix(".") if self.out else ""
        return "json" if self.json else "dot" if self.dot else suffix

    def show(self, result: Result, *, printing: bool = True) -> None:
        """Write the page, if one was asked for, then write the report or else print it."""
        to_dot, result = getattr(result, "to_dot", None), _WithOptions(result)
        if self.html:
            result.write_html(self.html)
        if self.format == "json":
            self.write(strict_json(result.to_dict()))
        elif self.format == "html":
            self.write(result.to_html())
        elif self.format == "dot" and to_dot:
            self.write(to_dot())
        elif self.out:
            self.write(str(result))
        elif printing:
            from crossent.report import terminal

            terminal.show(result.blocks())

    def write(self, text: str) -> None:
        """Send text to the file of -o, or else to standard output."""
        if self.out and str(self.out) != "-":
            write_text(self.out, text + "\n")
        else:
            print(text)
