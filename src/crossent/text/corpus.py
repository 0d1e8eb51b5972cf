"""Read strings, records, files and folders as one stream of text chunks, unaltered."""

import codecs
import json
import lzma
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from crossent.errors import CrossentError, parameter
from crossent.files import input_name, scratch_copy
from crossent.lm.defaults import XZ_PRESET
from crossent.tables import Table, listing, open_table
from crossent.tables.distributed import SharedFile
from crossent.tables.sources import open_file

CHUNK = 2**16
_TABLE_SUFFIXES = {".jsonl", ".ndjson", ".parquet"}

Origin = tuple[Path, int | None]
"""A document's file and, if it is a record, its row."""


class Chunk(NamedTuple):
    """Up to `CHUNK` characters of a document. Only its first chunk has the prompt."""

    document: int
    name: str | None
    prompt: str
    text: str
    last: bool
    origin: Origin | None = None


@dataclass(frozen=True)
class FileSlice:
    """A worker's input: a file that is one document, or some `rows` of a table, from 0."""

    file: SharedFile
    rows: range | None

    def precedes(self, other: "FileSlice") -> bool:
        """Whether the other's rows come next in the same table."""
        ours, theirs = self.rows, other.rows
        return bool(ours and theirs and ours.stop == theirs.start and self.file == other.file)


class _Document(NamedTuple):
    name: str | None
    prompt: str
    read: Callable[[int], str]
    """Reads at most this many more characters, like a file's `read`."""
    origin: Origin | None = None


class Corpus:
    """The documents to score, numbered from 1. A `str` is text, and a `Path` names files."""

    def __init__(
        self, texts: Any, field: str | None, prompt_field: str | None, encoding: str
    ) -> None:
        single = isinstance(texts, str | bytes | os.PathLike) or not isinstance(texts, Iterable)
        if isinstance(texts, Mapping) or hasattr(texts, "columns"):
            raise CrossentError("texts is a whole table. Pass its column of strings")
        if prompt_field and not field:
            raise CrossentError(
                parameter("prompt_field")
                + " needs "
                + parameter("field")
                + ", which names the text to score"
            )
        try:
            self.encoding = codecs.lookup(encoding).name
        except LookupError:
            raise CrossentError(f"there is no encoding {encoding!r}") from None
        self.items = [texts] if single else texts
        self.field, self.prompt_field = field, prompt_field
        self.files: set[Path] = set()
        """The files that have been opened so far."""
        self._copies: dict[Path, Path] = {}
        self._tables: dict[Path, Table] = {}

    def count_characters(self) -> int | None:
        """Count the characters, or return None if the input can be read only once.

        Reading is thousands of times faster than scoring, so this also finds a bad file early.
        """
        if not (isinstance(self.items, Sized) and hasattr(self.items, "__getitem__")):
            return None
        return sum(len(chunk.prompt) + len(chunk.text) for chunk in self.chunks())

    def chunks(self, first: int = 1) -> Iterator[Chunk]:
        numbers = count(first)
        for position, item in enumerate(self.items):
            for name, prompt, read, origin in self._documents(item, f"texts[{position}]"):
                number, text = next(numbers), read(CHUNK)
                while following := read(CHUNK):
                    yield Chunk(number, name, prompt, text, False, origin)
                    prompt, text = "", following
                yield Chunk(number, name, prompt, text, True, origin)

    def _documents(self, item: Any, where: str) -> Iterator[_Document]:
        if isinstance(item, os.PathLike):
            for path in _files(Path(item).expanduser()):
                self.files.add(path)
                yield from (
                    self._read_records(path, self.field) if self.field else self._read_file(path)
                )
        elif isinstance(item, FileSlice):
            yield from self._read_slice(item.file, item.rows)
        elif isinstance(item, Mapping):
            if missing := {self.field, self.prompt_field or self.field} - item.keys():
                advice = (
                    f"{missing.pop()!r} is not one"
                    if self.field
                    else "name one with " + parameter("field")
                )
                raise CrossentError(f"{where} has the keys {listing(item)}: " + advice)
            yield _in_memory(None, where, item.get(self.prompt_field), item[self.field])
        elif isinstance(item, tuple) and len(item) == 2:
            yield _in_memory(None, where, *item)
        else:
            yield _in_memory(None, where, None, item)

    def _read_slice(self, file: SharedFile, rows: range | None) -> Iterator[_Document]:
        file.check()
        path = Path(file.name)
        if self.field:
            self._tables[path] = open_file(file.name, self.encoding, file.path, rows)
            return self._read_records(path, self.field)
        self._copies[path] = Path(file.path)
        return self._read_file(path)

    def _read_records(self, path: Path, field: str) -> Iterator[_Document]:
        if path not in self._tables:
            self._tables[path] = open_table(path, encoding=self.encoding)
        table = self._tables[path]
        columns = [table.find(name) for name in (self.prompt_field, field) if name]
        for batch in table.batches(columns):
            # The cells are taken raw: `Column.text` would trim them.
            for row, *cells in zip(batch.rows, *(batch[c].cells for c in columns), strict=True):
                name = f"row {row} of {table.name}"
                values = [
                    _parse_nested(cell.as_py()) if column in table.mixed else cell.as_py()
                    for column, cell in zip(columns, cells, strict=True)
                ]
                document = _in_memory(
                    name, name, values[0] if self.prompt_field else None, values[-1]
                )
                yield document._replace(origin=(path, int(row)))

    def _read_file(self, path: Path) -> Iterator[_Document]:
        name = input_name(str(path))
        if _TABLE_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
            keys = listing(open_table(path, encoding=self.encoding).columns)
            raise CrossentError(
                f"{name} holds records. Name their text with " + parameter("field") + f": {keys}"
            )

        def read(characters: int) -> str:
            try:
                return file.read(characters)
            except UnicodeError as error:
                raise CrossentError(
                    f"{name} is not {self.encoding} text. Name its encoding, as in "
                    + parameter("encoding", "cp1252")
                    + " or "
                    + parameter("encoding", "utf-16")
                    + ", or unpack it if it is compressed"
                ) from error

        # A byte order mark says how the file is encoded, and is no part of its text.
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with self._rereadable(path).open(encoding=encoding, newline="") as file:
            yield _Document(name, "", read, (path, None))

    def _rereadable(self, path: Path) -> Path:
        """The file itself, or a temporary copy of a pipe."""
        if path not in self._copies and (str(path) == "-" or not path.is_file()):
            self._copies[path] = scratch_copy(str(path), owner=self)
        return self._copies.get(path, path)


