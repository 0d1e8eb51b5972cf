"""Plan a job before its rows are streamed: align the tables, and find what their columns mean."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from crossent.errors import CrossentError, Message, TableError, parameter
from crossent.scoring.columns import names
from crossent.scoring.columns.advice import choices, scale_advice
from crossent.scoring.columns.candidates import is_whole
from crossent.scoring.columns.finding import find_layout, other_readings
from crossent.scoring.columns.layout import Part
from crossent.scoring.columns.names import follows
from crossent.scoring.columns.survey import Survey
from crossent.scoring.grouping import plan_grouping
from crossent.scoring.job import Job, Model
from crossent.scoring.long_form import LongForm, find_long_form
from crossent.scoring.options import Options, Where
from crossent.scoring.reader import Reader
from crossent.scoring.widening import widen
from crossent.tables import Batch, Table, align_by_id, group_by_id, join_by_position
from crossent.tables.distributed import DistributedTable
from crossent.tables.joins import ids_of


class Prepared(NamedTuple):
    """A survey of the first model's table, pivoted and joined to the truth, and what that cost.

    Attributes:
        excluded: The rows of the long form that `where` left out.
        missing: The outcomes whose ids have no forecast.
    """

    survey: Survey
    long_form: LongForm | None
    excluded: int
    missing: int


def prepare(data: Table, truth: Table | None, options: Options) -> Prepared:
    """Give each forecast one row, with its outcome."""
    for column in options.where.columns:
        if not (truth and truth.lookup(column)):
            data.find(column)
    survey, long_form, excluded = _survey_wide(data, options, truth_elsewhere=truth is not None)
    if truth is None:
        return Prepared(survey, long_form, excluded, 0)
    survey, missing = _with_truth(survey, truth, survey.options.id, data if excluded else None)
    return Prepared(survey, long_form, excluded, missing)


def plan(
    data: Table,
    truth: Table | None,
    options: Options,
    *,
    tables: Sequence[Table] = (),
    columns: Sequence[tuple[str, ...]] = (),
    are_equals: bool = False,
) -> Job:
    """Align the tables and find their columns.

    Further models are in other `tables`, or else in other `columns` of `data`. If the tables
    `are_equals`, `prob` applies to whichever have those columns. If not, it is for `data`.
    """
    is_elsewhere = are_equals and any(_if_present(each, options.prob) for each in tables)
    own_prob = _if_present(data, options.prob) if is_elsewhere else options.prob
    # In another file, the other model's columns may have the same names as this one's.
    others = tuple(name for each in columns for name in each)
    survey, long_form, excluded, missing = prepare(
        data, truth, replace(options, prob=own_prob, against_prob=others)
    )
    table, own = survey.table, survey.options
    reader, found = _reader(survey, own)
    where = own.where.on(table)
    first = _model(data.name if tables else str(reader.layout.model), reader, found)
    job = Job(
        table,
        (replace(first, absent_rows=missing),),
        options,
        {role: table.find(name) for role, name in own.extras.items()},
        tuple(map(table.find, own.id)),
        where,
        long_form,
        doubtful_logits=options.logits and _holds_probabilities(found, reader.layout.model),
        by=tuple(plan_grouping(table, spec, where) for spec in own.by),
        excluded_rows=excluded,
        missing_rows=missing,
    )
    for prob in columns:
        theirs = _for_other(own, prob, own.label or _label_column(reader, survey))
        taken = () if own.log_likelihood else reader.layout.model.columns
        other = _other_model(job, survey, replace(theirs, against_prob=taken))
        job = replace(job, models=(*job.models, replace(other, absent_rows=missing)))
    try:
        job = _with_tables(job, tables, replace(options, id=own.id), survey)
    except CrossentError as error:
        if are_equals:
            raise
        raise type(error)(error.message.renamed("prob", "against_prob")) from None
    if options.odds and not any(each.reader.layout.scale == "odds" for each in job.models):
        problem = f" takes decimal odds, but {reader.layout.model} is never over 1"
        raise CrossentError(parameter("odds", True) + problem)
    return job


def _model(name: str, reader: Reader, survey: Survey) -> Model:
    keys = {column: column for column in reader.layout.columns}
    return Model(name, reader, keys, partial(_offer, survey))


def _survey_wide(
    table: Table, options: Options, truth_elsewhere: bool
) -> tuple[Survey, LongForm | None, int]:
    """A table with a row for each forecast, pivoted if need be, and the rows dropped for that."""
    survey = Survey.of(table, options)
    form = find_long_form(survey, truth_elsewhere)
    if form is None:
        return survey, None, 0
    if isinstance(table, DistributedTable):
        raise TableError(
            f"{table.name} is in the long form, whose rows must be joined on {form.id[0]!r}, but "
            "each worker sees only its own. Give each class a column first, or drop "
            + parameter("client")
        )
    where, excluded, long = options.where.on(table), 0, table
    if where:
        excluded = sum(int((~where.mask(batch)).sum()) for batch in table.batches(where.columns))
        long = replace(table, read=lambda c: map(where.select, table.batches([*c, *where.columns])))
    later = Where(tuple(each for each in options.where.conditions if not table.lookup(each[0])))
    wide, classes = widen(long, form, replace(options, where=Where()))
    options = replace(options, id=form.id, classes=classes.names, class_column=None, where=later)
    return Survey.of(wide, options), form, excluded


def _shared_ids(ours: Survey, other: Table) -> list[str]:
    """The columns by which two tables must agree, row by row."""
    shared = {c: name for c in ours.models if (name := other.lookup(c)) is not None}
    return [
        c for c, name in shared.items() if follows(names.ID, c) or _is_key(ours, c, other, name)
    ]


def _is_key(ours: Survey, column: str, other: Table, other_column: str) -> bool:
    """Whether a column has a distinct value in each row, and `other` has the same values."""
    if follows(names.TRUTH, column) or ours[column].fractions or not ours[column].labels:
        return False
    unique = len({*ours.head[column].texts()}) == len(ours.head) > 2
    return unique and ours.table.checksum(column) == other.checksum(other_column)


def _with_truth(
    survey: Survey, truth: Table, ids: Sequence[str], unfiltered: Table | None = None
) -> tuple[Survey, int]:
    """Survey the table with the columns of `truth` appended, and count the outcomes left over.

    They are joined on those of the `ids` that `truth` has, so one outcome may have many forecasts.
    """
    table, missing = survey.table, 0
    key = [*filter(truth.lookup, ids)] or ids
    if key:
        aligned = align_by_id(truth, table, key)
        spare = align_by_id(truth, unfiltered, key).spare if unfiltered else aligned.spare
        if spare.rows and not survey.options.skip_missing:
            raise TableError(
                f"{table.name} is missing ids that {truth.name} has: {spare.ids}. To count those "
                "outcomes and leave them out, add " + parameter("skip_missing", True)
            )
        truth, missing = aligned.table, spare.rows
    shared = key or _shared_ids(survey, truth)
    others = tuple(column for column in truth.columns if column not in map(truth.lookup, shared))
    if not others:
        raise TableError(f"{truth.name} has ids but no outcomes")
    joined = join_by_position(table, truth, () if key else shared)
    added = dict(zip(joined.columns[len(table.columns) :], truth.columns, strict=True))
    joined_survey = Survey.of(joined, survey.options, [c for c in added if added[c] in others])
    return replace(joined_survey, models=survey.models), missing


def _reader(survey: Survey, options: Options) -> tuple[Reader, Survey]:
    layout, survey = find_layout(replace(survey, options=options))
    advice = scale_advice(survey, layout.model)
    reader = Reader(survey.table, layout, options.logits, options.multilabel, advice)
    return reader.with_rounding(survey.rows(layout.columns)), survey


def _offer(survey: Survey, refused: Part) -> Message:
    return choices(survey, other_readings(survey, refused))


def _holds_probabilities(survey: Survey, part: Part) -> bool:
    """Whether the values lie from 0 to 1 and, if they cover the classes, sum to 1."""
    if part.form == "single" or survey.options.multilabel:
        return all(survey[column].is_in_range for column in part.columns)
    return part.form != "named" and is_whole(survey, part)


def _for_other(options: Options, prob: tuple[str, ...], label: tuple[str, ...]) -> Options:
    """The options for another model. Beside a log-likelihood, its column is one too."""
    if options.log_likelihood:
        return replace(options, log_likelihood=(*prob, options.log_likelihood)[0])
    pick, confidence = (None, None) if prob else (options.pick, options.confidence)
    return replace(options, label=label, prob=prob, pick=pick, confidence=confidence)


def _other_model(job: Job, survey: Survey, options: Options) -> Model:
    """A model to compare with. Despite `logits`, values that sum to 1 are probabilities."""
    reader, survey = _reader(survey, options)
    part = reader.layout.model
    if options.logits and not job.doubtful_logits and _holds_probabilities(survey, part):
        if (part.form == "single" or options.multilabel) and len(survey[part.name].labels) != 1:
            raise TableError(
                parameter("logits", True) + f" applies to both models, but the other's {part} lies "
                "from 0 to 1, as probabilities do. Give both as log-odds, or both as probabilities"
            )
        reader = replace(reader, logits=part.form == "single")
    return _model(str(part), reader, survey)


def _label_column(model: Reader, survey: Survey) -> tuple[str, ...]:
    """The truth's name, if it is one column. Several are found again, and paired by name."""
    truth = model.layout.truth
    return (survey.title(truth.name),) if len(truth.columns) == 1 else ()


