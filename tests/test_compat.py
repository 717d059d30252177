import inspect

import entmax as package
import pytest
import torch

from sparsetext import compat
from tests import truth


def arguments(function):
    return [(name, value.default) for name, value in inspect.signature(function).parameters.items()]


def test_every_sparsemax_and_entmax_name_is_offered_with_the_same_arguments():
    names = [name for name in dir(package) if name.lower().startswith(("entmax", "sparsemax"))]
    assert sorted(names) == sorted(compat.__all__)
    for name in names:
        ours = [pair for pair in arguments(getattr(compat, name)) if pair[0] != "return_support_size"]
        assert ours == [pair for pair in arguments(getattr(package, name)) if pair[0] != "return_support_size"], name


TARGET = torch.tensor([0, 3, 1, 3])
CALLS = [
    lambda m, x: m.sparsemax(x, 0),
    lambda m, x: m.entmax15(x, k=2),
    lambda m, x: m.sparsemax_bisect(x),
    lambda m, x: m.entmax_bisect(x, 1.3, dim=0),
    lambda m, x: m.entmax_bisect(x, 1.1 + x[:, :1].sigmoid()),
    lambda m, x: m.Sparsemax(0)(x),
    lambda m, x: m.Entmax15()(x),
    lambda m, x: m.SparsemaxBisect(n_iter=50)(x),
    lambda m, x: m.EntmaxBisect(1.7)(x),
    lambda m, x: m.sparsemax_loss(x, TARGET),
    lambda m, x: m.entmax15_loss(x, TARGET),
    lambda m, x: m.sparsemax_bisect_loss(x, TARGET),
    lambda m, x: m.entmax_bisect_loss(x, TARGET, 1.2),
    lambda m, x: m.SparsemaxLoss()(x, TARGET),
    lambda m, x: m.Entmax15Loss(ignore_index=3)(x, TARGET),
    lambda m, x: m.SparsemaxBisectLoss(reduction="sum")(x, TARGET),
    lambda m, x: m.EntmaxBisectLoss(1.2, ignore_index=3, reduction="none")(x, TARGET),
]


@pytest.mark.parametrize("call", CALLS)
def test_values_and_gradients_equal_the_packages(call):
    logits = torch.randn(4, 7, dtype=torch.float64, requires_grad=True)
    ours, theirs = call(compat, logits), call(package, logits)
    truth.assert_near(ours, theirs, 1e-9)
    push = torch.randn_like(ours)
    truth.assert_near(*(torch.autograd.grad(result, logits, push)[0] for result in (ours, theirs)), 1e-8)


def test_support_sizes_come_on_request():
    logits = torch.randn(4, 7) * 2
    sizes = (package.entmax15(logits) > 0).sum(-1, keepdim=True)
    assert torch.equal(compat.entmax15(logits, return_support_size=True)[1], sizes)
    assert torch.equal(compat.Entmax15Loss(return_support_size=True)(logits, TARGET)[1], sizes)


def test_a_module_registers_a_learned_alpha():
    alpha = torch.nn.Parameter(torch.tensor(1.4))
    assert list(compat.EntmaxBisect(alpha).parameters()) == [alpha]
