"""Multiple choice and minimal pairs: the answer key, the accuracy, its report and its file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import nlargest
from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from crossent.errors import CrossentError, parameter
from crossent.lm.source import ModelInfo
from crossent.report import MAX_ROWS, Block, Figure, Figures, Lead, Note, Table, listed
from crossent.stats.intervals import Interval, from_clusters
from crossent.stats.student import student_quantile
from crossent.tables.buffers import from_numpy
from crossent.text.corpus import Chunk
from crossent.text.documents import Label, label_columns
from crossent.text.fields import Question
from crossent.text.report import UNITS, described, subject, with_interval
from crossent.text.result import TextResult, bounded
from crossent.text.summary import Outcome, read_tally
from crossent.units import Percent, Unit, counted

_READINGS = {
    "position": "a position from 0",
    "text": "a choice's text",
    "letter": "a letter from A",
}


class AnswerKey(NamedTuple):
    """Each question's label, right choice and choices' lengths; and how the answers were read."""

    labels: list[Label]
    answers: list[int]
    lengths: list[list[int]]
    reading: str
    spaced: int


def answer_key(chunks: Iterable[Chunk]) -> AnswerKey:
    """Read the answers in the one way that fits every question."""
    labels, lengths, spaced = [], [], 0
    readings: dict[str, list[int]] = {reading: [] for reading in _READINGS}
    for chunk in chunks:
        question = chunk.content
        assert isinstance(question, Question)
        if not readings.keys() & question.answers.keys():
            raise _unreadable(chunk.name or f"texts[{chunk.document - 1}]", question, [*readings])
        readings = {name: found for name, found in readings.items() if name in question.answers}
        for name, found in readings.items():
            found.append(question.answers[name])
        labels.append((chunk.id, chunk.name))
        lengths.append([len(choice) for choice in question.choices])
        spaced += question.continuations != question.choices
    (reading, answers), *others = readings.items()
    if not answers:
        raise CrossentError("there is no text to score: it is empty")
    for other, found in others:
        if found != answers:
            (unused,) = _READINGS.keys() - {reading, other}
            raise CrossentError(
                f"each answer could be {_READINGS[reading]} or {_READINGS[other]}, and these "
                f"differ. Give each as {_READINGS[unused]}"
            )
    return AnswerKey(labels, answers, lengths, reading, spaced)


def _unreadable(where: str, question: Question, readings: list[str]) -> CrossentError:
    ways, count = listed([_READINGS[each] for each in readings], last="or"), len(question.choices)
    if question.answers:
        problem = f"but the earlier answers are each {ways}. Give them all in one way"
    else:
        hint = ". If they count from 1, subtract 1" * (question.answer == str(count))
        problem = f"which names none of its {count} choices. Give each answer as {ways}{hint}"
    return CrossentError(f"the answer in {where} is {question.answer!r}, {problem}")


@dataclass(frozen=True, slots=True)
class QuestionScore:
    """One question's figures. Choices are numbered from 0.

    Attributes:
        document: Its number, from 1.
        name: Its row, if it has one.
        answer: The right choice.
        pick: The most likely choice. The first wins a tie.
        pick_norm: The choice with the highest log-likelihood per character.
        loss: The surprise at the right choice, among the choices.
        log_likelihoods: Each choice's, after the prompt.
    """

    document: int
    name: str | None
    answer: int
    pick: int
    pick_norm: int
    loss: float
    log_likelihoods: tuple[float, ...]


@dataclass(frozen=True, repr=False)
class ChoiceScore(TextResult):
    """How often a language model prefers the right choice. The attributes are the JSON's keys.

    Attributes:
        unit: `"nats"` or `"bits"`, for the losses and log-likelihoods.
        model: Which model was run, and how.
        questions: The number of questions.
        accuracy: The share in which the right choice is the most likely: lm-eval's `acc`.
        accuracy_interval: Its 95% interval, by Wilson's method.
        accuracy_norm: The same by log-likelihood per character: lm-eval's `acc_norm`.
        accuracy_norm_interval: Its 95% interval.
        chance: The accuracy of guessing.
        cross_entropy: The mean loss, with each question's likelihoods normalised over its choices.
        interval: Its 95% interval, or None for the `interval_reason`.
        interval_reason: Why there is no interval, if there is none.
        answers: How the answers were read: `"position"`, `"text"` or `"letter"`.
        spaces_added: The questions in which a space was put between the prompt and the choices.
        documents: Each question's figures.
    """

    title = "Choices of a language model"

    unit: str
    model: ModelInfo
    questions: int
    accuracy: float
    accuracy_interval: Interval
    accuracy_norm: float
    accuracy_norm_interval: Interval
    chance: float
    cross_entropy: float
    interval: Interval | None
    interval_reason: str | None
    answers: str
    spaces_added: int
    documents: tuple[QuestionScore, ...]

    def blocks(self) -> Iterable[Block]:
        """The report, starting with its conclusion."""
        return _report(self, self._files)


def build_choices(outcome: Outcome, key: AnswerKey, unit: Unit) -> ChoiceScore:
    documents = tuple(_questions(outcome, key, unit))
    count, losses = len(documents), np.array([each.loss for each in documents])
    estimate = from_clusters(float(losses.mean()), np.ones(count), losses)
    accuracy = sum(each.pick == each.answer for each in documents) / count
    by_length = sum(each.pick_norm == each.answer for each in documents) / count
    return ChoiceScore(
        unit=unit.name,
        model=outcome.setup.source.info,
        questions=count,
        accuracy=accuracy,
        accuracy_interval=_wilson(accuracy, count),
        accuracy_norm=by_length,
        accuracy_norm_interval=_wilson(by_length, count),
        chance=sum(1 / len(each) for each in key.lengths) / count,
        cross_entropy=estimate.mean,
        interval=bounded(estimate, minimum=0),
        interval_reason=estimate.reason,
        answers=key.reading,
        spaces_added=key.spaced,
        documents=documents,
        _files=outcome.name,
    )


def _questions(outcome: Outcome, key: AnswerKey, unit: Unit) -> Iterator[QuestionScore]:
    keys, (tokens, surprise) = read_tally(outcome.summary.choices)
    numbers = np.arange(1, len(key.answers) + 2)
    bounds = (keys[tokens > 0] >> 32).searchsorted(numbers).tolist()
    rows = zip(key.labels, key.answers, key.lengths, strict=True)
    for number, ((_, name), answer, lengths) in enumerate(rows, 1):
        values = 0.0 - surprise[bounds[number - 1] : bounds[number]]
        if len(values) < len(lengths) or values.max() == -inf:
            problem = (
                "no choice is possible"
                if len(values) == len(lengths)
                else "a choice has no scored token"
            )
            raise CrossentError(f"in {name or f'texts[{number - 1}]'}, {problem}")
        picks = int(values.argmax()), int((values / lengths).argmax())
        shifted = values - values.max()
        loss = unit.convert(float(np.logaddexp.reduce(shifted) - shifted[answer]))
        yield QuestionScore(
            number, name, answer, *picks, loss, tuple((values / log(unit.base)).tolist())
        )


def _wilson(share: float, count: int) -> Interval:
    pseudo = student_quantile(inf, 0.025) ** 2 / count
    margin = sqrt(pseudo * share * (1 - share) + pseudo**2 / 4)
    low, high = ((share + pseudo / 2 + side) / (1 + pseudo) for side in (-margin, margin))
    return max(low, 0.0), min(high, 1.0)


def choice_rows(score: ChoiceScore, key: AnswerKey, with_ids: bool) -> pa.RecordBatch:
    """A line for each question, as `crossent score` reads it. A choice that it lacks has p = 0."""
    values = np.full((score.questions, max(map(len, key.lengths))), -inf)
    for row, question in zip(values, score.documents, strict=True):
        row[: len(question.log_likelihoods)] = question.log_likelihoods
    nats = values * log(UNITS[score.unit].base)
    shares = np.exp(nats - np.logaddexp.reduce(nats, axis=1, keepdims=True))
    columns = label_columns(1, key.labels, with_ids) | {"label": from_numpy(np.array(key.answers))}
    columns |= {f"p_{index}": from_numpy(each) for index, each in enumerate(shares.T)}
    return pa.RecordBatch.from_pydict(columns)


def _report(score: ChoiceScore, files: str) -> Iterator[Block]:
    unit = UNITS[score.unit]
    accuracy, by_length, chance = map(Percent, (score.accuracy, score.accuracy_norm, score.chance))
    low, high = score.accuracy_interval
    doubt = ", and these questions cannot tell the two apart" * (low <= chance <= high)
    yield Lead(
        f"{score.model.name} picks the right choice in {accuracy} of "
        f"{counted(score.questions, 'question')}. Guessing gets {chance}{doubt}."
    )
    yield subject({"File": files, "Model": score.model.name})
    between = "95% interval {} to {}".format
    yield Figures(
        [
            Figure("Accuracy", str(accuracy), between(*map(Percent, score.accuracy_interval))),
            Figure(
                "By length",
                str(by_length),
                "per character; " + between(*map(Percent, score.accuracy_norm_interval)),
            ),
            Figure(
                "Cross-entropy",
                unit.amount(score.cross_entropy),
                "per question" + with_interval(score.interval),
            ),
        ]
    )
    yield Note(f"Model: {described(score.model)}.")
    yield Note(f"Each answer was read as {_READINGS[score.answers]}.")
    if score.spaces_added:
        yield Note(
            f"A space was put after the prompt in {counted(score.spaces_added, 'question')}."
        )
    if score.interval_reason:
        yield Note(score.interval_reason)
    yield Note(
        "For calibration, write a file with "
        + parameter("documents")
        + " and give it to crossent's score."
    )
    rows = [
        [each.name or f"Document {each.document}", each.answer, each.pick, each.loss]
        for each in nlargest(MAX_ROWS, score.documents, key=lambda each: each.loss)
    ]
    columns = ["question", "answer", "picked", unit.name]
    yield Table("Questions, the hardest first", columns, rows, 5, total=score.questions)
