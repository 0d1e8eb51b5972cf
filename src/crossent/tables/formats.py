"""File formats: readers of Parquet and Feather, and the writer of Parquet and CSV."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crossent.errors import CrossentError
from crossent.files import PathLike, atomic_write
from crossent.tables.frames import flat_names, flatten, in_batches, read_arrow
from crossent.tables.table import Table, batch_rows, from_arrow

PARQUET_MAGIC = b"PAR1"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_END_OF_STREAM = ARROW_STREAM_MAGIC + bytes(4)


def row_group_lengths(path: str) -> list[int] | None:
    """The length of each row group, if the file is Parquet."""
    import pyarrow.parquet

    with open(path, "rb") as file:
        is_parquet = file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
    return _lengths(pyarrow.parquet.read_metadata(path)) if is_parquet else None


def _lengths(metadata: Any) -> list[int]:
    return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]


def read_parquet(name: str, path: Path, wanted: range | None = None) -> Table:
    """A Parquet file. Only the columns asked for are decoded, in the groups with `wanted` rows."""
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    schema = metadata.schema.to_arrow_schema()
    if len(set(schema.names)) < len(schema):
        raise ValueError("two of its columns have the same name")
    leaves = [(field.name, leaf) for field in schema for leaf in flat_names(field)]
    texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    sizes = _text_sizes(metadata, texts)
    long = {name: size // 8 for name, size in sizes.items() if size // 8 > 8}
    # A dictionary of ids or documents would grow without bound. Codes take under 4 bytes a cell.
    texts = [name for name in texts if sizes.get(name, 0) < 4]
    groups, skipped = None, 0
    if wanted is not None:
        starts = [*accumulate(_lengths(metadata), initial=0)]
        groups = range(bisect_right(starts, wanted.start) - 1, bisect_left(starts, wanted.stop))
        skipped = starts[groups.start]

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        roots = list(dict.fromkeys(leaves[position][0] for position in positions))
        with pyarrow.parquet.ParquetFile(
            path, metadata=metadata, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 16
        ) as file:
            rows = batch_rows(_values_per_row(metadata, roots) + sum(long.get(r, 0) for r in roots))
            for records in file.iter_batches(rows, groups, columns=roots, use_threads=False):
                pairs = zip(records.schema, records.columns, strict=True)
                flat = {key: cells for pair in pairs for key, cells in flatten(*pair)}
                yield [flat[leaves[position][1]] for position in positions]

    return from_arrow(name, [leaf for _, leaf in leaves], read, skipped)


def _text_sizes(metadata: Any, texts: list[str]) -> dict[str, int]:
    """The mean size in bytes of a cell of each of these columns, as stored before compression."""
    if not metadata.num_rows:
        return {}
    group = metadata.row_group(0)
    widths = {
        column.path_in_schema: column.total_uncompressed_size // max(group.num_rows, 1)
        for column in map(group.column, range(group.num_columns))
    }
    return {name: widths.get(name, 0) for name in texts}


def _values_per_row(metadata: Any, columns: list[str]) -> int:
    """The width of a row, counting each item of a list."""
    if not metadata.num_rows:
        return len(columns)
    group = metadata.row_group(0)
    longest = max(group.column(index).num_values for index in range(group.num_columns))
    return len(columns) + int(longest) // max(int(group.num_rows), 1) - 1


def read_feather(name: str, path: Path) -> Table:
    """Arrow's own format, as a file (Feather) or as a stream (Hugging Face Datasets)."""
    with path.open("rb") as file:
        is_stream = file.read(len(ARROW_STREAM_MAGIC)) == ARROW_STREAM_MAGIC
        file.seek(max(path.stat().st_size - len(_END_OF_STREAM), 0))
        if is_stream and file.read() != _END_OF_STREAM:
            raise EOFError("the Arrow stream is cut short")
    open_reader = pa.ipc.open_stream if is_stream else pa.ipc.open_file

    def stream() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            reader = open_reader(file)
            stored = (
                reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
            )
            for records in stored:
                records.validate(full=True)  # The reader trusts the file's offsets.
                yield from in_batches(pa.table(records))

    with pa.OSFile(str(path)) as file:
        return read_arrow(name, open_reader(file).schema, stream)


@contextmanager
def row_file(
    path: PathLike, inputs: Iterable[PathLike]
) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Give a function that appends rows to a file, which is written atomically.

    The format is Parquet or TSV if the name says so, and otherwise CSV. None of `inputs` is
    overwritten.
    """
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    if str(path) == "-" or {".xlsx", ".json", ".jsonl", ".npy", ".npz"} & {*suffixes[-1:]}:
        raise CrossentError(f"cannot write rows to {path}. Name a .csv, .tsv or .parquet file")
    parquet = suffixes[-1:] == [".parquet"]
    with atomic_write(path, inputs) as temporary, ExitStack() as closing:
        writer = None

        def write(records: pa.RecordBatch) -> None:
            nonlocal writer
            if writer is None:
                writer = closing.enter_context(open_writer(records.schema))
            writer.write_batch(records if parquet else _escape_formulas(records))

        def open_writer(schema: pa.Schema) -> pa.csv.CSVWriter:
            if parquet:
                from pyarrow.parquet import ParquetWriter

                texts = [
                    each.name for each in schema if each.type == pa.string() and each.name != "id"
                ]
                return ParquetWriter(temporary, schema, use_dictionary=texts)
            options = pa.csv.WriteOptions(delimiter="\t" if ".tsv" in suffixes else ",")
            stream = closing.enter_context(pa.output_stream(temporary))
            return pa.csv.CSVWriter(stream, schema, write_options=options)

        yield write


def _escape_formulas(records: pa.RecordBatch) -> pa.RecordBatch:
    """Prevent CSV injection: put an apostrophe before text that a spreadsheet would run."""
    arrays = []
    for cells in records.columns:
        if cells.type == pa.string():
            encoded = cells.dictionary_encode()
            texts = encoded.dictionary
            escaped = pc.replace_substring_regex(texts, r"^([=+@\t\r-])", r"'\1")
            numbers = pc.match_substring_regex(texts, r"^[-+]?\d+(\.\d+)?$")
            cells = pc.if_else(numbers, texts, escaped).take(encoded.indices)
        arrays.append(cells)
    return pa.RecordBatch.from_arrays(arrays, schema=records.schema)
