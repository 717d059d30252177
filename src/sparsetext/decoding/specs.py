"""Decoder specs, `name[:value][@temperature]`: parsed and checked without loading anything heavy."""

import math
import re

from sparsetext.common.errors import InputError
from sparsetext.decoding.families import FAMILIES, NATIVE, Family, Spec, family_name


def parse_spec(text: str) -> Spec:
    name = re.split("[:@]", text)[0]
    if family_name(name) not in FAMILIES:
        known = ", ".join(family.example for family in FAMILIES.values())
        raise InputError(f"Unknown decoder {text!r}. Write name[:value][@temperature], such as: {known}.")
    return member_of(FAMILIES[family_name(name)], text[len(name) :], text)


def member_of(family: Family, settings: str, typed: str) -> Spec:
    """`settings` is the part of a spec after the name."""
    value, has_temperature, temperature = settings.partition("@")
    try:
        return family(_number(value[1:]) if value else None, _number(temperature) if has_temperature else None)
    except InputError as error:
        raise InputError(f"Decoder {typed!r}: {error}") from None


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
