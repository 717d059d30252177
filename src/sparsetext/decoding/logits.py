"""A chunk of logits, as decoders read it.

A token's *gap* is its logit minus the best one, after the temperature. Every truncation keeps a *band* of gaps. A
band's metrics follow from sums over the sorted row, which all bands share.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.decoding.rows import Answer, BestOnly, Query, Rows
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import widest_dtype, working_dtype

NOT_FINITE = "The model's logits hold NaN or infinity. Check its weights, or use a wider precision."
_RANKS_AT_A_TIME = 4096
_FEW_RANKS = 256  # so many are picked out faster than the row is sorted


class Logits:
    """[rows, vocabulary], and the work that decoders share on it. After a cut it may hold only the `kept_tokens`."""

    def __init__(
        self, values: Tensor, check: bool = True, kept_tokens: Tensor | None = None, for_drawing: bool = False
    ) -> None:
        self._kept_tokens = kept_tokens
        self.values = values.to(working_dtype(values.dtype))
        self._chunk = _Chunk(self.values.contiguous(), self.values.amax(-1, keepdim=True), for_drawing)
        self.is_valid = self._chunk.top[:, 0].isfinite()
        if check and not self.is_valid.all():  # it waits for the device
            raise InputError(NOT_FINITE)
        self._softmaxes: dict[float, Softmax] = {}

    @cached_property
    def best(self) -> Tensor:
        if self.values.is_cpu:  # NumPy's is vectorised
            return torch.from_numpy(self.values.detach().numpy().argmax(-1, keepdims=True))
        return self.values.argmax(-1, keepdim=True)

    @cached_property
    def tokens(self) -> Tensor:
        """The token of each column."""
        if self._kept_tokens is not None:
            return self._kept_tokens
        return torch.arange(self.values.shape[1], device=self.values.device).expand_as(self.values)

    def column(self, numbers: Sequence[float]) -> Tensor:
        """[rows, 1], in the widest type."""
        column = torch.tensor(numbers, dtype=widest_dtype(self.values.device), device="cpu")[:, None]
        return column.to(self.values.device, non_blocking=True)

    def replaced(self, values: Tensor) -> "Logits":
        """Other logits for the same tokens."""
        return Logits(values, False, self._kept_tokens, self._chunk.for_drawing)

    def tempered(self, temperature: float) -> "Logits":
        return self if temperature == 1 else self.replaced(self.values / temperature)

    def where(self, rows: Tensor, others: "Logits") -> "Logits":
        """These in the rows that are marked, and the others elsewhere."""
        if backend_for(self.values).ON_HOST and rows.all():
            return self
        return self.replaced(self.values.where(rows.view(-1, 1), others.values))

    def changed(self, amounts: Sequence[Mapping[int, float]], change: Callable[[Tensor, Tensor], Tensor]) -> "Logits":
        """Each row has an amount for some tokens. `change` gets their logits and amounts, and gives new logits."""
        rows = np.repeat(np.arange(len(self.values)), [len(of_row) for of_row in amounts])
        if not len(rows):
            return self
        tokens = np.fromiter(chain(*amounts), np.int64)
        numbers = np.fromiter(chain(*(of_row.values() for of_row in amounts)), np.float64)
        places, is_kept = self._places(rows, tokens)
        index = torch.from_numpy(places[is_kept]).to(self.values.device, non_blocking=True)
        given = torch.from_numpy(numbers[is_kept]).to(self.values.dtype).to(index.device, non_blocking=True)
        values = self._chunk.values.flatten()
        return self.replaced(values.scatter(0, index, change(values[index], given)).view_as(self.values))

    def lowered(self, amounts: Sequence[Mapping[int, float]]) -> "Logits":
        return self.changed(amounts, torch.sub)

    def _places(self, rows: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these tokens lie in the flattened values, and whether they are there at all."""
        if self._kept_tokens is None:
            return rows * self.values.shape[1] + tokens, tokens < self.values.shape[1]
        kept = (self._kept_tokens.numpy() + (np.arange(len(self.values))[:, None] << 32)).ravel()
        wanted = tokens + (rows << 32)
        places = kept.searchsorted(wanted).clip(max=len(kept) - 1)
        return places, kept[places] == wanted

    def narrowed(self) -> tuple["Logits", Tensor] | None:
        """Without the columns that a cut has emptied, and which columns are left. None if that would not save time.

        Columns keep their order. A row with fewer than the widest repeats its last column, with a logit of -inf.
        """
        if not backend_for(self.values).ON_HOST:  # an accelerator would have to be waited for
            return None
        count, width = self.values.shape
        values = self._chunk.values.detach().numpy()
        places = np.flatnonzero(values > -math.inf)
        starts = places.searchsorted(np.arange(count + 1) * width)
        sizes = np.diff(starts)[:, None]
        if sizes.min() == 0 or sizes.max() > width // 2:
            return None
        ranks = np.arange(sizes.max())
        chosen = places[starts[:-1, None] + np.minimum(ranks, sizes - 1)]
        kept = torch.from_numpy(np.where(ranks < sizes, values.take(chosen), -math.inf))
        columns = torch.from_numpy(chosen - np.arange(count)[:, None] * width)
        return Logits(kept, False, self.tokens.gather(1, columns), self._chunk.for_drawing), columns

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
    for_drawing: bool  # or else for scoring, which sorts the rows in any case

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
        self.avoids_sorting = chunk.for_drawing and backend.ON_HOST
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

    def gap_of_best(self, count: int) -> Tensor:
        """Of the last among so many best tokens, [rows, 1]."""
        count = min(count, self._chunk.values.shape[1])
        if count > _FEW_RANKS or "sorted_costs" in vars(self._chunk):
            return -self.costs[:, count - 1, None]
        return self._tempered(self._chunk.values.topk(count).values[:, -1:] - self._chunk.top)

    def edge(self, centre: Tensor, mass: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As the CPU back end's `edges`, for rows that avoid sorting."""
        from sparsetext.ops.backends import cpu  # it loads Numba

        return cpu.edges(self.gaps, self.dense, centre, mass)

    def holding(self, share: float) -> Rows:
        """Keep the fewest of the most probable tokens that reach this share."""
        wanted = share * self._wide_total / self.total
        if self.avoids_sorting:
            low, size, surplus = self.edge(torch.zeros_like(self.total), wanted)
            return _Band(self, low, size=size, known_surplus=surplus)
        classes = self.costs.shape[1]
        trials = range(_RANKS_AT_A_TIME, classes, _RANKS_AT_A_TIME) if self.on_host else ()
        enough = next((ranks for ranks in trials if (self.sums(1, ranks)[:, -1:] >= wanted).all()), classes)
        return self.most_probable(torch.searchsorted(self.sums(1, enough), wanted).clamp_(1, classes))

    def _tempered(self, values: Tensor) -> Tensor:
        return values if self._temperature == 1 else values / self._temperature

    @property
    def entropy(self) -> Tensor:
        return self.total.log() - self.mean_gap

    @cached_property
    def scores(self) -> Tensor:
        return self._tempered(self._chunk.values)

    @cached_property
    def gaps(self) -> Tensor:
        """[rows, vocabulary], 0 at the best token."""
        gaps = self._chunk.values - self._chunk.top
        return gaps if self._temperature == 1 else gaps.div_(self._temperature)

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
    known_surplus: Tensor | None = None

    @cached_property
    def dense(self) -> Tensor:  # type: ignore[override]
        kept = self._members().mul_(self.softmax.dense)
        return kept.div_(kept.sum(-1, keepdim=True))

    @cached_property
    def scores(self) -> Tensor:
        # 1 - 1/member is 0 or -inf, and adds faster than a mask fills.
        return self._members().reciprocal_().neg_().add_(1).add_(self.softmax.scores)

    def _members(self) -> Tensor:
        """1 or 0 for each token."""
        members = self._holds(self.softmax.gaps)
        if self.size is not None and (not self.softmax.on_host or (self._surplus() > 0).any()):
            ties = self.softmax.gaps == self.low
            members.masked_fill_(ties & (ties.cumsum(-1, dtype=torch.int32) <= self._surplus()), 0)
        return members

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
        """How many of the tied tokens are dropped."""
        assert self.size is not None
        if self.known_surplus is not None:
            return self.known_surplus
        return torch.searchsorted(self.softmax.costs, -self.low, right=True) - self.size

    def _dropped_ties(self, among: Tensor) -> tuple[Tensor, Tensor]:
        """Their rows and columns, in the rows that `among` marks."""
        rows = among[:, 0].nonzero()[:, 0]
        places, columns = (self.softmax.gaps_of(rows) == self.low[rows]).nonzero(as_tuple=True)
        places = places.contiguous()
        earlier_ties = torch.arange(len(places), device=rows.device) - torch.searchsorted(places, places)
        dropped = earlier_ties < self._surplus()[rows[places], 0]
        return rows[places[dropped]], columns[dropped]
