"""A model in vLLM's offline engine."""

import dataclasses
import inspect
import json
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, JsonValue

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data.settings_file import normal_settings
from sparsetext.generation.vllm_engine import OUR_OPTIONS, vllm_environment, write_in_vllm
from sparsetext.studies.context import Study
from sparsetext.studies.providers.base import Request, SaveSamples, provider
from sparsetext.studies.providers.dialects import CREDENTIAL
from sparsetext.studies.providers.generations import Generations
from sparsetext.studies.providers.local import LocalProvider, LocalSystem
from sparsetext.studies.samples import Setting

# They change the speed and the memory, and beyond rounding no text. So a study that ran out of memory can resume.
_FREE_OPTIONS = {
    *("tensor_parallel_size", "pipeline_parallel_size", "enable_expert_parallel", "distributed_executor_backend"),
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "cpu_offload_gb", "num_gpu_blocks_override", "block_size"),
    *("max_num_seqs", "max_num_batched_tokens", "enable_chunked_prefill", "enable_prefix_caching"),
    *("enforce_eager", "compilation_config", "disable_custom_all_reduce", "download_dir"),
}
_REFUSED_OPTIONS = {
    **dict.fromkeys(OUR_OPTIONS, "The study sets it, to run your decoders."),
    **dict.fromkeys(("model", "tokenizer", "revision"), "The system's `model` names the model and its tokenizer."),
    "dtype": "Use the study's `dtype`.",
    "seed": "Each sample has its own, from the study's `seeds`.",
    "override_generation_config": "The system's `decoder` decides how it samples.",
    "speculative_config": "A decoder draws one token at a time.",
    "data_parallel_size": "The offline engine has one copy of the model. Use `tensor-parallel-size`.",
}


def _options(given: object) -> object:
    return normal_settings(given, "`engine-options`") if isinstance(given, Mapping) else given


def _engine(given: object) -> str:
    if str(given).strip().lower() != "vllm":
        raise InputError("`engine` can only be vllm. Leave it out for our own loop.")
    return "vllm"


class VllmSystem(LocalSystem):
    engine: Annotated[Literal["vllm"], BeforeValidator(_engine)]
    engine_options: Annotated[dict[str, JsonValue], BeforeValidator(_options)] = {}


@provider(VllmSystem, key="engine")
class VllmProvider(LocalProvider):
    uses_all_ranks = False

    def __init__(self, study: Study, system: VllmSystem) -> None:
        _check_system(study, system)
        super().__init__(study, system)
        if self.model.source.adapter_base:
            raise InputError("vLLM needs a whole model. Merge the adapter first, or leave `engine` out.")
        self._options = system.engine_options
        self.location += f" in vLLM with {json.dumps(self._options, sort_keys=True)}"

    def settings(self, name: str, system: LocalSystem) -> list[Setting]:
        if system.beams or system.discriminators:
            raise InputError("A search runs only in our own loop. Leave `engine` out.")
        binding = sorted((key, value) for key, value in self._options.items() if key not in _FREE_OPTIONS)
        settings = super().settings(name, system)
        for setting in settings:
            setting.identity = [setting.identity, "vllm", binding]
            setting.info.engine = "vllm"
        return settings

    def score_tokens(self, settings: Sequence[Setting]) -> None:
        """None is scored, as that would need the whole model on one device."""

    def write(self, requests: Sequence[Request], save: SaveSamples) -> None:
        self.study.switch_to(self.model)
        self.model.source.unload()  # another system may have run it in our own loop
        torch.cuda.empty_cache()
        logger.info("Starting vLLM with %s.", self.model.name)
        generations = Generations(self.study.config, self.model, requests, save)
        batch_size = self.study.config.batch_size
        options = ({"max_num_seqs": batch_size} if batch_size else {}) | self._options
        write_in_vllm(self.model.source, options, generations.samplers, generations.finish, generations.save)


def _check_system(study: Study, system: VllmSystem) -> None:
    for key in sorted(system.engine_options.keys() & _REFUSED_OPTIONS.keys()):
        raise InputError(f"`engine-options` cannot set `{key.replace('_', '-')}`. {_REFUSED_OPTIONS[key]}")
    if secret := CREDENTIAL.search(json.dumps(system.engine_options)):
        raise InputError(f"`engine-options` are stored, so they take no {secret[1]!r}. Use `hf auth login`.")
    if ranks.count() > 1:
        raise InputError("vLLM starts its own processes. Drop the launcher, and set `tensor-parallel-size`.")
    if study.config.device:
        raise InputError("vLLM picks its own devices. Drop `device`, and set CUDA_VISIBLE_DEVICES.")
    if find_spec("vllm") is None:
        raise InputError("`engine: vllm` needs vLLM, which is not installed. Run `pip install vllm`.")
    with vllm_environment():
        from vllm import LLM, EngineArgs

    known = {field.name for field in dataclasses.fields(EngineArgs)} | set(inspect.signature(LLM).parameters)
    for key in sorted(system.engine_options.keys() - known):
        guesses = "".join(f" Did you mean `{each.replace('_', '-')}`?" for each in get_close_matches(key, known, 1))
        raise InputError(f"vLLM has no option `{key.replace('_', '-')}`.{guesses}")
