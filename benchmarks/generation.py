"""Generating and searching."""

from collections.abc import Callable
from functools import partial

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

import sparsetext
from benchmarks.inputs import DISTILGPT2, GPT2, blocks
from benchmarks.timing import Work, race, row
from sparsetext.decoding.decoders import resolve
from sparsetext.generation.sample import new_generations
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.search import Search
from sparsetext.generation.stepper import Stepper
from sparsetext.models.discriminators import Discriminators, Scorers
from sparsetext.models.loading import LanguageModel

NATIVE_DECODERS = "floormax:2e-5", "entmax:1.2@2.4"
_TYPED_CHAINS = (
    "repetition:1.1+top-k:20+top-p:0.95@0.7",
    "dry:0.8+min-p:0.05",
    "min-p:0.02+xtc:0.1",
    "min-p:0.05+adaptive-p:0.5",
    "repetition:1.1+floormax:0.003",
    # These cut late or little, so several steps work on whole rows.
    "dynamic-temperature:0.5+top-p:0.95",
    "xtc:0.1+typical:0.95",
    "top-p:0.99+typical:0.95@1.5",
)
CHAINS = {f"`{spec}`": spec for spec in _TYPED_CHAINS} | {
    "twelve steps in llama.cpp's order": "repetition:1.1+presence:0.5+frequency:0.1+no-repeat:4+dry:0.8+top-n-sigma:3"
    "+top-k:40+typical:0.95+top-p:0.95+min-p:0.05+xtc:0.1+dynamic-temperature:0.5"
}
_CHAIN_STEPS = 48


def generation() -> None:
    model, tokenizer = sparsetext.load(GPT2, device="cpu")
    tokenizer.eos_token = model.generation_config.eos_token_id = None  # both sides make every token
    prompt = "The history of the city begins"
    stock = partial(model.generate, do_sample=True, top_k=0, top_p=0.9)
    ours = partial(sparsetext.generate, (model, tokenizer), max_new_tokens=32)
    for rows, limit in ((1, 0.909), (16, 0.588)):
        works: dict[str, Work] = {spec: partial(ours, prompt, decoder=spec, samples=rows) for spec in NATIVE_DECODERS}
        inputs = tokenizer([prompt] * rows, return_tensors="pt")
        times = race({**works, "peer": partial(stock, **inputs, max_new_tokens=32)}, 7 if rows == 1 else 3)
        for spec in works:
            label = f"`generate`, gpt2, {rows} × 32 tokens, `{spec}`"
            row(label, times[spec], "stock, top-p 0.9", times["peer"], at_most=limit)
    _uneven_replies(model, tokenizer, stock)


def _uneven_replies(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, stock: Callable[..., object]) -> None:
    """Sixteen different prompts. On both sides, their replies are made to end after 4, 8, ..., 64 tokens."""
    tokens = blocks(tokenizer, 1)[0, :128].view(16, 8)
    lengths = torch.arange(4, 65, 4)

    def ours(spec: str) -> None:
        generations = new_generations(tokens.tolist(), 0)
        ends = dict(zip(generations, lengths.tolist(), strict=True))
        Sampler(resolve(spec, None, False), 64, on_token=lambda d: len(d.tokens) == ends[d]).run(model, generations)

    ended = [lambda ids, scores, **_: ids.shape[1] - tokens.shape[1] >= lengths]
    peer = partial(stock, tokens, attention_mask=torch.ones_like(tokens), stopping_criteria=ended, max_new_tokens=64)
    times = race({**{spec: partial(ours, spec) for spec in NATIVE_DECODERS}, "peer": peer}, 3)
    for spec in NATIVE_DECODERS:
        row(f"16 replies of 4 to 64 tokens, gpt2, `{spec}`", times[spec], "stock, top-p 0.9", times["peer"], at_most=1)


def chains() -> None:
    """A whole step of the decode loop: the decoder, and then the model. The runs take turns at every token.

    Whole runs, one after another, would differ by more than the 15% that is in question.
    """
    source = LanguageModel(GPT2, "cpu")
    prompts = blocks(source.tokenizer, 1)[0].view(16, 32).tolist()
    first = Stepper(source.model)

    def run_of(spec: str, logits: torch.Tensor) -> Work:
        stepper = first.fork()
        sampler = Sampler(source.decoder(spec), _CHAIN_STEPS)
        live = new_generations(prompts, 0)

        def step() -> None:
            nonlocal logits
            logits = stepper.step(sampler.draw(logits, live))

        return step

    with first.running():
        logits = first.prefill(prompts, _CHAIN_STEPS + 1)
        times = race(
            {label: run_of(spec, logits) for label, spec in {"peer": "min-p:0.05", **CHAINS}.items()}, _CHAIN_STEPS
        )
    for label in CHAINS:
        row(f"a step of 16 samples, gpt2, {label}", times[label], "`min-p:0.05`", times["peer"], at_most=1.15)


def guided_search() -> None:
    """The scorers are untrained, which costs the same."""
    source = LanguageModel(DISTILGPT2, "cpu")
    model = source.model
    prompt = blocks(source.tokenizer, 1)[:, :32]
    scorers = Scorers(source.vocabulary)
    scorers.take_embeddings(model.get_input_embeddings().weight, range(2000))
    guide = Discriminators(scorers, source.tokenizer, None)
    guide.weights += 1

    def ours(spec: str) -> None:
        search = Search(guide=guide).over(Sampler(resolve(spec, None, False), 48))
        search.run(model, new_generations(prompt.tolist(), 0))

    lengths = {"min_new_tokens": 48, "max_new_tokens": 48, "pad_token_id": 0}
    peer = partial(
        model.generate, prompt, attention_mask=torch.ones_like(prompt), num_beams=10, do_sample=False, **lengths
    )
    works = {spec: partial(ours, spec) for spec in ("softmax", NATIVE_DECODERS[0])}
    times = race({**works, "peer": peer}, 3)
    for spec in works:
        label = f"10 beams with three scorers, distilgpt2, 48 tokens, `{spec}`"
        row(label, times[spec], "stock beam search", times["peer"], at_most=1.5)
