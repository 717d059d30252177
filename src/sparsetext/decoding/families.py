"""Decoder families. A built-in sampler is one function at the end of this file, with its facts in `@sampler`.

Nothing heavy is imported at the top, so help and bad flags answer at once.
"""

import math
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sparsetext.common.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from sparsetext.decoding.history import Context
    from sparsetext.decoding.logits import Logits, Softmax
    from sparsetext.decoding.rows import Rows
    from sparsetext.ops.distribution import Distribution

# From (logits, the family's value, a temperature, the samples' context) to distributions, or to new logits.
Rule = Callable[["Logits", float, float, "Context"], "Rows | Logits | Chance"]

# For a rule with no value to vary, so that `tune` can still move its support.
TEMPERATURES = (0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0, 3.0)
_MOST_STEPS = 32


class Values(NamedTuple):
    """The values that a family takes."""

    allows: Callable[[float], bool]
    wording: str  # completes "It needs ..."
    example: str
    # The scale on which `tune` steps between them. A "support" is itself the number of tokens kept.
    scale: Literal["share", "positive", "linear", "support"] = "share"
    whole: bool = False


class Option(NamedTuple):
    """A further setting of a step, as in dry:0.8:base=2."""

    name: str
    default: float | str
    values: Values | None = None  # None for a text
    chosen: float | str | None = None


class Step(NamedTuple):
    family: "Family"
    value: float | None = None


class Chance(NamedTuple):
    """What a step returns that acts only some of the time."""

    probability: float
    logits: "Logits"
    otherwise: "Logits"


@dataclass(frozen=True)
class Family:
    name: str
    rule: Rule | None = None  # a native distribution is its own
    values: Values | None = None
    sweep: tuple[float, ...] = ()  # the values that `tune` tries, from the narrowest support to the widest
    temperatures: tuple[float, ...] = ()  # if given, each value is a curve of its own, swept by these
    distribution_path: str | None = None  # the class of a distribution that a model can be trained for
    has_fixed_support: bool = False
    options: tuple[Option, ...] = ()
    steps: tuple[Step, ...] = ()  # of a chain
    varied_step: int | None = None  # the place of the step that takes a chain's value
    version: str = ""  # the hash of a user's code, if that is in a file

    # These hold for a chain if they hold for any of its steps.
    is_custom: bool = False  # a user's, of which only the values within its sweep are known to work
    reads_history: bool = False
    has_state: bool = False  # a user's sampler may have one without this
    follows_own_draws: bool = False  # its state needs the probabilities with which the written tokens were drawn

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

    @property
    def settings(self) -> dict[str, float | str]:
        return {option.name: option.default if option.chosen is None else option.chosen for option in self.options}

    def __call__(self, value: float | None = None, temperature: float | None = None) -> "Spec":
        """One member of the family, to pass wherever a decoder goes."""
        if self.values is None and value is not None:
            raise InputError(f"{self.name} takes no value. For a temperature, write {self.name}@0.9.")
        if self.values and not (self.is_native if value is None else self.values.allows(float(value))):
            raise InputError(f"{self.name} needs {self.values.wording}, as in {self.example}.")
        return Spec(self, value, None if temperature is None else check_temperature(temperature, self.example))


class Spec(NamedTuple):
    family: Family
    value: float | None = None
    temperature: float | None = None

    @property
    def steps(self) -> tuple[Step, ...]:
        """Itself, unless it is a chain."""
        steps = list(self.family.steps) or [Step(self.family, self.value)]
        if (place := self.family.varied_step) is not None:
            steps[place] = steps[place]._replace(value=self.value)
        return tuple(steps)

    @property
    def has_temperature(self) -> bool:
        """After an @, or as a step."""
        return self.temperature is not None or any(step.family.name == "temperature" for step in self.steps)


# A spec; a member of a family; a function from logits [rows, vocabulary] to weights; or a logits processor.
DecoderLike = str | Spec | Callable[..., Any]


def check_temperature(temperature: float, example: str) -> float:
    if not 1e-6 <= temperature <= 1e6:
        raise InputError(f"The temperature must be a number from 1e-6 to 1e6, as in {example}@0.9.")
    return temperature


