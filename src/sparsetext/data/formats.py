"""One reader per file format. Each yields raw records, with the file and line of each."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.data import personachat, values
from sparsetext.data.files import bad_json, explained, format_of, json_lines, not_text, open_text
from sparsetext.data.reading import Findings, ReadOptions, pick_split
from sparsetext.data.records import CHUNK, Document
from sparsetext.data.tables import read_table

Raws = Iterator[tuple[Any, str]]  # what a parser gave, and where it stands

_ELEMENT = re.compile(r"[^\s,]")
_DECODER = json.JSONDecoder()
TEXT_SUFFIXES = (".txt", ".text", ".raw", ".md", ".rst", ".tokens")


def read_file(path: Path, options: ReadOptions, findings: Findings) -> Raws:
    if format_of(path) == ".parquet":
        yield from _parquet(path)
        findings.on_bytes(path.stat().st_size)
        return
    with open_text(path, options.encoding, findings.on_bytes) as file:
        yield from _READERS.get(format_of(path), _text)(file, str(path), options, findings)


def arrow_rows(rows: Iterable[dict[str, JsonValue]], name: str) -> Raws:
    for number, row in enumerate(rows, 1):
        yield {key: values.without_nulls(value) for key, value in row.items()}, f"{name}, row {number}"


def _text(file: IO[str], name: str, options: ReadOptions, findings: Findings) -> Raws:
    start = file.read(CHUNK)
    if "\0" in start:
        raise not_text(name, options.encoding)
    if (above := personachat.lines_above_parlai(start)) is not None:
        lines = chain(io.StringIO(start + file.readline()), file)
        yield from ((dialogue, dialogue.where) for dialogue in personachat.read_parlai(lines, above, name, findings))
        return

    def chunks() -> Iterator[str]:
        yield start
        with explained(name, options.encoding):  # this runs in the consumer, outside `open_text`'s own guard
            yield from iter(lambda: file.read(CHUNK), "")

    yield Document(chunks()), name


def _json(file: IO[str], name: str, options: ReadOptions, findings: Findings) -> Raws:
    text = file.read()
    try:
        whole = json.loads(text) if text.strip() else []
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") != "Extra data":
            raise bad_json(name, getattr(error, "lineno", 1), error) from error
        yield from json_lines(io.StringIO(text), name)
        return
    if isinstance(whole, list):
        yield from zip(whole, (f"{name}, line {line}" for line in _element_lines(text)), strict=False)
    elif options.layout_of(values.keyed(whole, name)):
        yield whole, name
    elif splits := [key for key, value in whole.items() if isinstance(value, list)]:
        split = pick_split(splits, options, name)
        findings.splits.add(split)
        yield from ((item, f"{name}, record {number} of {split!r}") for number, item in enumerate(whole[split], 1))
    else:
        raise options.no_layout_error(name, whole)


def _element_lines(array: str) -> Iterator[int]:
    """The line on which each element of a valid JSON array starts."""
    line = 1
    start = 0
    end = array.index("[") + 1
    while element := _ELEMENT.search(array, end):
        line += array.count("\n", start, element.start())
        start = element.start()
        yield line
        _, end = _DECODER.raw_decode(array, start)


def _parquet(path: Path) -> Raws:
    from pyarrow import ArrowException, parquet

    try:
        batches = parquet.ParquetFile(path).iter_batches(1024)
        yield from arrow_rows(chain.from_iterable(batch.to_pylist() for batch in batches), str(path))
    except (ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Check that the file is whole.") from error


_READERS: dict[str, Callable[[IO[str], str, ReadOptions, Findings], Raws]] = {
    **dict.fromkeys((".jsonl", ".ndjson"), lambda file, name, *_: json_lines(file, name)),
    ".json": _json,
    ".csv": read_table,
    ".tsv": read_table,
}
RECORD_SUFFIXES = (*_READERS, ".parquet")
