"""Figures for single positions of real text, where the model reads the true prefix."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsetext.ops.backends import backend_for

WINDOWS = (16, 32, 128, 512)
REP = tuple(f"rep_{window}" for window in WINDOWS)
WREP = tuple(f"wrep_{window}" for window in WINDOWS)
COLUMNS = ("sparsemax_score", "js", "coverage", "accuracy", "support_mean", *REP, *WREP)


class Truth(NamedTuple):
    """The true tokens of some positions, and the tokens before each, nearest first."""

    target: Tensor  # [rows, 1]
    recent: Tensor  # [rows, 512]
    distinct: Tensor  # [rows, 512]: real, and not also at a nearer place
    repeated: Tensor  # [rows, windows]: the true token is in that window


class Block:
    """One example's tokens, ready to tell what precedes any position."""

    def __init__(self, tokens: list[int], device: torch.device) -> None:
        following, seen = [], dict[int, int]()
        for position in reversed(range(len(tokens))):
            following.append(seen.get(tokens[position], len(tokens)))
            seen[tokens[position]] = position
        self.tokens = torch.tensor(tokens, device=device)
        self._next_occurrence = torch.tensor(following[::-1], device=device)

    def truth(self, positions: Tensor) -> Truth:
        positions = positions[:, None]
        earlier = positions - 1 - torch.arange(WINDOWS[-1], device=positions.device)
        places = earlier.clamp(min=0)
        distinct = (earlier >= 0) & (self._next_occurrence[places] >= positions)
        target, recent = self.tokens[positions], self.tokens[places]
        return Truth(target, recent, distinct, _window_sums((recent == target) & distinct))


def _window_sums(values: Tensor) -> Tensor:
    return torch.stack([values[..., :window].sum(-1) for window in WINDOWS], -1)


def score_positions(distributions: Iterable[Tensor], truth: Truth, best_logit: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The true tokens' probabilities, [decoders, rows], and [decoders, rows, COLUMNS] in float64."""
    tokens = torch.cat([best_logit, truth.target, truth.recent], 1)
    # One distribution is held at a time, and the many small steps after it run once for all.
    picked, best, squares, support = map(torch.stack, zip(*(_reduced(p, tokens) for p in distributions), strict=True))
    repeats = picked[..., 2:] * truth.distinct
    parts = (
        picked[..., 1:2],
        squares[..., None],
        best == truth.target,
        support[..., None],
        _window_sums(repeats),
        _window_sums(repeats * (truth.recent != truth.target)),
    )
    true, squares, correct, support, rep, wrep = (part.cpu().double() for part in parts)
    js = math.log(2) + (torch.xlogy(true, true) - (1 + true) * true.log1p()) / 2
    figures = torch.cat([true + (1 - squares) / 2, js, true > 0, correct, support, rep, wrep], -1)
    return true[..., 0].float().numpy(), figures.numpy()


def _reduced(p: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`p` at the tokens, of which the best logit is first; the most probable token; the sum of squares; the support."""
    picked, best = p.gather(1, tokens), tokens[:, :1]
    peak, squares, support = backend_for(p).summaries(p)
    overruled = picked[:, 0] < peak  # typical sampling can drop the best logit
    if overruled.any():
        best = best.index_put((overruled,), p[overruled].argmax(-1, keepdim=True))
    return picked, best, squares, support


def generalised_js(distributions: list[Tensor]) -> Tensor:
    """Per row, the mean divergence of K distributions from their mean: 0 when they agree, ln K when disjoint."""
    entropies = [torch.special.entr(p).sum(-1) for p in (*distributions, torch.stack(distributions).mean(0))]
    return (entropies[-1] - torch.stack(entropies[:-1]).mean(0)).clamp(0, math.log(len(distributions)))
