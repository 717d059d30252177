"""Keeping the sparse loss in force under trainers that would compute a loss of their own."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from transformers.utils import ModelOutput

from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import resolve
from sparsetext.decoding.logits import Logits
from sparsetext.models.causal_loss import IGNORED, next_tokens
from sparsetext.models.head import logits_at
from sparsetext.ops.distribution import Distribution

_TRL_FLAG = "fused_lm_head"


def refuse_bypass() -> None:
    """Raise if the calling Trainer is set to ignore the model's loss. It tells the model nothing, so look it up."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "compute_loss":
        frame = frame.f_back
    trainer = frame.f_locals.get("self") if frame else None
    args = getattr(trainer, "args", None)
    for in_use, setting, fix in (
        (getattr(args, "label_smoothing_factor", 0), "label smoothing", "Set label_smoothing_factor=0"),
        (getattr(trainer, "compute_loss_func", None), "compute_loss_func", "Remove it"),
        (getattr(args, "use_liger_kernel", False), "the Liger loss", "Set use_liger_kernel=False"),
        (getattr(args, "loss_type", None) in ("dft", "chunked_nll"), "this loss_type", "Set loss_type='nll'"),
    ):
        if in_use:
            raise InputError(f"With {setting}, the trainer would bypass the sparse loss. {fix}.")


def is_trl_forward(forward: Any) -> bool:
    code = getattr(forward, "__code__", None)
    return code is not None and _TRL_FLAG in code.co_varnames


def in_place_of_trl_forward(trl_forward: Callable[..., Any]) -> Callable[..., Any]:
    """TRL's SFTTrainer swaps the model's forward for one that yields softmax log-probabilities, and sums those.

    Answer the same call with each token's negated loss instead.
    """

    @functools.wraps(trl_forward)
    def forward(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.pop(_TRL_FLAG, False):
            return type(model).forward(model, *args, **kwargs)
        target = kwargs["shift_labels"] if "shift_labels" in kwargs else next_tokens(kwargs["labels"])
        kwargs.setdefault("labels", target)
        output, loss = model.forward_with_native_loss(kwargs, per_token=True)
        entropy, is_top1 = _logged_figures(output.logits, target, loss.native)
        per_token = {"log_probs": -loss.report.loss.view(target.shape), "entropy": entropy, "is_top1": is_top1}
        return ModelOutput(loss=output.loss, aux_loss=output.get("aux_loss"), label_mask=target != IGNORED, **per_token)

    return forward


@torch.no_grad()
def _logged_figures(
    logits: torch.Tensor, target: torch.Tensor, native: Distribution
) -> tuple[torch.Tensor, torch.Tensor]:
    entropy, is_top1 = torch.zeros_like(target, dtype=torch.float32), torch.zeros_like(target, dtype=torch.bool)
    decoder = resolve(None, native)
    for row, scored in enumerate(target != IGNORED):
        for positions in scored.nonzero()[:, 0].split(256) if scored.any() else ():
            chunk = Logits(logits_at(logits, row, positions))
            entropy[row, positions] = torch.special.entr(decoder(chunk)).sum(-1).float()
            is_top1[row, positions] = chunk.best[:, 0] == target[row, positions]
    return entropy, is_top1
