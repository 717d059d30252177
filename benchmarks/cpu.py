"""The CPU table: `python -m benchmarks.cpu [PART...]`. Run nothing else beside it."""

import argparse
import functools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import entmax as package
import torch
import transformers
from torch import Tensor
from torch.nn import functional

import sparsetext
from benchmarks.timing import Work, in_new_process, race, resident_megabytes, row, seconds
from sparsetext import entmax, entmax_sample, floormax, floormax_sample, linear_entmax_loss, linear_floormax_loss
from sparsetext.data.corpus import Corpus
from sparsetext.data.examples import collate
from sparsetext.data.python_reference import training_and_held_out
from sparsetext.decoding.decoders import resolve
from sparsetext.generation.sampler import Sampler, new_drafts
from sparsetext.generation.searching import Search
from sparsetext.integrations.enabled_model import set_native
from sparsetext.models.causal_loss import LossTerms
from sparsetext.models.discriminators import Discriminators
from sparsetext.models.loading import LanguageModel
from sparsetext.models.scorers import Scorers
from sparsetext.ops.backends import cpu
from sparsetext.ops.entmax import Entmax
from sparsetext.training.calibrate import calibrated
from sparsetext.training.dp_gan import DpGan

GPT2, DISTILGPT2 = "openai-community/gpt2", "distilbert/distilgpt2"
SCALES = {"narrow": 1.0, "wide": 0.35}
ALPHAS = 1.2, 1.3, 1.5, 2.0
FLOOR = 2e-5
NATIVE_DECODERS = "floormax:2e-5", "entmax:1.2@2.4"
SIX_DECODERS = ["softmax", "softmax@0.95", "greedy", "top-k:50", "top-p:0.9", "entmax:1.2@2.5"]


@functools.cache
def text() -> str:
    return OPTIONS.text.read_text(encoding="utf-8") if OPTIONS.text.exists() else training_and_held_out()[0]


def blocks(tokenizer: Any, count: int) -> Tensor:
    return torch.tensor(tokenizer(text()[: 5000 * count], verbose=False).input_ids[: 512 * count]).view(count, 512)


@functools.cache
@torch.no_grad()
def head() -> tuple[Tensor, Tensor, Tensor]:
    """gpt2's hidden states for 1,024 tokens, its output weight, and the true tokens."""
    model, tokenizer = sparsetext.load(GPT2, device="cpu")
    tokens = blocks(tokenizer, 2)
    hidden = model.transformer(tokens).last_hidden_state.flatten(0, 1)
    return hidden, model.lm_head.weight.clone(), tokens.flatten().roll(-1)


