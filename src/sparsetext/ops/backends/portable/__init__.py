"""The back end for any device: plain PyTorch."""

import torch
from torch import Tensor

from sparsetext.ops.backends.interface import (
    Draws,
    HeadGradients,
    RowLosses,
    RowMap,
    RowSummaries,
    widest_dtype,
    working_dtype,
)
from sparsetext.ops.backends.portable import entmax, floormax
from sparsetext.ops.backends.portable.derivatives import entmax_gradients, floormax_gradient

SOLVERS = {"entmax": entmax, "floormax": floormax}


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device=device)


def product(hidden: Tensor, weight: Tensor, spare: Tensor | None = None) -> Tensor:
    return torch.mm(hidden.detach(), weight.detach().T, out=spare)


def probabilities(logits: Tensor, row_map: RowMap) -> Tensor:
    return SOLVERS[row_map.name].probabilities(logits, row_map.value, row_map.scale)


def jacobian_product(probabilities: Tensor, upstream: Tensor, row_map: RowMap) -> Tensor:
    """Autograd can differentiate this again."""
    if row_map.name == "floormax":
        return floormax_gradient(probabilities, upstream, row_map.value)
    return entmax_gradients(probabilities, upstream, row_map.value, in_alpha=False)[0]


def losses(logits: Tensor, target: Tensor, row_map: RowMap, gradient: bool) -> RowLosses:
    logits, column = logits.to(working_dtype(logits.dtype)), target[:, None]
    p = probabilities(logits, row_map)
    target_gap = (logits.gather(1, column)[:, 0] - logits.amax(-1)) * row_map.scale
    loss = (SOLVERS[row_map.name].potential(p, logits, row_map.value, row_map.scale) - target_gap).clamp_(min=0)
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


def sample(logits: Tensor, row_map: RowMap, uniform: Tensor) -> Tensor:
    return _invert(probabilities(logits, row_map), uniform)


def draw(logits: Tensor, row_map: RowMap, uniform: Tensor) -> Draws:
    return draw_from(probabilities(logits, row_map), uniform)


def draw_from(p: Tensor, uniform: Tensor) -> Draws:
    tokens = _invert(p, uniform)
    return Draws(tokens, p.gather(1, tokens[:, None])[:, 0], p.count_nonzero(-1))


def summaries(probabilities: Tensor) -> RowSummaries:
    return RowSummaries(probabilities.amax(-1), probabilities.square().sum(-1), (probabilities > 0).sum(-1))


def histograms(bins: Tensor, weights: Tensor, count: int) -> Tensor:
    wide = weights.to(widest_dtype(weights.device))
    return wide.new_zeros(len(wide), count).scatter_add_(1, bins.long(), wide)


def matches(values: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (values == wanted).nonzero(as_tuple=True)
    return rows, columns


def _invert(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Invert each row's cumulative distribution, in the type of `uniform`; -1 for a row of NaN."""
    # A parallel scan can drift upwards across zeros, so those are ruled out explicitly.
    cumulative = probabilities.cumsum(-1, dtype=uniform.dtype).masked_fill_(probabilities == 0, -1)
    total = cumulative.amax(-1)
    reached = cumulative >= (uniform * total)[:, None]
    return torch.where(total > 0, reached.view(torch.uint8).argmax(-1), -1)
