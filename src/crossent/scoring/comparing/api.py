"""`crossent.compare`: open the models' tables, run one job on all of them, and rank them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from glob import has_magic
from math import e
from typing import Any

from crossent.errors import CrossentError, parameter
from crossent.scoring.comparing.models import plan_columns, plan_stacked, plan_tables
from crossent.scoring.comparing.result import Ranking, rank
from crossent.scoring.distributed import check_distributable, run_anywhere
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
from crossent.tables import Source
from crossent.tables.paths import find_files
from crossent.units import Unit


def compare(
    *data: Source,
    label: Names = None,
    prob: Names = None,
    model_column: str | None = None,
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
    weight: str | None = None,
    cluster: str | None = None,
    clip: float | None = None,
    base: float = e,
    encoding: str | None = None,
    progress: Progress = None,
    client: Any = None,
) -> Ranking:
    """Rank models by cross-entropy on the rows that they all forecast, in one pass.

    Each model's difference to the best is paired row by row. The intervals cover all together 95%
    of the time, whichever model comes first. The keywords are the options of `crossent compare`.

    Args:
        *data: A table for each model, as `score` takes one: given one by one, in a list, or in a
            dict by name. Or one table that holds all the models.
        label: The column of what happened, or one column for each class.
        prob: In one table, a column or a pattern such as `"new_*"` for each model. Otherwise the
            columns of the forecast in each table or row, as in `score`.
        model_column: The column that names each row's model, in a table with a row for each `id`
            and model.
        logits: Whether the models' values are logits or log-probabilities.
        odds: Whether values over 1 are decimal odds.
        pick: The column of a model's pick, among two classes.
        confidence: The column of the probability that it gave to its `pick`.
        multilabel: Whether each class is a yes-or-no label of its own.
        log_likelihood: A column that already holds ln q(what happened).
        positive: The outcome whose probability a single column gives.
        classes: Names for a model's columns, or for the positions in its lists.
        class_column: In the long form, the column of each row's class.
        truth: The outcomes, if the first table lacks them: a table, or labels of shape (rows,).
        id: The column or columns that say which forecasts are of the same event. Without it, the
            rows of several tables pair by position.
        where: Conditions such as `"split=test"`, which a row must all meet.
        weight: The first table's column of sampling weights.
        cluster: The first table's column whose value dependent rows share.
        clip: Hold probabilities between `clip` and 1 − `clip`.
        base: `math.e` for nats, or 2 for bits.
        encoding: The encoding of text files, if it is not UTF-8.
        progress: Called now and then with the number of rows read.
        client: A Dask client or a scheduler's address, for models in the columns of one table.

    Returns:
        The models from best to worst, which print as a report.

    Raises:
        TableError: If there are fewer than 2 or more than 500 models, no row has a forecast by all,
            or their outcomes differ.
        CrossentError: For any other input that `score` refuses.

    Examples:
        >>> table = {"rain": [1, 1, 0], "old": [0.5, 0.5, 0.5], "new": [0.8, 0.9, 0.3]}
        >>> ranking = compare(table, label="rain", prob=["old", "new"])
        >>> [(model.name, model.difference) for model in ranking.models]
        [('new', 0.0), ('old', 0.4648)]

    References:
        Šidák (1967). Rectangular confidence regions for the means of multivariate normal
        distributions. Journal of the American Statistical Association 62(318).
    """
    unit = Unit.of(base)
    options = Options(
        label=as_names(label),
        prob=as_names(prob),
        classes=as_classes(classes),
        class_column=as_name(class_column),
        positive=as_name(positive),
        pick=as_name(pick),
        confidence=as_name(confidence),
        log_likelihood=as_name(log_likelihood),
        id=as_names(id),
        weight=as_name(weight),
        cluster=as_name(cluster),
        where=Where.parse(as_names(where)),
        odds=odds,
        multilabel=multilabel,
        skip_missing=True,
        logits=logits,
        clip=clip,
    )
    if not data:
        raise CrossentError("compare takes a table for each model, or one that holds them all")
    given = data[0] if len(data) == 1 else data
    sources = {"the data": given} if model_column else _by_name(given, len(options.prob) > 1)
    (name, first), *others = sources.items()
    needs_join = bool(others or model_column)
    if needs_join and client is not None:
        raise CrossentError(
            "models in separate tables or rows must be joined, but on a cluster each worker reads "
            "only its own rows. Give each model its own columns, or drop " + parameter("client")
        )
    if not needs_join and (client := client_for(first, client)) is not None:
        check_distributable(truth, None, None)
    with opened(first, encoding, client, name) as table:
        by_id = bool(options.id or model_column)
        outcomes = open_truth(first, table, truth, encoding, by_id)
        if model_column:
            job = plan_stacked(table, outcomes, options, str(model_column))
        elif others:
            tables = [open_beside(first, table, s, n, encoding, by_id) for n, s in others]
            job = plan_tables([table, *tables], outcomes, options)
            named = (replace(m, name=n) for m, n in zip(job.models, sources, strict=True))
            job = replace(job, models=tuple(named))
        else:
            job = plan_columns(table, outcomes, options)
        return rank(job, run_anywhere(job, progress), unit)


def _by_name(given: Any, has_columns: bool) -> dict[str, Source]:
    """Each table under its name. A glob gives one for each file, unless columns are the models."""
    if isinstance(given, Mapping) and given and all(map(_is_table, given.values())):
        return {str(name): source for name, source in given.items()}
    is_list = isinstance(given, list | tuple) and given
    if not (is_list and all(_is_table(each) or hasattr(each, "shape") for each in given)):
        given = [given]
    if len(given) == 1 and not _is_path(given[0]):
        return {"the data": given[0]}
    if len(given) > 1 or not has_columns:
        given = [each for source in given for each in _expanded(source)]
    names = [str(x) if _is_path(x) else f"model {place}" for place, x in enumerate(given, 1)]
    return {
        name if names.count(name) == 1 else f"{name} ({place})": source
        for place, (name, source) in enumerate(zip(names, given, strict=True), 1)
    }


def _expanded(source: Source) -> list[Source]:
    if _is_path(source) and has_magic(str(source)) and not os.path.exists(source):
        return [file.name for file in find_files(source) or ()]
    return [source]


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_table(source: object) -> bool:
    """Whether something is a whole table, and not a column or a record of one."""
    if isinstance(source, Mapping):
        return all(map(is_several, source.values()))
    return _is_path(source) or hasattr(type(source), "columns")
