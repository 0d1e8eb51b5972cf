"""`crossent score`: score a file of predictions."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import e
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crossent.cli.options import Bits, Encoding, Html, Json, Out, Output, value_option


def score(
    files: Annotated[
        list[str],
        Argument(
            metavar="FILE...",
            help="CSV, TSV, Parquet, JSON Lines, xlsx, .npy or .npz; a glob; or - for stdin.",
        ),
    ],
    label: Annotated[
        list[str] | None,
        value_option(
            "--label", "COL", "What happened. Repeat it for one-hot or soft label columns."
        ),
    ] = None,
    prob: Annotated[
        list[str] | None,
        value_option(
            "--prob", "COL", "The model's probability. Repeat it for each class, or use p_*."
        ),
    ] = None,
    logits: Annotated[
        bool, Option("--logits", help="The model's values are logits or log-probabilities.")
    ] = False,
    odds: Annotated[bool, Option("--odds", help="The model's values are decimal odds.")] = False,
    pick: Annotated[
        str | None, value_option("--pick", "COL", "The model's pick, of two classes.")
    ] = None,
    confidence: Annotated[
        str | None, value_option("--confidence", "COL", "The probability of that pick.")
    ] = None,
    multilabel: Annotated[
        bool, Option("--multilabel", help="Each class is a yes or no of its own.")
    ] = False,
    log_likelihood: Annotated[
        str | None, value_option("--log-likelihood", "COL", "It holds ln q(what happened) already.")
    ] = None,
    positive: Annotated[
        str | None,
        value_option("--positive", "VALUE", "The outcome that a single probability is for."),
    ] = None,
    classes: Annotated[
        str | None,
        value_option("--classes", "A,B,...", "Names for the model's columns or list items."),
    ] = None,
    class_column: Annotated[
        str | None,
        value_option("--class", "COL", "In the long form, the class that each row is about."),
    ] = None,
    truth: Annotated[
        str | None, value_option("--truth", "FILE", "Take the outcomes from this file.")
    ] = None,
    id: Annotated[
        list[str] | None,
        value_option("--id", "COL", "Join files on this column. Repeat it for several."),
    ] = None,
    where: Annotated[
        list[str] | None,
        value_option("--where", "COL=VALUE", "Score only these rows, or COL!=VALUE. Repeatable."),
    ] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave out outcomes that have no forecast.")
    ] = False,
    weight: Annotated[str | None, value_option("--weight", "COL", "Sample weights.")] = None,
    by: Annotated[str | None, value_option("--by", "COL", "Give the loss of each group.")] = None,
    cluster: Annotated[
        str | None,
        value_option("--cluster", "COL", "Rows that share this value are not independent."),
    ] = None,
    against: Annotated[
        str | None,
        value_option("--against", "FILE", "Compare with another model on the same rows."),
    ] = None,
    against_prob: Annotated[
        list[str] | None,
        value_option("--against-prob", "COL", "The rival's probability, as --prob."),
    ] = None,
    true_probabilities: Annotated[
        bool,
        Option(
            "--true-probabilities", help="The labels are the real chances: give entropy and KL."
        ),
    ] = False,
    clip: Annotated[
        float | None, value_option("--clip", "EPS", "Hold probabilities between EPS and 1 - EPS.")
    ] = None,
    rows: Annotated[
        Path | None,
        value_option("--rows", "OUT", "Write every row's surprise (.csv, .tsv, .parquet)."),
    ] = None,
    scheduler: Annotated[
        str | None,
        value_option("--scheduler", "ADDRESS", "Score on this Dask scheduler's workers."),
    ] = None,
    json: Json = False,
    html: Html = None,
    bits: Bits = False,
    out: Out = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Say how good a model's predictions are, and where and why they lose."""
    from crossent import scoring

    output = Output(json, html, out, inputs=[*files, truth, against], others=[rows])
    with _progress() as progress:
        result = scoring.score(
            files,
            label=label,
            prob=prob,
            logits=logits,
            odds=odds,
            pick=pick,
            confidence=confidence,
            multilabel=multilabel,
            log_likelihood=log_likelihood,
            positive=positive,
            classes=classes.split(",") if classes else None,
            class_column=class_column,
            truth=truth,
            id=id,
            where=where,
            skip_missing=skip_missing,
            weight=weight,
            by=by,
            cluster=cluster,
            against=against,
            against_prob=against_prob,
            true_probabilities=true_probabilities,
            clip=clip,
            rows=rows,
            base=2 if bits else e,
            encoding=encoding,
            progress=progress,
            client=scheduler,
        )
    output.show(result)


@contextmanager
def _progress() -> Iterator[Callable[[int], None] | None]:
    """On a terminal, a count of the rows that appears after a second and is wiped at the end."""
    if not sys.stderr.isatty():
        yield None
        return
    start = time.monotonic()

    def show(rows: int) -> None:
        if time.monotonic() > start + 1:
            print(f"\r{rows:,} rows", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
