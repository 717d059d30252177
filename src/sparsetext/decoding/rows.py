"""What a decoder returns: distributions that are asked, and are made whole only for whoever needs that."""

from collections.abc import Callable
from functools import cached_property

from torch import Tensor

from sparsetext.ops.backends import backend_for, portable
from sparsetext.ops.backends.interface import Draws, RowSummaries
from sparsetext.ops.distribution import Distribution


class Rows:
    """One distribution over the vocabulary for each row of a chunk of logits."""

    def __init__(self, make: Callable[[], Tensor]) -> None:
        self._make = make

    @cached_property
    def dense(self) -> Tensor:
        """[rows, vocabulary]. It may be shared with other decoders: do not write to it."""
        return self._make()

    def probabilities_of(self, tokens: Tensor) -> Tensor:
        """Both are [rows, any]."""
        return self.dense.gather(1, tokens)

    def summaries(self) -> RowSummaries:
        return backend_for(self.dense).summaries(self.dense)

    def draw(self, uniform: Tensor) -> Draws:
        """Where each row's cumulative distribution reaches its `uniform`."""
        return portable.draw_from(self.dense, uniform)


class NativeRows(Rows):
    def __init__(self, native: Distribution, logits: Tensor) -> None:
        super().__init__(lambda: native.probabilities(logits))
        self._native, self._logits = native, logits

    def draw(self, uniform: Tensor) -> Draws:
        return backend_for(self._logits).draw(self._logits.contiguous(), self._native.row_map, uniform)
