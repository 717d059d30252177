"""From logits to a distribution. One decoder object serves generation and evaluation alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.decoding.families import FAMILIES, Family
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.specs import Spec, format_number, parse_spec
from sparsetext.ops.distribution import Distribution

# A spec, or a function from logits [rows, vocabulary] to non-negative weights of the same shape.
DecoderLike = str | Callable[[Tensor], Tensor]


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

    def __call__(self, logits: Logits) -> Tensor:
        """Probabilities, [rows, vocabulary]. They may be shared with other decoders: do not write to them."""
        return self.family.rule(logits, self.value, self.temperature)


@dataclass(frozen=True)
class _OwnRule:
    name: str
    function: Callable[[Tensor], Tensor]

    def __call__(self, logits: Logits, value: float, temperature: float) -> Tensor:
        weights = self.function(logits.values.clone())
        if isinstance(weights, Tensor) and weights.shape == logits.values.shape:
            weights = weights.to(logits.values.dtype)
            totals = weights.sum(-1, keepdim=True)
            if weights.min() >= 0 and (totals > 0).all() and totals.isfinite().all():
                return weights / totals
        raise InputError(
            f"Decoder {self.name!r} must return probabilities, not logits: a tensor of the logits' shape, finite, "
            "never negative, and with something above zero in every row."
        )


def resolve(decoder: DecoderLike | None, native: Distribution | None, hint: bool = True) -> Decoder:
    """Fill in what a spec leaves to the checkpoint. None is the distribution the model was trained for."""
    if callable(decoder):
        name = getattr(decoder, "__name__", type(decoder).__name__)
        return Decoder(Family(name, _OwnRule(name, decoder)))
    if decoder is None:
        if native is None or not native.is_sparse:
            return Decoder(FAMILIES["softmax"], temperature=native.temperature if native else 1.0)
        decoder = native.name
    spec = parse_spec(decoder)
    if hint and spec.family.home and spec.temperature is None:
        meant = distribution_of(spec, native)
        if meant.needs_calibration and meant.is_sparse and not meant.same_but_for_temperature(native):
            logger.warning(
                "This model was never calibrated or trained for %s:%s, so its logits are likely too sharp for it. "
                "Run `sparsetext calibrate`, or give a temperature.",
                meant.name,
                format_number(meant.value),
            )
    return decoder_of(spec, native)


def decoder_of(spec: Spec, native: Distribution | None) -> Decoder:
    if not spec.family.home:
        return Decoder(spec.family, spec.value or 0.0, spec.temperature or 1.0)
    meant = distribution_of(spec, native)
    tempered = native is not None and native.temperature != 1 and meant.same_but_for_temperature(native)
    return Decoder(spec.family, meant.value, meant.temperature, implies_unit_temperature=not tempered)


def distribution_of(spec: Spec, native: Distribution | None) -> Distribution:
    """The checkpoint gives a missing value if it is of that family, and a missing temperature if it has that value."""
    kind = spec.family.distribution
    assert kind is not None
    own = native if isinstance(native, kind) else kind(kind.default)
    value = own.value if spec.value is None else spec.value
    return kind(value, spec.temperature or (own.temperature if value == own.value else 1.0))


def sparse_value(family: Family, native: Distribution | None) -> float:
    """The model's own value for a native family if that is sparse, or else the default."""
    meant = distribution_of(Spec(family), native)
    return meant.value if meant.is_sparse else meant.default


def resolve_all(decoders: DecoderLike | Sequence[DecoderLike] | None, native: Distribution | None) -> list[Decoder]:
    """In the order given, without repeats."""
    listed = [decoders] if isinstance(decoders, str) or callable(decoders) else list(decoders or ())
    resolved = list(dict.fromkeys(resolve(decoder, native) for decoder in listed)) or [resolve(None, native)]
    if len({decoder.spec for decoder in resolved}) < len(resolved):
        raise InputError("Two different decoders have the same name. Give each function its own `__name__`.")
    return resolved
