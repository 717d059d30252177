"""Shapes, targets and reductions, as every operation treats them."""

import math

import torch
from torch import Tensor

from sparsetext.common.errors import InputError


def as_rows(tensor: Tensor) -> Tensor:
    """[..., n] as [rows, n]."""
    if not tensor.is_floating_point() or tensor.dim() == 0:
        raise InputError(f"Expected a floating-point tensor with an axis, not {tensor.dtype} {tuple(tensor.shape)}.")
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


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


def scored_rows(target: Tensor, classes: int, ignore_index: int) -> Tensor:
    """Indices of the rows that count. Kernels index by target, so this check guards their memory."""
    scored = target != ignore_index
    stray = scored & ((target < 0) | (target >= classes))
    if stray.any():
        raise InputError(
            f"Target {int(target[stray][0])} is outside the {classes} classes. Mark unscored rows with {ignore_index}."
        )
    return scored.nonzero()[:, 0]


def mean_over_targets(total: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    return total / (target != ignore_index).sum().clamp(min=1)
