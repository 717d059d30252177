"""The ways that a native distribution enters a `transformers` model."""

import functools
from pathlib import Path
from typing import TypeVar

from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from sparsetext.decoding.decoders import distribution_of, resolve
from sparsetext.decoding.specs import parse_native_spec
from sparsetext.models.enabled_model import generate_with_decoder, note_sampling_defaults, set_native, unset_native
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.sparse_settings import read_decoder, settings_of_model, write_decoder
from sparsetext.models.stock_generate import SparseStep
from sparsetext.ops.entmax import Entmax

Model = TypeVar("Model", bound=nn.Module)


def enable(model: Model, distribution: str | None = None, *, decoder: str | None = None) -> Model:
    """Make `model(..., labels=...).loss` a distribution's own loss, and `model.generate` sample it. Returns `model`.

    `distribution` is a spec such as "floormax:2e-5" or "entmax:1.2@2.4". It defaults to the model's own, or else
    entmax. A floormax model writes with a floor of at least 0.01, unless `decoder` names another built-in spec.
    It works in place on a causal `transformers` model or a PEFT wrapper of one, and `save_pretrained` keeps it.
    """
    core = core_model(model)
    current = settings_of_model(core).native
    if distribution is None:
        distribution = current.name if current else Entmax.name
    native = distribution_of(parse_native_spec(distribution), current)
    chosen = None if decoder is None else read_decoder({"decoder": resolve(decoder, native).spec})
    set_native(model, native)
    if chosen:
        write_decoder(core.generation_config, chosen)
    return model


def enable_entmax(model: Model, alpha: float, temperature: float = 1.0) -> Model:
    """`enable` for entmax, with numbers in place of a spec."""
    set_native(model, Entmax(alpha, temperature))
    return model


def disable(model: Model) -> Model:
    """Undo `enable` in place, and drop the sparse settings, for trainers such as DPO that need softmax.

    Its loss is cross-entropy again, and its generation defaults sample the whole softmax. Returns `model`.
    """
    unset_native(model)
    return model


def load(model: str | Path, *, device: str | None = None) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """The model and tokenizer of a hub name or folder, with the loss and the decoder that it was saved with.

    Of an adapter, the adapter's weights are trainable and the base model's are frozen.
    """
    source = LanguageModel(model, device)
    core = core_model(source.model)
    if source.native:
        set_native(source.model, source.native)
    elif source.saved_decoder:  # a plain model keeps its class and its loss
        note_sampling_defaults(core)
        core.generate = functools.partial(generate_with_decoder, core)
    return source.model, source.tokenizer


class EntmaxLogitsProcessor(SparseStep):
    """Replaces scores by the log of `entmax(scores / temperature, alpha)`. Put it after bans and penalties.

    `generate` applies its own truncation afterwards, by default a top-k of 50, so also pass
    `do_sample=True, top_k=0, top_p=1.0, min_p=None, temperature=1.0`. `enable` does all this for you.
    """

    def __init__(self, alpha: float, temperature: float = 1.0) -> None:
        _, self.alpha, self.temperature = Entmax(alpha, temperature).arguments

    def probabilities(self, scores: Tensor) -> Tensor:
        return Entmax(self.alpha, self.temperature).probabilities(scores)
