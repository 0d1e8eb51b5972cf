"""`crossent compress`: turn cross-entropy into bytes saved."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crossent.cli.options import AlwaysBits, Html, Json, Output, value_option
from crossent.cli.text import Device, Model, Tokenizer, quieten_transformers
from crossent.errors import CrossentError
from crossent.files import check_absent
from crossent.lm.defaults import DEFAULT_MODEL

Force = Annotated[bool, Option("-f", "--force", help="Replace the output if it exists.")]


def output_option(default: str) -> object:
    return Option("-o", "--output", metavar="OUT", help=f"By default {default}; - for stdout.")


def compress(
    file: Annotated[str, Argument(metavar="FILE", help="Any file, or - for stdin. It is kept.")],
    out: Annotated[str | None, output_option("FILE.xent")] = None,
    force: Force = False,
    model: Model = DEFAULT_MODEL,
    tokenizer: Tokenizer = None,
    context: Annotated[
        int | None,
        value_option("--context", "N", "Tokens in a segment: 768. More is smaller, slower."),
    ] = None,
    device: Device = None,
    json: Json = False,
    html: Html = None,
    bits: AlwaysBits = False,
) -> None:
    """Compress a file with a language model, so that it opens on any machine."""
    from crossent.coding.compression import api

    out = out or api.compressed_name(file)
    if api.is_standard_output(out) and sys.stdout.isatty():
        raise CrossentError("compressed data is not for a terminal. Name a file with -o")
    output = report_output(file, out, force, json, html)
    quieten_transformers()
    result = api.compress_file(
        file, out, model, force=force, tokenizer=tokenizer, context=context, device=device
    )
    output.show(result, printing=not api.is_standard_output(out))


def report_output(file: str, out: str, force: bool, json: bool, html: Path | None) -> Output:
    """Where the report goes. Standard output takes either the report or the data."""
    from crossent.coding.compression.api import is_standard_output

    if json and is_standard_output(out):
        raise CrossentError("standard output takes either --json or the data. Name a file with -o")
    others = [] if is_standard_output(out) else [Path(out)]
    output = Output(json, html, None, [file], others)
    if html and not force:
        check_absent(html)
    return output
