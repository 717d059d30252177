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
from sparsetext.models.causal_loss import CausalLoss, next_tokens
from sparsetext.ops.loss import IGNORED
from sparsetext.ops.sweep import Figures, ScoredRows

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
        objective = functools.partial(_with_logged_figures, target.numel())
        loss = CausalLoss(objective, int((target != IGNORED).sum()), per_token=True)
        output, nothing = model.forward_with_native_loss({**kwargs, "causal_loss": loss}), torch.zeros_like(target)
        assert loss.losses is not None
        losses = loss.losses.view(target.shape)  # also as a tensor, where DDP and FSDP can find it
        entropy, is_top1 = (loss.figures.get(name, nothing).view(target.shape) for name in ("entropy", "is_top1"))
        per_token = {"log_probs": _NegatedLosses(losses), "losses": losses, "entropy": entropy, "is_top1": is_top1 > 0}
        return ModelOutput(loss=output.loss, aux_loss=output.get("aux_loss"), label_mask=target != IGNORED, **per_token)

    return forward


def _with_logged_figures(tokens: int, rows: ScoredRows) -> tuple[torch.Tensor, Figures]:
    with torch.no_grad():
        layout, p, _ = rows.solved
        figures = {
            "entropy": layout.sum(torch.special.entr(p)),
            "is_top1": rows.solved.prob(rows.target) == layout.max(p),
        }
        by_token = {
            name: p.new_zeros(tokens).scatter_(0, rows.positions, own[:, 0].to(p)) for name, own in figures.items()
        }
    return rows.losses.sum(), by_token
