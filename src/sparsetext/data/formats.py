"""One reader per file format. Each yields records, and names the file and line of a bad one."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from sparsetext.common.errors import InputError
from sparsetext.data.records import (
    Document,
    Record,
    keyed,
    missing_keys_error,
    normal_key,
    persona_conversation,
    to_record,
    wanted_keys,
)

TEXT_SUFFIXES = (".txt", ".text", ".raw", ".md", ".rst", ".tokens")
_PIECE = 1 << 16
_LINES_ABOVE_HEADER = 50
_PERSONA_LINE = re.compile(r"(your|partner's) persona:(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"
    text_column: str | None = None
    splits: tuple[str, ...] = ("train",)  # the first of these that a source with splits has
    split_is_required: bool = False

    def pick_split(self, available: Iterable[str], where: str) -> str:
        names = {normal_key(name): name for name in available}
        for split in self.splits:
            if normal_key(split) in names:
                return names[normal_key(split)]
        if len(names) == 1 and not self.split_is_required:
            return names.popitem()[1]
        raise InputError(f"{where} has no split {self.splits[0]!r}. Choose one with --split: {', '.join(names)}.")


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, options: ReadOptions, on_bytes: Callable[[int], None]) -> Iterator[Record]:
    if format_of(path) == ".parquet":
        yield from _parquet(path, options)
        on_bytes(path.stat().st_size)
        return
    with open_text(path, options.encoding, on_bytes) as file:
        yield from READERS.get(format_of(path), _text)(file, str(path), options)


class _CountedFile(io.FileIO):
    on_bytes: Callable[[int], None]

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        self.on_bytes(size)
        return size


@contextmanager
def open_text(path: Path, encoding: str, on_bytes: Callable[[int], None] = lambda size: None) -> Iterator[IO[str]]:
    """Text with any line ending read as a line feed, and without a UTF-8 byte-order mark."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        "".encode(codec)  # refuses codecs that are not for text
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Try --encoding utf-8, utf-16 or cp1252.") from error
    with _explained(str(path), encoding), _CountedFile(path) as raw:
        raw.on_bytes = on_bytes
        stream: Any = io.BufferedReader(raw)
        yield io.TextIOWrapper(gzip.GzipFile(fileobj=stream) if path.suffix.lower() == ".gz" else stream, codec)


@contextmanager
def _explained(name: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise _not_text(name, encoding) from error
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name}: {cause}. Check the path, and that the file is whole.") from error


def _not_text(name: str, encoding: str) -> InputError:
    return InputError(
        f"{name} is not {encoding.upper()} text. Name its encoding with --encoding (Windows often saves cp1252 or "
        "utf-16), or save it as UTF-8."
    )


def _text(file: IO[str], name: str, options: ReadOptions) -> Iterator[Record]:
    start = file.read(_PIECE)
    if "\0" in start:
        raise _not_text(name, options.encoding)
    if re.match(rf"\s*1 {_PERSONA_LINE.pattern}", start, re.IGNORECASE):
        yield from _parlai(chain(io.StringIO(start + file.readline()), file), name)
        return

    def pieces() -> Iterator[str]:
        yield start
        with _explained(name, options.encoding):  # this runs in the consumer, outside `open_text`'s own guard
            yield from iter(lambda: file.read(_PIECE), "")

    yield Document(pieces())


def _parlai(lines: Iterable[str], name: str) -> Iterator[Record]:
    persona: list[str] = []
    turns: list[str] = []
    where = name
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        index, _, rest = line.strip().partition(" ")
        if index == "1":
            if persona or turns:
                yield persona_conversation(persona, turns, where)
            persona, turns, where = [], [], f"{name}, line {number}"
        if index.isdecimal() and (trait := _PERSONA_LINE.match(rest)):
            persona += [trait[2]] if trait[1].lower() == "your" else []
        elif index.isdecimal() and "\t" in rest:
            turns += rest.split("\t")[:2]
        else:
            raise InputError(
                f"{name}, line {number}: expected a number, then a persona or two turns and a tab between."
            )
    yield persona_conversation(persona, turns, where)


def _bad_json(name: str, line: int, error: Exception) -> InputError:
    return InputError(f"{name}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). Repair or remove it.")


def json_lines(lines: Iterable[str], name: str) -> Iterator[tuple[Any, str]]:
    """Each value, and where it stands."""
    for number, line in enumerate(lines, 1):
        if line := line.strip().lstrip("\ufeff"):  # files joined end to end keep their marks
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise _bad_json(name, number, error) from error
            yield value, f"{name}, line {number}"


