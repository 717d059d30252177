"""The truncation rules, and the work they share on one chunk of logits. No rule sorts a whole row."""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.portable.entmax import LANE_DEPTH

_BINS = 2048
_BINS_PER_NAT = 64
_TOP_H_CANDIDATES = 100


class Softmax:
    """Softmax at one temperature, and its truncations. What several of them derive from it is computed once."""

    def __init__(self, gaps: Tensor, temperature: float) -> None:
        self.gaps = gaps if temperature == 1 else gaps / temperature  # [rows, vocabulary], 0 at the best token
        self.p = self.gaps.exp()  # in float32, the rows of `softmax` can miss 1 by 2e-5
        self.total = self.p.sum(-1, keepdim=True)
        self.p /= self.total

    @cached_property
    def mean_gap(self) -> Tensor:
        return (self.p * self.gaps).nansum(-1, keepdim=True)

    @cached_property
    def by_probability(self) -> "_Ranking":
        return _Ranking(self.gaps, self.p)

    @cached_property
    def by_typicality(self) -> "_Ranking":
        return _Ranking((self.gaps - self.mean_gap).abs_().neg_(), self.p)

    def top_k(self, k: int) -> Tensor:
        candidates = _contenders(self.gaps, k)
        return self._above(candidates.topk(min(k, candidates.shape[1]), sorted=False).values.amin(-1, keepdim=True))

    def top_p(self, share: float) -> Tensor:
        return _normalised(self.by_probability.cheapest(share, keep_ties=False))

    def typical(self, share: float) -> Tensor:
        return _normalised(self.by_typicality.cheapest(share, keep_ties=True))

    def min_p(self, ratio: float) -> Tensor:
        return self._above(math.log(ratio) if ratio else -math.inf)

    def epsilon(self, cutoff: Tensor | float) -> Tensor:
        return self._above((self.total * cutoff).log().clamp(max=0))  # the best token always stays

    def eta(self, cutoff: float) -> Tensor:
        entropy = self.total.log() - self.mean_gap
        return self.epsilon((cutoff**0.5 * torch.exp(-entropy)).clamp(max=cutoff))

    def top_n_sigma(self, n: float) -> Tensor:
        finite = self.gaps.isfinite()
        count, gaps = finite.sum(-1, keepdim=True), self.gaps.where(finite, 0)
        deviations = gaps.sub_(gaps.sum(-1, keepdim=True) / count).mul_(finite)
        return self._above(-n * (deviations.square_().sum(-1, keepdim=True) / (count - 1).clamp(min=1)).sqrt())

    def p_less(self) -> Tensor:
        return self.epsilon(self.p.square().sum(-1, keepdim=True))

    def top_h(self, share: float) -> Tensor:
        """The leading tokens that hold a share of the entropy, all of it reckoned among the best hundred."""
        gaps, tokens = self.gaps.topk(min(_TOP_H_CANDIDATES, self.gaps.shape[1]))
        p = gaps.softmax(-1)
        entropies = torch.special.entr(p).cumsum(-1)
        kept = entropies <= share * entropies[:, -1:]
        kept[:, 0] = True
        return torch.zeros_like(self.gaps).scatter_(1, tokens, _normalised(p * kept))

    def _above(self, gap: Tensor | float) -> Tensor:
        return _normalised(torch.ge(self.gaps, gap, out=torch.empty_like(self.p)).mul_(self.p))


def _normalised(kept: Tensor) -> Tensor:
    return kept.div_(kept.sum(-1, keepdim=True))


class _Ranking:
    """Tokens in order of a cost, known only up to a histogram. Just the bin where a mass is reached gets sorted."""

    def __init__(self, negated_costs: Tensor, p: Tensor) -> None:
        self.negated_costs, self.p = negated_costs, p
        self.bins = (negated_costs * -_BINS_PER_NAT).clamp_(max=_BINS - 1).floor_()
        self.mass_before = pad(backend_for(p).histograms(self.bins, p, _BINS), (1, 0)).cumsum(-1)

    def cheapest(self, share: float, keep_ties: bool) -> Tensor:
        """`p` on the fewest cheapest tokens that hold `share` of the mass, and zero elsewhere."""
        if share == 1:
            return self.p.clone()
        wanted = share * self.mass_before[:, -1:]
        edge = (self.mass_before < wanted).sum(-1, keepdim=True) - 1
        kept = torch.lt(self.bins, edge.to(self.bins.dtype), out=torch.empty_like(self.p)).mul_(self.p)

        rows, columns = backend_for(kept).matches(self.bins, edge.to(self.bins.dtype))
        sizes = rows.bincount(minlength=len(edge))
        # Filled from the right: among equal tokens, the `transformers` warper keeps the later ones.
        slots = sizes.cumsum(0)[rows] - 1 - torch.arange(len(rows), device=rows.device)
        costs = kept.new_full((len(edge), int(sizes.max())), torch.inf)
        masses, tokens = torch.zeros_like(costs), torch.zeros_like(costs, dtype=torch.int64)
        costs[rows, slots], masses[rows, slots] = -self.negated_costs[rows, columns], self.p[rows, columns]
        tokens[rows, slots] = columns
        costs, order = costs.sort(stable=True)
        masses = masses.gather(1, order)
        needed = masses.cumsum(-1, dtype=wanted.dtype) - masses + self.mass_before.gather(1, edge) < wanted
        if keep_ties:
            needed = costs <= costs.masked_fill(~needed, 0).amax(-1, keepdim=True)
        return kept.scatter_add_(1, tokens.gather(1, order), masses * needed)


def _contenders(values: Tensor, k: int) -> Tensor:
    """Few columns that hold each row's k largest values: these all lie in the k lanes with the largest maxima."""
    lanes = values.shape[1] // LANE_DEPTH
    if 4 * k > lanes:
        return values
    folded = values[:, : lanes * LANE_DEPTH].unflatten(1, (LANE_DEPTH, lanes))
    best = folded.amax(1).topk(k, sorted=False).indices[:, None].expand(-1, LANE_DEPTH, -1)
    return torch.cat([folded.gather(2, best).flatten(1), values[:, lanes * LANE_DEPTH :]], 1)
