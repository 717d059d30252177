"""The back end for any device: plain PyTorch."""

import torch
from torch import Tensor

from sparsetext.ops.backends.interface import HeadGradients, RowLosses, RowSummaries, widest_dtype, working_dtype
from sparsetext.ops.backends.portable.derivatives import entmax_gradients
from sparsetext.ops.backends.portable.solver import MAX_EXCESS, MIN_EXCESS, entmax_rows


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device=device)


def probabilities(logits: Tensor, alpha: float | Tensor) -> Tensor:
    return entmax_rows(logits, alpha)


def jacobian_product(probabilities: Tensor, upstream: Tensor, alpha: float) -> Tensor:
    return entmax_gradients(probabilities, upstream, alpha, in_alpha=False)[0]


def losses(logits: Tensor, target: Tensor, alpha: float, scale: float, gradient: bool) -> RowLosses:
    logits = logits.to(working_dtype(logits.dtype))
    p = entmax_rows(logits, alpha, scale)
    gaps = (logits - logits.amax(-1, keepdim=True)).mul_(scale)
    column = target[:, None]
    target_gap = gaps.gather(1, column)[:, 0]
    mean_gap = gaps.masked_fill_(p == 0, 0).mul_(p).sum(-1)
    # On the support p^a = p_max^a + a * gap, which turns the entropy into this. At a = 0, `level` is logsumexp.
    excess = min(max(alpha - 1, MIN_EXCESS), MAX_EXCESS)
    level = -torch.expm1(excess * p.amax(-1).log()) / excess
    loss = (mean_gap * (1 - 1 / alpha) + level / alpha - target_gap).clamp_(min=0)
    true = p.gather(1, column)
    support = (p > 0).sum(-1)
    return RowLosses(loss, support, true[:, 0] > 0, p.scatter_(1, column, true - 1) if gradient else None)


def backpropagate(
    rows: RowLosses, row_weights: Tensor, hidden: Tensor, weight: Tensor, operand: Tensor, into: HeadGradients
) -> None:
    assert rows.gradient is not None
    gradient = rows.gradient.to(operand.dtype)
    if into.hidden is not None:
        into.hidden.addcmul_(gradient @ operand, row_weights[:, None])
    if into.weight is not None:
        weighted = (hidden * row_weights[:, None]).to(operand.dtype)
        if into.weight.dtype == operand.dtype:
            into.weight.addmm_(gradient.T, weighted)
        else:
            into.weight.add_(gradient.T @ weighted)


def sample(logits: Tensor, alpha: float, uniform: Tensor) -> Tensor:
    return draw(entmax_rows(logits, alpha), uniform)


def summaries(probabilities: Tensor) -> RowSummaries:
    return RowSummaries(probabilities.amax(-1), probabilities.square().sum(-1), (probabilities > 0).sum(-1))


def histograms(bins: Tensor, weights: Tensor, count: int) -> Tensor:
    wide = weights.to(widest_dtype(weights.device))
    return wide.new_zeros(len(wide), count).scatter_add_(1, bins.long(), wide)


def matches(values: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (values == wanted).nonzero(as_tuple=True)
    return rows, columns


def draw(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Invert each row's cumulative distribution, in the type of `uniform`; -1 for a row of NaN."""
    # A parallel scan can drift upwards across zeros, so those are ruled out explicitly.
    cumulative = probabilities.cumsum(-1, dtype=uniform.dtype).masked_fill_(probabilities == 0, -1)
    total = cumulative.amax(-1)
    reached = cumulative >= (uniform * total)[:, None]
    return torch.where(total > 0, reached.view(torch.uint8).argmax(-1), -1)
