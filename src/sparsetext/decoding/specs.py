"""Decoder specs, `step+step@temperature`: parsed, checked and written without loading anything heavy.

A step is `name:value:option=value`, or `FILE.py:NAME:value`.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from urllib.parse import quote, unquote

from sparsetext.common.errors import InputError, naming
from sparsetext.decoding.families import NATIVE, Family, Option, Spec, Step, chained, check_temperature, family_name
from sparsetext.decoding.steps import BUILT_IN

Load = Callable[[str], Family]  # from FILE.py:NAME

# A + ends a step, except as the sign of a number or of its exponent. A path may hold any character.
_FIELDS = r"(?P<fields>(?::(?:[^:+@]|(?<=[:=])\+(?=[\d.])|(?<=[\d.]e)\+(?=\d))*)*)"
_NAMED_STEP = re.compile(rf"(?P<name>[^:+@]*){_FIELDS}", re.IGNORECASE)
_FILE_STEP = re.compile(rf"\s*(?P<name>.+?\.py:\w+)\s*(?=[:+@]|$){_FIELDS}", re.IGNORECASE)


def parse_spec(text: str, load: Load | None = None) -> Spec:
    """Only with `load` may a step name a file."""
    steps, temperature = _parse(text, load)
    with naming(f"Decoder {text!r}"):
        for family, value in steps:
            family(value)
        return Spec(*steps[0], temperature) if len(steps) == 1 else Spec(chained(steps), None, temperature)


def parse_family(text: str, load: Load | None = None) -> Spec:
    """For `tune`, which varies the step that has no value, or else the temperature."""
    steps, temperature = _parse(text, load)
    if len(steps) == 1:
        return Spec(*steps[0], temperature)
    bare = [place for place, (family, value) in enumerate(steps) if family.values and value is None]
    # A native distribution can take its value from the checkpoint.
    varied = [place for place in bare if not steps[place].family.is_native]
    varied = varied or [place for place in bare if not steps[place].family.temperatures]
    with naming(f"Decoder {text!r}"):
        if len(varied) > 1:
            raise InputError("A sweep varies one step. Give a value to the others, as in repetition:1.1+top-p.")
        return Spec(chained(steps, *varied), None, temperature)


def files_in(text: str) -> list[str]:
    """The steps that are FILE.py:NAME. None is loaded."""
    return [match["name"] for match in _split(text)[0] if match.re is _FILE_STEP]


def parse_native_spec(text: str) -> Spec:
    is_named = isinstance(text, str) and family_name(re.split("[:@]", text)[0]) in NATIVE
    if not is_named or not (spec := parse_spec(text)).family.is_native:
        known = " or ".join(family.example for family in NATIVE.values())
        raise InputError(f"A model cannot be trained for {text!r}. Choose {known}; entmax:1 is cross-entropy.")
    return spec


def _split(text: str) -> tuple[list[re.Match[str]], str | None]:
    """The steps, and what follows the @."""
    matches = []
    start = 0
    while True:
        match = _NAMED_STEP.match(text, start)
        assert match
        if family_name(match["name"]) not in BUILT_IN:
            match = _FILE_STEP.match(text, start) or match
        matches.append(match)
        start = match.end() + 1
        if not text.startswith("+", match.end()):
            return matches, text[start:] if start <= len(text) else None


def _parse(text: str, load: Load | None) -> tuple[list[Step], float | None]:
    matches, after_at = _split(text)
    steps = []
    for match in matches:
        family = load(match["name"]) if load and match.re is _FILE_STEP else BUILT_IN.get(family_name(match["name"]))
        if family is None:
            known = ", ".join(each.example for each in BUILT_IN.values())
            raise InputError(
                f"Unknown decoder {match[0] or text!r}. Write name[:value][@temperature], or chain several with +, "
                f"such as: {known}."
            )
        with naming(f"Decoder {text!r}"):
            steps.append(_step(family, match["fields"].split(":")[1:]))
    with naming(f"Decoder {text!r}"):
        if after_at is None:
            return steps, None
        if math.isnan(_number(after_at)) and "+" in after_at:
            raise InputError("@ goes at the end, and divides the logits first. Elsewhere, write temperature:0.7.")
        return steps, check_temperature(_number(after_at), steps[-1].family.example)


def _step(family: Family, fields: list[str]) -> Step:
    value = _number(fields.pop(0)) if fields and "=" not in fields[0] else None
    if value is not None:
        family(value)
    options = {option.name: option for option in family.options}
    for field in fields:
        typed_name, has_value, typed = field.partition("=")
        option = options.get(family_name(typed_name))
        if not option or not has_value:
            known = f"{', '.join(options)}, each as :name=value" if options else "none"
            raise InputError(f"{family.name} has no option {field!r}. It has {known}.")
        if option.chosen is not None:
            raise InputError(f"It sets {option.name} twice. Keep one.")
        options[option.name] = option._replace(chosen=_option_value(option, typed))
    return Step(replace(family, options=tuple(options.values())), value)


def _option_value(option: Option, typed: str) -> float | str:
    if option.values is None:
        return unquote(typed)
    if not option.values.allows(_number(typed)):
        raise InputError(f"{option.name} needs {option.values.wording}, as in {option.name}={option.values.example}.")
    return _number(typed)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def format_steps(steps: Iterable[Step]) -> str:
    """As they would be typed, without the options that have their defaults."""
    texts = []
    for family, value in steps:
        fields = [family.name, format_number(value)] if family.values and value is not None else [family.name]
        for name, default, _, chosen in family.options:
            if chosen is not None and chosen != default:
                fields.append(f"{name}={quote(chosen, safe='') if isinstance(chosen, str) else format_number(chosen)}")
        texts.append(":".join(fields))
    return "+".join(texts)


def format_number(value: float) -> str:
    """The shortest text that reads back as the same number: 50, 0.9, 3e-4."""
    if 0 < value < 1e-3:
        digits = next(digits for digits in range(17) if float(f"{value:.{digits}e}") == value)
        return re.sub("e-0", "e-", f"{value:.{digits}e}")
    return repr(float(value)).removesuffix(".0")
