"""Decoder specs, `name[:value][@temperature]`: parsed and checked without loading anything heavy."""

import math
import re
from typing import NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.decoding.families import FAMILIES, NATIVE, Family, family_name


class Spec(NamedTuple):
    family: Family
    value: float | None = None
    temperature: float | None = None


def parse_spec(text: str) -> Spec:
    rule, has_temperature, temperature_text = text.partition("@")
    name, has_value, value_text = rule.partition(":")
    family = FAMILIES.get(family_name(name))
    if family is None:
        known = ", ".join(family.example for family in FAMILIES.values())
        raise InputError(f"Unknown decoder {text!r}. Write name[:value][@temperature], such as: {known}.")
    name, values = family.name, family.values
    value = _number(value_text) if has_value else None
    if values is None and has_value:
        raise InputError(f"Decoder {text!r}: {name} takes no value. For a temperature, write {name}@0.9.")
    if values and not (family.home if value is None else values.allows(value)):
        raise InputError(f"Decoder {text!r}: {name} needs {values.wording}, as in {family.example}.")
    temperature = _number(temperature_text) if has_temperature else None
    if temperature is not None and not 1e-6 <= temperature <= 1e6:
        raise InputError(f"Decoder {text!r}: the temperature must be a number from 1e-6 to 1e6, as in {rule}@0.9.")
    return Spec(family, value, temperature)


def parse_native_spec(text: str) -> Spec:
    if not isinstance(text, str) or family_name(re.split("[:@]", text)[0]) not in NATIVE:
        known = " or ".join(family.example for family in NATIVE.values())
        raise InputError(f"A model cannot be trained for {text!r}. Choose {known}; entmax:1 is cross-entropy.")
    return parse_spec(text)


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
