"""Floormax in plain PyTorch.

With gaps x = z - max(z), a token's weight is exp(x). A token *fits* if its weight is at least `floor` times the mass,
the summed weight, of the tokens that are at least as good. Those that fit are the leading ones, and get softmax's
shape. The best that does not fit is the *edge*. If it would fit but for its own weight and that of its ties, the total
rises until the edge sits exactly at the floor, and those tokens share what is left.

The total lies between two masses. The tokens that would fit beside too small a total weigh too much, and the reverse,
so each bound tightens the other. That can stall on flat rows, so the tokens still in doubt are then sorted.
"""

# Checkpoints carry a copy of this file, so it imports nothing but torch and the other files that they carry.
import math

import torch
from torch import Tensor

from sparsetext.ops.backends.portable.candidates import SLACK, candidates, gaps_to, top_and_lanes
from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.backends.waits import Waiting

_ROUNDS = 2
# Room for the tokens in doubt in one row, which in 16 bits may be hundreds of ties. A few rows get more.
_DOUBTS, _SPARE_DOUBTS = 768, 1 << 17


def probabilities(logits: Tensor, floor: float, scale: float = 1.0) -> Tensor:
    """Floormax of `logits * scale`, [rows, classes], in float32 or better."""
    return solve(logits, floor, scale, Waiting()).dense()


def solve(logits: Tensor, floor: float, scale: float, host: Waiting, target: Tensor | None = None) -> SparseRows:
    top, lanes = top_and_lanes(logits)
    least_total = torch.ones_like(top)
    if lanes is not None:
        # The mass of any tokens that fit among themselves bounds the total from below. Lane maxima nearly reach it.
        weights = gaps_to(top, lanes, scale).exp_()
        least_total = weights.mul_(weights >= floor * weights.sum(-1, keepdim=True)).sum(-1, keepdim=True).clamp_(min=1)
    # Float32 gaps would round neighbours into ties, which share differently at the floor.
    wide = torch.float32 if logits.is_mps else torch.float64
    width = None if lanes is None else SLACK - (floor * least_total.to(wide)).log()
    layout, gaps = candidates(logits, top.to(wide), width, scale, host, target)
    room = min(_DOUBTS + _SPARE_DOUBTS // len(logits), logits.shape[1])
    return SparseRows(layout, _solve(layout, gaps, floor, host, room).to(top.dtype), top)


def _solve(layout: Layout, gaps: Tensor, floor: float, host: Waiting, room: int) -> Tensor:
    weights = (gaps / math.log(2)).exp2_()  # on a CPU, `exp` is slow where it underflows
    most = layout.sum(weights)
    for _ in range(_ROUNDS):
        is_sure = weights >= layout.spread(most * (floor * (1 + SLACK)))
        sure_mass = layout.sum(weights.where(is_sure, 0))
        may_fit = weights >= layout.spread(sure_mass.clamp(min=1) * (floor * (1 - SLACK)))
        most = layout.sum(weights.where(may_fit, 0))
    doubts = _sorted_by_row(layout, gaps, may_fit.logical_and_(~is_sure), host, room)
    doubted = doubts.exp()
    edge = doubts.where(doubted < floor * (sure_mass + doubted.cumsum(-1)), -math.inf).amax(-1, keepdim=True)
    mass = sure_mass + doubted.where(doubts > edge, 0).sum(-1, keepdim=True)
    ties = (doubts == edge).sum(-1, keepdim=True)
    total = (edge.exp() / floor).where(edge.exp() > floor * mass, mass)
    share = layout.spread((total - mass) / ties.clamp(min=1))
    edge = layout.spread(edge)
    weights = weights.where(gaps > edge, share).masked_fill_((gaps < edge) | ~(is_sure | may_fit), 0)
    return weights.div_(layout.spread(total.clamp(min=1e-30)))


def _sorted_by_row(layout: Layout, gaps: Tensor, chosen: Tensor, host: Waiting, room: int) -> Tensor:
    """[rows, any], falling, and filled up with -inf."""
    firsts = layout.first_entries(gaps)
    places = host.nonzero(chosen, (len(firsts) - 1) * room)
    starts = torch.searchsorted(places, firsts)[:, None]
    entries = starts[:-1] + torch.arange(max(host.size(starts.diff(dim=0).max(), room), 1), device=gaps.device)
    values = torch.nn.functional.pad(gaps.take(places.clamp(max=gaps.numel() - 1)), (0, 1), value=-math.inf)
    return values.take(entries.where(entries < starts[1:], len(places))).sort(descending=True).values
