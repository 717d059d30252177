"""The continuous batching of `transformers`, with every draw made by the caller. It has no public hook for that."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from transformers import ContinuousBatchingConfig, GenerationConfig, LogitsProcessorList, PreTrainedModel
from transformers.generation.continuous_batching import ContinuousBatchingManager
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessor,
    ContinuousBatchingLogitsProcessorList,
)

Choose = Callable[[list[str], Tensor], list[int]]  # from requests' names and their logits to their tokens


class _Chosen(ContinuousBatchingLogitsProcessor):
    """Leaves each row only the token that `choose` drew for its request."""

    supported_kwargs: dict[str, type] = {}
    ignored_kwargs = ()

    def __init__(self, choose: Choose) -> None:
        self._choose = choose
        self._names: list[str] = []

    def fill_defaults(self, int32_tensor: Tensor) -> None:
        int32_tensor.zero_()

    def prepare_tensor_args(self, requests_with_new_token: list[Any]) -> Tensor:
        self._names = [request.state.request_id for request in requests_with_new_token]
        return torch.zeros(len(self._names), dtype=torch.int32)

    def __call__(self, scores: Tensor, tensor_arg: Tensor) -> Tensor:
        tokens = self._choose(self._names, scores)  # rows past the names are prompts that are still being read
        return scores.zero_().scatter_(1, torch.tensor(tokens, dtype=torch.int64, device=scores.device)[:, None], 1)


class Manager(ContinuousBatchingManager):
    """It starts at once. Its thread runs within `context(model)`."""

    def __init__(
        self,
        model: PreTrainedModel,
        sizes: ContinuousBatchingConfig,
        choose: Choose,
        context: Callable[[PreTrainedModel], AbstractContextManager[None]],
    ) -> None:
        super().__init__(model, GenerationConfig(do_sample=False, eos_token_id=-1), sizes)
        self.logit_processor = ContinuousBatchingLogitsProcessorList(LogitsProcessorList([_Chosen(choose)]))
        self.logit_processor.tensors_required = 1
        self._context = context
        with torch.inference_mode():  # its thread takes that over
            self.start()

    def _run_generation_loop(self, *arguments: object, **options: object) -> None:
        with self._context(self.model):
            super()._run_generation_loop(*arguments, **options)

    def takes_requests(self) -> bool:
        return self.background_thread_status.can_accept_new_requests() is None  # or else it says why not

    def fatal_error(self) -> Exception:
        return self.background_thread_status.fatal_error or RuntimeError("The batch stopped.")

    def admit_again(self, only_if_idle: bool = False) -> None:
        """A full cache bars new requests until one finishes, and a cancelled one does not count as that."""
        if (running := self.batch_processor) and not (only_if_idle and running.scheduler.active_requests):
            running.scheduler.block_new_requests = False
