"""A model reading a batch one token at a time, through its own input preparation and its own cache."""

import copy
import inspect
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from sparsetext.common.internals.huggingface import add_cache, has_usual_cache, next_inputs, position_ids
from sparsetext.decoding.history import held_by
from sparsetext.generation import cache as caches
from sparsetext.generation.reading import Reading
from sparsetext.models.head import for_reading, logits_at
from sparsetext.models.kinds import core_model, input_device
from sparsetext.models.reading import inference

_NEED_ONLY_THE_MASK = "bloom", "mpt", "mamba", "mamba2", "falcon_mamba"  # to read padding, with no position ids
_state_in_the_model = threading.RLock()


class Stepper:
    """Prefill, step and reorder. All that a batch has read is held here, so threads can share a model."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = core_model(model)
        self.device = input_device(model)
        self._parameters = inspect.signature(self.model.forward).parameters
        self._blocks_with_state = [module for module in self.model.modules() if hasattr(module, "conv1d_state")]
        # RWKV, xLSTM and RecurrentGemma ignore a padding mask, and keep a state that cannot be reordered.
        self.reads_batches = has_usual_cache(self.model) and not self._blocks_with_state
        knows_positions = "position_ids" in self._parameters or self.model.config.model_type in _NEED_ONLY_THE_MASK
        self.reads_padding = self.reads_batches and knows_positions
        self._tokens: Tensor
        self._inputs: dict[str, Any] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        lock = _state_in_the_model if self._blocks_with_state else nullcontext()
        with lock, inference(self.model), for_reading(self.model):
            yield

    def prefill(self, prompts: Sequence[Sequence[int]], room: int) -> Tensor:
        """Start a batch that will grow by up to `room` tokens. Returns the next token's logits, [rows, vocabulary]."""
        longest = max(map(len, prompts))
        self._tokens = torch.tensor([[0] * (longest - len(p)) + list(p) for p in prompts], device=self.device)
        mask = torch.tensor([[0] * (longest - len(p)) + [1] * len(p) for p in prompts], device=self.device)
        inputs = self._inputs = {"use_cache": True, "attention_mask": mask}
        if "position_ids" in self._parameters:
            inputs["position_ids"] = position_ids(self.model, self._tokens, inputs)
        if "attention_mask" not in self._parameters or min(map(len, prompts)) == longest:
            del inputs["attention_mask"]
        if "logits_to_keep" in self._parameters:
            inputs["logits_to_keep"] = 1
        if getattr(self.model.config.get_text_config(), "output_router_logits", False):
            inputs["output_router_logits"] = False  # they only serve a loss
        reading = Reading.of([prompt[:-1] for prompt in prompts])
        if reading.is_worth_it and self._layer_types == {DynamicLayer}:
            inputs |= self._caches_after(reading)
            return self._read(next_sequence_length=1)
        add_cache(self.model, inputs, len(prompts), longest + room)
        for block in self._blocks_with_state:
            block.conv1d_state = None  # or it would go on from the last call
        return self._read(is_first_iteration=True)

    def _caches_after(self, reading: Reading) -> dict[str, Cache]:
        start = self.fork()
        if reading.shared:
            start.prefill([reading.shared], max(reading.lengths) - len(reading.shared))
        readers = []
        for rests in reading.groups:
            reader = start.fork()
            if reading.shared:
                reader.reorder([0] * len(rests))
                reader.read_many(torch.tensor(rests), needs_logits=False)
            else:
                reader.prefill(rests, 0)
            readers.append(reader)
        return {
            name: caches.padded_on_the_left([reader._caches[name] for reader in readers], reading.lengths)
            for name in readers[0]._caches
        }

    def step(self, tokens: Tensor) -> Tensor:
        """Read one more token in each row."""
        self._tokens = torch.cat([self._tokens, tokens[:, None].to(self.device, non_blocking=True)], 1)
        return self._read(next_sequence_length=1)

    @property
    def can_fork(self) -> bool:
        """Whether `fork` and `read_many` work. A recurrent layer changes its state in place."""
        return bool(self._layer_types) and self._layer_types <= {DynamicLayer, DynamicSlidingWindowLayer}

    @cached_property
    def _layer_types(self) -> set[type]:
        """Of the cache, if the model can be told each token's position."""
        if not self.reads_padding or "position_ids" not in self._parameters:
            return set()
        return {type(layer) for layer in DynamicCache(config=self.model.config).layers}

    def fork(self) -> Self:
        """One that goes on from here and leaves this one as it is."""
        other = copy.copy(self)
        other._inputs = self._inputs | {name: caches.forked(cache) for name, cache in self._caches.items()}
        return other

    def change_in_place(self, capacity: caches.Capacity) -> None:
        """Later steps are then faster, but it can no longer fork."""
        for cache in self._caches.values():
            caches.change_in_place(cache, capacity)

    @property
    def _caches(self) -> dict[str, Cache]:
        """Models and versions have different names for it."""
        return {name: value for name, value in self._inputs.items() if hasattr(value, "reorder_cache")}

    def cache_bytes(self) -> int:
        cached = [value for value in self._inputs.values() if not isinstance(value, Tensor)]
        return sum(held.nbytes for held in held_by(cached) if isinstance(held, Tensor))

    def read_many(self, tokens: Tensor, needs_logits: bool = True) -> Tensor:
        """After a prefill with no padding, read [rows, length] tokens at once. Returns the logits after each."""
        self._tokens = torch.cat([self._tokens, tokens.to(self.device)], 1)
        inputs = dict(self._inputs)
        if needs_logits:
            inputs.pop("logits_to_keep", None)
        inputs["position_ids"] = position_ids(self.model, self._tokens, {})
        prepared = self.model.prepare_inputs_for_generation(
            self._tokens, next_sequence_length=tokens.shape[1], **inputs
        )
        return self.model(**prepared, return_dict=True).logits

    def reorder(self, rows: Sequence[int]) -> None:
        """Go on with these rows. One that is left out leaves the batch, and one that is repeated forks."""
        if list(rows) == list(range(len(self._tokens))):
            return
        order = caches.RowOrder.of(rows, self.device)
        self._tokens = self._tokens[order.parents]
        for name, value in self._inputs.items():
            if isinstance(value, Tensor):
                self._inputs[name] = value.index_select(-2, order.parents)  # positions may have an axis before the rows
        for cache in self._caches.values():
            caches.reorder(cache, order)

    def _read(self, **stage: int) -> Tensor:
        prepared = self.model.prepare_inputs_for_generation(self._tokens, **stage, **self._inputs)
        output = self.model(**prepared, return_dict=True)
        self._inputs = next_inputs(self.model, output, self._inputs)
        return logits_at(output.logits, slice(None), -1)
