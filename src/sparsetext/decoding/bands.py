"""Every truncation keeps a band of logits. Its figures follow from sums over the sorted row, which all bands share."""

import math
from functools import cached_property

import torch
from torch import Tensor

from sparsetext.decoding.rows import Answer, Query, Rows
from sparsetext.ops.backends import backend_for


class Chunk:
    """Logits, [rows, vocabulary], and what all temperatures share."""

    def __init__(self, values: Tensor, top: Tensor) -> None:
        self.values, self.top = values.contiguous(), top

    @cached_property
    def sorted_costs(self) -> Tensor:
        return backend_for(self.values).sorted_rows(self.top + 0.0 - self.values)  # adding 0 turns -0 into +0

    @cached_property
    def lowest_gap(self) -> Tensor:
        return self.values.amin(-1, keepdim=True) - self.top


class Softmax(Rows):
    """Softmax at one temperature. What several truncations derive from it is computed once, and only when asked for."""

    def __init__(self, chunk: Chunk, temperature: float) -> None:
        self._chunk, self._temperature = chunk, temperature
        self.on_host = backend_for(chunk.values).ON_HOST  # so a look at the data, to skip some work, costs no wait
        total, squares, gaps = backend_for(chunk.values).softmax_sums(chunk.values, chunk.top, temperature)[..., None]
        self.wide_total, self.dtype = total, chunk.values.dtype
        self.total, self.squares, self.mean_gap = (v.to(self.dtype) for v in (total, squares / total**2, gaps / total))
        self._sums: dict[int, Tensor] = {}
        self._picked: tuple[Tensor, Tensor, Tensor] | None = None

    def _tempered(self, values: Tensor) -> Tensor:
        return values if self._temperature == 1 else values / self._temperature

    @cached_property
    def gaps(self) -> Tensor:
        """[rows, vocabulary], 0 at the best token."""
        return self._tempered(self._chunk.values - self._chunk.top)

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        return self.gaps.exp().div_(self.total)

    def gaps_of(self, rows: Tensor) -> Tensor:
        return self._tempered(self._chunk.values[rows] - self._chunk.top[rows])

    def answer(self, query: Query) -> Answer:
        is_best = query.best[:, 0] == query.tokens[:, 0]
        return Answer(self.picked(query.tokens)[1], is_best, self.squares[:, 0], self.support[:, 0])

    @cached_property
    def costs(self) -> Tensor:
        """Minus the gaps, sorted. A token's place here is its rank."""
        return self._tempered(self._chunk.sorted_costs)

    @cached_property
    def support(self) -> Tensor:
        """All tokens, but for those whose probability is too small for its type."""
        values, top, kind = self._chunk.values, self._chunk.top, torch.finfo(self.dtype)
        least = math.log(kind.tiny) + math.log(kind.eps) + (self.total.div(2).floor() + 0.5).log()
        support = torch.full_like(top, values.shape[1], dtype=torch.int64)
        if len(rows := (self._tempered(self._chunk.lowest_gap) <= least).nonzero()[:, 0]):
            support[rows] = (self.gaps_of(rows) > least[rows]).sum(-1, keepdim=True)
        return support

    @cached_property
    def deviation(self) -> Tensor:
        """The sample standard deviation of the finite logits."""
        finite = torch.gt(self.gaps, -math.inf, out=torch.empty_like(self.gaps))
        count, gaps = finite.sum(-1, keepdim=True), self.gaps.nan_to_num(neginf=0)
        deviations = gaps.sub_(gaps.sum(-1, keepdim=True) / count).mul_(finite)
        return (deviations.square_().sum(-1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()

    def sums(self, power: int, ranks: int) -> Tensor:
        """Column r has the sum of `p ** power` before rank r, for at least so many ranks."""
        known = self._sums.setdefault(power, torch.zeros_like(self.wide_total))
        if known.shape[1] <= min(ranks, self.costs.shape[1]):
            ranks = max(ranks, 2 * known.shape[1])  # so that a sweep copies what is known only a few times
            p = self.costs[:, known.shape[1] - 1 : ranks].neg().exp_().div_(self.total).pow_(power)
            self._sums[power] = torch.cat([known, p.cumsum(-1, dtype=known.dtype).add_(known[:, -1:])], 1)
        return self._sums[power]

    def picked(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Their gaps and probabilities."""
        if self._picked is None or self._picked[0] is not tokens:
            gaps = self._tempered(self._chunk.values.gather(1, tokens) - self._chunk.top)
            self._picked = tokens, gaps, gaps.exp().div_(self.total)
        return self._picked[1:]


class Band(Rows):
    """The tokens whose gaps lie from `low` to `high`, renormalised. All bounds are [rows, 1].

    With a `size`, tokens that tie at `low` are dropped until so many are left. As in the `transformers` warper, the
    later ones stay.
    """

    def __init__(self, whole: Softmax, low: Tensor, high: Tensor | None = None, size: Tensor | None = None) -> None:
        self._whole, self._low, self._high, self._size = whole, low, high, size

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        kept = self._holds(self._whole.gaps).mul_(self._whole.dense)
        if self._size is not None and (not self._whole.on_host or (self._surplus() > 0).any()):
            ties = self._whole.gaps == self._low
            kept.masked_fill_(ties & (ties.cumsum(-1, dtype=torch.int32) <= self._surplus()), 0)
        return kept.div_(kept.sum(-1, keepdim=True))

    def answer(self, query: Query) -> Answer:
        whole, tokens = self._whole, query.tokens
        stop = torch.searchsorted(whole.costs, -self._low, right=True) if self._size is None else self._size
        start = torch.zeros_like(stop) if self._high is None else torch.searchsorted(whole.costs, -self._high)
        ends, ranks = torch.cat([start, stop], 1), int(stop.max())
        mass, squares = (whole.sums(power, ranks).gather(1, ends).diff() for power in (1, 2))
        gaps, p = whole.picked(tokens)
        kept = self._holds(gaps).mul_(p)
        if self._size is not None:
            rows, columns = self._dropped_ties((self._surplus() > 0) & (gaps == self._low).any(-1, keepdim=True))
            kept.index_put_((rows,), (tokens[rows] == columns[:, None]) * -p[rows], accumulate=True)
        is_likeliest = (-gaps[:, :1] == whole.costs.gather(1, start))[:, 0] & (kept[:, 0] > 0)
        is_tied = whole.costs.gather(1, (start + 1).clamp(max=whole.costs.shape[1] - 1)) == -gaps[:, :1]
        if (is_likeliest & is_tied[:, 0]).any():
            is_likeliest = self.dense.argmax(-1) == tokens[:, 0]
        support = stop.minimum(whole.support) - start
        return Answer(kept.div_(mass), is_likeliest, (squares / mass**2)[:, 0], support[:, 0])

    def _holds(self, gaps: Tensor) -> Tensor:
        """1 or 0, in the type of the gaps, which multiplies faster than a mask."""
        holds = torch.ge(gaps, self._low, out=torch.empty_like(gaps))
        return holds if self._high is None else holds.mul_(torch.le(gaps, self._high, out=torch.empty_like(gaps)))

    def _surplus(self) -> Tensor:
        assert self._size is not None
        return torch.searchsorted(self._whole.costs, -self._low, right=True) - self._size

    def _dropped_ties(self, among: Tensor) -> tuple[Tensor, Tensor]:
        """Their rows and columns, in the rows that `among` marks."""
        rows = among[:, 0].nonzero()[:, 0]
        places, columns = (self._whole.gaps_of(rows) == self._low[rows]).nonzero(as_tuple=True)
        earlier_ties = torch.arange(len(places), device=rows.device) - torch.searchsorted(
            places.contiguous(), places.contiguous()
        )
        dropped = earlier_ties < self._surplus()[rows[places], 0]
        return rows[places[dropped]], columns[dropped]
