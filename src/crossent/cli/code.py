"""`crossent code`."""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from crossent.cli.distributions import AsCounts, AsLogits, CountColumn, DistributionReader
from crossent.cli.options import AlwaysBits, Dot, Encoding, Html, Json, Out, Output


def code(
    p: Annotated[str, Argument(metavar="P", help="The truth: 0.5,0.5 or a=1/4,b=75% or a file.")],
    q: Annotated[str | None, Argument(metavar="Q", help="Build for this; pay under P.")] = None,
    block: Annotated[int, Option(metavar="N", help="Code N outcomes at once.")] = 1,
    counts: AsCounts = False,
    logits: AsLogits = False,
    column: CountColumn = None,
    json: Json = False,
    dot: Dot = False,
    html: Html = None,
    out: Out = None,
    encoding: Encoding = "utf-8",
    bits: AlwaysBits = True,
) -> None:
    """Build the best prefix code, and show it as codewords and as questions."""
    from crossent.coding import huffman

    output = Output(json, html, out, inputs=[p, q], dot=dot)
    reader = DistributionReader(counts, logits, column, encoding)
    truth, model = reader.pair(p, q)
    result = huffman(truth, model, block=block)
    output.show(replace(result, _inputs=reader.names(p, q)))
