"""Plan a job before its rows are streamed: align the tables, and find what their columns mean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from crossent.errors import TableError, parameter
from crossent.scoring.columns import roles
from crossent.scoring.columns.finding import find_layout
from crossent.scoring.columns.long_form import LongForm, find_long_form
from crossent.scoring.columns.options import Options
from crossent.scoring.columns.survey import Survey
from crossent.scoring.columns.widening import widen
from crossent.scoring.reader import Reader
from crossent.tables import Batch, Table, align_by_id, join_by_position, zip_batches
from crossent.tables.distributed import DistributedTable


@dataclass(frozen=True)
class Job:
    """What to read, and how to score it.

    Attributes:
        model: The reader of the truth and of the model's forecast.
        extras: The column for each of `id`, `weight`, `by` and `cluster` that is in use.
        clip: As in `score`, and so is `true_probabilities`.
        long_form: The columns by which the table was pivoted, if it was in the long form.
        doubtful_logits: Whether the values are read as logits, but look like probabilities.
        against: The reader of the model to compare with, from this table or another.
        against_has_truth: Whether that other table has its own outcomes, which must then agree.
        shared_ids: The columns that must agree in the two tables, row by row.
    """

    model: Reader
    extras: dict[str, str]
    clip: float | None
    true_probabilities: bool
    long_form: LongForm | None
    doubtful_logits: bool
    against: Reader | None = None
    against_has_truth: bool = False
    shared_ids: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        """The columns to read from the model's table."""
        against = self.against
        theirs = against.layout.columns if against and against.table is self.model.table else ()
        return [*self.model.layout.columns, *self.extras.values(), *theirs]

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
    survey, long_form, own = _survey_wide(data, options, truth_elsewhere=truth is not None)
    key = own.id
    if truth is not None:
        survey = _with_truth(survey, align_by_id(truth, survey.table, key) if key else truth, key)
    # In another file, the other model's columns may have the same names as this one's.
    model = _reader(survey, replace(own, against_prob=()) if against else own)
    extras = {role: survey.table.find(name) for role, name in own.extras.items()}
    job = Job(
        model,
        extras,
        options.clip or None,
        options.true_probabilities,
        long_form,
        doubtful_logits=options.logits and survey.holds_probabilities(model.layout.model),
    )
    if against is not None:
        return _with_against_table(job, against, replace(options, id=key), survey)
    if options.against_prob:
        labels = own.label or _label_column(model, survey)
        theirs = replace(own, label=labels, prob=own.against_prob)
        return _with_against(job, survey, replace(theirs, against_prob=model.layout.model.columns))
    return job


def _survey_wide(
    table: Table, options: Options, truth_elsewhere: bool
) -> tuple[Survey, LongForm | None, Options]:
    """A table with one row for each prediction, pivoted if need be, and its options."""
    survey = Survey.of(table, options.logits)
    form = find_long_form(survey, options, truth_elsewhere)
    if form is None:
        return survey, None, options
    if isinstance(table, DistributedTable):
        raise TableError(
            f"{table.name} is in the long form, whose rows must be joined on {form.id!r}, but each "
            "worker sees only its own. Give each class a column first, or drop "
            + parameter("client")
        )
    table, classes = widen(table, form, options)
    wide_options = replace(options, id=form.id, classes=classes.names)
    return Survey.of(table, options.logits), form, wide_options


def _shared_ids(ours: Survey, other: Table) -> list[str]:
    """The columns by which two tables must agree, row by row."""
    shared = {c: name for c in ours.models if (name := other.lookup(c)) is not None}
    return [c for c, name in shared.items() if roles.names_id(c) or _is_key(ours, c, other, name)]


def _is_key(ours: Survey, column: str, other: Table, other_column: str) -> bool:
    """Whether a column has a distinct value in each row, and `other` has the same values."""
    if roles.names_truth(column) or ours.is_fractional(column):
        return False
    unique = len(ours.labels(column)) == len(ours.head) > 2
    return unique and ours.table.checksum(column) == other.checksum(other_column)


def _with_truth(survey: Survey, truth: Table, key: str | None) -> Survey:
    """Survey the table with the columns of `truth` appended. Their rows are in the same order."""
    ids = [key] if key else _shared_ids(survey, truth)
    others = tuple(column for column in truth.columns if column not in map(truth.lookup, ids))
    if not others:
        raise TableError(f"{truth.name} has ids but no outcomes")
    joined = join_by_position(survey.table, truth, () if key else ids)
    added = joined.columns[len(survey.table.columns) :]
    truths = [new for new, old in zip(added, truth.columns, strict=True) if old in others]
    return Survey.of(joined, survey.logits, truths)


def _reader(survey: Survey, options: Options) -> Reader:
    return Reader.of(survey.table, find_layout(survey, options), options.logits, survey.head)


def _with_against(job: Job, survey: Survey, options: Options) -> Job:
    """Add the model to compare with. Despite `logits`, values that sum to 1 are probabilities."""
    against = _reader(survey, options)
    part = against.layout.model
    if options.logits and not job.doubtful_logits and survey.holds_probabilities(part):
        if part.form == "single" and len(survey.labels(part.name)) > 1:
            raise TableError(
                parameter("logits", True) + f" applies to both models, but the rival's {part} lies "
                "from 0 to 1, as probabilities do. Give both as log-odds, or both as probabilities"
            )
        against = replace(against, logits=part.form == "single")
    return replace(job, against=against)


def _label_column(model: Reader, survey: Survey) -> tuple[str, ...]:
    """The truth's name, if it is one column. Several are found again, and paired by name."""
    truth = model.layout.truth
    return () if truth.form == "columns" else (survey.title(truth.name),)


def _with_against_table(job: Job, against: Table, options: Options, ours: Survey) -> Job:
    """Add a model from another table, which may have another layout and may lack the outcomes."""
    table, truth = job.model.table, job.model.layout.truth
    key = options.id if against.lookup(options.id or "") or not job.long_form else None
    options = replace(
        options,
        label=_if_present(against, options.label),
        prob=options.against_prob or _if_present(against, options.prob),
        class_column=options.class_column and against.lookup(options.class_column),
        against_prob=(),
        id=key,
        weight=None,
    )
    survey, _, options = _survey_wide(against, options, truth_elsewhere=True)
    if key:
        survey = Survey.of(align_by_id(survey.table, table, key), options.logits)
    same_name = survey.table.lookup(ours.title(truth.name))
    # In the other table, `target` may well be a forecast of the target.
    soft = not ours.separate and ours.is_soft(truth.name)
    has_truth = any(
        (column == same_name or roles.names_truth(column)) and (soft or not survey.is_soft(column))
        for column in survey.table.columns
    )
    ids = () if key else _shared_ids(ours, survey.table)
    if not has_truth:
        survey = _with_truth(survey, replace(table, columns=truth.columns), None)
        options = replace(options, label=_label_column(job.model, ours))
    elif not options.label:
        options = replace(options, label=_if_present(survey.table, _label_column(job.model, ours)))
    return _with_against(replace(job, against_has_truth=has_truth, shared_ids=ids), survey, options)


def _if_present(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    """The names, if the table has them all."""
    return tuple(names) if all(map(table.lookup, names)) else ()
