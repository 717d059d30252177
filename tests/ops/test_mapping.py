import functools
import math

import mpmath
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sparsetext import entmax, sparsemax
from tests import truth
from tests.truth import assert_near

pytestmark = pytest.mark.usefixtures("backend")
INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("logits", "alpha", "expected"),
    [
        ([-2, 0, 0.5], 1.5, [0, 0.326007, 0.673993]),
        ([2, 1, 0, -1], 1.2, [0.729754, 0.220308, 0.045465, 0.004473]),
        ([1, 0.5, 0, -0.5], 1.5, [0.623434, 0.291145, 0.083855, 0.001566]),
        ([-0.096, 0], 10, [0.016111, 0.983889]),
        ([1, 3, 3, 2.999], INF, [0, 0.5, 0.5, 0]),
        ([0, -INF, 0], 1.3, [0.5, 0, 0.5]),
    ],
)
def test_known_values(logits, alpha, expected):
    assert_near(entmax(torch.tensor(logits, dtype=torch.float32), alpha), expected, 1e-6)


@pytest.mark.parametrize("alpha", [1, 1.02, 1.05, 1.1, 1.2, 1.3, 1.5, 1.77, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-12)])
def test_matches_the_truth_on_narrow_and_wide_rows(alpha, dtype, tolerance):
    logits = (torch.randn(5, 5003) * torch.tensor([[0.001], [0.1], [1], [3], [30]]) - 100).to(dtype)
    assert_near(entmax(logits, alpha), truth.entmax(logits, alpha), tolerance)


@pytest.mark.parametrize("alpha", [1.1, 1.3, 1.5, 1.9, 2])
@pytest.mark.parametrize("noise", [0, 1e-5])
def test_a_crowd_at_the_threshold_does_not_disturb_the_leader(alpha, noise):
    logits = torch.randn(50_257) * noise
    logits[7] = 0.9 / (alpha - 1)
    assert_near(entmax(logits, alpha), truth.entmax(logits, alpha), 2e-6)


@functools.cache
def in_800_bits(row, alpha):
    with mpmath.workprec(800):
        low, high = mpmath.mpf(max(row)) - 1, mpmath.mpf(max(row))
        for _ in range(700):
            middle = (low + high) / 2
            p = [max((alpha - 1) * (z - middle), 0) ** (1 / mpmath.mpf(alpha - 1)) for z in row]
            low, high = (middle, high) if sum(p) > 1 else (low, middle)
    return [float(value) for value in p]


@pytest.mark.parametrize("alpha", [2.01, 3, 10, 40])
def test_steep_alphas_match_arbitrary_precision(alpha):
    logits = torch.randn(4, 9) * torch.tensor([[1e-5], [0.01], [0.1], [1]])
    for row, result in zip(logits.tolist(), entmax(logits, alpha), strict=True):
        assert_near(result, in_800_bits(tuple(row), alpha), 2e-6)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.floats(1.01, 2), st.integers(1, 2100), st.floats(-3, 2), st.integers(0, 1000))
