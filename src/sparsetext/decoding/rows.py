"""What a decoder returns: distributions that give what scoring needs, and are built in full only on demand."""

from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from sparsetext.ops.backends import backend_for, summarise
from sparsetext.ops.backends.interface import Draws
from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.distribution import Distribution


class Query(NamedTuple):
    """What scoring asks of every decoder on one chunk."""

    tokens: Tensor  # [rows, any]; the first is the true one
    best: Tensor  # [rows, 1]: the first of the best logits


class Answer(NamedTuple):
    probabilities: Tensor  # of the tokens
    is_likeliest: Tensor  # [rows]: the true token is the first of the most probable
    squares: Tensor  # [rows]: the sum of all squared probabilities
    support: Tensor  # [rows]


class Rows:
    """One distribution over the vocabulary for each row of a chunk of logits."""

    dense: Tensor  # [rows, vocabulary]. It may be shared with other decoders: do not write to it

    def __init__(self, dense: Tensor) -> None:
        self.dense = dense

    def answer(self, query: Query) -> Answer:
        (peak, squares, support), best = backend_for(self.dense).summaries(self.dense), query.best
        overruled = self.dense.gather(1, best)[:, 0] < peak
        if overruled.any():
            best = best.index_put((overruled,), self.dense[overruled].argmax(-1, keepdim=True))
        return Answer(self.dense.gather(1, query.tokens), best[:, 0] == query.tokens[:, 0], squares, support)

    def draw(self, uniform: Tensor) -> Draws:
        """Where each row's cumulative distribution reaches its `uniform`, which is NaN for an invalid row."""
        return Draws.of(*SparseRows(Layout(), self.dense, uniform[:, None]).draw(uniform).tolist())


class BestOnly(Rows):
    def __init__(self, logits: Tensor, best: Tensor) -> None:
        self._logits, self._best = logits, best

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        return self._logits.new_zeros(self._logits.shape).scatter_(1, self._best, 1)

    def answer(self, query: Query) -> Answer:
        is_best, ones = query.tokens == self._best, self._best.new_ones(len(self._best))
        return Answer(is_best.to(self._logits.dtype), is_best[:, 0], ones, ones)


class NativeRows(Rows):
    def __init__(self, native: Distribution, logits: Tensor) -> None:
        self._native, self._logits = native, logits

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        return self._native.probabilities(self._logits)

    def answer(self, query: Query) -> Answer:
        solved = self._native.solve(self._logits)
        _, squares, support = summarise(solved)
        return Answer(solved.prob(query.tokens), query.best[:, 0] == query.tokens[:, 0], squares, support)

    def draw(self, uniform: Tensor) -> Draws:
        return backend_for(self._logits).draw(self._logits.contiguous(), self._native, uniform)
