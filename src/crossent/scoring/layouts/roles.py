"""What a column's name says about its role."""

import re

_TRUTH = re.compile(
    r"((ground|gold|true|actual|observed|real|correct|y) ?)?"
    r"(labels?|class(es)?|targets?|outcomes?|truth|y|true|actuals?|obs|observed|gold|results?"
    r"|answers?|gt|test)( (true|id|idx|index|name|test))?"
)
_TRUTH_WORD = re.compile(r"labels?|targets?|outcome|truth|true|actual|obs|observed|gold|teacher|is")
_PICK = re.compile(r"y?pred\w*|picks?|y?hat|guess\w*|forecasts?|estimate|argmax|top|decision")
_PROBABILITY = re.compile(r"p|pr|y?prob\w*|y?pred\w*|chance|scores?|logits?|forecasts?|risk")
_ID = re.compile(r"id|index|idx|row|sample|example|case|item|key|uuid")
_CLASS = re.compile(r"class|category|variable|option|choice|candidate|level")


def words(name: str) -> list[str]:
    """The words and numbers in a name, in lower case.

    >>> words("eloProb1"), words(".pred_no")
    (['elo', 'prob', '1'], ['pred', 'no'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


def names_truth(name: str) -> bool:
    """Whether this is a usual name for the column of what happened."""
    phrase = " ".join(words(name))
    return phrase != "test" and _TRUTH.fullmatch(phrase) is not None


def hints_truth(name: str) -> bool:
    """Whether the name has a word such as `label`, as each of several label columns may."""
    return any(map(_TRUTH_WORD.fullmatch, words(name)))


def names_pick(name: str) -> bool:
    """Whether this is a usual name for the model's own choice of class."""
    return any(map(_PICK.fullmatch, words(name)))


def names_probability(name: str) -> bool:
    """Whether the name has a word such as `prob` or `score`."""
    return any(map(_PROBABILITY.fullmatch, words(name)))


def names_logarithm(name: str) -> bool:
    """Whether the name says log-probability, as `logprob` and `log_p` do."""
    return re.search(r"\b(log|ln) ?(p|prob\w*|lik\w*)\b", " ".join(words(name))) is not None


def names_id(name: str) -> bool:
    """Whether the name ends in a word such as `id`."""
    return any(map(_ID.fullmatch, words(name)[-1:]))


def names_class(name: str) -> bool:
    """Whether this is a usual name for the class that a row of the long form is about."""
    return any(map(_CLASS.fullmatch, words(name))) and not hints_truth(name)
