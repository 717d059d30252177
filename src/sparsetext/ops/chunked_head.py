"""Any sum over rows of logits, with its gradients, holding only a chunk of logits at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparsetext.ops.backends.interface import working_dtype
from sparsetext.ops.linear_loss import forward_operand, product_dtype

_ROWS = 256

# From (a chunk's logits, its row numbers) to a scalar that ignores any shift common to a row.
ChunkLoss = Callable[[Tensor, Tensor], Tensor]


def chunked_sum(
    function: ChunkLoss, rows: Tensor, hidden: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """The sum of `function` over the logits of `rows`. Without a weight, `hidden` holds the logits themselves."""
    dtype = hidden.dtype if weight is None else product_dtype(hidden, weight)
    with torch.autocast(hidden.device.type, enabled=False):
        return _ChunkedSum.apply(function, rows, dtype, hidden, weight, bias)


class _ChunkedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, function: ChunkLoss, rows: Tensor, dtype: torch.dtype, hidden: Tensor, weight: Any, bias: Any
    ) -> Tensor:
        wide = working_dtype(dtype)
        inputs = zip((hidden, weight, bias), ctx.needs_input_grad[3:], strict=True)
        in_hidden, in_weight, in_bias = (torch.zeros_like(t, dtype=wide) if wanted else None for t, wanted in inputs)
        operand = None if weight is None else forward_operand(weight, dtype)
        total = hidden.new_zeros((), dtype=wide)
        for chunk in rows.split(_ROWS):
            states = hidden[chunk].to(dtype)
            logits = (states if operand is None else states @ operand.T).to(wide)
            if bias is not None:
                logits += bias
            with torch.enable_grad():
                value = function(logits.requires_grad_(), chunk)
                (gradient,) = torch.autograd.grad(value, logits)
            total += value
            if in_bias is not None:
                in_bias += gradient.sum(0)
            gradient = gradient.to(dtype)
            if in_hidden is not None:
                in_hidden[chunk] = (gradient if operand is None else gradient @ operand).to(wide)
            if in_weight is not None:
                in_weight += gradient.T @ states
        ctx.save_for_backward(in_hidden, in_weight, in_bias)
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(None if gradient is None else gradient * upstream for gradient in ctx.saved_tensors)
