"""Both GPU back ends beside their peers, on synthetic data: `python -m benchmarks.gpu`.

`TRITON_INTERPRET=1 python -m benchmarks.gpu --smoke` runs a tiny size with no GPU. Its figures mean nothing.
"""

import argparse
import copy
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

from sparsetext import (
    enable,
    entmax,
    entmax_sample,
    floormax,
    floormax_sample,
    linear_entmax_loss,
    linear_floormax_loss,
)

BACKENDS = "portable", "triton"
DTYPE = torch.bfloat16
Work = Callable[[], object]


class Size(NamedTuple):
    tokens: int
    width: int
    classes: int
    supports: tuple[int, ...]
    repeats: int
    layers: int


FULL = Size(tokens=8192, width=2048, classes=128_256, supports=(50, 2000), repeats=7, layers=16)
SMOKE = Size(tokens=2, width=16, classes=300, supports=(20,), repeats=1, layers=1)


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
                if memory and peers[name][1] and own.gigabytes and cost.gigabytes:
                    ratios.append(ratio("memory", own.gigabytes, cost.gigabytes, memory))
                print(f"    against {name}: {', '.join(ratios)}")


class Native(NamedTuple):
    spec: str
    value: float
    mapping: Callable[..., Tensor]
    sample: Callable[..., Tensor]
    linear_loss: Callable[..., Tensor]


FLOORMAX = Native("floormax:2e-5", 2e-5, floormax, floormax_sample, linear_floormax_loss)


def mean_support(logits: Tensor, native: Native) -> float:
    with patch.dict(os.environ, SPARSETEXT_BACKEND="portable"):
        return float((native.mapping(logits.float(), native.value) > 0).sum() / len(logits))


def scale_for_support(logits: Tensor, native: Native, support: int) -> float:
    low, high = 1e-4, 1e2
    for _ in range(16):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if mean_support(logits * middle, native) > support else (low, middle)
    return middle


def sample_softmax(logits: Tensor) -> Tensor:
    return logits.float().softmax(-1).multinomial(1)


def compare_mappings(logits: Tensor, native: Native, label: str, repeats: int) -> None:
    peers: dict[str, tuple[Work, float | None]] = {"softmax": (lambda: logits.softmax(-1), 1.5)}
    if logits.is_cuda and native is not FLOORMAX and find_spec("adasplash"):
        from adasplash import triton_entmax

        peers["adasplash triton_entmax"] = (lambda: triton_entmax(logits, alpha=native.value), 1.0)
    compare(f"mapping, {label}", lambda: native.mapping(logits, native.value), peers, repeats)
    batch = logits[:32]
    peers = {"softmax + multinomial": (partial(sample_softmax, batch), None)}
    compare(f"sampling {len(batch)} rows, {label}", lambda: native.sample(batch, native.value), peers, repeats)


def compare_losses(hidden: Tensor, weight: Tensor, native: Native, label: str, repeats: int) -> None:
    inputs = hidden.detach().requires_grad_(), weight.detach().requires_grad_()
    target = torch.randint(len(weight), (len(hidden),), device=hidden.device)

    def dense(dtype: torch.dtype) -> object:
        return torch.autograd.grad(functional.cross_entropy(functional.linear(*inputs).to(dtype), target), inputs)

    def fused() -> object:
        return torch.autograd.grad(native.linear_loss(*inputs, target, native.value), inputs)

    # `transformers` widens the logits before its loss. Leaving them in 16 bits is the faster and leaner peer.
    peers: dict[str, tuple[Work, float | None]] = {
        "linear + cross_entropy in float32": (partial(dense, torch.float32), 1.0),
        "linear + cross_entropy in bfloat16": (partial(dense, DTYPE), 1.0),
    }
    if hidden.is_cuda and find_spec("liger_kernel"):
        from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

        liger = LigerFusedLinearCrossEntropyLoss()
        peers["Liger"] = (lambda: torch.autograd.grad(liger(inputs[1], inputs[0], target), inputs), None)
    if hidden.is_cuda and find_spec("cut_cross_entropy"):
        from cut_cross_entropy import linear_cross_entropy

        peers["cut-cross-entropy"] = (lambda: torch.autograd.grad(linear_cross_entropy(*inputs, target), inputs), None)
    compare(f"fused loss, both directions, {label}", fused, peers, repeats, memory=0.25)


def compare_steps(size: Size, device: str, native: Native, support: int) -> None:
    """A random Llama, whose last norm is scaled to give that support."""
    shape = {"hidden_size": size.width, "intermediate_size": 4 * size.width, "num_hidden_layers": size.layers}
    config = LlamaConfig(vocab_size=size.classes, num_attention_heads=max(size.width // 64, 1), **shape)
    with torch.device(device), torch.no_grad():
        stock, tokens = LlamaForCausalLM(config).to(DTYPE), torch.randint(size.classes, (4, max(size.tokens // 4, 2)))
        stock.model.norm.weight *= scale_for_support(stock(tokens[:1, :32]).logits[0], native, support)

    def step_of(model: LlamaForCausalLM) -> Work:
        optimiser = torch.optim.AdamW(model.parameters(), 0, fused=True)

        def step() -> None:
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            optimiser.step()
            optimiser.zero_grad()

        return step

    ours, title = (
        step_of(enable(copy.deepcopy(stock), native.spec)),
        f"training step, {size.layers} layers, {native.spec}",
    )
    compare(title, ours, {"stock step": (step_of(stock), None)}, size.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="a tiny size, to check that the benchmark runs")
    parser.add_argument("--alpha", type=float, nargs="+", default=[1.2, 1.5])
    options = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    if not on_gpu and not (options.smoke and os.environ.get("TRITON_INTERPRET") == "1"):
        parser.error("No GPU was found. To check the script without one, set TRITON_INTERPRET=1 and pass --smoke.")
    size, device = SMOKE if options.smoke else FULL, "cuda" if on_gpu else "cpu"
    hardware = torch.cuda.get_device_name() if on_gpu else "Triton's interpreter"
    print(f"{hardware}, torch {torch.__version__}, triton {version('triton')}")
    print(f"{size.tokens:,} tokens, width {size.width:,}, vocabulary {size.classes:,}, {DTYPE}")
    if absent := [name for name in ("adasplash", "liger_kernel", "cut_cross_entropy") if not find_spec(name)]:
        print(f"Not installed, and so left out: {', '.join(absent)}.")

    torch.manual_seed(0)
    states = torch.randn(size.tokens, size.width, device=device, dtype=DTYPE)
    weight = torch.randn(size.classes, size.width, device=device, dtype=DTYPE) / size.width**0.5
    entmaxes = [Native(f"entmax:{alpha}", alpha, entmax, entmax_sample, linear_entmax_loss) for alpha in options.alpha]
    for native in FLOORMAX, *entmaxes:
        for support in size.supports:
            hidden = states * scale_for_support(functional.linear(states[:32], weight), native, support)
            logits = functional.linear(hidden, weight)
            label = f"{native.spec}, mean support {mean_support(logits[:256], native):,.0f}"
            compare_mappings(logits, native, label, size.repeats)
            del logits
            compare_losses(hidden, weight, native, label, size.repeats)
        compare_steps(size, device, native, size.supports[-1])


if __name__ == "__main__":
    main()
