"""What a decoder returns: distributions that give what scoring needs, and are built in full only on demand."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsetext.ops.backends import backend_for, summarise
from sparsetext.ops.backends.interface import Draws
from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.distribution import Distribution


class Query(NamedTuple):
    """What scoring asks of every decoder on one chunk."""

    tokens: Tensor  # [rows, any]; the first is the reference token
    best: Tensor  # [rows, 1]: the first of the best logits


class Answer(NamedTuple):
    probabilities: Tensor  # of the tokens
    is_likeliest: Tensor  # [rows]: the reference token is the first of the most probable
    squares: Tensor  # [rows]: the sum of all squared probabilities
    support: Tensor  # [rows]


class Rows:
    """One distribution over the vocabulary for each row of a chunk of logits."""

    dense: Tensor  # [rows, vocabulary]. It may be shared with other decoders: do not write to it

    def __init__(self, dense: Tensor, scores: Tensor | None = None) -> None:
        self.dense = dense
        if scores is not None:
            self.scores = scores

    @cached_property
    def scores(self) -> Tensor:
        """The logits that the next step of a chain gets. A truncation leaves those that it keeps as they were."""
        least = torch.finfo(self.dense.dtype).tiny  # a CPU takes the logarithm of 0 ten times as slowly
        return self.dense.clamp(min=least).log_().masked_fill_(self.dense == 0, -math.inf)

    def answer(self, query: Query) -> Answer:
        peak, squares, support = backend_for(self.dense).summaries(self.dense)
        best = query.best
        overruled = self.dense.gather(1, best)[:, 0] < peak
        if overruled.any():
            best = best.index_put((overruled,), self.dense[overruled].argmax(-1, keepdim=True))
        return Answer(self.dense.gather(1, query.tokens), best[:, 0] == query.tokens[:, 0], squares, support)

    def draw(self, uniform: Tensor) -> Draws:
        """Where each row's cumulative distribution reaches its `uniform`, which is NaN for an invalid row."""
        if not backend_for(self.dense).ON_HOST:
            return Draws.of(*SparseRows(Layout(), self.dense, uniform[:, None]).draw(uniform).tolist())
        draws = [_draw_from(*row) for row in zip(self.dense.detach().numpy(), uniform.tolist(), strict=True)]
        return Draws.of(*map(list, zip(*draws, strict=True)))

    def race(self, keys: Tensor, tokens: Tensor) -> Draws:
        """A Gumbel-max draw. Under one key, two distributions that are alike mostly give one token."""
        return backend_for(self.dense).race(self.dense, keys, tokens)


def _draw_from(p: np.ndarray, uniform: float) -> tuple[int, float, int]:
    """The token, its probability and the support. Only the support is summed, which on a CPU saves most of the time."""
    support = np.flatnonzero(p > 0)
    if math.isnan(uniform) or not len(support):
        return -1, math.nan, 0
    running = p[support].cumsum(dtype=np.float64)
    token = support[running.searchsorted(uniform * running[-1])]
    return token, float(p[token]), len(support)


@dataclass(eq=False)
class BestOnly(Rows):
    logits: Tensor
    best: Tensor

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        return self.logits.new_zeros(self.logits.shape).scatter_(1, self.best, 1)

    def answer(self, query: Query) -> Answer:
        is_best = query.tokens == self.best
        ones = self.best.new_ones(len(self.best))
        return Answer(is_best.to(self.logits.dtype), is_best[:, 0], ones, ones)


@dataclass(eq=False)
class Narrow(Rows):
    """Distributions over some `columns` of rows that are `width` wide. A column that is repeated has 0 again."""

    rows: Rows
    columns: Tensor
    width: int

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        p = self.rows.dense
        return p.new_zeros(len(p), self.width).scatter_add_(1, self.columns, p)

    def draw(self, uniform: Tensor) -> Draws:
        draws = self.rows.draw(uniform)
        columns = self.columns.numpy()[np.arange(len(uniform)), draws.tokens]
        return draws._replace(tokens=np.where(draws.tokens < 0, -1, columns))

    def race(self, keys: Tensor, tokens: Tensor) -> Draws:
        return self.rows.race(keys, tokens.expand(len(keys), -1).gather(1, self.columns))


@dataclass(eq=False)
class NativeRows(Rows):
    native: Distribution
    logits: Tensor

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        return self.native.probabilities(self.logits)

    def answer(self, query: Query) -> Answer:
        solved = self.native.solve(self.logits)
        _, squares, support = summarise(solved)
        return Answer(solved.prob(query.tokens), query.best[:, 0] == query.tokens[:, 0], squares, support)

    def draw(self, uniform: Tensor) -> Draws:
        return backend_for(self.logits).draw(self.logits.contiguous(), self.native, uniform)
