"""`crossent recalibrate`: apply a saved recalibration to new predictions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crossent.cli import reading
from crossent.cli.options import Encoding, value_option
from crossent.report import listed, visible
from crossent.units import counted


def recalibrate(
    file: Annotated[str, Argument(metavar="FILE", help="The predictions, or - for stdin.")],
    saved: Annotated[
        Path, value_option("--with", "MAP", "The map that `score --save-recalibration` wrote.")
    ],
    out: Annotated[
        Path,
        Option("-o", "--output", metavar="OUT", help="The copy: .csv, .tsv, .parquet or .jsonl."),
    ],
    prob: Annotated[
        list[str] | None,
        value_option("--prob", "COL", "The model's columns, if the map was fitted to other names."),
    ] = None,
    logits: reading.Logits = False,
    encoding: Encoding = "utf-8",
) -> None:
    """Copy a file of predictions, with the model's probabilities recalibrated."""
    from crossent.scoring.calibration.applying import recalibrate_file

    done = recalibrate_file(file, saved, out, prob=prob or (), logits=logits, encoding=encoding)
    text = f"Wrote {out}: {listed(done.columns)} recalibrated in {counted(done.rows, 'row')}"
    text += ", as probabilities." if logits else "."
    if done.empty_rows:
        text += f" Left as they were: {counted(done.empty_rows, 'row')} with no forecast."
    print(visible(text))
