"""The native loss in the shape that `transformers` models call their `loss_function`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sparsetext.models.head import DeferredLogits, is_untouched
from sparsetext.ops.chunked_head import chunked_sum
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.linear_loss import linear_losses
from sparsetext.ops.loss import LossReport, row_losses

IGNORED = -100

# From (probabilities of some rows, their flat positions in the batch) to a sum.
Penalty = Callable[[Tensor, Tensor], Tensor]


def next_tokens(labels: Tensor) -> Tensor:
    return nn.functional.pad(labels[..., 1:], (0, 1), value=IGNORED)


@dataclass
class LossTerms:
    """What a loss is made of. It travels into the forward call, where a sharded head is whole."""

    native: bool = True
    penalties: dict[str, Penalty] = field(default_factory=dict)
    scale: Tensor | None = None  # a factor of 1 on the logits, whose gradient teaches the temperature


class LossFigures(NamedTuple):
    """What one forward call saw. Rows without a target have support 0."""

    support: Tensor
    covered: Tensor
    penalties: dict[str, Tensor]  # the sum of each


class CausalLoss:
    """The loss of one forward call. It keeps what it saw, for the caller to report."""

    def __init__(
        self, native: Distribution, items_in_batch: Tensor | int | None, terms: LossTerms, per_token: bool
    ) -> None:
        self.native, self.items_in_batch, self.terms, self.per_token = native, items_in_batch, terms, per_token
        self.report: LossReport | None = None
        self.penalties: dict[str, Tensor] = {}
        self.fused = False
        self._value: Tensor
        self._share: Tensor

    def __call__(
        self, logits: Tensor, labels: Tensor, vocab_size: int = 0, *, shift_labels: Tensor | None = None, **_: Any
    ) -> Tensor:
        target = (next_tokens(labels) if shift_labels is None else shift_labels).reshape(-1).to(logits.device)
        self.fused = is_untouched(logits)
        rows, weight, bias = logits, None, None
        if self.fused and isinstance(logits, DeferredLogits):
            rows, weight, bias = logits.hidden, logits.weight, logits.bias
        rows, scale = rows.flatten(0, -2), self.terms.scale
        if scale is not None:
            rows, bias = rows * scale, None if bias is None else bias * scale
        if self.terms.penalties:
            self.report = self._penalised(target, rows, weight, bias)
        elif weight is None:
            self.report = row_losses(rows, target, self.native.row_map)
        else:
            self.report = linear_losses(rows, weight, bias, target, self.native.row_map, summed=not self.per_token)
        items = (target != IGNORED).sum() if self.items_in_batch is None else self.items_in_batch
        items = items.to(logits.device).clamp(min=1) if isinstance(items, Tensor) else max(items, 1)
        self._value, self._share = self.report.loss.sum() / items, (target != IGNORED).sum() / items
        return self._value.clone()  # a model may add to it in place

    def with_share_of_the_rest(self, whole: Tensor) -> Tensor:
        """A model adds its router loss in full to every batch. Each batch of a step must bear only its share."""
        return self._value + (whole - self._value) * self._share

    def _penalised(self, target: Tensor, *head: Any) -> LossReport:
        support, covered = torch.zeros_like(target), torch.zeros_like(target, dtype=torch.bool)

        def chunk_loss(logits: Tensor, positions: Tensor) -> Tensor:
            losses, support[positions], covered[positions] = row_losses(logits, target[positions], self.native.row_map)
            p, total = self.native.probabilities(logits), losses.sum() if self.terms.native else losses.new_zeros(())
            for name, penalty in self.terms.penalties.items():
                value = penalty(p, positions)
                self.penalties[name] = self.penalties.get(name, 0) + value.detach()
                total = total + value
            return total

        return LossReport(chunked_sum(chunk_loss, (target != IGNORED).nonzero()[:, 0], *head), support, covered)
