"""Rows written to a file as they go by. The file appears whole or not at all."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crossent.errors import CrossentError
from crossent.files import PathLike, whole_file


@contextmanager
def row_file(
    path: PathLike, inputs: Iterable[PathLike]
) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """A function that adds rows to a file: Parquet or TSV if it is named so, and otherwise CSV."""
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    if str(path) == "-" or {".xlsx", ".json", ".jsonl", ".npy", ".npz"} & {*suffixes[-1:]}:
        raise CrossentError(f"cannot write rows to {path}. Name a .csv, .tsv or .parquet file")
    parquet = suffixes[-1:] == [".parquet"]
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

                texts = [
                    each.name for each in schema if each.type == pa.string() and each.name != "id"
                ]
                return ParquetWriter(draft, schema, use_dictionary=texts)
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
