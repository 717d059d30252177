"""A sweep as a differentiable loss. Where it can, it finds the gradients on the way."""

from typing import Any

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends.interface import working_dtype
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.rows import as_rows, flat_targets, mean_over_targets
from sparsetext.ops.sweep import Figures, Head, Objective, sweep

IGNORED = -100


def reduced_loss(head: Head, target: Tensor, native: Distribution, ignore_index: int, reduction: str) -> Tensor:
    """`head.hidden` may have any leading axes."""
    (hidden, weight, bias), flat = head, flat_targets(target, head.hidden, reduction)
    if weight is not None and (weight.dim() != 2 or weight.shape[1:] != hidden.shape[-1:]):
        raise InputError(f"weight must be [classes, {hidden.shape[-1]}], not {list(weight.shape)}.")
    if weight is not None and bias is not None and bias.shape != weight.shape[:1]:
        raise InputError(f"bias must be [{len(weight)}], one per class, not {list(bias.shape)}.")
    loss = native_loss(Head(as_rows(hidden), weight, bias), flat, native, ignore_index, reduction != "none")[0]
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
) -> tuple[Tensor, Figures]:
    """The objective's total. If that is the sum of the losses, it can also be had by row."""
    figures: Figures = {}
    settings = *native.arguments, IGNORED, _product_dtype(head), summed
    return _ObjectiveLoss.apply(*head, target, settings, _wanted(head), objective, scored, figures), figures


def _wanted(head: Head) -> list[bool]:
    return [torch.is_grad_enabled() and part is not None and part.requires_grad for part in head]


def _product_dtype(head: Head) -> torch.dtype:
    if head.weight is None:
        return head.hidden.dtype
    dtype, device = torch.promote_types(head.hidden.dtype, head.weight.dtype), head.hidden.device.type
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
def _like_operator(*arguments: Any) -> Any:
    head, target, (dtype, summed, wanted) = arguments[:3], arguments[3], arguments[-3:]
    loss = target.new_empty(() if summed else target.shape, dtype=working_dtype(dtype))
    gradients = (loss.new_empty(part.shape if want else 0) for part, want in zip(head, wanted, strict=True))
    return loss, torch.empty_like(target), *gradients


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.settings, ctx.early = inputs[5:11], [gradient.detach() for gradient in output[2:]] if any(inputs[11]) else None
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, *unused: None) -> tuple[Tensor | None, ...]:
    return *([None] * 3 if upstream is None else _gradients(ctx, upstream)), *[None] * 9


_operator.register_autograd(_backward, setup_context=_remember)


def _gradients(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    hidden, weight, bias, target = ctx.saved_tensors
    wanted = [part is not None and part.requires_grad for part in (hidden, weight, bias)]
    if torch.is_grad_enabled():
        return [_with_second_derivative(ctx, upstream), None, None]
    # Scaling in place saves a copy of the weight's size. A second backward pass finds them gone and recomputes.
    early, ctx.early = ctx.early, None
    if early is None:
        again = _operator(hidden, weight, bias, target, upstream.expand(target.shape), *ctx.settings, wanted)[2:]
        return [gradient if want else None for gradient, want in zip(again, wanted, strict=True)]
    factor = upstream[:, None] if upstream.dim() else upstream
    return [gradient.mul_(factor) if want else None for gradient, want in zip(early, wanted, strict=True)]


def _with_second_derivative(ctx: Any, upstream: Tensor) -> Tensor:
    (logits, weight, _, target), native = ctx.saved_tensors, Distribution.named(*ctx.settings[:3])
    if weight is not None:
        raise InputError(
            "A fused loss has no second derivative. Use entmax_loss or floormax_loss on the logits instead."
        )
    is_ignored = (target == ctx.settings[3])[:, None]
    p = native.probabilities(logits.to(upstream.dtype).masked_fill(is_ignored, 0))
    residual = p - (torch.arange(p.shape[1], device=p.device) == target[:, None]).to(p.dtype)
    return residual.masked_fill(is_ignored, 0) * (upstream * native.scale).reshape(-1, 1)


class _ObjectiveLoss(torch.autograd.Function):
    """An operator cannot take a function."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *head, target, ctx.settings, wanted, objective, scored, figures = arguments
        *distribution, ignore_index, dtype, summed = ctx.settings
        swept = sweep(
            Head(*head), target, Distribution.named(*distribution), ignore_index, dtype, wanted, objective, scored
        )
        ctx.save_for_backward(*head, target)
        ctx.early = swept.gradients
        figures.update(swept.figures)
        return swept.total if summed else swept.losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if not upstream.dim() and ctx.early is None:
            raise RuntimeError("An objective's gradients were used up by the first backward pass.")
        if upstream.dim():
            weights = upstream[ctx.saved_tensors[3] != IGNORED]
            is_even = len(weights) > 0 and bool((weights == weights[0]).all())  # as in a mean
            upstream, ctx.early = (weights[0], ctx.early) if is_even else (upstream, None)
        return *_gradients(ctx, upstream), *[None] * 6
