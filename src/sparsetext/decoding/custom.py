"""A user's own sampler, as a family like ours."""

import functools
import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList

from sparsetext.common.errors import InputError
from sparsetext.decoding.families import TEMPERATURES, DecoderLike, Family, Spec, Values, family_name
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.specs import format_number


def family(sampler: Callable, sweep: Iterable[float] | None = None, name: str | None = None) -> Family:
    """A decoder family of your own, which `tune` sweeps and matches and reports draw. Call it for one member.

    With a `sweep` of values, `sampler` takes logits [rows, vocabulary] and a value and returns non-negative weights,
    or takes the value alone and returns a sampler, as the classes of `transformers` logits processors do. Without
    one, it is a sampler with no value, and is swept by temperature.
    """
    if not callable(sampler):
        raise InputError(f"A sampler must be callable, and a {type(sampler).__name__} is not.")
    name = name or _name_of(sampler)
    if sweep is None:
        return Family(name, _CustomRule(name, lambda _: sampler), temperatures=TEMPERATURES, is_custom=True)
    sweep = list(sweep)
    if not sweep or not all(isinstance(value, int | float) and math.isfinite(value) for value in sweep):
        raise InputError(f"The sweep of {name!r} must list finite numbers, such as [1, 2, 4].")
    whole = all(isinstance(value, int) for value in sweep)
    takes_logits = not inspect.isclass(sampler) and len(_positional(sampler)) > 1

    def member(value: float) -> Callable:
        given = int(value) if whole else value
        return (lambda logits: sampler(logits, given)) if takes_logits else sampler(given)

    values = Values(math.isfinite, "a number", format_number(sweep[len(sweep) // 2]), "linear")
    if whole:
        values = values._replace(allows=float.is_integer, wording="a whole number", whole=True)
    if min(sweep) > 0:
        values = values._replace(scale="share" if max(sweep) < 1 else "positive")
    return Family(name, _CustomRule(name, member), values, tuple(dict.fromkeys(sweep)), is_custom=True)


def as_family(sampler: Callable) -> Family:
    return sampler if isinstance(sampler, Family) else family(sampler)


def renamed(original: Family, name: str) -> Family:
    rule = _CustomRule(name, original.rule.member) if isinstance(original.rule, _CustomRule) else original.rule
    return replace(original, name=name, rule=rule)


def with_distinct_names(decoders: Sequence[DecoderLike | None]) -> list[DecoderLike | None]:
    """Users' samplers become families. Those that share a name get their settings added to it, or else a number."""
    origins = [decoder.family if isinstance(decoder, Spec) else decoder for decoder in decoders]
    samplers = {id(origin): origin for origin in origins if callable(origin)}  # a sampler need not be hashable
    families = {key: as_family(sampler) for key, sampler in samplers.items()}
    uses = Counter({family_name(re.split("[:@]", decoder)[0]): 1 for decoder in decoders if isinstance(decoder, str)})
    distinct = {}
    for key, original in families.items():
        namesakes = [_settings_of(samplers[other]) for other in families if families[other].name == original.name]
        settings = {} if isinstance(samplers[key], Family) else _settings_of(samplers[key])
        differing = [f"{k}={v}" for k, v in settings.items() if any(other.get(k) != v for other in namesakes)]
        name = f"{original.name}({', '.join(differing)})" if differing else original.name
        uses[name] += 1
        name += f"#{uses[name]}" if uses[name] > 1 else ""
        distinct[key] = original if name == original.name else renamed(original, name)
    return [
        each._replace(family=distinct[id(each.family)]) if isinstance(each, Spec) else distinct.get(id(each), each)
        for each in decoders
    ]


def _name_of(sampler: Callable) -> str:
    inner = sampler.func if isinstance(sampler, functools.partial) else sampler
    return str(getattr(sampler, "__name__", None) or getattr(inner, "__name__", type(inner).__name__))


def _settings_of(sampler: Callable) -> dict[str, str]:
    """The plain values by which it may differ from others of its kind."""
    if isinstance(sampler, functools.partial):
        entries = {str(place): value for place, value in enumerate(sampler.args)} | sampler.keywords
    else:
        entries = {key: value for key, value in getattr(sampler, "__dict__", {}).items() if key[0] != "_"}
    return {key: repr(value) for key, value in entries.items() if isinstance(value, int | float | str)}


def _positional(function: Callable) -> list[inspect.Parameter]:
    called = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        parameters = inspect.signature(called).parameters
    except ValueError:  # as for PyTorch's built-in functions
        return []
    return [p for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _is_processor(sampler: Callable) -> bool:
    names = [parameter.name for parameter in _positional(sampler)]
    return isinstance(sampler, LogitsProcessor | LogitsProcessorList) or names[:1] == ["input_ids"]


class _CustomRule:
    def __init__(self, name: str, member: Callable[[float], Callable]) -> None:
        self.name = name
        self.member = functools.cache(member)

    def __call__(self, logits: Logits, value: float, temperature: float) -> Tensor:
        sampler = self.member(value)
        scores = logits.values / temperature  # a copy, which the sampler may change
        weights = self._processed(sampler, logits, scores) if _is_processor(sampler) else sampler(scores)
        self._check_shape(weights, scores)
        weights = weights.detach().to(scores)
        totals = weights.sum(-1, keepdim=True)
        least = weights.min()
        for wrong, fault in (
            (least.isnan(), "NaN"),
            (least < 0, "negative weights. It must return probabilities, not logits"),
            (totals.isinf().any(), "infinite weights"),
            ((totals == 0).any(), "a row of only zeros. Always keep the best token"),
        ):
            if wrong:
                raise InputError(f"Decoder {self.name!r} returned {fault}.")
        return weights / totals

    def _processed(self, processor: Callable, logits: Logits, scores: Tensor) -> Tensor:
        """Row by row, as each has a context of its own length, and padding would count as text."""
        rows = []
        for place, row in enumerate(scores.split(1)):
            rows.append(processor(torch.tensor([logits.context_of(place)], dtype=torch.int64, device=row.device), row))
            self._check_shape(rows[-1], row)
        joined = torch.cat(rows)
        return joined.softmax(-1).masked_fill_(joined.isneginf(), 0)

    def _check_shape(self, result: object, scores: Tensor) -> None:
        if not isinstance(result, Tensor) or result.shape != scores.shape:
            given = f"shape {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
            raise InputError(f"Decoder {self.name!r} returned {given}, not a tensor of shape {list(scores.shape)}.")
