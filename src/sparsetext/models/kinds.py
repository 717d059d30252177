"""What kind of model an object is."""

import torch
from torch import nn
from transformers import MODEL_FOR_MASKED_LM_MAPPING, PreTrainedConfig, PreTrainedModel

from sparsetext.common.errors import InputError
from sparsetext.common.internals.huggingface import execution_device


def core_model(model: nn.Module) -> PreTrainedModel:
    """The `transformers` model inside any wrappers."""
    if isinstance(model, nn.Module):
        for module in model.modules():
            if isinstance(module, PreTrainedModel):
                return module
    raise InputError(f"Expected a transformers model, not {type(model).__name__}.")


def check_causal(config: PreTrainedConfig, name: str) -> None:
    if getattr(config, "is_encoder_decoder", False):
        kind = "an encoder-decoder"
    elif type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        kind = "an encoder-only"
    else:
        return
    raise InputError(f"{name} is {kind} model. Use a causal (decoder-only) one, such as openai-community/gpt2.")


def input_device(model: nn.Module) -> torch.device:
    """Offloaded weights lie on the meta device, and a hook of theirs knows where they run."""
    embeddings = core_model(model).get_input_embeddings()
    device = next(embeddings.parameters()).device
    return torch.device(execution_device(embeddings)) if device.type == "meta" else device
