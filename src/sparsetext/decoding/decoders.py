"""From logits to a distribution. One decoder object serves generation and evaluation alike."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.decoding.custom import as_spec
from sparsetext.decoding.families import FAMILIES, Chance, DecoderLike, Family, Spec, Step, chained
from sparsetext.decoding.history import Context, History
from sparsetext.decoding.logits import NOT_FINITE, Logits
from sparsetext.decoding.rows import Narrow, NativeRows, Rows
from sparsetext.decoding.specs import format_number, format_steps
from sparsetext.ops.backends.interface import Draws
from sparsetext.ops.distribution import Distribution


@dataclass(frozen=True)
class Decoder:
    """It holds nothing of any sample: that is in each row's `History`."""

    family: Family
    value: float = 0.0
    temperature: float = 1.0
    # False for the checkpoint's own distribution, whose bare spec would mean the checkpoint's temperature.
    implies_unit_temperature: bool = True
    tokenizer: PreTrainedTokenizerBase | None = field(default=None, compare=False, repr=False)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return Spec(self.family, self.value).steps

    @property
    def spec(self) -> str:
        plain = self.temperature == 1 and self.implies_unit_temperature
        return format_steps(self.steps) + ("" if plain else f"@{format_number(self.temperature)}")

    def __call__(self, logits: Logits, histories: Sequence[History] = ()) -> Rows:
        """A family that reads histories needs one for each row."""
        assert len(histories) == len(logits.values) or not self.family.reads_history
        return self._from_step(0, logits, histories, self.temperature)

    def _from_step(self, place: int, logits: Logits, histories: Sequence[History], temperature: float = 1.0) -> Rows:
        """What this step and those after it make of the logits."""
        if place == len(self.steps):
            return logits.softmax(1.0)
        family, value = self.steps[place]
        later = [step.family for step in self.steps[place + 1 :]]
        context = Context(family.name, family.settings, histories, place, self.tokenizer)
        if kind := family.distribution:
            result: Rows | Logits | Chance = NativeRows(kind(value or 0.0, temperature), logits.values)
        else:
            assert family.rule
            result = family.rule(logits, value or 0.0, temperature, context)

        def rest(given: Logits) -> Rows:
            return self._from_step(place + 1, given, histories)

        if isinstance(result, Logits):
            return rest(result)
        if isinstance(result, Chance):
            chance, acted, spared = result
            if chance in (0, 1):
                return rest(acted if chance else spared)
            # A state can follow only one outcome, so with one there is no average, and asking for seeds refuses.
            if context.has_dice or any(each.has_state or each.is_custom for each in later):
                return rest(acted.where(logits.column([seed / 2**64 for seed in context.seeds]) < chance, spared))
            return Rows((rest(acted).dense * chance).add_(rest(spared).dense, alpha=1 - chance))
        if not later:
            return result
        cut = logits.replaced(result.scores)
        if any(each.is_custom for each in later) or not (narrowed := cut.narrowed()):  # users expect whole rows
            return rest(cut)
        kept, columns = narrowed
        return Narrow(rest(kept), columns, logits.values.shape[1])

    def draw(self, values: Tensor, histories: Sequence[History], uniform: Sequence[float] | None) -> tuple[Rows, Draws]:
        """The distribution of each row of logits, and the token where its cumulative sum reaches `uniform`.

        With no `uniform`, the draw is coupled: its Gumbel noise follows from the history's seed and length alone.
        A built-in decoder waits for the device once, and learns of invalid logits with the tokens.
        """
        logits = Logits(values, check=self.family.is_custom, for_drawing=True)
        rows = self(logits, histories)
        if uniform is None:
            keys = torch.tensor([history.noise_key for history in histories], device="cpu")
            tokens = logits.tokens[:1]
            draws = rows.race(keys.to(values.device, non_blocking=True), tokens)
        else:
            draws = rows.draw(logits.column(uniform)[:, 0].where(logits.is_valid, math.nan))
        if draws.tokens.min() < 0 or (uniform is None and not logits.is_valid.all()):
            raise InputError(NOT_FINITE)
        return rows, draws


def check_scorable(family: Family) -> None:
    if family.follows_own_draws:
        raise InputError(
            f"{family.name} cannot score reference text: its state follows the surprise of its own draws, and a token "
            "that it would not have drawn has none. Compare it by its texts, in a study."
        )


def resolve(
    decoder: DecoderLike | None,
    native: Distribution | None,
    hint: bool = True,
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> Decoder:
    """Fill in what a spec leaves to the checkpoint. None is the distribution the model was trained for."""
    if decoder is None:
        if native is None or not native.is_sparse:
            return Decoder(FAMILIES["softmax"], temperature=native.temperature if native else 1.0)
        decoder = native.name
    spec = as_spec(decoder)
    for distribution in _distributions_in(spec, native) if hint and not spec.has_temperature else ():
        is_foreign = not distribution.same_but_for_temperature(native)
        if distribution.needs_calibration and distribution.is_sparse and is_foreign:
            logger.warning(
                f"This model was never calibrated or trained for {distribution.name}:"
                f"{format_number(distribution.value)}, so its logits are likely too sharp for it. "
                "Run `sparsetext calibrate`, or give a temperature."
            )
    return replace(decoder_of(spec, native), tokenizer=tokenizer)


def decoder_of(spec: Spec, native: Distribution | None) -> Decoder:
    """With the checkpoint's own distribution among its steps and no temperature, it takes the checkpoint's."""
    steps = [
        Step(family, distribution_of(Spec(family, value), native).value if family.is_native else value)
        for family, value in spec.steps
    ]
    is_own = any(each.same_but_for_temperature(native) for each in _distributions_in(spec, native))
    has_step = spec._replace(temperature=None).has_temperature
    implied = native.temperature if native and is_own and not has_step else 1.0
    family, value = (chained(steps), spec.value) if spec.family.steps else steps[0]
    return Decoder(family, value or 0.0, spec.temperature or implied, implies_unit_temperature=implied == 1)


def _distributions_in(spec: Spec, native: Distribution | None) -> list[Distribution]:
    return [distribution_of(Spec(*step), native) for step in spec.steps if step.family.is_native]


def distribution_of(spec: Spec, native: Distribution | None) -> Distribution:
    """The checkpoint gives a missing value if it is of that family, and a missing temperature if it has that value."""
    kind = spec.family.distribution
    assert kind is not None
    default = native if isinstance(native, kind) else kind(kind.default)
    value = default.value if spec.value is None else spec.value
    return kind(value, spec.temperature or (default.temperature if value == default.value else 1.0))


def sparse_value(family: Family, native: Distribution | None) -> float:
    """The model's own value for a native family if that is sparse, or else the default."""
    distribution = distribution_of(Spec(family), native)
    return distribution.value if distribution.is_sparse else distribution.default


def as_list(decoders: DecoderLike | Iterable[DecoderLike | None] | None) -> list[DecoderLike | None]:
    """One or several, as a list."""
    return [decoders] if isinstance(decoders, str | Spec) or callable(decoders) else list(decoders or ())
