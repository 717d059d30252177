"""Does sparse training cost less than dense on this GPU? `python -m benchmarks.gpu` needs no download.

With `--tiny` it runs on a CPU too, to check the script. Those timings mean nothing.
"""

import argparse
import os
import statistics
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

import sparsetext
from benchmarks.synthetic import FLOOR, output_layer, overlap
from benchmarks.timing import Work, seconds
from tests import truth

ON_GPU = torch.cuda.is_available()
DTYPE = torch.bfloat16
FLOORMAX = f"floormax:{FLOOR}"
ENTMAX = "entmax:1.2@2.4"
SOFTMAX = "entmax:1"
CHECKED_ROWS = 256
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]  # of the hidden states, the weight and the targets


class Size(NamedTuple):
    classes: int
    width: int
    layers: int
    tokens: int = 8192
    repeats: int = 5
    new_tokens: int = 32


# The targets are set for the first, so it comes first.
SIZES = Size(128_256, 2048, 16), Size(49_152, 576, 30), Size(151_936, 896, 24), Size(262_144, 4096, 8)
TINY = Size(300, 64, 1, tokens=8, repeats=1, new_tokens=2)


class Method(NamedTuple):
    name: str
    loss: Loss
    spec: str = SOFTMAX
    backend: str | None = None  # only ours have one


class Cost(NamedTuple):
    milliseconds: float
    gigabytes: float  # the peak above what was allocated before, with the gradients


