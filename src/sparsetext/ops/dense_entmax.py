"""Entmax for 0 < alpha < 1, which the `entmax` package allows. It has heavier tails than softmax, and no zeros."""

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends.interface import widest_dtype
from sparsetext.ops.backends.portable.entmax import MAX_STEPS
from sparsetext.ops.entmax import alpha_per_row, entmax
from sparsetext.ops.rows import along


def entmax_of_any_alpha(logits: Tensor, alpha: float | Tensor, dim: int) -> Tensor:
    # A compiled graph cannot branch on a tensor's values.
    is_small = (not torch.compiler.is_compiling() and (alpha < 1).any()) if isinstance(alpha, Tensor) else alpha < 1
    if not is_small:
        return entmax(logits, alpha, dim)
    alphas = alpha if isinstance(alpha, Tensor) else torch.tensor(alpha, dtype=widest_dtype(logits.device))
    if not (alphas > 0).all():
        raise InputError(f"alpha must be above 0, not {float(alphas.min())}.")

    def mapping(rows: Tensor) -> Tensor:
        by_row = alpha_per_row(alphas, logits, dim)[:, None]
        dense = by_row < 1
        heavy = _heavy_tailed(rows, by_row.where(dense, 0.5)).to(rows.dtype)
        return heavy.where(dense, entmax(rows, by_row.where(~dense, 1.5)))

    return along(dim, logits, mapping, alphas.requires_grad)


def _heavy_tailed(logits: Tensor, alpha: Tensor) -> Tensor:
    """p = (1 + a * (level - gap)) ** (-1 / a) with a = 1 - alpha. Its total is convex and falls with the level."""
    wide = widest_dtype(logits.device)
    masked, deficit = logits.isneginf(), 1 - alpha.to(wide)
    gaps = (logits.to(wide) - logits.detach().amax(-1, keepdim=True)).masked_fill(masked, 0)

    def at(level: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities, and Newton's step on their total to the power -a, which is nearly straight."""
        rise = deficit * (level - gaps)
        p = (-rise.log1p() / deficit).exp().masked_fill(masked, 0)
        total = p.sum(-1, keepdim=True)
        return p, torch.expm1(deficit * total.log()) / deficit * total / (p / (1 + rise)).sum(-1, keepdim=True)

    level = torch.zeros_like(deficit)
    with torch.no_grad():
        for _ in range(MAX_STEPS):
            step = at(level)[1]
            level += step
            if not (step > 4 * torch.finfo(wide).eps * (1 + level)).any():
                break
    return at(level + at(level)[1])[0]  # a step at the root moves nothing, and carries the root's gradient


def loss_of_small_alpha(logits: Tensor, target: Tensor, alpha: float, ignore_index: int) -> Tensor:
    """Per row. Its gradient is p - one_hot(target), as p maximises it."""
    scored = target != ignore_index
    p = entmax_of_any_alpha(logits.detach(), alpha, -1)
    entropy = (1 - p.pow(alpha).sum(-1)) / (alpha * (alpha - 1))
    true = logits.gather(-1, target.where(scored, 0)[:, None])
    return (((logits - true).where(p > 0, 0) * p).sum(-1) + entropy).where(scored, 0)
