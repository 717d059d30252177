"""From logits to a distribution. One decoder object serves generation and evaluation alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.decoding.custom import as_family
from sparsetext.decoding.families import FAMILIES, DecoderLike, Family, Spec
from sparsetext.decoding.logits import NOT_FINITE, Logits
from sparsetext.decoding.rows import NativeRows, Rows
from sparsetext.decoding.specs import format_number, parse_spec
from sparsetext.ops.backends.interface import Draws, widest_dtype
from sparsetext.ops.distribution import Distribution


@dataclass(frozen=True)
class Decoder:
    family: Family
    value: float = 0.0
    temperature: float = 1.0
    # False for the checkpoint's own distribution, whose bare spec would mean the checkpoint's temperature.
    implies_unit_temperature: bool = True

    @property
    def spec(self) -> str:
        value = f":{format_number(self.value)}" if self.family.values else ""
        plain = self.temperature == 1 and self.implies_unit_temperature
        return self.family.name + value + ("" if plain else f"@{format_number(self.temperature)}")

    def __call__(self, logits: Logits, states: Tensor | None = None) -> Rows:
        """`states`, [rows, 1], are for a family with feedback."""
        if kind := self.family.distribution:
            return NativeRows(kind(self.value, self.temperature), logits.values)
        assert self.family.rule is not None
        rows = self.family.rule(logits, self.value if states is None else states, self.temperature)
        return rows if isinstance(rows, Rows) else Rows(rows)

    def draw(
        self, values: Tensor, context_of: Callable[[int], Sequence[int]], states: list[float], uniform: list[float]
    ) -> tuple[Rows, Draws]:
        """The distribution of each row of logits, and the token where its cumulative sum reaches `uniform`.

        A built-in decoder waits for the device once, and learns of invalid logits with the tokens.
        """
        numbers = torch.tensor([states, uniform], dtype=widest_dtype(values.device), device="cpu")
        numbers = numbers.to(values.device, non_blocking=True)
        logits = Logits(values, context_of, check=self.family.is_custom)
        rows = self(logits, numbers[0, :, None] if self.family.feedback else None)
        draws = rows.draw(numbers[1].where(logits.is_valid, torch.nan))
        if draws.tokens.min() < 0:
            raise InputError(NOT_FINITE)
        return rows, draws


def check_scorable(family: Family) -> None:
    if family.feedback:
        raise InputError(
            f"{family.name} cannot score reference text: its state follows the surprise of its own draws, and a token "
            "that it would not have drawn has none. It works in generate, chat and self-play."
        )


def resolve(decoder: DecoderLike | None, native: Distribution | None, hint: bool = True) -> Decoder:
    """Fill in what a spec leaves to the checkpoint. None is the distribution the model was trained for."""
    if decoder is None:
        if native is None or not native.is_sparse:
            return Decoder(FAMILIES["softmax"], temperature=native.temperature if native else 1.0)
        decoder = native.name
    if isinstance(decoder, str):
        decoder = parse_spec(decoder)
    spec = decoder if isinstance(decoder, Spec) else as_family(decoder)()
    if hint and spec.family.is_native and spec.temperature is None:
        distribution = distribution_of(spec, native)
        if (
            distribution.needs_calibration
            and distribution.is_sparse
            and not distribution.same_but_for_temperature(native)
        ):
            logger.warning(
                f"This model was never calibrated or trained for {spec.family.name}:{format_number(distribution.value)}"
                ", so its logits are likely too sharp for it. Run `sparsetext calibrate`, or give a temperature."
            )
    return decoder_of(spec, native)


def decoder_of(spec: Spec, native: Distribution | None) -> Decoder:
    if not spec.family.is_native:
        return Decoder(spec.family, spec.value or 0.0, spec.temperature or 1.0)
    distribution = distribution_of(spec, native)
    tempered = native is not None and native.temperature != 1 and distribution.same_but_for_temperature(native)
    return Decoder(spec.family, distribution.value, distribution.temperature, implies_unit_temperature=not tempered)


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
