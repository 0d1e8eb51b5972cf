"""The report of a text's score: its conclusion, figures, heat map and tables."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import isnan

import numpy as np

from crossent.errors import parameter
from crossent.lm.source import NO_GUESS, ModelInfo
from crossent.report import (
    AnnotatedText,
    Block,
    Figure,
    Figures,
    HeatMap,
    Layer,
    Lead,
    Link,
    Note,
    Subject,
    Table,
)
from crossent.stats.intervals import Interval
from crossent.text.metrics import Comparison, DocumentScore, TextMetrics
from crossent.text.summary import Excerpt
from crossent.units import BITS, NATS, Percent, Unit, counted, number

UNITS = {unit.name: unit for unit in (BITS, NATS)}
_MAX_QUOTE = 120
# The top of the colour scale is fixed, so that two pages can be compared.
_SCALE_MAX_NATS = 12.0


def report_blocks(
    score: TextMetrics, hardest: Sequence[DocumentScore], excerpt: Excerpt, files: str
) -> Iterator[Block]:
    unit, against = UNITS[score.unit], score.against
    yield Lead(_conclusion(score, unit) + (" " + _ranking(score, against) if against else ""))
    role = "Model" if score.context else "Log-probabilities"
    yield subject(
        {"File": files, role: score.model.name, "Against": against.model.name if against else None}
    )
    yield Figures(list(_figures(score, unit)))
    if against:
        yield Figures(list(_against_figures(against, unit)))
    yield from _notes(score)
    percentiles = (against and against.kl_percentiles) or {}
    if excerpt.parts:
        yield _heat_map(excerpt, unit, kl_scale_max=percentiles.get("99", 0.0))
    if against and against.worst_places:
        yield from _divergences(against, percentiles, unit)
    if len(score.documents) > 1:
        yield _documents(score, hardest, unit)
    if score.passages:
        yield _passages(score, unit)
    yield _positions(score, unit)


def subject(names: Mapping[str, str | None]) -> Subject:
    return Subject({role: name for role, name in names.items() if name})


def _conclusion(score: TextMetrics, unit: Unit) -> str:
    name = score.model.name if score.context else "The model"
    per_byte = score.bits_per_byte
    return (
        f"{name} pays {unit.amount(score.cross_entropy)} per token on this text: a "
        f"perplexity of {number(score.perplexity)}"
        + ("." if per_byte is None else f", or {BITS.amount(per_byte)} per byte.")
    )


def _ranking(score: TextMetrics, against: Comparison) -> str:
    name, difference, interval = against.model.name, against.difference, against.interval
    if difference is None or isnan(difference):
        return f"It cannot be ranked against {name}: both find the text impossible."
    if against.reason and (score.unknown_tokens or against.unknown_tokens):
        return f"It cannot be ranked against {name}: a tokenizer leaves out part of the text."
    if difference == 0:
        return f"{name} pays the same."
    doubt = "" if interval and not interval[0] <= 0 <= interval[1] else ", which could be chance"
    amount = f"{number(abs(difference))} {against.difference_unit}"
    return f"That is {amount} {'better' if difference < 0 else 'worse'} than {name}{doubt}."


def _figures(score: TextMetrics, unit: Unit) -> Iterator[Figure]:
    size = "" if score.bytes is None else counted(score.bytes, "byte") + " "
    size += f"in {counted(len(score.documents), 'document')}"
    yield Figure("Cross-entropy", unit.amount(score.cross_entropy), _per_token(score.interval))
    yield Figure("Perplexity", number(score.perplexity), "depends on the tokenizer")
    if score.bits_per_byte is not None:
        xz = f"xz needs {number(score.xz_bits_per_byte)}" if score.xz_bits_per_byte else ""
        yield Figure("Bits per byte", number(score.bits_per_byte), xz)
    if score.accuracy is not None:
        yield Figure("Top guess right", str(Percent(score.accuracy)), "of the tokens")
    yield Figure("Tokens", number(score.tokens), size)
    yield Figure("Total", unit.amount(score.total))


def _against_figures(against: Comparison, unit: Unit) -> Iterator[Figure]:
    figures = (
        f"perplexity {number(against.perplexity)}, {BITS.amount(against.bits_per_byte)} per byte"
    )
    yield Figure("The other model", unit.amount(against.cross_entropy), figures)
    if against.difference is not None:
        name, _, each = against.difference_unit.partition(" ")
        detail = f"{each}, this minus the other{with_interval(against.interval)}"
        yield Figure("Difference", f"{number(against.difference)} {name}", detail)
    if against.kl is not None and against.same_top is not None:
        yield Figure("KL(other ‖ model)", unit.amount(against.kl), _per_token(against.kl_interval))
        yield Figure("Same top guess", str(Percent(against.same_top)), "of the tokens")


def _per_token(interval: Interval | None) -> str:
    return "per token" + with_interval(interval)


def with_interval(interval: Interval | None) -> str:
    return "; 95% interval {} to {}".format(*map(number, interval)) if interval else ""


def _notes(score: TextMetrics) -> Iterator[Note]:
    if score.context:
        yield Note(
            f"Protocol {score.protocol}, context {score.context:,}, stride {score.stride:,}."
        )
        yield Note(f"Model: {described(score.model)}.")
    else:
        yield Note("Read as natural logarithms. No model was run.")
    if score.interval_reason:
        yield Note(score.interval_reason)
    if score.against:
        yield Note(f"Other: {described(score.against.model)}.")
        if score.against.reason:
            yield Note(score.against.reason)
    if score.unscored_tokens:
        tokens = counted(score.unscored_tokens, "token")
        why = "of a prompt or of others' turns, or with nothing before them in a window"
        yield Note(f"Not scored: {tokens} {why if score.context else 'with no log-probability'}.")
    if score.empty_documents:
        yield Note(f"Skipped: {counted(score.empty_documents, 'empty document')}.")
    if score.carriage_returns:
        yield Note(
            f"Scored as they are: {counted(score.carriage_returns, 'carriage return')}. Windows "
            "line ends can cost a model much, and a text with plain ones gets another figure."
        )
    if score.special_strings and score.special_tokens:
        yield Note(f"Read as special tokens: {counted(score.special_strings, 'string')}.")
    elif score.special_strings:
        strings = counted(score.special_strings, "string that looks", "strings that look")
        yield Note(
            f"Scored as plain text: {strings} like a special token. For chat-formatted data, "
            + parameter("special_tokens", True)
            + " reads them as tokens."
        )
    own = score.against.unknown_tokens if score.against and score.against.reason else 0
    for whose, count in ("the", score.unknown_tokens), ("the other model's", own):
        if count:
            yield Note(
                f"{whose} tokenizer cannot spell all of the text, and has {count:,} of its unknown "
                "token in its place. Its figures are too low.",
                warning=True,
            )


def described(model: ModelInfo) -> str:
    revision = f" at revision {model.revision[:12]}" if model.revision else ""
    route = "" if model.head else ", scored from its own logits"
    weights = f", quantised by {model.quantization}" if model.quantization else ""
    if model.quantization == "GGUF":
        weights = ". This measures the file's quantised weights, and not llama.cpp's arithmetic"
    return f"{model.name}{revision}, {model.dtype} on {model.device}{route}{weights}"


def _divergences(against: Comparison, percentiles: dict[str, float], unit: Unit) -> Iterator[Table]:
    names = [{"50": "median", "100": "maximum"}.get(point, f"{point}%") for point in percentiles]
    yield Table(f"Percentiles of KL ({unit.name})", names, [list(percentiles.values())])
    yield Table(
        "Where the models differ most",
        ["document", "offset", f"KL ({unit.name})", "after", "came", "its guess", "the other's"],
        [
            [
                p.document,
                p.start,
                p.kl,
                _quoted(p.before),
                Link(_quoted(p.token), p.document, p.start, p.start + len(p.token)),
                *map(_quoted, (p.guess, p.against_guess)),
            ]
            for p in against.worst_places
        ],
        terminal_rows=5,
    )


def _documents(score: TextMetrics, worst: Sequence[DocumentScore], unit: Unit) -> Table:
    columns = ["document", "tokens", f"{unit.name} per token", "perplexity"]
    rows: list[list[object]] = [
        [d.name or f"Document {d.document}", d.tokens, d.cross_entropy, d.perplexity] for d in worst
    ]
    if score.bits_per_byte is not None:
        columns.append("bits per byte")
        rows = [[*row, each.bits_per_byte] for row, each in zip(rows, worst, strict=True)]
    if score.against:
        columns.append("difference")
        rows = [[*row, each.difference] for row, each in zip(rows, worst, strict=True)]
    title = "Documents, the hardest first"
    return Table(title, columns, rows, terminal_rows=5, total=len(score.documents))


def _passages(score: TextMetrics, unit: Unit) -> Table:
    return Table(
        "The most surprising passages",
        ["document", "offset", "tokens", unit.name, "text"],
        [
            [
                p.document,
                p.start,
                p.tokens,
                p.surprise,
                Link(_quoted(p.text), p.document, p.start, p.end),
            ]
            for p in score.passages
        ],
        terminal_rows=5,
    )


def _positions(score: TextMetrics, unit: Unit) -> Table:
    cost = f"{unit.name} per token"
    rows = [
        [f"{p.first:,}" + f" to {p.last:,}" * (p.last > p.first), p.tokens, p.cross_entropy]
        for p in score.positions
    ]
    first, within = ("tokens before", "context") if score.context else ("position", "record")
    columns = [first, "tokens", cost]
    return Table(f"Loss by position in the {within}", columns, rows, len(rows), bars=cost)


def _quoted(text: str) -> str:
    """Quotation marks show a token's leading space."""
    return f"“{text[:_MAX_QUOTE]}{'…' * (len(text) > _MAX_QUOTE)}”"


