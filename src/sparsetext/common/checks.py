"""Checks on plain values that every layer shares. Nothing heavy is imported, so bad flags fail at once."""

import math
import re
import sys

from sparsetext.common.errors import InputError

DEFAULT_ALPHA = 1.2
DEFAULT_FLOOR = 2e-5
# Far above real use. They turn a slip of the finger into a message, and not into a machine out of memory.
LIMITS = {"samples": 10**6, "lora_rank": 4096, "beams": 256}


def check_alpha(alpha: float) -> float:
    if not alpha >= 1:
        raise InputError(f"alpha must be at least 1 (1 is softmax, 2 is sparsemax), not {alpha}. Try {DEFAULT_ALPHA}.")
    return float(alpha)


def check_finite_value(value: float) -> float:
    """The loss of argmax, entmax at an infinite alpha, has no best temperature, and JSON has no infinity."""
    if value == math.inf:
        raise InputError(f"A model's alpha must be finite. Try {DEFAULT_ALPHA}, or decode with 'greedy'.")
    return float(value)


def check_model_alpha(alpha: float) -> float:
    return check_finite_value(check_alpha(alpha))


def check_floor(floor: float) -> float:
    if getattr(floor, "requires_grad", False) or getattr(floor, "ndim", 0):
        raise InputError("The floor is one value for all rows, and takes no gradient. Pass a plain number.")
    if not 0 <= floor < 1:
        raise InputError(f"floor must be at least 0 (which is softmax) and below 1, not {floor}. Try 2e-5.")
    return float(floor)


def check_positive(**values: float | None) -> None:
    for name, value in values.items():
        limit = LIMITS.get(name, sys.maxsize)
        if isinstance(value, int) and value > limit:
            raise InputError(f"{name.replace('_', ' ')} can be at most {limit:,}, not {value:,}.")
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name.replace('_', ' ')} must be a finite number above 0, not {value}.")


def check_seed(seed: int | None) -> None:
    if seed is not None and not 0 <= seed < 2**32:
        raise InputError(f"The seed must be a whole number from 0 to {2**32 - 1}, not {seed}.")


def check_epsilon(epsilon: float | None) -> None:
    if epsilon is not None and not 0 <= epsilon < math.inf:
        raise InputError(f"epsilon must be a finite number of at least 0, not {epsilon}. Leave it out for the best.")


def check_unicode(text: str) -> None:
    if re.search("[\ud800-\udfff]", text):
        raise InputError("The prompt is not valid Unicode. Check that your terminal uses UTF-8.")
