"""Everything that is settled before the rows are read: the tables, lined up, and their layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from crossent.errors import TableError
from crossent.scoring.columns import roles
from crossent.scoring.columns.finding import find_layout
from crossent.scoring.columns.long_form import LongForm, find_long_form
from crossent.scoring.columns.options import Options
from crossent.scoring.columns.survey import Survey
from crossent.scoring.columns.widening import widen
from crossent.scoring.reading import Reader
from crossent.tables import Batch, Table, beside, in_step, matched
from crossent.tables.distributed import Spread


@dataclass(frozen=True)
class Job:
    """What to read. `extras` gives the column for each role such as weight that has one.

    A rival from another file is checked to be about the same rows: by its `shared_ids`, and by
    its outcomes if it has its own.
    """

    model: Reader
    extras: dict[str, str]
    clip: float | None
    true_probabilities: bool
    long_form: LongForm | None
    looks_like_probabilities: bool
    rival: Reader | None = None
    rival_has_truth: bool = False
    shared_ids: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        """The columns to read from the model's table."""
        rival = self.rival
        theirs = rival.layout.columns if rival and rival.table is self.model.table else ()
        return [*self.model.layout.columns, *self.extras.values(), *theirs]

    def batches(self) -> Iterator[tuple[Batch, Batch]]:
        """The model's rows, with the same rows of the rival's table."""
        table, rival, columns = self.model.table, self.rival, self.columns
        if rival and rival.table is not table:
            return in_step(table, columns, rival.table, rival.layout.columns, self.shared_ids)
        return ((batch, batch) for batch in table.batches(columns))


def plan(data: Table, truth: Table | None, against: Table | None, options: Options) -> Job:
    """Line the tables up and find their columns."""
    survey, long_form, own = _widened(data, options, truth_elsewhere=truth is not None)
    key = own.id
    if truth is not None:
        survey = _with_truth(survey, matched(truth, survey.table, key) if key else truth, key)
    # In another file, the rival's columns may be named like the model's.
    model = _reader(survey, replace(own, against_prob=()) if against else own)
    extras = {role: survey.table.find(name) for role, name in own.extras.items()}
    job = Job(
        model,
        extras,
        options.clip or None,
        options.true_probabilities,
        long_form,
        looks_like_probabilities=options.logits and survey.holds_probabilities(model.layout.model),
    )
    if against is not None:
        return _with_rival_file(job, against, replace(options, id=key), survey)
    if options.against_prob:
        labels = own.label or _label_column(model, survey)
        theirs = replace(own, label=labels, prob=own.against_prob)
        return _with_rival(job, survey, replace(theirs, against_prob=model.layout.model.columns))
    return job


def _widened(
    table: Table, options: Options, truth_elsewhere: bool
) -> tuple[Survey, LongForm | None, Options]:
    """A table with one row for each prediction, and the options that the long form settles."""
    survey = Survey.of(table, options.logits)
    form = find_long_form(survey, options, truth_elsewhere)
    if form is None:
        return survey, None, options
    if isinstance(table, Spread):
        raise TableError(
            f"{table.name} is in the long form, whose rows must be joined on {form.id!r}, but each "
            "worker sees only its own. Give each class a column first, or drop --scheduler"
        )
    table, classes = widen(table, form, options)
    settled = replace(options, id=form.id, classes=classes.names)
    return Survey.of(table, options.logits), form, settled


def _shared_ids(ours: Survey, other: Table) -> list[str]:
    """The columns by which two tables must agree, row by row."""
    twins = {c: twin for c in ours.models if (twin := other.lookup(c)) is not None}
    return [c for c, twin in twins.items() if roles.names_id(c) or _is_key(ours, c, other, twin)]


def _is_key(ours: Survey, column: str, other: Table, twin: str) -> bool:
    """Whether a column, not named as an id, has a value for each row, and `other` the same ones."""
    if roles.names_truth(column) or ours.is_fractional(column):
        return False
    unique = len(ours.labels(column)) == len(ours.head) > 2
    return unique and ours.table.checksum(column) == other.checksum(twin)


def _with_truth(survey: Survey, truth: Table, key: str | None) -> Survey:
    """The survey of a table with the columns of `truth`, which is in the same order, beside it."""
    ids = [key] if key else _shared_ids(survey, truth)
    others = tuple(column for column in truth.columns if column not in map(truth.lookup, ids))
    if not others:
        raise TableError(f"{truth.name} has ids but no outcomes")
    joined = beside(survey.table, truth, () if key else ids)
    added = joined.columns[len(survey.table.columns) :]
    truths = [new for new, old in zip(added, truth.columns, strict=True) if old in others]
    return Survey.of(joined, survey.logits, truths)


def _reader(survey: Survey, options: Options) -> Reader:
    return Reader.of(survey.table, find_layout(survey, options), options.logits, survey.head)


def _with_rival(job: Job, survey: Survey, options: Options) -> Job:
    """Add a rival. Beside a model's logits, values that sum to 1 are still probabilities."""
    rival = _reader(survey, options)
    part = rival.layout.model
    if options.logits and not job.looks_like_probabilities and survey.holds_probabilities(part):
        if part.form == "single" and len(survey.labels(part.name)) > 1:
            raise TableError(
                f"--logits applies to both models, but the rival's {part} lies from 0 to 1, as "
                "probabilities do. Give both as log-odds, or both as probabilities"
            )
        rival = replace(rival, logits=part.form == "single")
    return replace(job, rival=rival)


def _label_column(model: Reader, survey: Survey) -> tuple[str, ...]:
    """The truth's name, if it is one column. Several are found again, and paired by name."""
    truth = model.layout.truth
    return () if truth.form == "columns" else (survey.title(truth.name),)


def _with_rival_file(job: Job, against: Table, options: Options, ours: Survey) -> Job:
    """Add a rival that may have another layout, and may leave the outcomes to the model's file."""
    table, truth = job.model.table, job.model.layout.truth
    key = options.id if against.lookup(options.id or "") or not job.long_form else None
    options = replace(
        options,
        label=_those_in(against, options.label),
        prob=options.against_prob or _those_in(against, options.prob),
        class_column=options.class_column and against.lookup(options.class_column),
        against_prob=(),
        id=key,
        weight=None,
    )
    survey, _, options = _widened(against, options, truth_elsewhere=True)
    if key:
        survey = Survey.of(matched(survey.table, table, key), options.logits)
    namesake = survey.table.lookup(ours.title(truth.name))
    # A rival's `target` may well be its forecast of the target.
    soft = not ours.separate and ours.is_soft(truth.name)
    has_truth = any(
        (column == namesake or roles.names_truth(column)) and (soft or not survey.is_soft(column))
        for column in survey.table.columns
    )
    ids = () if key else _shared_ids(ours, survey.table)
    if not has_truth:
        survey = _with_truth(survey, replace(table, columns=truth.columns), None)
        options = replace(options, label=_label_column(job.model, ours))
    elif not options.label:
        options = replace(options, label=_those_in(survey.table, _label_column(job.model, ours)))
    return _with_rival(replace(job, rival_has_truth=has_truth, shared_ids=ids), survey, options)


def _those_in(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    """The names, if the table has them all."""
    return tuple(names) if all(map(table.lookup, names)) else ()
