"""A user's own sampler, as a family like ours."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from transformers import LogitsProcessorList

from sparsetext.common.errors import InputError
from sparsetext.common.user_code import users_mistakes
from sparsetext.decoding.calling import UserSampler, is_processor, value_parameter
from sparsetext.decoding.families import TEMPERATURES, DecoderLike, Family, Spec, Step, Values, chained, family_name
from sparsetext.decoding.history import Context
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.rows import Rows
from sparsetext.decoding.specs import format_number, parse_spec


def family(sampler: Callable | list[Callable], sweep: Iterable[float] | None = None, name: str | None = None) -> Family:
    """A decoder family of your own, which `tune` sweeps and matches and reports draw. Call it for one member.

    With a `sweep` of values, `sampler` takes logits [rows, vocabulary] and a value and returns non-negative weights,
    or takes the value alone and returns a sampler, as the classes of `transformers` logits processors do. Without
    one, it is a sampler with no value, and is swept by temperature. A sampler may also ask, by name, for each row's
    `tokens`, `prompt_length`, `state` and `generator`.
    """
    function = _as_callable(sampler)
    name = name or _name_of(function)
    if sweep is None:
        return Family(name, _CustomRule(function), temperatures=TEMPERATURES, is_custom=True, reads_history=True)
    sweep = list(sweep)
    if not sweep or not all(isinstance(value, int | float) and math.isfinite(value) for value in sweep):
        raise InputError(f"The sweep of {name!r} must list finite numbers, such as [1, 2, 4].")
    whole = all(isinstance(value, int) for value in sweep)
    values = Values(math.isfinite, "a number", format_number(sweep[len(sweep) // 2]), "linear")
    if whole:
        values = values._replace(allows=float.is_integer, wording="a whole number", whole=True)
    if min(sweep) > 0:
        values = values._replace(scale="share" if max(sweep) < 1 else "positive")
    rule = _CustomRule(function, values)
    return Family(name, rule, values, tuple(dict.fromkeys(sweep)), is_custom=True, reads_history=True)


def chain(*steps: DecoderLike, temperature: float | None = None) -> Spec:
    """One decoder that applies specs and samplers of your own from left to right, as `+` does in a spec."""
    specs = [as_spec(step) for step in steps]
    if not specs or any(spec.temperature is not None for spec in specs):
        raise InputError("A chain needs steps, with no @ in them. Pass temperature=0.7, or the step 'temperature:0.7'.")
    joined = [step for spec in specs for step in spec.steps]
    return chained(joined)(None, temperature) if len(joined) > 1 else joined[0].family(joined[0].value, temperature)


def as_family(sampler: Callable | list[Callable]) -> Family:
    return sampler if isinstance(sampler, Family) else family(sampler)


def as_spec(decoder: DecoderLike) -> Spec:
    if isinstance(decoder, str):
        return parse_spec(decoder)
    return decoder if isinstance(decoder, Spec) else as_family(decoder)()


def _as_callable(sampler: Callable | list[Callable]) -> Callable:
    if callable(sampler):
        return sampler
    if isinstance(sampler, list | tuple) and sampler and all(callable(each) and is_processor(each) for each in sampler):
        return LogitsProcessorList(sampler)
    raise InputError(
        f"A sampler must be callable or a list of logits processors, and this {type(sampler).__name__} is neither. "
        "To join other steps, use + in a spec, or sparsetext.chain."
    )


class _CustomRule:
    def __init__(self, function: Callable, values: Values | None = None) -> None:
        self.function = function
        self._values = values
        self._members: dict[float, UserSampler] = {}

    def __call__(self, logits: Logits, value: float, temperature: float, context: Context) -> Rows:
        if value not in self._members:
            with users_mistakes(f"Decoder {context.name!r} failed"):
                self._members[value] = self._member(value)
        return self._members[value](logits, temperature, context)

    def __reduce__(self) -> tuple[type, tuple[Callable, Values | None]]:
        """A copy in another process must find the random generators of that process."""
        return _CustomRule, (self.function, self._values)

    def _member(self, value: float) -> UserSampler:
        if self._values is None:
            return UserSampler(self.function)
        given = int(value) if self._values.whole else value
        if value_parameter(self.function):
            return UserSampler(self.function, given)
        return UserSampler(_as_callable(self.function(given)))


def with_distinct_names(decoders: Sequence[DecoderLike | None]) -> list[DecoderLike | None]:
    """Users' samplers become families. Those that share a name get their settings added to it, or else a number."""
    plain = {id(each): as_family(each) for each in decoders if callable(each)}  # a sampler need not be hashable
    given = [plain.get(id(each), each) for each in decoders]
    specs = [Spec(each) if isinstance(each, Family) else each for each in given]
    steps = [step for spec in specs if isinstance(spec, Spec) for step in spec.steps]
    families = list(dict.fromkeys(step.family for step in steps if step.family.is_custom))
    uses = Counter({family_name(re.split("[:@]", decoder)[0]): 1 for decoder in decoders if isinstance(decoder, str)})
    distinct = {}
    for original in families:
        namesakes = [_settings_of(other) for other in families if other.name == original.name]
        settings = _settings_of(original).items()
        differing = [f"{key}={value}" for key, value in settings if any(other.get(key) != value for other in namesakes)]
        name = f"{original.name}({', '.join(differing)})" if differing else original.name
        uses[name] += 1
        distinct[original] = replace(original, name=f"{name}#{uses[name]}" if uses[name] > 1 else name)

    def renamed(original: Family) -> Family:
        steps = [Step(renamed(family), value) for family, value in original.steps]
        return chained(steps, original.varied_step) if steps else distinct.get(original, original)

    named: list[DecoderLike | None] = [renamed(each) if isinstance(each, Family) else each for each in given]
    return [each._replace(family=renamed(each.family)) if isinstance(each, Spec) else each for each in named]


def _name_of(sampler: Callable) -> str:
    inner = sampler.func if isinstance(sampler, functools.partial) else sampler
    return str(getattr(sampler, "__name__", None) or getattr(inner, "__name__", type(inner).__name__))


def _settings_of(family: Family) -> dict[str, str]:
    """The plain values by which its sampler may differ from others of its kind."""
    sampler = family.rule.function if isinstance(family.rule, _CustomRule) and not family.values else None
    if isinstance(sampler, functools.partial):
        entries = {str(place): value for place, value in enumerate(sampler.args)} | sampler.keywords
    else:
        entries = {key: value for key, value in getattr(sampler, "__dict__", {}).items() if key[0] != "_"}
    return {key: repr(value) for key, value in entries.items() if isinstance(value, int | float | str)}
