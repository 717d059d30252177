"""Keeping the native loss in force under the Trainer and TRL, or refusing where they would compute another.

A trainer tells its model nothing of its settings, so each check goes by how the model is called.
"""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, NoReturn

import torch
from transformers.utils import ModelOutput

from sparsetext.common.errors import InputError
from sparsetext.decoding.logits import Logits
from sparsetext.models.causal_loss import IGNORED, next_tokens
from sparsetext.models.head import logits_at
from sparsetext.ops.distribution import Distribution

_TRL_FLAG = "fused_lm_head"
_OWN_LOSS = (
    "With label smoothing or compute_loss_func, the trainer would bypass the sparse loss. "
    "Set label_smoothing_factor=0, and remove compute_loss_func."
)
_NEEDS_SOFTMAX = (
    "needs log-probabilities, which a sparse model does not have for every token. Run it on the plain model, loaded "
    "with AutoModelForCausalLM and after `del model.config.sparsetext`, and make the result sparse afterwards."
)


def check_call_without_labels(model: Any, kwargs: dict[str, Any]) -> None:
    """The Trainer counts the labels, and then keeps them to itself, only to compute a loss of its own."""
    if model.training and kwargs.get("num_items_in_batch") is not None:
        raise InputError(_OWN_LOSS)


def check_tags(tags: list[str] | str) -> None:
    """Each of TRL's trainers tags the model with its name as it is built."""
    if not isinstance(tags, str) and "trl" in tags and len(tags) > 1 and "sft" not in tags:
        raise InputError(f"TRL's {tags[-1]} trainer {_NEEDS_SOFTMAX}")


def is_trl_forward(forward: Any) -> bool:
    code = getattr(forward, "__code__", None)
    return code is not None and _TRL_FLAG in code.co_varnames


def forward_to_set(model: Any, forward: Any) -> Any:
    """For a library that replaces the model's forward."""
    if (getattr(forward, "__module__", None) or "").startswith("liger_kernel"):
        raise InputError("With the Liger loss, the trainer would bypass the sparse loss. Set use_liger_kernel=False.")
    return MethodType(_in_place_of_trl_forward(forward.__func__), model) if is_trl_forward(forward) else forward


class _NegatedLosses:
    """Stands for log-probabilities only so far as to give the losses back. Any other use would be wrong."""

    def __init__(self, losses: torch.Tensor) -> None:
        self._losses = losses

    def __neg__(self) -> torch.Tensor:
        return self._losses

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"This would bypass the sparse loss. In SFTTrainer, set loss_type='nll'. Any other trainer {_NEEDS_SOFTMAX}"
        )

    __getitem__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __torch_function__: Any = classmethod(_refuse)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and callable(getattr(torch.Tensor, name, None)):
            return self._refuse
        raise AttributeError(name)


def _in_place_of_trl_forward(trl_forward: Callable[..., Any]) -> Callable[..., Any]:
    """TRL's SFTTrainer swaps the model's forward for one that yields softmax log-probabilities, and sums those.

    Answer the same call with each token's own loss instead.
    """

    @functools.wraps(trl_forward)
    def forward(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.pop(_TRL_FLAG, False):
            return type(model).forward(model, *args, **kwargs)
        if model.training and not torch.is_grad_enabled():  # it wants only figures, and has its loss from elsewhere
            raise InputError(f"{_OWN_LOSS} Any trainer but SFTTrainer {_NEEDS_SOFTMAX}")
        target = kwargs["shift_labels"] if "shift_labels" in kwargs else next_tokens(kwargs["labels"])
        kwargs.setdefault("labels", target)
        output, loss = model.forward_with_native_loss(kwargs, per_token=True)
        entropy, is_top1 = _logged_figures(output.logits, target, loss.native)
        losses = loss.report.loss.view(target.shape)  # also as a tensor, where DDP and FSDP can find it
        per_token = {"log_probs": _NegatedLosses(losses), "losses": losses, "entropy": entropy, "is_top1": is_top1}
        return ModelOutput(loss=output.loss, aux_loss=output.get("aux_loss"), label_mask=target != IGNORED, **per_token)

    return forward


@torch.no_grad()
def _logged_figures(
    logits: torch.Tensor, target: torch.Tensor, native: Distribution
) -> tuple[torch.Tensor, torch.Tensor]:
    entropy, is_top1 = torch.zeros_like(target, dtype=torch.float32), torch.zeros_like(target, dtype=torch.bool)
    for row, scored in enumerate(target != IGNORED):
        for positions in scored.nonzero()[:, 0].split(256) if scored.any() else ():
            chunk = Logits(logits_at(logits, row, positions))
            entropy[row, positions] = torch.special.entr(native.probabilities(chunk.values)).sum(-1).float()
            is_top1[row, positions] = chunk.best[:, 0] == target[row, positions]
    return entropy, is_top1
