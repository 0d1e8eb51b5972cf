"""`crossent.score`: open the tables, plan the job, run it, and finalize the result."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from glob import glob
from math import e
from typing import Any

import numpy as np
import pyarrow as pa

from crossent.cluster.tasks import connected
from crossent.errors import CrossentError, parameter
from crossent.files import PathLike
from crossent.internals.dask import default_client
from crossent.scoring.distributed import check_distributable, run_distributed
from crossent.scoring.finalize import finalize
from crossent.scoring.indexes import check_same_order, is_pandas
from crossent.scoring.job import Job, plan
from crossent.scoring.options import Options, Where
from crossent.scoring.result import Score
from crossent.scoring.run import run
from crossent.tables import Source, Table, join_by_position, open_table
from crossent.tables.buffers import to_numpy
from crossent.tables.distributed import open_distributed
from crossent.tables.formats import row_file
from crossent.tables.frames import is_dask_frame
from crossent.units import BITS, NATS, Unit

Names = str | int | Iterable[Any] | None


def score(
    data: Source,
    q: Source = None,
    *,
    label: Names = None,
    prob: Names = None,
    logits: bool = False,
    odds: bool = False,
    pick: str | None = None,
    confidence: str | None = None,
    multilabel: bool = False,
    log_likelihood: str | None = None,
    positive: object = None,
    classes: Iterable[Any] | None = None,
    class_column: str | None = None,
    truth: Source = None,
    id: Names = None,
    where: str | Iterable[str] | None = None,
    skip_missing: bool = False,
    weight: Names = None,
    by: Names = None,
    cluster: Names = None,
    against: Source = None,
    against_prob: Names = None,
    true_probabilities: bool = False,
    clip: float | None = None,
    rows: PathLike | bool | None = None,
    base: float = e,
    encoding: str | None = None,
    progress: Callable[[int], None] | None = None,
    client: Any = None,
) -> Score:
    """Score a model's predictions: its cross-entropy, its calibration, and where it loses.

        cross-entropy = Σᵢ wᵢ · (−Σₖ pᵢₖ log qᵢₖ) / Σᵢ wᵢ

    Row i has weight w, truth p (one-hot, for a label) and forecast q over the classes k. The rows
    are streamed and each is checked. Columns that are not named are found, or else asked for.
    The keywords are the options of the command `crossent score`.

    Args:
        data: The predictions: a path, a glob, a list of paths, a pandas, Polars, Arrow or Dask
            frame, a dict of columns, or an array of shape (rows,) or (rows, classes).
        q: The predictions, in the call `score(labels, q)`, where `data` holds the outcomes.
        label: The column of what happened, or one column for each class for one-hot or soft labels.
        prob: The model's column or columns, or a pattern such as `"p_*"`. Several pair with several
            `label` columns in the order given, and those of a pattern pair by name.
        logits: Whether the model's values are logits or log-probabilities. A single column is
            then log-odds.
        odds: Whether a model's values over 1 are decimal odds, one for each outcome. The chances
            that they imply are divided by their sum, which removes the margin.
        pick: The column of the model's pick, among two classes.
        confidence: The column of the probability that the model gave to its `pick`.
        multilabel: Whether each class is a yes-or-no label of its own. A row's loss is then the
            mean over its labels.
        log_likelihood: A column that already holds ln q(what happened), for a model of any kind.
            Figures that need the whole distribution are then None.
        positive: The outcome whose probability a single column gives.
        classes: Names for the model's columns, or for the positions in its lists.
        class_column: In the long form, which has a row for each id and class, the column of the
            class. Beside lists of probabilities, the lists of their classes.
        truth: The outcomes, if `data` lacks them: a source like `data`, or labels of shape (rows,).
        id: The column or columns on which `truth` and `against` are joined; without it, rows pair
            by position. `truth` is joined on those that it has, and need not cover every id. The
            id also names the worst rows, and groups the rows of the long form.
        where: Conditions such as `"split=test"` or `"outcome!=void"`, which a row must all meet.
        skip_missing: Whether an outcome with no forecast is counted and left out, and no error.
        weight: A column or an array of sampling weights. A weight of 2 does not count as two rows.
        by: A column or an array of groups, each of which gets its own figures.
        cluster: A column or an array whose value dependent rows share. Intervals then rest on the
            clusters.
        against: Another model's predictions for the same rows, as a source like `data`.
        against_prob: The other model's columns, in `against` or else in `data`.
        true_probabilities: Whether the labels are the real probabilities or a teacher's, so that
            the loss splits into entropy and KL divergence.
        clip: Hold probabilities between `clip` and 1 − `clip`, to match tools that do. It is at
            least 0 and below 0.5.
        rows: A CSV, TSV or Parquet file to write each row's loss to, or True to have them in the
            result's `losses`.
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
        >>> score([1, 0], [0.5, 0.75], base=2, rows=True).losses
        array([1., 2.])

    References:
        Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation.
        Journal of the American Statistical Association 102(477).
    """
    if base not in (e, 2):
        raise CrossentError(f"score gives nats (base=math.e) or bits (base=2), not base {base!r}")
    unit = BITS if base == 2 else NATS
    if q is not None:
        if truth is not None:
            raise CrossentError(
                "score(labels, q) has its outcomes already. Drop " + parameter("truth")
            )
        data, truth = q, data
    extras: dict[str, Any] = {"weight": weight, "by": by, "cluster": cluster}
    arrays = {role: each for role, each in extras.items() if _is_several(each)}
    options = Options(
        label=_names(label),
        prob=_names(prob),
        against_prob=_names(against_prob),
        classes=_names(classes.split(",") if isinstance(classes, str) else classes),
        class_column=_name(class_column),
        positive=_name(positive),
        pick=_name(pick),
        confidence=_name(confidence),
        log_likelihood=_name(log_likelihood),
        id=_names(id),
        weight=None if "weight" in arrays else _name(weight),
        by=None if "by" in arrays else _name(by),
        cluster=None if "cluster" in arrays else _name(cluster),
        where=Where.parse(_names(where)),
        odds=odds,
        multilabel=multilabel,
        skip_missing=skip_missing,
        logits=logits,
        true_probabilities=true_probabilities,
        clip=clip,
    )
    if client is None and is_dask_frame(data):
        client = default_client()
    if client is not None:
        check_distributable(truth, against, rows)
        if arrays:
            problem = " is an array here, but workers read only their own rows. Make it a column"
            raise CrossentError(parameter(next(iter(arrays))) + problem)
        with connected(client) as workers:
            distributed = open_distributed(data, workers, encoding)
            job = plan(distributed, None, None, options)
            return finalize(job, run_distributed(job, distributed, progress), unit)
    # A list of strings holds labels, unless the first of them names a file.
    if (
        isinstance(truth, list | tuple)
        and truth
        and isinstance(truth[0], str)
        and not glob(truth[0])
    ):
        truth = {"label": truth}
    truth_table, against_table = (
        None if source is None else open_table(source, encoding=encoding, name=name)
        for source, name in ((truth, "the truth"), (against, "the rival"))
    )
    table = open_table(data, encoding=encoding)
    for source, other in ((truth, truth_table), (against, against_table)):
        if other and id is None:
            check_same_order(data, table, source, other)
    for role, values in arrays.items():
        table = _with_array(data, table, role, values)
        options = replace(options, **{role: table.columns[-1]})  # type: ignore[arg-type]
    if rows is True:
        return _with_losses(plan(table, truth_table, against_table, options), data, unit, progress)
    inputs = [file for each in (table, truth_table, against_table) if each for file in each.files]
    with row_file(rows, inputs) if rows else nullcontext() as write:
        job = plan(table, truth_table, against_table, options)
        return finalize(job, run(job, write, unit, progress), unit)


def _with_array(data: Source, table: Table, role: str, values: Any) -> Table:
    """The table with one more column, named after its role."""
    if isinstance(values, list | tuple) and all(
        isinstance(x, str) and x in table.columns for x in values
    ):
        raise CrossentError(parameter(role) + " takes one column, or a value for each row")
    column = open_table({role: values}, name=f"the array for {role}")
    check_same_order(data, table, values, column)
    return join_by_position(table, column)


def _with_losses(
    job: Job, data: Source, unit: Unit, progress: Callable[[int], None] | None
) -> Score:
    records: list[pa.RecordBatch] = []
    summary = run(
        job,
        lambda each: records.append(each.select(["row", f"surprise_{unit.name}"])),
        unit,
        progress,
    )
    losses: Any = np.concatenate([to_numpy(each[1], np.float64, np.nan) for each in records])
    if is_pandas(data):
        import pandas as pd

        # In the long form, a forecast has the index of its first row.
        positions = np.concatenate([to_numpy(each[0], np.int64) for each in records]) - 1
        losses = pd.Series(losses, data.index[positions], name=unit.name)
    return replace(finalize(job, summary, unit), losses=losses)


def _is_several(names: object) -> bool:
    return isinstance(names, Iterable) and not isinstance(names, str)


def _name(name: object) -> str | None:
    if _is_several(name):
        raise CrossentError(f"expected one name, not {type(name).__name__}. Put values in a column")
    return None if name is None else str(name).strip()


def _names(names: Names) -> tuple[str, ...]:
    if names is None:
        return ()
    return tuple(str(name).strip() for name in (names if _is_several(names) else [names]))  # type: ignore[union-attr]
