import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.nn import functional

from sparsetext import floormax, floormax_loss, floormax_sample, linear_floormax_loss
from tests import truth
from tests.truth import assert_near

pytestmark = pytest.mark.usefixtures("backend")
INF, NAN = math.inf, math.nan
seeded = settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@st.composite
def rows_and_floors(draw, longest=2100):
    generator = torch.Generator(torch.get_default_device()).manual_seed(draw(st.integers(0, 1000)))
    logits = torch.randn(2, draw(st.integers(1, longest)), generator=generator) * 10 ** draw(st.floats(-3, 1.5))
    return logits, 10 ** draw(st.floats(-6, -0.01))


def assert_exact(logits, floor):
    """Probabilities, support, loss and gradient. Far below the floor, an absolute tolerance alone would see nothing."""
    p, expected = floormax(logits, floor), truth.floormax(logits, floor)
    torch.testing.assert_close(p.double(), expected, rtol=1e-5, atol=3e-7)
    assert not p[expected == 0].any()
    assert p[expected > 3e-7].all()
    target, leaf = logits.argmax(-1), logits.clone().requires_grad_()
    loss = floormax_loss(leaf, target, floor, reduction="none")
    assert_near(loss, truth.floormax_loss(logits, target, floor), 5e-6)
    assert_near(torch.autograd.grad(loss.sum(), leaf)[0], expected - functional.one_hot(target, p.shape[-1]), 1e-6)
    return expected


@pytest.mark.parametrize(
    ("logits", "floor", "expected", "losses"),
    [
        ([2, 1, 0, -1], 0.05, [0.665241, 0.244728, 0.090031, 0], [0.307606, 3.307606]),
        ([2, 1, 0, -1], 0.095, [0.701960, 0.258237, 0.039803, 0], [0.219075, 3.219075]),
        ([1, 0, 0], 0.25, [0.679570, 0.160215, 0.160215], [0.065865, 1.065865]),
        ([3, 0, -INF], 0.1, [1, 0, 0], [0, INF]),
    ],
)
def test_known_values(logits, floor, expected, losses):
    logits, target = torch.tensor([logits] * 2, dtype=torch.float32, requires_grad=True), [0, len(logits) - 1]
    loss = floormax_loss(logits, torch.tensor(target), floor, reduction="none")
    assert_near(loss, losses, 1e-6)
    assert torch.autograd.grad(loss.sum(), logits)[0].isfinite().all()
    for mapping in (floormax, truth.floormax):
        assert_near(mapping(logits, floor)[0], expected, 1e-6)


def test_a_lead_of_the_floors_logarithm_costs_exactly_nothing():
    assert floormax_loss(torch.tensor([math.log(1e3) + 1e-3, 0, 0]), torch.tensor(0), 1e-3) == 0


@pytest.mark.parametrize("floor", [0, 1e-9, 2e-5, 1e-3, 0.05, 0.6])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_narrow_and_wide_rows_match_the_truth(floor, dtype):
    logits = (torch.randn(5, 5003) * torch.tensor([[0.001], [0.1], [1], [3], [8]]) - 100).to(dtype)
    expected = assert_exact(logits, floor)
    if dtype == torch.float64:
        assert_near(floormax(logits, floor), expected, 1e-12)


@pytest.mark.parametrize("ties", [1, 7, 3000])
@pytest.mark.parametrize("place", [0.05, 0.5, 0.95])
def test_a_root_on_a_jump_leaves_the_rest_to_the_tokens_at_the_floor(ties, place):
    """The tied tokens are put where they fit without their own weight, and not with it."""
    floor, logits = 1e-4, torch.randn(20_000) - 30
    logits[:50] += 30
    logits[100 : 100 + 5 * ties : 5] = logits[:50].logsumexp(0) + math.log(floor / (1 - place * ties * floor))
    assert_near(assert_exact(logits, floor)[100], place * floor, 0.02 * floor)


