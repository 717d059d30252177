"""What runs in vLLM's workers for a study. Every worker of a tensor-parallel group draws the same tokens."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.common.user_code import unpickled_with_user_code
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.history import History, State, private_copy
from sparsetext.generation.vllm_engine import FAILED, ORDER, Order
from sparsetext.integrations.vllm_plugin import INTERFACES

if TYPE_CHECKING:
    from vllm import SamplingParams


class _Sample:
    """It outlives its place in the batch, which vLLM may take away and give back."""

    def __init__(self, order: Order) -> None:
        self.decoder = order.decoder
        self.tokens: list[int] = []
        self.log_probs: list[float] = []
        self.history = History(order.prompt, self.tokens, self.log_probs, order.seed)
        self.mark()

    def mark(self) -> None:
        self._marked: tuple[int, dict[int, State]] = len(self.tokens), private_copy(self.history.states)

    def go_back_to_mark(self) -> None:
        length, states = self._marked
        del self.tokens[length:], self.log_probs[length:]
        self.history.states = private_copy(states)


@dataclass
class _Study:
    decoders: list[Decoder] = field(default_factory=list)
    samples: dict[int, _Sample] = field(default_factory=dict)
    failure: str | None = None

    def sample(self, params: "SamplingParams") -> _Sample | None:
        """vLLM's own trial requests have none."""
        if ORDER not in (params.extra_args or {}):
            return None
        order = Order(*params.extra_args[ORDER])
        if order.number not in self.samples:
            self.samples[order.number] = _Sample(order)
        return self.samples[order.number]


_study = _Study()  # vLLM makes the next two classes, and gives neither a way to the other


class StudyWorker:
    """vLLM mixes these methods into its worker, and the study calls them by name."""

    def sparsetext_take_decoders(self, pickled: bytes) -> None:
        _study.decoders = unpickled_with_user_code(pickled)

    def sparsetext_forget(self, numbers: list[int]) -> None:
        for number in numbers:
            _study.samples.pop(number, None)

    def sparsetext_failure(self) -> str | None:
        return _study.failure


class StudySampling(*INTERFACES):  # type: ignore[misc]
    """It draws each row's token, and leaves vLLM no other."""

    def __init__(self, *_: object) -> None:
        self._slots: dict[int, _Sample] = {}  # in the newer runner
        self._rows: dict[int, tuple[_Sample, list[int]]] = {}  # in the older one, with vLLM's list of its tokens

    def add_request(self, req_idx: int, sampling_params: "SamplingParams") -> bool:
        self._slots.pop(req_idx, None)
        if sample := _study.sample(sampling_params):
            self._slots[req_idx] = sample
        return sample is not None

    def apply(self, logits: Tensor, ctx: Any = None) -> Tensor:
        by_decoder: dict[int, dict[int, _Sample]] = defaultdict(dict)
        for row, sample in self._due_in_slots(ctx) if ctx else self._due_in_rows():
            by_decoder[sample.decoder][row] = sample
        for decoder, samples in by_decoder.items():
            rows = torch.tensor(list(samples), device=logits.device)
            tokens, log_probs = _draw(_study.decoders[decoder], logits[rows], list(samples.values()))
            logits[rows] = -math.inf
            logits[rows, rows.new_tensor(tokens)] = logits.new_tensor(log_probs)
        return logits

    def _due_in_slots(self, ctx: Any) -> Iterator[tuple[int, _Sample]]:
        """A row that has read only a part of its prompt is not."""
        for row, (slot, position) in enumerate(zip(ctx.expanded_idx_mapping.tolist(), ctx.pos.tolist(), strict=True)):
            sample = self._slots.get(slot)
            if sample and position + 1 == len(sample.history.prompt) + len(sample.tokens):
                yield row, sample

    # The rest is for the older runner.

    def _due_in_rows(self) -> Iterator[tuple[int, _Sample]]:
        """After a part of a prompt it draws too, and then drops the token. Only its list of tokens shows that."""
        for row, (sample, accepted) in self._rows.items():
            if len(accepted) < len(sample.tokens):
                sample.go_back_to_mark()
            yield row, sample

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: object) -> None:
        from vllm.v1.sample.logits_processor.builtin import process_dict_updates

        process_dict_updates(self._rows, batch_update, _joining)


def _joining(params: "SamplingParams", _prompt: object, accepted: list[int]) -> tuple[_Sample, list[int]] | None:
    """Only now can it have a prompt to read, or to read again."""
    if not (sample := _study.sample(params)):
        return None
    if len(accepted) == len(sample.tokens):
        sample.mark()
    return sample, accepted


def _draw(decoder: Decoder, logits: Tensor, samples: list[_Sample]) -> tuple[list[int], list[float]]:
    try:
        _, draws = decoder.draw(logits, [sample.history for sample in samples], None)
    except InputError as error:  # raised here, it would end the engine and lose its message
        _study.failure = str(error)
        return [0] * len(samples), [FAILED] * len(samples)
    for sample, token, probability in zip(samples, draws.tokens.tolist(), draws.probabilities.tolist(), strict=True):
        sample.tokens.append(token)
        sample.log_probs.append(math.log(probability))
    return draws.tokens.tolist(), [sample.log_probs[-1] for sample in samples]
