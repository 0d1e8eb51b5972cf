"""`crossent.score`: open the tables, plan the job, run it, and finalize the result."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from math import e
from typing import Any

import numpy as np
import pyarrow as pa

from crossent.errors import CrossentError, parameter
from crossent.files import PathLike, check_output
from crossent.scoring.distributed import check_distributable, run_anywhere
from crossent.scoring.finalize import finalize
from crossent.scoring.gates import Gates
from crossent.scoring.grouping import split_spec
from crossent.scoring.indexes import check_same_order, is_pandas
from crossent.scoring.job import Job
from crossent.scoring.opening import (
    Names,
    Progress,
    as_classes,
    as_name,
    as_names,
    client_for,
    is_several,
    open_beside,
    open_truth,
    opened,
)
from crossent.scoring.options import Options, Where
from crossent.scoring.planning import plan
from crossent.scoring.result import Score
from crossent.scoring.run import run
from crossent.tables import Source, Table, join_by_position, open_table
from crossent.tables.buffers import to_numpy
from crossent.tables.formats import row_file
from crossent.units import Unit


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
    fail_above: float | None = None,
    fail_if_worse: bool = False,
    save_recalibration: PathLike | None = None,
    rows: PathLike | bool | None = None,
    base: float = e,
    encoding: str | None = None,
    progress: Progress = None,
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
        positive: The outcome whose probability a single column gives. Of two classes, also the
            one that average precision, the ECE and the reliability diagram are of.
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
        by: A column or an array of groups, each of which gets its own figures. `"date:month"` (or
            day, week or year) groups by period, and `"age:4"` by quartile. Several columns cross.
        cluster: A column or an array whose value dependent rows share. Intervals then rest on the
            clusters.
        against: Another model's predictions for the same rows, as a source like `data`.
        against_prob: The other model's columns, in `against` or else in `data`.
        true_probabilities: Whether the labels are the real probabilities or a teacher's, so that
            the loss splits into entropy and KL divergence.
        clip: Hold probabilities between `clip` and 1 − `clip`, to match tools that do. It is below
            0.5, and 0 clips nothing.
        fail_above: A loss, in the unit of `base`, above which the result has `failures`.
        fail_if_worse: Whether it has `failures` if the other model is better beyond noise.
        save_recalibration: A file to save the result's `recalibration` in, as JSON.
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
    unit, gates = Unit.of(base), Gates(fail_above, fail_if_worse)
    gates.check(has_other=against is not None or against_prob is not None)
    if q is not None:
        if truth is not None:
            raise CrossentError(
                "score(labels, q) has its outcomes already. Drop " + parameter("truth")
            )
        data, truth = q, data
    options = Options(
        label=as_names(label),
        prob=as_names(prob),
        against_prob=as_names(against_prob),
        classes=as_classes(classes),
        class_column=as_name(class_column),
        positive=as_name(positive),
        pick=as_name(pick),
        confidence=as_name(confidence),
        log_likelihood=as_name(log_likelihood),
        id=as_names(id),
        where=Where.parse(as_names(where)),
        odds=odds,
        multilabel=multilabel,
        skip_missing=skip_missing,
        logits=logits,
        true_probabilities=true_probabilities,
        clip=clip,
    )
    if save_recalibration and (multilabel or log_likelihood):
        problem = " needs one distribution over the classes in each row. Drop it"
        raise CrossentError(parameter("save_recalibration") + problem)
    if (client := client_for(data, client)) is not None:
        check_distributable(truth, against, rows)
    with opened(data, encoding, client) as table:
        outcomes = open_truth(data, table, truth, encoding, bool(options.id))
        others = [
            open_beside(data, table, source, "the other model", encoding, bool(options.id))
            for source in [against]
            if source is not None
        ]
        inputs = [file for each in (table, outcomes, *others) if each for file in each.files]
        for role, given in {"weight": weight, "by": by, "cluster": cluster}.items():
            if _is_array(role, given, table, outcomes):
                if client is not None:
                    problem = " is an array here, but workers read only their own rows"
                    raise CrossentError(parameter(role) + problem + ". Make it a column")
                table = _with_array(data, table, role, given)
                given = table.columns[-1]
            named: Any = as_names(given) if role == "by" else as_name(given)
            options = replace(options, **{role: named})
        if save_recalibration:
            check_output(save_recalibration, inputs)
        columns = [options.against_prob] if options.against_prob and not others else []
        with row_file(rows, inputs) if rows and rows is not True else nullcontext() as write:
            job = plan(table, outcomes, options, tables=others, columns=columns)
            if rows is True:
                result = _with_losses(job, data, unit, progress)
            else:
                summary = run(job, write, unit, progress) if write else run_anywhere(job, progress)
                result = finalize(job, summary, unit)
    if save_recalibration:
        result.recalibration.save(save_recalibration)
    return replace(result, failures=tuple(gates.failures(result, unit)))


def _is_array(role: str, given: Any, table: Table, truth: Table | None) -> bool:
    """Whether an argument has a value for each row. Fewer texts than rows are columns' names."""
    if not (isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)):
        return is_several(given)
    tables = [table, truth] if truth else [table]
    are_columns = all(any(t.lookup(split_spec(t, x)[0]) for t in tables) for x in given)
    if are_columns and role != "by":
        raise CrossentError(parameter(role) + " takes one column, or a value for each row")
    return role != "by" or not (are_columns or len(given) < len(table.head()))


def _with_array(data: Source, table: Table, role: str, values: Any) -> Table:
    """The table with one more column, named after its role."""
    column = open_table({role: values}, name=f"the array for {role}")
    check_same_order(data, table, values, column)
    return join_by_position(table, column)


def _with_losses(job: Job, data: Source, unit: Unit, progress: Progress) -> Score:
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
