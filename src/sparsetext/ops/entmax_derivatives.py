"""Derivatives of entmax, written so that autograd can differentiate them again."""

import math

import torch
from torch import Tensor

from sparsetext.ops.backends.portable.entmax import MAX_EXCESS
from sparsetext.ops.backends.sparse_rows import Layout


def entmax_gradients(
    layout: Layout, probabilities: Tensor, upstream: Tensor, alpha: float | Tensor, in_alpha: bool
) -> tuple[Tensor, Tensor | None]:
    """The gradient in the logits and, if asked, in alpha ([rows], for whole rows).

    The Jacobian is diag(s) - s s' / sum(s).
    """
    excess = (probabilities.new_zeros(1) + (alpha - 1)).to(probabilities.dtype)[:, None]
    smooth = excess.isfinite()
    excess = excess.clamp(max=MAX_EXCESS)
    outside = probabilities == 0
    logs = probabilities.masked_fill(outside, 1).log()
    log_slopes = ((1 - excess) * logs).masked_fill(outside, -math.inf)

    # Above alpha = 2 one slope can dwarf the rest or overflow. Measured from that token, its own term vanishes.
    relative = log_slopes - layout.spread(layout.max(log_slopes.detach()).nan_to_num())
    is_steepest, shares = relative == 0, relative.exp()
    ties, shares = layout.sum(is_steepest), shares / layout.spread(layout.sum(shares))
    upstream = upstream.masked_fill(outside, 0)  # log(p) downstream sends NaN or inf to tokens that cannot move
    upstream = upstream - layout.spread(layout.sum(upstream * is_steepest) / ties.clamp(min=1))
    terms = log_slopes.masked_fill(is_steepest & layout.spread(ties == 1) | ~smooth, -math.inf).exp() * upstream
    in_logits = terms - shares * layout.spread(layout.sum(terms))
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
