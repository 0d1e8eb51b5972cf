"""`crossent compare`: rank models or forecasters."""

from math import e
from typing import Annotated

from typer import Argument

from crossent.cli import reading
from crossent.cli.options import Bits, Encoding, Html, Json, Out, Output, value_option


def compare(
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="A file for each model, or one that holds them all."),
    ],
    label: reading.Label = None,
    prob: Annotated[
        list[str] | None,
        value_option("--prob", "COL", "In one file, a model's column or pattern. Repeat it."),
    ] = None,
    model_column: Annotated[
        str | None,
        value_option("--model-column", "COL", "It names each row's model; --id names the event."),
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
    weight: reading.Weight = None,
    cluster: reading.Cluster = None,
    clip: reading.Clip = None,
    scheduler: reading.Scheduler = None,
    json: Json = False,
    html: Html = None,
    bits: Bits = False,
    out: Out = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Rank models or forecasters, and say which cannot be told from the best."""
    from crossent import scoring

    output = Output(json, html, out, inputs=[*files, truth])
    with reading.row_counter() as progress:
        result = scoring.compare(
            files,
            label=label,
            prob=prob,
            model_column=model_column,
            logits=logits,
            odds=odds,
            pick=pick,
            confidence=confidence,
            multilabel=multilabel,
            log_likelihood=log_likelihood,
            positive=positive,
            classes=classes,
            class_column=class_column,
            truth=truth,
            id=id,
            where=where,
            weight=weight,
            cluster=cluster,
            clip=clip,
            base=2 if bits else e,
            encoding=encoding,
            progress=progress,
            client=scheduler,
        )
    output.show(result)
