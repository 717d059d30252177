"""Where the data is: files, folders, a hub data set, or texts in memory."""

import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import tee
from pathlib import Path
from typing import Any

from sparsetext.common.errors import InputError, first_line
from sparsetext.common.internals.huggingface import fingerprint_of
from sparsetext.common.terminal import logger
from sparsetext.data.files import format_of
from sparsetext.data.formats import RECORD_SUFFIXES, TEXT_SUFFIXES, Raws, arrow_rows, read_file
from sparsetext.data.reading import LAYOUTS, Findings, ReadOptions, pick_split, same_split, splits_in_name
from sparsetext.data.records import Document, Record, to_record

# One string is a path or a hub name. In a list, a Path is a file, a string is a text and a dict is a record.
DataLike = str | Path | Iterable[object]
_SUFFIXES = (*TEXT_SUFFIXES, *RECORD_SUFFIXES)
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?")
_ABOUT_A_DATA_SET = "readme.md", "dataset_info.json", "dataset_infos.json", "dataset_dict.json"
_IN_MEMORY = "data in memory"


class Location(str):
    """A string that is a path or a hub name even inside a list."""


class _Stream:
    """An iterator that can be read from its start again. It is taken only as far as someone reads."""

    def __init__(self, items: Iterable[object]) -> None:
        self._start = tee(items, 1)[0]

    def __iter__(self) -> Iterator[object]:
        return copy(self._start)


class Corpus:
    """Records from all of a job's sources, in order. Making one checks that they exist and can be read as asked."""

    def __init__(self, data: DataLike, options: ReadOptions = ReadOptions(), second: bool = False) -> None:  # noqa: B008
        """A `second` corpus shares the options of another, and may have no use for some."""
        self.options = options
        self.splits: set[str] = set()
        self._sources: list[Any] = []  # a Path, a data set, a stream, or one record in memory
        names: dict[str, None] = {}
        for item in _listed(data):
            located = isinstance(item, Location | Path)
            self._sources += self._find(item) if located else [self._in_memory(item)]
            names[str(item) if located else _IN_MEMORY] = None
        self.names = list(names)
        self.name = ", ".join(names) or "the data"
        self.files = [source for source in self._sources if isinstance(source, Path)]
        self.on_disk = all(isinstance(source, Path) or _is_a("Dataset", source) for source in self._sources)
        self.size = sum(path.stat().st_size for path in self.files) if len(self.files) == len(self._sources) else None
        findings = Findings()
        if (first := next(self.raw_records(findings), None)) is None:
            raise self.empty_error()
        is_text = options.layouts != LAYOUTS or isinstance(to_record(*first, options, findings), Document)
        if options.separator is not None and not is_text and not second:
            raise InputError(f"--separator joins plain texts, and {self.name} holds replies. Drop it.")
        self._check_split(self.splits | findings.splits)

    def empty_error(self) -> InputError:
        return InputError(f"{self.name} is empty: it holds no text to score or train on. Give data with more text.")

    def _check_split(self, available: set[str]) -> None:
        """Data without splits goes by its name, or is all 'train', as in `datasets`."""
        named = {split for name in self.names for split in splits_in_name(Path(name).name)}
        named |= {str(source.split) for source in self._sources if getattr(source, "features", None) and source.split}
        asked = self.options.split
        if asked and not available and not any(same_split(asked, split) for split in named or {"train"}):
            raise InputError(f"{self.name} has no split {asked!r}, nor any other to choose from. Drop --split.")

    def _in_memory(self, item: Any) -> object:
        if _is_a("DatasetDict", item) or _is_a("IterableDatasetDict", item):
            return self._one_split(item, "The data set")
        if isinstance(item, str) and re.fullmatch(r"\S{1,255}", item) and format_of(Path(item)) in _SUFFIXES:
            raise InputError(
                f"In a list a string is a text, but {item!r} looks like a file. Write Path({item!r}) or "
                "{'text': ...}."
            )
        return item

    def _one_split(self, splits: Mapping[str, object], name: str) -> object:
        split = pick_split(splits, self.options, name)
        self.splits.add(split)
        return splits[split]

    def _find(self, location: str | Path) -> Sequence[object]:
        path = Path(location).expanduser()
        if path.is_dir():
            files, split = _one_split_of(path, _files_in(path), self.options)
            self.splits.update([split] if split else [])
            return files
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
            raise InputError(
                f"{location} is no file, and did not load from the hub: {first_line(error)}. Check it."
            ) from error
        return [self._one_split(splits, str(location))]

    def raw_records(self, findings: Findings) -> Raws:
        return self._read(self._sources, findings)

    def _read(self, sources: Iterable[Any], findings: Findings) -> Raws:
        for number, source in enumerate(sources, 1):
            if isinstance(source, Path):
                yield from read_file(source, self.options, findings)
            elif _is_a("Dataset", source) or _is_a("IterableDataset", source):
                yield from arrow_rows(source, self.name)
            elif isinstance(source, _Stream):
                yield from self._read(map(self._in_memory, source), findings)
            else:
                yield source, f"item {number}"

    def records(self, findings: Findings | None = None) -> Iterator[Record]:
        findings = findings or Findings()
        records = (to_record(raw, where, self.options, findings) for raw, where in self.raw_records(findings))
        return (record for record in records if record is not None)

    def fingerprint(self) -> str:
        """Of data on disk. It changes with the content and the way it is read, but not with where it lies."""
        digest = hashlib.sha256(ascii(self.options).encode())
        for source in self._sources:
            if isinstance(source, Path):
                with source.open("rb") as file:
                    digest.update(format_of(source).encode() + hashlib.file_digest(file, "sha256").digest())
            else:
                digest.update(fingerprint_of(source).encode())
        return digest.hexdigest()


