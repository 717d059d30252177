"""Gumbel-max draws, against Python's own integers."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from sparsetext.ops.backends import backend_for

pytestmark = pytest.mark.usefixtures("backend")


def gumbel(key, token):
    bits = (key + token * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    uniform = (((bits ^ bits >> 31) >> 12) + 0.5) / 2**52
    return -math.log(-math.log1p(-uniform))


def test_every_back_end_draws_the_token_with_the_highest_noisy_log_probability(two_threads):
    p = (3 * torch.randn(120, 700)).softmax(-1)
    p *= p > 1e-4
    keys = torch.randint(2**63 - 1, (len(p),))
    tokens = torch.stack([torch.randperm(200_000)[:700] for _ in p])
    draws = backend_for(p).race(p, keys, tokens)
    for row, (shares, key, names) in enumerate(zip(p.tolist(), keys.tolist(), tokens.tolist(), strict=True)):
        kept = [
            (math.log(share) + gumbel(key, name), name, share)
            for share, name in zip(shares, names, strict=True)
            if share
        ]
        assert (draws.tokens[row], draws.probabilities[row], draws.support[row]) == (*max(kept)[1:], len(kept))


def test_a_long_tail_gets_its_share():
    p = torch.cat([torch.tensor([0.6, 0.3]), torch.full((400,), 0.1 / 400)]).expand(20_000, -1).contiguous()
    tokens = backend_for(p).race(p, torch.randint(2**63 - 1, (len(p),)), torch.arange(402)[None]).tokens
    expected = p[0].double().cpu().numpy()
    assert chisquare(np.bincount(tokens, minlength=402), expected / expected.sum() * len(p)).pvalue > 1e-3


def test_a_row_with_no_distribution_has_no_token():
    p = torch.tensor([[math.nan, math.nan], [0, 1], [0, 0]])
    assert backend_for(p).race(p, torch.arange(3), torch.arange(2)[None]).tokens.tolist() == [-1, 1, -1]
