"""The entmax mapping from logits to probabilities."""

from typing import Any

import torch
from torch import Tensor

from sparsetext.common.checks import check_alpha
from sparsetext.common.errors import InputError
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import working_dtype
from sparsetext.ops.backends.portable.derivatives import entmax_gradients
from sparsetext.ops.rows import as_rows


def entmax(logits: Tensor, alpha: float | Tensor, dim: int = -1) -> Tensor:
    """Alpha-entmax along `dim`: softmax at alpha = 1, sparsemax at 2, argmax at infinity.

    A tensor `alpha` must broadcast to `logits` with size 1 along `dim`, and may require a gradient. The result has
    the type of `logits`; 16-bit types are computed in float32 or better.
    """
    moved = torch.atleast_1d(logits.movedim(dim, -1))
    rows = as_rows(moved)
    if torch.is_grad_enabled() and (rows.requires_grad or (isinstance(alpha, Tensor) and alpha.requires_grad)):
        rows = rows.to(working_dtype(rows.dtype))  # the backward pass needs the probabilities before rounding
    if isinstance(alpha, Tensor):
        result = _entmax(rows, 1.0, _alpha_per_row(alpha, torch.atleast_1d(logits), dim))
    elif check_alpha(alpha) == 1:
        result = rows.softmax(-1, dtype=working_dtype(rows.dtype))
    else:
        result = _entmax(rows, float(alpha), None)
    return result.to(logits.dtype).view(moved.shape).movedim(-1, dim).reshape(logits.shape)


def sparsemax(logits: Tensor, dim: int = -1) -> Tensor:
    """The Euclidean projection onto the simplex along `dim`: entmax at alpha = 2."""
    return entmax(logits, 2.0, dim)


def _alpha_per_row(alpha: Tensor, logits: Tensor, dim: int) -> Tensor:
    shape = list(logits.shape)
    shape[dim] = 1
    sizes = zip(reversed(alpha.shape), reversed(shape), strict=False)
    if alpha.dim() > len(shape) or any(size not in (1, full) for size, full in sizes):
        raise InputError(f"alpha has shape {tuple(alpha.shape)}, but must broadcast to {tuple(shape)}: one per row.")
    return alpha.to(logits.device, working_dtype(alpha.dtype)).expand(shape).movedim(dim, -1).reshape(-1)


@torch.library.custom_op("sparsetext::entmax", mutates_args=())
def _entmax(logits: Tensor, alpha: float, row_alphas: Tensor | None) -> Tensor:
    if logits.numel() == 0:
        return _like_entmax(logits, alpha, row_alphas)
    if row_alphas is not None:
        check_alpha(row_alphas.min().item())
    result = backend_for(logits).probabilities(logits.contiguous(), alpha if row_alphas is None else row_alphas)
    return result.to(logits.dtype)


@_entmax.register_fake
def _like_entmax(logits: Tensor, alpha: float, row_alphas: Tensor | None) -> Tensor:
    return logits.new_empty(logits.shape)


@torch.library.custom_op("sparsetext::entmax_backward", mutates_args=())
def _entmax_backward(probabilities: Tensor, upstream: Tensor, alpha: float) -> Tensor:
    return backend_for(probabilities).jacobian_product(probabilities, upstream.contiguous(), alpha)


@_entmax_backward.register_fake
def _like_entmax_backward(probabilities: Tensor, upstream: Tensor, alpha: float) -> Tensor:
    return torch.empty_like(probabilities)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.alpha, row_alphas = inputs
    ctx.save_for_backward(output, row_alphas)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, Tensor | None]:
    probabilities, row_alphas = ctx.saved_tensors
    if probabilities.numel() == 0:
        return upstream, None, None if row_alphas is None else torch.zeros_like(row_alphas)
    if row_alphas is None and not torch.is_grad_enabled():
        return _entmax_backward(probabilities, upstream, ctx.alpha), None, None
    alpha = ctx.alpha if row_alphas is None else row_alphas
    wants_alpha = row_alphas is not None and row_alphas.requires_grad
    in_logits, in_alpha = entmax_gradients(probabilities, upstream, alpha, wants_alpha)
    return in_logits, None, in_alpha


_entmax.register_autograd(_backward, setup_context=_remember)
