"""What a column's name says about its role."""

import re

_TRUTH = re.compile(
    r"((ground|gold|true|actual|observed|real|correct|y) ?)?"
    r"(labels?|class(es)?|targets?|outcomes?|truth|y|true|actuals?|obs|observed|gold|results?"
    r"|answers?|gt|test)( (true|id|idx|index|name|test))?"
)
_TRUTH_WORDS = frozenset(
    ["label", "labels", "target", "targets", "outcome", "truth", "true", "actual", "obs", "observed", "gold", "teacher", "is"]
)
_PICK = re.compile(r"\b(y?pred\w*|picks?|y?hat|guess\w*|forecasts?|estimate|argmax|top|decision)\b")
_PROBABILITY = re.compile(r"\b(p|pr|y?pro?b\w*|y?pred\w*|chance|scores?|logits?|forecasts?|risk)\b")
_ID_WORDS = frozenset(["id", "index", "idx", "row", "sample", "example", "case", "item", "key", "uuid"])
_CLASS_WORDS = frozenset(["class", "category", "variable", "option", "choice", "candidate", "level"])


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
    return not _TRUTH_WORDS.isdisjoint(words(name))


def names_pick(name: str) -> bool:
    """Whether this is a usual name for the model's own choice of class."""
    return _PICK.search(" ".join(words(name))) is not None


def names_probability(name: str) -> bool:
    """Whether the name has a word such as `prob` or `score`."""
    return _PROBABILITY.search(" ".join(words(name))) is not None


def names_id(name: str) -> bool:
    """Whether the name ends in a word such as `id`."""
    return not _ID_WORDS.isdisjoint(words(name)[-1:])


def names_class(name: str) -> bool:
    """Whether this is a usual name for the class that a row of the long form is about."""
    return not _CLASS_WORDS.isdisjoint(words(name)) and not hints_truth(name)
