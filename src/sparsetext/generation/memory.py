"""How many rows of a batch fit into a budget of memory."""

from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from sparsetext.generation.stepper import Stepper
from sparsetext.models.kinds import input_device

GIGABYTE = 10**9
_LEAST_ON_A_CPU = 4 * GIGABYTE
_COPIES_OF_LOGITS = 3  # this step's, the last one's, and those that a decoder has taken out


@dataclass
class Budget:
    """All are bytes."""

    total: float
    per_row: int
    per_token: int

    @classmethod
    def measured(cls, model: PreTrainedModel, total: float | None = None) -> "Budget":
        """Caches differ too much to reckon one from a config, so this looks at what two tokens leave in it."""
        stepper = Stepper(model)
        with stepper.running():
            logits = stepper.prefill([[0]], 2)
            first = stepper.cache_bytes()
            stepper.step(torch.zeros(1, dtype=torch.int64))
            per_token = stepper.cache_bytes() - first
        per_row = first - per_token + _COPIES_OF_LOGITS * logits.nbytes
        return cls(total or _default_total(model), per_row, per_token)

    def rows(self, length: int) -> int:
        """At least one."""
        return max(int(self.total // (self.per_row + self.per_token * length)), 1)


def _default_total(model: PreTrainedModel) -> float:
    """The other half of a GPU's memory is for the activations, which in reading long prompts are as large."""
    device = input_device(model)
    if device.type != "cuda":
        return max(_LEAST_ON_A_CPU, model.get_memory_footprint() / 2)
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info(device)
    return max(free // GIGABYTE * GIGABYTE, GIGABYTE) / 2  # rounded, so that two runs have the same batches