def _with_tables(job: Job, tables: Sequence[Table], options: Options, ours: Survey) -> Job:
    """Add a model from each table, and count the ids that only those tables have."""
    spares, surveys = [], []
    for table in tables:
        survey = _survey_other(job, table, options)
        surveys.append(survey)
        job, spare = _with_table(job, survey, ours)
        spares.append(spare)
    if not tables:
        return job
    extra = max(spares)
    if sum(spares) > extra:
        extra = count_ids([ours.table, *(s.table for s in surveys)], options.id)
        extra -= count_ids([ours.table], options.id)
    extra = max(extra, job.missing_rows)
    models = (
        replace(model, absent_rows=extra - spare)
        for model, spare in zip(job.models, [0, *spares], strict=True)
    )
    return replace(job, models=tuple(models), missing_rows=extra)


def _survey_other(job: Job, table: Table, options: Options) -> Survey:
    """Survey another model's table, under those of the options that apply to it."""
    if not _if_present(table, options.pick_and_confidence):
        options = replace(options, pick=None, confidence=None)
    prob = options.against_prob or _if_present(table, options.prob)
    options = replace(
        _for_other(options, prob, _if_present(table, options.label)),
        class_column=options.class_column and table.lookup(options.class_column),
        against_prob=(),
        id=options.id if all(map(table.lookup, options.id)) or not job.long_form else (),
        weight=None,
    )
    return _survey_wide(table, options, truth_elsewhere=True)[0]


