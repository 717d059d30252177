"""Training as a list of objectives. Each turns the solved rows of a batch into a loss, and metrics for the log."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor
from transformers import PreTrainedModel

from sparsetext.data.examples import Example, collate
from sparsetext.models.causal_loss import CausalLoss
from sparsetext.models.sparse_settings import enabled_native, set_distribution
from sparsetext.ops.sweep import Metrics, ScoredRows

Batch = dict[str, Any]

# Plain gradient descent on the log of the temperature. It has no state, so a checkpoint's config resumes it exactly.
_TEMPERATURE_RATE = 0.02


def training_batch(examples: Sequence[Example]) -> Batch:
    """With the number of targets as a plain number, which stays on the host."""
    batch = collate(examples)
    return {**batch, "scored": int((batch["labels"][:, 1:] >= 0).numpy().sum())}


def mean_over(rows: ScoredRows, total: Tensor) -> Tensor:
    """A metric is a total and its count, so that it can be summed over chunks, batches, ranks and steps."""
    return torch.stack([total.detach().float(), total.new_full((), len(rows.losses), dtype=torch.float32)])


def pooled(metrics: Sequence[Metrics]) -> Metrics:
    names = dict.fromkeys(name for part in metrics for name in part)
    return {name: torch.stack([part[name] for part in metrics if name in part]).sum(0) for name in names}


def dropout_rates(module: torch.nn.Module) -> list[str]:
    """The names of its own. Fused attention takes its rate as a plain number."""
    is_dropout = isinstance(module, torch.nn.Dropout)
    return [
        name for name, value in vars(module).items() if isinstance(value, float) and ("dropout" in name or is_dropout)
    ]


class Objective:
    """Those on real text share one forward pass. One with `own_steps` replaces them all on the steps that it takes."""

    own_steps: range = range(0)
    logit_scale: Tensor | None = None  # a factor of 1 on the logits, whose gradient it wants

    def batches(self, real: list[Batch]) -> list[Batch]:
        """What to train on in one of its own steps."""
        return real

    def before_forward(self) -> None:
        """The model is about to read a batch."""

    def loss(self, rows: ScoredRows, batch: Batch) -> tuple[Tensor, Metrics]:
        """A sum over some rows of the batch."""
        return rows.losses.new_zeros(()), {}

    def after_step(self) -> None:
        """The optimiser has just updated the weights."""

    def save(self, checkpoint: Path) -> None:
        """Whatever it needs to resume."""

    def load(self, checkpoint: Path) -> None:
        """What `save` wrote."""


def loss_of(objectives: Sequence[Objective], batch: Batch) -> CausalLoss:
    """Their sum, so that each row is solved once and its gradient multiplied once."""

    def summed(rows: ScoredRows) -> tuple[Tensor, Metrics]:
        losses, metrics = zip(*(objective.loss(rows, batch) for objective in objectives), strict=True)
        return sum(losses[1:], losses[0]), pooled(metrics)

    scale = next((objective.logit_scale for objective in objectives if objective.logit_scale is not None), None)
    return CausalLoss(summed, batch["scored"], scale)


class NativeLoss(Objective):
    def loss(self, rows: ScoredRows, batch: Batch) -> tuple[Tensor, Metrics]:
        totals = {"support": rows.support.sum(), "coverage": (rows.solved.prob(rows.target) > 0).sum()}
        return rows.losses.sum(), {name: mean_over(rows, total) for name, total in totals.items()}


class LearnedTemperature(Objective):
    def __init__(self, model: PreTrainedModel, accelerator: Accelerator) -> None:
        self.model = model
        self.accelerator = accelerator
        self.logit_scale: Tensor = torch.ones((), device=accelerator.device, requires_grad=True)

    def after_step(self) -> None:
        scaler = self.accelerator.scaler
        slope = float(self.accelerator.reduce(self.logit_scale.grad, "mean")) / (scaler.get_scale() if scaler else 1)
        self.logit_scale.grad = None
        if slope and math.isfinite(slope):
            native = enabled_native(self.model.config)
            factor = math.exp(_TEMPERATURE_RATE * max(-1, min(slope, 1)))
            set_distribution(self.model, native.at(round(native.temperature * factor, 4)))
