"""A distribution for each row of a chunk of logits, as lists of tokens on the logits' device."""

# Checkpoints carry a copy of this file, so it imports nothing but torch and the standard library.
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 128


def longest_lists(shape: torch.Size) -> int:
    """Rows with more entries than this in all are *wide*. They stay whole, as lists would cost more than they save."""
    return shape.numel() // 4


class Layout:
    """Whole rows, [rows, classes]. Code that reduces and spreads only through this also works on lists."""

    def sum(self, values: Tensor) -> Tensor:
        return self._reduced(values, torch.sum, 0)

    def max(self, values: Tensor) -> Tensor:
        return self._reduced(values, torch.amax, -math.inf)

    def spread(self, of_rows: Tensor) -> Tensor:
        return of_rows

    def first_entries(self, values: Tensor) -> Tensor:
        """Where each row starts in the flattened values, and where the last one ends."""
        return torch.arange(len(values) + 1, device=values.device) * values.shape[1]

    def find(self, tokens: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Where `tokens`, [rows, any], lie in the flattened values, and whether they are there at all."""
        return self.first_entries(values)[:-1, None] + tokens, torch.ones_like(tokens, dtype=torch.bool)

    def dense(self, values: Tensor, invalid: Tensor, spare: Tensor | None = None) -> Tensor:
        """[rows, classes], with NaN in the invalid ones. It may be written into `spare`."""
        return values.masked_fill_(invalid, math.nan)

    def draw(self, p: Tensor, uniform: Tensor) -> Tensor:
        return _invert(p, uniform)[0]

    def _reduced(self, values: Tensor, reduce: Callable[..., Tensor], neutral: float) -> Tensor:
        return reduce(values, -1, keepdim=True)


class Lists(Layout):
    """Supports differ a thousandfold between rows, so each row takes as many blocks as it needs: [blocks, BLOCK].

    A row's `tokens` rise, and the last token of the vocabulary fills up its blocks, with value 0. `starts` has each
    row's first block, and then the first of the blocks that no row needs.
    """

    def __init__(self, starts: Tensor, tokens: Tensor, shape: torch.Size) -> None:
        self.starts = starts
        self.tokens = tokens
        self.shape = shape
        self._blocks = torch.arange(len(tokens), device=tokens.device)
        self.owners = torch.searchsorted(starts[1:], self._blocks, right=True).clamp_(max=shape[0] - 1)

    @cached_property
    def places(self) -> Tensor:
        """Of the tokens, in the flattened logits."""
        return self.tokens + self.owners[:, None] * self.shape[1]

    def spread(self, of_rows: Tensor) -> Tensor:
        return of_rows[self.owners]

    def first_entries(self, values: Tensor) -> Tensor:
        return self.starts * BLOCK

    def find(self, tokens: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        wanted = tokens + torch.arange(len(tokens), device=tokens.device)[:, None] * self.shape[1]
        entries = torch.searchsorted(self.places.view(-1), wanted).clamp_(max=self.tokens.numel() - 1)
        return entries, self.places.take(entries) == wanted

    def dense(self, values: Tensor, invalid: Tensor, spare: Tensor | None = None) -> Tensor:
        result = (values.new_empty(self.shape) if spare is None else spare).copy_(torch.where(invalid, math.nan, 0))
        # Padding adds zeros, so the order of the additions does not matter.
        return result.view(-1).scatter_add_(0, self.places.view(-1), values.view(-1)).view(self.shape)

    def draw(self, p: Tensor, uniform: Tensor) -> Tensor:
        """A block by its mass, and then a token in it."""
        number, fraction = _invert(self._by_row(p.sum(-1, dtype=uniform.dtype), 0), uniform)
        block = (self.starts[:-1, None] + number).clamp_(max=len(p) - 1)[:, 0]
        return self.tokens[block].gather(1, _invert(p[block], fraction)[0]).long()

    def _reduced(self, values: Tensor, reduce: Callable[..., Tensor], neutral: float) -> Tensor:
        return reduce(self._by_row(reduce(values, -1), neutral), -1, keepdim=True)

    def _by_row(self, of_blocks: Tensor, neutral: float) -> Tensor:
        """A table, as atomic additions would differ from run to run."""
        table = of_blocks.new_full((self.shape[0] * -(-self.shape[1] // BLOCK) + 1,), neutral)
        return table.scatter(0, self._slots, of_blocks)[:-1].view(self.shape[0], -1)

    @cached_property
    def _slots(self) -> Tensor:
        most = -(-self.shape[1] // BLOCK)
        slots = self.owners * most + self._blocks - self.starts[self.owners]
        return slots.where(self._blocks < self.starts[-1], self.shape[0] * most)


class SparseRows(NamedTuple):
    """What every solver returns."""

    layout: Layout
    probabilities: Tensor  # in the layout, float32 or better. A listed token may have 0
    top: Tensor  # [rows, 1]: the best logit. It is not finite in an invalid row, whose probabilities mean nothing

    def prob(self, tokens: Tensor) -> Tensor:
        """Of `tokens`, [rows, any]."""
        entries, is_listed = self.layout.find(tokens, self.probabilities)
        return self.probabilities.reshape(-1).gather(0, entries.view(-1)).view(entries.shape).where(is_listed, 0)

    def dense(self) -> Tensor:
        return self.layout.dense(self.probabilities, ~self.top.isfinite())

    def draw(self, uniform: Tensor) -> Tensor:
        """[3, rows]: the token where the cumulative sum reaches `uniform` (-1 if invalid), its share, the support."""
        tokens = self.layout.draw(self.probabilities, uniform[:, None])
        drawn = tokens.where(self.top.isfinite(), -1), self.prob(tokens), self.layout.sum(self.probabilities > 0)
        return torch.stack([column[:, 0].to(uniform.dtype) for column in drawn])


def _invert(weights: Tensor, fraction: Tensor) -> tuple[Tensor, Tensor]:
    """The entry where each row's running sum reaches `fraction` of the whole, and how far into that entry."""
    # A parallel scan can drift upwards across zeros, so those are ruled out explicitly.
    running = weights.cumsum(-1, dtype=fraction.dtype).masked_fill_(weights == 0, -1)
    goal = fraction * running.amax(-1, keepdim=True)
    entry = (running >= goal).view(torch.uint8).argmax(-1, keepdim=True)
    return entry, (1 - (running.gather(1, entry) - goal) / weights.gather(1, entry)).clamp_(0, 1)
