"""Read strings, records, files and folders as one stream of text chunks, unaltered."""

import codecs
import lzma
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from crossent.errors import CrossentError, parameter
from crossent.files import input_name, scratch_copy
from crossent.lm.defaults import XZ_PRESET
from crossent.report import listed
from crossent.tables import Table, listing, open_table
from crossent.tables.distributed import SharedFile
from crossent.tables.sources import open_file
from crossent.text.fields import Chat, Fields, Question, as_text
from crossent.text.records import Records, from_mapping, from_table, with_objects_as_json

CHUNK = 2**16
_TABLE_SUFFIXES = {".jsonl", ".ndjson", ".parquet"}

Origin = tuple[Path, int | None]
"""A document's file and, if it is a record, its row."""


class Chunk(NamedTuple):
    """Up to `CHUNK` characters of a document. Only its first chunk has the prompt.

    A conversation or a question is the `content` of one chunk, whose `text` is what gets scored.
    """

    document: int
    name: str | None
    prompt: str
    text: str
    last: bool
    origin: Origin | None = None
    id: str | None = None
    content: Chat | Question | None = None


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
    id: str | None = None
    content: Chat | Question | None = None


class Corpus:
    """The documents to score, numbered from 1. A `str` is text, and a `Path` names files."""

    def __init__(self, texts: Any, fields: Fields, encoding: str) -> None:
        try:
            self.encoding = codecs.lookup(encoding).name
        except LookupError:
            raise CrossentError(f"there is no encoding {encoding!r}") from None
        if isinstance(texts, Mapping) or hasattr(type(texts), "columns"):
            if not fields.keys:
                raise CrossentError(
                    "texts is a whole table. Name its column of text with " + parameter("field")
                )
            texts = open_table(with_objects_as_json(texts, fields), name="texts")
        single = isinstance(texts, str | bytes | os.PathLike) or not isinstance(texts, Iterable)
        self.items, self.fields = [texts] if single else texts, fields
        self.files: set[Path] = set()
        """The files that have been opened so far."""
        self._given: dict[str, None] = {}
        self._copies: dict[Path, Path] = {}
        self._tables: dict[Path, Table] = {}

    @property
    def name(self) -> str:
        """The files and folders that have been read so far, as a phrase."""
        return listed([*self._given], 2)

    @property
    def is_rereadable(self) -> bool:
        return isinstance(self.items, Sized) and hasattr(self.items, "__getitem__")

    def make_rereadable(self) -> None:
        if not self.is_rereadable:
            self.items = list(self.items)

    def count_characters(self) -> int | None:
        """Count the characters, or return None if the input can be read only once.

        Reading is thousands of times faster than scoring, so this also finds a bad file early.
        """
        if not self.is_rereadable:
            return None
        return sum(len(chunk.prompt) + len(chunk.text) for chunk in self.chunks())

    def chunks(self, first: int = 1) -> Iterator[Chunk]:
        for number, (name, prompt, read, *others) in enumerate(self._documents(), first):
            text = read(CHUNK)
            while following := read(CHUNK):
                yield Chunk(number, name, prompt, text, False, *others)  # type: ignore[arg-type]
                prompt, text = "", following
            yield Chunk(number, name, prompt, text, True, *others)  # type: ignore[arg-type]

    def records(self) -> Iterator[Records]:
        """The input in batches, where it must all be records."""
        for where, item in self._items():
            if not isinstance(item, Records):
                raise _not_a_record(where, item)
            yield item

    def _items(self) -> Iterator[tuple[str, Any]]:
        """Each text file, batch of records or other item, and its place in the input."""
        for position, item in enumerate(self.items):
            where = f"texts[{position}]"
            for each in self._opened(item, where):
                yield where, each

    def _opened(self, item: Any, where: str) -> Iterator[Any]:
        if isinstance(item, os.PathLike):
            self._given[input_name(os.fspath(item))] = None
            for path in _files(Path(item).expanduser()):
                self.files.add(path)
                yield from self._read(path)
        elif isinstance(item, FileSlice):
            file, path = item.file, Path(item.file.name)
            file.check()
            if self.fields.keys:
                self._tables[path] = open_file(file.name, self.encoding, file.path, item.rows)
            self._copies[path] = Path(file.path)
            yield from self._read(path)
        elif isinstance(item, Table):
            yield from from_table(item, self.fields, None)
        else:
            yield from_mapping(item, self.fields, where) if isinstance(item, Mapping) else item

    def _read(self, path: Path) -> Iterator[Records | _Document]:
        if not self.fields.keys:
            return self._read_file(path)
        if path not in self._tables:
            self._tables[path] = open_table(path, encoding=self.encoding)
        return from_table(self._tables[path], self.fields, path)

    def _documents(self) -> Iterator[_Document]:
        for where, item in self._items():
            if isinstance(item, _Document):
                yield item
            elif isinstance(item, Records):
                yield from self._from_records(item)
            elif isinstance(item, Chat | Question):
                yield _with_content(item)
            elif self.fields.messages or self.fields.choices:
                raise _not_a_record(where, item)
            elif isinstance(item, tuple) and len(item) == 2:
                yield _in_memory(where, *item)
            else:
                yield _in_memory(where, None, item)

    def _from_records(self, records: Records) -> Iterator[_Document]:
        fields, rows, path = self.fields, records.rows, records.path
        for index, record in enumerate(records.each()):
            where = records.where(index)
            if fields.messages:
                document = _with_content(fields.chat(record, where))
            elif fields.choices:
                document = _with_content(fields.question(record, where))
            else:
                prompt = record.get(fields.prompt_field or "")
                document = _in_memory(where, prompt, record[str(fields.field)])
            key = record.get(fields.id or "")
            yield document._replace(
                name=where if rows else None,
                origin=(path, rows[index]) if path and rows else None,
                id=None if key is None else str(key),
            )

    def _read_file(self, path: Path) -> Iterator[_Document]:
        name = input_name(str(path))
        if _TABLE_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
            keys = listing(open_table(path, encoding=self.encoding).columns)
            raise CrossentError(
                f"{name} holds records. Name their text with "
                + parameter("field")
                + f": {keys}. For other records, see "
                + parameter("messages")
                + ", "
                + parameter("choices")
                + " and "
                + parameter("logprobs")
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


def _not_a_record(where: str, item: object) -> CrossentError:
    hint = ". A file is given as a pathlib.Path" if isinstance(item, str) else ""
    return CrossentError(f"{where} holds {type(item).__name__}, not a record with keys{hint}")


def _in_memory(where: str, prompt: object, text: object) -> _Document:
    whole, done = as_text(text, where), 0

    def read(characters: int) -> str:
        nonlocal done
        done += characters
        return whole[done - characters : done]

    return _Document(None, as_text(prompt, where), read)


def _with_content(content: Chat | Question) -> _Document:
    if isinstance(content, Question):
        prompt, text = content.prompt * len(content.choices), "".join(content.choices)
    else:
        turns = [(each["role"] == "assistant", each["content"]) for each in content.messages]
        prompt = "".join(words for is_scored, words in turns if not is_scored)
        text = "".join(words for is_scored, words in turns if is_scored)
    pieces = iter([text])
    return _Document(None, prompt, lambda _: next(pieces, ""), content=content)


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
    def xz_bits_per_byte(self) -> float | None:
        return 8 * self._compressed / self._bytes if self._bytes else None
