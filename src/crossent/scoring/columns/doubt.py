"""Rule 4, across readings: a name that features bear too does not outweigh the rows."""

from collections.abc import Sequence
from math import isclose

from crossent.scoring.columns import names
from crossent.scoring.columns.evidence import MIN_ROWS, Fit, fits
from crossent.scoring.columns.layout import Layout
from crossent.scoring.columns.names import Name, follows
from crossent.scoring.columns.survey import Survey

FEATURE_LIKE = f"{names.SHORT}|{names.EVERYDAY}"


def guessed_from(convention: str, survey: Survey, layout: Layout) -> list[bool]:
    """Whether the truth, and the model, is one untyped column with a name on this list."""
    return [
        name < Name.TYPED
        and len(part.columns) == 1
        and follows(convention, survey.title(part.name))
        for part, name in zip((layout.truth, layout.model), layout.names, strict=True)
    ]


def is_in_doubt(survey: Survey, taken: Layout, layouts: Sequence[Layout]) -> bool:
    """Whether the rows bear out a reading that lost by its names alone, or do not bear out this.

    Those that count differ where a name is feature-like, or give the model's values other classes.
    """
    any_truth, any_model = guessed_from(FEATURE_LIKE, survey, taken)
    # Labels that are the very words in the model's names are no coincidence.
    is_spelled = taken.model.form == "columns" and not taken.classes.names[0].isdigit()
    others = [
        each
        for each in layouts
        if each is not taken
        and (any_truth or each.truth == taken.truth)
        and (any_model or each.model.columns == taken.model.columns)
        and not (is_spelled and each.needs)
    ]
    if not others or min(taken.names) == Name.TYPED:
        return False
    ours, *theirs = fits(survey, [taken, *others], whole=True)
    if ours == Fit():  # Scoring it gives an error that names the cause.
        return False
    # A copy of a column gives the same figure.
    theirs = [fit for fit in theirs if fit != Fit() and not isclose(fit.skill, ours.skill)]
    if theirs and not ours.informs and len(survey.sample) >= MIN_ROWS:
        return True
    # A continuous `y` may be any measurement, and its skill is on another scale.
    is_vague = survey[taken.truth.name].fractions or any(
        guessed_from(names.EVERYDAY, survey, taken)
    )
    bar = min(ours.skill, 0) if is_vague else ours.skill
    return any(fit.informs and fit.skill > bar for fit in theirs)