def logits(rows: int) -> Tensor:
    hidden, weight, _ = head()
    return hidden[:: len(hidden) // rows][:rows] @ weight.T


def support(p: Tensor) -> str:
    return f"support {float((p > 0).sum() / len(p)):,.0f}"


def mapping() -> None:
    # In a process that has held a model, `softmax` gets a free block of the heap in some runs and not in others.
    in_new_process(_mappings, logits(256), logits(768))


def _mappings(usual: Tensor, real: Tensor) -> None:
    larger = (real - real.amax(-1, keepdim=True)).view(256, -1)[:, :150_000].contiguous()  # three rows end to end
    for values, alphas in ((usual, ALPHAS), (larger, ALPHAS[:1])):
        inputs, out = {name: values * scale for name, scale in SCALES.items()}, torch.zeros_like(values)
        works: dict[Any, Work] = {(a, name): partial(entmax, inputs[name], a) for a in alphas for name in SCALES}
        peers = {"new": partial(values.softmax, -1), "reused": partial(torch.softmax, values, -1, out=out)}
        floored = partial(floormax, values, FLOOR)
        times, shape = race({"floormax": floored, **works, **peers}, 15), f"256 × {values.shape[1]:,}"
        label, target = f"`floormax`, {shape} ({support(floored())})", {"at_most": 1.0} if len(alphas) > 1 else {}
        row(label, times["floormax"], "`softmax`", times["new"], **target)
        row(label, times["floormax"], "`softmax` into a reused output", times["reused"])
        for alpha, name in works:
            target = {"at_most": {1.2: 1.0, 1.3: 1.5}[alpha]} if alpha < 1.5 and len(alphas) > 1 else {}
            label = f"`entmax`, {shape}, α = {alpha:g}, {name} ({support(works[alpha, name]())})"
            row(label, times[alpha, name], "`softmax`", times["new"], **target)
        for name in SCALES if len(alphas) > 1 else ():
            label, ours = f"`entmax`, {shape}, α = 1.2, {name}", times[1.2, name]
            row(label, ours, "`softmax` into a reused output", times["reused"])
            bisect = 1e3 * seconds(partial(package.entmax_bisect, inputs[name], 1.2))
            row(label, ours, "`entmax_bisect` (one run)", bisect, faster=100)


def attention() -> None:
    scores, upstream = torch.randn(8, 12, 128, 128, requires_grad=True), torch.randn(8, 12, 128, 128)

    def both_ways(function: Callable[[Tensor], Tensor]) -> Work:
        return lambda: torch.autograd.grad(function(scores), scores, upstream)

    times = race({"ours": both_ways(partial(entmax, alpha=1.5)), "peer": both_ways(package.entmax15)}, 31)
    row("`entmax`, 8 × 12 × 128 × 128, α = 1.5, both ways", times["ours"], "`entmax15`", times["peer"], faster=10)


def sampling() -> None:
    top_p = transformers.TopPLogitsWarper(0.9)
    for rows in (1, 32):
        values = logits(64)[32 : 32 + rows]
        works: dict[str, Work] = {name: partial(entmax_sample, values * scale, 1.2) for name, scale in SCALES.items()}
        works["floormax"] = partial(floormax_sample, values, FLOOR)
        times = race({**works, "peer": lambda values=values: top_p(None, values).softmax(-1).multinomial(1)}, 31)
        row(f"`floormax_sample`, {rows} × 50,257", times["floormax"], "top-p", times["peer"], faster=20)
        for name in SCALES:
            row(f"`entmax_sample`, {rows} × 50,257, {name}", times[name], "top-p", times["peer"], faster=20)


def _loss_work(kind: Any, hidden: Tensor, weight: Tensor, target: Tensor, bf16: bool = False) -> Work:
    inputs = hidden.detach().requires_grad_(), weight.detach().requires_grad_()

    def loss() -> Tensor:
        if kind == "linear + `cross_entropy`":
            return functional.cross_entropy(functional.linear(*inputs), target)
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
    peers = "linear + `cross_entropy`", "`linear_cross_entropy`"
    for dtype, alphas, limit in ((torch.float32, ALPHAS, 0.45), (torch.bfloat16, ALPHAS[:1], 0.6)):
        kinds = [*((alpha, name) for alpha in alphas for name in SCALES), (1.05, "wide")]
        works = {kind: _loss_work(kind, *head(), dtype == torch.bfloat16) for kind in ("floormax", *kinds, *peers)}
        out = torch.zeros(len(hidden), len(weight), dtype=dtype)
        times = race({**works, "product": partial(cpu.product, hidden.to(dtype), weight.to(dtype), out)}, 3)
        peer, precision = min(peers, key=times.get), str(dtype).removeprefix("torch.")
        row(f"fused loss, {precision}, floormax", times["floormax"], peer, times[peer], at_most=limit)
        for alpha, name in kinds:
            target = {"at_most": {1.2: limit, 1.05: 1.5}[alpha]} if alpha < 1.3 else {}
            row(f"fused loss, {precision}, α = {alpha:g}, {name}", times[alpha, name], peer, times[peer], **target)
        row(f"the forward product alone, {precision}", times["product"], peer, times[peer])


def _extra_memory(kind: Any, hidden: Tensor, weight: Tensor, target: Tensor) -> float:
    _loss_work(kind, hidden[:8], weight, target[:8])()
    before, peak = resident_megabytes(_loss_work(kind, hidden.repeat(8, 1), weight, target.repeat(8)))
    return peak - before


def memory() -> None:
    peer = "linear + `cross_entropy`"
    theirs = in_new_process(_extra_memory, peer, *head())
    for name, kind in {"floormax": "floormax", "α = 1.2, wide": (1.2, "wide")}.items():
        ours = in_new_process(_extra_memory, kind, *head())
        row(f"fused loss, {name}, extra peak memory at 8,192 tokens", ours, peer, theirs, "MB", at_most=0.1)


def training_step() -> None:
    def step_of(loss: str) -> Work:
        source = LanguageModel(DISTILGPT2, "cpu")
        model, tokens = source.model, blocks(source.tokenizer, 2)
        if loss == "floormax":
            sparsetext.enable(model, f"floormax:{FLOOR}")
        elif loss == "cross-entropy as `--alpha 1`":
            sparsetext.enable(model, "entmax:1")
        elif loss == "calibrated entmax":
            examples = source.prepare(Corpus([text()]), 512, max_tokens=1024)
            set_native(model, calibrated(model, examples, Entmax(1.2)))
        optimiser = torch.optim.AdamW(model.train().parameters(), 1e-6, fused=True)

        def step() -> None:
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            optimiser.zero_grad()

        return step

    limits = {"floormax": {"at_most": 0.75}, "calibrated entmax": {"at_most": 0.8}, "cross-entropy as `--alpha 1`": {}}
    times = race({loss: step_of(loss) for loss in (*limits, "stock")}, 5)
    for loss, limit in limits.items():
        row(f"training step, distilgpt2, 2 × 512, {loss}", times[loss], "stock step", times["stock"], **limit)


def generation() -> None:
    model, tokenizer = sparsetext.load(GPT2, device="cpu")
    tokenizer.eos_token = model.generation_config.eos_token_id = None  # both sides make every token
    prompt, stock = "The history of the city begins", partial(model.generate, do_sample=True, top_k=0, top_p=0.9)
    ours = partial(sparsetext.generate, (model, tokenizer), max_new_tokens=32)
    for rows, factor in ((1, 1.1), (16, 1.7)):
        works: dict[str, Work] = {spec: partial(ours, prompt, decoder=spec, samples=rows) for spec in NATIVE_DECODERS}
        inputs = tokenizer([prompt] * rows, return_tensors="pt")
        times = race({**works, "peer": partial(stock, **inputs, max_new_tokens=32)}, 7)
        for spec in works:
            label = f"`generate`, gpt2, {rows} × 32 tokens, `{spec}`"
            row(label, times[spec], "stock, top-p 0.9", times["peer"], faster=factor)
    _uneven_replies(model, tokenizer, stock)


def _uneven_replies(model: Any, tokenizer: Any, stock: Callable[..., Any]) -> None:
    """Sixteen different prompts. On both sides, their replies are made to end after 4, 8, ..., 64 tokens."""
    tokens, lengths = blocks(tokenizer, 1)[0, :128].view(16, 8), torch.arange(4, 65, 4)

    def ours(spec: str) -> None:
        drafts = new_drafts(tokens.tolist(), 0)
        ends = dict(zip(drafts, lengths.tolist(), strict=True))
        Sampler(resolve(spec, None, False), 64, on_token=lambda d: len(d.tokens) == ends[d]).run(model, drafts)

    ended = [lambda ids, scores, **_: ids.shape[1] - tokens.shape[1] >= lengths]
    peer = partial(stock, tokens, attention_mask=torch.ones_like(tokens), stopping_criteria=ended, max_new_tokens=64)
    times = race({**{spec: partial(ours, spec) for spec in NATIVE_DECODERS}, "peer": peer}, 3)
    for spec in NATIVE_DECODERS:
        row(f"16 replies of 4 to 64 tokens, gpt2, `{spec}`", times[spec], "stock, top-p 0.9", times["peer"], faster=1)


def guided_search() -> None:
    """The scorers are untrained, which costs the same."""
    source = LanguageModel(DISTILGPT2, "cpu")
    model, prompt = source.model, blocks(source.tokenizer, 1)[:, :32]
    (scorers := Scorers(source.vocabulary)).take_embeddings(model.get_input_embeddings().weight)
    (guide := Discriminators(scorers, source.tokenizer, None)).weights += 1

    def ours(spec: str) -> None:
        Search(guide=guide).over(Sampler(resolve(spec, None, False), 48), source).run(
            model, new_drafts(prompt.tolist(), 0)
        )

    lengths = {"min_new_tokens": 48, "max_new_tokens": 48, "pad_token_id": 0}
    peer = partial(
        model.generate, prompt, attention_mask=torch.ones_like(prompt), num_beams=10, do_sample=False, **lengths
    )
    works = {spec: partial(ours, spec) for spec in ("softmax", NATIVE_DECODERS[0])}
    times = race({**works, "peer": peer}, 3)
    for spec in works:
        label = f"10 beams with three scorers, distilgpt2, 48 tokens, `{spec}`"
        row(label, times[spec], "stock beam search", times["peer"], at_most=1.5)


def dp_gan_step() -> None:
    """Its parts are our sampling, the discriminator's step, and a stock step on the samples."""
    source, stock = LanguageModel(DISTILGPT2, "cpu"), LanguageModel(DISTILGPT2, "cpu").model.eval()
    model, tokens = sparsetext.enable(source.model, f"floormax:{FLOOR}"), blocks(source.tokenizer, 1)
    objective = DpGan(model, source, 0, has_replies=False, step=lambda: 0)
    ours_adam, stock_adam = (torch.optim.AdamW(each.parameters(), 1e-6, fused=True) for each in (model, stock))

    def update(loss: Tensor, optimiser: torch.optim.Optimizer) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1)
        optimiser.step()
        optimiser.zero_grad()

    def ours() -> None:
        (batch,) = objective.batches([{"input_ids": tokens, "labels": tokens}])
        objective.add_to(terms := LossTerms(native=False), batch)
        update(model(**batch, use_cache=False, loss_terms=terms).loss, ours_adam)

    def parts() -> None:
        stretches = tokens.view(2, -1)
        drafts = objective.sample(stretches[:, :32].tolist())
        objective.judge_and_learn([[draft.tokens for draft in drafts]], [stretches[:, 32:64].tolist()])
        update(stock(**collate([draft.example for draft in drafts]), use_cache=False).loss, stock_adam)

    times = race({"ours": ours, "peer": parts}, 3)
    row("DP-GAN step, distilgpt2, floormax, 8 × 32 tokens", times["ours"], "its parts", times["peer"], at_most=1.3)


