"""A chunk of logits, as decoders read it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.decoding import truncation
from sparsetext.decoding.bands import Chunk, Softmax
from sparsetext.decoding.rows import BestOnly, Rows
from sparsetext.ops.backends.interface import working_dtype

NOT_FINITE = "The model's logits hold NaN or infinity. Check its weights, or use a wider precision."


class Logits:
    """[rows, vocabulary], and the work that decoders share on it. `context_of` gives the tokens before a row."""

    def __init__(
        self, values: Tensor, context_of: Callable[[int], Sequence[int]] = lambda row: (), check: bool = True
    ) -> None:
        self.context_of = context_of
        self.values = values.to(working_dtype(values.dtype))
        self._chunk = Chunk(self.values, self.values.amax(-1, keepdim=True))
        self.is_valid = self._chunk.top[:, 0].isfinite()
        if check and not self.is_valid.all():  # it waits for the device
            raise InputError(NOT_FINITE)
        self._softmaxes: dict[float, Softmax] = {}

    @cached_property
    def best(self) -> Tensor:
        if self.values.is_cpu:  # NumPy's is vectorised
            return torch.from_numpy(self.values.detach().numpy().argmax(-1, keepdims=True))
        return self.values.argmax(-1, keepdim=True)

    def only_the_best(self) -> Rows:
        return BestOnly(self.values, self.best)

    def softmax(self, temperature: float) -> Softmax:
        """A sweep takes other temperatures one after another, so only the last is kept beside 1."""
        if temperature not in self._softmaxes:
            self._softmaxes = {kept: softmax for kept, softmax in self._softmaxes.items() if kept == 1}
            self._softmaxes[temperature] = Softmax(self._chunk, temperature)
        return self._softmaxes[temperature]

    def truncated(self, rule: str, value: Any, temperature: float = 1.0) -> Rows:
        """By the function of that name in `truncation`."""
        return getattr(truncation, rule)(self.softmax(temperature), value)