def chained(steps: Sequence[Step], varied_step: int | None = None) -> Family:
    """Steps as one family. Its value goes to the varied step, and without one it is swept by temperature."""
    families = [step.family for step in steps]
    names = [family.name for family in families]
    if len(steps) > _MOST_STEPS:
        raise InputError(f"A chain has at most {_MOST_STEPS} steps, not {len(steps)}.")
    if names.count("xtc") > 1:  # each doubles the work of the steps after it
        raise InputError("A chain takes xtc once. For more of it, raise its probability.")
    chain = Family(
        "+".join(names),
        steps=tuple(steps),
        temperatures=TEMPERATURES,
        has_fixed_support=all(family.has_fixed_support for family in families[varied_step:]),
        is_custom=any(family.is_custom for family in families),
        reads_history=any(family.reads_history for family in families),
        has_state=any(family.has_state for family in families),
        follows_own_draws=any(family.follows_own_draws for family in families),
    )
    if varied_step is None:
        return chain
    values, sweep = families[varied_step].values, families[varied_step].sweep
    if values and values.scale == "support":  # the other steps cut too
        values = values._replace(scale="positive", whole=True)
    return replace(chain, varied_step=varied_step, values=values, sweep=sweep, temperatures=())


def family_name(typed: str) -> str:
    return typed.strip().lower().replace("_", "-")


_ENTMAX = Family(
    "entmax",
    values=Values(lambda alpha: alpha >= 1, "an alpha of at least 1", "1.2", "positive"),
    sweep=(2.0, 1.5, 1.3, 1.2, 1.1),
    temperatures=(0.4, 0.55, 0.7, 0.8, 0.9, 1, 1.1, 1.25),  # times the calibrated one
    distribution_path="sparsetext.ops.entmax:Entmax",
)
_FLOORMAX = Family(
    "floormax",
    values=Values(lambda floor: 0 <= floor < 1, "a floor of at least 0 and below 1", "2e-5"),
    sweep=(0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 2e-5, 2e-6),
    distribution_path="sparsetext.ops.floormax:Floormax",
)
_SOFTMAX = Family(
    "softmax",
    lambda logits, value, temperature, context: logits.softmax(temperature),
    temperatures=(0.5, 0.7, 0.8, 0.9, 0.95, 1.0, 1.05, 1.1, 1.25),
    has_fixed_support=True,
)
_GREEDY = Family("greedy", lambda logits, *_: logits.only_the_best(), has_fixed_support=True)

NATIVE = {family.name: family for family in (_ENTMAX, _FLOORMAX)}
FAMILIES = NATIVE | {family.name: family for family in (_SOFTMAX, _GREEDY)}  # help and plots keep this order

SamplerFunction = Callable[["Softmax", float], "Rows"]


def sampler(
    name: str, values: Values | None = None, sweep: tuple[float, ...] = ()
) -> Callable[[SamplerFunction], SamplerFunction]:
    """Register a function of the softmax, at the decoder's temperature, and of the family's value."""

    def register(function: SamplerFunction) -> SamplerFunction:
        def rule(logits: "Logits", value: float, temperature: float, _: "Context") -> "Rows":
            return function(logits.softmax(temperature), value)

        FAMILIES[name] = Family(name, rule, values, sweep, () if values else TEMPERATURES)
        return function

    return register


COUNT = Values(lambda count: count >= 1 and count.is_integer(), "a whole number of at least 1", "50", "support")
_SHARE = Values(lambda share: 0 < share <= 1, "a share above 0 and at most 1", "0.9")
RATIO = Values(lambda ratio: 0 <= ratio <= 1, "a ratio from 0 to 1", "0.05")
_CUTOFF = Values(lambda cutoff: 0 < cutoff < 1, "a probability between 0 and 1", "3e-4")


@sampler("top-k", COUNT, sweep=(2, 5, 10, 20, 50, 200, 1000, 5000))
def top_k(softmax: "Softmax", count: float) -> "Rows":
    return softmax.with_gaps(softmax.gap_of_best(int(count)))


@sampler("top-p", _SHARE, sweep=(0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995))
def top_p(softmax: "Softmax", share: float) -> "Rows":
    return softmax.with_gaps(-math.inf) if share == 1 else softmax.holding(share)


@sampler("min-p", RATIO, sweep=(0.3, 0.1, 0.05, 0.02, 5e-3, 1e-3, 1e-4, 1e-5))
def min_p(softmax: "Softmax", ratio: float) -> "Rows":
    return softmax.with_gaps(math.log(ratio) if ratio else -math.inf)


