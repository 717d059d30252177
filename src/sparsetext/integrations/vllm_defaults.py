"""The general plugin that vLLM runs in each of its processes. It changes nothing until a model of ours is opened."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from sparsetext.common.terminal import logger

if TYPE_CHECKING:
    from transformers import PreTrainedConfig
    from vllm.config import ModelConfig, VllmConfig

DECODER = "sparsetext_decoder"  # on a model's config, which vLLM hands to its workers
_SHAPING = "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"


def drop_folder_defaults() -> None:
    """A folder's temperature and min-p only imitate its decoder, and vLLM would apply them on top of it."""
    from vllm.transformers_utils import config as configs

    class Parser(type(configs.get_config_parser("hf"))):  # type: ignore[misc]
        def parse(
            self,
            model: str | Path,
            trust_remote_code: bool,
            revision: str | None = None,
            *more: object,
            **options: object,
        ) -> tuple[object, "PreTrainedConfig"]:
            entries, config = super().parse(model, trust_remote_code, revision, *more, **options)
            if note_decoder(config, str(model), revision):
                _adapt_vllm()
            return entries, config

    was_disabled = configs.logger.disabled
    configs.logger.disabled = True  # it would warn every user of a new parser
    try:
        configs.register_config_parser("hf")(Parser)
    finally:
        configs.logger.disabled = was_disabled


def note_decoder(config: "PreTrainedConfig", model: str, revision: str | None) -> bool:
    """Whether the model is one of ours. If so, its config gets its decoder, and loses settings that are stale."""
    from vllm.transformers_utils.config import get_hf_file_to_dict

    generation_config = get_hf_file_to_dict("generation_config.json", model, revision) or {}
    if not hasattr(config, "sparsetext") and "sparsetext" not in generation_config:
        return False
    from sparsetext.models.folders import ModelFiles
    from sparsetext.models.sparse_settings import settings_of_folder, write_native

    settings = settings_of_folder(config, ModelFiles(model, revision))
    write_native(config, settings.native)
    setattr(config, DECODER, settings.decoder.spec)
    return True


def needs_plugin(config: "ModelConfig") -> bool:
    return getattr(config.hf_config, DECODER, "softmax") != "softmax"


@functools.cache
def _adapt_vllm() -> None:
    """vLLM has no hook for either change."""
    from vllm.config import ModelConfig, VllmConfig
    from vllm.platforms import current_platform

    stock_defaults, stock_check = ModelConfig.try_get_generation_config, VllmConfig.try_verify_and_update_config

    @functools.wraps(stock_defaults)
    def chosen_only(config: "ModelConfig") -> dict[str, object]:
        """vLLM fills these defaults into each request, where they look like the caller's choice."""
        defaults = stock_defaults(config)
        if config.generation_config != "auto" or not hasattr(config.hf_config, DECODER):
            return defaults
        runs_no_plugin = getattr(type(current_platform), "uses_standalone_cpu_model_runner", lambda: False)()
        if runs_no_plugin and needs_plugin(config):
            logger.warning("vLLM runs no plugin on this kind of CPU, so it samples the folder's softmax fallback.")
            return defaults
        return {key: value for key, value in defaults.items() if key not in _SHAPING}

    @functools.wraps(stock_check)
    def checked(config: "VllmConfig") -> None:
        stock_check(config)
        speculates = config.speculative_config and config.model_config and needs_plugin(config.model_config)
        if speculates and not getattr(config, "use_v2_model_runner", True):  # later versions have no older runner
            raise ValueError(
                "With speculative decoding, vLLM's older model runner skips the plugin that samples this model. "
                "Drop --speculative-config, or set VLLM_USE_V2_MODEL_RUNNER=1."
            )

    ModelConfig.try_get_generation_config = chosen_only
    VllmConfig.try_verify_and_update_config = checked
