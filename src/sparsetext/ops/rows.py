"""Shapes, targets and reductions, as every operation treats them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends.interface import working_dtype


def as_rows(tensor: Tensor) -> Tensor:
    """[..., n] as [rows, n]."""
    if not tensor.is_floating_point() or tensor.dim() == 0:
        raise InputError(f"Expected a floating-point tensor with an axis, not {tensor.dtype} {tuple(tensor.shape)}.")
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def along(dim: int, logits: Tensor, mapping: Callable[[Tensor], Tensor], other_gradient: bool = False) -> Tensor:
    """A mapping of [rows, classes], applied along any axis. The result has the type of `logits`."""
    moved = torch.atleast_1d(logits.movedim(dim, -1))
    rows = as_rows(moved)
    if torch.is_grad_enabled() and (rows.requires_grad or other_gradient):
        rows = rows.to(working_dtype(rows.dtype))  # the backward pass needs the probabilities before rounding
    return mapping(rows).to(logits.dtype).view(moved.shape).movedim(-1, dim).reshape(logits.shape)


def flat_targets(target: Tensor, scores: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise InputError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    if target.shape != scores.shape[:-1]:
        raise InputError(
            f"target has shape {tuple(target.shape)}, but should be {tuple(scores.shape[:-1])}: one index per row, "
            "with classes on the last axis."
        )
    if target.is_floating_point() or target.dtype == torch.bool:
        raise InputError(f"target must hold class indices, not {target.dtype}.")
    return target.reshape(-1).to(scores.device, torch.int64)


def mean_over_targets(total: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    return total / (target != ignore_index).sum().clamp(min=1)
