"""The sparse backward pass and objectives, on rows that are listed as a real model's are."""

import math

import pytest
import torch
from torch.nn import functional

from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.sparse_rows import Lists
from sparsetext.ops.entmax import Entmax
from sparsetext.ops.floormax import Floormax
from sparsetext.ops.loss import native_loss, objective_loss
from sparsetext.ops.sweep import Head
from tests import truth
from tests.truth import assert_near

ROWS, CLASSES, WIDTH = 40, 6001, 128
SPECS = {"entmax:1.2@2": Entmax(1.2, 2), "floormax:2e-4@1.1": Floormax(2e-4, 1.1)}

pytestmark = [pytest.mark.usefixtures("backend", "small_chunks"), pytest.mark.parametrize("spec", SPECS)]


@pytest.fixture
def solved(backend, monkeypatch):
    """For each chunk that is solved, its number of rows and whether they were listed."""
    module, seen = backend_for(torch.zeros(1)), []
    solve = module.solve

    def noted(logits, *arguments):
        rows = solve(logits, *arguments)
        seen.append((len(logits), isinstance(rows.layout, Lists)))
        return rows

    monkeypatch.setattr(module, "solve", noted)
    return seen


def layer():
    """The bias makes twenty tokens hot. The last token, which also pads the lists, is one of them."""
    hidden, weight, bias = torch.randn(ROWS, WIDTH) * 0.35, torch.randn(CLASSES, WIDTH), torch.zeros(CLASSES)
    bias[::300], target = 9, torch.randint(CLASSES, (ROWS,))
    target[:3], target[3], target[4] = -100, CLASSES - 1, (hidden[4] @ weight.T + bias).argmax()
    return hidden, weight, bias, target


def results(loss, head):
    return [loss.detach(), *torch.autograd.grad(loss, head)]


def ours(spec, *head, target):
    head = Head(*(part.clone().requires_grad_() for part in head))
    return results(native_loss(head, target, SPECS[spec])[0], head)


def true(spec, *head, target):
    head = [part.double().requires_grad_() for part in head]
    return results(truth.loss_of(spec)(functional.linear(*head), target).sum(), head)


def assert_all_near(actual, expected):
    for own, exact in zip(actual, expected, strict=True):
        assert_near(own, exact, 1e-5 * exact.abs().max().item())


def test_lists_give_the_true_gradients_and_the_same_bits_every_time(spec, solved):
    *head, target = layer()
    first = ours(spec, *head, target=target)
    assert [is_listed for _, is_listed in solved] == [True] * 3
    assert_all_near(first, true(spec, *head, target=target))
    torch.testing.assert_close(ours(spec, *head, target=target), first, atol=0, rtol=0)


@pytest.mark.parametrize("flat_rows", [1, 12])
def test_wide_rows_among_narrow_ones_stay_exact(spec, solved, flat_rows):
    hidden, weight, bias, target = layer()
    hidden[-flat_rows:] *= 0.02
    head = hidden, weight, bias * 0
    assert_all_near(ours(spec, *head, target=target), true(spec, *head, target=target))
    assert solved[0][1]


def test_masked_tokens_get_no_gradient(spec):
    hidden, weight, bias, target = layer()
    bias[1::2] = -math.inf
    target = target.where(target < 0, target // 2 * 2)
    actual = ours(spec, hidden, weight, bias, target=target)
    assert_all_near(actual, true(spec, hidden, weight, bias, target=target))
    assert not actual[2][1::2].any()


@pytest.mark.filterwarnings("ignore:All-NaN slice")  # Triton's interpreter takes maxima with NumPy
def test_an_invalid_row_spoils_only_its_own_loss_and_an_ignored_one_nothing(spec):
    hidden, weight, bias, target = layer()
    expected = true(spec, hidden, weight, bias, target=target)
    hidden[1] = math.nan
    assert_all_near(ours(spec, hidden, weight, bias, target=target), expected)
    hidden[20] = math.nan
    losses = native_loss(Head(hidden.requires_grad_(), weight, bias), target, SPECS[spec], summed=False)[0]
    (gradient,) = torch.autograd.grad(losses.sum(), hidden)
    assert losses.isnan().nonzero().tolist() == gradient.isnan().any(-1).nonzero().tolist() == [[20]]
    assert_near(gradient[21:], expected[1][21:], 1e-4)


def test_losses_by_row_may_be_weighted_unevenly_after_their_gradients_were_found(spec):
    *head, target = layer()
    own, wide = Head(*(part.clone().requires_grad_() for part in head)), [p.double().requires_grad_() for p in head]
    losses = objective_loss(own, target, SPECS[spec], lambda rows: (rows.losses.sum(), {}), ROWS - 3, summed=False)[0]
    weights, expected = torch.rand(ROWS), truth.loss_of(spec)(functional.linear(*wide), target)
    assert_all_near(results(losses @ weights, own), results(expected @ weights.double(), wide))


def test_objectives_share_one_solution_of_each_row(spec, solved):
    *head, target = layer()
    tokens = torch.cat([functional.linear(*head).topk(4).indices, torch.randint(CLASSES, (ROWS, 4))], 1)
    weights, scored = torch.rand(ROWS), target != -100

    def objective(rows):
        p = rows.solved.prob(tokens[rows.positions])
        return rows.losses @ weights[rows.positions] + 9 * p.square().sum(), {"support": rows.support.sum()}

    own, wide = Head(*(part.clone().requires_grad_() for part in head)), [p.double().requires_grad_() for p in head]
    torch.use_deterministic_algorithms(True)  # as the Trainer's `full_determinism` does
    try:
        total, figures = objective_loss(own, target, SPECS[spec], objective, int(scored.sum()))
        actual = results(total, own)
    finally:
        torch.use_deterministic_algorithms(False)
    logits = functional.linear(*wide)
    p = truth.probabilities_of(spec)(logits)
    expected = truth.loss_of(spec)(logits, target) @ weights.double() + 9 * p.gather(1, tokens)[scored].square().sum()
    assert_all_near(actual, results(expected, wide))
    assert_near(figures["support"], (p[scored] > 0).sum(), 2)
    assert solved == [(13, True), (12, True), (12, True)]
