"""`crossent columns`."""

from math import e
from typing import Annotated

from typer import Argument

from crossent.cli.options import Bits, Encoding, Html, Json, Out, Output, value_option


def columns(
    table: Annotated[
        str,
        Argument(metavar="A", help="A table that score reads; a quoted glob; or - for stdin."),
    ],
    other: Annotated[
        str | None, Argument(metavar="[B]", help="A second table: rank the columns by drift.")
    ] = None,
    target: Annotated[
        str | None,
        value_option("--target", "COL", "Rank the columns by what they tell about this one."),
    ] = None,
    scheduler: Annotated[
        str | None,
        value_option("--scheduler", "ADDRESS", "Read on this Dask scheduler's workers."),
    ] = None,
    json: Json = False,
    html: Html = None,
    bits: Bits = False,
    out: Out = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Rank a table's columns by entropy, by information about a target, or by drift."""
    import crossent

    output = Output(json, html, out, inputs=[table, other])
    output.show(
        crossent.columns(
            table, other, target=target, base=2 if bits else e, encoding=encoding, client=scheduler
        )
    )
