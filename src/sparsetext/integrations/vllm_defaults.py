"""The general plugin that vLLM runs in each of its processes."""

import functools
from typing import Any

from sparsetext.common.terminal import logger
from sparsetext.models.record import read_native

SHAPING = "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"


def drop_folder_defaults() -> None:
    """A folder's temperature and min-p only imitate its distribution, and vLLM would apply them on top of it.

    It fills them into each request, where they look like the caller's choice, and has no hook for that.
    """
    from vllm.config import ModelConfig

    stock = ModelConfig.try_get_generation_config

    @functools.wraps(stock)
    def chosen_only(config: Any) -> dict[str, Any]:
        from vllm.platforms import current_platform

        found: dict[str, Any] = stock(config)
        if config.generation_config != "auto" or read_native(config.hf_config) is None:
            return found
        if getattr(type(current_platform), "uses_standalone_cpu_model_runner", lambda: False)():
            logger.warning("vLLM runs no plugin on this kind of CPU, so it samples the folder's softmax stand-in.")
            return found
        return {key: value for key, value in found.items() if key not in SHAPING}

    if not hasattr(stock, "__wrapped__"):
        ModelConfig.try_get_generation_config = chosen_only
