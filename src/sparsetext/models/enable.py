"""Giving a `transformers` model the loss and sampling of a native distribution, by a subclass of its own class."""

import copy
import functools
import inspect
import json
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import MethodType
from typing import Any, SupportsIndex, TypeVar, cast

import torch
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from sparsetext.common import ranks
from sparsetext.common.checks import check_finite_value
from sparsetext.common.errors import InputError
from sparsetext.common.internals.huggingface import is_dispatched, rebind_dispatched_forward, reset_forward
from sparsetext.common.terminal import logger
from sparsetext.decoding.adjusted import tempered
from sparsetext.decoding.decoders import distribution_of, resolve
from sparsetext.decoding.specs import parse_native_spec
from sparsetext.integrations import trl
from sparsetext.models.adapters import check_adapters
from sparsetext.models.causal_loss import CausalLoss
from sparsetext.models.custom_generate import write_custom_generate
from sparsetext.models.decoder_step import DecoderStep
from sparsetext.models.fingerprint import adapter_weights, fingerprint, weights_of
from sparsetext.models.folders import ADAPTER_SETTINGS, CONFIG, GENERATION_CONFIG, ModelFiles
from sparsetext.models.head import deferred_head
from sparsetext.models.kinds import check_causal, core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.softmax_fallback import clear_decoder, fit_softmax_fallback, set_decoder
from sparsetext.models.sparse_settings import (
    enabled_native,
    read_decoder,
    read_native,
    set_distribution,
    settings_of_model,
    write_decoder,
    write_native,
)
from sparsetext.models.stock_generate import SparseStep, generate_exactly, sampling_settings
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.entmax import Entmax

Model = TypeVar("Model", bound=nn.Module)
_calls = threading.local()  # `losses` maps each model that this thread is running with labels to its loss function
_told_of_real_logits = weakref.WeakSet[nn.Module]()


def enable(model: Model, distribution: str | None = None, *, decoder: str | None = None) -> Model:
    """Make `model(..., labels=...).loss` a distribution's own loss, and `model.generate` sample it. Returns `model`.

    `distribution` is a spec such as "floormax:2e-5" or "entmax:1.2@2.4". It defaults to the model's own, or else
    entmax. A floormax model writes with a floor of at least 0.003, unless `decoder` names another built-in spec.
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
    core = core_model(model)
    if isinstance(core, _Enabled):
        _change_class(core, core._stock)
    if hasattr(core.config, "sparsetext") or hasattr(core.generation_config, "sparsetext"):
        vars(core).pop("generate", None)
        write_native(core.config, None)
        clear_decoder(core.generation_config)
    return model


def load(model: str | Path, *, device: str | None = None) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """The model and tokenizer of a hub name or folder, with the loss and the decoder that it was saved with.

    Of an adapter, the adapter's weights are trainable and the base model's are frozen.
    """
    source = LanguageModel(model, device)
    core = core_model(source.model)
    if source.settings.decoder.family.reads_history:
        core.decoder_tokenizer = source.tokenizer  # DRY reads the text of tokens
    if source.native:
        set_native(source.model, source.native)
    elif source.settings.saved:  # a plain model keeps its class and its loss
        note_sampling_defaults(core)
        core.generate = functools.partial(generate_with_decoder, core)
    return source.model, source.tokenizer


class EntmaxLogitsProcessor(SparseStep):
    """Replaces scores by the log of `entmax(scores / temperature, alpha)`. Put it after bans and penalties.

    `generate` applies its own truncation afterwards, by default a top-k of 50, so also pass
    `do_sample=True, top_k=0, top_p=1.0, min_p=None, temperature=1.0`. `enable` does all this for you.
    """

    def __init__(self, alpha: float, temperature: float = 1.0) -> None:
        super().__init__(Entmax(alpha, temperature).probabilities)


def set_native(model: nn.Module, native: Distribution) -> None:
    """A model that has this distribution already keeps its decoder."""
    check_finite_value(native.value)
    core = core_model(model)
    check_causal(core.config, type(core).__name__)
    check_adapters(model)
    if not core.can_generate() or core.get_output_embeddings() is None:
        raise InputError(f"{type(core).__name__} has no language-model head. Load it with AutoModelForCausalLM.")
    is_new = settings_of_model(core).native != native
    if not isinstance(core, _Enabled):
        _change_class(core, _enabled_class(core.__class__))
        core.generation_config.do_sample = True
        if core.generation_config.temperature is None:
            core.generation_config.temperature = 1.0  # or a pipeline would fill in a default of its own
        note_sampling_defaults(core)
    if is_new:
        set_distribution(core, native)
    else:
        write_native(core.config, native)  # without its fingerprint: training now keeps the weights fit for it
    core.loss_type = "ForCausalLM"  # tells the Trainer that the first label of a row is no target
    _save_settings_with_adapters(core)


def note_sampling_defaults(core: PreTrainedModel) -> None:
    """What `generation_config` says now came with the model. A later change to it is someone's choice."""
    core.sampling_defaults = sampling_settings(core.generation_config)


