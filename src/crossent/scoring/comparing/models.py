"""Plan a job for models that are in several tables, in several columns, or stacked in rows."""

from collections.abc import Sequence
from dataclasses import replace

from crossent.errors import TableError, parameter
from crossent.scoring.columns import names
from crossent.scoring.columns.candidates import is_whole
from crossent.scoring.columns.finding import completed, expand, narrowed, several_models
from crossent.scoring.columns.readings import list_readings
from crossent.scoring.job import Job, Stacking
from crossent.scoring.options import Options
from crossent.scoring.planning import plan, prepare
from crossent.tables import Table, group_by_id, listing

# Every pair of models has sums of its own.
MAX_MODELS = 500


def plan_tables(tables: Sequence[Table], truth: Table | None, options: Options) -> Job:
    """A model in each table."""
    _check_count(len(tables), "there are")
    return plan(tables[0], truth, options, tables=tables[1:], are_equals=True)


def plan_columns(table: Table, truth: Table | None, options: Options) -> Job:
    """A model for each name or pattern of `prob`, or else for each that the table shows."""
    if len(options.prob) > 1:
        return _plan_typed(table, truth, options, [(name,) for name in options.prob])
    survey = prepare(table, truth, options).survey
    if options.prob:
        columns = expand(survey, options.prob, survey.models)
        if len(columns) < 2 or (options.logits or is_whole(survey, survey.part(columns))):
            raise _too_few(f"{options.prob[0]!r} is one model")
        return _plan_typed(table, truth, options, [(column,) for column in columns])
    survey = completed(narrowed(survey))
    layouts = several_models(survey, list_readings(survey))
    if len(layouts) < 2:
        raise _too_few(
            f"it is not clear which models {table.name} holds, in {listing(table.columns, 20)}"
        )
    label = tuple(survey.titles(layouts[0].truth.columns))
    job = _plan_typed(
        table,
        truth,
        replace(options, label=label if len(label) == 1 else options.label),
        [layout.model.columns for layout in layouts],
    )
    # These columns were guessed, so the rows may still refuse them.
    models = (
        replace(m, reader=replace(m.reader, layout=replace(m.reader.layout, names=layout.names)))
        for m, layout in zip(job.models, layouts, strict=True)
    )
    return replace(job, models=tuple(models))


def _plan_typed(
    table: Table, truth: Table | None, options: Options, probs: Sequence[tuple[str, ...]]
) -> Job:
    _check_count(len(probs), "there are")
    job = plan(table, truth, replace(options, prob=probs[0]), columns=probs[1:])
    models = (
        replace(model, name=prob[0]) if len(prob) == 1 and "*" in prob[0] else model
        for model, prob in zip(job.models, probs, strict=True)
    )
    return replace(job, models=tuple(models))


def plan_stacked(table: Table, truth: Table | None, options: Options, name: str) -> Job:
    """A model for each value of a column, with the rows of each id brought together."""
    column = table.find(name)
    ids = [each for each in map(table.find, options.id) if each != column]
    usual = [each for each in table.columns if each != column and names.follows(names.ID, each)]
    if not (ids := ids or (usual if len(usual) == 1 else [])):
        raise TableError(
            parameter("model_column") + " needs " + parameter("id", "COL") + ", the column that "
            f"says which forecasts are of the same event. The columns are {listing(table.columns)}"
        )
    job = plan(table, truth, replace(options, id=(*ids, column)))
    rows = group_by_id(replace(job.table, columns=tuple(job.columns)), ids)
    kept = filter(len, map(job.where.select, rows.batches([column, *job.where.columns])))
    models = tuple(sorted({x for b in kept for x in b[column].text().unique().to_pylist()} - {""}))
    if len(models) < 2:
        raise _too_few(f"{column!r} names {listing(models) or 'none'} in the rows to score")
    _check_count(len(models), f"{column!r} holds")
    return replace(job, table=rows, ids=tuple(ids), stacking=Stacking(column, models))


def _check_count(count: int, where: str) -> None:
    if count > MAX_MODELS:
        raise TableError(f"{where} {count:,} models, and at most {MAX_MODELS} can be compared")


def _too_few(cause: str) -> TableError:
    return TableError(
        f"a comparison takes two models or more, but {cause}. Give a file for each, "
        + parameter("prob", ["A", "B"])
        + " with a column or a pattern for each, or "
        + parameter("model_column", "COL")
        + " if a column names each row's model"
    )