def _heat_map(excerpt: Excerpt, unit: Unit, kl_scale_max: float) -> HeatMap:
    caption = "Point at a token, or tap it, for its figures. Grey text is not scored."
    if excerpt.tokens > (kept := sum(len(part.lengths) for part in excerpt.parts)):
        caption += f" These are the first {kept:,} of {counted(excerpt.tokens, 'token')}."
    return HeatMap("The text", lambda: _marked(excerpt, unit, kl_scale_max), caption)


def _marked(excerpt: Excerpt, unit: Unit, kl_scale_max: float) -> AnnotatedText:
    figures = np.concatenate([part.figures for part in excerpt.parts])
    texts: list[str] = []
    headings: dict[int, tuple[int, str]] = {}
    for part in excerpt.parts:
        for index, (document, name) in part.headings.items():
            headings.setdefault(document, (len(texts) + index, name or f"Document {document}"))
        bounds = [0, *part.lengths.cumsum().tolist()]
        texts += [part.text[start:end] for start, end in pairwise(bounds)]

    def layer(label: str, name: str, scale_max: float) -> Layer:
        nats = np.where(np.isnan(figures["surprise"]), np.nan, figures[name])
        return Layer(label, (nats / np.log(unit.base)).tolist(), scale_max, unit.name)

    scale_max = unit.convert(_SCALE_MAX_NATS)
    layers = [layer("Surprise", "surprise", scale_max)]
    if not np.isnan(figures["entropy"]).all():
        layers.append(layer("Entropy", "entropy", scale_max))
    notes = {}
    if (figures["guess"] != NO_GUESS).any():
        notes["Top guess"] = excerpt.vocabulary.decode_each(figures["guess"])
    if excerpt.paired:
        layers.append(layer("KL", "kl", kl_scale_max or 1.0))
        notes["The other's guess"] = excerpt.vocabulary.decode_each(figures["against_guess"])
    return AnnotatedText(texts, list(headings.values()), layers, notes, list(headings))
