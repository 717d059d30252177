"""Floormax in plain PyTorch.

With gaps x = z - max(z), a token's weight is exp(x). A token *fits* if its weight is at least `floor` times the mass,
the summed weight, of the tokens that are at least as good. Those that fit are the leading ones, and get softmax's
shape. The best that does not fit is the *edge*. If it would fit but for its own weight and that of its ties, the total
rises until the edge sits exactly at the floor, and those tokens share what is left.

The search for the edge sorts nothing. It tries a cut, checks the tokens on either side of it, and moves the cut to
where the mass above it puts the floor. That can cycle on flat rows, so a bracket is kept, and halved when needed.
"""

# Checkpoints carry a copy of this file, so it imports nothing but torch, `candidates` and the standard library.
import itertools
import math

import torch
from torch import Tensor

from sparsetext.ops.backends.portable.candidates import SLACK, Layout, Solved, candidates, gaps_to, top_and_lanes

GUESSES = 6  # 2 to 4 are usual; after these, the search only halves its bracket
_STEPS_BETWEEN_CHECKS = 3  # a check waits for the device


def probabilities(logits: Tensor, floor: float, scale: float = 1.0) -> Tensor:
    """Floormax of `logits * scale`, [rows, classes], in float32 or better."""
    return solve(logits, floor, scale).dense()


def solve(logits: Tensor, floor: float, scale: float) -> Solved:
    top, lanes = top_and_lanes(logits)
    least_total = torch.ones_like(top)
    if lanes is not None:
        # The mass of any tokens that fit among themselves bounds the total from below. Lane maxima nearly reach it.
        weights = gaps_to(top, lanes, scale).exp_()
        least_total = weights.mul_(weights >= floor * weights.sum(-1, keepdim=True)).sum(-1, keepdim=True).clamp_(min=1)
    # Float32 gaps would round neighbours into ties, which share differently at the floor.
    wide = torch.float32 if logits.is_mps else torch.float64
    lowest = (floor * least_total.to(wide)).log() - SLACK
    layout, gaps = candidates(logits, top.to(wide), None if lanes is None else -lowest, scale)
    return Solved(layout, gaps, _solve(layout, gaps, floor, lowest).to(top.dtype), top)


def potential(solved: Solved, floor: float) -> Tensor:
    """The loss of each row if its best token were the true one, [rows, 1]."""
    layout, _, p, _ = solved
    return floor - layout.sum(p.clamp(max=floor)) - layout.max(p).clamp(min=floor).log()


def _solve(layout: Layout, gaps: Tensor, floor: float, lowest: Tensor) -> Tensor:
    """Tokens up to `low` are known not to fit, and those from `high` on to fit."""
    weights = gaps.exp()
    low, high = lowest - SLACK, torch.full_like(lowest, math.inf)
    cut = lowest.maximum((floor * layout.sum(weights)).log().clamp(max=0))
    for step in itertools.count():
        above = gaps >= layout.spread(cut)
        mass = layout.sum(weights * above)
        least, edge = layout.min(gaps.where(above, math.inf)), layout.max(gaps.masked_fill(above, -math.inf))
        at_edge = gaps == layout.spread(edge)
        ties, edge_weight = layout.sum(at_edge), edge.exp()
        too_low = (least < high) & (least.exp() < floor * mass)
        too_high = ~too_low & (edge > low) & (edge_weight >= floor * (mass + ties * edge_weight))
        moving = too_low | too_high
        if (step + 1) % _STEPS_BETWEEN_CHECKS == 0 and not moving.any():
            break
        low, high = least.where(too_low, low), edge.where(too_high, high)
        guess, middle = (floor * mass).log(), (low + high) / 2
        usable = (low < guess) & (guess <= high) & (step < GUESSES)
        cut = guess.where(usable, middle.where(middle > low, high)).where(moving, cut)
    total = (edge_weight / floor).where(edge_weight > floor * mass, mass)
    share = ((total - mass) / ties.clamp(min=1)).clamp_(min=0)
    return weights.where(above, layout.spread(share) * at_edge).div_(layout.spread(total.clamp(min=1e-30)))