@sampler("typical", _SHARE, sweep=(0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995))
def typical(softmax: "Softmax", share: float) -> "Rows":
    """The narrowest band around the mean gap that holds the share. One of its ends is a token, above or below it."""
    import torch

    if share == 1:
        return softmax.with_gaps(-math.inf)
    if softmax.avoids_sorting:
        totals = softmax.dense.detach().numpy().sum(-1, "float64", keepdims=True)  # PyTorch would copy the rows first
        edge, *_ = softmax.edge(softmax.mean_gap, share * torch.from_numpy(totals))
        mirrored = 2 * softmax.mean_gap - edge
        return softmax.with_gaps(edge.minimum(mirrored), edge.maximum(mirrored))
    costs = softmax.costs
    classes = costs.shape[1]
    centre = -softmax.mean_gap[:, :, None]
    mass = softmax.sums(1, classes)
    outwards = torch.arange(-1, 2, 2, device=costs.device)[:, None]
    innermost = torch.searchsorted(costs, centre[:, 0])[:, :, None] + outwards.clamp(max=0)

    def ends(steps: "Tensor") -> tuple["Tensor", "Tensor"]:
        """The costs from the token so many steps out to its mirror image, for each side: [rows, 2, any]."""
        cost = costs.gather(1, (innermost + outwards * steps).clamp(0, classes - 1).flatten(1)).view_as(steps)
        return cost.minimum(2 * centre - cost), cost.maximum(2 * centre - cost)

    def holds_enough(steps: "Tensor") -> "Tensor":
        least, most = ends(steps)
        start = torch.searchsorted(costs, least.flatten(1))
        stop = torch.searchsorted(costs, most.flatten(1), right=True)
        return (mass.gather(1, stop) - mass.gather(1, start) >= share * mass[:, -1:]).view_as(steps)

    # The number of steps is found one hexadecimal digit at a time.
    steps = torch.zeros_like(innermost)
    digits = torch.arange(1, 16, device=costs.device)
    for place in reversed(range(math.ceil(math.log(classes + 1, 16)))):
        steps = steps + 16**place * (~holds_enough(steps + 16**place * digits - 1)).sum(-1, keepdim=True)
    least, most = ends(steps)
    enough = holds_enough(steps)
    return softmax.with_gaps(-most.where(enough, math.inf).amin(1), -least.where(enough, -math.inf).amax(1))


@sampler("epsilon", _CUTOFF, sweep=(0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6))
def epsilon(softmax: "Softmax", cutoff: float) -> "Rows":
    return softmax.at_least(cutoff)


@sampler("eta", _CUTOFF, sweep=(0.1, 0.02, 4e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6))
def eta(softmax: "Softmax", cutoff: float) -> "Rows":
    return softmax.at_least((cutoff**0.5 * (-softmax.entropy).exp()).clamp(max=cutoff))


@sampler(
    "top-n-sigma",
    Values(lambda n: 0 <= n < math.inf, "a number of standard deviations from 0 up", "1", "positive"),
    sweep=(0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4),
)
def top_n_sigma(softmax: "Softmax", n: float) -> "Rows":
    return softmax.with_gaps(-n * softmax.deviation)


@sampler("p-less")
def p_less(softmax: "Softmax", _: float) -> "Rows":
    return softmax.at_least(softmax.squares)


@sampler("top-h", _SHARE._replace(example="0.4"), sweep=(0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.9, 0.99))
def top_h(softmax: "Softmax", share: float) -> "Rows":
    """The leading tokens that hold a share of the entropy, all of it reckoned among the best hundred."""
    import torch

    entropies = torch.special.entr(softmax.costs[:, :100].neg().softmax(-1)).cumsum(-1)
    return softmax.most_probable((entropies <= share * entropies[:, -1:]).sum(-1, keepdim=True).clamp_(min=1))


def _mirostat(logits: "Logits", target: float, temperature: float, context: "Context") -> "Rows":
    limits = []
    for history, state in zip(context.histories, context.states, strict=True):
        error = -history.log_probs[-1] / math.log(2) - target if state else 0
        state["most_bits"] = state.get("most_bits", 2 * target) - 0.1 * error
        limits.append(state["most_bits"])
    return logits.softmax(temperature).at_least(2 ** -logits.column(limits))


FAMILIES["mirostat"] = Family(
    "mirostat",
    _mirostat,
    Values(lambda target: 0 < target < math.inf, "a target surprise in bits, above 0", "3", "positive"),
    reads_history=True,
    has_state=True,
    follows_own_draws=True,
)
