"""Plan a job before its rows are streamed: align the tables, and find what their columns mean."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from crossent.errors import CrossentError, Message, TableError, parameter
from crossent.scoring.columns import names
from crossent.scoring.columns.advice import choices, scale_advice
from crossent.scoring.columns.candidates import is_whole
from crossent.scoring.columns.finding import find_layout, other_readings
from crossent.scoring.columns.layout import Part
from crossent.scoring.columns.names import follows
from crossent.scoring.columns.survey import Survey
from crossent.scoring.long_form import LongForm, find_long_form
from crossent.scoring.options import Options, Where
from crossent.scoring.reader import Reader
from crossent.scoring.widening import widen
from crossent.tables import Batch, Table, align_by_id, join_by_position, zip_batches
from crossent.tables.distributed import DistributedTable


@dataclass(frozen=True)
class Job:
    """What to read, and how to score it.

    Attributes:
        model: The reader of the truth and of the model's forecast.
        options: What was asked for.
        extras: The column for each of `weight`, `by` and `cluster` that is in use.
        ids: The columns of the id.
        where: The conditions that are left to apply to each batch.
        long_form: The columns by which the table was pivoted, if it was in the long form.
        doubtful_logits: Whether the values are read as logits, but look like probabilities.
        excluded_rows: The rows of the long form that `where` left out before the pivot.
        missing_rows: The outcomes, in a table of their own, whose ids have no forecast.
        against: The reader of the model to compare with, from this table or another.
        against_has_truth: Whether that other table has its own outcomes, which must then agree.
        shared_ids: The columns that must agree in the two tables, row by row.
        offers: For the model and any rival, what lists the readings without a refused part.
    """

    model: Reader
    options: Options
    extras: dict[str, str]
    ids: tuple[str, ...]
    where: Where
    long_form: LongForm | None
    doubtful_logits: bool
    excluded_rows: int = 0
    missing_rows: int = 0
    against: Reader | None = None
    against_has_truth: bool = False
    shared_ids: Sequence[str] = ()
    offers: tuple[Callable[[Part], Message], ...] = field(default=(), compare=False)

    @property
    def clip(self) -> float | None:
        return self.options.clip or None

    @property
    def has_distributions(self) -> bool:
        """Whether each row gives one distribution over the classes, as calibration needs."""
        return not (self.options.multilabel or self.options.log_likelihood)

    @property
    def columns(self) -> list[str]:
        """The columns to read from the model's table."""
        against = self.against
        theirs = against.layout.columns if against and against.table is self.model.table else ()
        return [
            *self.model.layout.columns,
            *self.extras.values(),
            *self.ids,
            *self.where.columns,
            *theirs,
        ]

    def batches(self) -> Iterator[tuple[Batch, Batch]]:
        """The model's rows, each batch with the same rows of the `against` table."""
        table, against, columns = self.model.table, self.against, self.columns
        if against and against.table is not table:
            return zip_batches(
                table, columns, against.table, against.layout.columns, self.shared_ids
            )
        return ((batch, batch) for batch in table.batches(columns))


def plan(data: Table, truth: Table | None, against: Table | None, options: Options) -> Job:
    """Align the tables and find their columns."""
    for column in options.where.columns:
        if not (truth and truth.lookup(column)):
            data.find(column)
    survey, long_form, excluded = _survey_wide(data, options, truth_elsewhere=truth is not None)
    own, missing = survey.options, 0
    if truth is not None:
        survey, missing = _with_truth(survey, truth, own.id, unfiltered=data if excluded else None)
    # In another file, the other model's columns may have the same names as this one's.
    model, found = _reader(survey, replace(own, against_prob=()) if against else own)
    job = Job(
        model,
        options,
        {role: survey.table.find(name) for role, name in own.extras.items()},
        tuple(map(survey.table.find, own.id)),
        own.where.on(survey.table),
        long_form,
        doubtful_logits=options.logits and _holds_probabilities(found, model.layout.model),
        excluded_rows=excluded,
        missing_rows=missing,
        offers=(partial(_offer, found),),
    )
    if against is not None:
        job = _with_against_table(job, against, replace(options, id=own.id), survey)
    elif options.against_prob:
        theirs = _as_rival(own, own.against_prob, own.label or _label_column(model, survey))
        taken = () if own.log_likelihood else model.layout.model.columns
        job = _with_against(job, survey, replace(theirs, against_prob=taken))
    if options.odds and not any(r and r.layout.scale == "odds" for r in (model, job.against)):
        problem = f" takes decimal odds, but {model.layout.model} is never over 1"
        raise CrossentError(parameter("odds", True) + problem)
    return job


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
    advice = scale_advice(survey, layout.model, layout.truth)
    reader = Reader(survey.table, layout, options.logits, options.multilabel, advice)
    return reader.with_rounding(survey.rows(layout.columns)), survey


