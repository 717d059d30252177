"""The truncation rules. Each finds the band of logits that it keeps."""

import math

import torch
from torch import Tensor

from sparsetext.decoding.bands import Band, Softmax

_TOP_H_CANDIDATES = 100
_PROBES = 16
_RANKS_AT_A_TIME = 4096


def top_k(whole: Softmax, k: float) -> Band:
    return Band(whole, -whole.costs[:, min(int(k), whole.costs.shape[1]) - 1, None])


def top_p(whole: Softmax, share: float) -> Band:
    if share == 1:
        return _above(whole, -math.inf)
    wanted, classes = share * whole.wide_total / whole.total, whole.costs.shape[1]
    trials = range(_RANKS_AT_A_TIME, classes, _RANKS_AT_A_TIME) if whole.on_host else ()
    enough = next((ranks for ranks in trials if (whole.sums(1, ranks)[:, -1:] >= wanted).all()), classes)
    return _leading(whole, torch.searchsorted(whole.sums(1, enough), wanted).clamp_(1, classes))


def typical(whole: Softmax, share: float) -> Band:
    """The narrowest band around the mean gap that holds the share. One of its ends is a token, above or below it."""
    if share == 1:
        return _above(whole, -math.inf)
    costs, centre = whole.costs, -whole.mean_gap[:, :, None]
    mass, last = whole.sums(1, costs.shape[1]), costs.shape[1] - 1
    outwards = torch.arange(-1, 2, 2, device=costs.device)[:, None]
    innermost = torch.searchsorted(costs, centre[:, 0])[:, :, None] + outwards.clamp(max=0)

    def ends(steps: Tensor) -> tuple[Tensor, Tensor]:
        """The costs from the token so many steps out to its mirror image, for each side: [rows, 2, any]."""
        own = costs.gather(1, (innermost + outwards * steps).clamp(0, last).flatten(1)).view_as(steps)
        return own.minimum(2 * centre - own), own.maximum(2 * centre - own)

    def holds_enough(steps: Tensor) -> Tensor:
        least, most = (end.flatten(1) for end in ends(steps))
        stop, start = torch.searchsorted(costs, most, right=True), torch.searchsorted(costs, least)
        return (mass.gather(1, stop) - mass.gather(1, start) >= share * mass[:, -1:]).view_as(steps)

    steps, probes = torch.zeros_like(innermost), torch.arange(1, _PROBES, device=costs.device)
    for digit in reversed(range(math.ceil(math.log(last + 2, _PROBES)))):
        steps = steps + _PROBES**digit * (~holds_enough(steps + _PROBES**digit * probes - 1)).sum(-1, keepdim=True)
    (least, most), enough = ends(steps), holds_enough(steps)
    return Band(whole, -most.where(enough, math.inf).amin(1), -least.where(enough, -math.inf).amax(1))


def min_p(whole: Softmax, ratio: float) -> Band:
    return _above(whole, math.log(ratio) if ratio else -math.inf)


def epsilon(whole: Softmax, cutoff: Tensor | float) -> Band:
    return Band(whole, (whole.total * cutoff).log().clamp(max=0).to(whole.dtype))  # the best token always stays


def eta(whole: Softmax, cutoff: float) -> Band:
    entropy = whole.total.log() - whole.mean_gap
    return epsilon(whole, (cutoff**0.5 * torch.exp(-entropy)).clamp(max=cutoff))


def top_n_sigma(whole: Softmax, n: float) -> Band:
    return Band(whole, -n * whole.deviation)


def p_less(whole: Softmax, _: float) -> Band:
    return epsilon(whole, whole.squares)


def top_h(whole: Softmax, share: float) -> Band:
    """The leading tokens that hold a share of the entropy, all of it reckoned among the best hundred."""
    entropies = torch.special.entr(whole.costs[:, :_TOP_H_CANDIDATES].neg().softmax(-1)).cumsum(-1)
    return _leading(whole, (entropies <= share * entropies[:, -1:]).sum(-1, keepdim=True).clamp_(min=1))


def mirostat(whole: Softmax, most_bits: Tensor) -> Band:
    return epsilon(whole, 2**-most_bits)


def _above(whole: Softmax, gap: float) -> Band:
    return Band(whole, torch.full_like(whole.total, gap))


def _leading(whole: Softmax, size: Tensor) -> Band:
    return Band(whole, -whole.costs.gather(1, size - 1), size=size)
