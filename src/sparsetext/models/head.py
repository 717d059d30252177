"""Putting off the output layer, so that its logits can be computed in chunks or never.

Whether a model's logits are just its output layer's result is not guessed from its config. The layer hands the model a
placeholder. If that comes out untouched, they are. If the model caps, scales or otherwise uses it, it turns into the
real logits on the spot.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from sparsetext.common.errors import InputError
from sparsetext.common.internals.pytorch import LazyTensor, count_of_changes, has_hooks, is_sharded
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import working_dtype


class DeferredLogits(LazyTensor):
    """`linear(hidden, weight, bias)`, not computed until something reads it."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None

    @staticmethod
    def __new__(cls, hidden: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> "DeferredLogits":
        return cls.described((*hidden.shape[:-1], len(weight)), dtype, hidden.device)

    def __init__(self, hidden: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.hidden, self.weight, self.bias = hidden, weight, bias
        self._state_then = self._state() if hidden.requires_grad or weight.requires_grad else None
        self._real: Tensor | None = None

    def _state(self) -> tuple[int, Tensor]:
        """A fused optimiser leaves the version as it is, so keep one value of every row too."""
        values = [self.weight[:, 0], *([] if self.bias is None else [self.bias])]
        return count_of_changes(self.weight), torch.cat([value.detach().nan_to_num() for value in values])

    def _is_stale(self) -> bool:
        if not self.weight.untyped_storage().size():
            return True
        if self._state_then is None:
            return False
        version, values = self._state()
        return version != self._state_then[0] or not torch.equal(values, self._state_then[1])

    def computed(self) -> Tensor:
        if self._real is None:
            if self._is_stale():
                raise InputError(
                    "These logits were never computed, and the output layer has since been updated or sharded. "
                    "Read `.logits` before the optimiser step, or call the model without labels."
                )
            with torch.set_grad_enabled(self.hidden.requires_grad or torch.is_grad_enabled()):
                self._real = _linear(self.hidden, self.weight, self.bias).to(self.dtype)
        return self._real

    @classmethod
    def __torch_function__(cls, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.float and is_untouched(args[0]):  # mixed precision widens every output of a model
            return cls(args[0].hidden, args[0].weight, args[0].bias, torch.float32)
        return super().__torch_function__(func, types, args, kwargs)


def _linear(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    hidden = hidden.to(weight.dtype)
    if torch.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad or bias is not None):
        return nn.functional.linear(hidden, weight, bias)
    with torch.autocast(hidden.device.type, enabled=False):
        logits = backend_for(hidden).product(hidden.flatten(0, -2), weight).view(*hidden.shape[:-1], len(weight))
    return logits if bias is None else logits.add_(bias)


def is_untouched(logits: Tensor) -> bool:
    return isinstance(logits, DeferredLogits) and logits._real is None


class _Deferral:
    """Stands in for an output layer's forward while any thread asks for it. Other threads get the usual result."""

    lock = threading.Lock()

    def __init__(self, head: nn.Linear) -> None:
        self.head = head
        self.wide_by_thread: dict[int, bool] = {}

    @cached_property
    def _widened(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = self.head.weight.detach(), self.head.bias
        wide = working_dtype(weight.dtype)
        return weight.to(wide), None if bias is None else bias.detach().to(wide)

    def __call__(self, hidden: Tensor) -> Tensor:
        wide = self.wide_by_thread.get(threading.get_ident())
        if wide is None:
            return nn.Linear.forward(self.head, hidden)
        weight, bias = self._widened if wide else (self.head.weight, self.head.bias)
        return DeferredLogits(hidden, weight, bias, weight.dtype)


@contextmanager
def deferred_head(model: PreTrainedModel, wide: bool = False) -> Iterator[None]:
    """Within this, a plain linear output layer returns DeferredLogits. Any other kind runs as usual.

    With `wide` they have at least 32 bits and no gradient. In 16 bits so many tie that a truncation keeps too many.
    """
    head = model.get_output_embeddings()
    thread = threading.get_ident()
    with _Deferral.lock:
        # An adapter, a quantiser, a hook or a shard of its own makes the layer more than its weight.
        is_plain = type(head) is nn.Linear and type(head.weight) is nn.Parameter and not has_hooks(head)
        deferral: Any = vars(head).setdefault("forward", _Deferral(head)) if is_plain else None
        entered = isinstance(deferral, _Deferral) and thread not in deferral.wide_by_thread
        if entered:
            deferral.wide_by_thread[thread] = wide
    try:
        yield
    finally:
        with _Deferral.lock:
            if entered:
                del deferral.wide_by_thread[thread]
                if not deferral.wide_by_thread:
                    del vars(head)["forward"]


def for_reading(model: PreTrainedModel) -> AbstractContextManager[None]:
    """A sharded weight is whole only inside the forward pass."""
    return nullcontext() if is_sharded(model) else deferred_head(model, wide=True)


def logits_at(logits: Tensor, row: int | slice, positions: Tensor | int) -> Tensor:
    """`logits[row, positions]`, computing no others."""
    if isinstance(logits, DeferredLogits) and is_untouched(logits):
        return _linear(logits.hidden[row, positions], logits.weight, logits.bias)
    return logits[row, positions]
