"""The CPU kernels in the places that they get called from."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import sparsetext
from sparsetext import (
    entmax,
    entmax_loss,
    entmax_sample,
    floormax,
    floormax_loss,
    floormax_sample,
    linear_entmax_loss,
    linear_floormax_loss,
)

LOGITS = torch.randn(64, 4000, generator=torch.Generator().manual_seed(0)) * 3

pytestmark = pytest.mark.usefixtures("two_threads")


def everything(_=None):
    hidden, weight = (part.clone().requires_grad_() for part in (LOGITS[:, :16], LOGITS[:16].T))
    loss = linear_entmax_loss(hidden, weight, torch.arange(64), 1.3)
    return entmax(LOGITS, 1.3), loss.detach(), *torch.autograd.grad(loss, (hidden, weight))


def test_python_threads_get_the_same_bits_every_time():
    expected = everything()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(everything, range(16)):
            torch.testing.assert_close(result, expected, atol=0, rtol=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers_can_call_them():
    expected = entmax(LOGITS, 1.3)  # starts the thread pool before the fork
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    results = list(torch.utils.data.DataLoader([0, 1], collate_fn=lambda _: entmax(LOGITS, 1.3), **options))
    torch.testing.assert_close(results, [expected] * 2, atol=0, rtol=0)


@pytest.mark.slow
def test_they_work_with_nowhere_to_cache(tmp_path):
    """Permissions do not bind root, so files stand where each cache folder would go."""
    package = shutil.copytree(
        Path(sparsetext.__file__).parent, tmp_path / "sparsetext", ignore=shutil.ignore_patterns("__pycache__")
    )
    for path in (package / "ops/backends/cpu/__pycache__", tmp_path / "home"):
        path.touch()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
    script = (
        "import sparsetext, torch; print(sparsetext.__file__, sparsetext.sparsemax(torch.tensor([0, .5])).tolist())"
    )
    options = {"cwd": tmp_path, "env": {**environment, "HOME": str(tmp_path / "home"), "NUMBA_OPT": "0"}, "text": True}
    printed = subprocess.check_output([sys.executable, "-c", script], **options)
    assert printed.strip() == f"{package / '__init__.py'} [0.25, 0.75]"
    assert not list(tmp_path.rglob("*.nbi"))


def test_torch_compile_makes_one_graph_around_them():
    def work(hidden, weight, target):
        logits = hidden @ weight.T
        losses = entmax_loss(logits, target, 1.5) + linear_entmax_loss(hidden, weight, target, 1.2)
        losses += floormax_loss(logits, target, 0.01) + linear_floormax_loss(hidden, weight, target, 0.02)
        drawn = entmax_sample(logits.detach(), float("inf")), floormax_sample(logits.detach(), 0.999999)
        return losses + (entmax(logits, 1.3) + floormax(logits, 0.01)).square().sum(), drawn

    inputs = torch.randn(6, 8, requires_grad=True), torch.randn(50, 8, requires_grad=True), torch.arange(6)
    results = [function(*inputs) for function in (work, torch.compile(work, fullgraph=True, backend="aot_eager"))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs[:2]) for loss, _ in results))
