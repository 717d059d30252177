"""The entmax loss in the shape that `transformers` models call their `loss_function`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sparsetext.decoding.decoders import Native
from sparsetext.models.head import DeferredLogits, is_untouched
from sparsetext.ops.chunked_head import chunked_sum
from sparsetext.ops.linear_loss import linear_losses
from sparsetext.ops.loss import LossReport, row_losses
from sparsetext.ops.mapping import entmax

IGNORED = -100


def next_tokens(labels: Tensor) -> Tensor:
    return nn.functional.pad(labels[..., 1:], (0, 1), value=IGNORED)


@dataclass
class Extras:
    """What our Trainer adds to the loss. It travels into the forward call, where a sharded head is whole."""

    penalty: Callable[[Tensor, Tensor], Tensor] | None = None  # of (probabilities, their flat positions)
    penalty_only: bool = False
    scale: Tensor | None = None  # a factor of 1 on the logits, whose gradient teaches the temperature


class CausalLoss:
    """The loss of one forward call. It keeps what it saw, for the caller to report."""

    def __init__(self, native: Native, items_in_batch: Tensor | int | None, extras: Extras, per_token: bool) -> None:
        self.native, self.items_in_batch, self.extras, self.per_token = native, items_in_batch, extras, per_token
        self.report: LossReport | None = None
        self.fused = False

    def __call__(
        self, logits: Tensor, labels: Tensor, vocab_size: int = 0, *, shift_labels: Tensor | None = None, **_: Any
    ) -> Tensor:
        target = (next_tokens(labels) if shift_labels is None else shift_labels).reshape(-1).to(logits.device)
        self.fused = is_untouched(logits)
        rows, weight, bias = logits, None, None
        if self.fused and isinstance(logits, DeferredLogits):
            rows, weight, bias = logits.hidden, logits.weight, logits.bias
        rows, scale = rows.flatten(0, -2), self.extras.scale
        if scale is not None:
            rows, bias = rows * scale, None if bias is None else bias * scale
        if self.extras.penalty:
            self.report = self._penalised(self.extras.penalty, target, rows, weight, bias)
        elif weight is None:
            self.report = row_losses(rows, target, *self.native)
        else:
            self.report = linear_losses(rows, weight, bias, target, *self.native, summed=not self.per_token)
        items = (target != IGNORED).sum() if self.items_in_batch is None else self.items_in_batch
        items = items.to(logits.device).clamp(min=1) if isinstance(items, Tensor) else max(items, 1)
        return self.report.loss.sum() / items

    def _penalised(self, penalty: Callable[[Tensor, Tensor], Tensor], target: Tensor, *head: Any) -> LossReport:
        support, covered = torch.zeros_like(target), torch.zeros_like(target, dtype=torch.bool)
        alpha, temperature = self.native

        def chunk_loss(logits: Tensor, positions: Tensor) -> Tensor:
            scaled = logits if temperature == 1 else logits / temperature
            loss, support[positions], covered[positions] = row_losses(scaled, target[positions], alpha)
            extra = penalty(entmax(scaled, alpha), positions)
            return extra if self.extras.penalty_only else extra + loss.sum()

        return LossReport(chunked_sum(chunk_loss, (target != IGNORED).nonzero()[:, 0], *head), support, covered)
