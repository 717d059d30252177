"""Telling the user what was left out of the data."""

from collections.abc import Collection, Mapping

from sparsetext.common.terminal import logger

_MOST_NAMES = 8


def note_unused(name: str, keys: Collection[str]) -> None:
    if keys:
        logger.warning("Unused in %s: %s.", name, some_of([repr(key[:40]) for key in sorted(keys)]))


def counted(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in counts.items())


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