@pytest.mark.parametrize("floor", [0, 1e-6, 1 / 150_000, 2e-5, 0.9])
def test_a_flat_row_of_150_000_ties_is_uniform(floor):
    assert_near(assert_exact(torch.full((150_000,), -7.0), floor) * 150_000, torch.ones(150_000), 1e-9)


@pytest.mark.parametrize("noise", [1e-8, 1e-4, 0.3])
def test_nearly_flat_rows_on_which_plain_iteration_cycles(noise):
    logits = torch.randn(20_011) * noise
    p = floormax(logits, 1e-3)
    assert 300 < (p > 0).sum() <= 1000
    assert logits[p > 0].min() > logits[p == 0].max()
    assert_near(p.sum(), 1, 1e-6)
    assert_near(p.sort().values, truth.floormax(logits, 1e-3).sort().values, 1e-3 if noise < 1e-7 else 3e-7)


def test_floor_zero_is_softmax_and_cross_entropy_and_a_tiny_one_does_not_cancel():
    logits, target = torch.randn(5, 30) * 3, torch.tensor([1, 2, 7, 7, 4])
    logits[:, 0], logits[:, 3] = torch.finfo(torch.float32).min, -INF
    for floor in (0, 1e-30, 1e-300):
        assert_near(floormax(logits, floor), logits.double().softmax(-1), 3e-7)
        expected = functional.cross_entropy(logits.double(), target, ignore_index=7)
        assert_near(floormax_loss(logits, target, floor, ignore_index=7), expected, 2e-6)


@seeded
@given(rows_and_floors(), st.booleans())
def test_any_row_sums_to_one_within_the_largest_support(case, coarse):
    logits, floor = case
    logits = logits.bfloat16().float() if coarse else logits  # full of ties
    p = floormax(logits, floor)
    assert_near(p, truth.floormax(logits, floor), 1e-6)
    assert_near(p.sum(-1), torch.ones(2), 1e-6)
    for row, kept in zip(logits, p > 0, strict=True):
        assert (row > row[kept].min()).sum() < 1 / floor + 1e-3


@seeded
@given(rows_and_floors(longest=40))
def test_a_token_enters_the_support_continuously(case):
    """Epsilon sampling would jump by the floor. Here no slope passes 1, as long as no two tokens change places."""
    logits, floor = case[0][0], max(case[1], 0.01)
    steps = torch.linspace(-6, 0, 3001)
    path = torch.cat([logits.expand(len(steps), -1), (logits.min() + steps - 1e-3)[:, None]], 1)
    assert floormax(path, floor).diff(dim=0).abs().max() <= 1.01 * (steps[1] - steps[0])


@seeded
@given(rows_and_floors(), st.floats(0, 1))
def test_the_loss_is_convex_and_never_negative(case, share):
    ends, floor = case
    logits = torch.cat([ends, torch.lerp(ends[:1], ends[1:], share)])
    first, second, between = floormax_loss(logits, ends[0].argmax().expand(3), floor, reduction="none").tolist()
    assert 0 <= between <= (1 - share) * first + share * second + 1e-5 * (1 + second)


@pytest.mark.parametrize("floor", [0, 0.05, 0.095, 0.3])
def test_gradcheck_on_and_off_a_jump(floor):
    logits = torch.tensor([[2, 1, 0, -1], [0.3, -0.2, 0.1, -4]], dtype=torch.float64, requires_grad=True)
    target = torch.tensor([3, 0])
    for function in (lambda z: floormax(z, floor), lambda z: floormax_loss(z, target, floor, reduction="none")):
        assert torch.autograd.gradcheck(function, [logits])
        assert torch.autograd.gradgradcheck(function, [logits])


