"""Both GPU back ends beside their peers, on synthetic data: `python -m benchmarks.gpu`.

`TRITON_INTERPRET=1 python -m benchmarks.gpu --smoke` runs a tiny size with no GPU. Its figures mean nothing.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sparsetext import entmax, entmax_sample, linear_entmax_loss
from sparsetext.ops.backends.portable.entmax import probabilities

BACKENDS = "portable", "triton"
DTYPE = torch.bfloat16
Work = Callable[[], object]


class Size(NamedTuple):
    tokens: int
    width: int
    classes: int
    supports: tuple[int, ...]
    repeats: int


FULL = Size(tokens=8192, width=2048, classes=128_256, supports=(50, 2000), repeats=7)
SMOKE = Size(tokens=2, width=16, classes=300, supports=(20,), repeats=1)


class Cost(NamedTuple):
    milliseconds: float
    gigabytes: float | None  # the peak above what was allocated before, results included


def measure(work: Work, repeats: int) -> Cost | None:
    """The median time after a call that warms up, or None if the work does not fit in memory."""
    on_gpu = torch.cuda.is_available()
    times = []
    try:
        work()
        if on_gpu:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        for _ in range(repeats):
            start = time.perf_counter()
            work()
            if on_gpu:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    except torch.OutOfMemoryError:
        return None
    peak = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e9 if on_gpu else None
    return Cost(statistics.median(times) * 1e3, peak)


def describe(cost: Cost | None) -> str:
    if cost is None:
        return "out of memory"
    return f"{cost.milliseconds:9.2f} ms" + ("" if cost.gigabytes is None else f" {cost.gigabytes:6.2f} GB")


def ratio(kind: str, ours: float, peer: float, target: float | None) -> str:
    verdict = "" if target is None else f" (target {target:g}×: {'met' if ours <= target * peer else 'MISSED'})"
    return f"{kind} {ours / peer:.2f}×{verdict}"


def compare(
    title: str, ours: Work, peers: dict[str, tuple[Work, float | None]], repeats: int, memory: float | None = None
) -> None:
    """Each peer comes with the largest ratio of times that meets the target. `memory` is that for peak memory."""
    print(f"\n{title}")
    costs = {name: measure(work, repeats) for name, (work, _) in peers.items()}
    for name, cost in costs.items():
        print(f"  {name:42}{describe(cost)}")
    for backend in BACKENDS:
        os.environ["SPARSETEXT_BACKEND"] = backend
        own = measure(ours, repeats)
        print(f"  {'sparsetext, ' + backend:42}{describe(own)}", flush=True)
        for name, cost in costs.items():
            if own and cost:
                ratios = [ratio("time", own.milliseconds, cost.milliseconds, peers[name][1])]
                if memory and own.gigabytes and cost.gigabytes:
                    ratios.append(ratio("memory", own.gigabytes, cost.gigabytes, memory))
                print(f"    against {name}: {', '.join(ratios)}")


def mean_support(logits: Tensor, alpha: float) -> float:
    return float((probabilities(logits, alpha) > 0).sum() / len(logits))


def scale_for_support(logits: Tensor, alpha: float, support: int) -> float:
    low, high = 1e-4, 1e2
    for _ in range(16):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if mean_support(logits * middle, alpha) > support else (low, middle)
    return middle


def sample_softmax(logits: Tensor) -> Tensor:
    return logits.float().softmax(-1).multinomial(1)


def compare_mappings(logits: Tensor, alpha: float, label: str, repeats: int) -> None:
    peers: dict[str, tuple[Work, float | None]] = {"softmax": (lambda: logits.softmax(-1), 1.5)}
    if logits.is_cuda and find_spec("adasplash"):
        from adasplash import triton_entmax

        peers["adasplash triton_entmax"] = (lambda: triton_entmax(logits, alpha=alpha), 1.0)
    compare(f"entmax, {label}", lambda: entmax(logits, alpha), peers, repeats)
    batch = logits[:32]
    peers = {"softmax + multinomial": (partial(sample_softmax, batch), None)}
    compare(f"entmax_sample, {len(batch)} rows, {label}", lambda: entmax_sample(batch, alpha), peers, repeats)


def compare_losses(hidden: Tensor, weight: Tensor, alpha: float, label: str, repeats: int) -> None:
    inputs = hidden.detach().requires_grad_(), weight.detach().requires_grad_()
    target = torch.randint(len(weight), (len(hidden),), device=hidden.device)

    def dense(dtype: torch.dtype) -> object:
        return torch.autograd.grad(functional.cross_entropy(functional.linear(*inputs).to(dtype), target), inputs)

    def fused() -> object:
        return torch.autograd.grad(linear_entmax_loss(*inputs, target, alpha), inputs)

    # `transformers` widens the logits before its loss. Leaving them in 16 bits is the faster and leaner peer.
    peers: dict[str, tuple[Work, float | None]] = {
        "linear + cross_entropy in float32": (partial(dense, torch.float32), 1.0),
        "linear + cross_entropy in bfloat16": (partial(dense, DTYPE), 1.0),
    }
    compare(f"linear_entmax_loss, both directions, {label}", fused, peers, repeats, memory=0.25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="a tiny size, to check that the benchmark runs")
    parser.add_argument("--alpha", type=float, nargs="+", default=[1.2, 1.3, 1.5])
    options = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    if not on_gpu and not (options.smoke and os.environ.get("TRITON_INTERPRET") == "1"):
        parser.error("No GPU was found. To check the script without one, set TRITON_INTERPRET=1 and pass --smoke.")
    size, device = SMOKE if options.smoke else FULL, "cuda" if on_gpu else "cpu"
    hardware = torch.cuda.get_device_name() if on_gpu else "Triton's interpreter"
    print(f"{hardware}, torch {torch.__version__}, triton {version('triton')}")
    print(f"{size.tokens:,} tokens, width {size.width:,}, vocabulary {size.classes:,}, {DTYPE}")
    if not find_spec("adasplash"):
        print("adasplash is not installed, so its triton_entmax is left out.")

    torch.manual_seed(0)
    states = torch.randn(size.tokens, size.width, device=device, dtype=DTYPE)
    weight = torch.randn(size.classes, size.width, device=device, dtype=DTYPE) / size.width**0.5
    for alpha in options.alpha:
        for support in size.supports:
            hidden = states * scale_for_support(functional.linear(states[:32], weight), alpha, support)
            logits = functional.linear(hidden, weight)
            label = f"α = {alpha}, mean support {mean_support(logits[:256], alpha):,.0f}"
            compare_mappings(logits, alpha, label, size.repeats)
            del logits
            compare_losses(hidden, weight, alpha, label, size.repeats)


if __name__ == "__main__":
    main()
