"""A folder's decoder as a step of the stock `generate`."""

import torch
from torch import Tensor

from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.history import History
from sparsetext.decoding.logits import Logits
from sparsetext.models.stock_generate import SparseStep


class DecoderStep(SparseStep):
    """A decoder with no state, inside the stock loop, whose rows are padded and may repeat each prompt."""

    def __init__(self, decoder: Decoder, prompt_mask: Tensor | None) -> None:
        self._decoder = decoder
        self._mask = prompt_mask
        self._prompt_width: int | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        histories = self._histories(input_ids) if self._decoder.family.reads_history else []
        return self._decoder(Logits(scores.float(), check=False), histories).dense.log()

    def _histories(self, input_ids: Tensor) -> list[History]:
        if self._prompt_width is None:
            self._prompt_width = input_ids.shape[1]
        prompts, written = input_ids.cpu().tensor_split([self._prompt_width], 1)
        is_text = torch.ones_like(prompts, dtype=torch.bool)
        if self._mask is not None and self._mask.shape[1] == self._prompt_width:
            is_text = self._mask.bool().cpu().repeat_interleave(len(prompts) // len(self._mask), 0)
        return [History(prompts[row, is_text[row]].tolist(), tokens) for row, tokens in enumerate(written.tolist())]
