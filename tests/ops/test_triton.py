"""What the shared tests cannot show about the Triton back end: long rows, which code ran, and that it compiles."""

import math
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from sparsetext import entmax, entmax_loss, entmax_sample, floormax, floormax_loss, floormax_sample, linear_entmax_loss
from sparsetext.ops.backends import portable
from sparsetext.ops.backends.interface import RowMap
from sparsetext.ops.loss import row_losses
from tests import truth
from tests.truth import assert_near

triton = pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]
ENTMAX = RowMap("entmax", 1.2)
GPU_TILE = pytest.importorskip("sparsetext.ops.backends.cuda").MIN_TILE


@pytest.fixture
def cuda(triton_backend, monkeypatch):
    """The back end with the tiles that a GPU gets, and a fallback that fails."""
    monkeypatch.setattr(triton_backend, "MIN_TILE", GPU_TILE)
    for name in ("probabilities", "jacobian_product", "losses", "sample"):
        monkeypatch.setattr(portable, name, Mock(side_effect=AssertionError(f"{name} fell back to plain PyTorch")))
    return triton_backend


def run_python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | variables
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability, tmp_path):
    from sparsetext.ops.backends.cuda import kernels
    from tests.ops.ahead_of_time import SHAPES, VALUES

    own = [name for name, value in vars(kernels).items() if isinstance(value, triton.KernelInterface)]
    public = [name for name in own if getattr(kernels, name).fn.__module__ == kernels.__name__ and name[0] != "_"]
    printed = run_python("-m", "tests.ops.ahead_of_time", str(capability), TRITON_CACHE_DIR=str(tmp_path))
    assert public
    cases = {name: len(SHAPES) * (1 if name.startswith(tuple(VALUES)) else len(VALUES)) for name in public}
    assert Counter(printed.splitlines()) == {f"{name} sm_{capability}": count for name, count in cases.items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("alpha", [1.2, 1.3, 2])
def test_the_common_cases_run_on_the_kernels(cuda, dtype, alpha):
    logits, target = torch.randn(3, 70).to(dtype).requires_grad_(), torch.tensor([0, 69, 5])
    p, tolerance = truth.entmax(logits.detach(), alpha), max(2 * torch.finfo(dtype).eps, 2e-6)
    assert_near(entmax(logits.detach(), alpha), p, tolerance)
    gradients = (torch.autograd.grad(f(logits, alpha)[:, 0].sum(), logits)[0] for f in (entmax, truth.entmax))
    assert_near(*gradients, tolerance)
    assert (p.gather(1, entmax_sample(logits, alpha)[:, None]) > 0).all()
    residual = p - torch.eye(70)[target]
    assert_near(
        torch.autograd.grad(entmax_loss(logits, target, alpha, reduction="sum"), logits)[0], residual, tolerance
    )
    fused = linear_entmax_loss(logits, torch.eye(70, dtype=dtype), target, alpha, reduction="sum")
    assert_near(torch.autograd.grad(fused, logits)[0], residual, 4 * tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_floormax_runs_on_the_kernels(cuda, dtype):
    logits, target = torch.randn(3, 70).to(dtype).requires_grad_(), torch.tensor([0, 69, 5])
    p, tolerance = truth.floormax(logits.detach(), 0.01), max(2 * torch.finfo(dtype).eps, 2e-6)
    assert_near(floormax(logits.detach(), 0.01), p, tolerance)
    gradients = (torch.autograd.grad(f(logits, 0.01).amax(-1).sum(), logits)[0] for f in (floormax, truth.floormax))
    assert_near(*gradients, tolerance)
    assert (p.gather(1, floormax_sample(logits, 0.01)[:, None]) > 0).all()
    loss = floormax_loss(logits, target, 0.01, reduction="sum")
    assert_near(torch.autograd.grad(loss, logits)[0], p - torch.eye(70)[target], tolerance)


@pytest.mark.parametrize("tied", [False, True])
def test_a_floormax_support_that_hides_in_one_lane_is_found(cuda, tied):
    logits = torch.full((1, 8 * cuda.LANES), -20.0)
    logits[0, 5 :: cuda.LANES], logits[0, 0] = torch.randn(8) * (0 if tied else 0.05), 1
    assert (truth.floormax(logits, 0.1) > 0).sum() > 6
    assert_near(floormax(logits, 0.1), truth.floormax(logits, 0.1), 1e-6)


def test_the_other_cases_go_to_plain_pytorch(cuda):
    row, too_long = torch.zeros(4), torch.zeros(cuda.MAX_CLASSES + 1)
    for logits, alpha in [(row, 2.5), (row.double(), 1.5), (row, torch.tensor(1.5)), (too_long, 1.5)]:
        with pytest.raises(AssertionError, match="fell back"):
            entmax(logits, alpha)


@pytest.mark.parametrize(("classes", "alpha"), [(262_144, 1.2), (20_011, 1), (20_011, 1.3), (20_011, 1.5), (20_011, 2)])
def test_long_rows_match_the_truth(cuda, classes, alpha):
    logits = torch.randn(3, classes) * torch.tensor([[0.01], [1], [4]]) - 100
    target, p = torch.tensor([0, classes - 1, int(logits[2].argmax())]), truth.entmax(logits / 2, alpha)
    assert_near(cuda.probabilities(logits, RowMap("entmax", alpha, 0.5)), p, 2e-6)
    rows = cuda.losses(logits.clone(), target, RowMap("entmax", alpha, 0.5), gradient=True)
    assert_near(rows.loss, truth.loss(logits / 2, target, alpha), 5e-6)
    assert_near(rows.gradient, p - torch.nn.functional.one_hot(target, classes), 2e-6)
    assert_near(rows.support / (p > 0).sum(-1), torch.ones(3), 1e-3)
    assert torch.equal(rows.covered, p.gather(1, target[:, None])[:, 0] > 0)


def test_the_gradient_of_a_long_row_matches_the_truth(cuda):
    logits, upstream = torch.randn(2, 9001, requires_grad=True), torch.randn(2, 9001)
    assert_near(*(torch.autograd.grad(f(logits, 1.2), logits, upstream)[0] for f in (entmax, truth.entmax)), 5e-6)


@pytest.mark.parametrize("alpha", [1.2, 1.3, 2])
def test_a_support_that_hides_in_one_lane_is_found(cuda, alpha):
    logits = torch.full((1, 8 * cuda.LANES), -20.0)
    logits[0, 5 :: cuda.LANES] = torch.randn(8) * 0.05
    assert_near(entmax(logits, alpha), truth.entmax(logits, alpha), 1e-6)


@pytest.mark.parametrize(("spread", "support", "passes"), [(3.0, range(20, 300), 0), (1.3, range(1500, 4000), 1)])
def test_the_lanes_spare_most_passes_over_the_row(cuda, monkeypatch, spread, support, passes):
    if torch.cuda.is_available():
        pytest.skip("only the interpreter can count calls inside a kernel")
    from sparsetext.ops.backends.cuda import entmax as solver

    monkeypatch.setattr(solver, "_sums_of_lanes", Mock(wraps=solver._sums_of_lanes))
    logits = (torch.randn(1, 128_256) * spread).bfloat16()
    assert int(row_losses(logits, torch.tensor([0]), ENTMAX).support) in support
    assert solver._sums_of_lanes.call_count == passes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_logits_are_overwritten_only_when_the_gradient_is_wanted(cuda, dtype):
    logits, target = (torch.randn(2, 5000) * 3 - 100).to(dtype), torch.tensor([4999, 0])
    before = logits.clone()
    assert_near(cuda.losses(logits, target, ENTMAX, gradient=False).loss, truth.loss(before, target, 1.2), 5e-6)
    assert torch.equal(logits, before)
    assert cuda.losses(logits, target, ENTMAX, gradient=True).gradient.data_ptr() == logits.data_ptr()
    expected = truth.entmax(before, 1.2) - torch.nn.functional.one_hot(target, 5000)
    torch.testing.assert_close(logits.double(), expected, atol=1e-7, rtol=torch.finfo(dtype).eps)


def test_a_draw_inverts_the_cumulative_distribution_across_blocks(cuda):
    row = torch.randn(5 * cuda.LANES + 7) * 2
    row[: cuda.LANES + 3] = row[-3:] = -math.inf
    p = truth.entmax(row, 1.2)
    kept, likely = p.nonzero()[:, 0], p.topk(6).indices
    uniform = torch.cat([(p.cumsum(0) - p / 2)[likely], torch.tensor([0, 1 - 2**-53], dtype=torch.float64)])
    assert cuda.sample(row.repeat(8, 1), ENTMAX, uniform).tolist() == [*likely.tolist(), kept[0], kept[-1]]


def test_invalid_long_rows_are_marked_alone(cuda):
    logits = torch.randn(4, 4 * cuda.LANES + 1)
    logits[0], logits[1, 9], logits[2, -1] = -math.inf, math.nan, math.inf
    invalid = [True, True, True, False]
    assert entmax(logits, 1.2).isnan().all(-1).tolist() == invalid
    assert row_losses(logits, torch.zeros(4, dtype=torch.int64), ENTMAX).loss.isnan().tolist() == invalid
    assert (cuda.sample(logits, ENTMAX, torch.rand(4, dtype=torch.float64)) == -1).tolist() == invalid


@pytest.mark.usefixtures("on_gpu")
def test_rows_beyond_two_billion_logits(cuda):
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of GPU memory")
    logits = torch.randn(2**31 // cuda.MAX_CLASSES + 1, cuda.MAX_CLASSES, dtype=torch.bfloat16)
    target = logits.argmax(-1)
    p, loss = truth.entmax(logits[-1], 1.5), truth.loss(logits[-1], target[-1], 1.5)
    torch.testing.assert_close(entmax(logits, 1.5)[-1].double(), p, atol=1e-7, rtol=torch.finfo(torch.bfloat16).eps)
    assert p[entmax_sample(logits, 1.5)[-1]] > 0
    assert_near(row_losses(logits, target, RowMap("entmax", 1.5)).loss[-1], loss, 5e-6)


def test_the_benchmark_runs_at_a_tiny_size():
    interpret = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    printed = run_python("-m", "benchmarks.gpu", "--smoke", **interpret)
    assert all(name in printed for name in ("portable", "triton", "softmax", "cross_entropy", "floormax", "stock step"))
