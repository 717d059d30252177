"""A way to read a batch's prompts that skips what they share, such as worked examples, and most of their padding."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

_COST_OF_A_PASS = 64  # in tokens
_MOST_PADDING = 0.1  # of a pass's tokens, beyond that cost


class Reading(NamedTuple):
    shared: Sequence[int]  # the start of all prompts
    groups: list[list[list[int]]]  # the rest of each, in order. A group is one pass, and is padded on the right
    lengths: list[int]  # of the prompts

    @classmethod
    def of(cls, prompts: Sequence[Sequence[int]]) -> "Reading":
        """It saves most where they come shortest first."""
        shared = common_length([prompt[:-1] for prompt in prompts])
        groups: list[list[Sequence[int]]] = [[]]
        for prompt in prompts:
            if groups[-1] and not _are_alike([*groups[-1], prompt[shared:]]):
                groups.append([])
            groups[-1].append(prompt[shared:])
        return cls(prompts[0][:shared], list(map(_padded, groups)), list(map(len, prompts)))

    @property
    def is_worth_it(self) -> bool:
        """Beside one pass over all, and with the pass that then reads each prompt's last token."""
        passes = [len(self.shared), *(len(group) * len(group[0]) for group in self.groups)]
        cost = sum(passes) + _COST_OF_A_PASS * (len(passes) + 1)
        return cost < len(self.lengths) * max(self.lengths)


def common_length(sequences: Sequence[Sequence[int]]) -> int:
    """Of the start that they all have."""
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


def _are_alike(rests: Sequence[Sequence[int]]) -> bool:
    tokens = sum(map(len, rests))
    padding = len(rests) * max(map(len, rests)) - tokens
    return padding <= _COST_OF_A_PASS + _MOST_PADDING * tokens


def _padded(rests: Sequence[Sequence[int]]) -> list[list[int]]:
    width = max(1, *map(len, rests))
    return [[*rest, *[0] * (width - len(rest))] for rest in rests]
