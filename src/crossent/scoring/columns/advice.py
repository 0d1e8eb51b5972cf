"""What an error offers: readings that can be pasted, and options that the values bear out."""

from collections.abc import Sequence

import numpy as np

from crossent.errors import Message, TableError, parameter
from crossent.scoring.columns.candidates import is_sound
from crossent.scoring.columns.evidence import fits
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.survey import Survey
from crossent.tables import listing

MAX_CHOICES = 12


def choices(
    survey: Survey, layouts: Sequence[Layout], is_cut: bool = False, by_names: bool = True
) -> Message:
    """A line of options for each reading that can be scored, the likeliest first."""
    sound = {model: is_sound(survey, model) for model in {layout.model for layout in layouts}}
    layouts = [layout for layout in layouts if sound[layout.model]]
    # Among readings of any merit, the names come first.
    fit = dict(zip(layouts, fits(survey, layouts), strict=True))
    layouts.sort(key=lambda each: (bool(each.needs), -fit[each].skill))
    layouts.sort(key=lambda each: (fit[each].skill <= 0, -sum(each.names) * by_names))
    given = [key for key in ("label", "prob") if getattr(survey.options, key)]
    lines = ["\n  " + each.typed(survey.table.columns, given) for each in layouts[:MAX_CHOICES]]
    if lines and ((more := len(layouts) - len(lines)) or is_cut):
        lines.append(Message.of(f"\nThe list is cut: there are {'over ' * is_cut}{more:,} more."))
    return Message.of(*lines)


def scale_advice(survey: Survey, model: Part) -> Message:
    """What a model's values look like, if most are not probabilities as they stand."""
    if is_sound(survey, model) or not len(values := survey.values(model)):
        return Message.of()
    low, high, is_single = values.min(), values.max(), values.shape[1] == 1
    with np.errstate(all="ignore"):
        total, book = np.median(values.sum(axis=1)), np.median((1 / values).sum(axis=1))
        bases = [b for b in (2, 10) if np.median(abs((b**values).sum(axis=1) - 1)) < 0.005]
    if low >= 0 and high <= 1:
        if values.sum(axis=1).max() <= 1.02:
            return Message.of(". Is a class's column missing?")
        others = (survey[column] for column in survey.truths if column not in model.columns)
        if sum(each.width or 1 for each in others if each.is_in_range) < values.shape[1]:
            return Message.of(". If these are one-vs-rest scores, divide each row by its sum")
        return ". If each is the chance of a label of its own, add " + parameter("multilabel", True)
    if np.mean((values < 0) | (values > 1)) < 0.1:
        return Message.of()
    if low >= 1 and not is_single and 0.95 < book < 1.4:
        return ". These look like decimal odds: add " + parameter("odds", True)
    if low >= 0 and high <= 100 and (is_single or abs(total - 100) <= 2):
        return Message.of(". Percentages need a % sign, in the cells or the header")
    if is_single and high <= 0:
        return (
            ". If it is the natural logarithm of the probability of what happened, use "
            + parameter("log_likelihood", model.name)
            + ". If it is that of one class, take its exponential"
        )
    if bases:
        return Message.of(f". These are logarithms to base {bases[0]}: raise {bases[0]} to each")
    # American odds are negative too, but never small.
    if low < 0 and np.abs(values).min() < 100:
        kind = "log-odds" if is_single else "logits or log-probabilities"
        return f". If these are {kind}, add " + parameter("logits", True)
    return Message.of()


def no_reading(survey: Survey, has_model: bool) -> TableError:
    """The error for a table in which nothing could be the model, or nothing fits it."""
    table = survey.table
    columns = f"The columns are {listing(table.columns, 20)}"
    if has_model:
        return TableError(
            f"no column of {table.name} looks like the truth. {columns}. Name it with "
            + parameter("label", "COL")
            + ", or give the outcomes with "
            + parameter("truth", "FILE")
        )
    soft = [column for column in survey.models if survey[column].fractions]
    hint = scale_advice(survey, survey.part(soft)) if soft else Message.of()
    naming = ". Name them with " + parameter("prob")
    return TableError(
        f"no column of {table.name} looks like a model's probabilities. {columns}"
        + (f"; the numbers in {listing(soft)} are out of range" + hint if hint else naming)
    )