@pytest.mark.parametrize("floor", [0, 2e-5, 0.004, 0.095])
def test_float32_gradients_match_the_truth_with_ties_at_the_floor(floor):
    logits, upstream = (torch.randn(6, 300) * 2).round(decimals=1).requires_grad_(), torch.randn(6, 300)
    assert_near(*(torch.autograd.grad(f(logits, floor), logits, upstream)[0] for f in (floormax, truth.floormax)), 2e-6)
    p = floormax(logits, floor)
    assert torch.autograd.grad(p.log().amax(-1).sum(), logits)[0].isfinite().all()
    assert floor < 1e-3 or ((p > 0) & (p < floor)).sum() > 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_only_rounded_at_the_end(dtype):
    logits, target = (torch.randn(4, 300) * 2 - 100).to(dtype).requires_grad_(), torch.arange(4)
    result = floormax(logits, 1e-3)
    result[:, 0].sum().backward()
    assert result.dtype == logits.grad.dtype == dtype
    torch.testing.assert_close(result.double(), truth.floormax(logits, 1e-3), atol=1e-7, rtol=torch.finfo(dtype).eps)
    assert_near(floormax_loss(logits, target, 1e-3), truth.floormax_loss(logits, target, 1e-3).mean(), 3e-6)


@pytest.mark.parametrize("floor", [-1e-9, 1, 1.2, NAN, INF])
def test_a_floor_outside_its_range_is_refused(floor):
    logits, target = torch.zeros(2, 3), torch.tensor([0, 1])
    for function, tensors in [
        (floormax, [logits]),
        (floormax_sample, [logits]),
        (floormax_loss, [logits, target]),
        (linear_floormax_loss, [logits, torch.eye(3), target]),
    ]:
        with pytest.raises(ValueError, match="floor must be"):
            function(*tensors, floor)


def test_a_tensor_floor_is_one_number_without_a_gradient():
    logits = torch.randn(2, 3)
    assert torch.equal(floormax(logits, torch.tensor(0.25)), floormax(logits, 0.25))
    for floor in (torch.full((2, 1), 0.1), torch.tensor(0.1, requires_grad=True)):
        with pytest.raises(ValueError, match="plain number"):
            floormax(logits, floor)


@pytest.mark.parametrize("floor", [0, 2e-5, 0.3])
@pytest.mark.parametrize("classes", [5, 2001, 20_001])
def test_an_invalid_row_is_nan_alone(floor, classes):
    logits = torch.randn(5, classes)
    logits[0], logits[1, 2], logits[2, -1], logits[3, 0] = -INF, NAN, -NAN, INF
    result = floormax(logits, floor)
    assert result[:4].isnan().all()
    assert_near(result[4], truth.floormax(logits[4], floor), 1e-6)
    with pytest.raises(ValueError, match="row 0"):
        floormax_sample(logits, floor)


@pytest.mark.parametrize("dim", [0, 1, -1, -3])
def test_any_axis_of_a_strided_tensor(dim):
    logits = torch.randn(6, 8, 10)[::2, 1:, ::3].transpose(0, 1)
    assert_near(floormax(logits, 0.2, dim), truth.floormax(logits.movedim(dim, -1), 0.2).movedim(-1, dim), 1e-6)


@pytest.mark.parametrize("floor", [0, 0.01, 0.9])
@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (3, 1), (2, 2000), ()])
def test_empty_single_and_tied(floor, shape):
    logits = torch.full(shape, 3e30, requires_grad=True)
    result = floormax(logits, floor)
    result.sum().backward()
    assert_near(result, torch.zeros(shape).softmax(-1), 1e-7)
    assert_near(logits.grad, torch.zeros(shape), 1e-6)


@pytest.mark.parametrize(("floor", "kept"), [(0, 5), (0.05, 3), (0.095, 3), (0.5, 1)])
def test_draws_stay_in_the_support_and_follow_it(floor, kept):
    logits = torch.tensor([-1, 2, -INF, 0, 1, -3])
    p = truth.floormax(logits, floor)
    counts = floormax_sample(logits.expand(20_000, -1), floor).bincount(minlength=6)
    assert (counts > 0).sum() == (p > 0).sum() == kept
    assert not counts[p == 0].any()
    assert kept == 1 or chisquare(counts[p > 0].tolist(), (p[p > 0] * 20_000).tolist()).pvalue > 1e-3
