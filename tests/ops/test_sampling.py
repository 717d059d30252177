import math

import pytest
import torch
from scipy.stats import chisquare

from sparsetext import entmax_sample
from tests import truth

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("alpha", [1, 1.2, 1.5, 3])
def test_draws_stay_in_the_support_and_follow_it(alpha):
    logits = torch.tensor([-30, 0.1, -math.inf, 0, 0.3, -1, 0.2, -9])
    p = truth.entmax(logits, alpha)
    counts = entmax_sample(logits.expand(20_000, -1), alpha).bincount(minlength=8)
    assert not counts[p == 0].any()
    common = p > 1e-3
    expected = p[common] / p[common].sum() * counts[common].sum()
    assert chisquare(counts[common].tolist(), expected.tolist()).pvalue > 1e-3


def test_argmax_shares_ties():
    assert set(entmax_sample(torch.tensor([1.0, 2, 2, 1.99]).expand(60, -1), math.inf).tolist()) == {1, 2}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_a_generator_repeats_its_draws(dtype):
    logits = torch.randn(2, 5, 3000).to(dtype)
    first, second = (entmax_sample(logits, 1.3, generator=torch.Generator(logits.device).manual_seed(1)) for _ in "ab")
    assert torch.equal(first, second)
    assert (truth.entmax(logits, 1.3).gather(-1, first[..., None]) > 0).all()
    assert entmax_sample(logits[:0], 1.3).shape == (0, 5)


@pytest.mark.parametrize("row", [[math.nan, 0], [-math.inf, -math.inf]])
def test_an_invalid_row_is_named(row):
    with pytest.raises(ValueError, match="row 1"):
        entmax_sample(torch.tensor([[0, 0], row]), 1.2)