def test_any_size_and_spread(alpha, classes, log_spread, seed):
    generator = torch.Generator(torch.get_default_device()).manual_seed(seed)
    logits = torch.randn(2, classes, generator=generator) * 10**log_spread
    assert_near(entmax(logits, alpha), truth.entmax(logits, alpha), 2e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_only_rounded_at_the_end(dtype):
    logits = (torch.randn(4, 300) * 2 - 100).to(dtype).requires_grad_()
    result = entmax(logits, 1.2)
    result[:, 0].sum().backward()
    assert result.dtype == logits.grad.dtype == dtype
    expected = truth.entmax(logits, 1.2)
    torch.testing.assert_close(result.double(), expected, atol=1e-7, rtol=torch.finfo(dtype).eps)


@pytest.mark.parametrize("alpha", [1 + 1e-9, torch.tensor(1.0)])
def test_near_one_is_softmax(alpha):
    logits = torch.randn(3, 40) * 3
    logits[:, 0] = torch.finfo(torch.float32).min
    result = entmax(logits, alpha)
    assert_near(result, logits.double().softmax(-1), 1e-6)
    assert not result[:, 0].any()


@pytest.mark.parametrize("alpha", [0.99, NAN, torch.tensor([[1.5], [0.5]]), torch.tensor(NAN), torch.ones(3) * 1.5])
def test_bad_alpha_is_refused(alpha):
    with pytest.raises(ValueError, match="alpha"):
        entmax(torch.zeros(2, 3), alpha)


@pytest.mark.parametrize("alpha", [1, 1.2, 1.3, 2, 5, INF])
@pytest.mark.parametrize("classes", [5, 2001])
def test_an_invalid_row_is_nan_alone(alpha, classes):
    logits = torch.randn(5, classes)
    logits[0], logits[1, 2], logits[2, -1], logits[3, 0] = -INF, NAN, -NAN, INF
    result = entmax(logits, alpha)
    assert result[:4].isnan().all()
    assert_near(result[4], entmax(logits[4], alpha), 1e-7)


@pytest.mark.parametrize("dim", [0, 1, -1, -3])
def test_any_axis_of_a_strided_tensor(dim):
    logits = torch.randn(6, 8, 10)[::2, 1:, ::3].transpose(0, 1)
    assert_near(sparsemax(logits, dim), truth.entmax(logits.movedim(dim, -1), 2).movedim(-1, dim), 1e-6)


@pytest.mark.parametrize("alpha", [1, 1.5, 4, INF])
@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (3, 1), (2, 2000), ()])
def test_empty_single_and_tied(alpha, shape):
    logits = torch.full(shape, 3.0, requires_grad=True)
    result = entmax(logits, alpha)
    result.sum().backward()
    assert_near(result, torch.zeros(shape).softmax(-1), 1e-7)
    assert_near(logits.grad, torch.zeros(shape), 1e-6)


@pytest.mark.parametrize("alpha", [1.001, 1.2, 1.3, 1.5, 2, 3.5])
def test_gradients_in_logits_and_alpha(alpha):
    logits = (torch.randn(3, 6, dtype=torch.float64) * 0.4).requires_grad_()
    alphas = torch.full((3, 1), float(alpha), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda z: entmax(z, alpha), [logits])
    assert torch.autograd.gradgradcheck(lambda z: entmax(z, alpha), [logits])
    assert torch.autograd.gradcheck(entmax, [logits, alphas])


@pytest.mark.parametrize("alpha", [1.2, 1.3, 1.5, 2])
def test_float32_gradient_matches_the_truth(alpha):
    logits, upstream = torch.randn(4, 300, requires_grad=True), torch.randn(4, 300)
    gradients = [torch.autograd.grad((f(logits, alpha) * upstream).sum(), logits)[0] for f in (entmax, truth.entmax)]
    assert_near(*gradients, 5e-6)


def test_the_gradient_in_alpha_has_its_limit_at_one():
    logits, alpha = torch.randn(7), torch.tensor(1.0, requires_grad=True)
    entmax(logits, alpha)[0].backward()
    step = 1e-5
    assert_near(alpha.grad, (truth.entmax(logits, 1 + step) - truth.entmax(logits, 1))[0] / step, 1e-5)


def test_each_head_has_its_own_alpha():
    logits, alphas = torch.randn(2, 4, 9, 5) * 0.3, torch.tensor([1, 1.25, 3, INF])
    result = entmax(logits, alphas[:, None, None], dim=2)
    for head, alpha in enumerate(alphas.tolist()):
        assert_near(result[:, head], entmax(logits[:, head], alpha, dim=1), 1e-6)


@pytest.mark.parametrize("alpha", [1.5, 60, INF])
def test_the_log_of_a_kept_token_has_a_finite_gradient(alpha):
    logits = torch.tensor([0, -0.001, -9], requires_grad=True)
    entmax(logits, alpha).log()[0].backward()
    assert logits.grad.isfinite().all()
