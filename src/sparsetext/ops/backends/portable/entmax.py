"""Alpha-entmax in plain PyTorch.

With a = alpha - 1 and gaps x = z - max(z), probabilities are proportional to max(0, 1 + x / width) ** (1 / a), where
`width` is the distance from the best logit to the threshold. This form has no cancellation as alpha nears 1.
"""

# Checkpoints carry a copy of this file, so it imports nothing but torch.
import torch
from torch import Tensor

# Past these bounds the result is softmax, or argmax, to the last bit.
MIN_EXCESS = 1e-20
MAX_EXCESS = 1e30
MAX_STEPS = 100  # a guard: 3 to 6 are usual
LANE_DEPTH = 16


def probabilities(logits: Tensor, alpha: float | Tensor, scale: float = 1.0) -> Tensor:
    """Entmax of `logits * scale`, [rows, classes], in float32 or better. A tensor alpha is [rows]."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    top = logits.amax(-1, keepdim=True)
    invalid = ~top.isfinite()
    gaps = (logits - top).mul_(scale).masked_fill_(invalid, 0).clamp_(min=torch.finfo(logits.dtype).min)
    excess = torch.as_tensor(alpha - 1, dtype=gaps.dtype, device=gaps.device)
    excess = excess.clamp(MIN_EXCESS, MAX_EXCESS).expand(len(gaps))[:, None]
    if isinstance(alpha, Tensor):
        steep = excess[:, 0] > 1
        weights = torch.empty_like(gaps)
        for rows, solve in ((steep, _solve_steep), (~steep, _solve_convex)):
            if rows.any():
                weights[rows] = solve(gaps[rows], excess[rows])
    else:
        weights = (_solve_steep if alpha > 2 else _solve_convex)(gaps, excess)
    return weights.div_(weights.sum(-1, keepdim=True)).masked_fill_(invalid, torch.nan)


def potential(p: Tensor, logits: Tensor, alpha: float, scale: float) -> Tensor:
    """The loss of each row if its best token were the true one, given its probabilities."""
    gaps = (logits - logits.amax(-1, keepdim=True)).mul_(scale)
    mean_gap = gaps.masked_fill_(p == 0, 0).mul_(p).sum(-1)
    # On the support p^a = p_max^a + a * gap, which turns the entropy into this. At a = 0, `level` is logsumexp.
    excess = min(max(alpha - 1, MIN_EXCESS), MAX_EXCESS)
    level = -torch.expm1(excess * p.amax(-1).log()) / excess
    return mean_gap * (1 - 1 / alpha) + level / alpha


def _solve_convex(gaps: Tensor, excess: Tensor) -> Tensor:
    """Unnormalised probabilities for alpha <= 2."""
    width = 1 / excess
    lanes = gaps.shape[1] // LANE_DEPTH
    if lanes >= 64:
        # The width of any subset that holds the best logit bounds the true one, and lane maxima nearly reach it.
        whole = lanes * LANE_DEPTH
        maxima = torch.cat([gaps[:, :whole].unflatten(1, (LANE_DEPTH, lanes)).amax(1), gaps[:, whole:]], 1)
        width = _newton(maxima, excess, width, 1e-3)[0]
    width, step, weights, slopes = _newton(gaps, excess, width, 4 * torch.finfo(gaps.dtype).eps)
    # The last step is too small to show in `width`, but thousands of tokens at the threshold multiply it.
    return weights.addcmul_(slopes.mul_(gaps), step / (excess * width)).clamp_(min=0)


def _newton(gaps: Tensor, excess: Tensor, width: Tensor, tolerance: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Newton's method on the 1/a-norm of the clipped scores. It is convex, so `width` falls straight to the root."""
    for _ in range(MAX_STEPS):
        ratios = (gaps / width).clamp_(min=-1)
        weights = ratios.log1p().div_(excess).exp_()
        slopes = weights / ratios.add_(1).clamp_(min=torch.finfo(gaps.dtype).tiny)
        total = weights.sum(-1, keepdim=True)
        step = (1 - total.pow(-excess) / (excess * width)) * total / slopes.sum(-1, keepdim=True)
        moving = step > tolerance
        if not moving.any():
            break
        width = torch.where(moving, width * (1 - step), width)
    return width, step, weights, slopes


def _solve_steep(gaps: Tensor, excess: Tensor) -> Tensor:
    """Probabilities for alpha > 2, where the threshold is too close to the last token's logit to be represented.

    Bracket that token among the sorted candidates, then solve for its probability: the total is convex in it.
    """
    candidates, columns = gaps.topk(int((gaps >= -1 / excess).sum(-1).max()))
    inside = torch.zeros_like(columns[:, :1])
    outside = torch.full_like(inside, columns.shape[1])

    def log_heights(rank: Tensor) -> Tensor:
        return (candidates - candidates.gather(1, rank)).clamp_(min=0).log_() + excess.log()

    for _ in range(columns.shape[1].bit_length()):
        middle = (inside + outside) // 2
        fits = (log_heights(middle) / excess).exp_().sum(-1, keepdim=True) < 1
        inside, outside = torch.where(fits, middle, inside), torch.where(fits, outside, middle)

    heights = log_heights(inside)
    support = candidates >= candidates.gather(1, inside)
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
