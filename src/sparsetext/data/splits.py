"""Which one of a source's splits is read."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data.reading import ReadOptions, normal_key

# The words by which `datasets` knows a split in the name of a file or folder.
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*")


def same_split(first: str, second: str) -> bool:
    return len({_WORDS.get(normal_key(name), normal_key(name)) for name in (first, second)}) == 1


def pick_split(available: Iterable[str], options: ReadOptions, where: str) -> str:
    names = list(available)
    wanted = [options.split] if options.split else ["validation", "test"] if options.held_out else ["train"]
    for split in wanted:
        exact = [name for name in names if normal_key(name) == normal_key(split)]
        if found := exact or [name for name in names if same_split(name, split)]:
            return found[0]
    if len(names) == 1 and not options.split:
        return names[0]
    raise InputError(f"{where} has no split {wanted[0]!r}. Choose one with --split: {', '.join(names)}.")


def splits_in_name(name: str) -> set[str]:
    if shard := _SHARD.fullmatch(name):
        return splits_in_name(shard[1]) if normal_key(shard[1]) in _WORDS else {shard[1]}
    return {_WORDS[word] for word in re.split("[-._ 0-9]", name.lower()) if word in _WORDS}


def one_split_of(folder: Path, files: list[Path], options: ReadOptions) -> tuple[list[Path], str | None]:
    """The files to read, and their split. A folder's name counts before a file's."""
    groups, unnamed = defaultdict[str, list[Path]](list), list[Path]()
    for path in files:
        found = next(filter(None, map(splits_in_name, path.relative_to(folder).parts)), None)
        if found and len(found) > 1:
            raise InputError(f"{path} is named for both {' and '.join(sorted(found))}. Rename it, or list the files.")
        (groups[found.pop()] if found else unnamed).append(path)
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