def _with_table(job: Job, survey: Survey, ours: Survey) -> tuple[Job, int]:
    """Join a model's table, which may lack the outcomes, and count the ids that only it has."""
    options, spare = survey.options, 0
    if key := options.id if job.ids and _if_present(ours.table, options.id) else ():
        aligned, spare = _in_order_of(ours.table, survey.table, key, options.skip_missing)
        survey = Survey.of(aligned, options)
    own = survey.table
    joined = join_by_position(job.table, own, () if key else _shared_ids(ours, own))
    keys = dict(zip(own.columns, joined.columns[len(job.table.columns) :], strict=True))
    truth = job.model.layout.truth
    has_truth = not options.log_likelihood and _has_truth(survey, ours, truth)
    if has_truth and not options.label:
        options = replace(options, label=_if_present(own, _label_column(job.model, ours)))
    elif not (has_truth or options.log_likelihood):
        borrowed = tuple(dict.fromkeys([*truth.columns, *job.where.columns]))
        survey = _with_truth(survey, replace(ours.table, columns=borrowed), ())[0]
        survey = replace(survey, truths=survey.truths[: len(truth.columns)])
        options = replace(options, label=_label_column(job.model, ours))
        keys |= dict(zip(survey.table.columns[len(own.columns) :], borrowed, strict=True))
    model = _other_model(job, survey, options)
    model = replace(
        model, name=own.name, keys={c: keys[c] for c in model.keys}, has_truth=has_truth
    )
    return replace(job, table=joined, models=(*job.models, model)), spare


def _has_truth(survey: Survey, ours: Survey, truth: Part) -> bool:
    same_name = survey.table.lookup(ours.title(truth.name))
    # In the other table, `target` may well be a forecast of the target.
    soft = not ours.separate and ours[truth.name].fractions
    return any(
        (column == same_name or follows(names.TRUTH, column))
        and (soft or not survey[column].fractions)
        and (survey[column].labels or survey[column].width or column == same_name)
        for column in survey.table.columns
    )


def _in_order_of(
    table: Table, other: Table, key: Sequence[str], skip_missing: bool
) -> tuple[Table, int]:
    aligned = align_by_id(other, table, key)
    for short, full, ids in ((table, other, aligned.spare), (other, table, aligned.lacks)):
        if ids.rows and not skip_missing:
            raise TableError(
                f"{short.name} is missing ids that {full.name} has: {ids.ids}. To compare "
                "the rows that both have, add " + parameter("skip_missing", True)
            )
    return aligned.table, aligned.spare.rows


def count_ids(tables: Sequence[Table], key: Sequence[str]) -> int:
    """How many different ids some tables have between them."""

    def read(_: Sequence[str]) -> Iterator[Batch]:
        for table in tables:
            columns = [*map(table.find, key)]
            for batch in table.batches(columns):
                ids = ids_of(batch, columns)
                yield Batch(batch.rows, {"id": replace(ids, cells=ids.text())})

    grouped = group_by_id(Table(tables[0].name, ("id",), read), ["id"])
    return sum(len(batch["id"].cells.unique()) for batch in grouped.batches())


def _if_present(table: Table, columns: Sequence[str]) -> tuple[str, ...]:
    """The columns, if the table has them all."""
    return tuple(columns) if all(map(table.lookup, columns)) else ()
