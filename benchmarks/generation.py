"""Generating and searching."""

from collections.abc import Callable
from functools import partial

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

import sparsetext
from benchmarks.inputs import DISTILGPT2, GPT2, blocks
from benchmarks.timing import Work, race, row
from sparsetext.decoding.decoders import resolve
from sparsetext.generation.sampler import Sampler, new_generations
from sparsetext.generation.search import Search
from sparsetext.models.discriminators import Discriminators, Scorers
from sparsetext.models.loading import LanguageModel

NATIVE_DECODERS = "floormax:2e-5", "entmax:1.2@2.4"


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
