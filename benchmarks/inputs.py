"""Real text, hidden states and logits for the CPU table."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import sparsetext
from sparsetext.data.python_reference import training_and_held_out

GPT2, DISTILGPT2 = "openai-community/gpt2", "distilbert/distilgpt2"
FLOOR = 2e-5
CORPUS = Path("../shared/data/wikitext-2-raw/wiki.test.raw")


@functools.cache
def text() -> str:
    return CORPUS.read_text(encoding="utf-8") if CORPUS.exists() else training_and_held_out()[0]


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
