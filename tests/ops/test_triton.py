"""What the shared tests cannot show about the Triton back end: long rows, which code ran, and that it compiles."""

import math
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from benchmarks import synthetic
from sparsetext import entmax, entmax_loss, entmax_sample, floormax, floormax_loss, floormax_sample, linear_entmax_loss
from sparsetext.ops.backends import portable, summarise
from sparsetext.ops.backends.sparse_rows import Lists
from sparsetext.ops.entmax import Entmax
from tests import truth
from tests.truth import assert_near

triton = pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]
ENTMAX = Entmax(1.2)
GPU_TILE = pytest.importorskip("sparsetext.ops.backends.cuda").MIN_TILE


@pytest.fixture
def cuda(triton_backend, monkeypatch):
    """The back end with the tiles that a GPU gets, and a fallback that fails."""
    monkeypatch.setattr(triton_backend, "MIN_TILE", GPU_TILE)
    for name in ("probabilities", "solve"):
        monkeypatch.setattr(portable, name, Mock(side_effect=AssertionError(f"{name} fell back to plain PyTorch")))
    return triton_backend


def run_python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | variables
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.slow
def test_every_kernel_compiles(capability, tmp_path):
    from sparsetext.ops.backends.cuda import kernels

    own = [name for name, value in vars(kernels).items() if isinstance(value, triton.KernelInterface)]
    public = [name for name in own if getattr(kernels, name).fn.__module__ == kernels.__name__ and name[0] != "_"]
    printed = run_python("-m", "tests.ops.ahead_of_time", str(capability), TRITON_CACHE_DIR=str(tmp_path))
    assert public
    counts = Counter(printed.splitlines())
    assert counts.keys() == {f"{name} sm_{capability}" for name in public}
    assert counts[f"lists sm_{capability}"] == 4  # the long rows, for both distributions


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
@pytest.mark.slow
def test_long_rows_match_the_truth(cuda, classes, alpha):
    logits = torch.randn(3, classes) * torch.tensor([[0.01], [1], [4]]) - 100
    target, p = torch.tensor([0, classes - 1, int(logits[2].argmax())]), truth.entmax(logits / 2, alpha)
    native, solved = Entmax(alpha, 2), Entmax(alpha, 2).solve(logits)
    assert_near(cuda.probabilities(logits, native), p, 2e-6)
    assert_near(summarise(solved).support / (p > 0).sum(-1), torch.ones(3), 1e-3)
    assert torch.equal(solved.prob(target[:, None]) > 0, p.gather(1, target[:, None]) > 0)
    halved = (logits / 2).requires_grad_()
    losses = entmax_loss(halved, target, alpha, reduction="none")
    assert_near(losses, truth.loss(logits / 2, target, alpha), 5e-6)
    assert_near(torch.autograd.grad(losses.sum(), halved)[0], p - torch.nn.functional.one_hot(target, classes), 2e-6)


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
    assert int(summarise(ENTMAX.solve(logits)).support) in support
    assert solver._sums_of_lanes.call_count == passes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_logits_are_listed_in_float32(cuda, dtype):
    logits = (torch.randn(2, 5000) * 3 - 100).to(dtype)
    solved = ENTMAX.solve(logits)
    assert isinstance(solved.layout, Lists)
    assert_near(solved.dense(), truth.entmax(logits, 1.2), 2e-6)


def test_a_draw_inverts_the_cumulative_distribution_across_blocks(cuda):
    row = torch.randn(5 * cuda.LANES + 7) * 2
    row[: cuda.LANES + 3] = row[-3:] = -math.inf
    p = truth.entmax(row, 1.2)
    kept, likely = p.nonzero()[:, 0], p.topk(6).indices
    uniform = torch.cat([(p.cumsum(0) - p / 2)[likely], torch.tensor([0, 1 - 2**-53], dtype=torch.float64)])
    assert cuda.draw(row.repeat(8, 1), ENTMAX, uniform).tokens.tolist() == [*likely.tolist(), kept[0], kept[-1]]


def test_invalid_long_rows_are_marked_alone(cuda):
    logits = torch.randn(4, 4 * cuda.LANES + 1)
    logits[0], logits[1, 9], logits[2, -1] = -math.inf, math.nan, math.inf
    invalid = [True, True, True, False]
    assert entmax(logits, 1.2).isnan().all(-1).tolist() == invalid
    assert entmax_loss(logits, torch.zeros(4, dtype=torch.int64), 1.2, reduction="none").isnan().tolist() == invalid
    assert (cuda.draw(logits, ENTMAX, torch.rand(4, dtype=torch.float64)).tokens == -1).tolist() == invalid


@pytest.mark.usefixtures("on_gpu")
def test_rows_beyond_two_billion_logits(cuda):
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of GPU memory")
    logits = torch.randn(2**31 // cuda.MAX_CLASSES + 1, cuda.MAX_CLASSES, dtype=torch.bfloat16)
    target = logits.argmax(-1)
    p, loss = truth.entmax(logits[-1], 1.5), truth.loss(logits[-1], target[-1], 1.5)
    torch.testing.assert_close(entmax(logits, 1.5)[-1].double(), p, atol=1e-7, rtol=torch.finfo(torch.bfloat16).eps)
    assert p[entmax_sample(logits, 1.5)[-1]] > 0
    assert_near(entmax_loss(logits, target, 1.5, reduction="none")[-1], loss, 5e-6)


@pytest.mark.slow
def test_the_benchmark_runs_at_a_tiny_size():
    interpret = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    printed = run_python("-m", "benchmarks.gpu", "--tiny", **interpret)
    assert "failed" not in printed
    assert [printed.count(f"| {name} |") for name in ("compiled cross-entropy", "floormax, triton")] == [2, 3]
    errors = [float(error) for error in re.findall(r"(\S+) in the (?:states|weight)", printed)]
    assert len(errors) >= 14
    assert 0 < min(errors) <= max(errors) < 0.1


def test_the_benchmarks_rows_overlap_as_a_language_models_do():
    figures = synthetic.overlap(*synthetic.output_layer(512, 128, 49_152)[:2])
    of_smollm2 = {"mean support": 769, "median": 514, "hot share at 0.8%": 0.36, "cold entries at 3.2%": 257}
    assert {name: figures[name] for name in of_smollm2} == pytest.approx(of_smollm2, rel=0.2)
