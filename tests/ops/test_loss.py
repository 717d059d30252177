import math

import pytest
import torch
from torch.nn import functional

from sparsetext import entmax_loss, floormax_loss, linear_entmax_loss, linear_floormax_loss
from tests import truth
from tests.truth import assert_near

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(
    ("logits", "dtype", "target", "alpha", "expected"),
    [
        ([2, 1, 0, -1], torch.float32, 3, 1.2, 3.20033),
        ([1, 0, -math.inf], torch.float32, 0, 1.5, 0.061656),
        ([1, 0, -math.inf], torch.float32, 2, 1.5, math.inf),
        ([6, 1, 0], torch.float32, 0, 1.2, 0),
        ([-100, -100.5, -101], torch.bfloat16, 0, 1.2, 0.423117),
        ([-100, -100.5, -101], torch.float16, 0, 1.2, 0.423117),
        ([0, 0, 1], torch.float32, 2, 1.000001, 0.551443),
        ([0, 3, 1], torch.float32, 2, math.inf, 2),
        ([4], torch.float32, 0, 1.2, 0),
    ],
)
def test_known_values(logits, dtype, target, alpha, expected):
    logits = torch.tensor(logits, dtype=dtype, requires_grad=True)
    loss = entmax_loss(logits, torch.tensor(target), alpha)
    loss.backward()
    assert_near(loss, expected, 3e-6)
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("alpha", [1, 1.05, 1.2, 1.3, 2, 2.5])
def test_loss_and_gradient_match_the_truth(alpha):
    logits = torch.randn(2, 1500, 3).transpose(1, 2).requires_grad_()
    target, weights, before = torch.tensor([[0, -100, 1499], [5, 6, -100]]), torch.rand(2, 3), logits.detach().clone()
    actual, expected = entmax_loss(logits, target, alpha, reduction="none"), truth.loss(logits, target, alpha)
    assert_near(actual, expected, 5e-6)
    assert_near(*(torch.autograd.grad((loss * weights).sum(), logits)[0] for loss in (actual, expected)), 2e-6)
    assert_near(entmax_loss(logits, target, alpha), expected.sum() / 4, 5e-6)
    assert torch.equal(logits, before)


def test_alpha_one_is_cross_entropy():
    logits, target = torch.randn(5, 30), torch.tensor([1, 2, 7, 7, 4])
    expected = functional.cross_entropy(logits.double(), target, ignore_index=7)
    assert_near(entmax_loss(logits, target, 1, ignore_index=7), expected, 1e-6)


def test_second_derivative():
    logits = torch.randn(3, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda z: entmax_loss(z, torch.tensor([1, -100, 0]), 1.3), [logits])


def fused(logits, target, alpha, **options):
    return linear_entmax_loss(logits, torch.eye(logits.shape[-1]), target, alpha, **options)


def fused_floormax(logits, target, floor, **options):
    return linear_floormax_loss(logits, torch.eye(logits.shape[-1]), target, floor, **options)


@pytest.mark.parametrize(
    ("loss_of", "value"), [(entmax_loss, 1.2), (fused, 1.2), (floormax_loss, 0.01), (fused_floormax, 0.01)]
)
class TestEveryLoss:
    @pytest.mark.parametrize("rows", [0, 3])
    def test_nothing_scored_is_a_zero_on_the_graph(self, loss_of, value, rows):
        logits = torch.full((rows, 4), math.nan, requires_grad=True)
        loss = loss_of(logits, torch.full((rows,), -100), value)
        loss.backward()
        assert loss == 0
        assert_near(logits.grad, torch.zeros(rows, 4), 0)

    @pytest.mark.parametrize("target", [[0, 4], [-1, 0], [2**40, 0], [0], [0.0, 1.0]])
    def test_a_bad_target_is_refused(self, loss_of, value, target):
        with pytest.raises(ValueError, match=r"[Tt]arget"):
            loss_of(torch.zeros(2, 4), torch.tensor(target), value)

    def test_bad_settings_are_refused(self, loss_of, value):
        with pytest.raises(ValueError, match=r"(alpha|floor) must"):
            loss_of(torch.zeros(1, 4), torch.tensor([0]), value - 0.7)
        with pytest.raises(ValueError, match="reduction"):
            loss_of(torch.zeros(1, 4), torch.tensor([0]), value, reduction="average")

    def test_an_invalid_row_is_nan_alone(self, loss_of, value):
        logits = torch.tensor([[math.nan, 0, 0], [6, 1, 0], [-math.inf] * 3])
        assert loss_of(logits, torch.tensor([1, 0, 0]), value, reduction="none").isnan().tolist() == [True, False, True]
