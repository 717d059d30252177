"""Metrics of single positions of real text, where the model reads the true prefix."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsetext.decoding.rows import Query, Rows

WINDOWS = (16, 32, 128, 512)
REP = tuple(f"rep_{window}" for window in WINDOWS)
WREP = tuple(f"wrep_{window}" for window in WINDOWS)
SUMS = "sparsemax_score", "js", "coverage", "accuracy", "support_mean", *REP, *WREP


class Truth(NamedTuple):
    """The true tokens of some positions, and the tokens before each, nearest first."""

    target: Tensor  # [rows, 1]
    recent: Tensor  # [rows, 512]
    distinct: Tensor  # [rows, 512]: real, and not also at a nearer place


class Block:
    """One example's tokens, ready to tell what precedes any position."""

    def __init__(self, tokens: list[int], device: torch.device) -> None:
        following = []
        seen: dict[int, int] = {}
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
        return Truth(self.tokens[positions], self.tokens[places], distinct)


def score_positions(
    distributions: Iterable[Rows], truth: Truth, best_logit: Tensor
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The true tokens' probabilities, and each metric in float64. All are [decoders, rows]."""
    # One distribution is held at a time, and the many small steps after it run once for all.
    query = Query(torch.cat([truth.target, truth.recent], 1), best_logit)
    asked, hits, squares, support = zip(*(rows.answer(query) for rows in distributions), strict=True)
    p = torch.stack(asked)
    windows = torch.arange(WINDOWS[-1], device=p.device)[:, None] < torch.tensor(WINDOWS, device=p.device)
    is_wrong = truth.distinct & (truth.recent != truth.target)
    counted = torch.cat([truth.distinct[..., None] & windows, is_wrong[..., None] & windows], -1)
    repeats = (p[..., 1:].transpose(0, 1) @ counted.to(p.dtype)).transpose(0, 1)
    rep, wrep = repeats.cpu().double().split(len(WINDOWS), -1)
    true = p[..., 0].cpu().double()
    columns = {
        "sparsemax_score": true + (1 - torch.stack([each.cpu().double() for each in squares])) / 2,
        "js": math.log(2) + (torch.xlogy(true, true) - (1 + true) * true.log1p()) / 2,
        "coverage": true > 0,
        "accuracy": torch.stack(hits),
        "support_mean": torch.stack(support),
        **dict(zip(REP, rep.unbind(-1), strict=True)),
        **dict(zip(WREP, wrep.unbind(-1), strict=True)),
    }
    return true.float().numpy(), {key: values.cpu().double().numpy() for key, values in columns.items()}
