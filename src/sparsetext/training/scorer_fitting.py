"""Teaching the small scorers to rank a true continuation above a negative one."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sparsetext.common.terminal import progress
from sparsetext.models.scorers import FILTERS, Scorers

_BATCH, _EPOCHS = 16, 12
_RATES = {"repetition": 1e-2, "relevance": 3e-4, "style": 3e-3}
_CENTRING = 0.01  # ranking leaves the level of a score free, and ln σ is flat where that is high


class Pair(NamedTuple):
    prompt: list[int]
    true: list[int]
    own: list[int]  # the model's continuation


def negatives(name: str, pairs: Sequence[Pair]) -> list[list[int]]:
    """Neighbours may be of one text, so relevance takes the continuation that is farthest away."""
    if name == "relevance":
        return [pairs[at - len(pairs) // 2].true for at in range(len(pairs))]
    return [pair.own for pair in pairs]


def fit_scorers(scorers: Scorers, pairs: Sequence[Pair], generator: torch.Generator) -> None:
    each: Any = scorers.each
    holders = Counter(token for pair in pairs for token in {*pair.prompt, *pair.true}).most_common(FILTERS)
    rarity = torch.tensor([math.log(len(pairs) / count) for _, count in holders])
    each["relevance"].detect(scorers.embed([[token for token, _ in holders]])[0], rarity / 4)
    optimiser = torch.optim.AdamW([{"params": each[name].parameters(), "lr": rate} for name, rate in _RATES.items()])
    with progress("Training the scorers", _EPOCHS) as advance:
        for _ in range(_EPOCHS):
            order = torch.randperm(len(pairs), generator=generator)
            for places in order.tensor_split(max(len(pairs) // _BATCH, 1)):
                batch = [pairs[place] for place in places.tolist()]
                optimiser.zero_grad()
                torch.stack([_loss(scorers, name, batch) for name in each]).sum().backward()
                optimiser.step()
            advance()


def _loss(scorers: Scorers, name: str, batch: Sequence[Pair]) -> Tensor:
    """On the prefixes of every length that both have, since a search asks about unfinished text."""
    scorer: Any = scorers.each[name]
    sides = [pair.true for pair in batch], negatives(name, batch)
    lengths, state = (
        list(map(min, *(map(len, side) for side in sides))),
        scorer.start(scorers.embed([p.prompt for p in batch])),
    )
    true, other = (scorer(scorers.embed(side), state)[0][:, : max(lengths)] for side in sides)
    losses = _CENTRING * (true + other) ** 2 - logsigmoid(true - other)
    return losses[torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]].mean()
