"""Alpha-entmax in plain PyTorch.

With a = alpha - 1 and gaps x = z - max(z), probabilities are proportional to max(0, 1 + x / width) ** (1 / a), where
`width` is the distance from the best logit to the threshold. This form has no cancellation as alpha nears 1.
"""

# Checkpoints carry a copy of this file, so it imports nothing but torch and the other files that they carry.
import math

import torch
from torch import Tensor

from sparsetext.ops.backends.portable.candidates import SLACK, candidates, gaps_to, top_and_lanes
from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.backends.waits import Waiting

# Past these bounds the result is softmax, or argmax, to the last bit.
MIN_EXCESS = 1e-20
MAX_EXCESS = 1e30
MAX_STEPS = 100  # a guard: 3 to 6 are usual
_STEPS_ON_LANES = 3
_USUAL_STEPS, _USUAL_STEPS_UNPRUNED = 5, 9  # before each check, which may wait for the device


def probabilities(logits: Tensor, alpha: float | Tensor, scale: float = 1.0) -> Tensor:
    """Entmax of `logits * scale`, [rows, classes], in float32 or better. A tensor alpha is [rows]."""
    if not isinstance(alpha, Tensor):
        return solve(logits, alpha, scale, Waiting()).dense()
    result = torch.empty_like(logits, dtype=torch.promote_types(logits.dtype, torch.float32))
    alpha = alpha.expand(len(logits))
    for is_steep in (True, False):
        rows = (alpha > 2) == is_steep
        if rows.any():
            result[rows] = _solve(logits[rows], alpha[rows, None] - 1, scale, is_steep, Waiting(), None).dense()
    return result


def solve(logits: Tensor, alpha: float, scale: float, host: Waiting, target: Tensor | None = None) -> SparseRows:
    return _solve(logits, alpha - 1, scale, alpha > 2, host, target)


def _solve(
    logits: Tensor, given_excess: float | Tensor, scale: float, is_steep: bool, host: Waiting, target: Tensor | None
) -> SparseRows:
    top, lanes = top_and_lanes(logits)
    dtype = top.dtype
    # Near alpha = 2, so many tokens can cross the threshold within one float32 step that the others would show it.
    largest = given_excess.max() if isinstance(given_excess, Tensor) else given_excess
    if lanes is not None and not is_steep and not logits.is_mps and largest > 0.5:
        top = top.double()
    excess = (torch.zeros_like(top) + given_excess).to(top.dtype).clamp(MIN_EXCESS, MAX_EXCESS)
    width = 1 / excess
    is_pruned = lanes is not None and not is_steep
    if lanes is not None and is_pruned:
        # The width of any subset that holds the best logit bounds the true one, and lane maxima nearly reach it.
        lanes = gaps_to(top, lanes, scale)
        for _ in range(_STEPS_ON_LANES):
            width = width * (1 - _newton(Layout(), lanes, excess, width)[0].clamp(min=0))
        width = width * (1 + SLACK)
    layout, gaps = candidates(logits, top, width if is_pruned else None, scale, host, target)
    if is_steep:
        weights = _solve_steep(gaps.where(top.isfinite(), 0), excess)
    else:
        weights = _solve_convex(layout, gaps, excess, width, host, _USUAL_STEPS if is_pruned else _USUAL_STEPS_UNPRUNED)
    p = weights.div_(layout.spread(layout.sum(weights).clamp(min=1e-30)))
    return SparseRows(layout, p.to(dtype), top.to(dtype))


def _solve_convex(layout: Layout, gaps: Tensor, excess: Tensor, width: Tensor, host: Waiting, usual: int) -> Tensor:
    """Unnormalised probabilities for alpha <= 2."""
    for count in range(1, MAX_STEPS + 1):
        step, weights, slopes = _newton(layout, gaps, excess, width)
        moving = step > 4 * torch.finfo(gaps.dtype).eps
        if count % usual == 0 and host.is_over(moving):
            break
        width = torch.where(moving, width * (1 - step), width)
    # The last step is too small to show in `width`, but thousands of tokens at the threshold multiply it.
    return weights.addcmul_(slopes.mul_(gaps), layout.spread(step / (excess * width))).clamp_(min=0)


def _newton(layout: Layout, gaps: Tensor, excess: Tensor, width: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A step, as a share of `width`, on the 1/a-norm of the clipped scores. That is convex, so none overshoots."""
    ratios = (gaps / layout.spread(width)).clamp_(min=-1)
    weights = ratios.log1p().div_(layout.spread(excess * math.log(2))).exp2_()  # on a CPU, `exp` is slow at -inf
    slopes = weights / ratios.add_(1).clamp_(min=torch.finfo(gaps.dtype).tiny)
    total = layout.sum(weights)
    step = (1 - total.pow(-excess) / (excess * width)) * total / layout.sum(slopes)
    return step.nan_to_num_(0, 0, 0), weights, slopes


def _solve_steep(gaps: Tensor, excess: Tensor) -> Tensor:
    """Probabilities for alpha > 2, where the threshold is too close to the last token's logit to be represented.

    Bracket that token among the sorted candidates, then solve for its probability: the total is convex in it.
    """
    leaders, columns = gaps.topk(int((gaps >= -1 / excess).sum(-1).max()))
    inside = torch.zeros_like(columns[:, :1])
    outside = torch.full_like(inside, columns.shape[1])

    def log_heights(rank: Tensor) -> Tensor:
        return (leaders - leaders.gather(1, rank)).clamp_(min=0).log_() + excess.log()

    for _ in range(columns.shape[1].bit_length()):
        middle = (inside + outside) // 2
        fits = (log_heights(middle) / excess).exp_().sum(-1, keepdim=True) < 1
        inside, outside = torch.where(fits, middle, inside), torch.where(fits, outside, middle)

    heights = log_heights(inside)
    support = leaders >= leaders.gather(1, inside)
    least = 1 / support.sum(-1, keepdim=True).to(gaps.dtype)
    for _ in range(MAX_STEPS):
        floor = excess * least.log()
        powers = torch.logaddexp(heights, floor)
        weights = (powers / excess).exp_() * support
        slope = (((floor - powers) * (1 - 1 / excess)).exp_() * support).sum(-1, keepdim=True)
        step = (weights.sum(-1, keepdim=True) - 1) / slope
        moving = step > torch.finfo(gaps.dtype).eps * least
        if not (moving & (step * slope > 2 * torch.finfo(gaps.dtype).eps)).any():
            break
        least = torch.where(moving, (least - step).clamp_(min=1e-8 * least), least)
    return torch.zeros_like(gaps).scatter_(1, columns, weights)