def generate_with_decoder(core: PreTrainedModel, /, *args: object, **kwargs: object) -> Tensor | ModelOutput:
    tokenizer = kwargs.get("tokenizer") or getattr(core, "decoder_tokenizer", None)
    decoder = replace(settings_of_model(core).decoder, tokenizer=tokenizer)
    mask = cast(Tensor | None, kwargs.get("attention_mask"))

    def processor_for(temperature: float) -> SparseStep:
        return DecoderStep(tempered(decoder, temperature), mask)

    stock = MethodType(getattr(core, "_stock", type(core)).generate, core)
    return generate_exactly(core, stock, processor_for, core.sampling_defaults, *args, **kwargs)


def generation_config_to_save(core: PreTrainedModel) -> GenerationConfig:
    """With a softmax fallback, if the model's decoder has none yet."""
    settings = settings_of_model(core)
    config = copy.deepcopy(core.generation_config)
    if settings.saved and settings.saved.defaults is None:
        set_decoder(config, settings.saved, fit_softmax_fallback(None, settings.decoder))
    return config


class _Enabled:
    """Mixed into the model's own class. The model's forward still does all the work; only its loss is exchanged."""

    accepts_loss_kwargs = True
    _stock: type[PreTrainedModel]

    def _loss_function_of_this_call(self) -> Callable[..., Tensor]:
        return getattr(_calls, "losses", {}).get(id(self)) or PreTrainedModel.loss_function.fget(self)

    loss_function = property(_loss_function_of_this_call, PreTrainedModel.loss_function.fset)

    def forward_with_native_loss(self: PreTrainedModel, kwargs: dict[str, Any]) -> ModelOutput:
        """A trainer may pass a `causal_loss` of its own, and read its metrics afterwards."""
        loss = kwargs.pop("causal_loss", None) or CausalLoss()
        outer = getattr(_calls, "losses", {})
        compute = functools.partial(loss.compute, enabled_native(self.config), kwargs.pop("num_items_in_batch", None))
        fuse = (torch.is_grad_enabled() or loss.per_token) and not torch.compiler.is_compiling()
        _calls.losses = {**outer, id(self): compute}
        try:
            with deferred_head(self) if fuse else nullcontext():
                output = self._stock.forward(self, **{**kwargs, "return_dict": True})
        finally:
            _calls.losses = outer
        if loss.losses is None:  # older models compute cross-entropy themselves
            output.loss = compute(output.logits, kwargs["labels"], shift_labels=kwargs.get("shift_labels"))
        elif output.get("aux_loss") is not None:
            output.loss = loss.with_share_of_the_rest(output.loss)
        if fuse and not loss.fused and self not in _told_of_real_logits:
            _told_of_real_logits.add(self)
            logger.warning(
                "The logits of %s are more than its output layer's product, so the loss uses the real logits "
                "rather than the fused head. It is exact, but takes more time and memory.",
                type(self).__name__,
            )
        return output

    generate = generate_with_decoder

    def save_pretrained(self: PreTrainedModel, save_directory: str | Path, *args: object, **kwargs: Any) -> None:
        folder = Path(save_directory)
        is_writer = kwargs.get("is_main_process", True) and ranks.rank() == 0
        if is_writer:
            write_custom_generate(folder)
        in_use = self.config.sparsetext, self.generation_config
        weights = kwargs.get("state_dict") or weights_of(self)
        self.generation_config = generation_config_to_save(self)
        self.config.sparsetext = {**self.config.sparsetext, "weights": fingerprint(weights)}
        try:
            self._stock.save_pretrained(self, save_directory, *args, **kwargs)
            if is_writer and (folder / CONFIG).is_file():  # only now is it known how the files lay the weights out
                self.config.sparsetext["weights"] = fingerprint(weights_of(self), ModelFiles(str(folder)).weights())
                self.config.save_pretrained(folder)
        finally:
            self.config.sparsetext, self.generation_config = in_use

    def add_model_tags(self: PreTrainedModel, tags: list[str] | str) -> None:
        """The last thing that a trainer of TRL's does as it is built. By then it has set a softmax forward."""
        listed = [tags] if isinstance(tags, str) else tags
        trl.check_tags(listed)
        self._stock.add_model_tags(self, tags)
        if "trl" in listed:
            reset_forward(self)

    def train(self: PreTrainedModel, mode: bool = True) -> PreTrainedModel:
        if mode:
            trl.check_not_liger(self.forward)
        return self._stock.train(self, mode)

    @property
    def peft_config(self) -> dict[str, object]:
        """PEFT sets it as it wraps a model. That is the only sign that the model gets."""
        if "peft_config" not in vars(self):
            raise AttributeError("peft_config")
        return vars(self)["peft_config"]

    @peft_config.setter
    def peft_config(self, configs: dict[str, object]) -> None:
        vars(self)["peft_config"] = configs
        _save_settings_with_adapters(self)

    @peft_config.deleter
    def peft_config(self) -> None:
        del vars(self)["peft_config"]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return _blank, (self._stock,), self.__getstate__()


