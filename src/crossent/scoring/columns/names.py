"""The closed lists of conventional names. A whole name must match: a word inside one is nothing."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache


class Name(IntEnum):
    """How far a name vouches for its column's role."""

    ODD = 0
    WEAK = 1
    USUAL = 2
    TYPED = 3


# Features bear these two kinds of name too, so the rows must not bear out another reading.
# The field's short terms give way to one that fits better, and everyday words to any that fits.
SHORT = r"y|targets?|outcomes?|actuals?|obs|true|gt|p"
EVERYDAY = (
    r"class(es)?|results?|(result|outcome) \d|answers?|observed|gold|resolution|teacher|student"
    r"|pr|chance|forecast|scores?|output"
)
TRUTH = (
    r"((ground|gold|true|actual|observed|real|correct|y) ?)?(labels?|class(es)?|targets?|outcomes?"
    r"|truth|y|true|actuals?|obs|observed|gold|results?|answers?|gt|resolution|teacher)"
    r"( (true|id|idx|index|name|test))?|y ?(test|val)|(result|outcome) \d"
)
STUDENT = r"student( probs?)?"
TEACHER = r"(p|probs?) true|true (p|prob|probs|probability|probabilities)|teacher( probs?)?"
CORRECT = r"(is )?correct"
PICK = (
    r"(y ?)?(preds?|predict|predicted|predictions?|hat)( (label|class))?|pick|guess|assigned"
    r"|argmax|top (label|class)"
)
PROBABILITY = (
    r"((y|pred|predict|predicted|model|class) ?)?(p|pr|probs?|probas?|probability|probabilities)"
    r"( ?(pred|model|hat))?|(y ?)?(preds?|predicted|predictions?|hat)|y scores?|chance|forecast"
)
LOGIT = r"(y )?logits?|log ?(odds|p|probs?|probability|probabilities)|raw prediction"
SCORE = r"scores?|output|(prediction|class) score"
CONFIDENCE = r"conf|confidence|prediction score|(max|top) (prob|probability|score)"
LOGARITHM = r"(log|ln) ?(p|prob\w*|lik\w*)"
ID = r"(.* )?(id|index|idx|row|sample|example|case|item|key|uuid)"
CLASS = r"(class(es)?|category|variable|option|choice|candidate|level)( (name|id|label))?"
CLASS_NAMES = r"((top|pred|predicted) )?(labels?|class(es)?|names?|categor(y|ies)|tokens?)"


@lru_cache(1 << 14)
def words(name: str) -> list[str]:
    """The words and numbers in a name, in lower case.

    >>> words("eloProb1"), words(".pred_no")
    (['elo', 'prob', '1'], ['pred', 'no'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


@lru_cache(1 << 14)
def follows(convention: str, name: str) -> bool:
    """Whether a name is on one of the lists, whatever its case and separators.

    >>> follows(TRUTH, "yTrue"), follows(SCORE, "credit_score")
    (True, False)
    """
    return re.fullmatch(convention, " ".join(words(name))) is not None


def stem(names: Sequence[str]) -> str:
    """The words that several names share. One name is its own stem.

    >>> stem([".pred_no", ".pred_yes"]), stem(["cat", "dog"])
    ('pred', '')
    """
    first, *others = map(words, names)
    shared = set(first).intersection(*others)
    return " ".join(word for word in first if word in shared)


def without(name: str, part: str) -> str | None:
    """What is left of a name that starts or ends with the words of `part`.

    >>> without("churn_prob", "Churn"), without("churn_prob", "age")
    ('prob', None)
    """
    whole, size = words(name), len(cut := words(part))
    if size and whole[-size:] == cut:
        return " ".join(whole[:-size])
    return " ".join(whole[size:]) if size and whole[:size] == cut else None
