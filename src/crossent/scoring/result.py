"""What `score` returns. Losses are in the score's `unit`, and means are weighted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from crossent.errors import CrossentError
from crossent.report import Block, Result
from crossent.report.result import as_data
from crossent.scoring.calibration.miscalibration import Calibration
from crossent.scoring.calibration.recalibration import Recalibration
from crossent.stats.intervals import Interval


@dataclass(frozen=True, slots=True)
class Slice:
    """The figures of one class or one group. Those of a class that never happened are None.

    Attributes:
        name: The class or group. Its JSON key is `class` or `group`.
        rows: How many rows it has. A row with a soft label is divided among its classes.
        cross_entropy: Their mean loss.
        accuracy: How often their likeliest class happened.
        share: Their part of the total loss, from 0 to 1. None if the total is 0 or infinite.
        difference: Their cross-entropy minus the other model's. None without a comparison.
        values: A group's value in each column of `by`. From here on, only groups have figures.
        baseline: The cross-entropy of always predicting the group's own class frequencies.
        skill: 1 − `cross_entropy` / `baseline`. None if only one class happened.
        interval: The 95% confidence interval of the cross-entropy.
        interval_reason: Why there is no interval, if there is none.
        difference_interval: That of the difference. All the groups' cover together 95% of the
            time, and a winner is named only where it does not hold 0.
    """

    name: str
    rows: float
    cross_entropy: float | None
    accuracy: float | None
    share: float | None
    difference: float | None
    values: tuple[str, ...] = ()
    baseline: float | None = None
    skill: float | None = None
    interval: Interval | None = None
    interval_reason: str | None = None
    difference_interval: Interval | None = None


@dataclass(frozen=True)
class WorstRow:
    """One of the rows that add most to the loss, weight included.

    Attributes:
        row: Its number, counted from 1 through all the files.
        id: Its value in the `id` column, or None without one.
        label: What happened. A soft label shows as its likeliest class or, in a yes/no column, as
            its probability of yes.
        probability: What the model gave to that class.
        pick: The model's likeliest class. None for multi-label rows and log-likelihoods.
        surprise: The row's loss, before weighting.
        share: Its part of the total loss, from 0 to 1. None if the total is infinite.
    """

    row: int
    id: str | None
    label: str
    probability: float
    pick: str | None
    surprise: float
    share: float | None


@dataclass(frozen=True)
class Comparison:
    """A paired comparison with the model of `against` or `against_prob`, on the same rows.

    Attributes:
        name: The other model's file or columns.
        cross_entropy: The other model's mean loss.
        difference: This model's cross-entropy minus the other's, so below 0 this model is the
            better. None if both are infinite.
        standard_error: That of the difference, paired row by row.
        interval: The difference's 95% confidence interval.
        interval_reason: Why there is no interval, if there is none.
        wins: The rows in which this model has the lower loss.
        defeats: The rows in which it has the higher.
        impossible_rows: The rows in which the other model gave probability 0 to what happened.
    """

    name: str
    cross_entropy: float
    difference: float | None
    standard_error: float | None
    interval: Interval | None
    interval_reason: str | None
    wins: int
    defeats: int
    impossible_rows: int


@dataclass(frozen=True)
class Columns:
    """How the table was read, whether the columns were named or found. None means unused.

    Attributes:
        label: The columns of what happened.
        prob: The model's columns.
        outcome: The class whose probability the model gives, if it has a single column of numbers.
        logits: Whether the model's values were read as logits.
        id: The column of ids, or the names of several with commas between.
        class_column: In the long form, the column of each row's class.
        weight: The column of sample weights.
        by: The column of groups, or the names of several with commas between.
        cluster: The column of clusters.
        against_prob: The other model's columns.
        against_outcome: As `outcome`, for the other model.
        pick: The column of the model's pick, if `prob` is the confidence in it.
        named_by: The columns that name the classes of `prob` row by row.
        odds: Whether the model's values were read as decimal odds.
        multilabel: Whether each class is a yes-or-no label of its own.
        log_likelihood: Whether `prob` holds the logarithm of the probability of what happened.
        where: The conditions that the scored rows meet.
    """

    label: tuple[str, ...]
    prob: tuple[str, ...]
    outcome: str | None
    logits: bool
    id: str | None = None
    class_column: str | None = None
    weight: str | None = None
    by: str | None = None
    cluster: str | None = None
    against_prob: tuple[str, ...] = ()
    against_outcome: str | None = None
    pick: str | None = None
    named_by: tuple[str, ...] = ()
    odds: bool = False
    multilabel: bool = False
    log_likelihood: bool = False
    where: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Score(Result):
    """How good a model's predictions are, and where and why they lose.

    It prints as a report; `to_html` gives that as a page with charts, and `plot` gives the charts.
    The attributes are the keys of the command's JSON. A figure that the rows cannot give, such as
    the interval of one row or the accuracy of a log-likelihood, is None.

    Attributes:
        unit: `"nats"` or `"bits"`: the unit of every loss in the result.
        rows_read: How many rows were read: the sum of the next four counts. In the long form a
            forecast counts as one row, but for the rows that `where` leaves out.
        rows: How many rows were scored.
        unscored_rows: How many were left out, as they have no outcome.
        excluded_rows: How many were left out by `where`.
        missing_rows: How many outcomes were left out by `skip_missing`, as they have no forecast.
        rescaled_rows: How many had a sum that was off by rounding, and were divided by it.
        classes: The names of the classes, in the model's order.
        columns: How the table was read.
        cross_entropy: The mean loss, −Σ p log q for a row with truth p and forecast q.
        standard_error: That of the cross-entropy.
        interval: The 95% confidence interval of the cross-entropy: Student's, widened for skew.
        interval_reason: Why there is no interval, if there is none.
        clusters: How many clusters the interval rests on, or None if it rests on rows.
        perplexity: e to the power of the cross-entropy in nats.
        baseline: The cross-entropy of always predicting the class frequencies.
        skill: 1 − `cross_entropy` / `baseline`. None if only one class happened.
        accuracy: How often the likeliest class happened. Classes that tie share the credit.
        brier: The mean of Σ (q − p)² over the classes; halved for two, as in scikit-learn.
        auc: With two classes, the area under the ROC curve. None if only one happened.
        average_precision: With two classes, that of yes, or else of the second, as scikit-learn
            defines it.
        ece: The expected calibration error: the mean gap between forecast and frequency, in 10 bins
            of equal width. With two classes it is of that same class, and with more of the pick.
        entropy: With `true_probabilities`, the mean entropy of the truth.
        kl: With `true_probabilities`, the mean KL(p ‖ q), which is the rest of the loss.
        margin: With `odds`, how far the chances that they imply sum over 1, on average.
        clip: The bound at which probabilities were clipped, if any.
        impossible_rows: How many rows gave probability 0 to what happened. Any makes the loss ∞.
        first_impossible_rows: The numbers of the first 20 of them.
        cross_entropy_of_possible_rows: The mean loss without them.
        calibration: How much of the loss a recalibration would save. None for multi-label rows
            and log-likelihoods.
        per_class: The figures of each class or label, in the order of `classes`.
        groups: The figures of each group of `by`, by name. Dates, numbers and bins are in their
            own order.
        worst_rows: Up to 20 rows that add most to the loss, the costliest first.
        against: The comparison with another model, if one was given.
        warnings: Signs that the table was misread.
        failures: A sentence for each gate that failed, of `fail_above` and `fail_if_worse`.
        losses: With `rows=True`, each row's loss, and NaN where it was left out: a Series if the
            data is from pandas, or else an array. It is not in the JSON.

    Examples:
        >>> import crossent
        >>> result = crossent.score({"rain": [1, 1, 0], "prob": [0.8, 0.9, 0.3]}, base=2)
        >>> result.cross_entropy, result.unit, result.accuracy
        (0.3295, 'bits', 1.0)
        >>> result.to_dict()["per_class"][1]["rows"]
        2
    """

    title = "Cross-entropy of a model's predictions"

    unit: str
    rows_read: int
    rows: int
    unscored_rows: int
    excluded_rows: int
    missing_rows: int
    rescaled_rows: int
    classes: tuple[str, ...]
    columns: Columns
    cross_entropy: float
    standard_error: float | None
    interval: Interval | None
    interval_reason: str | None
    clusters: int | None
    perplexity: float
    baseline: float | None
    skill: float | None
    accuracy: float | None
    brier: float | None
    auc: float | None
    average_precision: float | None
    ece: float | None
    entropy: float | None
    kl: float | None
    margin: float | None
    clip: float | None
    impossible_rows: int
    first_impossible_rows: tuple[int, ...]
    cross_entropy_of_possible_rows: float | None
    calibration: Calibration | None
    per_class: tuple[Slice, ...]
    groups: tuple[Slice, ...]
    worst_rows: tuple[WorstRow, ...]
    against: Comparison | None
    warnings: tuple[str, ...]
    failures: tuple[str, ...]
    # `finalize` supplies the report, as its charts need sampled rows that the score does not keep.
    _report: Callable[["Score"], Iterable[Block]] = field(compare=False)
    losses: Any = field(default=None, compare=False)

    @property
    def recalibration(self) -> Recalibration:
        """The fitted map, to call on new predictions of the same model."""
        if self.calibration is None:
            raise CrossentError("recalibration needs one distribution over the classes in each row")
        return self.calibration.recalibration

    def blocks(self) -> Iterable[Block]:
        """The parts of the report, from its conclusion down."""
        return self._report(self)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain dicts, lists and numbers, with the keys of the command's JSON."""
        data = {
            key: as_data(value)
            for key, value in vars(self).items()
            if key not in ("_report", "losses")
        }
        for key, name in (("per_class", "class"), ("groups", "group")):
            data[key] = [{name: each.pop("name")} | each for each in data[key]]
        return data
