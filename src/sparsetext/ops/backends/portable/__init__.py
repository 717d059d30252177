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
    solver, column = SOLVERS[row_map.name], target[:, None]
    solved = solver.solve(logits, row_map.value, row_map.scale)
    target_gap, is_valid = (logits.gather(1, column) - solved.top) * row_map.scale, solved.top.isfinite()
    loss = (solver.potential(solved, row_map.value) - target_gap).clamp_(min=0).where(is_valid, torch.nan)
    true, support = solved.layout.at(solved.p, column) * is_valid, solved.layout.sum(solved.p > 0) * is_valid
    if not gradient:
        return RowLosses(loss[:, 0], support[:, 0], true[:, 0] > 0, None)
    dense = solved.dense(logits)
    dense.scatter_(1, column, (true - 1).where(is_valid, torch.nan).to(dense.dtype))
    return RowLosses(loss[:, 0], support[:, 0], true[:, 0] > 0, dense)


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


def look_up(logits: Tensor, row_map: RowMap, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    layout, _, p, _ = solved = SOLVERS[row_map.name].solve(logits, row_map.value, row_map.scale)
    return solved.dense().gather(1, tokens), layout.sum(p.square())[:, 0], layout.sum(p > 0)[:, 0]


def softmax_sums(logits: Tensor, top: Tensor, temperature: float) -> Tensor:
    gaps = (logits - top).div_(temperature)
    weights, wide = gaps.exp(), widest_dtype(logits.device)
    return torch.stack([weights.sum(-1, dtype=wide), weights.square().sum(-1), gaps.mul_(weights).nansum(-1)])


def sorted_rows(values: Tensor) -> Tensor:
    return values.sort().values


def _invert(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Invert each row's cumulative distribution, in the type of `uniform`; -1 for a row of NaN."""
    # A parallel scan can drift upwards across zeros, so those are ruled out explicitly.
    cumulative = probabilities.cumsum(-1, dtype=uniform.dtype).masked_fill_(probabilities == 0, -1)
    total = cumulative.amax(-1)
    reached = cumulative >= (uniform * total)[:, None]
    return torch.where(total > 0, reached.view(torch.uint8).argmax(-1), -1)
