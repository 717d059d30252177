"""Which samples a model reads together."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from torch import Tensor

from sparsetext.data.examples import batched
from sparsetext.generation.sample import Generation
from sparsetext.generation.stepper import Stepper

# Samples are sorted by length only within so many batches, so that a long run finishes them nearly in order.
_BATCHES_SORTED_TOGETHER = 8

Prefix = tuple[int, ...]  # a prompt, and what has been written after it
Branch = list[Generation]  # samples of one prefix
_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


class Batch(NamedTuple):
    prefixes: tuple[Prefix, ...]
    room: int  # how many tokens may follow
    generations: list[Generation]
    is_continued: bool  # the next batch has the same prefixes

    def rows(self) -> list[int]:
        """Each generation's prefix."""
        row_of = {prefix: row for row, prefix in enumerate(self.prefixes)}
        return [row_of[_prefix(generation)] for generation in self.generations]


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def plan_batches(
    generations: Sequence[Generation],
    stepper: Stepper,
    size: int,
    room_of: Callable[[list[Generation]], int],
    most_samples: Callable[[int], float] = lambda length: math.inf,
) -> Iterator[Batch]:
    """A batch has up to `size` branches: samples of one prefix and one seed, which may well go on alike.

    `most_samples` gives a limit for the length of its longest prefix. The samples of one prefix lie in one batch or,
    if they are too many, in batches of their own.
    """
    size = size if stepper.reads_batches else 1
    by_prefix = {
        prefix: list(grouped(members, lambda generation: generation.history.seed).values())
        for prefix, members in grouped(generations, _prefix).items()
    }

    def fits(branches: list[Branch]) -> bool:
        longest = branches[-1][0]
        limit = most_samples(len(longest.prompt) + len(longest.tokens))
        return len(branches) <= size and sum(map(len, branches)) <= limit

    branch_count = sum(map(len, by_prefix.values()))
    window = max(size * _BATCHES_SORTED_TOGETHER * len(by_prefix) // max(branch_count, 1), 1)
    for neighbours in batched(by_prefix, window):
        for alike in grouped(sorted(neighbours, key=len), lambda prefix: stepper.reads_padding or len(prefix)).values():
            for branches in _packed((by_prefix[prefix] for prefix in alike), fits):
                prefixes = tuple(dict.fromkeys(_prefix(branch[0]) for branch in branches))
                room = room_of(list(chain(*branches)))
                parts = list(_packed(([branch] for branch in branches), fits))
                for part in parts:
                    yield Batch(prefixes, room, list(chain(*part)), is_continued=part is not parts[-1])


def _prefix(generation: Generation) -> Prefix:
    return (*generation.prompt, *generation.tokens)


def _packed(groups: Iterable[list[Branch]], fits: Callable[[list[Branch]], bool]) -> Iterator[list[Branch]]:
    """Neighbouring groups are joined for as long as they fit."""
    joined: list[Branch] = []
    for group in groups:
        if joined and not fits(joined + group):
            yield joined
            joined = []
        joined += group
    if joined:
        yield joined


class Prefiller:
    """It reads a batch's prefixes, and keeps them if the next batch has the same."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._kept: tuple[Stepper, Tensor] | None = None

    def start(self, batch: Batch) -> tuple[Stepper, Tensor]:
        """A stepper that has read the prefixes, and their logits."""
        stepper, logits = self._kept or self._read(batch)
        self._kept = (stepper.fork(), logits) if batch.is_continued and stepper.can_fork else None
        return stepper, logits

    def _read(self, batch: Batch) -> tuple[Stepper, Tensor]:
        stepper = self._stepper.fork()  # so that its cache goes when the batch ends
        return stepper, stepper.prefill(batch.prefixes, batch.room)
