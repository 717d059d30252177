"""Scoring decoders on real text."""

from functools import partial

import torch

import sparsetext
from benchmarks.inputs import DISTILGPT2, GPT2, blocks, text
from benchmarks.timing import in_new_process, race, resident_megabytes, row, seconds

SIX_DECODERS = ["softmax", "softmax@0.95", "greedy", "top-k:50", "top-p:0.9", "entmax:1.2@2.5"]


def evaluation() -> None:
    model, tokenizer = sparsetext.load(GPT2, device="cpu")
    tokens, data = blocks(tokenizer, 4), [text()[:20_000]]

    @torch.no_grad()
    def forward() -> None:
        for block in tokens:
            model(block[None], use_cache=False)

    ours = partial(sparsetext.evaluate, (model, tokenizer), data, decoders=SIX_DECODERS, max_tokens=2048)
    sweep = partial(sparsetext.tune, (model, tokenizer), data, max_tokens=2048)
    times = race({"ours": ours, "sweep": sweep, "peer": forward}, 3)
    row("`evaluate`, gpt2, six decoders, 2,048 tokens", times["ours"], "forward pass", times["peer"], at_most=1.25)
    row("`tune`'s whole sweep, gpt2, 2,048 tokens", times["sweep"], "forward pass", times["peer"], at_most=2)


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
