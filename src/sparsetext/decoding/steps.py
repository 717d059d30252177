"""Steps that change the logits, and are mostly chained with a truncation. Each is one function, with its facts.

Like the families, this file loads without PyTorch.
"""

import functools
import math
from collections import ChainMap, Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sparsetext.common.errors import InputError
from sparsetext.decoding.families import COUNT, FAMILIES, RATIO, Chance, Family, Option, Values

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from sparsetext.decoding.history import Context
    from sparsetext.decoding.logits import Logits

STEPS: dict[str, Family] = {}  # `tune` sweeps them only when asked to
BUILT_IN = ChainMap(STEPS, FAMILIES)

StepFunction = Callable[["Logits", float, "Context"], "Logits | Chance"]

_LEAST_TEMPERATURE = 1e-6
_LARGEST_DRY_POWER = 1e20  # it bans a token, and leaves float32 room for a multiplier and a temperature
_FACTOR = Values(lambda factor: 1e-6 <= factor <= 1e6, "a number from 1e-6 to 1e6", "1.1", "positive")
_AMOUNT = Values(lambda amount: abs(amount) <= 1e6, "a number from -1e6 to 1e6", "0.5", "linear")
_SIZE = Values(lambda size: 0 <= size <= 1e6, "a number from 0 to 1e6", "0.5", "positive")
_LENGTH = COUNT._replace(example="3", scale="positive", whole=True)


def step(
    name: str,
    values: Values,
    sweep: tuple[float, ...],
    *options: Option,
    reads_history: bool = False,
    has_state: bool = False,
) -> Callable[[StepFunction], StepFunction]:
    """Register a function of the logits, at the decoder's temperature, and of the step's value and context."""

    def register(function: StepFunction) -> StepFunction:
        STEPS[name] = Family(
            name,
            lambda logits, value, temperature, context: function(logits.tempered(temperature), value, context),
            values,
            sweep,
            options=options,
            has_fixed_support=True,
            reads_history=reads_history,
            has_state=has_state,
        )
        return function

    return register


@step("temperature", _FACTOR._replace(example="0.7"), (0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0, 3.0))
def temperature(logits: "Logits", divisor: float, _: "Context") -> "Logits":
    return logits.tempered(divisor)


@step("repetition", _FACTOR, (1.0, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5), reads_history=True)
def repetition(logits: "Logits", penalty: float, context: "Context") -> "Logits":
    """Unlike the next two, it counts the prompt."""
    seen = [dict.fromkeys(history.tokens, penalty) for history in context.histories]
    return logits.changed(seen, lambda values, factor: (values / factor).where(values > 0, values * factor))


@step("presence", _AMOUNT, (0, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2), reads_history=True)
def presence(logits: "Logits", penalty: float, context: "Context") -> "Logits":
    return logits.lowered([dict.fromkeys(history.written, penalty) for history in context.histories])


@step("frequency", _AMOUNT, (0, 0.05, 0.1, 0.2, 0.35, 0.5, 1, 2), reads_history=True)
def frequency(logits: "Logits", penalty: float, context: "Context") -> "Logits":
    counts = [Counter(history.written) for history in context.histories]
    return logits.changed(counts, lambda values, count: values - penalty * count)


@step("no-repeat", _LENGTH, (2, 3, 4, 5, 6, 8, 12, 16), reads_history=True)
def no_repeat(logits: "Logits", length: float, context: "Context") -> "Logits":
    """No n-gram comes twice, unless every token that is left would repeat one."""
    bans = []
    for history in context.histories:
        repeats = _repeat_lengths(history.tokens) if length > 1 else dict.fromkeys(history.tokens, 0)
        bans.append({token: math.inf for token, before in repeats.items() if before + 1 >= length})
    banned = logits.lowered(bans)
    return banned.where(banned.is_valid, logits)


@step(
    "dry",
    _SIZE._replace(example="0.8"),
    (0.1, 0.2, 0.4, 0.6, 0.8, 1.2, 2, 4),
    Option("base", 1.75, Values(lambda base: 1 <= base <= 1e6, "a number from 1 to 1e6", "2")),
    Option("allowed-length", 2, _LENGTH),
    Option("last-n", math.inf, _LENGTH._replace(example="512")),
    Option("breakers", '\n:"*'),
    reads_history=True,
)
def dry(logits: "Logits", multiplier: float, context: "Context") -> "Logits":
    """A token that would extend a repeat loses more, the longer that is. No repeat reaches across a breaker."""
    base, allowed, last_n, breakers = context.settings.values()
    if breakers and context.tokenizer is None:
        raise InputError("dry needs the model's tokenizer to find its breakers. Pass `tokenizer` to generate.")
    largest_exponent = int(math.log(_LARGEST_DRY_POWER, base)) if base > 1 else 0

    def is_breaker(token: int) -> bool:
        return any(breaker in _text_of(context.tokenizer, token) for breaker in breakers)

    penalties = []
    for history in context.histories:
        tokens = history.tokens
        tokens = tokens[-int(min(last_n, len(tokens))) :]
        repeats = _repeat_lengths(tokens)
        longest = min(max(repeats.values(), default=0), int(allowed) + largest_exponent)
        unbroken = next((back for back in range(longest) if is_breaker(tokens[-1 - back])), longest)
        exponents = {token: min(length, unbroken) - allowed for token, length in repeats.items()}
        penalties.append(
            {token: multiplier * base**n for token, n in exponents.items() if n >= 0 and not is_breaker(token)}
        )
    return logits.lowered(penalties)


