"""Floormax in plain PyTorch.

With gaps x = z - max(z), a token's weight is exp(x). A token *fits* if its weight is at least `floor` times the mass,
the summed weight, of the tokens that are at least as good. Those that fit are the leading ones, and get softmax's
shape. The best that does not fit is the *edge*. If it would fit but for its own weight and that of its ties, the total
rises until the edge sits exactly at the floor, and those tokens share what is left.

The search for the edge sorts nothing. It tries a cut, checks the tokens on either side of it, and moves the cut to
where the mass above it puts the floor. That can cycle on flat rows, so a bracket is kept, and halved when needed.
"""

# Checkpoints carry a copy of this file, so it imports nothing but torch and the standard library.
import itertools
import math

import torch
from torch import Tensor

GUESSES = 6  # 2 to 4 are usual; after these, the search only halves its bracket
SLACK = 1e-4  # in nats, so that rounding never prunes a token that lies on the bound
_LANE_DEPTH = 16


def probabilities(logits: Tensor, floor: float, scale: float = 1.0) -> Tensor:
    """Floormax of `logits * scale`, [rows, classes], in float32 or better."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    # Float32 gaps would round neighbours into ties, which share differently at the floor.
    top = logits.amax(-1, keepdim=True).to(torch.float32 if logits.is_mps else torch.float64)
    invalid = ~top.isfinite()
    lowest = (floor * _least_total(logits, top, floor, scale)).log() - SLACK
    counts = (logits >= (top + lowest / scale).to(logits.dtype)).sum(-1, keepdim=True).masked_fill_(invalid, 1)
    candidates, columns = logits.topk(int(counts.max()), sorted=False)
    p = _solve((candidates - top).mul_(scale), floor, lowest).to(logits.dtype)
    return torch.zeros_like(logits).scatter_(1, columns, p).masked_fill_(invalid, torch.nan)


def potential(p: Tensor, logits: Tensor, floor: float, scale: float) -> Tensor:
    """The loss of each row if its best token were the true one, given its probabilities."""
    return floor - p.clamp(max=floor).sum(-1) - p.amax(-1).clamp(min=floor).log()


def _least_total(logits: Tensor, top: Tensor, floor: float, scale: float) -> Tensor:
    """The mass of any tokens that fit among themselves bounds the total from below. Lane maxima nearly reach it."""
    lanes = logits.shape[1] // _LANE_DEPTH
    if lanes < 64:
        return torch.ones_like(top)
    maxima = logits[:, : lanes * _LANE_DEPTH].unflatten(1, (_LANE_DEPTH, lanes)).amax(1)
    weights = (maxima - top).mul_(scale).exp_()
    return (weights * (weights >= floor * weights.sum(-1, keepdim=True))).sum(-1, keepdim=True).clamp_(min=1)


def _solve(gaps: Tensor, floor: float, lowest: Tensor) -> Tensor:
    """Tokens up to `low` are known not to fit, and those from `high` on to fit."""
    weights = gaps.exp()
    cut, low, high = lowest, lowest - SLACK, torch.full_like(lowest, math.inf)
    for step in itertools.count():
        above = gaps >= cut
        mass = weights.where(above, 0).sum(-1, keepdim=True)
        least = gaps.where(above, math.inf).amin(-1, keepdim=True)
        edge = gaps.masked_fill(above, -math.inf).amax(-1, keepdim=True)
        ties, edge_weight = (gaps == edge).sum(-1, keepdim=True), edge.exp()
        too_low = (least < high) & (least.exp() < floor * mass)
        too_high = ~too_low & (edge > low) & (edge_weight >= floor * (mass + ties * edge_weight))
        moving = too_low | too_high
        if not moving.any():
            break
        low, high = least.where(too_low, low), edge.where(too_high, high)
        guess, middle = (floor * mass).log(), (low + high) / 2
        usable = (low < guess) & (guess <= high) & (step < GUESSES)
        cut = guess.where(usable, middle.where(middle > low, high)).where(moving, cut)
    total = (edge_weight / floor).where(edge_weight > floor * mass, mass)
    share = ((total - mass) / ties).clamp_(min=0)
    return weights.where(above, share.where(gaps == edge, 0)).div_(total)
