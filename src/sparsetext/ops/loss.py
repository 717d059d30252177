"""A sweep as a differentiable loss. Where it can, it finds the gradients during the forward pass.

The backward pass scales those in place, which saves a copy of the weight's size. A second backward pass repeats the
same sweep and the same scaling: weighting the rows inside the sweep would round differently.
"""

from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends.interface import working_dtype
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.rows import as_rows, flat_targets, mean_over_targets
from sparsetext.ops.sweep import Head, Metrics, Objective, sweep

IGNORED = -100


def reduced_loss(head: Head, target: Tensor, native: Distribution, ignore_index: int, reduction: str) -> Tensor:
    """`head.hidden` may have any leading axes."""
    hidden, weight, bias = head
    flat = flat_targets(target, hidden, reduction)
    if weight is not None and (weight.dim() != 2 or weight.shape[1:] != hidden.shape[-1:]):
        raise InputError(f"weight must be [classes, {hidden.shape[-1]}], not {list(weight.shape)}.")
    if weight is not None and bias is not None and bias.shape != weight.shape[:1]:
        raise InputError(f"bias must be [{len(weight)}], one per class, not {list(bias.shape)}.")
    loss, _ = native_loss(Head(as_rows(hidden), weight, bias), flat, native, ignore_index, reduction != "none")
    if reduction == "none":
        return loss.view(target.shape)
    return mean_over_targets(loss, flat, ignore_index) if reduction == "mean" else loss


def native_loss(
    head: Head, target: Tensor, native: Distribution, ignore_index: int = IGNORED, summed: bool = True
) -> tuple[Tensor, Tensor]:
    """The distribution's own loss, as a sum or by row, and each row's support."""
    wanted = _wanted(head)
    # The weight's gradient mixes the rows, so it has to wait for their weights.
    early = wanted if summed or not any(wanted[1:]) else [False] * 3
    return _operator(*head, target, None, *native.arguments, ignore_index, _product_dtype(head), summed, early)[:2]


def objective_loss(
    head: Head, target: Tensor, native: Distribution, objective: Objective, scored: int, summed: bool = True
) -> tuple[Tensor, Metrics]:
    """The objective's total. If that is the sum of the losses, it can also be had by row."""
    metrics: Metrics = {}
    return _ObjectiveLoss.apply(*head, target, native, _wanted(head), objective, scored, summed, metrics), metrics


def _wanted(head: Head) -> list[bool]:
    return [torch.is_grad_enabled() and part is not None and part.requires_grad for part in head]


def _product_dtype(head: Head) -> torch.dtype:
    if head.weight is None:
        return head.hidden.dtype
    dtype = torch.promote_types(head.hidden.dtype, head.weight.dtype)
    device = head.hidden.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) and dtype != torch.float64 else dtype


@torch.library.custom_op("sparsetext::loss", mutates_args=())
def _operator(
    hidden: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    target: Tensor,
    row_weights: Tensor | None,
    name: str,
    value: float,
    temperature: float,
    ignore_index: int,
    dtype: torch.dtype,
    summed: bool,
    wanted: list[bool],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    native = Distribution.named(name, value, temperature)
    swept = sweep(Head(hidden, weight, bias), target, native, ignore_index, dtype, wanted, row_weights)
    in_hidden, in_weight, in_bias = (swept.total.new_empty(0) if each is None else each for each in swept.gradients)
    return swept.total if summed else swept.losses, swept.support, in_hidden, in_weight, in_bias


@_operator.register_fake
def _like_operator(*arguments: Any) -> tuple[Tensor, ...]:
    *head, target = arguments[:4]
    dtype, summed, wanted = arguments[-3:]
    loss = target.new_empty(() if summed else target.shape, dtype=working_dtype(dtype))
    gradients = (loss.new_empty(part.shape if want else 0) for part, want in zip(head, wanted, strict=True))
    return loss, torch.empty_like(target), *gradients


def _remember(ctx: Any, inputs: tuple, output: tuple[Tensor, ...]) -> None:
    hidden, weight, bias, target, _, *ctx.settings, early = inputs
    ctx.save_for_backward(hidden, weight, bias, target)
    ctx.has_early = any(early)
    ctx.early = [gradient.detach() for gradient in output[2:]]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, *unused: None) -> tuple[Tensor | None, ...]:
    if upstream is None:
        return (None,) * 12
    *head, target = ctx.saved_tensors
    *distribution, ignore_index, _, _ = ctx.settings
    if upstream.dim():
        upstream = upstream.masked_fill(target == ignore_index, 0)  # it may be infinite there, as after a root
    if torch.is_grad_enabled():
        native = Distribution.named(*distribution)
        residual = _differentiable_residual(Head(*head), target, native, ignore_index)
        return residual * (upstream * native.scale).reshape(-1, 1), *[None] * 11
    wanted = [part is not None and part.requires_grad for part in head]
    if ctx.has_early:
        gradients = ctx.early or _operator(*head, target, None, *ctx.settings, wanted)[2:]
        ctx.early = None
        for gradient in compress(gradients, wanted):
            gradient.mul_(upstream[:, None] if upstream.dim() else upstream)
    else:
        gradients = _operator(*head, target, upstream, *ctx.settings, wanted)[2:]
    return *(gradient if want else None for gradient, want in zip(gradients, wanted, strict=True)), *[None] * 9


_operator.register_autograd(_backward, setup_context=_remember)


def _differentiable_residual(head: Head, target: Tensor, native: Distribution, ignore_index: int) -> Tensor:
    """p - one_hot(target), for a second derivative."""
    if head.weight is not None:
        raise InputError("A fused loss has no second derivative. Use entmax_loss or floormax_loss on the logits.")
    is_ignored = (target == ignore_index)[:, None]
    p = native.probabilities(head.hidden.to(working_dtype(head.hidden.dtype)).masked_fill(is_ignored, 0))
    residual = p - (torch.arange(p.shape[1], device=p.device) == target[:, None]).to(p.dtype)
    return residual.masked_fill(is_ignored, 0)


class _ObjectiveLoss(torch.autograd.Function):
    """An operator cannot take a function."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        hidden, weight, bias, target, native, wanted, ctx.objective, ctx.scored, summed, metrics = arguments
        head = Head(hidden, weight, bias)
        ctx.save_for_backward(*head, target)
        ctx.sweep = partial(sweep, native=native, ignore_index=IGNORED, dtype=_product_dtype(head), wanted=wanted)
        swept = ctx.sweep(head, target, objective=ctx.objective, scored=ctx.scored)
        ctx.early = swept.gradients
        metrics.update(swept.metrics)
        return swept.total if summed else swept.losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *head, target = ctx.saved_tensors
        early, ctx.early = ctx.early, None
        if upstream.dim():
            weights = upstream[target != IGNORED]
            if len(weights) == 0 or (weights != weights[0]).any():  # unlike those of a mean
                early = None  # frees them
                row_weights = upstream.masked_fill(target == IGNORED, 0)
                return *ctx.sweep(Head(*head), target, objective=row_weights).gradients, *[None] * 7
            upstream = weights[0]
        gradients = early or ctx.sweep(Head(*head), target, objective=ctx.objective, scored=ctx.scored).gradients
        return *(None if gradient is None else gradient.mul_(upstream) for gradient in gradients), *[None] * 7