def _files(path: Path) -> list[Path]:
    """The file, or all that a folder holds, by name and without the hidden ones."""
    if str(path) != "-" and not path.exists():
        raise CrossentError(f"there is no file {path}")
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part[0] == "." for part in file.relative_to(path).parts)
    )
    if not files:
        raise CrossentError(f"the folder {path} has no files")
    return files


def _parse_nested(cell: Any) -> Any:
    """The object or list that a cell holds as JSON text, or else the cell itself."""
    with suppress(TypeError, ValueError):
        if isinstance(value := json.loads(cell), dict | list):
            return value
    return cell


def _in_memory(name: str | None, where: str, prompt: object, text: object) -> _Document:
    whole, done = _checked(text, where), 0

    def read(characters: int) -> str:
        nonlocal done
        done += characters
        return whole[done - characters : done]

    return _Document(name, _checked(prompt, where), read)


def _checked(text: object, where: str) -> str:
    if text is None:
        return ""
    if not isinstance(text, str):
        raise CrossentError(f"{where} holds {type(text).__name__}, not text")
    try:
        text.encode()
    except UnicodeError as error:
        raise CrossentError(f"{where} is not valid Unicode: {error}") from error
    return text


class CorpusStats:
    """What needs no model: counts of documents and carriage returns, and the size under xz."""

    def __init__(self) -> None:
        self._xz = lzma.LZMACompressor(preset=XZ_PRESET)
        self._bytes = self._compressed = self.documents = self.carriage_returns = 0

    def watch(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Pass the chunks through, counting and compressing them."""
        for chunk in chunks:
            data = chunk.text.encode()
            self._bytes += len(data)
            self._compressed += len(self._xz.compress(data))
            self.documents += chunk.last
            self.carriage_returns += data.count(b"\r")
            yield chunk
        self._compressed += len(self._xz.flush())

    @property
    def xz_bits_per_byte(self) -> float:
        return 8 * self._compressed / self._bytes
