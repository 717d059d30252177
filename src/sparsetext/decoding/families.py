"""Every decoder family, as one record each. Nothing heavy is imported, so help and bad flags answer at once."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

    from sparsetext.decoding.logits import Logits
    from sparsetext.ops.distribution import Distribution

# From (logits, the family's value, a temperature) to probabilities, [rows, vocabulary].
Rule = Callable[["Logits", float, float], "Tensor"]


class Values(NamedTuple):
    allows: Callable[[float], bool]
    wording: str
    example: str
    kind: Literal["share", "count", "other"] = "share"  # tells `tune` how to step between them


@dataclass(frozen=True)
class Family:
    name: str
    rule: Rule
    values: Values | None = None
    sweep: tuple[float, ...] = ()  # the values that `tune` tries, from the narrowest support to the widest
    temperatures: tuple[float, ...] = ()  # if given, each value is a curve of its own, swept by these
    home: str | None = None  # the class of a distribution that a model can be trained for

    @property
    def distribution(self) -> "type[Distribution] | None":
        return pkgutil.resolve_name(self.home) if self.home else None

    @property
    def example(self) -> str:
        return f"{self.name}:{self.values.example}" if self.values else self.name


def _native(
    name: str, home: str, values: Values, sweep: tuple[float, ...], temperatures: tuple[float, ...] = ()
) -> Family:
    def rule(logits: "Logits", value: float, temperature: float) -> "Tensor":
        return pkgutil.resolve_name(home)(value, temperature).probabilities(logits.values)

    return Family(name, rule, values, sweep, temperatures, home)


_SHARE = Values(lambda value: 0 < value <= 1, "a share above 0 and at most 1", "0.9")
_CUTOFF = Values(lambda value: 0 < value < 1, "a probability between 0 and 1", "3e-4")

_BUILT_IN = (
    _native(
        "entmax",
        "sparsetext.ops.entmax:Entmax",
        Values(lambda value: value >= 1, "an alpha of at least 1", "1.2", "other"),
        sweep=(2.0, 1.5, 1.3, 1.2, 1.1),
        temperatures=(0.4, 0.55, 0.7, 0.8, 0.9, 1, 1.1, 1.25),  # times the calibrated one
    ),
    _native(
        "floormax",
        "sparsetext.ops.floormax:Floormax",
        Values(lambda value: 0 <= value < 1, "a floor of at least 0 and below 1", "2e-5"),
        sweep=(0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 2e-5, 2e-6),
    ),
    Family(
        "softmax",
        lambda logits, _, temperature: logits.softmax(temperature).p,
        temperatures=(0.5, 0.7, 0.8, 0.9, 0.95, 1.0, 1.05, 1.1, 1.25),
    ),
    Family("greedy", lambda logits, *_: logits.only_the_best()),
    Family(
        "top-k",
        lambda logits, k, temperature: logits.softmax(temperature).top_k(int(k)),
        Values(lambda value: value >= 1 and value.is_integer(), "a whole number of at least 1", "50", "count"),
        sweep=(2, 5, 10, 20, 50, 200, 1000, 5000),
    ),
    Family(
        "top-p",
        lambda logits, share, temperature: logits.softmax(temperature).top_p(share),
        _SHARE,
        sweep=(0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995),
    ),
    Family(
        "min-p",
        lambda logits, ratio, temperature: logits.softmax(temperature).min_p(ratio),
        Values(lambda value: 0 <= value <= 1, "a ratio from 0 to 1", "0.05"),
        sweep=(0.3, 0.1, 0.05, 0.02, 5e-3, 1e-3, 1e-4, 1e-5),
    ),
    Family(
        "typical",
        lambda logits, share, temperature: logits.softmax(temperature).typical(share),
        _SHARE,
        sweep=(0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995),
    ),
    Family(
        "epsilon",
        lambda logits, cutoff, temperature: logits.softmax(temperature).epsilon(cutoff),
        _CUTOFF,
        sweep=(0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6),
    ),
    Family(
        "eta",
        lambda logits, cutoff, temperature: logits.softmax(temperature).eta(cutoff),
        _CUTOFF,
        sweep=(0.1, 0.02, 4e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6),
    ),
)
FAMILIES = {family.name: family for family in _BUILT_IN}
NATIVE = {family.name: family for family in _BUILT_IN if family.home}


def family_name(typed: str) -> str:
    return typed.strip().lower().replace("_", "-")
