"""What a model reads in one row, and batches of them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

_Item = TypeVar("_Item")


class Example(NamedTuple):
    tokens: list[int]
    spans: list[list[int]]  # [start, end) of the tokens that are trained on and scored
    is_reply: bool = False  # the spans are completions or assistant turns, not running text

    def scored_positions(self) -> list[int]:
        return [position for start, end in self.spans for position in range(start, end)]

    def scored_count(self) -> int:
        return sum(end - start for start, end in self.spans)

    def cut(self, length: int) -> "Example":
        spans = [[start, min(end, length)] for start, end in self.spans if start < length]
        return Example(self.tokens[:length], spans, self.is_reply)


def collate(examples: Sequence[Example]) -> dict[str, Tensor]:
    """Padded on the right and masked by position, so an end-of-text token that doubles as padding is still learned."""
    tokens = torch.zeros(len(examples), max(len(example.tokens) for example in examples), dtype=torch.int64)
    mask = torch.zeros_like(tokens)
    labels = torch.full_like(tokens, -100)
    for row, example in enumerate(examples):
        tokens[row, : len(example.tokens)] = torch.tensor(example.tokens)
        mask[row, : len(example.tokens)] = 1
        for start, end in example.spans:
            labels[row, start:end] = tokens[row, start:end]
    return {"input_ids": tokens, "attention_mask": mask, "labels": labels}


def batched(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