@functools.lru_cache(maxsize=1 << 16)
def _text_of(tokenizer: "PreTrainedTokenizerBase", token: int) -> str:
    return str(tokenizer.decode([token]))


def _repeat_lengths(tokens: Sequence[int]) -> dict[int, int]:
    """For each token that has followed an ending of `tokens` before, the length of the longest such ending.

    It is the Z algorithm on the reversed tokens, so even a text that loops takes linear time.
    """
    backwards = tokens[::-1]
    last = backwards[0] if tokens else None
    matches: dict[int, int] = {}  # at each place of the last token: how many from there equal those from the start
    lengths: dict[int, int] = {}
    start = stop = 0  # of the match that reaches furthest
    for place in [place for place, token in enumerate(backwards) if token == last][1:]:
        length = min(matches[place - start], stop - place) if place < stop else 1
        while place + length < len(backwards) and backwards[place + length] == backwards[length]:
            length += 1
        if place + length > stop:
            start, stop = place, place + length
        matches[place] = length
        follower = backwards[place - 1]
        lengths[follower] = max(length, lengths.get(follower, 0))
    return lengths


@step(
    "xtc",
    Values(lambda threshold: 0 < threshold <= 1, "a threshold above 0 and at most 1", "0.1"),
    (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5),
    Option("probability", 0.5, RATIO._replace(example="1")),
)
def xtc(logits: "Logits", threshold: float, context: "Context") -> Chance:
    """By chance, of the tokens that reach the threshold only the least probable stays."""
    softmax = logits.softmax(1.0)
    best = logits.values.topk(min(math.ceil(1 / threshold), logits.values.shape[1])).indices  # no more can reach it
    reaches = softmax.picked(best)[1] >= threshold
    is_excluded = reaches[:, 1:]  # a token goes if the next one reaches it too
    kept = logits.values.gather(1, best[:, :-1]).masked_fill_(is_excluded, -math.inf)
    excluded = logits.replaced(logits.values.scatter(1, best[:, :-1], kept))
    return Chance(context.settings["probability"], excluded, otherwise=logits)


@step(
    "adaptive-p",
    RATIO._replace(example="0.5"),
    (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2),
    Option("decay", 0.9, Values(lambda decay: 0 <= decay <= 0.99, "a number from 0 to 0.99", "0.8")),
    reads_history=True,
    has_state=True,
)
def adaptive_p(logits: "Logits", target: float, context: "Context") -> "Logits":
    """It prefers tokens whose probability is near an aim, which pulls the mean of those written to the target."""
    import torch

    decay = context.settings["decay"]
    p = logits.softmax(1.0).dense
    means = []
    for row, (history, state) in enumerate(zip(context.histories, context.states, strict=True)):
        if state:
            written_p = state["p"].where(state["tokens"] == history.written[-1], 0).sum()
            state["mean"] = decay * state["mean"] + (1 - decay) * written_p
        else:
            state["mean"] = p.new_full((), target)
        state.update(p=p[row], tokens=logits.tokens[row])
        means.append(state["mean"])
    aims = (2 * target - torch.stack(means)[:, None]).clamp(0, 1)
    distances = (p - aims).abs_().div_(0.3)
    scores = 5 - 10 * distances.square().div_(distances.add_(1))
    return logits.replaced(scores.masked_fill_(logits.values.isneginf(), -math.inf))


@step(
    "dynamic-temperature",
    _SIZE,
    (0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1),
    Option("exponent", 1, _SIZE._replace(example="2")),
    Option("temperature", 1, _FACTOR._replace(example="0.8")),
)
def dynamic_temperature(logits: "Logits", spread: float, context: "Context") -> "Logits":
    """The temperature rises through its range with the entropy, as a share of the most that these tokens could have."""
    exponent, centre = context.settings.values()
    lowest = max(centre - spread, 0)
    softmax = logits.softmax(1.0)
    most_entropy = (logits.values > -math.inf).sum(-1, keepdim=True).clamp_(min=2).to(logits.values.dtype).log()
    share = (softmax.entropy / most_entropy).clamp_(0, 1)
    temperatures = lowest + (centre + spread - lowest) * share**exponent
    return logits.replaced(logits.values / temperatures.clamp_(min=_LEAST_TEMPERATURE))
