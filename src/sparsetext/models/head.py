"""Putting off the output layer, so that its logits can be computed in chunks or never.

Whether a model's logits are just its output layer's result is not guessed from its config. The layer hands the model a
placeholder. If that comes out untouched, they are. If the model caps, scales or otherwise uses it, it turns into the
real logits on the spot.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from sparsetext.common.errors import InputError

_FEW_ROWS = range(8, 33)  # as in batched generation, where a CPU multiplies faster with the weight on the left
_DESCRIPTIONS = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "requires_grad", "is_cuda")),
    Tensor.size,
    Tensor.dim,
    Tensor.is_floating_point,
}


class DeferredLogits(Tensor):
    """`linear(hidden, weight, bias)`, not computed until something reads it."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None

    @staticmethod
    def __new__(cls, hidden: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> "DeferredLogits":
        return Tensor._make_wrapper_subclass(cls, (*hidden.shape[:-1], len(weight)), dtype=dtype, device=hidden.device)

    def __init__(self, hidden: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.hidden, self.weight, self.bias = hidden, weight, bias
        self._weight_version = weight._version
        self._real: Tensor | None = None

    def computed(self) -> Tensor:
        if self._real is None:
            if self.weight._version != self._weight_version or not self.weight.untyped_storage().size():
                raise InputError(
                    "These logits were never computed, and the output layer has since been updated or sharded. "
                    "Read `.logits` before the optimiser step, or call the model without labels."
                )
            with torch.set_grad_enabled(self.hidden.requires_grad or torch.is_grad_enabled()):
                self._real = _linear(self.hidden, self.weight, self.bias).to(self.dtype)
        return self._real

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DESCRIPTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        if func is Tensor.float and is_untouched(args[0]):  # mixed precision widens every output of a model
            return cls(args[0].hidden, args[0].weight, args[0].bias, torch.float32)
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, cls.computed, (args, kwargs or {}))
        return func(*args, **kwargs)


def _linear(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    hidden = hidden.to(weight.dtype)
    if hidden.is_cpu and bias is None and hidden.shape[:-1].numel() in _FEW_ROWS:
        return (weight @ hidden.flatten(0, -2).T).T.contiguous().view(*hidden.shape[:-1], -1)
    return nn.functional.linear(hidden, weight, bias)


def is_untouched(logits: Tensor) -> bool:
    return isinstance(logits, DeferredLogits) and logits._real is None


def is_sharded(model: nn.Module) -> bool:
    return any(getattr(module, "_is_fsdp_managed_module", False) for module in model.modules())


@contextmanager
def deferred_head(model: Any) -> Iterator[None]:
    """Within this, a plain linear output layer returns DeferredLogits. Any other kind runs as usual."""
    head = model.get_output_embeddings()
    # An adapter, a quantiser, a hook or a shard of its own makes the layer more than its weight.
    plain = type(head) is nn.Linear and type(head.weight) is nn.Parameter and "forward" not in vars(head)
    if not plain or head._forward_hooks or head._forward_pre_hooks or head._backward_hooks:
        yield
        return
    head.forward = lambda hidden: DeferredLogits(hidden, head.weight, head.bias, head.weight.dtype)
    try:
        yield
    finally:
        vars(head).pop("forward", None)


def logits_at(logits: Tensor, row: int, positions: Tensor) -> Tensor:
    """`logits[row, positions]`, computing no others."""
    if isinstance(logits, DeferredLogits) and is_untouched(logits):
        return _linear(logits.hidden[row, positions], logits.weight, logits.bias)
    return logits[row, positions]
