"""Training as a list of objectives. Each adds its part to a batch's loss, and gives named figures for the log."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparsetext.models.causal_loss import LossFigures, LossTerms
from sparsetext.models.record import enabled_native, write_native

Batch = dict[str, Tensor]

# Plain gradient descent on the log of the temperature. It has no state, so the checkpoint's record resumes it exactly.
_TEMPERATURE_RATE = 0.02


class Mean(NamedTuple):
    """A figure that can be pooled over batches, ranks and steps."""

    total: float = 0.0
    weight: float = 0.0

    def pooled(self, other: "Mean") -> "Mean":
        return Mean(self.total + other.total, self.weight + other.weight)

    @property
    def value(self) -> float:
        return self.total / max(self.weight, 1)


def pool(into: dict[str, Mean], figures: dict[str, Mean]) -> None:
    into.update({name: into.get(name, Mean()).pooled(mean) for name, mean in figures.items()})


def dropout_rates(module: torch.nn.Module) -> list[str]:
    """The names of its own. Fused attention takes its rate as a plain number."""
    is_dropout = isinstance(module, torch.nn.Dropout)
    return [
        name for name, value in vars(module).items() if isinstance(value, float) and ("dropout" in name or is_dropout)
    ]


class Objective:
    """Those on real text share one forward pass. One with `own_steps` replaces them all on the steps that it takes."""

    own_steps: range = range(0)

    def batches(self, real: list[Batch]) -> list[Batch]:
        """What to train on in one of its own steps."""
        return real

    def add_to(self, terms: LossTerms, batch: Batch) -> None:
        """It removes from the batch whatever it put there that the model does not take."""

    def figures(self, seen: LossFigures) -> dict[str, Mean]:
        return {}

    def after_step(self) -> None:
        """The optimiser has just updated the weights."""

    def save(self, checkpoint: Path) -> None:
        """Whatever it needs to resume."""

    def load(self, checkpoint: Path) -> None:
        """What `save` wrote."""


class NativeLoss(Objective):
    def add_to(self, terms: LossTerms, batch: Batch) -> None:
        terms.native = True

    def figures(self, seen: LossFigures) -> dict[str, Mean]:
        tokens = int(seen.support.count_nonzero())
        return {"support": Mean(int(seen.support.sum()), tokens), "coverage": Mean(int(seen.covered.sum()), tokens)}


class LearnedTemperature(Objective):
    def __init__(self, config: Any, accelerator: Any) -> None:
        self.config, self.accelerator = config, accelerator
        self._scale = torch.ones((), device=accelerator.device, requires_grad=True)

    def add_to(self, terms: LossTerms, batch: Batch) -> None:
        terms.scale = self._scale

    def after_step(self) -> None:
        gradient, self._scale.grad, scaler = self._scale.grad, None, self.accelerator.scaler
        slope = float(self.accelerator.reduce(gradient, "mean")) / (scaler.get_scale() if scaler else 1)
        if slope and math.isfinite(slope):
            native, factor = enabled_native(self.config), math.exp(_TEMPERATURE_RATE * max(-1, min(slope, 1)))
            write_native(self.config, native.at(round(native.temperature * factor, 4)))
