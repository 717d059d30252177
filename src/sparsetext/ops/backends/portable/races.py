"""Gumbel-max draws. A token's noise is a hash of the row's key and the token, so any device gets the same."""

import torch
from torch import Tensor

from sparsetext.ops.backends.interface import Draws, widest_dtype

# SplitMix64 (Steele, Lea and Flood, 2014), with its constants as signed numbers.
STRIDE = 0x9E3779B97F4A7C15 - 2**64
MIXING = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)
UNIFORM_BITS = 52


def race(probabilities: Tensor, keys: Tensor, tokens: Tensor) -> Draws:
    wide = widest_dtype(probabilities.device)
    bits = keys[:, None] + tokens * STRIDE
    for shift, factor in MIXING:
        bits.bitwise_xor_(_shifted(bits, shift)).mul_(factor)
    uniform = _shifted(bits, 64 - UNIFORM_BITS).to(wide).add_(0.5).mul_(2.0**-UNIFORM_BITS)
    waits = uniform.clamp_(max=1 - torch.finfo(wide).eps / 2).neg_().log1p_().neg_()
    first = waits.reciprocal_().mul_(probabilities).argmax(-1, keepdim=True)
    shares = probabilities.gather(1, first)
    winners = tokens.expand_as(probabilities).gather(1, first).where(shares > 0, -1)
    columns = winners, shares, (probabilities > 0).sum(-1, keepdim=True)
    return Draws.of(*torch.stack([column[:, 0].to(wide) for column in columns]).tolist())


def _shifted(bits: Tensor, shift: int) -> Tensor:
    """To the right, as if they had no sign."""
    return (bits >> shift).bitwise_and_((1 << (64 - shift)) - 1)
