"""From logits to probabilities."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparsetext.ops.backends import backend_for, portable
from sparsetext.ops.backends.interface import RowMap, working_dtype
from sparsetext.ops.rows import as_rows


def along(dim: int, logits: Tensor, mapping: Callable[[Tensor], Tensor], other_gradient: bool = False) -> Tensor:
    """A mapping of [rows, classes], applied along any axis. The result has the type of `logits`."""
    moved = torch.atleast_1d(logits.movedim(dim, -1))
    rows = as_rows(moved)
    if torch.is_grad_enabled() and (rows.requires_grad or other_gradient):
        rows = rows.to(working_dtype(rows.dtype))  # the backward pass needs the probabilities before rounding
    return mapping(rows).to(logits.dtype).view(moved.shape).movedim(-1, dim).reshape(logits.shape)


@torch.library.custom_op("sparsetext::probabilities", mutates_args=())
def probabilities(logits: Tensor, name: str, value: float, scale: float) -> Tensor:
    if logits.numel() == 0:
        return _like_probabilities(logits, name, value, scale)
    return backend_for(logits).probabilities(logits.contiguous(), RowMap(name, value, scale)).to(logits.dtype)


@probabilities.register_fake
def _like_probabilities(logits: Tensor, name: str, value: float, scale: float) -> Tensor:
    return logits.new_empty(logits.shape)


@torch.library.custom_op("sparsetext::jacobian_product", mutates_args=())
def _jacobian_product(p: Tensor, upstream: Tensor, name: str, value: float) -> Tensor:
    return backend_for(p).jacobian_product(p, upstream.contiguous(), RowMap(name, value))


@_jacobian_product.register_fake
def _like_jacobian_product(p: Tensor, upstream: Tensor, name: str, value: float) -> Tensor:
    return torch.empty_like(p)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.row_map = RowMap(*inputs[1:])
    ctx.save_for_backward(output)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
    (p,), (name, value, scale) = ctx.saved_tensors, ctx.row_map
    if p.numel() == 0:
        gradient = upstream
    elif torch.is_grad_enabled():  # a second derivative is wanted
        gradient = portable.jacobian_product(p, upstream, ctx.row_map)
    else:
        gradient = _jacobian_product(p, upstream, name, value)
    return gradient if scale == 1 else gradient * scale, None, None, None


probabilities.register_autograd(_backward, setup_context=_remember)
