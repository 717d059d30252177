"""The native loss in the shape that `transformers` models call their `loss_function`."""

from torch import Tensor, nn

from sparsetext.models.head import DeferredLogits, is_untouched
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.loss import IGNORED, native_loss, objective_loss
from sparsetext.ops.sweep import Head, Metrics, Objective


def next_tokens(labels: Tensor) -> Tensor:
    return nn.functional.pad(labels[..., 1:], (0, 1), value=IGNORED)


class CausalLoss:
    """The loss of one forward call. It travels into the call, where a sharded head is whole, and keeps what it saw."""

    def __init__(
        self, objective: Objective | None = None, scored: int = 0, scale: Tensor | None = None, per_token: bool = False
    ) -> None:
        """An `objective` replaces the distribution's own loss, and needs the number of `scored` targets.

        `scale` is a factor of 1 on the logits, whose gradient teaches the temperature.
        """
        self.objective = objective
        self.scored = scored
        self.scale = scale
        self.per_token = per_token
        self.losses: Tensor | None = None  # their sum, unless `per_token`
        self.metrics: Metrics = {}
        self.fused = False

    def compute(
        self,
        native: Distribution,
        items_in_batch: Tensor | int | None,
        logits: Tensor,
        labels: Tensor,
        vocab_size: int = 0,
        *,
        shift_labels: Tensor | None = None,
        **_: object,
    ) -> Tensor:
        target = (next_tokens(labels) if shift_labels is None else shift_labels).reshape(-1).to(logits.device)
        self.fused = is_untouched(logits)
        rows, weight, bias = logits, None, None
        if self.fused and isinstance(logits, DeferredLogits):
            rows, weight, bias = logits.hidden, logits.weight, logits.bias
        if self.scale is not None:
            rows = rows * self.scale
            bias = None if bias is None else bias * self.scale
        head = Head(rows.flatten(0, -2), weight, bias)
        summed = not self.per_token
        if self.objective:
            self.losses, self.metrics = objective_loss(head, target, native, self.objective, self.scored, summed)
        else:
            self.losses = native_loss(head, target, native, summed=summed)[0]
        items = (target != IGNORED).sum() if items_in_batch is None else items_in_batch
        items = items.to(logits.device).clamp(min=1) if isinstance(items, Tensor) else max(items, 1)
        self._value = self.losses.sum() / items
        self._share = (target != IGNORED).sum() / items
        return self._value.clone()  # a model may add to it in place

    def with_share_of_the_rest(self, whole: Tensor) -> Tensor:
        """A model adds its router loss in full to every batch. Each batch of a step must bear only its share."""
        return self._value + (whole - self._value) * self._share
