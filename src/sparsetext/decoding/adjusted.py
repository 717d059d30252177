"""A decoder under a caller's sampling settings, in the order that `generate_exactly` gives them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.families import FAMILIES, Family, Step, chained
from sparsetext.decoding.steps import BUILT_IN, STEPS

_PENALTIES = "repetition", "presence", "frequency", "no-repeat", "dry"


class Adjustments(NamedTuple):
    """The defaults ask for nothing."""

    bias: Mapping[int, float] = {}
    repetition: float = 1.0
    presence: float = 0.0
    frequency: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0

    def steps(self, *names: str) -> list[Step]:
        chosen = {name: getattr(self, name) for name in names if getattr(self, name) != self._field_defaults[name]}
        return [Step(BUILT_IN[name.replace("_", "-")], float(value)) for name, value in chosen.items()]


def tempered(decoder: Decoder, temperature: float) -> Decoder:
    """A caller's temperature multiplies the decoder's own. At 0 it takes the best token after a chain's penalties."""
    if temperature:
        return replace(decoder, temperature=max(decoder.temperature * temperature, 1e-6))
    if decoder.steps[-1].family.name == "greedy":
        return decoder
    ends = [end for end, step in enumerate(decoder.steps, 1) if step.family.name in _PENALTIES]
    if not ends:
        return Decoder(FAMILIES["greedy"])
    return replace(decoder, family=chained([*decoder.steps[: ends[-1]], Step(FAMILIES["greedy"])]))


def adjusted(decoder: Decoder, adjustments: Adjustments) -> Decoder:
    """The bias and the penalties come before the decoder's temperature, and the cuts after its steps."""
    if adjustments == Adjustments():
        return decoder
    steps = [
        *([_bias_step(adjustments.bias)] if adjustments.bias else []),
        *adjustments.steps("repetition", "presence", "frequency"),
        Step(STEPS["temperature"], decoder.temperature),
        *decoder.steps,
        *adjustments.steps("top_k", "top_p", "min_p"),
    ]
    return Decoder(chained(steps), tokenizer=decoder.tokenizer)


def _bias_step(bias: Mapping[int, float]) -> Step:
    amounts = {token: -amount for token, amount in bias.items()}
    return Step(Family("bias", lambda logits, *_: logits.lowered([amounts] * len(logits.values))))
