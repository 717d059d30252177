"""What we need of `transformers`, `accelerate` and `datasets` that they give no public name."""

from __future__ import annotations

from pathlib import Path
from types import MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # reading data must not load these
    import torch
    from datasets import Dataset
    from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
    from transformers.utils import ModelOutput


def response_template(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> dict[str, Any] | None:
    """The tokenizer's own, or the one that `transformers serve` has for this type of model, or None."""
    from transformers.cli.serving.utils import get_response_template

    # Earlier versions take the model here, and later ones its config.
    return get_response_template(tokenizer, SimpleNamespace(config=config, model_type=config.model_type))


def find_file(location: str, name: str, revision: str | None) -> Path | None:
    """The path of a file in a folder or on the hub, or None. A model that is not there at all is still an error."""
    from transformers.utils import cached_file

    path = cached_file(
        location,
        name,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return Path(path) if path else None


def mark_as_chosen(generation_config: GenerationConfig) -> None:
    """Or it would be made anew from the model's config when it is loaded."""
    generation_config._from_model_config = False


def fingerprint_of(dataset: Dataset) -> str:
    return str(dataset._fingerprint)


def reset_forward(model: PreTrainedModel) -> None:
    """To its class's. Under mixed precision, accelerate also keeps the one that it wrapped, to put it back later."""
    vars(model).pop("forward", None)
    vars(model).pop("_original_forward", None)


# A model that accelerate's `device_map` has spread over devices.


def is_dispatched(model: PreTrainedModel) -> bool:
    return hasattr(model, "_old_forward")


def rebind_dispatched_forward(model: PreTrainedModel) -> None:
    """After a change of its class."""
    if is_dispatched(model):
        model._old_forward = MethodType(type(model).forward, model)


def execution_device(offloaded: PreTrainedModel) -> torch.device | str | int:
    return offloaded._hf_hook.execution_device


# The steps of `generate`, which each model adapts to its own cache and positions.


def has_usual_cache(model: PreTrainedModel) -> bool:
    return bool(model._supports_default_dynamic_cache())


def position_ids(model: PreTrainedModel, tokens: torch.Tensor, inputs: dict[str, Any]) -> torch.Tensor:
    return model._prepare_position_ids_for_generation(tokens, inputs)


def add_cache(model: PreTrainedModel, inputs: dict[str, Any], rows: int, length: int) -> None:
    from transformers.generation import GenerationConfig, GenerationMode

    search = GenerationConfig(use_cache=True), inputs, GenerationMode.GREEDY_SEARCH
    model._prepare_cache_for_generation(*search, rows, length)


def next_inputs(model: PreTrainedModel, output: ModelOutput, inputs: dict[str, Any]) -> dict[str, Any]:
    return model._update_model_kwargs_for_generation(output, inputs)
