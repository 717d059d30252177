"""PEFT adapters: which kinds work, adding a new one, and merging one."""

import re
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from sparsetext.common.errors import InputError, require_extra
from sparsetext.models.kinds import core_model

# These work through PEFT's wrapper at each call, and not through layers inside the model.
_NEED_THE_WRAPPER = "num_virtual_tokens", "alora_invocation_tokens", "xlora_depth", "n_tasks"
# State-space layers read these weights directly, so an adapter on them would never run.
_READ_DIRECTLY = "out_proj", "dt_proj", "x_proj"
_ADAPTABLE = nn.Linear, nn.Embedding, Conv1D


def import_peft() -> ModuleType:
    require_extra("lora", "A LoRA adapter", "peft")
    return import_module("peft")


def check_adapter(settings: Mapping[str, object]) -> None:
    if key := next((key for key in _NEED_THE_WRAPPER if settings.get(key)), None):
        kind = getattr(settings["peft_type"], "value", settings["peft_type"])
        raise InputError(
            f"This {kind} adapter has {key}, so it runs only through PEFT's own wrapper, which sparsetext does not "
            "call. Use an adapter of layers, such as plain LoRA."
        )


def check_adapters(model: nn.Module) -> None:
    for config in getattr(model, "peft_config", {}).values():
        check_adapter(vars(config))


def saved_vocabulary(weights: Mapping[str, Tensor]) -> int | None:
    """An adapter that was trained with added tokens holds whole embeddings."""
    whole = re.compile(r"\.(embed_tokens|embed_in|wte|word_embeddings|embeddings|lm_head)(\.base_layer)?\.weight$")
    return next((len(weight) for name, weight in weights.items() if whole.search(name)), None)


def with_lora(
    model: PreTrainedModel, rank: int, alpha: float | None, dropout: float, target_modules: str | None
) -> PreTrainedModel:
    peft = import_peft()
    modules = dict(model.named_modules())
    state_spaces = [name for name, module in modules.items() if hasattr(module, "A_log") and hasattr(module, "D")]
    unreachable = {f"{name}.{layer}" for name in state_spaces for layer in _READ_DIRECTLY}
    layers = [name for name, each in modules.items() if isinstance(each, _ADAPTABLE) and name not in unreachable]
    targets = [name for name in re.split(r"[,\s]+", target_modules or "") if name not in ("", "all-linear")]
    for target in targets:  # PEFT passes over a wrong name if another is right
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            known = ", ".join(sorted({name.rpartition(".")[2] for name in layers}))
            raise InputError(f"The model has no layer {target!r} that LoRA can adapt. Choose among: {known}.")
    if state_spaces and not targets:
        ends = model.get_input_embeddings(), model.get_output_embeddings()
        targets = [name for name in layers if modules[name] not in ends]
    options = {"lora_alpha": alpha or 2 * rank, "lora_dropout": dropout, "target_modules": targets or "all-linear"}
    options["fan_in_fan_out"] = any(isinstance(module, Conv1D) for module in modules.values())
    return peft.get_peft_model(model, peft.LoraConfig(r=rank, task_type="CAUSAL_LM", **options))


def merged(model: PreTrainedModel) -> PreTrainedModel:
    core = core_model(model)
    layers = core.get_input_embeddings(), core.get_output_embeddings()
    if layers[0].weight is layers[1].weight and any(hasattr(layer, "base_layer") for layer in layers):
        # Merging into a tied weight would change the other layer too.
        head = getattr(layers[1], "base_layer", layers[1])
        head.weight = nn.Parameter(head.weight.detach().clone())
        core.config.tie_word_embeddings = False
        core.all_tied_weights_keys = {}
    return model.merge_and_unload()
