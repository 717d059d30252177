"""The mappings, sampling and the fused loss."""

import itertools
import os
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import entmax as package
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from benchmarks.inputs import FLOOR, head, logits
from benchmarks.timing import Work, in_new_process, race, resident_megabytes, row, seconds
from sparsetext import entmax, entmax_sample, floormax, floormax_sample, linear_entmax_loss, linear_floormax_loss
from sparsetext.ops.backends import cpu

SCALES = {"narrow": 1.0, "wide": 0.35}
ALPHAS = 1.2, 1.3, 1.5
ALIKE = "`softmax`, allocated alike"
DENSE = "linear + `cross_entropy`"
ALIKE_DENSE = "our products + `cross_entropy`"
Kind = str | tuple[float, str]  # floormax or a peer by name, or entmax by its alpha and scale
MAIN_KINDS = {"floormax": "floormax", "α = 1.2, wide": (1.2, "wide")}
_LOSS_ROUNDS = 11  # on a virtual machine, fresh memory doubles the time of some calls


def support(p: Tensor) -> str:
    return f"support {float((p > 0).sum() / len(p)):,.0f}"


def mapping() -> None:
    # In a process that has held a model, `softmax` gets a free block of the heap in some runs and not in others.
    in_new_process(_mappings, logits(256), logits(768))


def _mappings(usual: Tensor, real: Tensor) -> None:
    larger = (real - real.amax(-1, keepdim=True)).view(256, -1)[:, :150_000].contiguous()  # three rows end to end
    for values, alphas in ((usual, ALPHAS), (larger, ALPHAS[:1])):
        inputs = {name: values * scale for name, scale in SCALES.items()}
        out = torch.zeros_like(values)
        works: dict[Kind, Work] = {(a, name): partial(entmax, inputs[name], a) for a in alphas for name in SCALES}
        # Our results lie in huge pages, which alone would make them several times as fast as a plain `softmax`.
        peers = {
            "new": lambda values=values: torch.softmax(values, -1, out=cpu.zeros(values.shape, values.dtype, "cpu")),
            "reused": partial(torch.softmax, values, -1, out=out),
        }
        floored = partial(floormax, values, FLOOR)
        times = race({"floormax": floored, **works, **peers}, 15)
        shape = f"256 × {values.shape[1]:,}"
        label = f"`floormax`, {shape} ({support(floored())})"
        row(label, times["floormax"], ALIKE, times["new"], at_most=1)
        row(label, times["floormax"], "`softmax` into a reused output", times["reused"])
        for alpha, name in works:
            label = f"`entmax`, {shape}, α = {alpha:g}, {name} ({support(works[alpha, name]())})"
            row(label, times[alpha, name], ALIKE, times["new"], at_most=1.2)
        if len(alphas) > 1:
            label = f"`entmax`, {shape}, α = 1.2, wide"
            ours = times[1.2, "wide"]
            row(label, ours, "`softmax` into a reused output", times["reused"])
            bisect = 1e3 * seconds(partial(package.entmax_bisect, inputs["wide"], 1.2))
            row(label, ours, "`entmax_bisect` (one run)", bisect, at_most=0.01)


def attention() -> None:
    scores = torch.randn(8, 12, 128, 128, requires_grad=True)
    upstream = torch.randn(8, 12, 128, 128)

    def both_ways(function: Callable[[Tensor], Tensor]) -> Work:
        return lambda: torch.autograd.grad(function(scores), scores, upstream)

    times = race({"ours": both_ways(partial(entmax, alpha=1.5)), "peer": both_ways(package.entmax15)}, 31)
    row("`entmax`, 8 × 12 × 128 × 128, α = 1.5, both ways", times["ours"], "`entmax15`", times["peer"], at_most=0.1)


def sampling() -> None:
    top_p = transformers.TopPLogitsWarper(0.9)
    for rows in (1, 32):
        values = logits(64)[32 : 32 + rows]
        works: dict[str, Work] = {name: partial(entmax_sample, values * scale, 1.2) for name, scale in SCALES.items()}
        works["floormax"] = partial(floormax_sample, values, FLOOR)
        times = race({**works, "peer": lambda values=values: top_p(None, values).softmax(-1).multinomial(1)}, 31)
        row(f"`floormax_sample`, {rows} × 50,257", times["floormax"], "top-p", times["peer"], at_most=0.05)
        for name in SCALES:
            row(f"`entmax_sample`, {rows} × 50,257, {name}", times[name], "top-p", times["peer"], at_most=0.05)


