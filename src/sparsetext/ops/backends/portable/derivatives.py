"""Derivatives of the mappings, written so that autograd can differentiate them again."""

import math

import torch
from torch import Tensor

from sparsetext.ops.backends.portable.entmax import MAX_EXCESS


def entmax_gradients(
    probabilities: Tensor, upstream: Tensor, alpha: float | Tensor, in_alpha: bool
) -> tuple[Tensor, Tensor | None]:
    """The gradient in the logits and, if asked, in alpha ([rows]). The Jacobian is diag(s) - s s' / sum(s)."""
    excess = torch.as_tensor(alpha - 1, dtype=probabilities.dtype, device=probabilities.device).reshape(-1, 1)
    smooth = excess.isfinite()
    excess = excess.clamp(max=MAX_EXCESS)
    outside = probabilities == 0
    logs = probabilities.masked_fill(outside, 1).log()
    log_slopes = ((1 - excess) * logs).masked_fill(outside, -math.inf)

    # Above alpha = 2 one slope can dwarf the rest or overflow. Measured from that token, its own term vanishes.
    pivot = log_slopes.argmax(-1, keepdim=True)
    upstream = upstream.masked_fill(outside, 0)  # log(p) downstream sends NaN or inf to tokens that cannot move
    upstream = upstream - upstream.gather(1, pivot)
    shares = log_slopes.softmax(-1)
    terms = log_slopes.scatter(1, pivot, -math.inf).masked_fill(~smooth, -math.inf).exp() * upstream
    in_logits = terms - shares * terms.sum(-1, keepdim=True)
    if not in_alpha:
        return in_logits, None

    # d p / d alpha at a fixed threshold is -p ln(p)^2 (e^y - 1 - y) / y^2 with y = -a ln p: a series for small y.
    centred = probabilities * (upstream - (shares * upstream).sum(-1, keepdim=True))
    y = -excess * logs
    small = y < 0.5
    series = torch.zeros_like(y)
    for order in range(15, 1, -1):
        series = series * y.clamp(max=0.5) + 1 / math.factorial(order)
    closed = (in_logits - centred * (1 + y)) / torch.where(small, 1, excess).square()
    return in_logits, -(torch.where(small, centred * logs.square() * series, closed) * smooth).sum(-1)


def floormax_gradient(probabilities: Tensor, upstream: Tensor, floor: float) -> Tensor:
    """Softmax's on the support, unless tokens sit at the floor. Then the rest move against those, which absorb it."""
    upstream = upstream.masked_fill(probabilities == 0, 0)
    at_floor = (probabilities > 0) & (probabilities < floor)
    ties = at_floor.sum(-1, keepdim=True)
    shares = at_floor.to(probabilities.dtype) / ties.clamp(min=1)
    pivot = (shares.where(ties > 0, probabilities) * upstream).sum(-1, keepdim=True)
    terms = probabilities.masked_fill(at_floor, 0) * (upstream - pivot)
    return terms - shares * terms.sum(-1, keepdim=True)
