"""Running a model over examples, and handing out the logits of scored positions a few rows at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from sparsetext.data.examples import Example, collate
from sparsetext.decoding.logits import Logits
from sparsetext.models.head import for_reading, logits_at
from sparsetext.models.inference import inference
from sparsetext.models.kinds import input_device

# Decoders make many passes over a chunk, so on a CPU it should stay in the cache; a GPU wants fewer, larger launches.
_CPU_ELEMENTS = 1 << 21
_ACCELERATOR_ELEMENTS = 1 << 25
_ROWS_PER_PRODUCT = 256  # enough for the matrix product to run at full speed

Chunks = Iterator[tuple[Tensor, Tensor]]


def read_batch(model: Any, examples: Sequence[Example], rows_at_once: int | None = None) -> list[Chunks]:
    """For each example, its chunks of (positions of the true tokens, the logits that predict them)."""
    device = input_device(model)
    batch = collate(examples)
    with inference(model), for_reading(model):
        inputs = {key: batch[key].to(device) for key in ("input_ids", "attention_mask")}
        logits = model(**inputs, use_cache=False).logits
    elements = _CPU_ELEMENTS if device.type == "cpu" else _ACCELERATOR_ELEMENTS
    rows = rows_at_once or max(1, elements // logits.shape[-1])
    return [_chunks(logits, row, example, rows) for row, example in enumerate(examples)]


def _chunks(logits: Tensor, row: int, example: Example, rows: int) -> Chunks:
    for positions in torch.tensor(example.scored_positions(), device=logits.device).split(_ROWS_PER_PRODUCT):
        with torch.no_grad():
            values = logits_at(logits, row, positions - 1)
        yield from zip(positions.split(rows), values.split(rows), strict=True)


def logits_of(example: Example, positions: Tensor, values: Tensor) -> Logits:
    """A chunk, as decoders read it."""
    return Logits(values, lambda row: example.tokens[: int(positions[row])])
