"""A user's own sampler, as a family like ours."""

import functools
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList

from sparsetext.common.errors import InputError
from sparsetext.decoding.families import TEMPERATURES, Family, Spec, Values, family_name
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.specs import format_number


def family(sampler: Callable[..., Any], sweep: Iterable[float] | None = None, name: str | None = None) -> Family:
    """A decoder family of your own, which `tune` sweeps and matches and reports draw. Call it for one member.

    With a `sweep` of values, `sampler` takes logits [rows, vocabulary] and a value and returns non-negative weights,
    or takes the value alone and returns a sampler, as the classes of `transformers` logits processors do. Without
    one, it is a sampler with no value, and is swept by temperature.
    """
    if not callable(sampler):
        raise InputError(f"A sampler must be callable, and a {type(sampler).__name__} is not.")
    name = name or _name_of(sampler)
    if sweep is None:
        return Family(name, _OwnRule(name, lambda _: sampler), temperatures=TEMPERATURES, is_custom=True)
    listed = list(sweep)
    if not listed or not all(isinstance(value, int | float) and math.isfinite(value) for value in listed):
        raise InputError(f"The sweep of {name!r} must list finite numbers, such as [1, 2, 4].")
    whole = all(isinstance(value, int) for value in listed)
    takes_logits = not inspect.isclass(sampler) and len(_positional(sampler)) > 1

    def member(value: float) -> Callable[..., Any]:
        given = int(value) if whole else value
        return (lambda logits: sampler(logits, given)) if takes_logits else sampler(given)

    values = Values(
        (lambda value: value.is_integer()) if whole else math.isfinite,
        "a whole number" if whole else "a number",
        format_number(listed[len(listed) // 2]),
        "linear" if min(listed) <= 0 else "share" if max(listed) < 1 else "positive",
        whole,
    )
    return Family(name, _OwnRule(name, member), values, tuple(dict.fromkeys(listed)), is_custom=True)


def as_family(sampler: Any) -> Family:
    return sampler if isinstance(sampler, Family) else family(sampler)


def renamed(original: Family, name: str) -> Family:
    rule = _OwnRule(name, original.rule.member) if isinstance(original.rule, _OwnRule) else original.rule
    return replace(original, name=name, rule=rule)


def with_distinct_names(given: Sequence[Any]) -> list[Any]:
    """Own samplers become families. Those of one name are told apart by their settings, or else by a number."""

    def origin(item: Any) -> Any:
        return item.family if isinstance(item, Spec) else item

    samplers = {id(origin(item)): origin(item) for item in given if callable(origin(item))}
    families = {key: as_family(sampler) for key, sampler in samplers.items()}
    built_in = {family_name(item.partition("@")[0].partition(":")[0]) for item in given if isinstance(item, str)}
    taken = Counter(built_in)
    named = {}
    for key, found in families.items():
        namesakes = [_settings_of(samplers[other]) for other in families if families[other].name == found.name]
        settings = {} if isinstance(samplers[key], Family) else _settings_of(samplers[key])
        telling = [f"{k}={value}" for k, value in settings.items() if any(other.get(k) != value for other in namesakes)]
        name = f"{found.name}({', '.join(telling)})" if telling else found.name
        taken[name] += 1
        name += f"#{taken[name]}" if taken[name] > 1 else ""
        named[key] = found if name == found.name else renamed(found, name)
    return [
        item._replace(family=named[id(item.family)]) if isinstance(item, Spec) else named.get(id(item), item)
        for item in given
    ]


def _name_of(sampler: Any) -> str:
    inner = sampler.func if isinstance(sampler, functools.partial) else sampler
    return str(getattr(sampler, "__name__", None) or getattr(inner, "__name__", type(inner).__name__))


def _settings_of(sampler: Any) -> dict[str, str]:
    """The plain values by which it may differ from others of its kind."""
    if isinstance(sampler, functools.partial):
        entries = {str(place): value for place, value in enumerate(sampler.args)} | sampler.keywords
    else:
        entries = {key: value for key, value in getattr(sampler, "__dict__", {}).items() if key[0] != "_"}
    return {key: repr(value) for key, value in entries.items() if isinstance(value, int | float | str)}


def _positional(function: Any) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(
            function.forward if isinstance(function, torch.nn.Module) else function
        ).parameters
    except ValueError:  # as for PyTorch's built-in functions
        return []
    return [p for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _is_processor(sampler: Any) -> bool:
    names = [parameter.name for parameter in _positional(sampler)]
    return isinstance(sampler, LogitsProcessor | LogitsProcessorList) or names[:1] == ["input_ids"]


class _OwnRule:
    def __init__(self, name: str, member: Callable[[float], Any]) -> None:
        self.name, self.member = name, functools.cache(member)

    def __call__(self, logits: Logits, value: float, temperature: float) -> Tensor:
        sampler, scores = self.member(value), logits.values / temperature  # a copy, which the sampler may change
        weights = self._processed(sampler, logits, scores) if _is_processor(sampler) else sampler(scores)
        self._check_shape(weights, scores)
        weights = weights.detach().to(scores)
        totals, least = weights.sum(-1, keepdim=True), weights.min()
        for wrong, fault in (
            (least.isnan(), "NaN"),
            (least < 0, "negative weights. It must return probabilities, not logits"),
            (totals.isinf().any(), "infinite weights"),
            ((totals == 0).any(), "a row of only zeros. Always keep the best token"),
        ):
            if wrong:
                raise InputError(f"Decoder {self.name!r} returned {fault}.")
        return weights / totals

    def _processed(self, processor: Any, logits: Logits, scores: Tensor) -> Tensor:
        """Row by row, as each has a context of its own length, and padding would count as text."""
        rows = []
        for row, own in enumerate(scores.split(1)):
            processed = processor(torch.tensor([logits.context_of(row)], dtype=torch.int64, device=own.device), own)
            self._check_shape(processed, own)
            rows.append(processed)
        joined = torch.cat(rows)
        return joined.softmax(-1).masked_fill_(joined.isneginf(), 0)

    def _check_shape(self, result: Any, scores: Tensor) -> None:
        if not isinstance(result, Tensor) or result.shape != scores.shape:
            found = f"shape {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
            raise InputError(f"Decoder {self.name!r} returned {found}, not a tensor of shape {list(scores.shape)}.")
