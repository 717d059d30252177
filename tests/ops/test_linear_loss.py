import pytest
import torch
from torch.nn import functional

from sparsetext import linear_entmax_loss, linear_floormax_loss
from tests import truth
from tests.truth import assert_near

pytestmark = pytest.mark.usefixtures("backend", "small_chunks")


def layer(dtype=torch.float32, classes=4203, width=64):
    tensors = torch.randn(2, 21, width) * (19 / width) ** 0.5, torch.randn(classes, width), torch.randn(classes)
    target = torch.randint(classes, (2, 21))
    target[0, :5], target[1, 0] = -100, classes - 1
    return [tensor.to(dtype).requires_grad_() for tensor in tensors], target


def fused_loss(value):
    """A value below 1 is a floor, and any other an alpha."""
    return linear_floormax_loss if value < 1 else linear_entmax_loss


def dense_losses(tensors, target, value, temperature):
    loss = truth.floormax_loss if value < 1 else truth.loss
    return loss(functional.linear(*(tensor.double() for tensor in tensors)) / temperature, target, value)


@pytest.mark.parametrize(
    ("value", "temperature"), [(1, 1), (1.05, 2), (1.2, 2.4), (1.3, 1), (2, 9), (3, 20), (0, 1), (2e-5, 1), (1e-3, 2.4)]
)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-6), (torch.float64, 1e-10)])
def test_loss_and_gradients_match_the_dense_truth(value, temperature, reduction, dtype, tolerance):
    tensors, target = layer(dtype)
    hidden, weight, bias = tensors
    actual = fused_loss(value)(hidden, weight, target, value, bias=bias, temperature=temperature, reduction=reduction)
    rows = dense_losses(tensors, target, value, temperature)
    expected = {"mean": rows.sum() / 37, "sum": rows.sum(), "none": rows}[reduction]
    upstream = torch.rand(expected.shape) + 0.5
    results = ([loss, *torch.autograd.grad((loss * upstream).sum(), tensors)] for loss in (actual, expected))
    for ours, true in zip(*results, strict=True):
        assert_near(ours, true, tolerance * true.abs().max().item())


@pytest.mark.parametrize("trained", [0, 1, 2])
@pytest.mark.parametrize("width", [19, 128])
def test_frozen_inputs_and_a_second_backward_pass(trained, width):
    tensors, target = layer(width=width)
    hidden, weight, bias = (tensor.requires_grad_(index == trained) for index, tensor in enumerate(tensors))
    loss = linear_entmax_loss(hidden, weight, target, 1.5, bias=bias, reduction="sum") * 0.25
    loss.backward(retain_graph=True)
    loss.backward()
    expected = torch.autograd.grad(dense_losses(tensors, target, 1.5, 1).sum() / 2, tensors[trained])[0]
    assert_near(tensors[trained].grad, expected, 2e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [True, False])
@pytest.mark.parametrize(("value", "classes"), [(1, 600), (1.5, 600), (2e-5, 600), (1.5, 4203)])
def test_half_precision_survives_logits_far_from_zero(dtype, autocast, value, classes):
    hidden, weight = torch.randn(24, 64) * 0.21, torch.randn(classes, 64)
    hidden[:, 0], weight[:, 0] = 16, -16  # every logit near -256, where bfloat16 steps by 1 or 2
    tensors = [tensor.to(torch.float32 if autocast else dtype).requires_grad_() for tensor in (hidden, weight)]
    target = torch.randint(classes, (24,))
    with torch.autocast(hidden.device.type, dtype, enabled=autocast):
        actual = fused_loss(value)(*tensors, target, value, reduction="none")
    expected = dense_losses(tensors, target, value, 1)
    assert_near(actual, expected, 0.05)
    for ours, true in zip(*(torch.autograd.grad(loss.sum(), tensors) for loss in (actual, expected)), strict=True):
        assert (ours - true).float().norm() < 0.02 * true.float().norm()


def test_mismatched_shapes_are_refused():
    hidden, target = torch.zeros(2, 3), torch.tensor([0, 1])
    with pytest.raises(ValueError, match="weight must be"):
        linear_entmax_loss(hidden, torch.zeros(3, 5), target, 1.2)
    with pytest.raises(ValueError, match="bias must be"):
        linear_entmax_loss(hidden, torch.zeros(5, 3), target, 1.2, bias=torch.zeros(1))
    with pytest.raises(ValueError, match="temperature"):
        linear_entmax_loss(hidden, torch.zeros(5, 3), target, 1.2, temperature=0)
