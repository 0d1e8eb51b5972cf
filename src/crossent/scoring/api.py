"""`crossent.score`: open the tables, plan the job, run it, and finalize the result."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from glob import glob
from math import e
from typing import Any

from crossent.cluster.tasks import connected
from crossent.errors import CrossentError
from crossent.files import PathLike
from crossent.internals.dask import default_client
from crossent.scoring.columns.indexes import check_same_order
from crossent.scoring.columns.options import Options
from crossent.scoring.distributed import check_distributable, run_distributed
from crossent.scoring.finalize import finalize
from crossent.scoring.job import plan
from crossent.scoring.result import Score
from crossent.scoring.run import run
from crossent.tables import Source, open_table
from crossent.tables.distributed import open_distributed
from crossent.tables.formats import row_file
from crossent.tables.frames import is_dask_frame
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
    """Score a model's predictions: its cross-entropy, its calibration, and where it loses.

        cross-entropy = Σᵢ wᵢ · (−Σₖ pᵢₖ log qᵢₖ) / Σᵢ wᵢ

    Row i has weight w, truth p (one-hot, for a label) and forecast q over the classes k. The rows
    are streamed and each is checked. Columns that are not named are found from the first rows.
    The keywords are the options of the command `crossent score`.

    Args:
        data: The predictions: a path, a glob, a list of paths, a pandas, Polars, Arrow or Dask
            frame, a dict of columns, or an array of shape (rows,) or (rows, classes).
        label: The column of what happened, or one column for each class for one-hot or soft labels.
        prob: The model's column or columns, or a pattern such as `"p_*"`. Several pair with several
            `label` columns in the order given, and those of a pattern pair by name.
        logits: Whether the model's values are logits or log-probabilities. A single column is
            then log-odds.
        positive: The outcome whose probability a single column gives.
        classes: Names for the model's columns, or for the positions in its lists.
        class_column: In the long form, which has a row for each id and class, the column of the
            class.
        truth: The outcomes, if `data` lacks them: a source like `data`, or labels of shape (rows,).
        id: The column on which `truth` and `against` are joined; without it, rows pair by
            position. It also names the worst rows, and groups the rows of the long form.
        weight: A column of sampling weights. A weight of 2 does not count as two rows.
        by: A column of groups, each of which gets its own figures.
        cluster: A column whose value dependent rows share. Intervals then rest on the clusters.
        against: Another model's predictions for the same rows, as a source like `data`.
        against_prob: The other model's columns, in `against` or else in `data`.
        true_probabilities: Whether the labels are the real probabilities or a teacher's, so that
            the loss splits into entropy and KL divergence.
        clip: Hold probabilities between `clip` and 1 − `clip`, to match tools that do. It is at
            least 0 and below 0.5.
        rows: A CSV, TSV or Parquet file to write each row's loss to.
        base: `math.e` for nats, or 2 for bits.
        encoding: The encoding of text files, if it is not UTF-8.
        progress: Called now and then with the number of rows read.
        client: A Dask client or a scheduler's address, whose workers then read and score `data`.
            Without it, a Dask frame goes to the default client, or is computed in this process.

    Returns:
        The figures, which print as a report.

    Raises:
        TableError: If a table cannot be read, its columns are unclear, or two tables' rows differ.
        DistributionError: If a row's probabilities or weight are missing or invalid.
        LabelError: If a label names none of the classes.
        CrossentError: The base of these, and raised itself if a keyword is out of range or
            conflicts with another.

    Examples:
        >>> result = score({"rain": [1, 1, 0], "prob": [0.8, 0.9, 0.3]})
        >>> result.cross_entropy, result.columns.outcome
        (0.228393003636923, '1')
        >>> table = {"label": ["cat", "dog"], "p_cat": [0.5, 0.75], "p_dog": [0.5, 0.25]}
        >>> score(table, base=2).cross_entropy
        1.5

    References:
        Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation.
        Journal of the American Statistical Association 102(477).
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
        check_distributable(truth, against, rows)
        with connected(client) as workers:
            distributed = open_distributed(data, workers, encoding)
            job = plan(distributed, None, None, options)
            summary = run_distributed(job, distributed, progress)
        return finalize(job, summary, unit)
    # A list of strings holds labels, unless the first of them names a file.
    if isinstance(truth, list) and truth and isinstance(truth[0], str) and not glob(truth[0]):
        truth = {"label": truth}
    truth_table, against_table = (
        None if source is None else open_table(source, encoding=encoding, name=name)
        for source, name in ((truth, "the truth"), (against, "the rival"))
    )
    table = open_table(data, encoding=encoding)
    for source, other in ((truth, truth_table), (against, against_table)):
        if other and id is None:
            check_same_order(data, table, source, other)
    inputs = [file for each in (table, truth_table, against_table) if each for file in each.files]
    with nullcontext() if rows is None else row_file(rows, inputs) as write:
        job = plan(table, truth_table, against_table, options)
        return finalize(job, run(job, write, unit, progress), unit)


def _name(name: object) -> str | None:
    if isinstance(name, Iterable) and not isinstance(name, str):
        raise CrossentError(f"expected one name, not {type(name).__name__}. Put values in a column")
    return None if name is None else str(name).strip()


def _names(names: Names) -> tuple[str, ...]:
    if names is None:
        return ()
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(str(name).strip() for name in (names if several else [names]))  # type: ignore[union-attr]
