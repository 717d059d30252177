"""A decoder under a caller's sampling settings, in the order that `generate_exactly` gives them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.families import FAMILIES, Family, min_p, top_k, top_p
from sparsetext.decoding.history import Context
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.rows import Rows


@dataclass(frozen=True)
class Penalties:
    presence: float = 0.0
    frequency: float = 0.0
    repetition: float = 1.0
    bias: dict[int, float] = field(default_factory=dict)

    def apply(self, row: Tensor, prompt: Sequence[int], written: Sequence[int]) -> None:
        """Only the repetition penalty counts the prompt."""

        def ids(tokens: Iterable[int]) -> Tensor:
            return torch.tensor(list(tokens), dtype=torch.int64, device=row.device)

        row[ids(self.bias)] += row.new_tensor(list(self.bias.values()))
        if self.repetition != 1:
            seen = ids({*prompt, *written})
            row[seen] = torch.where(row[seen] > 0, row[seen] / self.repetition, row[seen] * self.repetition)
        tokens, counts = ids(written).unique(return_counts=True)
        row[tokens] -= self.presence + self.frequency * counts.to(row.dtype)


@dataclass(frozen=True)
class Cuts:
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0

    def apply(self, p: Tensor) -> Tensor:
        for cut, value, off in (top_k, self.top_k, 0), (top_p, self.top_p, 1), (min_p, self.min_p, 0):
            if value != off:
                p = cut(Logits(p.log()).softmax(1.0), value).dense
        return p


def tempered(decoder: Decoder, temperature: float) -> Decoder:
    """A caller's temperature multiplies the decoder's own, and 0 is greedy."""
    if temperature == 0:
        return Decoder(FAMILIES["greedy"])
    return replace(decoder, temperature=max(decoder.temperature * temperature, 1e-6))


def adjusted(decoder: Decoder, penalties: Penalties, cuts: Cuts, prompt_length: int) -> Decoder:
    """Penalties come before the decoder, and cuts after it."""
    if (penalties, cuts) == (Penalties(), Cuts()):
        return decoder

    def rule(logits: Logits, value: float, temperature: float, context: Context) -> Rows:
        if penalties != Penalties():
            values = logits.values.clone()
            for row, history in zip(values, context.histories, strict=True):
                penalties.apply(row, history.tokens[:prompt_length], history.tokens[prompt_length:])
            logits = Logits(values)
        return Rows(cuts.apply(decoder(logits, context.histories).dense))

    return Decoder(Family(decoder.spec, rule, reads_history=True, follows_own_draws=decoder.family.follows_own_draws))
