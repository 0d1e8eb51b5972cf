"""Apply a saved recalibration to a file of predictions, which needs no outcomes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from crossent.distributions import Logits
from crossent.errors import DistributionError, LabelError, TableError, parameter
from crossent.files import PathLike
from crossent.scoring.calibration.frames import match_columns, with_complement
from crossent.scoring.calibration.recalibration import Recalibration
from crossent.scoring.columns.advice import scale_advice
from crossent.scoring.columns.classes import Classes
from crossent.scoring.columns.finding import expand
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.survey import Survey
from crossent.scoring.options import Options
from crossent.scoring.reader import Reader
from crossent.tables import Batch, Source, listing, open_table
from crossent.tables.buffers import from_numpy
from crossent.tables.rewriting import rewrite


class Rewritten(NamedTuple):
    """The `columns` that were replaced, in how many `rows`, and the rows that had no forecast."""

    columns: tuple[str, ...]
    rows: int
    empty_rows: int


def recalibrate_file(
    data: Source,
    saved: PathLike,
    out: PathLike,
    *,
    prob: Sequence[str] = (),
    logits: bool = False,
    encoding: str | None = None,
) -> Rewritten:
    """Copy `data` to `out`, with the model's columns put through the map in the file `saved`."""
    recalibration, table = Recalibration.load(saved), open_table(data, encoding=encoding)
    survey = Survey.of(table, Options(logits=logits))
    part, indices = _find_model(survey, recalibration, prob)
    is_percent = _is_percent(survey, part)
    classes = Classes(recalibration.classes)
    layout = Layout(Part((), "single"), part, classes, scale="percent" if is_percent else None)
    reader = Reader(table, layout, logits, advice=scale_advice(survey, part))
    reader = reader.with_rounding(survey.head)
    # The reader takes a single column for the second class.
    order = slice(None, None, -1 if indices == [0] else 1)
    counts = np.zeros(2, int)

    def change(batch: Batch) -> dict[str, pa.Array]:
        filled = _has_forecast(reader, batch)
        q = np.zeros((len(batch), len(classes)))
        if filled.any():
            values = reader.forecast(batch if filled.all() else batch.select(filled)).values
            q[filled] = recalibration(Logits(values[:, order]) if logits else values[:, order])
        q *= 100 if is_percent else 1
        counts[:] += np.count_nonzero(filled), np.count_nonzero(~filled)
        if part.form == "list":
            starts = from_numpy(np.arange(len(q) + 1, dtype=np.int32) * len(classes))
            cells = pa.ListArray.from_arrays(
                starts, from_numpy(q.ravel()), mask=from_numpy(~filled)
            )
            return {part.name: cells}
        pairs = zip(part.columns, indices, strict=True)
        return {name: from_numpy(q[:, index], valid=filled) for name, index in pairs}

    rewrite(table, out, part.columns, change, [saved])
    return Rewritten(part.columns, *counts.tolist())


def _is_percent(survey: Survey, part: Part) -> bool:
    """New rows may be few and all under 1%, and no outcomes show that they were misread."""
    if survey.is_percent(part.columns):
        return True
    is_marked = not survey.options.logits and all("%" in name for name in part.columns)
    if is_marked and survey.table.separator:
        texts = [text for name in part.columns for text in survey.head[name].texts()]
        if survey.values(part).any() and not any("%" in text for text in texts):
            raise TableError(
                f"no value of {part} in {survey.table.name} is over 1, so they may be percentages "
                "or fractions. Put a % sign in the cells, or take it out of the header"
            )
    return False


def _has_forecast(reader: Reader, batch: Batch) -> np.ndarray:
    empty = np.isnan(reader.values(batch))
    if (partial := empty.any(axis=1) & ~empty.all(axis=1)).any():
        part = reader.layout.model
        raise DistributionError(
            f"{batch[part.name].where(partial.argmax())} has only some of {part}"
        )
    return np.asarray(~empty[:, 0])


def _find_model(
    survey: Survey, recalibration: Recalibration, prob: Sequence[str]
) -> tuple[Part, list[int]]:
    """The model's columns, and the class of each."""
    table, classes = survey.table, recalibration.classes
    own = [name and (table.lookup(name) or name) for name in recalibration.columns]
    fitted = own if prob else with_complement(own, table.columns, classes)
    names = expand(survey, prob, table.columns)
    if not (names or any(fitted)):
        names = [c for c in table.columns if survey[c].width == len(classes)]
    if len(names) == 1 and (part := survey.part(names)).form == "list":
        return part, [*range(len(classes))]
    if not names:
        # Many a column has a 1 or a yes in its name, so such classes find only a whole table.
        named = Classes(classes).are_words or len(table.columns) in (1, len(classes))
        names = [c for c in table.columns if c in fitted or (named and survey[c].is_numeric)]
    try:
        is_named = bool(prob) or len(table.columns) == 1
        pairs = match_columns(names, classes, fitted, lone_column=is_named)
    except LabelError:
        pairs = []
    if not pairs or (prob and len(pairs) < len(names)):
        was = f", and was fitted to {listing(filter(None, own))}" if any(own) else ""
        raise TableError(
            f"cannot tell which columns of {table.name} to recalibrate. The map has the classes "
            f"{listing(classes)}{was}. The columns are {listing(table.columns, 20)}. Name the "
            "model's with "
            + parameter("prob")
            + ", and name each after its class"
            + (" if they are several" if None in own else "")
        )
    columns = tuple(names[place] for place, _ in pairs)
    return Part(columns, "columns" if len(pairs) > 1 else "single"), [i for _, i in pairs]
