"""Every row's surprise, written as the batches go by."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crossent.errors import CrossentError
from crossent.report import Unit, whole_file
from crossent.report.files import PathLike
from crossent.scoring.job import Job
from crossent.scoring.reading import Outcomes
from crossent.scoring.scored import Scored
from crossent.tables import Batch
from crossent.tables.buffers import from_numpy, from_texts


def row_records(
    job: Job, batch: Batch, outcomes: Outcomes, scored: Scored | None, unit: Unit
) -> pa.RecordBatch:
    """A line for each row of a batch, so that the file lines up with the input."""
    labels, probability, surprise, rival = from_texts([]), np.empty(0), np.empty(0), np.empty(0)
    if scored is not None:
        labels, probability = scored.happened(np.arange(len(scored.batch)))
        surprise = scored.judgement.surprise
        rival = rival if scored.rival is None else scored.rival
    figures = {
        "label": labels,
        "probability": from_numpy(probability),
        f"surprise_{unit.name}": from_numpy(surprise / np.log(unit.base)),
    }
    if job.rival:
        figures[f"against_{unit.name}"] = from_numpy(rival / np.log(unit.base))
    if outcomes.scored is not None:
        places = from_numpy(outcomes.scored.cumsum() - 1, valid=outcomes.scored)
        figures = {name: cells.take(places) for name, cells in figures.items()}
    names = {"id": job.extras.get("id"), "group": job.extras.get("by")}
    texts = {name: batch[column].text() for name, column in names.items() if column}
    columns = {"row": from_numpy(batch.rows)} | texts | figures
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


@contextmanager
def row_file(path: PathLike, job: Job) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """A function that adds rows to a file: Parquet or TSV if it is named so, and otherwise CSV."""
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    if str(path) == "-" or {".xlsx", ".json", ".jsonl", ".npy", ".npz"} & {*suffixes[-1:]}:
        raise CrossentError(f"cannot write rows to {path}. Name a .csv, .tsv or .parquet file")
    parquet = suffixes[-1:] == [".parquet"]
    inputs = job.model.table.files + (job.rival.table.files if job.rival else ())
    with whole_file(path, inputs) as draft, ExitStack() as closing:
        writer = None

        def write(records: pa.RecordBatch) -> None:
            nonlocal writer
            if writer is None:
                writer = closing.enter_context(open_writer(records.schema))
            writer.write_batch(records if parquet else _without_formulas(records))

        def open_writer(schema: pa.Schema) -> pa.csv.CSVWriter:
            if parquet:
                from pyarrow.parquet import ParquetWriter

                return ParquetWriter(draft, schema, use_dictionary=["label", "group"])
            options = pa.csv.WriteOptions(delimiter="\t" if ".tsv" in suffixes else ",")
            stream = closing.enter_context(pa.output_stream(draft))
            return pa.csv.CSVWriter(stream, schema, write_options=options)

        yield write


def _without_formulas(records: pa.RecordBatch) -> pa.RecordBatch:
    """Put an apostrophe before text that a spreadsheet would run. Plain numbers are safe."""
    arrays = []
    for cells in records.columns:
        if cells.type == pa.string():
            encoded = cells.dictionary_encode()
            texts = encoded.dictionary
            guarded = pc.replace_substring_regex(texts, r"^([=+@\t\r-])", r"'\1")
            numbers = pc.match_substring_regex(texts, r"^[-+]?\d+(\.\d+)?$")
            cells = pc.if_else(numbers, texts, guarded).take(encoded.indices)
        arrays.append(cells)
    return pa.RecordBatch.from_arrays(arrays, schema=records.schema)
