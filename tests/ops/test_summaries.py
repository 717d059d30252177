import numpy as np
import pytest
import torch

from sparsetext.ops.backends import backend_for, cpu
from tests import truth


def test_summaries_match_float64(backend):
    p = torch.randn(7, 9001).relu() / 3600
    wide = p.cpu().numpy().astype(np.float64)
    peak, squares, support = backend_for(p).summaries(p)
    assert peak.tolist() == wide.max(-1).tolist()
    assert support.tolist() == np.count_nonzero(wide, axis=-1).tolist()
    truth.assert_near(squares, (wide**2).sum(-1), 1e-9)


@pytest.mark.parametrize("rows", [0, 1, 16, 40])
def test_the_product_matches_float64_at_every_height(backend, rows):
    hidden, weight = torch.randn(19, rows).T, torch.randn(301, 19, requires_grad=True)
    product = backend_for(hidden).product(hidden, weight)
    assert product.is_contiguous()
    truth.assert_near(product, hidden.double() @ weight.double().T, 1e-5)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize("rows", [1, 16, 40])
def test_the_product_of_amds_processors_matches_float64_on_any(monkeypatch, rows):
    monkeypatch.setattr(cpu, "_ON_AMD", True)
    hidden, weight = torch.randn(19, rows).T, torch.randn(301, 19, requires_grad=True)
    product = cpu.product(hidden, weight)
    assert product.is_contiguous()
    truth.assert_near(product, hidden.double() @ weight.double().T, 1e-5)


def test_the_rough_exponential_keeps_its_stated_error():
    from sparsetext.ops.backends.cpu.vector import rough_exp

    values = np.linspace(-80, 0, 5001, dtype=np.float32)
    truth.assert_near([rough_exp(value) for value in values] / np.exp(values.astype(float)), np.ones(5001), 3e-3)


def test_softmax_sums_match_float64(backend):
    logits = torch.randn(6, 9001) * torch.logspace(-2, 2, 6)[:, None] - 100
    logits[2, ::3] = -torch.inf
    top = logits.amax(-1, keepdim=True)
    gaps = (logits.double() - top) / 0.7
    exact = torch.stack([gaps.exp().sum(-1), (2 * gaps).exp().sum(-1), (gaps * gaps.exp()).nansum(-1)])
    torch.testing.assert_close(backend_for(logits).softmax_sums(logits, top, 0.7), exact, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("classes", [1, 20_001])
def test_rows_sort_with_ties_zeros_and_infinity(backend, dtype, classes):
    costs = (torch.randn(5, classes, dtype=dtype) * 30).exp()
    costs[1], costs[2, ::2], costs[3, ::3] = costs[1].round(), torch.inf, 0
    expected = list(map(sorted, costs.tolist()))
    assert backend_for(costs).sorted_rows(costs).tolist() == expected
