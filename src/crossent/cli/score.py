"""`crossent score`: score a file of predictions."""

import sys
from math import e
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from crossent.cli import reading
from crossent.cli.options import Bits, Encoding, Html, Json, Out, Output, value_option
from crossent.report import visible


def score(
    files: Annotated[
        list[str],
        Argument(
            metavar="FILE...",
            help="CSV, TSV, Parquet, JSON Lines, xlsx, .npy or .npz; a glob; or - for stdin.",
        ),
    ],
    label: reading.Label = None,
    prob: Annotated[
        list[str] | None,
        value_option(
            "--prob", "COL", "The model's probability. Repeat it for each class, or use p_*."
        ),
    ] = None,
    logits: reading.Logits = False,
    odds: reading.Odds = False,
    pick: reading.Pick = None,
    confidence: reading.Confidence = None,
    multilabel: reading.Multilabel = False,
    log_likelihood: reading.LogLikelihood = None,
    positive: reading.Positive = None,
    classes: reading.Classes = None,
    class_column: reading.ClassColumn = None,
    truth: reading.Truth = None,
    id: reading.Id = None,
    where: reading.Where = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave out outcomes that have no forecast.")
    ] = False,
    weight: reading.Weight = None,
    by: Annotated[
        list[str] | None,
        value_option(
            "--by",
            "COL",
            "Score each group. COL:day, :week, :month or :year makes periods, and COL:N makes N "
            "quantile bins. Repeat it to cross columns.",
        ),
    ] = None,
    cluster: reading.Cluster = None,
    against: Annotated[
        str | None,
        value_option("--against", "FILE", "Compare with another model on the same rows."),
    ] = None,
    against_prob: Annotated[
        list[str] | None,
        value_option("--against-prob", "COL", "The other model's probability, as --prob."),
    ] = None,
    true_probabilities: Annotated[
        bool,
        Option(
            "--true-probabilities", help="The labels are the real chances: give entropy and KL."
        ),
    ] = False,
    clip: reading.Clip = None,
    fail_above: Annotated[
        float | None, value_option("--fail-above", "LOSS", "Exit with 1 if the loss is above this.")
    ] = None,
    fail_if_worse: Annotated[
        bool,
        Option("--fail-if-worse", help="Exit with 1 if the other model is better beyond noise."),
    ] = False,
    save_recalibration: Annotated[
        Path | None,
        value_option("--save-recalibration", "OUT", "Write the map that `recalibrate` applies."),
    ] = None,
    rows: Annotated[
        Path | None,
        value_option("--rows", "OUT", "Write every row's surprise (.csv, .tsv, .parquet)."),
    ] = None,
    scheduler: reading.Scheduler = None,
    json: Json = False,
    html: Html = None,
    bits: Bits = False,
    out: Out = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Say how good a model's predictions are, and where and why they lose."""
    from crossent import scoring

    output = Output(
        json, html, out, inputs=[*files, truth, against], others=[rows, save_recalibration]
    )
    with reading.row_counter() as progress:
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
            classes=classes or None,
            class_column=class_column,
            truth=truth,
            id=id,
            where=where,
            skip_missing=skip_missing,
            weight=weight,
            by=by[0] if by and len(by) == 1 else by,
            cluster=cluster,
            against=against,
            against_prob=against_prob,
            true_probabilities=true_probabilities,
            clip=clip,
            fail_above=fail_above,
            fail_if_worse=fail_if_worse,
            save_recalibration=save_recalibration,
            rows=rows,
            base=2 if bits else e,
            encoding=encoding,
            progress=progress,
            client=scheduler,
        )
    output.show(result)
    if result.failures:
        print(*map(visible, result.failures), sep="\n", file=sys.stderr)
        raise Exit(1)