def _is_a(kind: str, value: object, library: str = "datasets") -> bool:
    """Without importing the library, which is slow, for those who have not."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _listed(data: Any) -> Iterable[Any]:
    if isinstance(data, str):
        return [Location(data)]
    if isinstance(data, Path | Mapping) or _is_a("Dataset", data) or _is_a("IterableDataset", data):
        return [data]
    if _is_a("DataFrame", data, "pandas"):  # iterating it gives the column names
        return list(data.astype(object).where(data.notna(), None).to_dict("records"))
    if isinstance(data, Sequence):
        return data
    stream = _Stream(data)
    return stream if isinstance(next(iter(stream), None), Path) else [stream]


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
    data = [path for path in files if path.name.lower() not in _ABOUT_A_DATA_SET]
    # Among other documents a README is one of them.
    return data if any(format_of(path) in RECORD_SUFFIXES or splits_in_name(path.name) for path in data) else files


def _one_split_of(folder: Path, files: list[Path], options: ReadOptions) -> tuple[list[Path], str | None]:
    """The files to read, and their split. A folder's name counts before a file's."""
    groups = defaultdict[str, list[Path]](list)
    unnamed: list[Path] = []
    for path in files:
        splits = next(filter(None, map(splits_in_name, path.relative_to(folder).parts)), None)
        if splits and len(splits) > 1:
            raise InputError(f"{path} is named for both {' and '.join(sorted(splits))}. Rename it, or list the files.")
        (groups[splits.pop()] if splits else unnamed).append(path)
    if not groups:
        return files, None
    if unnamed and "train" not in groups:
        named = next(iter(groups.values()))[0]
        raise InputError(
            f"In {folder}, {named.name} is named like a split and {unnamed[0].name} is not, so it is unclear what to "
            "read. Rename one, or list the files with --data."
        )
    if unnamed:
        logger.warning("Left out %d files that belong to no split, such as %s.", len(unnamed), unnamed[0])
    split = pick_split(groups, options, str(folder))
    return groups[split], split
