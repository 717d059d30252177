"""Running a model over examples, and handing out the logits of scored positions a few rows at a time."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import torch
from torch import Tensor, nn

from sparsetext.data.examples import Example, collate
from sparsetext.data.prepared import Prepared
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.history import History, State, ThrowsDice
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.rows import Rows
from sparsetext.models.head import for_reading, logits_at
from sparsetext.models.kinds import input_device

# Decoders make many passes over a chunk, so on a CPU it should stay in the cache; a GPU wants fewer, larger launches.
_CPU_ELEMENTS = 1 << 21
_ACCELERATOR_ELEMENTS = 1 << 25
_ROWS_PER_PRODUCT = 256  # enough for the matrix product to run at full speed
_SAMPLE_TOKENS, _SAMPLE_ROWS = 1024, 256

Chunks = Iterator[tuple[Tensor, Tensor]]

_lock = threading.Lock()
_readers = Counter[nn.Module]()  # of each module that was found in training


@contextmanager
def inference(model: nn.Module) -> Iterator[None]:
    """No gradients and no dropout. The last reader leaves the model as the first one found it."""
    with _lock:
        held = [module for module in model.modules() if module.training or module in _readers]
        _readers.update(held)
        for module in held:
            module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        with _lock:
            _readers.subtract(held)
            for module in held:
                if not _readers[module]:
                    del _readers[module]
                    module.training = True


def read_batch(model: nn.Module, examples: Sequence[Example], rows_at_once: int | None = None) -> list[Chunks]:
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


def sample_logits(model: nn.Module, examples: Prepared) -> Tensor:
    """Of a few hundred positions, spread over the examples."""
    sample = examples.spread(_SAMPLE_TOKENS)
    stride = math.ceil(sum(example.scored_count() for example in sample) / _SAMPLE_ROWS)
    thinned = [each._replace(spans=[[at, at + 1] for at in each.scored_positions()[::stride]]) for each in sample]
    return torch.cat([logits for example in thinned for _, logits in read_batch(model, [example])[0]])


def decoder_along(decoder: Decoder, example: Example) -> Callable[[Logits], Rows]:
    """For the example's chunks, in order. Each span is a sample, and all before it is its prompt."""

    def each_history() -> Iterator[History]:
        for start, end in example.spans:
            prompt = example.tokens[:start]
            states: dict[int, State] = {}
            yield from (History(prompt, example.tokens[start:at], states=states) for at in range(start, end))

    histories = each_history() if decoder.family.reads_history else iter(())

    def read(logits: Logits) -> Rows:
        try:
            return decoder(logits, list(islice(histories, len(logits.values))))
        except ThrowsDice:
            raise ThrowsDice(decoder.spec) from None

    return read
