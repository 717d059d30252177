"""The one way that a native distribution enters a model."""

import functools
import inspect
from contextlib import nullcontext
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, PreTrainedModel

from sparsetext.common.checks import check_finite_value
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import distribution_of
from sparsetext.decoding.specs import parse_native_spec
from sparsetext.models.causal_loss import CausalLoss, LossFigures, LossTerms
from sparsetext.models.custom_generate import write_custom_generate
from sparsetext.models.head import deferred_head
from sparsetext.models.other_trainers import in_place_of_trl_forward, is_trl_forward, refuse_bypass
from sparsetext.models.record import enabled_native, read_native, write_native
from sparsetext.models.sampling import native_processor
from sparsetext.models.stock_generate import generate_exactly
from sparsetext.ops.distribution import Distribution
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


def set_native(model: Any, native: Distribution) -> Any:
    check_finite_value(native.value)
    core = core_model(model)
    check_causal(core.config, type(core).__name__)
    if not core.can_generate() or core.get_output_embeddings() is None:
        raise InputError(f"{type(core).__name__} has no language-model head. Load it with AutoModelForCausalLM.")
    if not isinstance(core, _Enabled):
        _change_class(core)
    write_native(core.config, native)
    core.loss_type = "ForCausalLM"  # tells the Trainer that the first label of a row is no target
    core.generation_config.do_sample = True
    return model


def core_model(model: Any) -> Any:
    """The `transformers` model inside any wrappers."""
    for module in model.modules() if isinstance(model, torch.nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise InputError(f"Expected a transformers model, not {type(model).__name__}.")


def check_causal(config: Any, name: str) -> None:
    if getattr(config, "is_encoder_decoder", False):
        kind = "an encoder-decoder"
    elif type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        kind = "an encoder-only"
    else:
        return
    raise InputError(f"{name} is {kind} model. Use a causal (decoder-only) one, such as openai-community/gpt2.")


class _Enabled:
    """Mixed into the model's own class. The model's forward still does all the work; only its loss is exchanged."""

    accepts_loss_kwargs = True
    _stock: Any
    _told_of_real_logits = False
    last_loss_figures: LossFigures

    def forward_with_native_loss(self: Any, kwargs: dict[str, Any], per_token: bool = False) -> tuple[Any, CausalLoss]:
        compiling = torch.compiler.is_compiling()
        if not compiling:
            refuse_bypass()
        native = enabled_native(self.config)
        items, terms = kwargs.pop("num_items_in_batch", None), kwargs.pop("loss_terms", None) or LossTerms()
        loss = self._loss_function = CausalLoss(native, items, terms, per_token)
        fuse = (torch.is_grad_enabled() or per_token) and not compiling
        try:
            with deferred_head(self) if fuse else nullcontext():
                output = self._stock.forward(self, **{**kwargs, "return_dict": True})
        finally:
            del self._loss_function
        if loss.report is None:  # older models compute cross-entropy themselves
            output.loss = loss(output.logits, kwargs["labels"], shift_labels=kwargs.get("shift_labels"))
        assert loss.report is not None
        self.last_loss_figures = LossFigures(loss.report.support, loss.report.covered, loss.penalties)
        if fuse and not loss.fused and not self._told_of_real_logits:
            self._told_of_real_logits = True
            logger.warning(
                "The logits of %s are more than its output layer's product, so the loss uses the real logits "
                "rather than the fused head. It is exact, but takes more time and memory.",
                type(self).__name__,
            )
        return output, loss

    def generate(self: Any, *args: Any, **kwargs: Any) -> Any:
        processor_for = functools.partial(native_processor, enabled_native(self.config))
        return generate_exactly(self, MethodType(self._stock.generate, self), processor_for, *args, **kwargs)

    def save_pretrained(self: Any, save_directory: str | Path, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("is_main_process", True):
            write_custom_generate(Path(save_directory), enabled_native(self.config))
        return self._stock.save_pretrained(self, save_directory, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward" and is_trl_forward(value):
            value = MethodType(in_place_of_trl_forward(value.__func__), self)
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self._stock,), self.__getstate__()


@functools.cache
def _enabled_class(stock: Any) -> type:
    names = list(inspect.signature(stock.forward).parameters)[1:]

    @functools.wraps(stock.forward)  # the Trainer and generate read its signature
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.update(zip(names, args, strict=False))
        if kwargs.get("labels") is None:
            if self.training and not torch.compiler.is_compiling():
                refuse_bypass()
            return stock.forward(self, **kwargs)
        output = self.forward_with_native_loss(kwargs)[0]
        return output.to_tuple() if kwargs.get("return_dict") is False else output

    # The same name and module, because checkpoints and registries of `transformers` go by them.
    members = {"forward": forward, "_stock": stock, "__module__": stock.__module__}
    return type(stock.__name__, (_Enabled, stock), members)


def _blank(stock: Any) -> Any:
    return object.__new__(_enabled_class(stock))


def _change_class(core: Any) -> None:
    # Methods that other libraries have set on the instance would hide the new class's.
    forward = vars(core).get("forward")
    dispatched = "_old_forward" in vars(core)  # by accelerate's device_map
    if forward and not dispatched and not is_trl_forward(forward):
        raise InputError(
            "Another library has replaced this model's forward, which would bypass the sparse loss. "
            "Enable the distribution right after loading the model."
        )
    core.__class__ = _enabled_class(core.__class__)
    vars(core).pop("generate", None)  # a checkpoint's custom_generate, which has its own distribution
    if dispatched:
        core._old_forward = MethodType(type(core).forward, core)
    if forward:
        core.forward = forward
