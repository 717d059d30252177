"""The general plugin that vLLM runs in each of its processes. It changes nothing until a sparse model is opened."""

import functools
from typing import Any

from sparsetext.common.terminal import logger

DEFAULTS_DROPPED = "sparsetext_defaults_dropped"  # on a model's config, which vLLM hands to its workers
_SHAPING = "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"


def drop_folder_defaults() -> None:
    """A folder's temperature and min-p only imitate its distribution, and vLLM would apply them on top of it."""
    from vllm.transformers_utils import config as configs

    class Parser(type(configs.get_config_parser("hf"))):  # type: ignore[misc]
        def parse(self, *arguments: Any, **options: Any) -> tuple[dict[str, Any], Any]:
            entries, config = super().parse(*arguments, **options)
            if getattr(config, "sparsetext", None) is not None:
                setattr(config, DEFAULTS_DROPPED, True)
                _filter_generation_config()
            return entries, config

    was_disabled, configs.logger.disabled = configs.logger.disabled, True  # it would warn every user of a new parser
    try:
        configs.register_config_parser("hf")(Parser)
    finally:
        configs.logger.disabled = was_disabled


@functools.cache
def _filter_generation_config() -> None:
    """vLLM fills those defaults into each request, where they look like the caller's choice. There is no hook."""
    from vllm.config import ModelConfig
    from vllm.platforms import current_platform

    stock = ModelConfig.try_get_generation_config

    @functools.wraps(stock)
    def chosen_only(config: Any) -> dict[str, Any]:
        found: dict[str, Any] = stock(config)
        if config.generation_config != "auto" or not hasattr(config.hf_config, DEFAULTS_DROPPED):
            return found
        if getattr(type(current_platform), "uses_standalone_cpu_model_runner", lambda: False)():
            logger.warning("vLLM runs no plugin on this kind of CPU, so it samples the folder's softmax stand-in.")
            return found
        return {key: value for key, value in found.items() if key not in _SHAPING}

    ModelConfig.try_get_generation_config = chosen_only