def _save_settings_with_adapters(core: PreTrainedModel) -> None:
    """PEFT's wrapper saves an adapter without asking the model. It does ask each adapter's config to save itself."""
    configs = getattr(core, "peft_config", {})
    for name, config in configs.items():
        configs[name] = copy.copy(config)  # the caller may use theirs for another model
        configs[name].save_pretrained = functools.partial(_save_adapter_config, core, name)


def _save_adapter_config(core: PreTrainedModel, name: str, folder: str, **options: object) -> None:
    config = core.peft_config[name]
    path = Path(folder, ADAPTER_SETTINGS)
    type(config).save_pretrained(config, folder, **options)
    if hasattr(core.generation_config, "sparsetext") or Path(folder, GENERATION_CONFIG).exists():
        generation_config_to_save(core).save_pretrained(folder)
    if read_native(core.config):
        settings = {**core.config.sparsetext, "weights": fingerprint(adapter_weights(core, name))}
        path.write_text(json.dumps({"sparsetext": settings}, indent=2), encoding="utf-8")
    else:  # it has been made plain, and may be saved over its own folder
        path.unlink(missing_ok=True)


@functools.cache
def _enabled_class(stock: type[PreTrainedModel]) -> type:
    signature = inspect.signature(stock.forward)
    names = list(signature.parameters)[1:]

    def forward(self: PreTrainedModel, *args: object, **kwargs: object) -> ModelOutput | tuple[Tensor, ...]:
        kwargs.update(zip(names, args, strict=False))
        if kwargs.pop(trl.TRL_KEYWORD, False):
            return trl.output_for_trl(self, kwargs)
        if kwargs.get("labels") is None:
            trl.check_call_without_labels(self, kwargs)
            return stock.forward(self, **kwargs)
        output = self.forward_with_native_loss(kwargs)
        return output.to_tuple() if kwargs.get("return_dict") is False else output

    # The Trainer and generate read it. With functools.wraps, accelerate would unwrap the forward to the stock one.
    vars(forward)["__signature__"] = signature
    # The same name and module, because checkpoints and registries of `transformers` go by them.
    members = {"forward": forward, "_stock": stock, "__module__": stock.__module__}
    return type(stock.__name__, (_Enabled, stock), members)


def _blank(stock: type) -> object:
    return object.__new__(_enabled_class(stock))


def _change_class(core: PreTrainedModel, new_class: type) -> None:
    """Methods that other libraries have set on the instance would hide the new class's."""
    forward = vars(core).get("forward")
    is_from_a_trainer = "trl" in (core.model_tags or ()) or _is_class_forward(core, forward)
    if forward and not (is_from_a_trainer or is_dispatched(core)):
        raise InputError(
            "Another library has replaced this model's forward, which would keep its present loss. "
            "Call enable or disable right after loading the model."
        )
    core.__class__ = new_class
    vars(core).pop("generate", None)  # a folder's custom_generate, or a plain model's tuned decoder
    if is_from_a_trainer:
        reset_forward(core)
    rebind_dispatched_forward(core)


def _is_class_forward(core: PreTrainedModel, forward: object) -> bool:
    """The Trainer leaves the class's forward on the model, wrapped for mixed precision."""
    of_class = inspect.unwrap(type(core).forward)
    return isinstance(forward, MethodType) and inspect.unwrap(forward.__func__) is of_class
