"""Stream a table to a file, with new values in some columns and the others as they were."""

import json
from collections.abc import Callable, Iterator, Sequence
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.errors import CrossentError
from crossent.files import PathLike, atomic_write
from crossent.tables.buffers import from_texts, text_bytes
from crossent.tables.columns import Column
from crossent.tables.formats import row_group_lengths
from crossent.tables.sources import table_errors
from crossent.tables.table import Batch, Table, batch_rows

Change = Callable[[Batch], dict[str, pa.Array]]
"""Gives the new numbers, or lists of numbers, of some columns. A null leaves a cell as it is."""

_COMPRESSIONS = ".gz", ".bz2", ".zst"
_JSON_LINES = ".jsonl", ".ndjson"


def rewrite(
    table: Table, path: PathLike, columns: Sequence[str], change: Change, inputs: Sequence[PathLike]
) -> None:
    """Write the table atomically, in the format that `path` names. No input is overwritten."""
    suffix = _format_of(path)
    if suffix in _JSON_LINES and [*map(_format_of, table.files)] in ([s] for s in _JSON_LINES):
        write = _write_json_lines
    elif Path(path).suffix.lower() == ".parquet":
        write = _write_parquet
    elif suffix in (".csv", ".tsv", ".txt"):
        write = _write_delimited
    else:
        raise CrossentError(
            f"cannot write a table to {path}. Name a .csv, .tsv or .parquet file, or a .jsonl file "
            "if the input is one"
        )
    with atomic_write(path, [*table.files, *inputs]) as temporary:
        write(table, temporary, columns, change)


def _format_of(path: PathLike) -> str:
    name = Path(path)
    return (Path(name.stem) if name.suffix.lower() in _COMPRESSIONS else name).suffix.lower()


def _write_parquet(table: Table, path: Path, columns: Sequence[str], change: Change) -> None:
    from pyarrow.parquet import ParquetWriter

    def changed(batch: Batch, records: pa.RecordBatch) -> pa.RecordBatch:
        for name, cells in change(batch).items():
            records = records.set_column(records.schema.names.index(name), name, cells)
        return records

    stream = (changed(*pair) for pair in _with_records(table, columns))
    first = next(stream)
    with ParquetWriter(path, first.schema) as writer:
        for records in chain([first], stream):
            writer.write_batch(records.cast(first.schema))


def _with_records(table: Table, columns: Sequence[str]) -> Iterator[tuple[Batch, pa.RecordBatch]]:
    """Each batch with all of its cells. One Parquet file keeps its own types, nesting and notes."""
    from pyarrow.parquet import ParquetFile, read_schema

    file = table.files[0] if len(table.files) == 1 and table.files[0].is_file() else None
    is_parquet = file and table.header and row_group_lengths(str(file))
    if is_parquet and {*columns} <= {*read_schema(file).names}:
        with table_errors(table.name), ParquetFile(file) as parquet:
            done = 0
            for records in parquet.iter_batches(batch_rows(4 * len(table.columns))):
                rows = np.arange(done + 1, (done := done + len(records)) + 1)
                found = {name: Column(name, records[name], table.name, rows) for name in columns}
                yield Batch(rows, found), records
        return
    for batch in table.batches():
        yield batch, pa.record_batch([batch[c].cells for c in table.columns], list(table.columns))


def _write_delimited(table: Table, path: Path, columns: Sequence[str], change: Change) -> None:
    """Arrow's own writer would quote every cell that was read as text."""
    own = table.separator if table.separator in (";", "|") else ","
    keeps_tabs = table.separator == "\t" and _format_of(path) == ".txt"
    separator = "\t" if _format_of(path) == ".tsv" or keeps_tabs else own
    head = table.head()
    has_commas = any(
        "," in text
        for name in columns
        if table.separator and not head[name].holds_lists()
        for text in head[name].texts()
    )
    with pa.output_stream(path) as file:
        names = table.header or table.columns
        file.write(_lines([from_texts([name]) for name in names], separator))
        for batch in table.batches():
            texts = {name: _as_text(batch[name].cells) for name in table.columns}
            for name, cells in change(batch).items():
                new = pc.replace_substring(_as_text(cells), ".", "," if has_commas else ".")
                texts[name] = pc.coalesce(new, texts[name])
            file.write(_lines(list(texts.values()), separator))


def _as_text(cells: pa.Array) -> pa.Array:
    try:
        return cells.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        values = cells.to_pylist()
        texts = from_texts([json.dumps(v, default=str, ensure_ascii=False) for v in values])
        return pc.if_else(cells.is_valid(), texts, pa.nulls(len(cells), pa.string()))


def _lines(columns: list[pa.Array], separator: str) -> Any:
    """The bytes of some rows, with quotes only around the cells that need them."""
    nothing, quote, between, end = from_texts(["", '"', separator, "\n"])
    special = np.zeros(256, bool)
    special[[*f'"\r\n{separator}'.encode()]] = True
    fields = []
    for cells in (pc.coalesce(each, nothing) for each in columns):
        if not special[text_bytes(cells)[0]].any():
            fields.append(cells)
            continue
        doubled = pc.replace_substring(cells, '"', '""')
        quoted = pc.binary_join_element_wise(quote, doubled, quote, nothing)
        fields.append(
            pc.if_else(pc.match_substring_regex(cells, f'["\r\n{separator}]'), quoted, cells)
        )
    rows = pc.binary_join_element_wise(*fields, between)
    if len(fields) == 1:  # A blank line would be no row.
        rows = pc.replace_substring_regex(rows, "^$", '""')
    return text_bytes(pc.binary_join_element_wise(rows, end, nothing))[0]


def _write_json_lines(table: Table, path: Path, columns: Sequence[str], change: Change) -> None:
    """The table has every value as text, so the objects are read again to keep their types."""
    with (
        table_errors(table.name),
        TextIOWrapper(pa.input_stream(table.files[0]), "utf-8-sig") as source,
        TextIOWrapper(pa.output_stream(path), "utf-8", "backslashreplace", "\n") as file,
    ):
        lines = filter(str.strip, source)
        for batch in table.batches(columns):
            new = change(batch)
            for values in zip(*(cells.to_pylist() for cells in new.values()), strict=True):
                record = json.loads(next(lines))
                for name, value in zip(new, values, strict=True):
                    if value is not None:
                        _put(record, name, value)
                file.write(json.dumps(record, ensure_ascii=False) + "\n")


def _put(record: dict[str, Any], name: str, value: object) -> None:
    """Set the value of a column, which `probs.cat` finds inside an object."""
    for key, inner in record.items():
        if key.strip() == name:
            record[key] = value
        elif name.startswith(f"{key}.") and isinstance(inner, dict):
            _put(inner, name.removeprefix(f"{key}."), value)
