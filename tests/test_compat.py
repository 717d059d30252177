import inspect
import re

import entmax as package
import pytest
import torch

import sparsetext
from sparsetext import compat
from tests import forked, truth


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


@pytest.mark.parametrize("alpha", [0.05, 0.5, 0.99, torch.tensor([[0.3], [1.0], [1.5], [0.8]], dtype=torch.float64)])
def test_an_alpha_below_one_gives_the_packages_dense_distribution(alpha):
    logits = (torch.randn(4, 7, dtype=torch.float64) * 3).requires_grad_()
    ours = compat.entmax_bisect(logits, alpha)
    theirs = package.entmax_bisect(logits, alpha + 1e-7 * (alpha == 1))  # it divides by alpha - 1
    truth.assert_near(ours, theirs, 1e-6)
    assert ours[0].min() > 0
    assert torch.autograd.gradcheck(lambda z: compat.entmax_bisect(z, alpha), [logits])
    with pytest.raises(ValueError, match="at least 1"):
        sparsetext.entmax(logits, alpha)


def test_the_loss_below_one_is_the_packages_and_zero_is_refused():
    logits = torch.randn(4, 7, dtype=torch.float64, requires_grad=True)
    ours, theirs = (module.EntmaxBisectLoss(0.5, ignore_index=3)(logits, TARGET) for module in (compat, package))
    truth.assert_near(ours, theirs, 1e-9)
    truth.assert_near(*(torch.autograd.grad(loss, logits)[0] for loss in (ours, theirs)), 1e-9)
    with pytest.raises(ValueError, match="above 0"):
        compat.entmax_bisect(logits, 0)


WITH_OUR_NAMES = """
import sys, pytest, torch, entmax
import sparsetext
from sparsetext import compat
for module in entmax.activations, entmax.root_finding, entmax.losses:
    vars(module).update({name: getattr(compat, name) for name in compat.__all__ if hasattr(module, name)})
torch.manual_seed(1)  # its data then shows a difference in the last bit between two backward passes
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs", "entmax", "-k", "not normmax and not budget"]))
"""


@pytest.mark.slow
def test_the_packages_own_tests_pass_on_our_functions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = forked.run("-c", WITH_OUR_NAMES, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert run.returncode == 0, run.stdout
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) >= 78
