"""The loss of logits that already exist."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import RowMap, working_dtype
from sparsetext.ops.mapping import probabilities
from sparsetext.ops.rows import as_rows, flat_targets, mean_over_targets, scored_rows


class LossReport(NamedTuple):
    """A loss with what the solver learned on the way. Ignored rows have support 0."""

    loss: Tensor
    support: Tensor  # [rows]
    covered: Tensor  # [rows]: the target is in the support


def reduced_loss(logits: Tensor, target: Tensor, row_map: RowMap, ignore_index: int, reduction: str) -> Tensor:
    flat = flat_targets(target, logits, reduction)
    losses = row_losses(as_rows(logits), flat, row_map, ignore_index).loss
    if reduction == "none":
        return losses.view(target.shape)
    return losses.sum() if reduction == "sum" else mean_over_targets(losses.sum(), flat, ignore_index)


def row_losses(logits: Tensor, target: Tensor, row_map: RowMap, ignore_index: int = -100) -> LossReport:
    wants_gradient = torch.is_grad_enabled() and logits.requires_grad
    return LossReport(*_losses(logits, target, *row_map, ignore_index, wants_gradient)[:3])


@torch.library.custom_op("sparsetext::loss", mutates_args=())
def _losses(
    logits: Tensor, target: Tensor, name: str, value: float, scale: float, ignore_index: int, gradient: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    scored = scored_rows(target, logits.shape[1], ignore_index)
    backend = backend_for(logits)
    loss, support, covered = (part.zero_() for part in _like_losses(logits, target, name, value, scale, 0, False)[:3])
    if len(scored) == 0:
        return loss, support, covered, loss.new_zeros(logits.shape if gradient else 0)
    every_row = len(scored) == len(logits)
    if every_row and not gradient:
        source = logits.contiguous()
    else:
        copy = backend.zeros((len(scored), logits.shape[1]), logits.dtype, logits.device)
        source = torch.index_select(logits, 0, scored, out=copy)
    rows = backend.losses(source, target[scored], RowMap(name, value, scale), gradient)
    loss[scored], support[scored], covered[scored] = rows[:3]
    if rows.gradient is None:
        return loss, support, covered, loss.new_empty(0)
    residual = rows.gradient.to(loss.dtype)
    if not every_row:
        residual = backend.zeros(logits.shape, loss.dtype, logits.device).index_copy_(0, scored, residual)
    return loss, support, covered, residual


@_losses.register_fake
def _like_losses(
    logits: Tensor, target: Tensor, name: str, value: float, scale: float, ignore_index: int, gradient: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    loss = logits.new_empty(logits.shape[0], dtype=working_dtype(logits.dtype))
    support, covered = torch.empty_like(loss, dtype=torch.int64), torch.empty_like(loss, dtype=torch.bool)
    return loss, support, covered, loss.new_empty(logits.shape if gradient else 0)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    logits, target, *row_map, ctx.ignore_index, _ = inputs
    ctx.row_map = RowMap(*row_map)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[3], logits, target)


def _backward(ctx: Any, upstream: Tensor | None, *unused: None) -> tuple[Tensor | None, ...]:
    if upstream is None:
        return (None,) * 7
    residual, logits, target = ctx.saved_tensors
    if torch.is_grad_enabled():  # a second derivative is wanted: give the stored p - e_y the graph of p
        p = probabilities(logits.to(residual.dtype).masked_fill((target == ctx.ignore_index)[:, None], 0), *ctx.row_map)
        residual = residual + (p - p.detach())
    return residual * (upstream * ctx.row_map.scale)[:, None], *(None,) * 6


_losses.register_autograd(_backward, setup_context=_remember)