def evaluation() -> None:
    model, tokenizer = sparsetext.load(GPT2, device="cpu")
    tokens, data = blocks(tokenizer, 4), [text()[:20_000]]

    @torch.no_grad()
    def forward() -> None:
        for block in tokens:
            model(block[None], use_cache=False)

    ours = partial(sparsetext.evaluate, (model, tokenizer), data, decoders=SIX_DECODERS, max_tokens=2048)
    times = race({"ours": ours, "peer": forward}, 3)
    row("`evaluate`, gpt2, six decoders, 2,048 tokens", times["ours"], "forward pass", times["peer"], at_most=1.5)


def _evaluation_cost(data: str, tokens: int) -> tuple[float, float]:
    work = partial(sparsetext.evaluate, sparsetext.load(DISTILGPT2, device="cpu"), [data], decoders=SIX_DECODERS)
    work(max_tokens=64)
    taken = []
    peak = resident_megabytes(lambda: taken.append(seconds(partial(work, max_tokens=tokens))))[1]
    return taken[0], peak


def scaling() -> None:
    small, large = (in_new_process(_evaluation_cost, text(), tokens) for tokens in (2048, 20_480))
    row("`evaluate`, distilgpt2, 20,480 tokens", large[0], "2,048 tokens", small[0], "s")
    row("its peak memory", large[1], "2,048 tokens", small[1], "MB", at_most=1.1)


PARTS = mapping, attention, sampling, fused_loss, memory, training_step, generation, evaluation, scaling
PARTS += guided_search, dp_gan_step

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(part.__name__ for part in PARTS)}")
    parser.add_argument("--text", type=Path, default=Path("../shared/data/wikitext-2-raw/wiki.test.raw"))
    OPTIONS = parser.parse_args()
    if unknown := set(OPTIONS.parts) - {part.__name__ for part in PARTS}:
        parser.error(f"no such part: {', '.join(unknown)}")
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    source = OPTIONS.text.name if OPTIONS.text.exists() else "the Python reference"
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, text from {source}\n")
    print("| work | sparsetext | peer | peer's | ratio | target |\n|---|--:|---|--:|--:|---|")
    for part in PARTS:
        if part.__name__ in OPTIONS.parts or not OPTIONS.parts:
            part()