def cross_entropy(hidden: Tensor, weight: Tensor, target: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return functional.cross_entropy(functional.linear(hidden, weight).to(dtype), target)


def methods() -> Iterator[Method]:
    yield Method("cross-entropy", cross_entropy)  # on widened logits, as in `transformers`
    yield Method("cross-entropy in 16 bits", partial(cross_entropy, dtype=DTYPE))
    compiled = torch.compile(cross_entropy, dynamic=False, backend="inductor" if ON_GPU else "eager")
    yield Method("compiled cross-entropy", compiled)
    if ON_GPU and find_spec("liger_kernel"):
        from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

        yield Method("Liger", lambda hidden, weight, target: LigerFusedLinearCrossEntropyLoss()(weight, hidden, target))
    if ON_GPU and find_spec("cut_cross_entropy"):
        from cut_cross_entropy import linear_cross_entropy

        yield Method("cut-cross-entropy", linear_cross_entropy)
    for backend in ("portable", "triton") if ON_GPU or os.environ.get("TRITON_INTERPRET") == "1" else ("portable",):
        yield Method(f"floormax, {backend}", partial(sparsetext.linear_floormax_loss, floor=FLOOR), FLOORMAX, backend)
        entmax = partial(sparsetext.linear_entmax_loss, alpha=1.2, temperature=2.4)
        yield Method(f"entmax, {backend}", entmax, ENTMAX, backend)


def measure(work: Work, repeats: int) -> Cost:
    """The median time, after a call that warms up."""

    def finished() -> None:
        work()
        if ON_GPU:
            torch.cuda.synchronize()

    finished()
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    median = statistics.median(seconds(finished) for _ in range(repeats))
    peak = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() if ON_GPU else float("nan")
    return Cost(1e3 * median, peak / 1e9)


def table(title: str, rows: list[Method], run: Callable[[Method], tuple[Cost, str]]) -> dict[str, Cost]:
    """The peers come first. One that fails takes nothing else with it, as a GPU is not always at hand."""
    print(f"\n{title}\n\n| | ms | GB | ÷ the fastest peer | |\n|---|--:|--:|--:|---|")
    costs = {}
    fastest = float("inf")
    for method in rows:
        os.environ["SPARSETEXT_BACKEND"] = method.backend or "portable"
        try:
            cost, note = run(method)
        except Exception as error:
            traceback.print_exc(limit=-3)
            print(f"| {method.name} | | | | failed: {type(error).__name__} |", flush=True)
            continue
        costs[method.name] = cost
        ratio = f"{cost.milliseconds / fastest:.2f}×" if method.backend else ""
        fastest = fastest if method.backend else min(fastest, cost.milliseconds)
        print(f"| {method.name} | {cost.milliseconds:,.1f} | {cost.gigabytes:.2f} | {ratio} | {note} |", flush=True)
    return costs


def fused_losses(size: Size, rows: list[Method], hidden: Tensor, weight: Tensor, target: Tensor) -> dict[str, Cost]:
    inputs = hidden.detach().requires_grad_(), weight.detach().requires_grad_()
    # The truth is slow, so only some rows count in it. The shapes stay the same, and so nothing is compiled again.
    checked = target.masked_fill(torch.arange(len(target)) >= CHECKED_ROWS, -100)

    def run(method: Method) -> tuple[Cost, str]:
        cost = measure(lambda: torch.autograd.grad(method.loss(*inputs, target), inputs), size.repeats)
        in_hidden, in_weight = torch.autograd.grad(method.loss(*inputs, checked), inputs)
        wide = hidden[:CHECKED_ROWS].double().requires_grad_(), weight.double().requires_grad_()
        exact = torch.autograd.grad(truth.loss_of(method.spec)(wide[0] @ wide[1].T, target[:CHECKED_ROWS]).mean(), wide)
        pairs = zip((in_hidden[:CHECKED_ROWS], in_weight), exact, strict=True)
        errors = [float((true - actual).norm() / true.norm()) for actual, true in pairs]
        return cost, "relative error of the gradients: {:.1e} in the states, {:.1e} in the weight".format(*errors)

    return table("The fused loss, forward and backward (target: 0.8×, in at most twice Liger's memory)", rows, run)


def language_model(size: Size, hidden: Tensor, weight: Tensor) -> LlamaForCausalLM:
    """A random Llama that does all its work, but whose last layer hands on the given states."""
    shape = {"hidden_size": size.width, "intermediate_size": 4 * size.width, "num_hidden_layers": size.layers}
    config = LlamaConfig(vocab_size=size.classes, num_attention_heads=size.width // 64, eos_token_id=None, **shape)
    model = LlamaForCausalLM(config).to(DTYPE)
    model.lm_head.weight.data = weight

    def replaced(module: torch.nn.Module, inputs: tuple[Tensor], states: Tensor) -> Tensor:
        return states - states.detach() + hidden[: states.shape[:-1].numel()].view_as(states)

    model.model.norm.register_forward_hook(replaced)
    return model


def training_steps(size: Size, rows: list[Method], model: LlamaForCausalLM, target: Tensor) -> dict[str, Cost]:
    optimiser = torch.optim.AdamW(model.parameters(), 0, fused=True)
    tokens = target.view(4, -1)

    def step(method: Method) -> None:
        optimiser.zero_grad()
        if method.backend:
            loss = model(tokens, labels=tokens, use_cache=False).loss
        else:
            states = model.model(tokens, use_cache=False).last_hidden_state
            loss = method.loss(states.flatten(0, 1), model.lm_head.weight, target)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    def run(method: Method) -> tuple[Cost, str]:
        if method.backend:
            sparsetext.enable(model, method.spec)
        return measure(partial(step, method), size.repeats), ""

    return table(f"A whole training step, {size.layers} layers", rows, run)


def generation(size: Size, rows: list[Method], model: LlamaForCausalLM, target: Tensor) -> dict[str, Cost]:
    prompts = target[: min(16, len(target))][:, None]
    options = {"attention_mask": torch.ones_like(prompts), "do_sample": True, "max_new_tokens": size.new_tokens}

    def run(method: Method) -> tuple[Cost, str]:
        if method.backend:
            sparsetext.enable(model, method.spec, decoder=method.spec)
            return measure(partial(model.generate, prompts, **options), 2), ""
        return measure(partial(LlamaForCausalLM.generate, model, prompts, top_p=0.9, top_k=0, **options), 2), ""

    title = f"`generate`, {len(prompts)} × {size.new_tokens} tokens (target: 1.0×)"
    return table(title, [rows[0]._replace(name="stock top-p"), *(row for row in rows if row.backend)], run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="check only that the script runs")
    sizes = (TINY,) if parser.parse_args().tiny else SIZES
    if not ON_GPU and sizes is SIZES:
        parser.error("No GPU was found. To check the script without one, pass --tiny.")
    print(f"{torch.cuda.get_device_name() if ON_GPU else 'No GPU'}, torch {torch.__version__}, {DTYPE}")
    if absent := [name for name in ("liger_kernel", "cut_cross_entropy") if not (ON_GPU and find_spec(name))]:
        print(f"Left out, for want of a GPU or of the package: {', '.join(absent)}.")
    torch.manual_seed(0)
    torch.set_default_device("cuda" if ON_GPU else "cpu")
    rows = list(methods())
    failed = set()
    for size in sizes:
        hidden, weight, target = output_layer(size.tokens, size.width, size.classes)
        hidden = hidden.to(DTYPE)
        weight = weight.to(DTYPE)
        print(f"\n## {size.tokens:,} tokens, vocabulary {size.classes:,}, width {size.width:,}\n")
        print(", ".join(f"{name} {value:.4g}" for name, value in overlap(hidden[:1024], weight).items()))
        model = language_model(size, hidden, weight)
        tables = [fused_losses(size, rows, hidden, weight, target), training_steps(size, rows, model, target)]
        tables += [generation(size, rows, model.eval(), target)] if size is sizes[0] else []
        failed |= {row.name for row in rows for costs in tables if row.backend and row.name not in costs}
        del model
    if failed:
        sys.exit(f"Failed: {'; '.join(sorted(failed))}.")


if __name__ == "__main__":
    main()
