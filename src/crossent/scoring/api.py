"""`crossent.score`: open the tables, plan the job, stream it, and conclude."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from glob import glob
from math import e
from typing import Any

from crossent.cluster.tasks import connected
from crossent.errors import CrossentError
from crossent.files import PathLike
from crossent.scoring.columns.indexes import check_same_order
from crossent.scoring.columns.options import Options
from crossent.scoring.concluding import conclude
from crossent.scoring.distributed import run_spread
from crossent.scoring.job import plan
from crossent.scoring.result import Score
from crossent.scoring.run import run
from crossent.tables import Source, open_table
from crossent.tables.distributed import spread
from crossent.tables.partitions import default_client, is_dask_frame
from crossent.tables.writing import row_file
from crossent.units import BITS, NATS

Names = str | int | Iterable[Any] | None


def score(
    data: Source,
    *,
    label: Names = None,
    prob: Names = None,
    logits: bool = False,
    positive: object = None,
    classes: Iterable[Any] | None = None,
    class_column: str | None = None,
    truth: Source = None,
    id: str | None = None,
    weight: str | None = None,
    by: str | None = None,
    cluster: str | None = None,
    against: Source = None,
    against_prob: Names = None,
    true_probabilities: bool = False,
    clip: float | None = None,
    rows: PathLike | None = None,
    base: float = e,
    encoding: str | None = None,
    progress: Callable[[int], None] | None = None,
    client: Any = None,
) -> Score:
    """Judge a model's predictions: its cross-entropy, its calibration, and where it loses.

    `data`, `truth` and `against` are each a path, a glob, a list of paths, a pandas, Polars, Arrow
    or Dask frame, a dict of columns or an array. The keywords are the options of `crossent score`:

    - `label` and `prob` name the truth's and the model's columns, which are otherwise found.
      Several of each pair up in the order given. `logits` says that the model's values are logits.
    - `positive` is the outcome whose probability a single column gives. `classes` names the
      model's columns or list positions. `class_column` has the class of each row of the long form.
    - `truth` holds the outcomes and `against` a rival model, both joined on `id` or else row by
      row. `against_prob` names the rival's columns.
    - `weight` has sample weights, `by` groups to report on, and `cluster` marks dependent rows.
    - `true_probabilities` says that the labels are the real chances, which gives entropy and KL.
    - `clip` holds probabilities between `clip` and 1 − `clip`. `rows` is a file to write each
      row's surprise to. `base` is e for nats or 2 for bits.
    - `progress` is called now and then with the number of rows read.
    - `client` is a Dask client or a scheduler's address, whose workers then read and score `data`.
      A Dask frame goes to the default client, or is computed in this process if there is none.

    >>> result = score({"rain": [1, 1, 0], "prob": [0.8, 0.9, 0.3]})
    >>> result.cross_entropy, result.columns.outcome
    (0.228393003636923, '1')
    """
    if base not in (e, 2):
        raise CrossentError(f"score gives nats (base=math.e) or bits (base=2), not base {base!r}")
    unit = BITS if base == 2 else NATS
    options = Options(
        label=_names(label),
        prob=_names(prob),
        against_prob=_names(against_prob),
        classes=_names(classes.split(",") if isinstance(classes, str) else classes),
        class_column=_name(class_column),
        positive=_name(positive),
        id=_name(id),
        weight=_name(weight),
        by=_name(by),
        cluster=_name(cluster),
        logits=logits,
        true_probabilities=true_probabilities,
        clip=clip,
    )
    if client is None and is_dask_frame(data):
        client = default_client()
    if client is not None:
        _check_needs_no_other_rows(truth, against, rows)
        with connected(client) as workers:
            shared = spread(data, workers, encoding)
            job = plan(shared, None, None, options)
            total = run_spread(job, shared, progress)
        return conclude(job, total, unit)
    if isinstance(truth, list) and truth and isinstance(truth[0], str) and not glob(truth[0]):
        truth = {"label": truth}
    outcomes, rival = (
        None if source is None else open_table(source, encoding=encoding, name=name)
        for source, name in ((truth, "the truth"), (against, "the rival"))
    )
    table = open_table(data, encoding=encoding)
    for source, other in ((truth, outcomes), (against, rival)):
        if other and id is None:
            check_same_order(data, table, source, other)
    inputs = [file for each in (table, outcomes, rival) if each for file in each.files]
    with nullcontext() if rows is None else row_file(rows, inputs) as write:
        job = plan(table, outcomes, rival, options)
        return conclude(job, run(job, write, unit, progress), unit)


def _check_needs_no_other_rows(truth: Source, against: Source, rows: PathLike | None) -> None:
    """Refuse what workers cannot do, each with its own rows and a summary to send back."""
    for option, source, instead in (
        ("--truth", truth, "--label"),
        ("--against", against, "--against-prob"),
    ):
        if source is not None:
            raise CrossentError(
                f"{option} needs a join of two tables, but on a cluster each worker reads only its "
                f"own rows. Join them first and use {instead}, or score on one machine"
            )
    if rows is not None:
        raise CrossentError(
            "--rows writes a line for each row, but on a cluster the workers send back only "
            "summaries. Drop it, or score on one machine"
        )


def _name(name: object) -> str | None:
    if isinstance(name, Iterable) and not isinstance(name, str):
        raise CrossentError(f"expected one name, not {type(name).__name__}. Put values in a column")
    return None if name is None else str(name).strip()


def _names(names: Names) -> tuple[str, ...]:
    if names is None:
        return ()
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(str(name).strip() for name in (names if several else [names]))  # type: ignore[union-attr]
