"""Calling a user's sampler with what it asks for, so that no sample depends on another."""

import functools
import inspect
from collections.abc import Callable

import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList

from sparsetext.common.errors import InputError
from sparsetext.common.user_code import users_mistakes
from sparsetext.decoding.dice import Die, borrowed, dice_of, seed_all
from sparsetext.decoding.history import Context, ThrowsDice, private_copy
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.rows import Rows

# What a sampler may ask for by name, from the context of its rows and their device.
_ASKED: dict[str, Callable[[Context, torch.device], object]] = {
    "tokens": lambda context, _: [history.tokens for history in context.histories],
    "prompt_length": lambda context, _: [len(history.prompt) for history in context.histories],
    "state": lambda context, _: [state.setdefault("user", {}) for state in context.states],
    "generator": lambda context, _: [torch.Generator().manual_seed(seed) for seed in context.seeds],
    "input_ids": lambda context, device: torch.tensor([context.histories[0].tokens], dtype=torch.int64, device=device),
}
_ASKED_ROW_BY_ROW = {"state", "generator", "input_ids"}
_FORM = "def mine(logits, *, tokens, prompt_length, state, generator)"


def is_processor(sampler: Callable) -> bool:
    names = [parameter.name for parameter in _parameters(sampler)]
    return isinstance(sampler, LogitsProcessor | LogitsProcessorList) or names[:1] == ["input_ids"]


def value_parameter(sampler: Callable) -> inspect.Parameter | None:
    """Where a family's function takes its value: the first place after the logits that asks for nothing else."""
    others = (each for each in _after_the_logits(sampler) if not _is_asked(each) and each.kind != each.KEYWORD_ONLY)
    return None if inspect.isclass(sampler) else next(others, None)


def _parameters(sampler: Callable) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(sampler.forward if isinstance(sampler, torch.nn.Module) else sampler)
    except ValueError:  # as for PyTorch's built-in functions
        return []
    return [each for each in signature.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _after_the_logits(sampler: Callable) -> list[inspect.Parameter]:
    return _parameters(sampler)[2 if is_processor(sampler) else 1 :]


def _is_asked(parameter: inspect.Parameter) -> bool:
    return parameter.name in _ASKED and (parameter.default is parameter.empty or parameter.default is None)


class UserSampler:
    """A function sees the whole batch, unless it has a state or throws dice. An object is copied for each sample."""

    def __init__(self, sampler: Callable, value: float | None = None) -> None:
        self._sampler = sampler
        self._dice: dict[torch.device, list[Die]] = {}
        self._is_processor = is_processor(sampler)
        self._is_object = not (inspect.isfunction(sampler) or isinstance(sampler, functools.partial))
        parameters = _after_the_logits(sampler)
        self._asked = [each.name for each in parameters if _is_asked(each)]
        self._row_by_row = self._is_processor or self._is_object or not _ASKED_ROW_BY_ROW.isdisjoint(self._asked)
        takes_value = None if value is None else value_parameter(sampler)
        self._value = {takes_value.name: value} if takes_value else {}
        self._unknown = [p.name for p in parameters if p.default is p.empty and not _is_asked(p) and p != takes_value]

    def __call__(self, logits: Logits, temperature: float, context: Context) -> Rows:
        if self._unknown:
            raise InputError(
                f"Decoder {context.name!r} takes `{self._unknown[0]}`, which nothing gives it. Write `{_FORM}`, with "
                "the keywords that it needs. For a value to vary, wrap it in sparsetext.family(mine, sweep=[...])."
            )
        result = self._results(logits, temperature, context).detach().to(logits.values)
        if not self._is_processor:
            return Rows(_normalised(result, context.name))
        return Rows(_normalised(result.softmax(-1).masked_fill_(result.isneginf(), 0), context.name), scores=result)

    def _results(self, logits: Logits, temperature: float, context: Context) -> Tensor:
        """The sampler may change what it is given, so it gets the copy that dividing makes."""
        device = logits.values.device
        if device not in self._dice:
            self._dice[device] = dice_of(self._sampler, device)
        with borrowed(self._dice[device]) as were_thrown:
            if not self._row_by_row:
                result = self._call(logits.values / temperature, context)
                if not were_thrown():
                    return result
                self._row_by_row = True
            rows = []
            for scores, history in zip((logits.values / temperature).split(1), context.histories, strict=True):
                of_row = context._replace(histories=[history])
                if of_row.has_dice:
                    seed_all(self._dice[device], of_row.seeds[0])
                rows.append(self._call(scores, of_row))
            if not context.has_dice and were_thrown():
                raise ThrowsDice(context.name)
            return torch.cat(rows)

    def _call(self, scores: Tensor, context: Context) -> Tensor:
        sampler = self._sampler
        if self._is_object:
            (state,) = context.states
            if "copy" not in state:
                state["copy"] = private_copy(sampler)
            sampler = state["copy"]
        arguments = [_ASKED["input_ids"](context, scores.device), scores] if self._is_processor else [scores]
        asked = {key: _ASKED[key](context, scores.device) for key in self._asked}
        with users_mistakes(f"Decoder {context.name!r} failed"):
            result = sampler(*arguments, **self._value, **asked)
        if not isinstance(result, Tensor) or result.shape != scores.shape:
            given = f"shape {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
            raise InputError(f"Decoder {context.name!r} returned {given}, not a tensor of shape {list(scores.shape)}.")
        return result


def _normalised(weights: Tensor, name: str) -> Tensor:
    totals = weights.sum(-1, keepdim=True)
    least = weights.min()
    for is_wrong, fault in (
        (least.isnan(), "NaN"),
        (least < 0, "negative weights. It must return probabilities, not logits: end with `return logits.softmax(-1)`"),
        (totals.isinf().any(), "infinite weights"),
        ((totals == 0).any(), "a row of only zeros. Always keep the best token"),
    ):
        if is_wrong:
            raise InputError(f"Decoder {name!r} returned {fault}.")
    return weights / totals
