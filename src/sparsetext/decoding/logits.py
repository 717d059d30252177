"""A chunk of logits, as decoders read it."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.decoding.truncation import Softmax
from sparsetext.ops.backends.interface import working_dtype


class Logits:
    """[rows, vocabulary], and the work that decoders share on it. `context_of` gives the tokens before a row."""

    def __init__(self, values: Tensor, context_of: Callable[[int], Sequence[int]] = lambda row: ()) -> None:
        self.context_of = context_of
        self.values = values.to(working_dtype(values.dtype))
        self._top = self.values.amax(-1, keepdim=True)
        if not self._top.isfinite().all():
            raise InputError("The model's logits hold NaN or infinity. Check its weights, or use a wider precision.")
        self._softmaxes: dict[float, Softmax] = {}

    @cached_property
    def gaps(self) -> Tensor:
        return self.values - self._top

    @cached_property
    def best(self) -> Tensor:
        if self.values.is_cpu:  # NumPy's is vectorised
            return torch.from_numpy(self.values.detach().numpy().argmax(-1, keepdims=True))
        return self.values.argmax(-1, keepdim=True)

    def only_the_best(self) -> Tensor:
        return torch.zeros_like(self.values).scatter_(1, self.best, 1)

    def softmax(self, temperature: float) -> Softmax:
        if temperature not in self._softmaxes:
            self._softmaxes[temperature] = Softmax(self.gaps, temperature)
        return self._softmaxes[temperature]
