"""Where the data is: files, folders, a hub data set, or texts in memory."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data.formats import READERS, TEXT_SUFFIXES, ReadOptions, format_of, read_file
from sparsetext.data.records import Record, to_record

# One string is a path or a hub name. In a list, a Path is a file, a string is a text and a dict is a record.
DataLike = str | Path | Iterable[Any]
_SUFFIXES = (*TEXT_SUFFIXES, *READERS, ".parquet")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?")


class Location(str):
    """A string that is a path or a hub name even inside a list."""


class Corpus:
    """Records from all of a job's sources, in order. Making one checks that they exist."""

    def __init__(
        self,
        data: DataLike,
        encoding: str = "utf-8",
        text_column: str | None = None,
        split: str | None = None,
        held_out: bool = False,
    ) -> None:
        usual = ("validation", "valid", "dev", "test") if held_out else ("train",)
        self.options = ReadOptions(encoding, text_column, (split,) if split else usual, bool(split))
        self._sources: list[Any] = []  # a Path, a `datasets.Dataset`, or one record in memory
        names: dict[str, None] = {}
        alone = isinstance(data, str | Path | Mapping) or _is_dataset(data)
        items: Any = [Location(data) if isinstance(data, str) else data] if alone else data
        for item in items:
            located = isinstance(item, Location | Path)
            self._sources += self._find(item) if located else [_checked_text(item)]
            names[str(item) if located else "data in memory"] = None
        self.names = list(names)
        self.name = ", ".join(names) or "the data"
        self.on_disk = all(isinstance(source, Path) or _is_dataset(source) for source in self._sources)
        files = [source for source in self._sources if isinstance(source, Path)]
        self.size = sum(path.stat().st_size for path in files) if len(files) == len(self._sources) else None
        if next(self.records(), None) is None:
            raise self.empty_error()

    def empty_error(self) -> InputError:
        return InputError(f"{self.name} is empty: it holds no text to score or train on. Give data with more text.")

    def _find(self, location: str | Path) -> list[Any]:
        path = Path(location).expanduser()
        if path.is_dir():
            return _files_in(path)
        if path.is_file():
            if not path.stat().st_size:
                raise InputError(f"{path} is empty. Give a file that holds text.")
            return [path]
        if path.exists():
            raise InputError(f"{path} is a pipe or device, but data is read more than once. Save it to a file.")
        hub = isinstance(location, str) and _HUB_NAME.fullmatch(location)
        if not hub or format_of(path) in _SUFFIXES or path.parent.exists():
            raise InputError(f"{path} does not exist. Give a file, a folder, or a hub data set as owner/name[:config].")
        import datasets

        try:
            splits = datasets.load_dataset(hub[1], hub[2])
        except Exception as error:  # the hub client has no common base for its errors
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"{location} is no file, and did not load from the hub: {cause}. Check it.") from error
        return [splits[self.options.pick_split(splits, str(location))]]

    def records(self, on_bytes: Callable[[int], None] = lambda size: None) -> Iterator[Record]:
        for number, source in enumerate(self._sources, 1):
            if isinstance(source, Path):
                yield from read_file(source, self.options, on_bytes)
            elif _is_dataset(source):
                for row, raw in enumerate(source, 1):
                    yield to_record(raw, f"{self.name}, row {row}", self.options.text_column)
            else:
                yield to_record(source, f"item {number}", self.options.text_column)

    def fingerprint(self) -> str:
        """Changes with the content and the way it is read, but not with where it lies."""
        digest = hashlib.sha256(repr(self.options).encode())
        for source in self._sources:
            if isinstance(source, Path):
                with source.open("rb") as file:
                    digest.update(format_of(source).encode() + hashlib.file_digest(file, "sha256").digest())
            else:
                digest.update(ascii(source._fingerprint if _is_dataset(source) else source).encode())
        return digest.hexdigest()


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "_fingerprint")


def _checked_text(item: Any) -> Any:
    if isinstance(item, str) and re.fullmatch(r"\S{1,255}", item) and format_of(Path(item)) in _SUFFIXES:
        raise InputError(
            f"In a list a string is a text, but {item!r} looks like a file. Write Path({item!r}) or {{'text': ...}}."
        )
    return item


def _files_in(folder: Path) -> list[Path]:
    visible = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    files = [path for path in visible if format_of(path) in _SUFFIXES]
    if not files:
        raise InputError(f"{folder} holds no data files. These endings are read: {' '.join(_SUFFIXES)}, also with .gz.")
    if len(files) < len(visible):
        example = next(path for path in visible if format_of(path) not in _SUFFIXES)
        logger.warning("Left out %d files of unknown type, such as %s.", len(visible) - len(files), example)
    return files
