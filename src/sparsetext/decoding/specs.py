"""Decoder specs, `name[:value][@temperature]`: parsed and checked without loading anything heavy."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from sparsetext.common.errors import InputError


class _Values(NamedTuple):
    allows: Callable[[float], bool]
    wording: str
    example: str


_SHARE = _Values(lambda value: 0 < value <= 1, "a share above 0 and at most 1", "0.9")
_CUTOFF = _Values(lambda value: 0 < value < 1, "a probability between 0 and 1", "3e-4")
FAMILIES: dict[str, _Values | None] = {
    "entmax": _Values(lambda value: value >= 1, "an alpha of at least 1", "1.2"),
    "softmax": None,
    "greedy": None,
    "top-k": _Values(lambda value: value >= 1 and value.is_integer(), "a whole number of at least 1", "50"),
    "top-p": _SHARE,
    "min-p": _Values(lambda value: 0 <= value <= 1, "a ratio from 0 to 1", "0.05"),
    "typical": _SHARE,
    "epsilon": _CUTOFF,
    "eta": _CUTOFF,
}


class Spec(NamedTuple):
    family: str
    value: float | None = None
    temperature: float | None = None


def parse_spec(text: str) -> Spec:
    rule, has_temperature, temperature_text = text.partition("@")
    name, has_value, value_text = rule.partition(":")
    family = name.strip().lower().replace("_", "-")
    if family not in FAMILIES:
        known = ", ".join(f"{name}:{values.example}" if values else name for name, values in FAMILIES.items())
        raise InputError(f"Unknown decoder {text!r}. Write name[:value][@temperature], such as: {known}.")
    values = FAMILIES[family]
    value = _number(value_text) if has_value else None
    if values is None and has_value:
        raise InputError(f"Decoder {text!r}: {family} takes no value. For a temperature, write {family}@0.9.")
    if values and not (family == "entmax" if value is None else values.allows(value)):
        raise InputError(f"Decoder {text!r}: {family} needs {values.wording}, as in {family}:{values.example}.")
    temperature = _number(temperature_text) if has_temperature else None
    if temperature is not None and not 1e-6 <= temperature <= 1e6:
        raise InputError(f"Decoder {text!r}: the temperature must be a number from 1e-6 to 1e6, as in {rule}@0.9.")
    return Spec(family, value, temperature)


def format_number(value: float) -> str:
    """The shortest text that reads back as the same number: 50, 0.9, 3e-4."""
    if 0 < value < 1e-3:
        digits = next(digits for digits in range(17) if float(f"{value:.{digits}e}") == value)
        return re.sub("e-0", "e-", f"{value:.{digits}e}")
    return repr(float(value)).removesuffix(".0")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
