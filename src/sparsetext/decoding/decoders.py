"""From logits to a distribution. One decoder object serves generation and evaluation alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sparsetext.common.checks import DEFAULT_ALPHA
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.decoding.specs import format_number, parse_spec
from sparsetext.decoding.truncation import RULES, Softmax
from sparsetext.ops.backends.interface import working_dtype
from sparsetext.ops.mapping import entmax

# A spec, or a function from logits [rows, vocabulary] to non-negative weights of the same shape.
DecoderLike = str | Callable[[Tensor], Tensor]


class Native(NamedTuple):
    """The distribution a model was calibrated or trained for."""

    alpha: float
    temperature: float


class Logits:
    """A chunk of logits, [rows, vocabulary], and the work that decoders share on it."""

    def __init__(self, values: Tensor) -> None:
        self.values = values.to(working_dtype(values.dtype))
        top = self.values.amax(-1, keepdim=True)
        if not top.isfinite().all():
            raise InputError("The model's logits hold NaN or infinity. Check its weights, or use a wider precision.")
        self.gaps = self.values - top
        self._softmaxes: dict[float, Softmax] = {}

    @cached_property
    def best(self) -> Tensor:
        if self.values.is_cpu:  # NumPy's is vectorised
            return torch.from_numpy(self.values.detach().numpy().argmax(-1, keepdims=True))
        return self.values.argmax(-1, keepdim=True)

    def softmax(self, temperature: float) -> Softmax:
        if temperature not in self._softmaxes:
            self._softmaxes[temperature] = Softmax(self.gaps, temperature)
        return self._softmaxes[temperature]


@dataclass(frozen=True)
class Decoder:
    family: str
    value: float = 0.0
    temperature: float = 1.0
    function: Callable[[Tensor], Tensor] | None = None
    # False for entmax at the checkpoint's alpha, whose bare spec would mean the checkpoint's temperature.
    implies_unit_temperature: bool = True

    @property
    def spec(self) -> str:
        takes_value = self.family in (*RULES, "entmax") and self.function is None
        value = f":{format_number(self.value)}" if takes_value else ""
        plain = self.temperature == 1 and self.implies_unit_temperature
        return self.family + value + ("" if plain else f"@{format_number(self.temperature)}")

    def __call__(self, logits: Logits) -> Tensor:
        """Probabilities, [rows, vocabulary]. They may be shared with other decoders: do not write to them."""
        if self.function is not None:
            weights = self._checked(self.function(logits.values.clone()), logits.values)
            return weights / weights.sum(-1, keepdim=True)
        if self.family == "entmax":
            return entmax(logits.gaps if self.temperature == 1 else logits.gaps / self.temperature, self.value)
        if self.family == "greedy":
            return torch.zeros_like(logits.gaps).scatter_(1, logits.best, 1)
        softmax = logits.softmax(self.temperature)
        if self.family == "softmax":
            return softmax.p
        kept = RULES[self.family](softmax, self.value)
        return kept.div_(kept.sum(-1, keepdim=True))

    def _checked(self, weights: Tensor, logits: Tensor) -> Tensor:
        if isinstance(weights, Tensor) and weights.shape == logits.shape:
            weights = weights.to(logits.dtype)
            totals = weights.sum(-1)
            if weights.min() >= 0 and (totals > 0).all() and totals.isfinite().all():
                return weights
        raise InputError(
            f"Decoder {self.family!r} must return probabilities, not logits: a tensor of the logits' shape, finite, "
            "never negative, and with something above zero in every row."
        )


def resolve(decoder: DecoderLike | None, native: Native | None, hint: bool = True) -> Decoder:
    """Fill in what a spec leaves to the checkpoint. None is the distribution the model was trained for."""
    if callable(decoder):
        return Decoder(getattr(decoder, "__name__", type(decoder).__name__), function=decoder)
    if decoder is None:
        if native is None or native.alpha == 1:
            return Decoder("softmax", temperature=native.temperature if native else 1.0)
        decoder = "entmax"
    family, value, temperature = parse_spec(decoder)
    if family != "entmax":
        return Decoder(family, value or 0.0, temperature or 1.0)
    alpha = value or (native.alpha if native else DEFAULT_ALPHA)
    if native and alpha == native.alpha:
        return Decoder(family, alpha, temperature or native.temperature, None, native.temperature == 1)
    if hint and temperature is None and alpha > 1:
        logger.warning(
            "This model was never calibrated or trained for entmax:%s, so its logits are likely too sharp for it. "
            "Run `sparsetext calibrate`, or give a temperature.",
            format_number(alpha),
        )
    return Decoder(family, alpha, temperature or 1.0)


def resolve_all(decoders: DecoderLike | Sequence[DecoderLike] | None, native: Native | None) -> list[Decoder]:
    """In the order given, without repeats."""
    listed = [decoders] if isinstance(decoders, str) or callable(decoders) else list(decoders or ())
    resolved = list(dict.fromkeys(resolve(decoder, native) for decoder in listed)) or [resolve(None, native)]
    if len({decoder.spec for decoder in resolved}) < len(resolved):
        raise InputError("Two different decoders have the same name. Give each function its own `__name__`.")
    return resolved


def sparse_alpha(native: Native | None) -> float:
    """The model's own alpha if that is sparse, or else the default."""
    return native.alpha if native and native.alpha > 1 else DEFAULT_ALPHA


def usual_temperature(alpha: float) -> float:
    """Roughly where calibration lands for a model trained with softmax."""
    return 1 + 7 * (alpha - 1)
