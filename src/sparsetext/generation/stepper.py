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
        add_cache(self.model, inputs, len(prompts), longest + room)
        for block in self._blocks_with_state:
            block.conv1d_state = None  # or it would go on from the last call
        return self._read(is_first_iteration=True)

    def step(self, tokens: Tensor) -> Tensor:
        """Read one more token in each row."""
        self._tokens = torch.cat([self._tokens, tokens[:, None].to(self.device, non_blocking=True)], 1)
        return self._read(next_sequence_length=1)

    @cached_property
    def can_fork(self) -> bool:
        """Whether `fork` and `read_many` work. A recurrent layer changes its state in place."""
        if not self.reads_padding or "position_ids" not in self._parameters:
            return False
        layers = DynamicCache(config=self.model.config).layers
        return {type(layer) for layer in layers} <= {DynamicLayer, DynamicSlidingWindowLayer}

    def fork(self) -> Self:
        """One that goes on from here and leaves this one as it is. No tensor is copied: these caches only add."""
        other = copy.copy(self)
        other._inputs = {name: _forked(value) for name, value in self._inputs.items()}
        return other

    def read_many(self, tokens: Tensor) -> Tensor:
        """After a prefill with no padding, read [rows, length] tokens at once. Returns the logits after each."""
        self._tokens = torch.cat([self._tokens, tokens.to(self.device)], 1)
        inputs = {name: value for name, value in self._inputs.items() if name != "logits_to_keep"}
        inputs["position_ids"] = position_ids(self.model, self._tokens, {})
        prepared = self.model.prepare_inputs_for_generation(
            self._tokens, next_sequence_length=tokens.shape[1], **inputs
        )
        return self.model(**prepared, return_dict=True).logits

    def reorder(self, rows: Sequence[int]) -> None:
        """Go on with these rows. One that is left out leaves the batch, and one that is repeated forks."""
        if list(rows) == list(range(len(self._tokens))):
            return
        index = torch.tensor(rows, device="cpu").to(self.device, non_blocking=True)
        self._tokens = self._tokens[index]
        for name, value in self._inputs.items():
            if isinstance(value, Tensor):
                self._inputs[name] = value.index_select(-2, index)  # some positions have an axis before the rows
            elif hasattr(value, "reorder_cache"):
                value.reorder_cache(index)

    def _read(self, **stage: int) -> Tensor:
        prepared = self.model.prepare_inputs_for_generation(self._tokens, **stage, **self._inputs)
        output = self.model(**prepared, return_dict=True)
        self._inputs = next_inputs(self.model, output, self._inputs)
        return logits_at(output.logits, slice(None), -1)


def _forked(value: object) -> object:
    if not isinstance(value, Cache):
        return value
    if type(value) is not DynamicCache:  # a model's own may change anything in place
        return copy.deepcopy(value)
    cache = copy.copy(value)
    cache.layers = list(map(copy.copy, value.layers))
    return cache
