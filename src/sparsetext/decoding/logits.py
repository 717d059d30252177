"""A chunk of logits, as decoders read it.

A token's *gap* is its logit minus the best one, after the temperature. Every truncation keeps a *band* of gaps. A
band's metrics follow from sums over the sorted row, which all bands share.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.decoding.rows import Answer, BestOnly, Query, Rows
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import working_dtype

NOT_FINITE = "The model's logits hold NaN or infinity. Check its weights, or use a wider precision."
_RANKS_AT_A_TIME = 4096


class Logits:
    """[rows, vocabulary], and the work that decoders share on it. `context_of` gives the tokens before a row."""

    def __init__(
        self, values: Tensor, context_of: Callable[[int], Sequence[int]] = lambda row: (), check: bool = True
    ) -> None:
        self.context_of = context_of
        self.values = values.to(working_dtype(values.dtype))
        self._chunk = _Chunk(self.values.contiguous(), self.values.amax(-1, keepdim=True))
        self.is_valid = self._chunk.top[:, 0].isfinite()
        if check and not self.is_valid.all():  # it waits for the device
            raise InputError(NOT_FINITE)
        self._softmaxes: dict[float, Softmax] = {}

    @cached_property
    def best(self) -> Tensor:
        if self.values.is_cpu:  # NumPy's is vectorised
            return torch.from_numpy(self.values.detach().numpy().argmax(-1, keepdims=True))
        return self.values.argmax(-1, keepdim=True)

    def only_the_best(self) -> Rows:
        return BestOnly(self.values, self.best)

    def softmax(self, temperature: float) -> "Softmax":
        """A sweep takes other temperatures one after another, so only the last is kept beside 1."""
        if temperature not in self._softmaxes:
            self._softmaxes = {kept: softmax for kept, softmax in self._softmaxes.items() if kept == 1}
            self._softmaxes[temperature] = Softmax(self._chunk, temperature)
        return self._softmaxes[temperature]


@dataclass
class _Chunk:
    """What all temperatures share. It is apart from `Logits`, as a cycle of references would hold on to memory."""

    values: Tensor
    top: Tensor

    @cached_property
    def sorted_costs(self) -> Tensor:
        return backend_for(self.values).sorted_rows(self.top + 0.0 - self.values)  # adding 0 turns -0 into +0

    @cached_property
    def lowest_gap(self) -> Tensor:
        return self.values.amin(-1, keepdim=True) - self.top


class Softmax(Rows):
    """Softmax at one temperature. What several truncations derive from it is computed once, and only when asked for."""

    def __init__(self, chunk: _Chunk, temperature: float) -> None:
        self._chunk = chunk
        self._temperature = temperature
        backend = backend_for(chunk.values)
        self.on_host = backend.ON_HOST  # so a look at the data, to skip some work, costs no wait
        self._wide_total, squares, gaps = backend.softmax_sums(chunk.values, chunk.top, temperature)[..., None]
        self.total = self._wide_total.to(chunk.values.dtype)  # Σ e^gap, [rows, 1]. The best token has 1 / total
        self.squares = (squares / self._wide_total**2).to(chunk.values.dtype)  # Σ p²
        self.mean_gap = (gaps / self._wide_total).to(chunk.values.dtype)  # Σ p · gap
        self._sums: dict[int, Tensor] = {}
        self._picked: tuple[Tensor, Tensor, Tensor] | None = None

    def with_gaps(self, low: Tensor | float, high: Tensor | None = None) -> Rows:
        """Keep the tokens whose gaps lie within these bounds, [rows, 1]."""
        return _Band(self, low if isinstance(low, Tensor) else torch.full_like(self.total, low), high)

    def at_least(self, probability: Tensor | float) -> Rows:
        """Keep the tokens that are at least so probable, and always the best."""
        return _Band(self, (self.total * probability).log().clamp(max=0).to(self.total.dtype))

    def most_probable(self, count: Tensor) -> Rows:
        """Keep so many tokens, [rows, 1]."""
        return _Band(self, -self.costs.gather(1, count - 1), size=count)

    def reweighted(self, factors: Tensor) -> Rows:
        """Multiply each probability, and renormalise. It serves any rule, but scores more slowly than a band."""
        weights = self.dense * factors
        return Rows(weights.div_(weights.sum(-1, keepdim=True)))

    def count_holding(self, share: float) -> Tensor:
        """How many of the most probable tokens it takes to reach this share."""
        wanted = share * self._wide_total / self.total
        classes = self.costs.shape[1]
        trials = range(_RANKS_AT_A_TIME, classes, _RANKS_AT_A_TIME) if self.on_host else ()
        enough = next((ranks for ranks in trials if (self.sums(1, ranks)[:, -1:] >= wanted).all()), classes)
        return torch.searchsorted(self.sums(1, enough), wanted).clamp_(1, classes)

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
        limits = torch.finfo(self.total.dtype)
        least = math.log(limits.tiny) + math.log(limits.eps) + (self.total.div(2).floor() + 0.5).log()
        support = torch.full_like(self.total, self._chunk.values.shape[1], dtype=torch.int64)
        rows = (self._tempered(self._chunk.lowest_gap) <= least).nonzero()[:, 0]
        if len(rows):
            support[rows] = (self.gaps_of(rows) > least[rows]).sum(-1, keepdim=True)
        return support

    @cached_property
    def deviation(self) -> Tensor:
        """The sample standard deviation of the finite logits."""
        finite = torch.gt(self.gaps, -math.inf, out=torch.empty_like(self.gaps))
        count = finite.sum(-1, keepdim=True)
        gaps = self.gaps.nan_to_num(neginf=0)
        deviations = gaps.sub_(gaps.sum(-1, keepdim=True) / count).mul_(finite)
        return (deviations.square_().sum(-1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()

    def sums(self, power: int, ranks: int) -> Tensor:
        """Column r has the sum of `p ** power` before rank r, for at least so many ranks."""
        known = self._sums.setdefault(power, torch.zeros_like(self._wide_total))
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


@dataclass(eq=False)
class _Band(Rows):
    """The tokens whose gaps lie from `low` to `high`, renormalised. All bounds are [rows, 1].

    With a `size`, tokens that tie at `low` are dropped until so many are left. As in the `transformers` warper, the
    later ones stay.
    """

    softmax: Softmax
    low: Tensor
    high: Tensor | None = None
    size: Tensor | None = None

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        kept = self._holds(self.softmax.gaps).mul_(self.softmax.dense)
        if self.size is not None and (not self.softmax.on_host or (self._surplus() > 0).any()):
            ties = self.softmax.gaps == self.low
            kept.masked_fill_(ties & (ties.cumsum(-1, dtype=torch.int32) <= self._surplus()), 0)
        return kept.div_(kept.sum(-1, keepdim=True))

    def answer(self, query: Query) -> Answer:
        softmax = self.softmax
        tokens = query.tokens
        stop = torch.searchsorted(softmax.costs, -self.low, right=True) if self.size is None else self.size
        start = torch.zeros_like(stop) if self.high is None else torch.searchsorted(softmax.costs, -self.high)
        ends = torch.cat([start, stop], 1)
        ranks = int(stop.max())
        mass, squares = (softmax.sums(power, ranks).gather(1, ends).diff() for power in (1, 2))
        gaps, p = softmax.picked(tokens)
        kept = self._holds(gaps).mul_(p)
        if self.size is not None:
            rows, columns = self._dropped_ties((self._surplus() > 0) & (gaps == self.low).any(-1, keepdim=True))
            kept.index_put_((rows,), (tokens[rows] == columns[:, None]) * -p[rows], accumulate=True)
        is_likeliest = (-gaps[:, :1] == softmax.costs.gather(1, start))[:, 0] & (kept[:, 0] > 0)
        is_tied = softmax.costs.gather(1, (start + 1).clamp(max=softmax.costs.shape[1] - 1)) == -gaps[:, :1]
        if (is_likeliest & is_tied[:, 0]).any():
            is_likeliest = self.dense.argmax(-1) == tokens[:, 0]
        support = stop.minimum(softmax.support) - start
        return Answer(kept.div_(mass), is_likeliest, (squares / mass**2)[:, 0], support[:, 0])

    def _holds(self, gaps: Tensor) -> Tensor:
        """1 or 0, in the type of the gaps, which multiplies faster than a mask."""
        holds = torch.ge(gaps, self.low, out=torch.empty_like(gaps))
        return holds if self.high is None else holds.mul_(torch.le(gaps, self.high, out=torch.empty_like(gaps)))

    def _surplus(self) -> Tensor:
        assert self.size is not None
        return torch.searchsorted(self.softmax.costs, -self.low, right=True) - self.size

    def _dropped_ties(self, among: Tensor) -> tuple[Tensor, Tensor]:
        """Their rows and columns, in the rows that `among` marks."""
        rows = among[:, 0].nonzero()[:, 0]
        places, columns = (self.softmax.gaps_of(rows) == self.low[rows]).nonzero(as_tuple=True)
        places = places.contiguous()
        earlier_ties = torch.arange(len(places), device=rows.device) - torch.searchsorted(places, places)
        dropped = earlier_ties < self._surplus()[rows[places], 0]
        return rows[places[dropped]], columns[dropped]
