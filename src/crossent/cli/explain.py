"""`crossent explain`."""

from dataclasses import replace
from typing import Annotated

from typer import Argument

from crossent.cli.distributions import AsCounts, AsLogits, CountColumn, DistributionReader
from crossent.cli.options import Bits, Encoding, Html, Json, Out, Output
from crossent.units import BITS, NATS


def explain(
    p: Annotated[str, Argument(metavar="P", help="The truth: 0.5,0.5 or a=1/4,b=75% or a file.")],
    q: Annotated[str | None, Argument(metavar="Q", help="A model of it, given likewise.")] = None,
    counts: AsCounts = False,
    logits: AsLogits = False,
    column: CountColumn = None,
    bits: Bits = False,
    json: Json = False,
    html: Html = None,
    out: Out = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Show the entropy of P, or the cross-entropy of P and Q, term by term."""
    from crossent.measures import explanation

    output = Output(json, html, out, inputs=[p, q])
    reader = DistributionReader(counts, logits, column, encoding)
    truth, model = reader.pair(p, q)
    result = explanation.explain(truth, model, BITS if bits else NATS)
    output.show(replace(result, inputs=reader.names(p, q)))
