"""The output layer and the loss in one step, a chunk of tokens at a time."""

from typing import Any

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import HeadGradients, RowMap, working_dtype
from sparsetext.ops.loss import LossReport
from sparsetext.ops.rows import as_rows, flat_targets, mean_over_targets, scored_rows

_Results = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


def reduced_linear_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    row_map: RowMap,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    flat = flat_targets(target, hidden, reduction)
    if weight.dim() != 2 or weight.shape[1:] != hidden.shape[-1:]:
        raise InputError(f"weight must be [classes, {hidden.shape[-1]}], not {list(weight.shape)}.")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise InputError(f"bias must be [{len(weight)}], one per class, not {list(bias.shape)}.")
    summed = reduction != "none"
    loss = linear_losses(as_rows(hidden), weight, bias, flat, row_map, ignore_index, summed).loss
    if reduction == "mean":
        return mean_over_targets(loss, flat, ignore_index)
    return loss if summed else loss.view(target.shape)


def linear_losses(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    row_map: RowMap,
    ignore_index: int = -100,
    summed: bool = True,
) -> LossReport:
    dtype = product_dtype(hidden, weight)
    early = summed and torch.is_grad_enabled()
    wanted = [early and tensor is not None and tensor.requires_grad for tensor in (hidden, weight, bias)]
    results = _sweep(hidden, weight, bias, target, None, *row_map, ignore_index, dtype, summed, wanted)
    return LossReport(*results[:3])


def product_dtype(hidden: Tensor, weight: Tensor) -> torch.dtype:
    dtype = torch.promote_types(hidden.dtype, weight.dtype)
    if torch.is_autocast_enabled(hidden.device.type) and dtype != torch.float64:
        return torch.get_autocast_dtype(hidden.device.type)
    return dtype


def chunk_rows(width: int) -> int:
    # Every chunk reads the whole weight, so fewer rows than `width` would spend more on that than on their logits,
    # and more rows would make the logits larger than the weight itself.
    return min(max(width, 256), 2048)


@torch.library.custom_op("sparsetext::linear_loss", mutates_args=())
def _sweep(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    row_weights: Tensor | None,
    name: str,
    value: float,
    scale: float,
    ignore_index: int,
    dtype: torch.dtype,
    summed: bool,
    wanted: list[bool],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Losses, support and coverage, then the `wanted` gradients of the weighted sum in hidden, weight and bias."""
    backend, device, wide = backend_for(hidden), hidden.device, working_dtype(dtype)
    scored = scored_rows(target, len(weight), ignore_index)
    loss, support, covered = (torch.zeros_like(target, dtype=d) for d in (wide, torch.int64, torch.bool))
    in_hidden, in_weight, in_bias = (backend.zeros(shape, wide, device) for shape in _shapes(hidden, weight, wanted))
    factors = torch.full_like(loss, scale) if row_weights is None else row_weights.to(wide) * scale
    if len(scored):
        with torch.autocast(device.type, enabled=False):
            operand = forward_operand(weight, dtype)
            chunks = scored.tensor_split(-(-len(scored) // chunk_rows(weight.shape[1])))
            buffer = backend.zeros((len(chunks[0]), len(weight)), dtype, device)
            for chunk in chunks:
                states = hidden[chunk].to(wide)
                logits = backend.product(states.to(dtype), operand, buffer[: len(chunk)])
                if bias is not None:
                    logits += bias
                rows = backend.losses(logits, target[chunk], RowMap(name, value, scale), any(wanted))
                loss[chunk], support[chunk], covered[chunk] = rows[:3]
                into = HeadGradients(torch.zeros_like(states) if wanted[0] else None, in_weight if wanted[1] else None)
                if wanted[0] or wanted[1]:
                    backend.backpropagate(rows, factors[chunk], states, weight, operand, into)
                if into.hidden is not None:
                    in_hidden[chunk] = into.hidden
                if wanted[2] and rows.gradient is not None:
                    in_bias += factors[chunk] @ rows.gradient.to(wide)
                del logits, rows  # or two chunks of logits could be held at once
    return loss.sum() if summed else loss, support, covered, in_hidden, in_weight, in_bias


def forward_operand(weight: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == working_dtype(dtype):
        return weight.to(dtype)
    # No distribution sees a shift common to all logits, but 16-bit rounding does: GPT-2's logits lie near -100, where
    # bfloat16 steps by 0.5. Any common row may be subtracted, so the mean of a sample is enough.
    centre = weight[:: max(1, len(weight) // 1024)].mean(0)
    operand = backend_for(weight).zeros(weight.shape, dtype, weight.device)
    step = 1024 if weight.device.type == "cpu" else len(weight)  # the CPU subtracts into a wide temporary first
    for source, out in zip(weight.split(step), operand.split(step), strict=True):
        torch.sub(source, centre, out=out)
    return operand


def _shapes(hidden: Tensor, weight: Tensor, wanted: list[bool]) -> list[tuple[int, ...]]:
    shapes = hidden.shape, weight.shape, weight.shape[:1]
    return [tuple(shape) if want else (0,) for shape, want in zip(shapes, wanted, strict=True)]


@_sweep.register_fake
def _like_sweep(hidden: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, *others: Any) -> Any:
    *_, dtype, summed, wanted = others
    loss = hidden.new_empty(() if summed else target.shape, dtype=working_dtype(dtype))
    gradients = (loss.new_empty(shape) for shape in _shapes(hidden, weight, wanted))
    return loss, torch.empty_like(target), torch.empty_like(target, dtype=torch.bool), *gradients


def _remember(ctx: Any, inputs: tuple[Any, ...], output: _Results) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.settings = inputs[5:11]
    ctx.early = [gradient.detach() for gradient in output[3:]] if any(inputs[11]) else None
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, *unused: None) -> tuple[Tensor | None, ...]:
    if upstream is None:
        return (None,) * 12
    if torch.is_grad_enabled():
        raise InputError(
            "A fused loss has no second derivative. Use entmax_loss or floormax_loss on the logits instead."
        )
    hidden, weight, bias, target = ctx.saved_tensors
    wanted = [tensor is not None and tensor.requires_grad for tensor in (hidden, weight, bias)]
    # Scaling in place saves a copy of the weight's size. A second backward pass finds them gone and recomputes.
    early, ctx.early = ctx.early, None
    if early is None:
        gradients = _sweep(hidden, weight, bias, target, upstream.expand(target.shape), *ctx.settings, wanted)[3:]
    else:
        gradients = [gradient.mul_(upstream) for gradient in early]
    return *(gradient if want else None for gradient, want in zip(gradients, wanted, strict=True)), *(None,) * 9


_sweep.register_autograd(_backward, setup_context=_remember)
