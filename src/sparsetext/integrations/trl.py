"""Keeping the native loss in force under the Trainer and TRL, or refusing where they would compute another.

A trainer tells its model nothing of its settings, and has no hook for it. So every guard that goes by how a model is
tagged, called or differentiated is here.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from sparsetext.common.errors import InputError
from sparsetext.models.causal_loss import CausalLoss, next_tokens
from sparsetext.ops.loss import IGNORED
from sparsetext.ops.sweep import Metrics, ScoredRows

TRL_KEYWORD = "fused_lm_head"  # with it, TRL's trainers ask a model for each label's log-probability
_OWN_LOSS = (
    "With label smoothing or compute_loss_func, the trainer would bypass the sparse loss. "
    "Set label_smoothing_factor=0, and remove compute_loss_func."
)
_NEEDS_SOFTMAX = (
    "needs log-probabilities, which a sparse model does not have for every token. Call sparsetext.disable(model) "
    "before you build that trainer, and sparsetext.enable(model, ...) when it has finished."
)


def check_call_without_labels(model: nn.Module, kwargs: Mapping[str, object]) -> None:
    """The Trainer counts the labels, and then keeps them to itself, only to compute a loss of its own."""
    if model.training and kwargs.get("num_items_in_batch") is not None:
        raise InputError(_OWN_LOSS)


def check_tags(tags: list[str]) -> None:
    """Each of TRL's trainers tags the model with its name as it is built."""
    if "trl" in tags and len(tags) > 1 and "sft" not in tags:
        raise InputError(f"TRL's {tags[-1]} trainer {_NEEDS_SOFTMAX}")


def check_not_liger(forward: Callable[..., object]) -> None:
    if (getattr(inspect.unwrap(forward), "__module__", None) or "").startswith("liger_kernel"):
        raise InputError("With the Liger loss, the trainer would bypass the sparse loss. Set use_liger_kernel=False.")


def output_for_trl(model: PreTrainedModel, kwargs: dict[str, Any]) -> ModelOutput:
    """SFTTrainer's loss is the negated mean of `log_probs`, so each token's own loss takes that place."""
    check_tags(model.model_tags or [])  # for a model that was enabled after its trainer was built
    if model.training and not torch.is_grad_enabled():  # it wants only metrics, and has its loss from elsewhere
        raise InputError(f"{_OWN_LOSS} Any trainer but SFTTrainer {_NEEDS_SOFTMAX}")
    if model.training and not any(weight.requires_grad for weight in model.parameters()):
        raise InputError("Every weight is frozen, so nothing would train. Open an adapter with sparsetext.load.")
    target = kwargs["shift_labels"] if "shift_labels" in kwargs else next_tokens(kwargs["labels"])
    kwargs.setdefault("labels", target)
    is_scored = target != IGNORED
    loss = CausalLoss(functools.partial(_with_logged_metrics, target.numel()), int(is_scored.sum()), per_token=True)
    output = model.forward_with_native_loss({**kwargs, "causal_loss": loss})
    nothing = torch.zeros_like(target)
    assert loss.losses is not None
    negated = -loss.losses.view(target.shape)
    if negated.requires_grad:
        negated.register_hook(functools.partial(_check_equal_weights, is_scored))
    entropy, is_top1 = (loss.metrics.get(name, nothing).view(target.shape) for name in ("entropy", "is_top1"))
    per_token = {"log_probs": negated, "label_mask": is_scored, "entropy": entropy, "is_top1": is_top1 > 0}
    return ModelOutput(loss=output.loss, aux_loss=output.get("aux_loss"), **per_token)


def _check_equal_weights(is_scored: Tensor, gradient: Tensor) -> None:
    """Only a mean of the losses weighs all tokens alike. Any other use has taken them for log-probabilities."""
    weights = gradient[is_scored.to(gradient.device)]
    if not torch.allclose(weights, weights[:1], atol=0, equal_nan=True):
        raise InputError(
            f"This would bypass the sparse loss. In SFTTrainer, set loss_type='nll'. Any other trainer {_NEEDS_SOFTMAX}"
        )


def _with_logged_metrics(tokens: int, rows: ScoredRows) -> tuple[torch.Tensor, Metrics]:
    with torch.no_grad():
        layout, p, _ = rows.solved
        metrics = {
            "entropy": layout.sum(torch.special.entr(p)),
            "is_top1": rows.solved.prob(rows.target) == layout.max(p),
        }
        by_token = {
            name: p.new_zeros(tokens).scatter_(0, rows.positions, value[:, 0].to(p)) for name, value in metrics.items()
        }
    return rows.losses.sum(), by_token