class _Linear(torch.autograd.Function):
    """All three products by the back end's library, which on AMD's processors is faster than PyTorch's default."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, hidden: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(hidden, weight)
        return cpu.product(hidden, weight)

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, upstream: Tensor) -> tuple[Tensor, Tensor]:
        hidden, weight = ctx.saved_tensors
        return cpu.product(upstream, weight.T), cpu.product(upstream.T, hidden.T)


def _loss_work(kind: Kind, hidden: Tensor, weight: Tensor, target: Tensor, bf16: bool = False) -> Work:
    inputs = hidden.detach().requires_grad_(), weight.detach().requires_grad_()

    def loss() -> Tensor:
        if kind == DENSE:
            return functional.cross_entropy(functional.linear(*inputs), target)
        if kind == ALIKE_DENSE:
            return functional.cross_entropy(_Linear.apply(*inputs), target)
        if kind == "`linear_cross_entropy`":
            return functional.linear_cross_entropy(*inputs, target, options=torch.nn.LinearCrossEntropyOptions())
        if kind == "floormax":
            return linear_floormax_loss(*inputs, target, FLOOR)
        return linear_entmax_loss(*inputs, target, kind[0], temperature=1 / SCALES[kind[1]])

    def both_ways() -> object:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            value = loss()
        return torch.autograd.grad(value, inputs)

    return both_ways


def fused_loss() -> None:
    hidden, weight, _ = head()
    others = (1.2, "narrow"), (1.3, "wide"), (1.5, "wide"), (1.05, "wide")
    for dtype, more, limit in (torch.float32, others, 0.45), (torch.bfloat16, (), 0.6):
        peers = DENSE, "`linear_cross_entropy`", *([ALIKE_DENSE] if dtype == torch.float32 else [])
        kinds = MAIN_KINDS | {f"α = {alpha:g}, {name}": (alpha, name) for alpha, name in more}
        works = {kind: _loss_work(kind, *head(), dtype == torch.bfloat16) for kind in (*kinds.values(), *peers)}
        out = torch.zeros(len(hidden), len(weight), dtype=dtype)
        times = race({**works, "product": partial(cpu.product, hidden.to(dtype), weight.to(dtype), out)}, _LOSS_ROUNDS)
        peer = min(peers, key=times.get)
        precision = str(dtype).removeprefix("torch.")
        for name, kind in kinds.items():
            label = f"fused loss, {precision}, {name}"
            most = 1.5 if kind == (1.05, "wide") else limit
            row(label, times[kind], peer, times[peer], at_most=most)
            if name in MAIN_KINDS and dtype == torch.float32:
                row(label, times[kind], "its forward product alone", times["product"], at_most=1.4)


def portable_loss() -> None:
    """What a GPU gets by default, forced onto the CPU."""
    with patch.dict(os.environ, SPARSETEXT_BACKEND="portable"):
        times = race({kind: _loss_work(kind, *head()) for kind in (*MAIN_KINDS.values(), DENSE)}, _LOSS_ROUNDS)
    for name, kind in MAIN_KINDS.items():
        row(f"portable fused loss, {name}", times[kind], DENSE, times[DENSE], at_most=0.7)


def _extra_memory(kind: Kind, hidden: Tensor, weight: Tensor, target: Tensor) -> float:
    _loss_work(kind, hidden[:8], weight, target[:8])()
    before, peak = resident_megabytes(_loss_work(kind, hidden.repeat(8, 1), weight, target.repeat(8)))
    return peak - before


def memory() -> None:
    theirs = in_new_process(_extra_memory, DENSE, *head())
    for (backend, limit), (name, kind) in itertools.product(
        {"numba": 0.1, "portable": 0.25}.items(), MAIN_KINDS.items()
    ):
        with patch.dict(os.environ, SPARSETEXT_BACKEND=backend):
            ours = in_new_process(_extra_memory, kind, *head())
        row(f"{backend} fused loss, {name}: extra memory at 8,192 tokens", ours, DENSE, theirs, "MB", at_most=limit)
