"""Every backward pass through one graph gives the same bits, which `torch.autograd.gradcheck` relies on."""

from functools import partial

import pytest
import torch
from torch.nn import functional

import sparsetext
from sparsetext import compat
from sparsetext.ops.entmax import Entmax
from sparsetext.ops.floormax import Floormax
from sparsetext.ops.loss import IGNORED, objective_loss
from sparsetext.ops.sweep import Head

ROWS, SCORED, WIDTH = 20, 17, 64
NATIVES = [Entmax(1.3, 1.5), Floormax(2e-3, 1.5)]
REDUCTIONS = ["mean", "sum", "none"]

pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture
def classes(backend):
    """Enough to be solved as lists, except in Triton's slow interpreter."""
    return 100 if backend == "triton" else 4100


def layer(classes):
    head = torch.randn(ROWS, WIDTH) * 0.5, torch.randn(classes, WIDTH), torch.randn(classes)
    target = torch.randint(classes, (ROWS,))
    target[SCORED:] = IGNORED
    return Head(*(part.requires_grad_() for part in head)), target


def assert_passes_agree(result, inputs, upstream=None):
    upstream = torch.rand_like(result) if upstream is None else upstream
    first, second = (torch.autograd.grad(result, inputs, upstream, retain_graph=True) for _ in range(2))
    assert all(gradient.any() for gradient in first)
    torch.testing.assert_close(second, first, atol=0, rtol=0)


@pytest.mark.parametrize("native", NATIVES, ids=repr)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_losses(classes, native, reduction):
    (hidden, weight, bias), target = layer(classes)
    plain = partial(getattr(sparsetext, f"{native.name}_loss"), reduction=reduction)
    fused = partial(getattr(sparsetext, f"linear_{native.name}_loss"), reduction=reduction, temperature=1.5)
    logits = functional.linear(hidden, weight, bias)
    assert_passes_agree(plain(logits, target, native.value), logits)
    assert_passes_agree(fused(hidden, weight, target, native.value, bias=bias), (hidden, weight, bias))
    assert_passes_agree(fused(hidden, weight.detach(), target, native.value), hidden)


@pytest.mark.parametrize("native", NATIVES, ids=repr)
def test_objectives(classes, native):
    head, target = layer(classes)

    def penalised(rows):
        return rows.losses.sum() + rows.solved.prob(rows.target // 2).square().sum(), {}

    assert_passes_agree(objective_loss(head, target, native, penalised, SCORED)[0], head)
    for upstream in torch.full((ROWS,), 1 / SCORED), torch.rand(ROWS):
        losses, _ = objective_loss(head, target, native, lambda rows: (rows.losses.sum(), {}), SCORED, summed=False)
        assert_passes_agree(losses, head, upstream)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_and_mappings(backend, dtype):
    head, target = layer(classes=30)
    hidden, weight, _ = (part.to(dtype) for part in head)
    logits = hidden @ weight.T / 4
    assert_passes_agree(sparsetext.linear_entmax_loss(hidden, weight, target, 1.2), (hidden, weight))
    assert_passes_agree(sparsetext.floormax(logits, 0.01), logits)
    for alpha in 0.5, 1, 1.5, 3:
        assert_passes_agree(compat.entmax_bisect(logits, alpha), logits)
        assert_passes_agree(compat.EntmaxBisectLoss(alpha)(logits, target), logits)


def test_a_compiled_loss():
    (hidden, weight, _), target = layer(classes=30)
    loss = torch.compile(sparsetext.linear_entmax_loss, backend="aot_eager")(hidden, weight, target, 1.2)
    assert_passes_agree(loss, (hidden, weight))


def test_a_mean_with_ignored_targets_passes_gradcheck():
    head, target = layer(classes=5)
    logits = (functional.linear(*head).double() / 4).detach().requires_grad_()
    assert torch.autograd.gradcheck(compat.Entmax15Loss(), (logits, target))
    assert torch.autograd.gradcheck(partial(sparsetext.floormax_loss, floor=0.05), (logits, target))


def test_an_ignored_row_takes_no_gradient_even_from_an_infinite_weight():
    head, target = layer(classes=30)
    upstream = torch.ones(ROWS).masked_fill(target == IGNORED, torch.inf)
    for losses in (
        sparsetext.entmax_loss(functional.linear(*head), target, 1.5, reduction="none"),
        sparsetext.linear_entmax_loss(head.hidden, head.weight, target, 1.5, bias=head.bias, reduction="none"),
    ):
        assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(losses, head, upstream))
