"""Opening a text file, and saying what is wrong with one."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sparsetext.common.errors import InputError


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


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
    with explained(str(path), encoding), _CountedFile(path) as raw:
        raw.on_bytes = on_bytes
        stream: Any = io.BufferedReader(raw)
        yield io.TextIOWrapper(gzip.GzipFile(fileobj=stream) if path.suffix.lower() == ".gz" else stream, codec)


@contextmanager
def explained(name: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise not_text(name, encoding) from error
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name}: {cause}. Check the path, and that the file is whole.") from error


def not_text(name: str, encoding: str) -> InputError:
    return InputError(
        f"{name} is not {encoding.upper()} text. Name its encoding with --encoding (Windows often saves cp1252 or "
        "utf-16), or save it as UTF-8."
    )


def bad_json(name: str, line: int, error: Exception) -> InputError:
    cause = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
    return InputError(f"{name}, line {line}: not valid JSON ({cause}). Repair or remove it.")


def json_lines(lines: Iterable[str], name: str) -> Iterator[tuple[Any, str]]:
    """Each value, and where it stands."""
    for number, line in enumerate(lines, 1):
        if line := line.strip().lstrip("\ufeff"):  # files joined end to end keep their marks
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                if line == "[":
                    raise InputError(f"{name} holds one JSON list, not JSON Lines. End its name in .json.") from error
                raise bad_json(name, number, error) from error
            yield value, f"{name}, line {number}"
