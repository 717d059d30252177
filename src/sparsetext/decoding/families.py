"""Every decoder family, as one record each. Nothing heavy is imported, so help and bad flags answer at once."""

import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sparsetext.common.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from sparsetext.decoding.logits import Logits
    from sparsetext.decoding.rows import Rows
    from sparsetext.ops.distribution import Distribution

# From (logits, the family's value, a temperature) to probabilities, [rows, vocabulary], or to a view of them.
Rule = Callable[["Logits", Any, float], "Tensor | Rows"]

# For a rule with no value to vary, so that `tune` can still move its support.
TEMPERATURES = (0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0, 3.0)
_MIROSTAT_RATE = 0.1


class Values(NamedTuple):
    allows: Callable[[float], bool]
    wording: str
    example: str
    # The scale on which `tune` steps between them. A "support" is itself the number of tokens kept.
    scale: Literal["share", "positive", "linear", "support"] = "share"
    whole: bool = False


class Feedback(NamedTuple):
    """Of a sampler with a state. Its rule gets each row's state, [rows, 1], in place of the value."""

    start: Callable[[float], float]  # from the value
    update: Callable[[float, float, float], float]  # from (the state, the value, the drawn token's log-probability)


@dataclass(frozen=True)
class Family:
    name: str
    rule: Rule | None = None  # a native distribution is its own
    values: Values | None = None
    sweep: tuple[float, ...] = ()  # the values that `tune` tries, from the narrowest support to the widest
    temperatures: tuple[float, ...] = ()  # if given, each value is a curve of its own, swept by these
    distribution_path: str | None = None  # the class of a distribution that a model can be trained for
    has_fixed_support: bool = False
    feedback: Feedback | None = None
    is_custom: bool = False  # a user's, of which only the values within its sweep are known to work

    @property
    def is_native(self) -> bool:
        """Whether a model can be trained for it."""
        return self.distribution_path is not None

    @property
    def distribution(self) -> "type[Distribution] | None":
        return pkgutil.resolve_name(self.distribution_path) if self.distribution_path else None

    @property
    def example(self) -> str:
        return f"{self.name}:{self.values.example}" if self.values else self.name

    def __call__(self, value: float | None = None, temperature: float | None = None) -> "Spec":
        """One member of the family, to pass wherever a decoder goes."""
        name, values = self.name, self.values
        if values is None and value is not None:
            raise InputError(f"{name} takes no value. For a temperature, write {name}@0.9.")
        if values and not (self.is_native if value is None else values.allows(float(value))):
            raise InputError(f"{name} needs {values.wording}, as in {self.example}.")
        if temperature is not None and not 1e-6 <= temperature <= 1e6:
            raise InputError(f"The temperature must be a number from 1e-6 to 1e6, as in {self.example}@0.9.")
        return Spec(self, value, temperature)


class Spec(NamedTuple):
    family: Family
    value: float | None = None
    temperature: float | None = None


# A spec; a member of a family; a function from logits [rows, vocabulary] to weights; or a logits processor.
DecoderLike = str | Spec | Callable[..., Any]


def _truncation(rule: str) -> Rule:
    return lambda logits, value, temperature: logits.truncated(rule, value, temperature)


_SHARE = Values(lambda value: 0 < value <= 1, "a share above 0 and at most 1", "0.9")
_CUTOFF = Values(lambda value: 0 < value < 1, "a probability between 0 and 1", "3e-4")

_BUILT_IN = (
    Family(
        "entmax",
        values=Values(lambda value: value >= 1, "an alpha of at least 1", "1.2", "positive"),
        sweep=(2.0, 1.5, 1.3, 1.2, 1.1),
        temperatures=(0.4, 0.55, 0.7, 0.8, 0.9, 1, 1.1, 1.25),  # times the calibrated one
        distribution_path="sparsetext.ops.entmax:Entmax",
    ),
    Family(
        "floormax",
        values=Values(lambda value: 0 <= value < 1, "a floor of at least 0 and below 1", "2e-5"),
        sweep=(0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 2e-5, 2e-6),
        distribution_path="sparsetext.ops.floormax:Floormax",
    ),
    Family(
        "softmax",
        lambda logits, _, temperature: logits.softmax(temperature),
        temperatures=(0.5, 0.7, 0.8, 0.9, 0.95, 1.0, 1.05, 1.1, 1.25),
        has_fixed_support=True,
    ),
    Family("greedy", lambda logits, *_: logits.only_the_best(), has_fixed_support=True),
    Family(
        "top-k",
        _truncation("top_k"),
        Values(lambda value: value >= 1 and value.is_integer(), "a whole number of at least 1", "50", "support"),
        sweep=(2, 5, 10, 20, 50, 200, 1000, 5000),
    ),
    Family(
        "top-p",
        _truncation("top_p"),
        _SHARE,
        sweep=(0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995),
    ),
    Family(
        "min-p",
        _truncation("min_p"),
        Values(lambda value: 0 <= value <= 1, "a ratio from 0 to 1", "0.05"),
        sweep=(0.3, 0.1, 0.05, 0.02, 5e-3, 1e-3, 1e-4, 1e-5),
    ),
    Family(
        "typical",
        _truncation("typical"),
        _SHARE,
        sweep=(0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995),
    ),
    Family(
        "epsilon",
        _truncation("epsilon"),
        _CUTOFF,
        sweep=(0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6),
    ),
    Family(
        "eta",
        _truncation("eta"),
        _CUTOFF,
        sweep=(0.1, 0.02, 4e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6),
    ),
    Family(
        "top-n-sigma",
        _truncation("top_n_sigma"),
        Values(lambda value: 0 <= value < math.inf, "a number of standard deviations from 0 up", "1", "positive"),
        sweep=(0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4),
    ),
    Family("p-less", _truncation("p_less"), temperatures=TEMPERATURES),
    Family(
        "top-h",
        _truncation("top_h"),
        _SHARE._replace(example="0.4"),
        sweep=(0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.9, 0.99),
    ),
    Family(
        "mirostat",
        _truncation("mirostat"),
        Values(lambda value: 0 < value < math.inf, "a target surprise in bits, above 0", "3", "positive"),
        feedback=Feedback(
            start=lambda target: 2 * target,
            update=lambda most_bits, target, log_p: most_bits - _MIROSTAT_RATE * (-log_p / math.log(2) - target),
        ),
    ),
)
FAMILIES = {family.name: family for family in _BUILT_IN}
NATIVE = {family.name: family for family in _BUILT_IN if family.is_native}


def family_name(typed: str) -> str:
    return typed.strip().lower().replace("_", "-")