def _offer(survey: Survey, refused: Part) -> Message:
    return choices(survey, other_readings(survey, refused.columns))


def _holds_probabilities(survey: Survey, part: Part) -> bool:
    """Whether the values lie from 0 to 1 and, if they cover the classes, sum to 1."""
    if part.form == "single" or survey.options.multilabel:
        return all(survey[column].is_in_range for column in part.columns)
    return part.form != "named" and is_whole(survey, part)


def _as_rival(options: Options, prob: tuple[str, ...], label: tuple[str, ...]) -> Options:
    """The options for another model. Beside a log-likelihood, its column is one too."""
    if options.log_likelihood:
        return replace(options, log_likelihood=(*prob, options.log_likelihood)[0])
    pick, confidence = (None, None) if prob else (options.pick, options.confidence)
    return replace(options, label=label, prob=prob, pick=pick, confidence=confidence)


def _with_against(job: Job, survey: Survey, options: Options) -> Job:
    """Add the model to compare with. Despite `logits`, values that sum to 1 are probabilities."""
    against, survey = _reader(survey, options)
    part = against.layout.model
    if options.logits and not job.doubtful_logits and _holds_probabilities(survey, part):
        if (part.form == "single" or options.multilabel) and len(survey[part.name].labels) != 1:
            raise TableError(
                parameter("logits", True) + f" applies to both models, but the rival's {part} lies "
                "from 0 to 1, as probabilities do. Give both as log-odds, or both as probabilities"
            )
        against = replace(against, logits=part.form == "single")
    return replace(job, against=against, offers=(*job.offers, partial(_offer, survey)))


def _label_column(model: Reader, survey: Survey) -> tuple[str, ...]:
    """The truth's name, if it is one column. Several are found again, and paired by name."""
    truth = model.layout.truth
    return (survey.title(truth.name),) if len(truth.columns) == 1 else ()


def _with_against_table(job: Job, against: Table, options: Options, ours: Survey) -> Job:
    """Add a model from another table, which may have another layout and may lack the outcomes."""
    table, truth = job.model.table, job.model.layout.truth
    key = options.id if all(map(against.lookup, options.id)) or not job.long_form else ()
    if not _if_present(against, options.pick_and_confidence):
        options = replace(options, pick=None, confidence=None)
    prob = options.against_prob or _if_present(against, options.prob)
    options = replace(
        _as_rival(options, prob, _if_present(against, options.label)),
        class_column=options.class_column and against.lookup(options.class_column),
        against_prob=(),
        id=key,
        weight=None,
    )
    survey = _survey_wide(against, options, truth_elsewhere=True)[0]
    options = survey.options
    if key:
        survey = Survey.of(_aligned_rival(survey.table, table, key, options), options)
    ids = () if key else _shared_ids(ours, survey.table)
    if options.log_likelihood:
        return _with_against(replace(job, shared_ids=ids), survey, options)
    same_name = survey.table.lookup(ours.title(truth.name))
    # In the other table, `target` may well be a forecast of the target.
    soft = not ours.separate and ours[truth.name].fractions
    has_truth = any(
        (column == same_name or follows(names.TRUTH, column))
        and (soft or not survey[column].fractions)
        and (survey[column].labels or survey[column].width or column == same_name)
        for column in survey.table.columns
    )
    if not has_truth:
        survey = _with_truth(
            survey, replace(table, columns=(*truth.columns, *job.where.columns)), ()
        )[0]
        survey = replace(survey, truths=survey.truths[: len(truth.columns)])
        options = replace(options, label=_label_column(job.model, ours))
    elif not options.label:
        options = replace(options, label=_if_present(survey.table, _label_column(job.model, ours)))
    return _with_against(replace(job, against_has_truth=has_truth, shared_ids=ids), survey, options)


def _aligned_rival(against: Table, table: Table, key: Sequence[str], options: Options) -> Table:
    aligned = align_by_id(against, table, key)
    if aligned.spare.rows:
        raise TableError(
            f"{table.name} is missing ids that {against.name} has: {aligned.spare.ids}"
        )
    if aligned.lacks.rows and not options.skip_missing:
        raise TableError(
            f"{against.name} is missing ids that {table.name} has: {aligned.lacks.ids}. To compare "
            "the rows that both have, add " + parameter("skip_missing", True)
        )
    return aligned.table


def _if_present(table: Table, columns: Sequence[str]) -> tuple[str, ...]:
    """The columns, if the table has them all."""
    return tuple(columns) if all(map(table.lookup, columns)) else ()
