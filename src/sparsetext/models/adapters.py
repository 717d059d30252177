"""PEFT adapters: which kinds work, and how the record stays with them."""

import copy
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from safetensors import safe_open
from torch import nn

from sparsetext.common.errors import InputError
from sparsetext.models.record import save_adapter_record

# These work through PEFT's wrapper at each call, and not through layers inside the model.
_NEED_THE_WRAPPER = "num_virtual_tokens", "alora_invocation_tokens", "xlora_depth", "n_tasks"
# State-space layers read these weights directly, so an adapter on them would never run.
_READ_DIRECTLY = "out_proj", "dt_proj", "x_proj"


def import_peft() -> ModuleType:
    try:
        import peft
    except ImportError as error:
        raise InputError("LoRA adapters need peft. Install it with: pip install peft") from error
    return peft


def check_adapter(settings: dict[str, Any]) -> None:
    if key := next((key for key in _NEED_THE_WRAPPER if settings.get(key)), None):
        kind = getattr(settings["peft_type"], "value", settings["peft_type"])
        raise InputError(
            f"This {kind} adapter has {key}, so it runs only through PEFT's own wrapper, which sparsetext does not "
            "call. Use an adapter of layers, such as plain LoRA."
        )


def check_adapters(model: Any) -> None:
    for config in getattr(model, "peft_config", {}).values():
        check_adapter(vars(config))


def saved_vocabulary(weights: str | None) -> int | None:
    """An adapter that was trained with added tokens holds whole embeddings."""
    if weights is None:
        return None
    with safe_open(weights, "pt") as file:
        whole = re.compile(r"\.(embed_tokens|embed_in|wte|word_embeddings|embeddings|lm_head)(\.base_layer)?\.weight$")
        return next((int(file.get_slice(key).get_shape()[0]) for key in file.keys() if whole.search(key)), None)  # noqa: SIM118


def with_lora(model: Any, rank: int) -> Any:
    peft = import_peft()
    state_spaces = {name for name, module in model.named_modules() if hasattr(module, "A_log") and hasattr(module, "D")}
    options: dict[str, Any] = {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    if state_spaces:
        unreachable = {f"{name}.{layer}" for name in state_spaces for layer in _READ_DIRECTLY}
        layers = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
        head = model.get_output_embeddings()
        options["target_modules"] = [n for n, layer in layers.items() if n not in unreachable and layer is not head]
    options["fan_in_fan_out"] = any(type(module).__name__ == "Conv1D" for module in model.modules())
    return peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, **options))


@dataclass
class _SaveWithRecord:
    adapter_config: Any
    model_config: Any

    def __call__(self, folder: str, **options: Any) -> None:
        type(self.adapter_config).save_pretrained(self.adapter_config, folder, **options)
        save_adapter_record(self.model_config, Path(folder))


def save_record_with_adapters(core: Any) -> None:
    """PEFT's wrapper saves an adapter without asking the model. It does ask each adapter's config to save itself."""
    configs = getattr(core, "peft_config", {})
    for name, config in configs.items():
        configs[name] = copy.copy(config)  # the caller may use theirs for another model
        configs[name].save_pretrained = _SaveWithRecord(configs[name], core.config)
