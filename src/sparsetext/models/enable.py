"""The ways that a native distribution enters a `transformers` model."""

from pathlib import Path
from typing import Any

from sparsetext.decoding.decoders import distribution_of
from sparsetext.decoding.specs import parse_native_spec
from sparsetext.models.enabled_model import set_native, unset_native
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.sparse_settings import read_native
from sparsetext.models.stock_generate import SparseStep
from sparsetext.ops.entmax import Entmax


def enable(model: Any, distribution: str) -> Any:
    """Make `model(..., labels=...).loss` a distribution's own loss, and `model.generate` sample it. Returns `model`.

    `distribution` is a spec such as "floormax:2e-5" or "entmax:1.2@2.4". It works in place on a causal `transformers`
    model or a PEFT wrapper of one, and is recorded in the model's config, so `save_pretrained` keeps it. Calling it
    again changes it.
    """
    spec = parse_native_spec(distribution)
    return set_native(model, distribution_of(spec, read_native(core_model(model).config)))


def enable_entmax(model: Any, alpha: float, temperature: float = 1.0) -> Any:
    """`enable` for entmax, with numbers in place of a spec."""
    return set_native(model, Entmax(alpha, temperature))


def disable(model: Any) -> Any:
    """Undo `enable` in place, and drop the record, for trainers such as DPO that need softmax. Returns `model`.

    Its loss is cross-entropy again, and its generation defaults sample the whole softmax.
    """
    return unset_native(model)


def load(model: str | Path, *, device: str | None = None) -> tuple[Any, Any]:
    """The model and tokenizer of a hub name or folder. If it records a distribution, that is enabled.

    Of an adapter, the adapter's weights are trainable and the base model's are frozen.
    """
    source = LanguageModel(model, device)
    if source.native:
        set_native(source.model, source.native)
    if source.saved_decoder:
        core_model(source.model)._saved_decoder = source.native, source.saved_decoder
    return source.model, source.tokenizer


class EntmaxLogitsProcessor(SparseStep):
    """Replaces scores by the log of `entmax(scores / temperature, alpha)`. Put it after bans and penalties.

    `generate` applies its own truncation afterwards, by default a top-k of 50, so also pass
    `do_sample=True, top_k=0, top_p=1.0, min_p=None, temperature=1.0`. `enable` does all this for you.
    """

    def __init__(self, alpha: float, temperature: float = 1.0) -> None:
        _, self.alpha, self.temperature = Entmax(alpha, temperature).arguments

    def probabilities(self, scores: Any) -> Any:
        return Entmax(self.alpha, self.temperature).probabilities(scores)