def _jsonl(lines: Iterable[str], name: str, options: ReadOptions) -> Iterator[Record]:
    return (to_record(value, where, options.text_column) for value, where in json_lines(lines, name))


def _json(file: IO[str], name: str, options: ReadOptions) -> Iterator[Record]:
    text = file.read()
    try:
        whole = json.loads(text) if text.strip() else []
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") != "Extra data":
            raise _bad_json(name, getattr(error, "lineno", 1), error) from error
        yield from _jsonl(io.StringIO(text), name, options)
        return
    if isinstance(whole, list):
        places = (f"{name}, line {line}" for line in _element_lines(text))
        yield from (to_record(item, where, options.text_column) for item, where in zip(whole, places, strict=False))
    elif wanted_keys(keyed(whole, name), options.text_column):
        yield to_record(whole, name, options.text_column)
    elif splits := [key for key, value in whole.items() if isinstance(value, list)]:
        split = options.pick_split(splits, name)
        for number, item in enumerate(whole[split], 1):
            yield to_record(item, f"{name}, record {number} of {split!r}", options.text_column)
    else:
        raise missing_keys_error(name, whole, options.text_column)


def _element_lines(array: str) -> Iterator[int]:
    """The line on which each element of a valid JSON array starts."""
    decoder, element = json.JSONDecoder(), re.compile(r"[^\s,]")
    line, counted, end = 1, 0, array.index("[") + 1
    while match := element.search(array, end):
        line, counted = line + array.count("\n", counted, match.start()), match.start()
        yield line
        end = decoder.raw_decode(array, counted)[1]


def _table(file: IO[str], name: str, options: ReadOptions) -> Iterator[Record]:
    top = list(islice(file, _LINES_ABOVE_HEADER))
    if not "".join(top).strip():
        return
    csv.field_size_limit(2**31 - 1)
    above, dialect = _find_header(top, name, options)
    rows = csv.reader(chain(top[above:], file), strict=True, **dialect)
    line = above + 1
    try:
        header = [normal_key(cell) for cell in next(rows)]
        wanted = {key: header.index(key) for key in wanted_keys(header, options.text_column)}
        if repeated := [key for key in wanted if header.count(key) > 1]:
            raise InputError(f"{name}, line {line}: two columns are called {repeated[0]!r}. Rename one.")
        named = max(index for index, key in enumerate(header) if key) + 1
        line = above + rows.line_num + 1
        for row in rows:
            where, line = f"{name}, line {line}", above + rows.line_num + 1
            if not "".join(row).strip():
                continue
            if "".join(row[named:]).strip() or len(row) <= max(wanted.values()):
                raise InputError(
                    f"{where}: {len(row)} cells under a header of {named}. Put text that holds "
                    f"{dialect['delimiter']!r} or a line break in double quotes."
                )
            yield to_record({key: row[index] for key, index in wanted.items()}, where, options.text_column)
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: broken quoting ({error}). Double any quote inside a cell.") from error


def _find_header(lines: list[str], name: str, options: ReadOptions) -> tuple[int, dict[str, Any]]:
    """How many lines stand above the header, and the dialect in which it names the columns we need."""
    for above, line in enumerate(lines):
        # A lone column has no separator, so its commas and semicolons are text.
        for delimiter in [mark for mark in "\t;,|" if mark in line] or "\x1f":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if wanted_keys(map(normal_key, cells), options.text_column):
                return above, {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in line}
    first = next(line for line in lines if line.strip())
    raise missing_keys_error(f"{name}, header", re.split("[\t;,|]", first.strip()), options.text_column)


def _parquet(path: Path, options: ReadOptions) -> Iterator[Record]:
    from pyarrow import ArrowException, parquet

    try:
        rows = chain.from_iterable(batch.to_pylist() for batch in parquet.ParquetFile(path).iter_batches(1024))
        for number, row in enumerate(rows, 1):
            yield to_record(row, f"{path}, row {number}", options.text_column)
    except (ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Check that the file is whole.") from error


READERS: dict[str, Callable[[IO[str], str, ReadOptions], Iterator[Record]]] = {
    ".jsonl": _jsonl,
    ".ndjson": _jsonl,
    ".json": _json,
    ".csv": _table,
    ".tsv": _table,
}
