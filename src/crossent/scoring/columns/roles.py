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
_MODEL = re.compile(
    r"\w*(models?|boost|net|bert|gpt|forest|bayes|tree)|xgb\w*|l?gbm?|lightgbm|gbdt|rf|lr|logreg"
    r"|logistic|regression|glm|gam|lasso|ridge|svm|svc|knn|nb|lda|mlp|[acdr]?nn|lstm|llm|llama"
    r"|transformer|classifier|clf|ensemble|blend|stack\w*|baseline|elo|glicko|market|bookmaker"
    r"|y?hat|phat|oof|output|estimates?|posterior|likelihood|propensity|calibrated|sigmoid|softmax"
    r"|conf|confidence|q|pd|pop"
)
_MEASUREMENT = re.compile(
    r"humidity|moisture|cover|coverage|occupancy|utili[sz]ation|discount|density|amount|ratio|rate"
    r"|share|fraction|frac|proportion|feature|feat|x|scaled|norm|normali[sz]ed"
)
_BOOKKEEPING = re.compile(r"year|season|week|day|date|time|timestamp|fold|seed|weights?|loss")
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


def names_model(name: str) -> bool:
    """Whether the name says probability, or has a word for a model.

    >>> names_model("xgboost_v2"), names_model("forest"), names_model("forest_cover")
    (True, True, False)
    """
    is_model = any(map(_MODEL.fullmatch, words(name))) and not names_measurement(name)
    return is_model or names_probability(name)


def names_measurement(name: str) -> bool:
    """Whether the name has a word for a feature that often lies from 0 to 1, such as `ratio`."""
    return any(map(_MEASUREMENT.fullmatch, words(name)))


def names_bookkeeping(name: str) -> bool:
    """Whether the name is that of an id, an index, a time or the like, and so of no feature."""
    is_index = re.match(r"__index_level_|column 1$|Unnamed: ", name) is not None
    return is_index or names_id(name) or any(map(_BOOKKEEPING.fullmatch, words(name)))


def names_logarithm(name: str) -> bool:
    """Whether the name says log-probability, as `logprob` and `log_p` do."""
    return re.search(r"\b(log|ln) ?(p|prob\w*|lik\w*)\b", " ".join(words(name))) is not None


def names_id(name: str) -> bool:
    """Whether the name ends in a word such as `id`."""
    return any(map(_ID.fullmatch, words(name)[-1:]))


def names_class(name: str) -> bool:
    """Whether this is a usual name for the class that a row of the long form is about."""
    return any(map(_CLASS.fullmatch, words(name))) and not hints_truth(name)
